"""The forests that turn a few labels into a soft label for every point."""
