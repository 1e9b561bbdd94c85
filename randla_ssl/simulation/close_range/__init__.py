"""Procedural streets, interiors and plants, sampled by vehicle, tripod, depth-camera and photogrammetric scanners."""

from randla_ssl.simulation.close_range.classes import CLASS_NAMES
from randla_ssl.simulation.close_range.generators import generate_interior, generate_plant, generate_street

__all__ = ["CLASS_NAMES", "generate_interior", "generate_plant", "generate_street"]
