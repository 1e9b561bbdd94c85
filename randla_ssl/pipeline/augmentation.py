"""Random changes to a crop's coordinates and sensor features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from randla_ssl.config.schema import AugmentConfig
from randla_ssl.formats.cloud import COLORS
from randla_ssl.preprocessing.features.standardization import FeatureStatistics

IMAGERY_CHANNELS = (*COLORS, "nir")
RADIOMETRIC_CHANNELS = (*IMAGERY_CHANNELS, "intensity")
# Color and near infrared come from separate images, which are most often missing together.
DROPPED_CHANNEL_SETS = (IMAGERY_CHANNELS, IMAGERY_CHANNELS, COLORS, ("nir",))


class ColorDropout(NamedTuple):
    """The part of a crop's raw features that is set to zero, as beyond the border of an orthophoto.

    Attributes:
        point_mask: (N,) bool.
        column_indices: The features that reveal the missing channels.
    """

    point_mask: np.ndarray
    column_indices: Sequence[int]


def augment_coordinates(xyz: np.ndarray, settings: AugmentConfig, rng: np.random.Generator) -> np.ndarray:
    """Rotate, scale, mirror and jitter a crop.

    Args:
        xyz: (N, 3) float32 coordinates relative to the crop's center.
        settings: Which changes to apply, and their sizes.
        rng: The source of randomness.

    Returns:
        (N, 3) float32 new coordinates.
    """
    angle = rng.uniform(0, 2 * np.pi) * settings.turn
    rotation = np.array([[np.cos(angle), np.sin(angle), 0], [-np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
    scale = rng.uniform(1 - settings.scale, 1 + settings.scale, 3)
    if settings.mirror and rng.random() < 0.5:
        scale[0] *= -1
    xyz = xyz @ (rotation * scale).astype(np.float32)
    if settings.noise:
        xyz = xyz + settings.noise * rng.standard_normal(xyz.shape, np.float32)
    return xyz


def sample_sensor_offset(statistics: FeatureStatistics, size: float, rng: np.random.Generator) -> np.ndarray | float:
    """Simulate another illumination or sensor. Each channel moves together with its neighborhood means.

    Args:
        statistics: The run's features.
        size: The offset's scale, in standard deviations of each feature.
        rng: The source of randomness.

    Returns:
        (C,) offsets of the raw features, or 0 if `size` is 0.
    """
    if not size:
        return 0.0
    offsets = dict(zip(RADIOMETRIC_CHANNELS, size * rng.normal(size=len(RADIOMETRIC_CHANNELS)), strict=True))
    brightness = size * rng.normal()
    offsets |= {color: brightness + offsets[color] / 2 for color in COLORS}
    return np.array([offsets.get(feature.channel or "", 0) for feature in statistics.schema_entries]) * (
        statistics.deviation
    )


def sample_color_dropout(
    xyz: np.ndarray, statistics: FeatureStatistics, probability: float, rng: np.random.Generator
) -> ColorDropout | None:
    """Decide whether a random half of a crop loses its imagery.

    Args:
        xyz: (N, 3) coordinates relative to the crop's center.
        statistics: The run's features.
        probability: The chance that it does.
        rng: The source of randomness.

    Returns:
        The features to set to zero, or None.
    """
    if not probability or not {"red", "nir"} & set(statistics.names) or rng.random() >= probability:
        return None
    point_mask = xyz[:, :2] @ rng.normal(size=2) > 0
    choice = rng.integers(len(DROPPED_CHANNEL_SETS)) if "nir" in statistics.names else 0
    return ColorDropout(point_mask, statistics.find_channel_columns(DROPPED_CHANNEL_SETS[choice]))
