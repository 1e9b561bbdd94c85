"""Which features exist, and in what order.

Stored weights depend on each feature's position and value. So a released version is never edited: a change to any
feature adds a value to `data.feature_version`, and the earlier definition stays for the runs that were trained on it.
Versions 1 and 2 have the same columns, and differ in how a tile is cleaned before they are computed.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from randla_ssl.errors import InputError
from randla_ssl.formats.cloud import get_channel_key

# Side of the voxels whose neighborhoods give the shape features, as multiples of `data.grid`.
SHAPE_SCALES = (0.25, 1, 2, 4, 8)
# The scales that also give the mean of each sensor channel.
CHANNEL_MEAN_SCALES = (2, 8)
SHAPE_MEASURES = ("linearity", "planarity", "roughness", "flatness", "extent", "off_plane", "over_plane", "over_center")
# The windows of the local minima and maxima of z. Each is the side of a square, in voxels.
MINIMUM_WINDOWS = (1, 3, 9, 27, 61)
MAXIMUM_WINDOWS = (1, 3, 9, 27)
# For each of these windows, a surface is fitted to the points within about this many voxels of its terrain.
SURFACE_TOLERANCES = {9: 0.5, 27: 1.0, 61: 1.0}
HEIGHT_NAMES = (
    "above_lowest_1",
    *(f"above_{reference}_{window}" for window in MINIMUM_WINDOWS[1:] for reference in ("lowest", "terrain")),
    *(f"below_highest_{window}" for window in MAXIMUM_WINDOWS),
    *(f"above_surface_{window}" for window in SURFACE_TOLERANCES),
)
# The heights that the head also reads in a piecewise linear encoding.
RAMPED_HEIGHT_NAMES = ("above_surface_9", "above_surface_61")


class Feature(NamedTuple):
    """One column of a scene's features.

    Attributes:
        name: Its name in a run's manifest and in an exported model.
        channel: The sensor channel that it is the value or a neighborhood mean of, or None if it is geometric.
        is_ramped: Whether the head also reads it in a piecewise linear encoding.
    """

    name: str
    channel: str | None = None
    is_ramped: bool = False


def list_features(channels: Sequence[str], *, derived: bool) -> list[Feature]:
    """List the columns of a scene's features.

    Args:
        channels: The sensor channels, as in `data.channels`.
        derived: Whether shape and height features follow them, as in `data.derived`.

    Returns:
        The features in column order.

    Raises:
        InputError: Two features would have the same name.
    """
    keys = [get_channel_key(channel) for channel in channels]
    features = [Feature(key, key) for key in keys] + (_list_derived_features(keys) if derived else [])
    for name, count in Counter(feature.name for feature in features).items():
        if count > 1:
            raise InputError(f"data.channels={list(channels)} gives two features named {name}; remove or rename one")
    return features


def _list_derived_features(channels: Sequence[str]) -> list[Feature]:
    features = []
    for scale in SHAPE_SCALES:
        features += [Feature(f"{measure}_{scale}") for measure in SHAPE_MEASURES]
        if scale in CHANNEL_MEAN_SCALES:
            features += [Feature(f"{channel}_{scale}", channel) for channel in channels]
    return features + [Feature(name, is_ramped=name in RAMPED_HEIGHT_NAMES) for name in HEIGHT_NAMES]
