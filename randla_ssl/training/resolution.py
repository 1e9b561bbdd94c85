"""Pure steps that choose the settings which the user left open. They read no labels, and ignore the machine."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from randla_ssl.config.schema import Config, ResolvedConfig, ScheduleConfig
from randla_ssl.datasets.semantic3d import Semantic3DStation
from randla_ssl.datasets.source import BenchmarkScene
from randla_ssl.formats import CloudSource
from randla_ssl.formats.cloud import COLORS
from randla_ssl.preprocessing.statistics import choose_channels, choose_grid, choose_intensity_range, get_statistics
from randla_ssl.training.budget import NOMINAL_VOXELS_PER_SECOND, estimate_prediction_steps, shorten_epochs

logger = logging.getLogger(__name__)

DEFAULT_WIDTHS = (16, 32, 64, 128)
DEFAULT_RATIO = 4
DEFAULT_BATCH_SIZE = 4
# A network with more levels than the default needs larger crops.
DEFAULT_CROP_SIZE = 4096
DEEP_NETWORK_CROP_SIZE = 16_384
# By default, training passes over the voxels this many times, within the bounds on the number of steps.
PASS_COUNT = 20
STEP_COUNT_BOUNDS = (500, 20_000)
TRAINING_STEPS_PER_PRETRAINING_STEP = 8


def resolve_features(config: Config, sources: Sequence[CloudSource]) -> Config:
    """Choose the settings that determine the prepared scenes.

    Args:
        config: The requested settings.
        sources: The training clouds.

    Returns:
        The settings with `data.tile`, `data.center_z`, `data.grid`, `data.channels` and, where it applies,
        `data.intensity_range`.
    """
    for name, scene_type in {"tile": BenchmarkScene, "center_z": Semantic3DStation}.items():
        if getattr(config.data, name) is None:
            has_type = all(isinstance(source, scene_type) for source in sources)
            config = config.replace_settings({f"data.{name}": not has_type})
    data = config.data
    for source in sources:
        source.validate_projected()
    needs_range = data.feature_version > 1 and data.intensity_range is None
    if data.grid is not None and data.channels is not None and not (needs_range and "intensity" in data.channels):
        return config
    statistics = [get_statistics(source) for source in sources]
    channels: Sequence[str] | None = data.channels
    if channels is None:
        channels = choose_channels(statistics)
        if not set(COLORS) <= set(channels) and any("red" in source.roles for source in sources):
            logger.info("Color is constant, or missing from some file, so it is not an input.")
    settings: dict[str, Any] = {"data.grid": data.grid or choose_grid(statistics), "data.channels": channels}
    if needs_range and "intensity" in channels:
        settings["data.intensity_range"] = choose_intensity_range(statistics)
    return config.replace_settings(settings)


def resolve_sizes(config: Config, voxel_counts: Sequence[int]) -> ResolvedConfig:
    """Choose the sizes of the crops and the network.

    Args:
        config: The result of `resolve_features`.
        voxel_counts: Number of voxels in each training scene.

    Returns:
        The settings with `data.points`, `data.batch`, `network.widths` and `network.ratios`.
    """
    crop_size = config.data.points
    if crop_size is None:
        # The median weighs each scene by its size, so that tiny tiles do not shrink the crops.
        median_count = max(int(np.median(np.repeat(voxel_counts, 1 + np.array(voxel_counts) // 1000))), 64)
        is_deep = len(config.network.widths or ()) > len(DEFAULT_WIDTHS)
        crop_size = min(DEEP_NETWORK_CROP_SIZE if is_deep else DEFAULT_CROP_SIZE, 2 ** (median_count.bit_length() - 1))
    level_count = int(np.clip(np.log(crop_size / 8) // np.log(DEFAULT_RATIO), 1, len(DEFAULT_WIDTHS)))
    widths = config.network.widths or DEFAULT_WIDTHS[:level_count]
    sizes = {
        "data.points": crop_size,
        "data.batch": config.data.batch or DEFAULT_BATCH_SIZE,
        "network.widths": widths,
        "network.ratios": config.network.ratios or [DEFAULT_RATIO] * len(widths),
    }
    return ResolvedConfig.model_validate(config.replace_settings(sizes).model_dump())


def resolve_schedules(
    config: ResolvedConfig, voxel_counts: Sequence[int], pretraining_fraction: float, refresh_fraction: float
) -> ResolvedConfig:
    """Choose the number of steps or, with a time budget, the number of epochs.

    Args:
        config: The result of `resolve_sizes`.
        voxel_counts: Number of voxels in each training scene.
        pretraining_fraction: The fraction of `minutes` that pretraining may take.
        refresh_fraction: The fraction of the epochs that start by predicting the training scenes.

    Returns:
        The settings with the schedules of `train` and `pretrain`.
    """
    voxels_per_step = config.data.points * config.data.batch
    step_count = int(np.clip(PASS_COUNT * sum(voxel_counts) / voxels_per_step, *STEP_COUNT_BOUNDS))
    seconds = 60 * (config.minutes or 0)
    step_seconds = voxels_per_step / NOMINAL_VOXELS_PER_SECOND
    refresh_seconds = refresh_fraction * step_seconds * estimate_prediction_steps(config, voxel_counts)
    pretraining_step_count = step_count // TRAINING_STEPS_PER_PRETRAINING_STEP
    schedules = {
        "train": _resolve_schedule(config.train, step_count, seconds, refresh_seconds),
        "pretrain": _resolve_schedule(config.pretrain, pretraining_step_count, seconds * pretraining_fraction, 0),
    }
    return config.replace_settings(
        {f"{section}.{name}": value for section, schedule in schedules.items() for name, value in schedule.items()}
    )


def _resolve_schedule(
    schedule: ScheduleConfig, step_count: int, seconds: float, refresh_seconds: float
) -> dict[str, Any]:
    if not seconds:
        return {"steps": schedule.steps or max(1, step_count // schedule.epochs)}
    return shorten_epochs(schedule, seconds, refresh_seconds) | {"steps": None}
