"""RandLA-Net: a backbone with a per-point head."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from randla_ssl.models.backbone import INPUT_PREFIXES, Backbone, create_pyramid_specs
from randla_ssl.models.heads import PointHead
from randla_ssl.models.layers import register_layer
from randla_ssl.ops import library


@register_layer()
class RandLANet(keras.Model):
    """RandLA-Net (Hu et al., 2020). The defaults are the S3DIS network. It is built on construction.

    Args:
        channels: Number of input features.
        outputs: Number of classes, or of regression values.
        widths: Width of each level's residual block.
        stem: Width of the input layer.
        head: Widths of the head's hidden layers.
        dropout: Dropout rate before the last layer.
        momentum: Momentum of the batch-norm statistics.
        absolute: Whether the position code includes coordinates in the crop, as in the paper.
        detail: Number of a single point's own features, which the head then reads from the batch's `detail`.
        ramps: (feature index, low, high) for each of those that the head also reads in a piecewise linear encoding.
        **kwargs: Arguments of `keras.Model`.

    Attributes:
        backbone: The encoder and decoder.
        point_head: The layers from the backbone's output to the logits.
        feature_count: Number of input features.
    """

    def __init__(
        self,
        channels: int,
        outputs: int,
        widths: Sequence[int] = (16, 64, 128, 256, 512),
        stem: int = 8,
        head: Sequence[int] = (64, 32),
        dropout: float = 0.5,
        momentum: float = 0.99,
        absolute: bool = True,
        detail: int = 0,
        ramps: Sequence[Sequence[float]] = (),
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        self._arguments = {
            "channels": channels,
            "outputs": outputs,
            "widths": tuple(widths),
            "stem": stem,
            "head": tuple(head),
            "dropout": dropout,
            "momentum": momentum,
            "absolute": absolute,
            "detail": detail,
            "ramps": tuple(map(tuple, ramps)),
        }
        self.feature_count = channels
        # XLA cannot compile the native ops, so `compile` must not choose it on a GPU.
        self.supports_jit = False
        self.backbone = Backbone(widths, stem, momentum, absolute, name="backbone")
        self.point_head = PointHead(outputs, head, dropout, momentum, detail, ramps, name="point_head")
        self.backbone.build({"features": (None, None, channels)})
        self.point_head.create_weights(self.backbone.output_width)
        self.built = True
        self._run_backbone_with_xla = tf.function(
            lambda batch, training: self.backbone(batch, training=training), jit_compile=True, autograph=False
        )

    @property
    def head(self) -> list[keras.Layer]:
        """The head's hidden layers. A `.keras` file stores their weights under this attribute's name."""
        return self.point_head.hidden_layers

    @property
    def last(self) -> keras.layers.Dense:
        """The head's last layer. A `.keras` file stores its weights under this attribute's name."""
        return self.point_head.output_layer

    def compute_backbone_features(self, batch: Mapping[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        """Apply the backbone. On a device without native kernels, XLA compiles its reference implementation.

        Args:
            batch: `features` (B, N, channels), and the tensors of `build_pyramid`.
            training: Whether to normalize with the batch's statistics, and to update the moving ones.

        Returns:
            (B, N, 2 · widths[0]) features.
        """
        if library.get_backend() != "xla":
            return self.backbone(batch, training=training)
        inputs = {name: tensor for name, tensor in batch.items() if name.startswith(INPUT_PREFIXES)}
        return self._run_backbone_with_xla(inputs, training)

    def compute_embedding(self, batch: Mapping[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        """Apply every layer but the last.

        Args:
            batch: As for `call`.
            training: Whether to normalize with the batch's statistics, and to update the moving ones.

        Returns:
            (B, N, head[-1]) embedding.
        """
        backbone_features = self.compute_backbone_features(batch, training=training)
        return self.point_head.compute_embedding(backbone_features, batch.get("detail"), training=training)

    def call(self, batch: Mapping[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        """Apply the network.

        Args:
            batch: `features` (B, N, channels) and the tensors of `build_pyramid`. It also needs `detail`
                (B, N, detail) if that width is not 0, and may have a dropout `seed` (B, 2).
            training: Whether to apply dropout, and to normalize with the batch's statistics.

        Returns:
            (B, N, outputs) logits.
        """
        embedding = self.compute_embedding(batch, training=training)
        return self.point_head.compute_logits(embedding, training=training, seed=batch.get("seed"))

    def export(
        self,
        filepath: str | os.PathLike,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """Export the network with stock ops only, so that it loads without this package.

        Args:
            filepath: The path to write.
            format: `tf_saved_model` or `onnx`, as in `keras.Model.export`.
            verbose: Whether to print the exported signature.
            input_signature: By default, one dict of the tensors that `call` reads, for any batch and crop size.
            **kwargs: Arguments of `keras.Model.export`.
        """
        if input_signature is None:
            specs = create_pyramid_specs(len(self.backbone.blocks), None, batch_shape=(None,))
            specs["features"] = tf.TensorSpec([None, None, self.feature_count], name="features")
            if self.point_head.point_feature_count:
                specs["detail"] = tf.TensorSpec([None, None, self.point_head.point_feature_count], name="detail")
            input_signature = [specs]
        with library.plain_definitions():
            super().export(filepath, format, verbose, input_signature, **kwargs)

    def get_config(self) -> dict[str, Any]:
        """Describe the model for Keras.

        Returns:
            The constructor's arguments.
        """
        return {"name": self.name, **self._arguments}
