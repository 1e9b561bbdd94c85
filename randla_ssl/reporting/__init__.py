"""HTML reports and images of a run."""
