"""The per-point networks that read the backbone's output."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from randla_ssl.models.layers import LEAKY_RELU_SLOPE, Linear, Shape, SharedMLP, create_he_initializer
from randla_ssl.ops.dense import dense

RAMPS_PER_FEATURE = 16


class PointHead(keras.Layer):
    """Maps each point's backbone features to class logits, or to regression values.

    Args:
        output_width: Number of outputs.
        hidden_widths: Widths of the hidden layers.
        dropout_rate: Dropout rate before the last layer.
        momentum: Momentum of the batch-norm statistics.
        point_feature_count: Number of a single point's own features that it also reads.
        ramps: (feature index, low, high) for each point feature that it also reads in a piecewise linear encoding.
        **kwargs: Arguments of `keras.Layer`.
    """

    def __init__(
        self,
        output_width: int,
        hidden_widths: Sequence[int] = (64, 32),
        dropout_rate: float = 0.5,
        momentum: float = 0.99,
        point_feature_count: int = 0,
        ramps: Sequence[Sequence[float]] = (),
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        self.output_width = output_width
        self.point_feature_count = point_feature_count
        self._ramp_map = _create_ramp_map(point_feature_count, ramps)
        self.hidden_layers = [
            SharedMLP(width, momentum=momentum, name=f"head_{index}") for index, width in enumerate(hidden_widths)
        ]
        self.dropout = keras.layers.Dropout(dropout_rate, name="dropout")
        self.output_layer = Linear(output_width, kernel_initializer=create_he_initializer(output_width), name="last")

    def build(self, x_shape: tuple[int, ...]) -> None:
        """Create the weights.

        Args:
            x_shape: (..., D), the shape of the backbone's output.
        """
        self.create_weights(x_shape[-1])

    def create_weights(self, input_width: int) -> None:
        """Create the weights. Outside `build`, their paths get no prefix, which is how runs store them.

        Args:
            input_width: Number of backbone channels D.
        """
        shape: Shape = (None, None, input_width + self.point_feature_count + self._ramp_map.shape[1])
        layers: list[keras.Layer] = [*self.hidden_layers, self.output_layer]
        for layer in layers:
            layer.build(shape)
            shape = layer.compute_output_shape(shape)
        self.built = True

    def compute_embedding(self, x: tf.Tensor, point_features: tf.Tensor | None, training: bool = False) -> tf.Tensor:
        """Apply the hidden layers.

        Args:
            x: (B, N, D) backbone features.
            point_features: (B, N, point_feature_count), or None if that count is 0.
            training: Whether to normalize with the batch's statistics, and to update the moving ones.

        Returns:
            (B, N, hidden_widths[-1]) embedding.
        """
        if self.point_feature_count:
            parts = [x, point_features]
            if self._ramp_map.size:
                parts.append(tf.clip_by_value(dense(point_features, self._ramp_map[:-1], self._ramp_map[-1]), -1, 1))
            x = tf.concat(parts, axis=-1)
        for layer in self.hidden_layers:
            x = layer(x, training=training)
        return x

    def compute_logits(self, embedding: tf.Tensor, training: bool = False, seed: tf.Tensor | None = None) -> tf.Tensor:
        """Apply dropout and the last layer.

        Args:
            embedding: (B, N, hidden_widths[-1]).
            training: Whether to apply dropout.
            seed: (B, 2) int32. It makes the dropout stateless, so that a checkpoint needs no random state.

        Returns:
            (B, N, output_width) logits.
        """
        if seed is None or not training:
            embedding = self.dropout(embedding, training=training)
        elif self.dropout.rate:
            embedding = tf.nn.experimental.stateless_dropout(embedding, self.dropout.rate, seed[0])
        return self.output_layer(embedding)

    def call(self, x: tf.Tensor, point_features: tf.Tensor | None = None, training: bool = False) -> tf.Tensor:
        """Apply the whole head.

        Args:
            x: (B, N, D) backbone features.
            point_features: (B, N, point_feature_count), or None if that count is 0.
            training: Whether to apply dropout, and to normalize with the batch's statistics.

        Returns:
            (B, N, output_width) logits.
        """
        return self.compute_logits(self.compute_embedding(x, point_features, training=training), training=training)


def create_edge_head(class_count: int) -> keras.Model:
    """Create the edge prediction head of Deng et al.

    Args:
        class_count: Number of class logits that it reads.

    Returns:
        A model from (B, N, class_count) to two logits: "is unclustered", and "has a neighbor in another color region".
    """
    layers = [
        keras.Input((None, class_count)),
        keras.layers.Dense(6, name="hidden"),
        keras.layers.LeakyReLU(LEAKY_RELU_SLOPE),
        keras.layers.Dense(2, name="output"),
    ]
    return keras.Sequential(layers, name="edge_head")


def _create_ramp_map(feature_count: int, ramps: Sequence[Sequence[float]]) -> np.ndarray:
    """Create an affine map (feature_count + 1, outputs) whose outputs each rise from -1 to 1 over one interval."""
    affine_map = np.zeros((feature_count + 1, len(ramps), RAMPS_PER_FEATURE), np.float32)
    for ramp_index, (feature_index, low, high) in enumerate(ramps):
        starts, interval = np.linspace(low, high, RAMPS_PER_FEATURE, endpoint=False, retstep=True)
        affine_map[int(feature_index), ramp_index] = 2 / interval
        affine_map[-1, ramp_index] = -2 * starts / interval - 1
    return affine_map.reshape(feature_count + 1, -1)
