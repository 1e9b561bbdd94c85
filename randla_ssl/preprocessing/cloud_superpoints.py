"""Compute the superpoints of all points of a file, one tile at a time."""

import numpy as np

from randla_ssl.config.schema import DataConfig, Recipe
from randla_ssl.formats import CloudSource
from randla_ssl.preprocessing.cache import create_scratch_array
from randla_ssl.preprocessing.statistics import choose_channels, choose_grid, get_statistics
from randla_ssl.preprocessing.superpoints import compute_superpoints
from randla_ssl.preprocessing.tiling import iterate_tiles

# The flag of each column of `Superpoints.edges`.
UNCLUSTERED_FLAG = 1
COLOR_EDGE_FLAG = 2


def compute_cloud_superpoints(source: CloudSource, recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """Partition a cloud that need not fit in memory. Unusable points and outliers are unclustered.

    Args:
        source: The cloud, with N points.
        recipe: `default` or `paper`.

    Returns:
        The superpoint ids (N,) int32, which are -1 where unclustered, and the edge flags (N,) uint8, which are a sum
        of `UNCLUSTERED_FLAG` and `COLOR_EDGE_FLAG`.
    """
    statistics = [get_statistics(source)]
    channels = choose_channels(statistics)
    settings = DataConfig.model_validate({"grid": choose_grid(statistics), "channels": channels})
    ids = create_scratch_array((source.count,), np.int32)
    ids[:] = -1
    edge_flags = create_scratch_array((source.count,), np.uint8)
    edge_flags[:] = UNCLUSTERED_FLAG
    superpoint_count = 0
    for tile in iterate_tiles(source, settings):
        centered_xyz = (tile.xyz - np.median(tile.xyz[::100], axis=0)).astype(np.float32)
        superpoints = compute_superpoints(centered_xyz, dict(zip(channels, tile.channel_values.T, strict=True)), recipe)

        # Superpoints that lie entirely in the margin get no id.
        interior_ids = superpoints.ids[tile.tile_indices]
        clustered_mask = interior_ids >= 0
        unique_ids, inverse_indices = np.unique_inverse(interior_ids[clustered_mask])
        ids[tile.point_indices[clustered_mask]] = superpoint_count + inverse_indices
        superpoint_count += len(unique_ids)

        tile_flags = superpoints.edges @ np.array([UNCLUSTERED_FLAG, COLOR_EDGE_FLAG], np.uint8)
        edge_flags[tile.point_indices] = tile_flags[tile.tile_indices]
    return ids, edge_flags
