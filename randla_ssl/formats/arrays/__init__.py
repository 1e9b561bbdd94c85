"""NumPy files, and point clouds in memory."""
