"""Position encoding and attentive pooling, fused so that no tensor with a row per edge is ever stored.

The paper's position code has 10 values: distance, center − neighbor, center, neighbor. The last three are a linear
function of the others, so the ops use the first 7, and `reduce_code_kernel` gives the weights that are equivalent.
A position *layer* is an affine map with a leaky ReLU, given as one (inputs + 1, H) matrix whose last row is the bias.
Coordinates get no gradient.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from randla_ssl.ops.dense import dense, multiply_small_matrices
from randla_ssl.ops.library import get_edge_kernels, load_ops, multiply_matrices

# The 10-value code is the 7-value code times this matrix.
_CODE_EXPANSION = [
    [1.0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
    [0, 1, 0, 0, 0, 0, 0, -1, 0, 0],
    [0, 0, 1, 0, 0, 0, 0, 0, -1, 0],
    [0, 0, 0, 1, 0, 0, 0, 0, 0, -1],
    [0, 0, 0, 0, 1, 0, 0, 1, 0, 0],
    [0, 0, 0, 0, 0, 1, 0, 0, 1, 0],
    [0, 0, 0, 0, 0, 0, 1, 0, 0, 1],
]


def reduce_code_kernel(kernel: tf.Tensor, absolute: bool = True) -> tf.Tensor:
    """Convert weights on the paper's position code into equivalent weights on the 7-value code.

    Args:
        kernel: (10, H).
        absolute: Whether the center's coordinates contribute. Otherwise their weights are 0.

    Returns:
        (7, H).
    """
    expansion = _CODE_EXPANSION if absolute else _CODE_EXPANSION[:4] + [[0] * 10] * 3
    return multiply_small_matrices(tf.constant(expansion), kernel)


def position_moments(
    xyz: tf.Tensor, neighbors: tf.Tensor, layers: Sequence[tf.Tensor], slope: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """Compute the moments of the position features over all edges.

    Args:
        xyz: The coordinates, (B, N, 3).
        neighbors: The neighbor indices, (B, N, K) int32.
        layers: 0 to 2 position layers, (8, H) and (H + 1, H). With none, H is 7.
        slope: The negative slope of the layers' leaky ReLU.

    Returns:
        The mean (H,) and the covariance (H, H).
    """
    if native := get_edge_kernels(neighbors, layers[0].shape[1] if layers else 8):
        mean, covariance = native.randla_position_moments(xyz, neighbors, list(layers), slope=slope)
        width = layers[0].shape[1] if layers else 7
        mean.set_shape([width])
        covariance.set_shape([width, width])
        return mean, covariance
    positions = _compute_position_features(xyz, neighbors, layers, slope)
    rows = tf.reshape(positions, [-1, positions.shape[-1]])
    mean = tf.reduce_mean(rows, axis=0)
    return mean, tf.matmul(rows - mean, rows - mean, transpose_a=True) / tf.cast(tf.shape(rows)[0], rows.dtype)


def attentive_pool(
    xyz: tf.Tensor,
    neighbors: tf.Tensor,
    layers: Sequence[tf.Tensor],
    features: tf.Tensor,
    score_kernel: tf.Tensor,
    slope: float,
) -> tf.Tensor:
    """Compute Σ_k softmax_k(v_k @ score_kernel) · v_k, where v_k = [neighbor k's features, its position features].

    Args:
        xyz: The coordinates, (B, N, 3).
        neighbors: The neighbor indices, (B, N, K) int32.
        layers: 1 or 2 position layers, (8, H) and (H + 1, H).
        features: (B, N, H).
        score_kernel: (2H, 2H).
        slope: The negative slope of the layers' leaky ReLU.

    Returns:
        (B, N, 2H).
    """
    if native := get_edge_kernels(neighbors, layers[0].shape[1]):
        # The features' term of the scores is the same on every edge from a point, so it is computed per point.
        feature_kernel, position_kernel = tf.split(score_kernel, 2)
        feature_scores = dense(features, feature_kernel)
        y = native.randla_attentive_pool(
            xyz, neighbors, list(layers), features, feature_scores, position_kernel, slope=slope
        )
        y.set_shape(feature_scores.shape)
        return y
    gathered = tf.gather(features, neighbors, batch_dims=1)
    values = tf.concat([gathered, _compute_position_features(xyz, neighbors, layers, slope)], axis=-1)
    return tf.reduce_sum(tf.nn.softmax(multiply_matrices(values, score_kernel), axis=2) * values, axis=2)


def _compute_position_features(
    xyz: tf.Tensor, neighbors: tf.Tensor, layers: Sequence[tf.Tensor], slope: float
) -> tf.Tensor:
    xyz = tf.stop_gradient(xyz)
    offset = xyz[:, :, None] - tf.gather(xyz, neighbors, batch_dims=1)
    center = tf.broadcast_to(xyz[:, :, None], tf.shape(offset))
    positions = tf.concat([tf.norm(offset, axis=-1, keepdims=True), offset, center], axis=-1)
    for layer in layers:
        positions = tf.nn.leaky_relu(tf.tensordot(positions, layer[:-1], 1) + layer[-1], slope)
    return positions


@tf.RegisterGradient("RandlaPositionMoments")
def _compute_moments_gradient(op: Any, dmean: tf.Tensor, dcovariance: tf.Tensor) -> list[tf.Tensor | None]:
    xyz, neighbors, *layers = op.inputs
    if not layers:
        return [None, None]
    # An edge with features p gets the gradient ((p − mean) @ symmetric + dmean) / edges.
    symmetric = dcovariance + tf.transpose(dcovariance)
    affine = tf.concat([symmetric, dmean[None] - multiply_small_matrices(op.outputs[0][None], symmetric)], axis=0)
    affine /= tf.cast(tf.size(neighbors), tf.float32)
    native = load_ops("network")
    return [None, None, *native.randla_position_moments_grad(xyz, neighbors, layers, affine, op.get_attr("slope"))]


@tf.RegisterGradient("RandlaAttentivePool")
def _compute_pool_gradient(op: Any, dy: tf.Tensor) -> list[tf.Tensor | None]:
    xyz, neighbors, *layers, features, feature_scores, score_kernel = op.inputs
    dlayers, *gradients = load_ops("network").randla_attentive_pool_grad(
        xyz, neighbors, layers, features, feature_scores, score_kernel, op.outputs[0], dy, op.get_attr("slope")
    )
    return [None, None, *dlayers, *gradients]
