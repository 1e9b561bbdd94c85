"""Generate labeled indoor point clouds with the noise and occlusions of a hand-held RGB-D scan."""

import numpy as np

from randla_ssl.simulation.rooms.layout import sample_room
from randla_ssl.simulation.rooms.materials import Label
from randla_ssl.simulation.rooms.scanner import scan_room

__all__ = ["CLASS_NAMES", "VERSION", "generate_room"]

CLASS_NAMES: dict[int, str] = {label.value: label.name.lower() for label in Label}

# VERSION is part of the cache key. Increment it whenever the output for an existing seed changes.
VERSION = 1


def generate_room(seed: int, noise: float = 0.01) -> np.ndarray:
    """Generate a furnished room and simulate a scan of it.

    Args:
        seed: Random seed, which determines the whole result.
        noise: Standard deviation of the error of each coordinate, in meters. The low-frequency drift is proportional
            to it, so 0 gives exact surfaces. It does not affect the order, colors or labels of the points.

    Returns:
        A structured array of about 50,000 shuffled points, 2 to 3 cm apart. Its fields are x, y, z (float32, meters,
        z up), red, green, blue (uint8) and label (uint8, a key of `CLASS_NAMES`).
    """
    rng = np.random.default_rng(seed)
    room = sample_room(rng)
    return scan_room(rng, room, noise)
