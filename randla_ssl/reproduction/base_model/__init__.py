"""Rebuild the built-in models from simulated scenes and public scans."""
