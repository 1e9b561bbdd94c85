"""Compute the features of a scene's fine voxels, in the column order of the schema."""

import functools
from collections.abc import Callable

import numpy as np

from randla_ssl.config.schema import DataConfig
from randla_ssl.formats.cloud import get_channel_key
from randla_ssl.preprocessing.features.schema import SHAPE_SCALES, list_features
from randla_ssl.preprocessing.features.shape import ShapeFeatures
from randla_ssl.preprocessing.features.terrain import HeightFeatures
from randla_ssl.preprocessing.threads import map_in_threads, run_in_threads, split_range

# The features are computed for this many rows at a time, whose temporary arrays fit in the CPU cache.
ROWS_PER_CHUNK = 32_768
# A chunk is transposed this many rows at a time.
ROWS_PER_TRANSPOSE = 1000


def compute_feature_table(
    xyz: np.ndarray,
    channel_values: np.ndarray,
    buffer_xyz: np.ndarray,
    settings: DataConfig,
    ground_xyz: np.ndarray | None = None,
) -> np.ndarray:
    """Compute the features that `list_features` names.

    Args:
        xyz: (P, 3) world coordinates in meters.
        channel_values: (P, len(settings.channels)) sensor values.
        buffer_xyz: (B, 3) further points, which get no features but count toward the heights of the others.
        settings: The data settings, with `grid` and `channels` chosen.
        ground_xyz: (G, 3) known ground points, if there are any.

    Returns:
        (P, C) float32 raw features.

    Raises:
        RuntimeError: The schema lists a feature that no function computes.
    """
    assert settings.grid and settings.channels is not None
    channels = [get_channel_key(channel) for channel in settings.channels]
    names = [feature.name for feature in list_features(settings.channels, derived=settings.derived)]
    constructors: list[Callable[[], HeightFeatures | ShapeFeatures]] = []
    if settings.derived:
        constructors.append(functools.partial(HeightFeatures, xyz, buffer_xyz, settings.grid, ground_xyz))
        for scale in SHAPE_SCALES:
            constructors.append(functools.partial(ShapeFeatures, xyz, channel_values, channels, settings.grid, scale))
    feature_groups = list(map_in_threads(lambda constructor: constructor(), constructors))
    table = np.empty((len(xyz), len(names)), np.float32)

    def fill_rows(rows: slice) -> None:
        columns = dict(zip(channels, channel_values[rows].T, strict=True))
        for group in feature_groups:
            columns.update(group.iterate_columns(rows))
        if missing_names := [name for name in names if name not in columns]:
            raise RuntimeError(f"the features {missing_names} are in the schema, but were not computed")
        _write_columns(table[rows], [columns[name] for name in names])

    run_in_threads(fill_rows, split_range(len(xyz), ROWS_PER_CHUNK))
    return table


def _write_columns(table: np.ndarray, columns: list[np.ndarray]) -> None:
    """Fill `table` (n, C) from its C `columns`, each (n,)."""
    # The padding prevents a row length that is a power of two, at which all rows compete for the same cache lines.
    transposed = np.empty((len(columns), len(table) + 16), np.float32)
    for index, column in enumerate(columns):
        transposed[index, : len(table)] = column
    for rows in split_range(len(table), ROWS_PER_TRANSPOSE):
        table[rows] = transposed[:, rows].T
