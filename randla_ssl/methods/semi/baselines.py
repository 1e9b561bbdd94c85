"""The Π-model and mean teacher baselines: a crop and its rotated copy should get the same class probabilities."""

import math
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from randla_ssl.config.schema import AugmentConfig
from randla_ssl.models.layers import assign_local
from randla_ssl.models.network import RandLANet
from randla_ssl.models.weights import NamedVariables, get_named_weights
from randla_ssl.pipeline.augmentation import augment_coordinates
from randla_ssl.pipeline.transforms import Batch
from randla_ssl.training.losses import compute_masked_mean

_RIGID_AUGMENTATION = AugmentConfig(turn=True, mirror=True, scale=0)


@dataclass(frozen=True)
class AgreementBaseline:
    """The Π-model, or with `ema_network` the mean teacher.

    Attributes:
        network: The network in training.
        ema_network: The mean teacher: a network whose weights are a moving average of those of `network`.
        ema_decay: The decay of that average.
        has_coordinate_features: Whether the backbone's features start with the crop's coordinates.
    """

    network: RandLANet
    ema_network: RandLANet | None
    ema_decay: float
    has_coordinate_features: bool

    @property
    def variables(self) -> NamedVariables:
        """The state to store in checkpoints, by name."""
        return {} if self.ema_network is None else get_named_weights(self.ema_network, "ema/")

    def compute_loss(self, batch: Batch, *, training: bool) -> tf.Tensor:
        """Compute the squared difference between the probabilities of a batch and of its rotated copy.

        Args:
            batch: An unlabeled batch, with `rotation` (B, 3, 3).
            training: Whether `network` normalizes with the batch's statistics.

        Returns:
            The mean over the points.
        """
        rotated_batch = rotate_batch(batch, has_coordinate_features=self.has_coordinate_features)
        if self.ema_network is None:
            target = _compute_probabilities(self.network, rotated_batch, training=training)
        else:
            # The mean teacher's weights have no statistics other than their own batch's.
            target = tf.stop_gradient(_compute_probabilities(self.ema_network, rotated_batch, training=True))
        difference = _compute_probabilities(self.network, batch, training=training) - target
        return compute_masked_mean(tf.reduce_sum(tf.square(difference), axis=-1), batch["valid_mask"])

    def update_ema_weights(self, step_count: tf.Tensor) -> None:
        """Move the mean teacher's weights toward the network's. Over the first steps, they are the plain mean.

        Args:
            step_count: Number of optimizer steps so far.
        """
        if self.ema_network is None:
            return
        rate = tf.maximum(1 - self.ema_decay, 1 / step_count)
        for average, weight in zip(self.ema_network.trainable_variables, self.network.trainable_variables, strict=True):
            assign_local(average.value, average.value + rate * (weight.value - average.value))


def sample_rotation(rng: np.random.Generator) -> np.ndarray:
    """Sample a rotation about the vertical axis, mirrored half of the time.

    Args:
        rng: The source of randomness.

    Returns:
        (3, 3) float32 matrix that multiplies row vectors.
    """
    return augment_coordinates(np.eye(3, dtype=np.float32), _RIGID_AUGMENTATION, rng)


def rotate_batch(batch: Batch, *, has_coordinate_features: bool) -> Batch:
    """Apply each crop's `rotation`. Distances do not change, so the neighbor pyramid stays valid.

    Args:
        batch: A batch with `rotation` (B, 3, 3).
        has_coordinate_features: Whether `features` starts with the crop's coordinates.

    Returns:
        The rotated batch, with another dropout seed.
    """
    rotated = {name: tensor @ batch["rotation"] for name, tensor in batch.items() if name.startswith("xyz_")}
    if has_coordinate_features:
        rotated["features"] = tf.concat([rotated["xyz_0"], batch["features"][..., 3:]], axis=-1)
    return batch | rotated | {"seed": batch["seed"] // 2}


def compute_ramp_up(progress: float, start: float) -> float:
    """Compute the loss's weight, which rises to 1 over the first half of the epochs with unlabeled scenes.

    Args:
        progress: The fraction of the epochs that are complete.
        start: The value of `progress` at which unlabeled scenes join.

    Returns:
        A weight from exp(−5) to 1.
    """
    return math.exp(-5 * max(0.0, 1 - 2 * (progress - start) / max(1 - start, 1e-9)) ** 2)


def _compute_probabilities(network: RandLANet, batch: Batch, *, training: bool) -> tf.Tensor:
    embedding = network.compute_embedding(batch, training=training)
    return tf.nn.softmax(network.point_head.compute_logits(embedding, training=True, seed=batch["seed"]))
