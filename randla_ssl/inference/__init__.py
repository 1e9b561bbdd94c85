"""Apply a trained network to point clouds, score it, and export it."""
