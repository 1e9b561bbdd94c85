"""The edits of a labeling session: their types, their log on disk, and the state that they add up to."""
