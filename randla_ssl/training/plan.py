"""The second step of a training command: from a request and a method's task to a frozen plan.

Creating a plan prepares the scenes in the cache. It writes nothing to the run.
"""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras
import numpy as np

from randla_ssl.config.loading import SettingsSource, merge_sources
from randla_ssl.config.schema import Config, ResolvedConfig
from randla_ssl.errors import InputError
from randla_ssl.filesystem import compute_fingerprint
from randla_ssl.formats import CloudSource, describe_sources
from randla_ssl.formats.fields import find_field
from randla_ssl.inference.evaluation import validate_shared_class
from randla_ssl.labels.annotations import Annotations, PolygonLabels
from randla_ssl.labels.reading import read_ground_truth
from randla_ssl.labels.targets import Targets
from randla_ssl.models.network import RandLANet
from randla_ssl.ops import device
from randla_ssl.pipeline.batches import BatchStream
from randla_ssl.pipeline.crops import Crop
from randla_ssl.pipeline.transforms import Arrays
from randla_ssl.preprocessing.cache import prepare_scenes
from randla_ssl.preprocessing.features.standardization import FeatureStatistics
from randla_ssl.preprocessing.scene import Scene
from randla_ssl.preprocessing.statistics import compute_weighted_median, measure_scene_spacing
from randla_ssl.preprocessing.tiling import validate_channels
from randla_ssl.runs.directory import RunDirectory
from randla_ssl.runs.identity import RunIdentity
from randla_ssl.runs.manifest import Manifest
from randla_ssl.runs.network import create_network
from randla_ssl.training.distribution import get_strategy, get_worker, is_chief, split_batch_size
from randla_ssl.training.extensions import NO_EXTENSIONS, Extensions
from randla_ssl.training.request import TrainingRequest
from randla_ssl.training.resolution import resolve_features, resolve_schedules, resolve_sizes

logger = logging.getLogger(__name__)

# The sections that a pretraining run must share with a run that reuses its encoder by default.
ENCODER_SECTIONS = {"seed", "data", "augment", "network", "pretrain"}
SPACING_SCENE_COUNT = 16


@dataclass(frozen=True)
class TrainingTask:
    """What a method adds to a request.

    Attributes:
        name: The start of the default run directory's name.
        sources: The clouds to train on, labeled or not.
        class_codes: The classes to learn, ascending. There are none for pretraining.
        class_names: The name of each code that has one.
        arguments: The command's own arguments as JSON values. They are part of the run's identity.
        derived_settings: Settings that follow from the arguments, and replace the requested ones.
        feature_statistics: Statistics to use in place of measured ones, where the run inherits trained weights.
        relabeled_codes: Existing class codes of the points under the clicks.
        uses_aggregation: Whether prediction averages each point with its superpoint.
        base_model: Name of the built-in model that the run's weights descend from, if any.
        unclassified_code: The one of `class_codes` that stands for "none of the others", if there is one.
        pretraining_fraction: The fraction of `minutes` for pretraining. By default, `pretrain.share`.
        refresh_fraction: The fraction of the epochs that start by predicting the training scenes.
    """

    name: str
    sources: Sequence[CloudSource]
    class_codes: Sequence[int] = ()
    class_names: Mapping[int, str] = field(default_factory=dict)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    derived_settings: Mapping[str, Any] = field(default_factory=dict)
    feature_statistics: FeatureStatistics | None = None
    relabeled_codes: Sequence[int] = ()
    uses_aggregation: bool = False
    base_model: str | None = None
    unclassified_code: int | None = None
    pretraining_fraction: float | None = None
    refresh_fraction: float = 0.0


@dataclass(frozen=True)
class PreparedFile:
    """A cloud and its scenes.

    Attributes:
        source: The cloud.
        scenes: One scene for each of its tiles.
        ground_truth: Its labels if it is validation data. It is empty for training data.
        polygon_labels: Its points inside the user's polygons, if there are polygons.
    """

    source: CloudSource
    scenes: Sequence[Scene]
    ground_truth: Annotations = field(default_factory=Annotations.create_empty)
    polygon_labels: PolygonLabels | None = None


@dataclass(frozen=True)
class TrainingPlan:
    """Everything that a training loop needs besides its labels.

    Attributes:
        directory: The run's directory.
        manifest: The run's manifest.
        training_files: The training clouds.
        validation_files: The held-out clouds.
        start_time: The `time.monotonic()` from which the time budget counts.
        extensions: The user's own functions and callbacks.
    """

    directory: RunDirectory
    manifest: Manifest
    training_files: Sequence[PreparedFile]
    validation_files: Sequence[PreparedFile]
    start_time: float
    extensions: Extensions = NO_EXTENSIONS

    @property
    def config(self) -> ResolvedConfig:
        """The run's settings."""
        return self.manifest.config

    @property
    def sources(self) -> list[CloudSource]:
        """The training clouds."""
        return [file.source for file in self.training_files]

    @property
    def scenes(self) -> list[Scene]:
        """The scenes of all training clouds."""
        return [scene for file in self.training_files for scene in file.scenes]

    @property
    def validation_scenes(self) -> list[Scene]:
        """The scenes of all held-out clouds."""
        return [scene for file in self.validation_files for scene in file.scenes]

    @contextlib.contextmanager
    def lock_run(self) -> Iterator[None]:
        """Exclude other commands from the run, and write its manifest unless it is finished. Only the chief does so.

        Yields:
            Nothing. The lock is held for the duration of the `with` block.

        Raises:
            InputError: Another command has created a different run in the directory since the plan was made.
        """
        if not is_chief():
            yield
            return
        with self.directory.lock():
            if self.directory.has_manifest and self.directory.read_manifest().identity != self.manifest.identity:
                raise InputError(f"{self.directory}: another command has just started a different run there")
            if not self.directory.is_finished:
                self.directory.write_manifest(self.manifest)
                self.directory.write_config(self.config)
            with device.explain_out_of_memory():
                yield

    def create_network(self, regression_width: int | None = None) -> RandLANet:
        """Create the run's network from its seed, on every replica.

        Args:
            regression_width: Number of values to predict for each voxel, for pretraining.

        Returns:
            The network with random weights.
        """
        keras.utils.set_random_seed(self.config.seed)
        with get_strategy().scope():
            return create_network(self.manifest, regression_width)

    def create_batch_stream(
        self,
        scenes: Sequence[Scene],
        build_arrays: Callable[[Crop], Arrays],
        labeled_masks: Sequence[np.ndarray] | None = None,
        stream_index: int = 0,
    ) -> BatchStream:
        """Create a stream of batches whose crops differ between workers.

        Args:
            scenes: The scenes to crop.
            build_arrays: Returns the method's arrays for one crop.
            labeled_masks: For each scene, (P,) which fine voxels are labeled. If given, every crop holds a label.
            stream_index: A number that distinguishes the streams of one run.

        Returns:
            The stream.
        """
        worker = get_worker()
        config = self.config
        if config.split_batch:
            config = config.replace_settings({"data.batch": split_batch_size(config.data.batch)})
        return BatchStream(scenes, config, build_arrays, labeled_masks, stream_index * worker.total + worker.rank)

    def create_targets(self, annotations: Mapping[int, Annotations]) -> Targets:
        """Create the targets of some training clouds.

        Args:
            annotations: The labels of each of those clouds, by its index in `training_files`.

        Returns:
            Targets for their scenes, in order.
        """
        pairs = [
            (scene, labels) for index, labels in annotations.items() for scene in self.training_files[index].scenes
        ]
        targets = Targets([scene for scene, _ in pairs], self.manifest.classes)
        for scene_index, (_, labels) in enumerate(pairs):
            targets.assign_labels(scene_index, labels, majority=self.config.data.majority)
        return targets


def create_plan(request: TrainingRequest, task: TrainingTask, output_path: str | os.PathLike | None) -> TrainingPlan:
    """Prepare the scenes, and choose the open settings or take them from the run that is being resumed.

    Args:
        request: What the user asked for.
        task: What the method adds.
        output_path: The run's directory. By default, one under `runs/` that is named after the request.

    Returns:
        The plan.

    Raises:
        InputError: The training clouds have no usable point.
    """
    identity = RunIdentity(
        command=request.command,
        presets=request.presets,
        user_settings=request.user_settings,
        source_digests=[source.compute_digest() for source in task.sources],
        class_codes=task.class_codes,
        arguments={**task.arguments, **request.extensions.compute_identity()},
        derived_settings=task.derived_settings,
    )
    directory = identity.find_default_directory(task.name) if output_path is None else RunDirectory(output_path)
    validation_sources = request.dataset.val
    ground_truth = [Annotations.create_empty()] * len(validation_sources)
    if task.class_codes and validation_sources:
        ground_truth = read_ground_truth(validation_sources, request.class_filter, task.class_codes)
        validate_shared_class(task.class_codes, ground_truth, validation_sources)

    manifest = identity.find_manifest(directory)
    requested_settings = request.config.flatten(exclude_unset=True) | dict(task.derived_settings)
    requested_config = merge_sources([SettingsSource("config", requested_settings)])
    config = resolve_features(requested_config, task.sources) if manifest is None else manifest.config
    for source in [*task.sources, *validation_sources]:
        source.validate_projected()
        validate_channels(source, config.data.required_channels)
        _validate_label_is_not_input(source, config.data.channels or ())
    training_files = [PreparedFile(source, prepare_scenes(source, config.data)) for source in task.sources]
    validation_files = [
        PreparedFile(source, prepare_scenes(source, config.data), labels)
        for source, labels in zip(validation_sources, ground_truth, strict=True)
    ]
    scenes = [scene for file in training_files for scene in file.scenes]
    if not scenes:
        raise InputError(f"{describe_sources(task.sources)}: holds no usable point")
    if manifest is None:
        manifest = _create_manifest(request, task, identity, config, scenes)
    logger.info("%s %s", _describe_choices(manifest), device.describe_device())
    return TrainingPlan(directory, manifest, training_files, validation_files, request.start_time, request.extensions)


def _validate_label_is_not_input(source: CloudSource, channels: Sequence[str]) -> None:
    label_name = source.roles.get("label")
    if label_name is not None and any(find_field(source.dtypes, channel) == label_name for channel in channels):
        raise InputError(f"{source.name}: '{label_name}' is its label field, so it cannot be in data.channels")


def _create_manifest(
    request: TrainingRequest, task: TrainingTask, identity: RunIdentity, config: Config, scenes: Sequence[Scene]
) -> Manifest:
    voxel_counts = [len(scene.xyz) for scene in scenes]
    pretraining_fraction = task.pretraining_fraction or config.pretrain.share
    resolved_config = resolve_sizes(config, voxel_counts)
    resolved_config = resolve_schedules(resolved_config, voxel_counts, pretraining_fraction, task.refresh_fraction)
    statistics = FeatureStatistics.measure([scene.fine_features for scene in scenes], config.data)
    if task.feature_statistics is not None:
        statistics = statistics.inherit_from(task.feature_statistics)
    sampled_scenes = scenes[:SPACING_SCENE_COUNT]
    spacings = [measure_scene_spacing(scene) for scene in sampled_scenes]
    return Manifest(
        command=request.command,
        identity=identity.compute_hash(),
        encoder_identity=compute_fingerprint([identity.source_digests, config.model_dump(include=ENCODER_SECTIONS)]),
        config=resolved_config,
        features=statistics,
        spacing=compute_weighted_median(spacings, [len(scene.point_indices) for scene in sampled_scenes]),
        classes=list(task.class_codes),
        class_names={code: name for code, name in task.class_names.items() if code in task.class_codes},
        has_class_filter=request.class_filter is not None,
        relabeled_codes=list(task.relabeled_codes),
        split=request.split,
        uses_aggregation=task.uses_aggregation,
        base_model=task.base_model,
        unclassified_code=task.unclassified_code,
        arguments={**identity.arguments, "files": [Path(source.name).name for source in task.sources]},
    )


def _describe_choices(manifest: Manifest) -> str:
    data = manifest.config.data
    return (
        f"Grid {data.grid:g} m, crops of {data.batch} × {data.points:,} voxels, "
        f"widths {manifest.config.network.widths}, "
        f"{len(manifest.features.names)} features from {', '.join(['geometry', *data.channels])}."
    )
