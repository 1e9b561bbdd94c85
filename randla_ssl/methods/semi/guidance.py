"""What superpoints add to a segmentation loss: feature aggregation, edge prediction and consistency."""

import keras
import numpy as np
import tensorflow as tf

from randla_ssl.config.schema import SemiConfig
from randla_ssl.models.network import RandLANet
from randla_ssl.pipeline.transforms import Arrays, Batch
from randla_ssl.training.distribution import LossTerms
from randla_ssl.training.extensions import NO_EXTENSIONS, Extensions
from randla_ssl.training.losses import compute_masked_mean


def sample_superpoint_members(
    superpoint_ids: np.ndarray, valid_mask: np.ndarray, sample_count: int, rng: np.random.Generator
) -> Arrays:
    """Sample K points from each superpoint of a crop. All its points share the sample, so no (N, K) array exists.

    Args:
        superpoint_ids: (N,) each point's superpoint, or -1.
        valid_mask: (N,) False for the repetitions that pad a small scene.
        sample_count: K.
        rng: The source of randomness.

    Returns:
        `group_indices` (N,), the index of the point that represents each point's superpoint; `sample_weights` (N,),
        the fraction of its superpoint's samples that fell on each point; and `clustered_mask` (N,). An unclustered or
        repeated point is a group of its own.
    """
    point_count = len(superpoint_ids)
    clustered_mask = (superpoint_ids >= 0) & valid_mask
    member_indices = np.flatnonzero(clustered_mask)
    member_indices = member_indices[np.argsort(superpoint_ids[member_indices], kind="stable")]
    starts = np.flatnonzero(np.diff(superpoint_ids[member_indices], prepend=-1))
    sizes = np.diff(starts, append=len(member_indices))
    group_indices = np.arange(point_count, dtype=np.int32)
    group_indices[member_indices] = np.repeat(member_indices[starts], sizes)
    ranks = (rng.random((len(starts), sample_count)) * sizes[:, None]).astype(int)
    sampled_indices = member_indices[starts[:, None] + ranks]
    frequencies = np.bincount(sampled_indices.ravel(), minlength=point_count) / sample_count
    return {
        "group_indices": group_indices,
        "sample_weights": np.where(clustered_mask, frequencies, 1).astype(np.float32),
        "clustered_mask": clustered_mask,
    }


def aggregate_features(features: tf.Tensor, batch: Batch) -> tf.Tensor:
    """Compute g = (f + mean of f over the K sampled points) / 2. An unclustered point keeps f.

    Args:
        features: (B, N, D) the features f.
        batch: A batch with the arrays of `sample_superpoint_members`.

    Returns:
        (B, N, D) the features g.
    """
    return (features + _compute_sample_mean(features, batch)) / 2


def compute_consistency_loss(features: tf.Tensor, batch: Batch) -> tf.Tensor:
    """Compute the squared difference between a point's features and the mean features of the K sampled points.

    Args:
        features: (B, N, D) the aggregated features, before dropout.
        batch: A batch with the arrays of `sample_superpoint_members`.

    Returns:
        The mean over the channels and the clustered points.
    """
    squared_differences = tf.square(features - _compute_sample_mean(features, batch))
    return compute_masked_mean(tf.reduce_mean(squared_differences, axis=-1), batch["clustered_mask"])


def compute_edge_loss(edge_logits: tf.Tensor, batch: Batch) -> tf.Tensor:
    """Compute the binary cross-entropy of the edge predictions.

    Args:
        edge_logits: (B, N, 2).
        batch: A batch with `edge_labels` (B, N, 2).

    Returns:
        The mean over both channels and the valid points.
    """
    errors = tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(batch["edge_labels"], tf.float32), edge_logits)
    return compute_masked_mean(tf.reduce_mean(errors, axis=-1), batch["valid_mask"])


def compute_guided_losses(
    network: RandLANet,
    edge_head: keras.Model,
    batch: Batch,
    class_weights: np.ndarray | float,
    settings: SemiConfig,
    *,
    training: bool,
    extensions: Extensions = NO_EXTENSIONS,
) -> LossTerms:
    """Run the paper's forward pass: features F → aggregation G → dense → logits X → edge head.

    Args:
        network: The network.
        edge_head: The edge prediction head.
        batch: A labeled or pseudo-labeled batch.
        class_weights: (C,) weight of each class.
        settings: Which terms apply, and their weights.
        training: Whether to normalize with the batch's statistics. In either case, dropout applies to the
            segmentation term, and to no other.
        extensions: The user's own losses.

    Returns:
        The weighted terms `segmentation` and, where enabled, `extra`, `edge` and `consistency`.
    """
    features = network.compute_embedding(batch, training=training)
    if settings.aggregate:
        features = aggregate_features(features, batch)
    logits = network.point_head.compute_logits(features, training=True, seed=batch["seed"])
    terms = extensions.compute_loss_terms(batch, logits, features, class_weights)
    if settings.edges:
        edge_logits = edge_head(network.point_head.compute_logits(features))
        terms["edge"] = settings.edges * compute_edge_loss(edge_logits, batch)
    if settings.consistency:
        terms["consistency"] = settings.consistency * compute_consistency_loss(features, batch)
    return terms


def _compute_sample_mean(values: tf.Tensor, batch: Batch) -> tf.Tensor:
    """Return, for each point, the mean of `values` (B, N, C) over the points sampled from its superpoint."""
    crop_count, crop_size, width = values.shape
    group_indices = tf.reshape(batch["group_indices"] + crop_size * tf.range(crop_count)[:, None], [-1])
    weighted_values = tf.reshape(values * batch["sample_weights"][..., None], [-1, width])
    group_means = tf.math.unsorted_segment_sum(weighted_values, group_indices, crop_count * crop_size)
    return tf.reshape(tf.gather(group_means, group_indices), values.shape)
