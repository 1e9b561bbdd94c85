"""The HTTP server of the labeling page."""
