"""From scenes and targets to batches, with one set of transforms for training, prediction and export."""
