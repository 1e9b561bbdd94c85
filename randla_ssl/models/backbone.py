"""RandLA-Net's encoder and decoder."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from randla_ssl.models.layers import FeaturePropagation, ResidualBlock, SharedMLP, register_layer
from randla_ssl.ops.sampling import max_pool

# The start of the name of each tensor that the backbone reads.
INPUT_PREFIXES = ("features", "xyz_", "neighbors_", "kept_", "upsample_")


def create_pyramid_specs(
    level_count: int, neighbor_count: int | None, batch_shape: tuple[int | None, ...] = ()
) -> dict[str, tf.TensorSpec]:
    """Describe the tensors of `build_pyramid`, for crops of any size.

    Args:
        level_count: Number of levels.
        neighbor_count: Number of neighbors of each point, or None for any number.
        batch_shape: The axes before that of the points.

    Returns:
        A named spec for each tensor.
    """
    layouts: dict[str, tuple[list[int | None], tf.DType]] = {
        "xyz": ([3], tf.float32),
        "neighbors": ([neighbor_count], tf.int32),
        "kept": ([], tf.int32),
        "upsample": ([], tf.int32),
    }
    return {
        f"{name}_{level}": tf.TensorSpec([*batch_shape, None, *point_shape], dtype, f"{name}_{level}")
        for level in range(level_count)
        for name, (point_shape, dtype) in layouts.items()
    }


@register_layer()
class Backbone(keras.Layer):
    """Maps each point's input features to features that describe its surroundings.

    The attributes that hold sublayers are part of the `.keras` format, so their names must not change.

    Args:
        widths: Width of each level's residual block.
        stem: Width of the input layer.
        momentum: Momentum of the batch-norm statistics.
        absolute: Whether the position code includes coordinates in the crop.
        **kwargs: Arguments of `keras.Layer`.

    Attributes:
        output_width: Number of output channels.
    """

    def __init__(
        self, widths: Sequence[int], stem: int = 8, momentum: float = 0.99, absolute: bool = True, **kwargs: Any
    ):
        super().__init__(**kwargs)
        self._arguments = {"widths": tuple(widths), "stem": stem, "momentum": momentum, "absolute": absolute}
        self.output_width = 2 * widths[0]
        self.stem = SharedMLP(stem, momentum=momentum, glorot=True, name="stem")
        self.blocks = [
            ResidualBlock(width, momentum, absolute, name=f"block_{level}") for level, width in enumerate(widths)
        ]
        self.middle = SharedMLP(2 * widths[-1], momentum=momentum, name="middle")
        self.ups = [
            FeaturePropagation(2 * width, momentum=momentum, name=f"up_{level}")
            for level, width in enumerate([widths[0], *widths[:-1]])
        ]

    def build(self, batch_shape: Mapping[str, Any]) -> None:
        """Create the weights.

        Args:
            batch_shape: The shape of each input tensor. Only that of `features` is read.
        """
        shape = tuple(batch_shape["features"])
        encoder: list[keras.Layer] = [self.stem, *self.blocks, self.middle]
        for layer in encoder:
            layer.build(shape)
            shape = layer.compute_output_shape(shape)
        for layer in reversed(self.ups):
            layer.build((layer.width,), shape)
            shape = (layer.width,)

    def call(self, batch: Mapping[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        """Apply the encoder and the decoder.

        Args:
            batch: `features` (B, N, C), and the tensors of `build_pyramid`.
            training: Whether to normalize with the batch's statistics, and to update the moving ones.

        Returns:
            (B, N, output_width) features.
        """
        x = self.stem(batch["features"], training=training)
        skips = []
        for level, block in enumerate(self.blocks):
            neighbors = batch[f"neighbors_{level}"]
            encoded = block(x, batch[f"xyz_{level}"], neighbors, training=training)  # (B, N_level, 2d)
            skips.append(x if level else encoded)
            x = max_pool(encoded, neighbors, batch[f"kept_{level}"])  # (B, N_level / ratio, 2d)
        x = self.middle(x, training=training)
        for level in reversed(range(len(self.ups))):
            x = self.ups[level](skips[level], x, batch[f"upsample_{level}"], training=training)
        return x

    def get_config(self) -> dict[str, Any]:
        """Describe the layer for Keras.

        Returns:
            The constructor's arguments.
        """
        return super().get_config() | self._arguments
