"""Cover a scene with crops for prediction.

The crops of a block depend only on the block's own voxels, so predictions do not depend on the tile boundaries.
"""

import math
from collections.abc import Iterator

import numpy as np

from randla_ssl.preprocessing.scene import Scene
from randla_ssl.preprocessing.tiling import BLOCK_SIZE_VOXELS

# Fraction of a crop's voxels that belong to its own partition. The others overlap the neighboring crops.
CROP_INTERIOR_FRACTION = 0.6


def group_voxels_by_block(scene: Scene, voxel_size: float) -> list[np.ndarray]:
    """Group a scene's interior voxels by square blocks that are anchored in world coordinates.

    Args:
        scene: The scene.
        voxel_size: Side of a voxel in meters, as in `data.grid`.

    Returns:
        The ascending voxel indices (m,) of each block that is not empty.
    """
    voxel_indices = np.flatnonzero(scene.interior_mask)
    block_size = voxel_size * BLOCK_SIZE_VOXELS
    block_x = np.floor((scene.xyz[voxel_indices, 0] + scene.origin[0]) / block_size)
    block_y = np.floor((scene.xyz[voxel_indices, 1] + scene.origin[1]) / block_size)
    row_count = np.ptp(block_y) + 1
    block_ids = ((block_x - block_x.min()) * row_count + block_y - block_y.min()).astype(np.uint16)
    return [voxel_indices[block_ids == block_id] for block_id in np.unique(block_ids)]


def iterate_covering_crops(
    scene: Scene, voxel_indices: np.ndarray, crop_size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Choose crops until each of some voxels is in at least one.

    Args:
        scene: The scene.
        voxel_indices: (m,) the voxels to cover, ascending.
        crop_size: Number of voxels in a crop.

    Yields:
        Each crop's center (3,) and its voxel indices (crop_size,).
    """
    covered_mask = np.zeros(len(scene.xyz), bool)
    partition_count = 1
    if len(scene.xyz) > crop_size:
        partition_count = math.ceil(len(voxel_indices) / (CROP_INTERIOR_FRACTION * crop_size))
    coordinates = scene.xyz[voxel_indices].T.astype(np.float64)
    for center in _iterate_partition_centers(coordinates, partition_count):
        crop_indices = scene.find_crop(center, crop_size)
        covered_mask[crop_indices] = True
        yield center, crop_indices

    # A partition's corners and isolated voxels can lie outside all of those crops.
    while True:
        uncovered_indices = voxel_indices[~covered_mask[voxel_indices]]
        if not len(uncovered_indices):
            return
        center = scene.xyz[uncovered_indices[scene.hashes[uncovered_indices].argmin()]]
        crop_indices = scene.find_crop(center, crop_size)
        covered_mask[crop_indices] = True
        yield center, crop_indices


def _iterate_partition_centers(coordinates: np.ndarray, partition_count: int) -> Iterator[np.ndarray]:
    """Split `coordinates` (3, N) as a k-d tree does, into partitions of equal size, and yield each center (3,)."""
    point_count = coordinates.shape[1]
    if partition_count == 1 or point_count < partition_count:
        yield (coordinates.min(axis=1) + coordinates.max(axis=1)) / 2
        return
    left_count = partition_count // 2
    split_index = point_count * left_count // partition_count
    longest_axis = np.ptp(coordinates, axis=1).argmax()
    order = np.argpartition(coordinates[longest_axis], split_index)
    yield from _iterate_partition_centers(coordinates.take(order[:split_index], axis=1), left_count)
    yield from _iterate_partition_centers(coordinates.take(order[split_index:], axis=1), partition_count - left_count)
