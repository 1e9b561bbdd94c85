"""Keras layers, the backbone, and the heads."""
