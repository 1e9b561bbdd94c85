"""Detect unflagged noise: isolated points under the terrain, and points far from every surface.

Heights are measured from local minima and maxima, so one such point would shift the features of thousands of others.
Every length is in voxels.
"""

import numpy as np
from scipy import ndimage

from randla_ssl.ops.neighbors import knn
from randla_ssl.ops.subsample import grid_subsample

# A voxel is isolated unless this many other voxels lie in the ellipsoid with these semi-axes.
SUPPORT_COUNT = 4
SUPPORT_SEMI_AXES = np.array([6.0, 6.0, 1.5], np.float32)
# An isolated voxel is low noise if it lies this far under the terrain, a morphological opening with this window.
MIN_DEPTH = 1.5
TERRAIN_WINDOW = 27
# An isolated voxel is an outlier if its second nearest neighbor is further than this.
MAX_NEIGHBOR_DISTANCE = 24.0


def find_outliers(xyz: np.ndarray, voxel_size: float) -> np.ndarray:
    """Find the low noise and the remote points of a tile.

    Args:
        xyz: (N, 3) world coordinates in meters, with z up.
        voxel_size: Side of a voxel in meters.

    Returns:
        (N,) bool, True for the outliers.
    """
    voxels = grid_subsample(xyz, xyz[:, :0], voxel_size)
    if len(voxels.xyz) <= SUPPORT_COUNT:
        return np.ones(len(xyz), bool)
    positions = voxels.xyz / np.float32(voxel_size)
    scaled_positions = positions / SUPPORT_SEMI_AXES
    isolated_mask = _measure_neighbor_distance(scaled_positions, scaled_positions, SUPPORT_COUNT) > 1
    outlier_mask = np.zeros(len(positions), bool)
    candidates = positions[isolated_mask]
    if len(candidates):
        outlier_mask[isolated_mask] = _measure_neighbor_distance(positions, candidates, 2) > MAX_NEIGHBOR_DISTANCE
    # Where most voxels are isolated, the scan is too sparse for the others to define a terrain.
    if 0 < isolated_mask.mean() < 0.5:
        outlier_mask[isolated_mask] |= _measure_depth(positions[~isolated_mask], candidates) > MIN_DEPTH
    return outlier_mask[voxels.point_to_voxel]


def _measure_neighbor_distance(points: np.ndarray, queries: np.ndarray, rank: int) -> np.ndarray:
    """Return the distance (M,) from each of `queries`, which are among `points`, to its `rank`-th other point."""
    neighbor_indices = np.asarray(knn(points, queries, rank + 1))[:, rank]
    return np.linalg.norm(points[neighbor_indices] - queries, axis=1)


def _measure_depth(surface: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return how far (M,) each of `queries` lies under the terrain of `surface`, or -inf where that has no point."""
    surface_pixels = tuple(surface[:, :2].T.astype(np.int64))
    query_pixels = tuple(queries[:, :2].T.astype(np.int64))
    shape = [max(surface_pixels[axis].max(), query_pixels[axis].max()) + 1 for axis in (0, 1)]
    minima = np.full(shape, np.inf, np.float32)
    np.minimum.at(minima, surface_pixels, surface[:, 2])
    eroded = ndimage.minimum_filter(minima, TERRAIN_WINDOW, mode="nearest")
    covered_mask = np.isfinite(eroded)
    # Only windows centered near a surface point count, or the terrain would rise over gaps and beyond its border.
    eroded[~ndimage.maximum_filter(np.isfinite(minima), 3)] = -np.inf
    terrain = ndimage.maximum_filter(eroded, TERRAIN_WINDOW, mode="nearest")
    return np.where(covered_mask[query_pixels], terrain[query_pixels] - queries[:, 2], -np.inf)
