"""The settings of run format 1 (release 0.1.0), and their translation to the current ones."""

import functools
import json
from collections.abc import Mapping
from importlib import resources
from typing import Any

RENAMED_KEYS = {
    "network.absolute": "network.use_crop_coordinates",
    "semi.teacher": "semi.forest_exponent",
    "semi.average": "semi.ema_decay",
    "semi.dissent": "semi.confidence_threshold",
    "teacher.doubt": "teacher.label_noise_threshold",
    "teacher.unbias": "teacher.label_count_exponent",
    "train.settle": "train.frozen_batch_norm_fraction",
}
REMOVED_KEYS = ("predict.core",)
# The values of later settings that reproduce what format 1 did.
IMPLIED_SETTINGS = {
    "data.feature_version": 1,
    "data.color_dropout": 0.0,
    "data.intensity_range": None,
    "data.require_returns": True,
}


@functools.cache
def read_presets() -> dict[str, dict[str, Any]]:
    """Read the frozen copy of format 1's defaults and recipes.

    Returns:
        The settings of `defaults`, and of each recipe's preset, under format 1's keys.
    """
    return json.loads(resources.files("randla_ssl.config").joinpath("format_1.json").read_bytes())


def is_stored_config(settings: Mapping[str, Any]) -> bool:
    """Recognize the `config.yaml` of a format 1 run, which lists every key of that format and no other.

    Args:
        settings: Values under dotted keys.

    Returns:
        Whether `settings` has exactly those keys.
    """
    return settings.keys() == read_presets()["defaults"].keys()


def migrate_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Translate a format 1 run's settings.

    Args:
        settings: Values under format 1's keys.

    Returns:
        The same settings under the current keys, with `IMPLIED_SETTINGS`.
    """
    renamed = {RENAMED_KEYS.get(key, key): value for key, value in settings.items() if key not in REMOVED_KEYS}
    return IMPLIED_SETTINGS | renamed
