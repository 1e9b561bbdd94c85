"""The semantic classes and surface materials of generated rooms."""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

Label = IntEnum("Label", "CEILING FLOOR WALL COLUMN WINDOW DOOR TABLE CHAIR SOFA BOOKCASE BOARD CLUTTER")


class Material(NamedTuple):
    """The class and the appearance of a surface.

    Attributes:
        label: Semantic class of the points on the surface.
        color: RGB color under white light, shape (3,), in [0, 1].
        texture_contrast: Amplitude of the brightness texture, relative to the mean brightness.
        texture_frequency: Spatial frequency of the texture along x, y and z, shape (3,).
        return_probability: Probability that a ray that hits the surface returns a depth.
    """

    label: Label
    color: np.ndarray
    texture_contrast: float
    texture_frequency: np.ndarray
    return_probability: float = 1.0


class Finish(NamedTuple):
    """A distribution of surface appearances.

    Attributes:
        palette: 8-bit RGB colors. A material's color is interpolated between two of them.
        max_texture_contrast: Upper bound of `Material.texture_contrast`.
    """

    palette: list[tuple[int, int, int]]
    max_texture_contrast: float


# Classes share finishes, so that color alone does not identify a class.
FINISHES = {
    "paint": Finish([(220, 214, 200), (214, 202, 178), (198, 196, 190), (200, 200, 180)], 0.03),
    "white": Finish([(248, 248, 250), (234, 234, 232), (226, 234, 246)], 0.04),
    "wood": Finish([(204, 170, 122), (168, 120, 74), (128, 82, 52), (86, 60, 44)], 0.12),
    "gray": Finish([(165, 165, 165), (120, 124, 130), (142, 134, 122), (92, 92, 96)], 0.08),
    "dark": Finish([(34, 34, 38), (58, 56, 56), (44, 52, 72), (44, 70, 58)], 0.10),
    "fabric": Finish([(64, 84, 132), (142, 56, 52), (84, 112, 88), (176, 158, 128), (108, 108, 114)], 0.14),
    "print": Finish([(196, 60, 50), (56, 98, 176), (222, 188, 76), (72, 142, 88), (228, 224, 214), (60, 56, 60)], 0.30),
}


def sample_material(rng: np.random.Generator, label: Label, finish_weights: Mapping[str, int]) -> Material:
    """Sample a material from a weighted mixture of finishes.

    Args:
        rng: Random number generator.
        label: Semantic class of the material.
        finish_weights: Relative probability of each finish, by its key in `FINISHES`.

    Returns:
        The material, with a `return_probability` of 1.
    """
    finish_names = [name for name, weight in finish_weights.items() for _ in range(weight)]
    finish = FINISHES[finish_names[rng.integers(len(finish_names))]]
    base_color, tint_color = np.array(finish.palette)[rng.integers(len(finish.palette), size=2)]
    mixed_color = base_color + rng.uniform(0, 0.4) * (tint_color - base_color)
    color = mixed_color / 255 * rng.uniform(0.88, 1.04)
    texture_contrast = finish.max_texture_contrast * rng.uniform(0.3, 1)
    # An independent frequency per axis makes the texture anisotropic, like wood grain or stripes.
    texture_frequency = np.exp(rng.uniform(0.5, 3.2, 3))
    return Material(label, color, texture_contrast, texture_frequency)
