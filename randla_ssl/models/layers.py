"""RandLA-Net's layers. Per-point tensors are (B, N, C)."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from randla_ssl.ops.dense import batch_norm, dense, multiply_small_matrices
from randla_ssl.ops.pooling import attentive_pool, position_moments, reduce_code_kernel

type Shape = tuple[int | None, ...]

LEAKY_RELU_SLOPE = 0.2
BATCH_NORM_EPSILON = 1e-6
# Distance, center − neighbor, center and neighbor.
POSITION_CODE_WIDTH = 10


def register_layer[T: type](stored_name: str | None = None) -> Callable[[T], T]:
    """Make a layer class loadable from `.keras` files.

    Args:
        stored_name: The class's name in those files, if it is not its name in Python. Keras derives the path of each
            weight in the file from `__name__`, so the stored name must never change.

    Returns:
        A class decorator.
    """

    def register_class(layer_class: T) -> T:
        layer_class.__name__ = stored_name or layer_class.__name__
        return keras.saving.register_keras_serializable("randla_ssl")(layer_class)

    return register_class


def assign_local(variable: tf.Variable, value: tf.Tensor) -> None:
    """Assign to this replica's copy of a variable, without the communication of a distributed assignment.

    Args:
        variable: The variable.
        value: Its new value.
    """
    tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)


def create_he_initializer(fan: int) -> keras.Initializer:
    """Create the paper's kernel initializer.

    Args:
        fan: The layer's number of outputs, or of inputs in the decoder.

    Returns:
        A truncated normal with standard deviation √(2 / fan).
    """
    return keras.initializers.TruncatedNormal(stddev=(2 / fan) ** 0.5)


@register_layer()
class Linear(keras.layers.Dense):
    """A per-point dense layer with no normalization or activation, on the native kernel."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        """Apply the layer.

        Args:
            inputs: (..., C) features.

        Returns:
            (..., units) features.
        """
        return dense(inputs, self.kernel.value, self.bias.value)


@register_layer("Unit")
class SharedMLP(keras.Layer):
    """A per-point dense layer, batch norm and leaky ReLU.

    Args:
        width: Number of output channels.
        slope: Negative slope of the leaky ReLU. A slope of 1 omits the activation.
        momentum: Momentum of the moving statistics.
        glorot: Whether the kernel starts from Glorot uniform, instead of a truncated normal.
        **kwargs: Arguments of `keras.Layer`.
    """

    def __init__(
        self, width: int, slope: float = LEAKY_RELU_SLOPE, momentum: float = 0.99, glorot: bool = False, **kwargs: Any
    ):
        super().__init__(**kwargs)
        self.width = width
        self.slope = slope
        self.momentum = momentum
        self.glorot = glorot

    def build(self, x_shape: Shape) -> None:
        """Create the weights.

        Args:
            x_shape: (..., C), the input's shape.
        """
        self._add_weights(x_shape[-1], "glorot_uniform" if self.glorot else create_he_initializer(self.width))

    def call(self, x: tf.Tensor, residual: tf.Tensor | None = None, training: bool = False) -> tf.Tensor:
        """Apply the layer.

        Args:
            x: (B, N, C) features.
            residual: (B, N, width), added after the normalization and before the activation.
            training: Whether to normalize with the batch's statistics, and to update the moving ones.

        Returns:
            (B, N, width) features.
        """
        if training and self.trainable:
            return self._normalize_batch(dense(x, self.kernel.value), residual)
        scale, shift = self._fold_batch_norm()
        return dense(x, self.kernel.value, shift, residual, slope=self.slope, scale=scale)

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        """Infer the output's shape.

        Args:
            x_shape: (..., C).

        Returns:
            (..., width).
        """
        return (*x_shape[:-1], self.width)

    def get_config(self) -> dict[str, Any]:
        """Describe the layer for Keras.

        Returns:
            The constructor's arguments.
        """
        arguments = {"width": self.width, "slope": self.slope, "momentum": self.momentum, "glorot": self.glorot}
        return super().get_config() | arguments

    def _add_weights(self, input_width: int | None, initializer: Any) -> None:
        self.kernel = self.add_weight((input_width, self.width), initializer, name="kernel")
        # Batch norm cancels the bias. The penalty of zero gives it a gradient of zero, without which `fit` warns.
        self.bias = self.add_weight((self.width,), "zeros", regularizer=keras.regularizers.L2(0.0), name="bias")
        self.gamma = self.add_weight((self.width,), "ones", name="gamma")
        self.beta = self.add_weight((self.width,), "zeros", name="beta")
        # Row 0 is the mean, and row 1 the variance.
        initial_statistics = keras.initializers.Constant([[0.0], [1.0]])
        self.moving_statistics = self.add_weight((2, self.width), initial_statistics, trainable=False, name="moving")
        self.update_count = self.add_weight((), "zeros", trainable=False, name="updates")

    def _normalize_batch(self, y: tf.Tensor, residual: tf.Tensor | None = None) -> tf.Tensor:
        y, mean, variance = batch_norm(y, self.gamma.value, self.beta.value, residual, BATCH_NORM_EPSILON, self.slope)
        self._update_moving_statistics(mean, variance)
        return y

    def _update_moving_statistics(self, mean: tf.Tensor, variance: tf.Tensor) -> None:
        """Batch norm cancels the bias in training, so the bias is added only to the moving mean."""
        # The momentum rises to its set value. At 0.99 from the start, a short run would end with stale statistics.
        update_count = self.update_count.value.read_value()
        rate = tf.maximum(1 - self.momentum, 10 / (update_count + 10))
        batch_statistics = tf.stop_gradient(tf.stack([mean + self.bias.value, variance]))
        moving_statistics = self.moving_statistics.value
        assign_local(moving_statistics, moving_statistics + rate * (batch_statistics - moving_statistics))
        assign_local(self.update_count.value, update_count + 1)

    def _fold_batch_norm(self, statistics: tuple[tf.Tensor, tf.Tensor] | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        """Express bias and batch norm as a scale and a shift of x @ kernel, by default with the moving statistics."""
        if statistics is None:
            moving_mean, moving_variance = tf.unstack(self.moving_statistics.value)
            statistics = (moving_mean - self.bias.value, moving_variance)
        mean, variance = statistics
        scale = self.gamma.value * tf.math.rsqrt(variance + BATCH_NORM_EPSILON)
        return scale, self.beta.value - mean * scale


@register_layer("UpUnit")
class FeaturePropagation(SharedMLP):
    """A decoder layer: a `SharedMLP` on [skip features, the nearest coarser point's features].

    The coarse half of the kernel is applied before upsampling, so it costs one row for each coarse point.
    """

    def build(self, x_shape: tuple[int, ...], coarse_shape: tuple[int, ...]) -> None:  # type: ignore[override]
        """Create the weights.

        Args:
            x_shape: (..., C), the shape of the skip features.
            coarse_shape: (..., D), the shape of the coarser level's features.
        """
        input_width = x_shape[-1] + coarse_shape[-1]
        self._add_weights(input_width, create_he_initializer(input_width))

    def call(self, x: tf.Tensor, coarse: tf.Tensor, nearest: tf.Tensor, training: bool = False) -> tf.Tensor:  # type: ignore[override]
        """Apply the layer.

        Args:
            x: (B, N, C) skip features.
            coarse: (B, M, D) features of the coarser level.
            nearest: (B, N) index of each point's nearest coarse point.
            training: Whether to normalize with the batch's statistics, and to update the moving ones.

        Returns:
            (B, N, width) features.
        """
        fine_kernel, coarse_kernel = tf.split(self.kernel.value, [x.shape[-1], coarse.shape[-1]])
        if training and self.trainable:
            return self._normalize_batch(dense(x, fine_kernel, None, dense(coarse, coarse_kernel), nearest))
        scale, shift = self._fold_batch_norm()
        return dense(x, fine_kernel, shift, dense(coarse, coarse_kernel, scale=scale), nearest, self.slope, scale)


@register_layer("PositionUnit")
class LocalSpatialEncoding(SharedMLP):
    """A `SharedMLP` on the position features of every edge between a point and a neighbor.

    It returns its own folded weights for `attentive_pool` to apply, so no tensor with a row for each edge is stored.

    Args:
        width: Number of output channels.
        first: Whether it reads the position code, instead of the previous encoding's output.
        absolute: Whether the position code includes both points' coordinates in the crop.
        **kwargs: Arguments of `SharedMLP`.
    """

    def __init__(self, width: int, first: bool = True, absolute: bool = True, **kwargs: Any):
        super().__init__(width, **kwargs)
        self.first = first
        self.absolute = absolute

    def build(self, xyz_shape: Shape) -> None:
        """Create the weights.

        Args:
            xyz_shape: (B, N, 3). The weights do not depend on it.
        """
        self._add_weights(POSITION_CODE_WIDTH if self.first else self.width, create_he_initializer(self.width))

    def call(  # type: ignore[override]
        self, xyz: tf.Tensor, neighbors: tf.Tensor, previous_layers: list[tf.Tensor], training: bool = False
    ) -> tf.Tensor:
        """Fold the layer into one affine map.

        Args:
            xyz: (B, N, 3) coordinates.
            neighbors: (B, N, K) neighbor indices.
            previous_layers: The affine maps between the position code and this layer.
            training: Whether to normalize with the batch's statistics, and to update the moving ones.

        Returns:
            (inputs + 1, width): the kernel, with the shift as its last row.
        """
        kernel = reduce_code_kernel(self.kernel.value, self.absolute) if self.first else self.kernel.value
        statistics = None
        if training and self.trainable:
            input_mean, covariance = position_moments(xyz, neighbors, previous_layers, self.slope)
            variance = tf.reduce_sum(kernel * multiply_small_matrices(covariance, kernel), axis=0)
            mean = tf.squeeze(multiply_small_matrices(tf.expand_dims(input_mean, 0), kernel), 0)
            statistics = (mean, tf.nn.relu(variance))
            self._update_moving_statistics(*statistics)
        scale, shift = self._fold_batch_norm(statistics)
        return tf.concat([kernel * scale, tf.expand_dims(shift, 0)], axis=0)

    def get_config(self) -> dict[str, Any]:
        """Describe the layer for Keras.

        Returns:
            The constructor's arguments.
        """
        return super().get_config() | {"first": self.first, "absolute": self.absolute}


@register_layer()
class ResidualBlock(keras.Layer):
    """The dilated residual block: two attentive poolings and a shortcut.

    The attributes that hold sublayers are part of the `.keras` format, so their names must not change.

    Args:
        width: The block's width d, which must be even. The output has 2d channels.
        momentum: Momentum of the batch-norm statistics.
        absolute: Whether the position code includes coordinates in the crop.
        **kwargs: Arguments of `keras.Layer`.
    """

    def __init__(self, width: int, momentum: float = 0.99, absolute: bool = True, **kwargs: Any):
        super().__init__(**kwargs)
        if width % 2:
            raise ValueError(f"a block's width must be even, not {width}")
        self.width = width
        self.momentum = momentum
        self.absolute = absolute
        half_width = width // 2
        self.narrow = SharedMLP(half_width, momentum=momentum, name="narrow")
        self.positions = [
            LocalSpatialEncoding(
                half_width, first=index == 0, absolute=absolute, momentum=momentum, name=f"position_{index}"
            )
            for index in range(2)
        ]
        self.pooled = [
            SharedMLP(half_width, momentum=momentum, name="pooled_0"),
            SharedMLP(width, momentum=momentum, name="pooled_1"),
        ]
        self.shortcut = SharedMLP(2 * width, slope=1.0, momentum=momentum, name="shortcut")
        self.widen = SharedMLP(2 * width, momentum=momentum, name="widen")

    def build(self, x_shape: Shape) -> None:
        """Create the weights.

        Args:
            x_shape: (B, N, C), the input's shape.
        """
        square_shape = (self.width, self.width)
        self.scores = [self.add_weight(square_shape, "glorot_uniform", name=f"scores_{index}") for index in range(2)]
        self.narrow.build(x_shape)
        self.shortcut.build(x_shape)
        for layer in [*self.positions, *self.pooled, self.widen]:
            layer.build(square_shape)

    def call(self, x: tf.Tensor, xyz: tf.Tensor, neighbors: tf.Tensor, training: bool = False) -> tf.Tensor:
        """Apply the block.

        Args:
            x: (B, N, C) features.
            xyz: (B, N, 3) coordinates.
            neighbors: (B, N, K) neighbor indices.
            training: Whether to normalize with the batch's statistics, and to update the moving ones.

        Returns:
            (B, N, 2 · width) features.
        """
        features = self.narrow(x, training=training)  # (B, N, d / 2)
        position_layers: list[tf.Tensor] = []
        for encoding, score_kernel, mlp in zip(self.positions, self.scores, self.pooled, strict=True):
            position_layers = [*position_layers, encoding(xyz, neighbors, position_layers, training=training)]
            pooled = attentive_pool(xyz, neighbors, position_layers, features, score_kernel.value, LEAKY_RELU_SLOPE)
            features = mlp(pooled, training=training)  # (B, N, d / 2), then (B, N, d)
        return self.widen(features, residual=self.shortcut(x, training=training), training=training)

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        """Infer the output's shape.

        Args:
            x_shape: (B, N, C).

        Returns:
            (B, N, 2 · width).
        """
        return (*x_shape[:-1], 2 * self.width)

    def get_config(self) -> dict[str, Any]:
        """Describe the layer for Keras.

        Returns:
            The constructor's arguments.
        """
        return super().get_config() | {"width": self.width, "momentum": self.momentum, "absolute": self.absolute}
