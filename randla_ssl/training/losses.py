"""Losses as means over the points that they cover, on all replicas together."""

import numpy as np
import tensorflow as tf

from randla_ssl.training.distribution import compute_partial_mean


def compute_masked_mean(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Average per-point values.

    Args:
        values: (...) values.
        weights: (...) weights, or a boolean mask.

    Returns:
        This replica's part of the weighted mean, or zero if no point has weight.
    """
    weights = tf.cast(weights, values.dtype)
    return compute_partial_mean(tf.reduce_sum(values * weights), tf.reduce_sum(weights))


def compute_cross_entropy(
    weighted_targets: tf.Tensor, logits: tf.Tensor, class_weights: np.ndarray | float = 1.0
) -> tf.Tensor:
    """Compute the segmentation loss.

    Args:
        weighted_targets: (..., C) each point's target distribution times its weight.
        logits: (..., C) predictions.
        class_weights: (C,) weight of each class.

    Returns:
        This replica's part of the mean over the points that have a target.
    """
    total = -tf.reduce_sum(weighted_targets * class_weights * tf.nn.log_softmax(logits))
    return compute_partial_mean(total, tf.reduce_sum(weighted_targets))
