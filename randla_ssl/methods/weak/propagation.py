"""Sparse label propagation: the unlabeled points that are nearest to each class's prototype get a soft label."""

import math

import tensorflow as tf

from randla_ssl.config.schema import WeakConfig
from randla_ssl.models.layers import assign_local
from randla_ssl.pipeline.transforms import Batch
from randla_ssl.training.distribution import all_reduce_sum, compute_partial_mean, get_strategy

# Added to the distance of a class that has no prototype, which excludes it from the softmax.
ABSENT_CLASS_PENALTY = 1e30


class Prototypes:
    """The prototypes ρ. A class that a batch lacks keeps its last one, so that its points do not go to another class.

    Args:
        embedding_width: D.
        class_count: C.
        decay: The decay of each prototype's moving average. With 0, it is the mean of the last batch with that class.
    """

    def __init__(self, embedding_width: int, class_count: int, decay: float):
        self._decay = decay
        with get_strategy().scope():
            self._means = tf.Variable(tf.zeros([class_count, embedding_width]), trainable=False)
            self._present = tf.Variable(tf.zeros([class_count, 1]), trainable=False)

    def reset_state(self) -> None:
        """Discard the prototypes. Called at the start of each epoch, it keeps them out of the checkpoints."""
        self._present.assign(tf.zeros(self._present.shape))

    def update_state(self, embedding: tf.Tensor, label_targets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Move each ρ_c toward the mean embedding of the points that are labeled c on all replicas, inside a step.

        Args:
            embedding: (N, D) the embeddings z.
            label_targets: (N, C) the weighted labels, which are zero for unlabeled points.

        Returns:
            The prototypes (C, D), and which classes (C,) have one.
        """
        sums, weights = all_reduce_sum(
            (tf.matmul(label_targets, embedding, transpose_a=True), tf.reduce_sum(label_targets, axis=0)[:, None])
        )
        in_batch = tf.sign(weights)
        rates = in_batch * (1 - self._decay * self._present)
        means = (1 - rates) * self._means + rates * tf.math.divide_no_nan(sums, weights)
        present = tf.maximum(self._present, in_batch)
        assign_local(self._means, means)
        assign_local(self._present, present)
        return means, present[:, 0] > 0


def compute_soft_labels(
    embedding: tf.Tensor, prototypes: tf.Tensor, present_mask: tf.Tensor, settings: WeakConfig
) -> tf.Tensor:
    """Compute S = softmax_c(exp(−‖z − ρ_c‖² / σ) / temperature), and zero all of it but the most similar class.

    The similarities lie in 0..1, so at temperature 1 the whole softmax is nearly uniform, and is no useful target.

    Args:
        embedding: (N, D) the embeddings z.
        prototypes: (C, D) the prototypes ρ.
        present_mask: (C,) which classes have a prototype. The others take no part.
        settings: σ and the temperature.

    Returns:
        S (C, N), with at most one value above zero in each column.
    """
    squared_norms = tf.reduce_sum(prototypes**2, axis=1)[:, None] + tf.reduce_sum(embedding**2, axis=1)
    squared_distances = tf.maximum(squared_norms - 2 * tf.matmul(prototypes, embedding, transpose_b=True), 0.0)
    penalties = tf.where(present_mask, 0.0, ABSENT_CLASS_PENALTY)[:, None]
    min_distances = tf.reduce_min(squared_distances + penalties, axis=0)
    sigma = settings.sigma or 2 * tf.reduce_mean(min_distances) + 1e-12
    scores = tf.exp(-squared_distances / sigma) / settings.temperature - penalties
    max_soft_labels = 1 / tf.reduce_sum(tf.exp(scores - tf.reduce_max(scores, axis=0)), axis=0)
    # The distances decide which class is most similar, because the similarities of a distant point all round to zero.
    nearest_classes = tf.one_hot(tf.argmin(squared_distances + penalties, axis=0), prototypes.shape[0], axis=0)
    return tf.where(present_mask[:, None], nearest_classes * max_soft_labels, 0.0)


def compute_propagation_loss(
    embedding: tf.Tensor, logits: tf.Tensor, batch: Batch, prototypes: Prototypes, settings: WeakConfig
) -> tf.Tensor:
    """Update the prototypes, and compute L_sp, the cross-entropy between S and the prediction on each class's top K.

    Args:
        embedding: (B, N, D) the embeddings z. No gradient flows through them.
        logits: (B, N, C) predictions.
        batch: A batch with `weighted_targets`, `labeled_mask` and `valid_mask`.
        prototypes: The prototypes.
        settings: K, σ and the temperature.

    Returns:
        The mean over the selected points. If the teacher has labeled more points than that, the sum is divided by
        their number instead, so that a propagated label weighs no more than one of the teacher's.
    """
    embedding = tf.stop_gradient(_merge_crops(embedding))
    weighted_targets = _merge_crops(batch["weighted_targets"])
    labeled_mask = _merge_crops(batch["labeled_mask"])
    label_targets = tf.where(labeled_mask[:, None], weighted_targets, 0.0)
    soft_labels = compute_soft_labels(embedding, *prototypes.update_state(embedding, label_targets), settings)
    soft_labels = tf.where(_merge_crops(batch["valid_mask"]) & ~labeled_mask, soft_labels, 0.0)
    top_values, top_indices = tf.math.top_k(soft_labels, min(settings.top, embedding.shape[0]), sorted=False)  # (C, K)
    targets = top_values[..., None] * tf.eye(logits.shape[-1])[:, None]  # (C, K, C)
    total = -tf.reduce_sum(targets * tf.nn.log_softmax(tf.gather(_merge_crops(logits), top_indices)))
    teacher_weight = tf.reduce_sum(weighted_targets - label_targets)
    return compute_partial_mean(total, tf.maximum(tf.reduce_sum(tf.sign(top_values)), teacher_weight))


def compute_propagation_weight(progress: float, settings: WeakConfig) -> float:
    """Compute λ.

    Args:
        progress: The fraction of the epochs that are complete.
        settings: When propagation starts, and its weight.

    Returns:
        0 before `settings.start`, and `settings.propagation` · exp(progress − 1) from then on.
    """
    return settings.propagation * math.exp(progress - 1) if progress >= settings.start else 0.0


def _merge_crops(tensor: tf.Tensor) -> tf.Tensor:
    """Reshape (B, N, ...) to (B · N, ...)."""
    return tf.reshape(tensor, [-1, *tensor.shape[2:]])
