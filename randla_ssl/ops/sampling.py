"""Max pooling over the neighbors of sampled points."""

from typing import Any

import tensorflow as tf

from randla_ssl.ops import library


def max_pool(x: tf.Tensor, neighbors: tf.Tensor, kept: tf.Tensor) -> tf.Tensor:
    """Compute the per-channel maximum of `x` over the neighbors of each sampled point.

    Args:
        x: The features of all points, (B, N, C).
        neighbors: The indices of the neighbors of each point, (B, N, K) int32.
        kept: The indices of the sampled points, (B, M) int32.

    Returns:
        The pooled features, (B, M, C).
    """
    native_ops = library.get_edge_kernels()
    if native_ops:
        y = native_ops.randla_max_pool(x, neighbors, kept)
        y.set_shape([*kept.shape, x.shape[2]])
        return y
    sampled_neighbors = tf.gather(neighbors, kept, batch_dims=1)
    return tf.reduce_max(tf.gather(x, sampled_neighbors, batch_dims=1), axis=2)


@tf.RegisterGradient("RandlaMaxPool")
def _compute_max_pool_gradient(op: Any, dy: tf.Tensor) -> list[tf.Tensor | None]:
    dx = library.load_ops("network").randla_max_pool_grad(*op.inputs, op.outputs[0], dy)
    return [dx, None, None]
