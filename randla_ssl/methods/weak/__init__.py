"""Weak supervision (Zhang et al., 2021)."""
