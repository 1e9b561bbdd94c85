"""Exact k-nearest-neighbor search."""

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import cKDTree

from randla_ssl.ops import library
from randla_ssl.ops.geometry_checks import validate_coordinates

_CANDIDATE_CHUNK_SIZE = 1 << 20


def knn(support: ArrayLike, queries: ArrayLike | None, k: int) -> tf.Tensor:
    """Find the `k` nearest support points of each query.

    Neighbors are in ascending order of the float32 value (dx² + dy²) + dz², and ties go to the lower index. In a
    self-search, a point is therefore its own first neighbor unless it coincides with a point of lower index. With
    fewer than `k` support points, the neighbors repeat cyclically.

    Args:
        support: The points to search, (B, N, 3) or (N, 3).
        queries: The query points, (B, M, 3) or (M, 3), or None to use `support` as the queries.
        k: The number of neighbors per query.

    Returns:
        The int32 indices into `support`, (B, M, k) or (M, k).

    Raises:
        ValueError: `k` is less than 1, or the static shapes are incompatible.
    """
    if k < 1:
        raise ValueError(f"k must be at least 1, got {k}")
    support_xyz = tf.convert_to_tensor(support, tf.float32)
    query_xyz = support_xyz if queries is None else tf.convert_to_tensor(queries, tf.float32)
    if support_xyz.shape.rank == 2:
        query_xyz.shape.assert_has_rank(2)
        batched_support = tf.expand_dims(support_xyz, 0)
        batched_queries = None if queries is None else tf.expand_dims(query_xyz, 0)
        return tf.squeeze(knn(batched_support, batched_queries, k), 0)
    support_xyz.shape.assert_is_compatible_with([None, None, 3])
    batch_size = support_xyz.shape.with_rank(3)[0]
    query_xyz.shape.assert_is_compatible_with([batch_size, None, 3])
    native_ops = library.get_kernels("geometry")
    if native_ops:
        neighbor_indices = native_ops.randla_knn(support_xyz, query_xyz, k=k)
    else:
        neighbor_indices = tf.numpy_function(
            _find_neighbors_reference, [support_xyz, query_xyz, k], tf.int32, stateful=False
        )
    neighbor_indices.set_shape([*query_xyz.shape.with_rank(3)[:2], k])
    return neighbor_indices


def _find_neighbors_reference(support: NDArray[np.float32], queries: NDArray[np.float32], k: int) -> NDArray[np.int32]:
    validate_coordinates(support, "support", (None, None, 3))
    validate_coordinates(queries, "queries", (len(support), None, 3))
    neighbor_indices = np.empty((*queries.shape[:2], k), np.int32)
    if neighbor_indices.size and not support.shape[1]:
        raise ValueError(f"support has no points to search, but queries has {queries.shape[1]}")
    for support_xyz, query_xyz, cloud_neighbors in zip(support, queries, neighbor_indices, strict=True):
        tree = cKDTree(support_xyz)
        pending_indices = np.arange(len(query_xyz))
        candidate_count = int(k) + 2
        # SciPy computes float64 distances and breaks ties differently. Double the candidate count until the first k
        # candidates in float32 order are provably the nearest.
        while len(pending_indices):
            chunk_count = 1 + len(pending_indices) * candidate_count // _CANDIDATE_CHUNK_SIZE
            unresolved_chunks = []
            for query_indices in np.array_split(pending_indices, chunk_count):
                cloud_neighbors[query_indices], exact_mask = _rank_candidates(
                    tree, support_xyz, query_xyz[query_indices], k, min(candidate_count, len(support_xyz))
                )
                unresolved_chunks.append(query_indices[~exact_mask])
            pending_indices = np.concatenate(unresolved_chunks)
            candidate_count *= 2
    return neighbor_indices


def _rank_candidates(
    tree: cKDTree, support_xyz: NDArray[np.float32], query_xyz: NDArray[np.float32], k: int, candidate_count: int
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Return the `k` nearest candidates of each query (M, k), and the mask (M,) of the provably exact rows."""
    float64_distances, candidates = tree.query(query_xyz, range(1, candidate_count + 1), workers=-1)
    candidates.sort(axis=1)
    squared_offsets = np.square(support_xyz[candidates] - query_xyz[:, None])
    squared_distances = squared_offsets[..., 0] + squared_offsets[..., 1] + squared_offsets[..., 2]
    order = np.argsort(squared_distances, axis=1, kind="stable")[:, np.arange(k) % candidate_count]
    max_squared_distances = np.take_along_axis(squared_distances, order, axis=1).max(axis=1)
    # A lower bound of the float32 squared distance of every point that is not a candidate.
    lower_bounds = float64_distances[:, -1] ** 2 * (1 - 1e-6)
    is_exhaustive = candidate_count == len(support_xyz)
    exact_mask = is_exhaustive | (max_squared_distances + np.finfo(np.float32).tiny < lower_bounds)
    return np.take_along_axis(candidates, order, axis=1), exact_mask
