"""Stored runs. This is the only package that knows the names and formats of a run's files."""
