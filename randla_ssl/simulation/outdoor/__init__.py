"""Procedural landscapes, sampled by airborne laser scanners and by photogrammetry."""

from randla_ssl.simulation.outdoor.landscape import generate_landscape

__all__ = ["generate_landscape"]
