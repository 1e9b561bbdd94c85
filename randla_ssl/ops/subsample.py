"""Voxel grid subsampling: one averaged point for each occupied voxel."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from randla_ssl.ops import library


class Voxels(NamedTuple):
    """The M occupied voxels of a cloud of N points.

    The voxels are in Morton order of their coordinates relative to `origin`, with x in the lowest bit.

    Attributes:
        origin: The grid corner at or immediately below the minimum coordinates of the cloud, (3,).
        xyz: The mean position of each voxel relative to `origin`, (M, 3).
        values: The mean values of each voxel, (M, C).
        point_to_voxel: The voxel index of each input point, (N,).
        hash: A non-negative hash of each voxel that depends only on its world coordinates, (M,).
    """

    origin: NDArray[np.float64]
    xyz: NDArray[np.float32]
    values: NDArray[np.float32]
    point_to_voxel: NDArray[np.int32]
    hash: NDArray[np.int32]


def grid_subsample(xyz: ArrayLike, values: ArrayLike, cell: float) -> Voxels:
    """Average the positions and the values of the points in each voxel `floor(xyz / cell)`.

    The grid is aligned to the world origin, so overlapping tiles of a cloud have the same voxels and hashes.

    Args:
        xyz: The point coordinates, (N, 3) float64. N may be 0.
        values: The per-point values, (N, C) float32. C may be 0.
        cell: The edge length of a voxel, in the units of `xyz`.

    Returns:
        The occupied voxels and the voxel index of each point.

    Raises:
        ValueError: The shapes are invalid, or `cell` is not positive and finite.
    """
    xyz = np.asarray(xyz, np.float64)
    values = np.asarray(values, np.float32)
    if xyz.ndim != 2 or xyz.shape[1] != 3 or values.ndim != 2 or len(values) != len(xyz):
        raise ValueError(f"xyz and values have shapes {xyz.shape} and {values.shape}, expected (N, 3) and (N, C)")
    if not 0 < cell < math.inf:
        raise ValueError(f"cell must be positive and finite, got {cell}")
    if not len(xyz):
        return Voxels(np.zeros(3), xyz.astype(np.float32), values, np.zeros(0, np.int32), np.zeros(0, np.int32))
    native_ops = library.get_kernels("geometry")
    if native_ops:
        return Voxels(*library.convert_to_arrays(native_ops.randla_grid_subsample(xyz, values, np.float64(cell))))
    return _average_voxels_reference(xyz, values, cell)


def _average_voxels_reference(xyz: NDArray[np.float64], values: NDArray[np.float32], voxel_size: float) -> Voxels:
    world_voxels = np.floor(xyz / voxel_size)
    if not (np.abs(world_voxels) < 2**52).all() or np.ptp(world_voxels, axis=0).max() >= 2**32:
        raise ValueError(
            "coordinates must be finite, within 2^52 voxels of zero and 2^32 voxels of each other, "
            f"got the range {xyz.min(axis=0)} to {xyz.max(axis=0)} with voxel size {voxel_size}"
        )
    min_voxel = world_voxels.min(axis=0)
    morton_codes = _compute_morton_codes((world_voxels - min_voxel).astype(np.uint64))
    order = np.lexsort(morton_codes)
    voxel_start_mask = np.r_[True, (np.diff(morton_codes[:, order]) != 0).any(axis=0)]
    point_to_voxel = np.empty(len(xyz), np.int32)
    point_to_voxel[order] = np.cumsum(voxel_start_mask) - 1

    origin = min_voxel * voxel_size
    columns = [*(xyz - origin).T, *values.T]
    sums = np.stack([np.bincount(point_to_voxel, column) for column in columns], axis=1)
    inverse_counts = 1 / np.bincount(point_to_voxel)
    means = (sums * inverse_counts[:, None]).astype(np.float32)
    hashes = _hash_voxels(world_voxels[order[voxel_start_mask]])
    return Voxels(origin, means[:, :3].copy(), means[:, 3:].copy(), point_to_voxel, hashes)


def _compute_morton_codes(voxels: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return the low and the high 63 bits (2, N) of the interleaved coordinates of `voxels` (N, 3)."""
    morton_codes = np.zeros((2, len(voxels)), np.uint64)
    for axis, coordinates in enumerate(voxels.T):
        for bit_index in range(int(coordinates.max()).bit_length()):
            word_index, bit_offset = divmod(3 * bit_index + axis, 63)
            morton_codes[word_index] |= (coordinates >> bit_index & 1) << bit_offset
    return morton_codes


def _hash_voxels(world_voxels: NDArray[np.float64]) -> NDArray[np.int32]:
    """Return a 31-bit multiply-xorshift hash (M,) of the integer coordinates `world_voxels` (M, 3)."""
    state = np.zeros(len(world_voxels), np.uint64)
    for coordinates in world_voxels.astype(np.int64).view(np.uint64).T:
        state = (state + coordinates + 1) * 0x9E3779B97F4A7C15
        state ^= state >> 32
    return (state * 0xBF58476D1CE4E5B9 >> 33).astype(np.int32)
