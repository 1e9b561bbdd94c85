"""Fine-tune a built-in model: when it applies, the settings that it implies, and its weights on more features."""

import logging
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from randla_ssl.formats.cloud import CHANNELS
from randla_ssl.models.network import RandLANet
from randla_ssl.models.weights import assign_variables, get_named_weights
from randla_ssl.preprocessing.scan_type import explain_non_airborne
from randla_ssl.preprocessing.statistics import choose_channels, get_statistics
from randla_ssl.runs.directory import RunDirectory
from randla_ssl.runs.manifest import Manifest
from randla_ssl.runs.network import scale_position_weights
from randla_ssl.runs.registry import (
    AIRBORNE_MODEL,
    CLOSE_RANGE_MODEL,
    is_scale_free,
    list_model_names,
)
from randla_ssl.training.initialization import (
    ARCHITECTURE_KEYS,
    BuiltInModel,
    RandomWeights,
    copy_class_weights,
    open_model,
    validate_architecture,
)
from randla_ssl.training.request import TrainingRequest

logger = logging.getLogger(__name__)

# The model's batch-norm statistics come from many scans, so they stay frozen while it adapts to one.
SCHEDULE = {
    "train.epochs": 5,
    "train.orthogonalize": True,
    "train.frozen_batch_norm_fraction": 1,
}
WHOLE_NETWORK_SCHEDULE = SCHEDULE | {"train.steps": 40, "train.learning_rate": 0.008}
# The airborne model trains only its head. The close-range model would lose much accuracy by that.
# The teacher sharpens its soft labels, and `weak.logit_scale` removes the overconfidence that this causes.
HEAD_SCHEDULE = SCHEDULE | {
    "train.steps": 20,
    "train.learning_rate": 0.03,
    "weak.freeze_backbone": True,
    "weak.logit_scale": 0.7,
    "teacher.soft_labels": 150_000,
}
# The model's settings that a fine-tuned run must share. It may read more channels than the model.
FIXED_KEYS = (
    *(key for key in ARCHITECTURE_KEYS if key != "data.channels"),
    "data.points",
    "data.require_returns",
    "network.neighbors",
)


def choose_initialization(
    request: TrainingRequest, output_path: str | os.PathLike | None
) -> BuiltInModel | RandomWeights:
    """Choose where `classify` starts if the user did not say.

    Args:
        request: What the user asked for, with one training cloud.
        output_path: The run's directory, if it is saved.

    Returns:
        The airborne model if the scan is airborne, and otherwise the close-range model; or random weights if the
        settings do not fit that model. An existing run is resumed from what it was started from.
    """
    if output_path is not None and RunDirectory(output_path).has_manifest:
        name = RunDirectory(output_path).read_manifest().base_model
    else:
        (source,) = request.dataset.train
        difference = explain_non_airborne(get_statistics(source))
        name = AIRBORNE_MODEL if difference is None else CLOSE_RANGE_MODEL
        if difference is not None:
            logger.info("%s does not look airborne (%s).", source.name, difference)
    if name is None or name not in list_model_names():
        return RandomWeights()
    model = open_model(name)
    requested = request.config.flatten(exclude_unset=True)
    channels = request.config.data.channels
    has_channels = channels is None or set(model.manifest.config.data.channels) <= set(channels)
    return model if has_channels and _fits_architecture(requested, model) else RandomWeights()


def find_base_model(manifest: Manifest) -> BuiltInModel | None:
    """Find the built-in model that a run descends from.

    Args:
        manifest: The run's manifest.

    Returns:
        The model, or None if there is none, or if this release's model can no longer read the run's scenes.
    """
    if manifest.base_model not in list_model_names():
        return None
    model = open_model(manifest.base_model)
    has_features = set(model.manifest.features.names) <= set(manifest.features.names)
    return model if has_features and _fits_architecture(manifest.config.flatten(), model) else None


def derive_settings(model: BuiltInModel, request: TrainingRequest) -> dict[str, Any]:
    """Derive the settings of a run that fine-tunes a built-in model.

    Args:
        model: The model.
        request: What the user asked for.

    Returns:
        The model's architecture, its channels together with the scan's, and a short schedule, under dotted keys.
    """
    requested = request.config.flatten(exclude_unset=True)
    validate_architecture(model, requested, _list_fixed_keys(model))
    channels = requested.get("data.channels")
    if channels is None:
        channels = choose_channels([get_statistics(source) for source in request.dataset.train])
    all_channels = {*channels, *model.manifest.config.data.channels}
    model_settings = model.manifest.config.flatten()
    is_airborne = model.directory.path.name == AIRBORNE_MODEL
    # Label propagation needs the unlabeled points of whole crops.
    is_frozen_by_default = is_airborne and not requested.get("weak.propagation")
    return {
        **{key: model_settings[key] for key in _list_fixed_keys(model)},
        **(HEAD_SCHEDULE if requested.get("weak.freeze_backbone", is_frozen_by_default) else WHOLE_NETWORK_SCHEDULE),
        **requested,
        "data.channels": [name for name in dict.fromkeys([*CHANNELS, *channels]) if name in all_channels],
    }


def load_model_weights(network: RandLANet, manifest: Manifest, model: BuiltInModel) -> None:
    """Copy a built-in model's weights into a network that may have more features, other classes and another grid.

    Args:
        network: The network. The weights of its additional features become zero, so that they have no effect yet.
        manifest: Its manifest.
        model: The model.
    """
    values = model.directory.read_weights()
    columns = np.array([manifest.features.names.index(name) for name in model.manifest.features.names])
    feature_count = len(manifest.features.names)
    # Each of these kernels has a range of rows for the features, which starts at the given offset.
    feature_kernels = [(network.backbone.stem.kernel, 0), (network.head[0].kernel, network.backbone.output_width)]
    for kernel, offset in feature_kernels:
        leading_rows, feature_rows, trailing_rows = np.split(values[kernel.path], [offset, offset + len(columns)])
        widened_rows = np.zeros((feature_count, kernel.shape[1]), np.float32)
        widened_rows[columns] = feature_rows
        values[kernel.path] = np.concatenate([leading_rows, widened_rows, trailing_rows])
    copy_class_weights(values, network, manifest, model.manifest)
    assign_variables(get_named_weights(network), values, str(model.directory))
    scale_position_weights(network, model.manifest.config.data.grid / manifest.config.data.grid)


def _list_fixed_keys(model: BuiltInModel) -> list[str]:
    """Return the settings that a run must share with `model`. The close-range model suits any grid."""
    return [key for key in FIXED_KEYS if key != "data.grid" or not is_scale_free(model.directory)]


def _fits_architecture(settings: Mapping[str, Any], model: BuiltInModel) -> bool:
    model_settings = model.manifest.config.flatten()
    return all(settings[key] == model_settings[key] for key in _list_fixed_keys(model) if key in settings)
