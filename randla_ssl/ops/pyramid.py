"""The neighbor pyramid: the neighbor, sampling and upsampling indices that RandLA-Net takes as input."""

from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, NDArray

from randla_ssl.ops import library
from randla_ssl.ops.neighbors import knn


def build_pyramid(xyz: ArrayLike, priority: ArrayLike, ratios: Sequence[int], k: int = 16) -> dict[str, tf.Tensor]:
    """Subsample a batch of crops level by level, and compute the indices of every level.

    Level 0 has N_0 = N points, and level l + 1 has N_{l+1} = max(1, N_l // ratios[l]) points.

    Args:
        xyz: The point coordinates, (B, N, 3) float32.
        priority: The sampling priority, (B, N) int32. Each level samples the points with the lowest (priority, index).
        ratios: The subsampling ratio of each level.
        k: The number of neighbors per point.

    Returns:
        Four tensors for each level l in `range(len(ratios))`:

        - `xyz_{l}` (B, N_l, 3): the coordinates of the points.
        - `neighbors_{l}` (B, N_l, k) int32: the nearest points within the level, in the order of `knn`.
        - `kept_{l}` (B, N_{l+1}) int32: the ascending indices of the points that are sampled for the next level.
        - `upsample_{l}` (B, N_l) int32: the nearest point in the next level. Ties go to the lower index.

    Raises:
        ValueError: `k` or a ratio is less than 1, `ratios` is empty, or the static shapes are incompatible.
    """
    if k < 1:
        raise ValueError(f"k must be at least 1, got {k}")
    if not ratios or min(ratios) < 1:
        raise ValueError(f"ratios must be a non-empty sequence of values of at least 1, got {list(ratios)}")
    level_xyz = tf.convert_to_tensor(xyz, tf.float32)
    priorities = tf.convert_to_tensor(priority, tf.int32)
    level_xyz.shape.assert_is_compatible_with([None, None, 3])
    priorities.shape.assert_is_compatible_with(level_xyz.shape[:2])
    levels: Iterator[tuple]
    native_ops = library.get_kernels("geometry")
    if native_ops:
        outputs = native_ops.randla_pyramid(level_xyz, priorities, k=k, depth=len(ratios), ratios=list(ratios))
        levels = zip(*outputs, strict=True)
    else:
        levels = _build_levels_reference(level_xyz, priorities, ratios, k)

    batch_size, point_count, _ = level_xyz.shape.with_rank(3)
    pyramid: dict[str, tf.Tensor] = {}
    for level, (neighbor_indices, sampled_indices, upsample_indices, sampled_xyz) in enumerate(levels):
        sampled_count = None if point_count is None else max(1, point_count // ratios[level])
        neighbor_indices.set_shape([batch_size, point_count, k])
        sampled_indices.set_shape([batch_size, sampled_count])
        upsample_indices.set_shape([batch_size, point_count])
        sampled_xyz.set_shape([batch_size, sampled_count, 3])
        pyramid[f"xyz_{level}"] = level_xyz
        pyramid[f"neighbors_{level}"] = neighbor_indices
        pyramid[f"kept_{level}"] = sampled_indices
        pyramid[f"upsample_{level}"] = upsample_indices
        level_xyz = sampled_xyz
        point_count = sampled_count
    return pyramid


def _build_levels_reference(xyz: tf.Tensor, priority: tf.Tensor, ratios: Sequence[int], k: int) -> Iterator[tuple]:
    """Yield the neighbor indices, sampled indices, upsampling indices and sampled coordinates of each level."""
    for ratio in ratios:
        sampled_indices = tf.numpy_function(
            _sample_by_priority, [priority, tf.shape(xyz)[:2], ratio], tf.int32, stateful=False
        )
        sampled_indices = tf.ensure_shape(sampled_indices, [None, None])
        sampled_xyz = tf.gather(xyz, sampled_indices, batch_dims=1)
        neighbor_indices = knn(xyz, None, k)
        upsample_indices = knn(sampled_xyz, xyz, 1)[..., 0]
        yield neighbor_indices, sampled_indices, upsample_indices, sampled_xyz
        xyz = sampled_xyz
        priority = tf.gather(priority, sampled_indices, batch_dims=1)


def _sample_by_priority(priority: NDArray[np.int32], batch_shape: NDArray[np.int32], ratio: int) -> NDArray[np.int32]:
    """Return the ascending indices of the points with the lowest (priority, index) in each crop."""
    point_count = batch_shape[1]
    if not point_count:
        raise ValueError("xyz has 0 points per crop, expected at least 1")
    if priority.shape != tuple(batch_shape):
        raise ValueError(f"priority has shape {priority.shape}, expected {tuple(batch_shape.tolist())}")
    sampled_count = max(1, point_count // ratio)
    sampled_indices = np.argsort(priority, axis=1, kind="stable")[:, :sampled_count]
    return np.sort(sampled_indices, axis=1).astype(np.int32)
