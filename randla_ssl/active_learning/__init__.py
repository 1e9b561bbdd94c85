"""Active learning: suggest the points that are most informative to label."""
