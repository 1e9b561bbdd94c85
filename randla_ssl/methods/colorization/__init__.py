"""Colorization pretraining (Zhang et al., 2021)."""
