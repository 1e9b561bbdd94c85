"""A reference RandLA-Net that follows the paper literally and uses only standard Keras layers.

It is the peer in the network benchmarks, and the tests compare the optimized network's outputs and gradients with it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import keras
import tensorflow as tf

from randla_ssl.models.layers import SharedMLP
from randla_ssl.models.network import RandLANet

LEAKY_RELU_SLOPE = 0.2


@dataclass
class _SharedMLP:
    """A per-point dense layer, followed by batch normalization and an optional activation."""

    dense: keras.Layer
    batch_norm: keras.Layer
    activation: keras.Layer | None

    def __call__(self, inputs: tf.Tensor, *, training: bool) -> tf.Tensor:
        # The standard dense and batch normalization layers are fastest on 2D inputs.
        outputs = self.dense(tf.reshape(inputs, [-1, inputs.shape[-1]]))
        outputs = self.batch_norm(outputs, training=training)
        if self.activation is not None:
            outputs = self.activation(outputs)
        return tf.reshape(outputs, [*inputs.shape[:-1], -1])


@dataclass
class _DilatedResidualBlock:
    """Two stages of local spatial encoding and attentive pooling, with a residual connection."""

    input_mlp: _SharedMLP
    position_mlps: list[_SharedMLP]
    attention_layers: list[keras.Layer]
    pooling_mlps: list[_SharedMLP]
    output_mlp: _SharedMLP
    shortcut_mlp: _SharedMLP

    def __call__(self, inputs: tf.Tensor, xyz: tf.Tensor, neighbor_indices: tf.Tensor, *, training: bool) -> tf.Tensor:
        neighbor_xyz = tf.gather(xyz, neighbor_indices, batch_dims=1)  # (B, N, K, 3)
        center_xyz = tf.broadcast_to(xyz[:, :, None], neighbor_xyz.shape)
        offsets = center_xyz - neighbor_xyz
        distances = tf.norm(offsets, axis=-1, keepdims=True)
        position_encoding = tf.concat([distances, offsets, center_xyz, neighbor_xyz], axis=-1)  # (B, N, K, 10)

        features = self.input_mlp(inputs, training=training)
        stages = zip(self.position_mlps, self.attention_layers, self.pooling_mlps, strict=True)
        for position_mlp, attention_layer, pooling_mlp in stages:
            position_encoding = position_mlp(position_encoding, training=training)
            neighbor_features = tf.gather(features, neighbor_indices, batch_dims=1)
            values = tf.concat([neighbor_features, position_encoding], axis=-1)  # (B, N, K, C)
            attention_logits = attention_layer(tf.reshape(values, [-1, values.shape[-1]]))
            attention_weights = keras.ops.softmax(tf.reshape(attention_logits, values.shape), axis=2)
            features = pooling_mlp(tf.reduce_sum(attention_weights * values, axis=2), training=training)
        outputs = self.output_mlp(features, training=training) + self.shortcut_mlp(inputs, training=training)
        return tf.nn.leaky_relu(outputs, LEAKY_RELU_SLOPE)


class ReferenceNetwork:
    """A reference network with the architecture of a `RandLANet` and a copy of its weights.

    Args:
        model: Built network to copy.
        dtype: Floating-point type of the copied weights and of the computation.

    Attributes:
        dtype: Floating-point type of the weights and of the computation.
        trainable_variables: Copies of `model.trainable_variables`, in the same order.
    """

    def __init__(self, model: RandLANet, dtype: str = "float32") -> None:
        self.dtype = dtype
        self._copies_by_source_id: dict[int, keras.Variable] = {}
        backbone = model.backbone
        self._stem = self._copy_shared_mlp(backbone.stem)
        self._bottleneck = self._copy_shared_mlp(backbone.middle)
        self._encoder_blocks = [
            _DilatedResidualBlock(
                input_mlp=self._copy_shared_mlp(block.narrow),
                position_mlps=[self._copy_shared_mlp(layer) for layer in block.positions],
                attention_layers=[self._copy_dense(kernel) for kernel in block.scores],
                pooling_mlps=[self._copy_shared_mlp(layer) for layer in block.pooled],
                output_mlp=self._copy_shared_mlp(block.widen, use_activation=False),
                shortcut_mlp=self._copy_shared_mlp(block.shortcut, use_activation=False),
            )
            for block in backbone.blocks
        ]
        self._decoder_mlps = [self._copy_shared_mlp(layer) for layer in backbone.ups]
        self._head_mlps = [self._copy_shared_mlp(layer) for layer in model.point_head.hidden_layers]
        self._dropout = keras.layers.Dropout(model.point_head.dropout.rate, dtype=dtype)
        output_layer = model.point_head.output_layer
        self._classifier = self._copy_dense(output_layer.kernel, output_layer.bias)
        self.trainable_variables = [self._copies_by_source_id[id(weight)] for weight in model.trainable_variables]

    def __call__(self, batch: Mapping[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        """Run the forward pass.

        Args:
            batch: The tensors from `build_pyramid`, and `features` with shape (B, N, C).
            training: Whether to use batch statistics and dropout.

        Returns:
            The logits, shape (B, N, class count).
        """
        features = self._stem(batch["features"], training=training)
        skip_features = []
        for level, block in enumerate(self._encoder_blocks):
            xyz = tf.cast(batch[f"xyz_{level}"], self.dtype)
            neighbor_indices = batch[f"neighbors_{level}"]
            block_outputs = block(features, xyz, neighbor_indices, training=training)
            if level == 0:
                skip_features.append(block_outputs)
            pooling_indices = tf.gather(neighbor_indices, batch[f"kept_{level}"], batch_dims=1)
            features = tf.reduce_max(tf.gather(block_outputs, pooling_indices, batch_dims=1), axis=2)
            skip_features.append(features)
        features = self._bottleneck(features, training=training)
        for level in reversed(range(len(self._decoder_mlps))):
            upsampled_features = tf.gather(features, batch[f"upsample_{level}"], batch_dims=1)
            decoder_inputs = tf.concat([skip_features[level], upsampled_features], axis=-1)
            features = self._decoder_mlps[level](decoder_inputs, training=training)
        for head_mlp in self._head_mlps:
            features = head_mlp(features, training=training)
        return self._classifier(self._dropout(features, training=training))

    def _copy_weights(self, sources: Sequence[keras.Variable], targets: Sequence[keras.Variable]) -> None:
        for source, target in zip(sources, targets, strict=True):
            target.assign(source.numpy())
            self._copies_by_source_id[id(source)] = target

    def _copy_dense(self, kernel: keras.Variable, bias: keras.Variable | None = None) -> keras.Layer:
        input_width, output_width = kernel.shape
        layer = keras.layers.Dense(output_width, use_bias=bias is not None, dtype=self.dtype)
        layer.build((None, input_width))
        self._copy_weights([kernel] if bias is None else [kernel, bias], layer.weights)
        return layer

    def _copy_shared_mlp(self, source: SharedMLP, *, use_activation: bool = True) -> _SharedMLP:
        batch_norm = keras.layers.BatchNormalization(momentum=0.99, epsilon=1e-6, dtype=self.dtype)
        batch_norm.build((None, source.width))
        batch_norm.input_spec = None
        self._copy_weights([source.gamma, source.beta], batch_norm.trainable_weights)
        moving_statistics = source.moving_statistics.numpy()
        batch_norm.moving_mean.assign(moving_statistics[0])
        batch_norm.moving_variance.assign(moving_statistics[1])
        dense = self._copy_dense(source.kernel, source.bias)
        activation = keras.layers.LeakyReLU(LEAKY_RELU_SLOPE, dtype=self.dtype) if use_activation else None
        return _SharedMLP(dense, batch_norm, activation)
