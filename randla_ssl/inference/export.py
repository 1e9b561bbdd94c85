"""Write a network as a SavedModel of stock ops or as ONNX. Both load without this package."""

import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import tensorflow as tf

from randla_ssl.formats.cloud import get_channel_key
from randla_ssl.inference.export_onnx import write_onnx_model
from randla_ssl.inference.export_pyramid import build_exportable_pyramid
from randla_ssl.models.backbone import create_pyramid_specs
from randla_ssl.models.network import RandLANet
from randla_ssl.ops import device, library
from randla_ssl.pipeline.transforms import Batch, assemble_backbone_features
from randla_ssl.preprocessing.features.standardization import MAX_DEVIATIONS, FeatureStatistics
from randla_ssl.runs.manifest import Manifest

ExportFormat = Literal["saved-model", "onnx"]

DESCRIPTION_FILE_NAME = "model.json"
ONNX_SIGNATURES = ("serving_default", "from_crop")


def list_derived_features(manifest: Manifest) -> list[str]:
    """List the inputs of a run that are not sensor channels, and that only this package computes.

    Args:
        manifest: The run's manifest.

    Returns:
        The feature names in column order.
    """
    channel_keys = {get_channel_key(channel) for channel in manifest.config.data.channels}
    return [name for name in manifest.features.names if name not in channel_keys]


def write_exported_model(
    manifest: Manifest, network: RandLANet, output_directory: Path, export_format: ExportFormat
) -> None:
    """Write a model and a description of its inputs atomically.

    Args:
        manifest: The run's manifest.
        network: The run's network.
        output_directory: The model's directory, which must be missing or empty.
        export_format: A SavedModel has every signature. ONNX has a file for each of `ONNX_SIGNATURES`.
    """
    device.set_precision("float32")
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=output_directory.parent, prefix=".export-") as temporary_directory,
        library.plain_definitions(),
    ):
        model_directory = Path(temporary_directory) / "model"
        model_directory.mkdir()
        signatures = _create_signatures(manifest, network)
        if export_format == "onnx":
            for name in ONNX_SIGNATURES:
                write_onnx_model(signatures[name], model_directory / f"{name}.onnx")
        else:
            module = tf.Module()
            # Tracking the Keras model instead of its variables would also store its Python functions.
            module.weights = [weight.value for weight in network.weights]
            save_options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
            tf.saved_model.save(module, model_directory, signatures, save_options)
        (model_directory / DESCRIPTION_FILE_NAME).write_text(json.dumps(_describe_model(manifest), indent=1))
        model_directory.replace(output_directory.resolve())


def _create_signatures(manifest: Manifest, network: RandLANet) -> dict[str, Any]:
    """Return each exported function by name. It takes one crop, without a batch axis. docs/export.md lists them."""
    settings = manifest.config.network
    statistics = manifest.features
    head = network.point_head

    def classify_crop(crop: Batch) -> Batch:
        batch = {name: tensor[None] for name, tensor in crop.items()}
        standardized = _standardize_tensor(batch["inputs"], statistics)
        batch["features"] = assemble_backbone_features(batch["xyz_0"], standardized, statistics, settings, tf.concat)
        backbone_features = network.backbone(batch)
        if "parents" in crop:
            backbone_features = tf.gather(backbone_features, crop["parents"], axis=1)
        point_features = _standardize_tensor(batch["detail"], statistics) if head.point_feature_count else None
        logits = head.compute_logits(head.compute_embedding(backbone_features, point_features))[0]
        class_codes = tf.gather(manifest.classes, tf.argmax(logits, axis=1))
        return {"logits": logits, "probabilities": tf.nn.softmax(logits), "labels": class_codes}

    def classify_points(points: Batch) -> Batch:
        pyramid = build_exportable_pyramid(points["xyz"], settings.ratios, settings.neighbors)
        return classify_crop(pyramid | {"inputs": points["inputs"], "detail": points["inputs"]})

    features_shape = [None, len(statistics.names)]
    inputs_spec = tf.TensorSpec(features_shape, name="inputs")
    pyramid_specs = [inputs_spec, *create_pyramid_specs(len(settings.ratios), settings.neighbors).values()]
    if head.point_feature_count:
        pyramid_specs.append(tf.TensorSpec(features_shape, name="detail"))
    return {
        "serving_default": _create_function(classify_points, [tf.TensorSpec([None, 3], name="xyz"), inputs_spec]),
        "from_pyramid": _create_function(classify_crop, pyramid_specs),
        "from_crop": _create_function(classify_crop, [*pyramid_specs, tf.TensorSpec([None], tf.int32, "parents")]),
    }


def _create_function(function: Callable[[Batch], Batch], specs: Sequence[tf.TensorSpec]) -> Any:
    """Return a `tf.function` with an argument for each of the named `specs`, which calls `function` with a dict."""

    def call_with_dict(*tensors: tf.Tensor) -> Batch:
        return function({spec.name: tensor for spec, tensor in zip(specs, tensors, strict=True)})

    return tf.function(call_with_dict, input_signature=specs, autograph=False)


def _standardize_tensor(values: tf.Tensor, statistics: FeatureStatistics) -> tf.Tensor:
    """Apply `FeatureStatistics.standardize` to a tensor (..., C) of raw features."""
    center, scale = statistics.compute_affine_map()
    return tf.clip_by_value((values - center) * scale, -MAX_DEVIATIONS, MAX_DEVIATIONS)


def _describe_model(manifest: Manifest) -> dict[str, Any]:
    """Return the contents of the description file."""
    config = manifest.config
    return {
        "inputs": manifest.features.names,
        "derived_inputs": list_derived_features(manifest),
        "grid": config.data.grid,
        "points": config.data.points,
        "neighbors": config.network.neighbors,
        "ratios": config.network.ratios,
        "classes": manifest.classes,
        "class_names": manifest.class_names,
        "superpoint_aggregation": manifest.uses_aggregation,
    }
