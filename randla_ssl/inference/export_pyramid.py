"""The neighbor pyramid in stock TensorFlow ops.

The reference implementation of `build_pyramid` calls SciPy, which a SavedModel cannot contain.
"""

from collections.abc import Sequence

import tensorflow as tf

from randla_ssl.pipeline.transforms import Batch

# The neighbor search holds at most this many distances in memory at a time.
MAX_DISTANCE_COUNT = 1 << 22
HASH_MULTIPLIER = 1_327_217_885
HASH_MODULUS = 2**31 - 1


def generate_priorities(point_count: tf.Tensor | int) -> tf.Tensor:
    """Generate pseudorandom subsampling priorities that are the same on every call.

    Args:
        point_count: Number of points.

    Returns:
        (point_count,) int32 priorities.
    """
    # ONNX has no stateless random generator, so each index is hashed: a multiple, and then its square, modulo a prime.
    multiples = tf.cast(tf.range(1, point_count + 1), tf.int64) * HASH_MULTIPLIER % HASH_MODULUS
    return tf.cast(multiples * multiples % HASH_MODULUS, tf.int32)


def build_exportable_pyramid(xyz: tf.Tensor, ratios: Sequence[int], neighbor_count: int) -> Batch:
    """Build the neighbor pyramid of one crop, with the priorities of `generate_priorities`.

    Args:
        xyz: (N, 3) coordinates.
        ratios: The subsampling ratio of each level.
        neighbor_count: Number of nearest neighbors of each point.

    Returns:
        The tensors of `build_pyramid`, without a batch axis.
    """
    priorities = generate_priorities(tf.shape(xyz)[0])
    pyramid: Batch = {}
    for level, ratio in enumerate(ratios):
        sample_count = tf.maximum(1, tf.size(priorities) // ratio)
        sampled_indices = tf.sort(tf.math.top_k(-priorities, sample_count).indices)
        sampled_xyz = tf.gather(xyz, sampled_indices)
        pyramid[f"xyz_{level}"] = xyz
        pyramid[f"neighbors_{level}"] = _find_nearest_neighbors(xyz, xyz, neighbor_count)
        pyramid[f"kept_{level}"] = sampled_indices
        pyramid[f"upsample_{level}"] = _find_nearest_neighbors(sampled_xyz, xyz, 1)[:, 0]
        xyz = sampled_xyz
        priorities = tf.gather(priorities, sampled_indices)
    return pyramid


def _find_nearest_neighbors(support: tf.Tensor, queries: tf.Tensor, k: int) -> tf.Tensor:
    """Return the result (M, k) of `knn` for `support` (N, 3) and `queries` (M, 3), by brute force."""
    support_count = tf.shape(support)[0]
    query_count = tf.shape(queries)[0]
    chunk_size = tf.clip_by_value(MAX_DISTANCE_COUNT // support_count, 1, query_count)
    distinct_count = tf.minimum(k, support_count)
    support_columns = tf.unstack(support, axis=1)

    def search_chunk(chunk: tf.Tensor) -> tf.Tensor:
        x, y, z = (tf.math.squared_difference(chunk[:, axis, None], support_columns[axis]) for axis in range(3))
        neighbor_indices = tf.math.top_k(-(x + y + z), distinct_count).indices
        # With fewer than k support points, the neighbors repeat cyclically.
        return tf.gather(neighbor_indices, tf.range(k) % distinct_count, axis=1)

    # In ONNX, the remainder of a negative integer would be negative.
    padding_count = (chunk_size - query_count % chunk_size) % chunk_size
    padded_queries = tf.pad(queries, [[0, padding_count], [0, 0]])
    chunks = tf.reshape(padded_queries, [-1, chunk_size, 3])
    neighbor_indices = tf.map_fn(search_chunk, chunks, fn_output_signature=tf.int32, parallel_iterations=1)
    return tf.reshape(neighbor_indices, [-1, k])[:query_count]
