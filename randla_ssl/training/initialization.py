"""The ways to initialize a segmentation network."""

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.class_names import FIRST_UNDEFINED_CODE, get_class_key
from randla_ssl.models.network import RandLANet
from randla_ssl.models.weights import assign_variables, find_mismatch, get_named_weights
from randla_ssl.runs.directory import RunDirectory
from randla_ssl.runs.manifest import Manifest
from randla_ssl.runs.registry import find_run, get_built_in_model, list_model_names

logger = logging.getLogger(__name__)

# A trained network only has to follow the change in its targets.
CONTINUATION_SCHEDULE = {"train.epochs": 5, "train.steps": 30}
# The settings that a run's weights depend on.
ARCHITECTURE_KEYS = (
    *(f"data.{name}" for name in ("grid", "detail", "channels", "derived", "standardize", "feature_version")),
    *(f"network.{name}" for name in ("widths", "ratios", "stem", "head", "ramps", "use_crop_coordinates")),
)
# Run format 1 also gave these codes to classes with custom names.
FORMAT_1_CUSTOM_CODES = (8, 12)


@dataclass(frozen=True)
class RandomWeights:
    """Train from scratch."""


@dataclass(frozen=True)
class SelfPretraining:
    """Pretrain the encoder on the run's own scenes."""


@dataclass(frozen=True)
class _StoredWeights:
    """An initialization from a finished run.

    Attributes:
        directory: That run.
        manifest: Its manifest.
    """

    directory: RunDirectory
    manifest: Manifest


class PretrainedEncoder(_StoredWeights):
    """Copy the encoder of a finished run."""


class PreviousRun(_StoredWeights):
    """Continue from all weights and settings of a finished run, after more clicks."""


class BuiltInModel(_StoredWeights):
    """Fine-tune a built-in model. See `fine_tuning`."""


type Initialization = RandomWeights | SelfPretraining | PretrainedEncoder | PreviousRun | BuiltInModel


def open_model(name: str) -> BuiltInModel:
    """Return the built-in model `name`, which is one of `list_model_names`."""
    directory = get_built_in_model(name)
    return BuiltInModel(directory, directory.read_classifier_manifest())


def parse_initialization(
    pretrained: str | os.PathLike | None, continue_from: str | os.PathLike | None = None
) -> Initialization:
    """Interpret `--pretrained` and `--continue-from`.

    Args:
        pretrained: A run, "none" for random weights, or None to pretrain on the same data.
        continue_from: A run to continue from.

    Returns:
        The initialization.

    Raises:
        InputError: Both name a run.
    """
    uses_pretraining = str(pretrained).lower() != "none"
    if continue_from is not None:
        if uses_pretraining:
            raise InputError("--continue-from brings its own weights, so it cannot be combined with --pretrained")
        directory = find_run(continue_from)
        manifest = directory.read_classifier_manifest()
        # `classify --save` without labels stores a copy of a built-in model, which has the same identity.
        for model in map(open_model, list_model_names()):
            if model.manifest.identity == manifest.identity:
                return model
        return PreviousRun(directory, manifest)
    if pretrained is None:
        return SelfPretraining()
    if not uses_pretraining:
        return RandomWeights()
    directory = find_run(pretrained)
    manifest = directory.read_manifest()
    directory.validate_finished()
    return PretrainedEncoder(directory, manifest)


def identify_initialization(initialization: Initialization) -> str:
    """Name an initialization for a run's identity.

    Args:
        initialization: The initialization.

    Returns:
        "none", "own", or the identity of the run that it copies from.
    """
    match initialization:
        case RandomWeights():
            return "none"
        case SelfPretraining():
            return "own"
        case _:
            return initialization.manifest.identity


def get_base_model_name(initialization: Initialization) -> str | None:
    """Return the name of the built-in model that the weights of `initialization` descend from, if any."""
    if isinstance(initialization, BuiltInModel):
        return initialization.directory.path.name
    return initialization.manifest.base_model if isinstance(initialization, PreviousRun) else None


def load_initial_weights(network: RandLANet, manifest: Manifest, initialization: Initialization) -> None:
    """Copy the weights of a `PretrainedEncoder` or a `PreviousRun`. Other initializations change nothing here.

    Args:
        network: The network to initialize.
        manifest: Its manifest.
        initialization: The initialization.
    """
    match initialization:
        case PretrainedEncoder():
            _transfer_encoder(network, manifest, initialization)
        case PreviousRun():
            _transfer_network(network, manifest, initialization)


def inherit_settings(previous: PreviousRun, requested: Mapping[str, Any], retained_fraction: float) -> dict[str, Any]:
    """Derive the settings of a run that continues from another. The prepared scenes are then the same too.

    Args:
        previous: The run to continue from.
        requested: The settings that the recipe and the user give, under dotted keys.
        retained_fraction: The fraction of the new run's labels that `previous` was also trained on.

    Returns:
        A value for every setting.
    """
    validate_architecture(previous, requested, ARCHITECTURE_KEYS)
    settings = previous.manifest.config.flatten()
    # The teacher's class-prior correction assumes clicks at random within each class. Corrections lie where an earlier
    # model was wrong, and applying it to those erases the rare classes, so it decays as they accumulate.
    for key in ("teacher.prior", "teacher.label_count_exponent"):
        settings[key] *= retained_fraction**2
    return settings | CONTINUATION_SCHEDULE | {"minutes": None} | dict(requested)


def validate_architecture(
    source: PreviousRun | BuiltInModel, requested: Mapping[str, Any], keys: Iterable[str]
) -> None:
    """Check that the requested settings fit the weights of a run.

    Args:
        source: The run to continue from.
        requested: The settings that the recipe and the user give, under dotted keys.
        keys: The settings that must not change.

    Raises:
        InputError: `requested` changes one of them.
    """
    settings = source.manifest.config.flatten()
    for key in keys:
        if key in requested and requested[key] != settings[key]:
            raise InputError(
                f"{source.directory}: was trained with {key}={settings[key]}, which continuing cannot change"
            )


def copy_class_weights(
    values: dict[str, np.ndarray], network: RandLANet, manifest: Manifest, source_manifest: Manifest
) -> None:
    """Rearrange the last layer of stored weights, in place, for another list of classes.

    Args:
        values: The stored weights by name.
        network: The network that will receive them. A class that the source lacks keeps this network's weights.
        manifest: The network's manifest.
        source_manifest: The manifest of the stored weights.
    """
    source_keys = _list_class_keys(source_manifest)
    class_keys = _list_class_keys(manifest)
    class_indices = [index for index, key in enumerate(class_keys) if key in source_keys]
    source_indices = [source_keys.index(class_keys[index]) for index in class_indices]
    for name, weight in get_named_weights(network.last).items():
        if name in values:
            value = weight.numpy()
            value[..., class_indices] = values[name][..., source_indices]
            values[name] = value


def _transfer_encoder(network: RandLANet, manifest: Manifest, source: PretrainedEncoder) -> None:
    """Copy the input layer and each block that `source` has with the same name and shapes."""
    values = source.directory.read_weights()
    has_same_features = (
        source.manifest.features.names == manifest.features.names
        and source.manifest.config.network.use_crop_coordinates == manifest.config.network.use_crop_coordinates
    )
    layers: list[keras.Layer] = [network.backbone.stem, *network.backbone.blocks]
    skipped_names = []
    for layer in layers:
        weights = _get_transferable_weights(layer)
        if find_mismatch(weights, values) or (layer is network.backbone.stem and not has_same_features):
            skipped_names.append(layer.name)
        else:
            assign_variables(weights, values, str(source.directory))
    if len(skipped_names) == len(layers):
        raise InputError(
            f"{source.directory}: none of its encoder's layers fits this network, so nothing would transfer"
        )
    logger.info("Encoder from %s; skipped: %s.", source.directory, ", ".join(skipped_names) or "nothing")


def _transfer_network(network: RandLANet, manifest: Manifest, source: PreviousRun) -> None:
    """Copy every weight. The output of a class that `source` lacks keeps its random weights."""
    values = source.directory.read_weights()
    copy_class_weights(values, network, manifest, source.manifest)
    assign_variables(_get_transferable_weights(network), values, str(source.directory))
    logger.info("Continuing from %s.", source.directory)


def _get_transferable_weights(layer: keras.Layer) -> dict[str, keras.Variable]:
    """Omit batch norm's update counts. At zero, the moving statistics adapt quickly to the new task."""
    return {name: weight for name, weight in get_named_weights(layer).items() if weight.name != "updates"}


def _list_class_keys(manifest: Manifest) -> list[str | int]:
    """Identify each class. A custom name's code depends on the order of the clicks, so the name identifies it."""
    keys = {
        code: get_class_key(name)
        for code, name in manifest.class_names.items()
        if code >= FIRST_UNDEFINED_CODE or code in FORMAT_1_CUSTOM_CODES
    }
    return [keys.get(code, code) for code in manifest.classes]
