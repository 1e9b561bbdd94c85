"""Downsample a tile whose points do not fit in memory."""

from collections.abc import Iterable

import numpy as np

from randla_ssl.ops.neighbors import knn
from randla_ssl.ops.subsample import grid_subsample

# Files quantize coordinates, so many points lie on voxel boundaries. This offset, in meters, keeps the rounded mean of
# such points in their voxel.
BOUNDARY_EPSILON = 1e-7


def downsample_chunks(
    chunks: Iterable[np.ndarray], min_voxel_size: float, max_voxel_size: float, max_voxel_count: int
) -> np.ndarray:
    """Average a stream of points on the finest voxel grid that has few enough occupied voxels.

    The voxel size doubles as needed. Such grids are nested, so the result does not depend on the order of the points,
    and sparse regions lose the fewest points.

    Args:
        chunks: At least one (n, 3 + C) float64 array of coordinates and further values.
        min_voxel_size: The initial voxel size in meters.
        max_voxel_size: The voxel size stops doubling when it reaches this value.
        max_voxel_count: The voxel size doubles while more voxels than this are occupied.

    Returns:
        (M, 3 + C) the mean of each voxel.
    """
    voxel_size = min_voxel_size
    means = None
    point_counts = np.empty(0)
    for chunk in chunks:
        weights = np.concatenate([point_counts, np.ones(len(chunk))])
        means = chunk if means is None else np.concatenate([means, chunk])
        means, point_counts = _compute_voxel_means(means, weights, voxel_size)
        while len(means) > max_voxel_count and voxel_size < max_voxel_size:
            voxel_size *= 2
            means, point_counts = _compute_voxel_means(means, point_counts, voxel_size)
    assert means is not None
    return means


def find_nearest_centroids(centroids: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    """Map points to their downsampled representatives.

    Args:
        centroids: (M, 3) world coordinates of the voxel means.
        xyz: (n, 3) world coordinates of the points.

    Returns:
        (n,) the index of each point's nearest centroid.
    """
    origin = centroids[0]
    neighbor_indices = knn((centroids - origin).astype(np.float32), (xyz - origin).astype(np.float32), 1)
    return np.asarray(neighbor_indices)[:, 0]


def _compute_voxel_means(table: np.ndarray, weights: np.ndarray, voxel_size: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted mean (M, 3 + C) of the rows of `table` in each voxel, and each voxel's total weight (M,)."""
    row_to_voxel = grid_subsample(table[:, :3] + BOUNDARY_EPSILON, table[:, :0], voxel_size).point_to_voxel
    total_weights = np.bincount(row_to_voxel, weights)
    means = np.empty((len(total_weights), table.shape[1]))
    for index, column in enumerate(table.T):
        # Coordinates are summed relative to the first point, for precision.
        offset = column[0] if index < 3 else 0.0
        means[:, index] = offset + np.bincount(row_to_voxel, weights * (column - offset)) / total_weights
    return means, total_weights
