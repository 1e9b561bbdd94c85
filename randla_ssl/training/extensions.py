"""The functions and callbacks that a user passes to a training function. docs/extending.md describes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from randla_ssl.errors import InputError
from randla_ssl.pipeline.transforms import Batch
from randla_ssl.training.distribution import LossTerms, compute_partial_mean
from randla_ssl.training.function_identity import identify_callback, identify_function
from randla_ssl.training.losses import compute_cross_entropy


class ScenePrediction(NamedTuple):
    """What a pseudo-label rule knows about the P fine voxels of one unlabeled scene.

    Attributes:
        probabilities: (P, C) the network's current prediction, for the run's classes in ascending order of code.
        labels: (P,) the class indices that the method's own rule gives, or -1 where it gives none.
        superpoint_ids: (P,) each fine voxel's superpoint, or -1. It is empty if `data.superpoints` is `none`.
        xyz: (P, 3) coordinates in meters, from the scene's own origin.
        features: (P,) the values of each input feature before standardization, by name.
        progress: The fraction of the epochs that are complete.
    """

    probabilities: np.ndarray
    labels: np.ndarray
    superpoint_ids: np.ndarray
    xyz: np.ndarray
    features: dict[str, np.ndarray]
    progress: float


# From target distributions (B, N, C) and logits (B, N, C) to each point's loss (B, N).
type PointLoss = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
# From a batch, its logits (B, N, C) and its embedding (B, N, D) to a scalar.
type ExtraLoss = Callable[[Batch, tf.Tensor, tf.Tensor], tf.Tensor]
# From a scene's prediction to class indices (P,), with -1 for no pseudo-label.
type PseudoLabelRule = Callable[[ScenePrediction], np.ndarray]


@dataclass(frozen=True)
class Extensions:
    """A user's changes to a training method. Construction validates them.

    Attributes:
        loss: A function or a `keras.losses.Loss` that replaces the cross-entropy of the segmentation term.
        extra_loss: A further term of the loss.
        pseudo_label_rule: Chooses the pseudo-labels of each unlabeled scene.
        callbacks: Keras callbacks for the segmentation loop.
    """

    loss: PointLoss | None = None
    extra_loss: ExtraLoss | None = None
    pseudo_label_rule: PseudoLabelRule | None = None
    callbacks: Sequence[keras.callbacks.Callback] = ()

    def __post_init__(self) -> None:
        for name, function in self._list_functions().items():
            if not callable(function) or isinstance(function, type):
                raise InputError(f"{name}: expected a function or a callable instance; received {function!r}")
        if not getattr(self.loss, "from_logits", True):
            raise InputError("loss: receives logits, so create it with from_logits=True")
        is_sequence = isinstance(self.callbacks, Sequence)
        if not is_sequence or not all(isinstance(callback, keras.callbacks.Callback) for callback in self.callbacks):
            raise InputError(f"callbacks: expected a list of keras.callbacks.Callback; received {self.callbacks!r}")

    def compute_identity(self) -> dict[str, Any]:
        """Return the name and hash of each extension, for the run's arguments. It is empty if there is none."""
        identity: dict[str, Any] = {name: identify_function(value) for name, value in self._list_functions().items()}
        if self.callbacks:
            identity["callbacks"] = [identify_callback(callback) for callback in self.callbacks]
        return identity

    def compute_loss_terms(
        self, batch: Batch, logits: tf.Tensor, embedding: tf.Tensor, class_weights: np.ndarray | float
    ) -> LossTerms:
        """Compute the terms that a user can change, inside a step.

        Args:
            batch: A batch with `weighted_targets` (B, N, C).
            logits: (B, N, C) predictions.
            embedding: (B, N, D) the input of the last layer, before dropout.
            class_weights: (C,) weight of each class.

        Returns:
            This replica's part of `segmentation` and, with `extra_loss`, of `extra`.
        """
        terms = {"segmentation": self._compute_segmentation_loss(batch["weighted_targets"], logits, class_weights)}
        if self.extra_loss is not None:
            extra_term = _validate_shape("extra_loss", self.extra_loss(batch, logits, embedding), tf.TensorShape([]))
            terms["extra"] = compute_partial_mean(extra_term, tf.constant(1))
        return terms

    def apply_pseudo_label_rule(self, prediction: ScenePrediction) -> np.ndarray:
        """Return the result (P,) of `pseudo_label_rule`, or raise `InputError` if it is not a class index or -1."""
        assert self.pseudo_label_rule is not None
        voxel_count, class_count = prediction.probabilities.shape
        labels = np.asarray(self.pseudo_label_rule(prediction))
        if labels.shape != (voxel_count,) or labels.dtype.kind not in "iu":
            raise InputError(
                f"pseudo_label_rule: returned {labels.dtype} of shape {labels.shape}; "
                f"expected integers of shape ({voxel_count},)"
            )
        if labels.min() < -1 or labels.max() >= class_count:
            raise InputError(
                f"pseudo_label_rule: returned values from {labels.min()} to {labels.max()}; expected class indices "
                f"from 0 to {class_count - 1}, not class codes, and -1 for no pseudo-label"
            )
        return labels.astype(np.int64)

    def _list_functions(self) -> dict[str, object]:
        functions = {"loss": self.loss, "extra_loss": self.extra_loss, "pseudo_label_rule": self.pseudo_label_rule}
        return {name: function for name, function in functions.items() if function is not None}

    def _compute_segmentation_loss(
        self, weighted_targets: tf.Tensor, logits: tf.Tensor, class_weights: np.ndarray | float
    ) -> tf.Tensor:
        if self.loss is None:
            return compute_cross_entropy(weighted_targets, logits, class_weights)
        weights = tf.reduce_sum(weighted_targets, axis=-1, keepdims=True)
        # A point without a target has no weight. Its uniform distribution keeps the user's loss finite.
        targets = tf.where(weights > 0, tf.math.divide_no_nan(weighted_targets, weights), 1 / logits.shape[-1])
        # A Keras loss reduces over the points only outside `call`.
        compute_losses = self.loss.call if isinstance(self.loss, keras.losses.Loss) else self.loss
        losses = _validate_shape("loss", compute_losses(targets, logits), logits.shape[:-1])
        total = tf.reduce_sum(losses * tf.reduce_sum(weighted_targets * class_weights, axis=-1))
        return compute_partial_mean(total, tf.reduce_sum(weights))


NO_EXTENSIONS = Extensions()


def _validate_shape(name: str, result: object, expected_shape: tf.TensorShape) -> tf.Tensor:
    """Return the `result` of the user's function `name` as a float32 tensor of `expected_shape`."""
    if not tf.is_tensor(result):
        raise InputError(f"{name}: returned {type(result).__name__}; expected a tensor of shape {expected_shape}")
    tensor = tf.cast(result, tf.float32)
    if not tensor.shape.is_compatible_with(expected_shape):
        raise InputError(f"{name}: returned a tensor of shape {tensor.shape}; expected {expected_shape}")
    return tf.ensure_shape(tensor, expected_shape)
