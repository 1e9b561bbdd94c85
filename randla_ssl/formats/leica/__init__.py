"""Leica's PTS and PTX files."""
