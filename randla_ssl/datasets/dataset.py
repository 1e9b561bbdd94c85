"""Resolve the paths and objects that the user named to the clouds for training and for validation."""

import logging
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from randla_ssl.datasets import Benchmark, BenchmarkScene, detect_benchmark
from randla_ssl.errors import InputError
from randla_ssl.filesystem import write_to_cache
from randla_ssl.formats import CloudSource, ReadOptions, find_clouds, open_cloud, write_cloud
from randla_ssl.formats.arrays.memory import list_cloud_items
from randla_ssl.formats.text.reader import merge_class_names
from randla_ssl.preprocessing.cache.entries import prepare_entry
from randla_ssl.simulation import rooms

logger = logging.getLogger(__name__)

# A path, a cloud in memory that `open_in_memory` accepts, or a list of them.
Clouds = Any

# Number of rooms that are generated when the user names no data.
TRAINING_ROOM_COUNT = 40
VALIDATION_ROOM_COUNT = 10


@dataclass
class Dataset:
    """The opened clouds of a training command.

    Attributes:
        train: The training clouds.
        val: The validation clouds.
        class_names: The name of each class code, if the data set defines its classes.
        benchmark: The benchmark, if the data is exactly one benchmark.
        label_names: The name of each class code, if label columns hold class names.
    """

    train: list[CloudSource]
    val: list[CloudSource]
    class_names: dict[int, str] = field(default_factory=dict)
    benchmark: Benchmark | None = None
    label_names: dict[int, str] = field(default_factory=dict)


def list_clouds(clouds: Clouds, split: str | None = None, default_split: str = "val") -> list[Any]:
    """Expand directories and benchmarks into single clouds, without opening them.

    Args:
        clouds: What the user named.
        split: The split to select from a benchmark.
        default_split: The split to select if `split` is None.

    Returns:
        One path or object for each cloud.

    Raises:
        InputError: There is no cloud, or `split` is given without a benchmark.
    """
    expanded_clouds: list[Any] = []
    for item in _resolve_inputs(clouds, split):
        expanded_clouds += item.select_scenes(split, default_split) if isinstance(item, Benchmark) else [item]
    return expanded_clouds


def is_directory(clouds: Clouds) -> bool:
    """Return whether the first or only item that the user named is a directory."""
    first_item = list_cloud_items(clouds)[0]
    return isinstance(first_item, str | os.PathLike) and Path(first_item).is_dir()


def open_clouds(clouds: Clouds, read_options: ReadOptions) -> list[CloudSource]:
    """Open clouds for training. Of a benchmark, only the training split is opened.

    Args:
        clouds: What the user named.
        read_options: How to interpret the files.

    Returns:
        One source for each cloud.
    """
    return [read_options.open(cloud) for cloud in list_clouds(clouds, default_split="train")]


def open_dataset(
    data: Clouds | Dataset | None, val: Clouds | None, read_options: ReadOptions | None = None, split: str | None = None
) -> Dataset:
    """Open the training and the validation clouds.

    Args:
        data: The training clouds. None stands for generated rooms. A `Dataset` is returned unchanged.
        val: The validation clouds. By default, they are a benchmark's held-out split.
        read_options: How to interpret the files.
        split: The split of a benchmark to hold out.

    Returns:
        The opened clouds.

    Raises:
        InputError: There is no cloud, or `split` is given without a benchmark.
    """
    if isinstance(data, Dataset):
        return data
    read_options = read_options or ReadOptions()
    validation_sources = [] if val is None else [read_options.open(cloud) for cloud in list_clouds(val)]
    if data is None:
        _validate_no_split(split)
        return _open_generated_rooms(validation_sources)

    items = _resolve_inputs(data, split)
    training_sources: list[CloudSource] = []
    held_out_sources: list[CloudSource] = []
    for item in items:
        if isinstance(item, Benchmark):
            training_scenes, held_out_scenes = item.select_training_scenes(split)
            training_sources += training_scenes
            held_out_sources += held_out_scenes
        else:
            training_sources.append(read_options.open(item))
    benchmarks = [item for item in items if isinstance(item, Benchmark)]
    if len(training_sources) > 1 and not benchmarks:
        logger.info("No split was found: training on all %d scenes.", len(training_sources))
    return Dataset(
        train=training_sources,
        val=validation_sources or held_out_sources,
        class_names=_get_benchmark_class_names(training_sources),
        benchmark=benchmarks[0] if benchmarks and len(items) == 1 else None,
        label_names=merge_class_names([*training_sources, *validation_sources]),
    )


def _resolve_inputs(clouds: Clouds, split: str | None) -> list[Any]:
    """Expand directories. Each item of the result is a benchmark, a file, or a cloud in memory."""
    items: list[Any] = []
    for cloud in list_cloud_items(clouds):
        benchmark = detect_benchmark(cloud)
        if benchmark:
            items.append(benchmark)
        elif isinstance(cloud, str | os.PathLike):
            items += find_clouds([cloud])
        else:
            items.append(cloud)
    if not items:
        raise InputError("no point cloud was given")
    if not any(isinstance(item, Benchmark) for item in items):
        _validate_no_split(split)
    return items


def _validate_no_split(split: str | None) -> None:
    if split is not None:
        raise InputError(f"--split {split}: only a directory of S3DIS, ScanNet, Semantic3D or SemanticKITTI has splits")


def _get_benchmark_class_names(sources: list[CloudSource]) -> dict[int, str]:
    """Return the class names if all `sources` are scenes of one benchmark. Each benchmark has its own class codes."""
    first_source = sources[0]
    has_one_type = all(type(source) is type(first_source) for source in sources)
    return first_source.class_names if has_one_type and isinstance(first_source, BenchmarkScene) else {}


def _open_generated_rooms(validation_sources: list[CloudSource]) -> Dataset:
    """Generate the training rooms, and the validation rooms if `validation_sources` is empty."""
    logger.info("No data was given: training on %d generated rooms.", TRAINING_ROOM_COUNT)
    training_sources = [_open_generated_room(seed) for seed in range(TRAINING_ROOM_COUNT)]
    if not validation_sources:
        validation_sources = [
            _open_generated_room(TRAINING_ROOM_COUNT + index) for index in range(VALIDATION_ROOM_COUNT)
        ]
    return Dataset(training_sources, validation_sources, rooms.CLASS_NAMES)


def _open_generated_room(seed: int) -> CloudSource:
    def write_room(directory: Path) -> list[Path]:
        path = directory / f"room-{seed:02}.ply"
        room = open_cloud(rooms.generate_room(seed))
        write_to_cache(lambda: write_cloud(room, path, overwrite=True))
        return [path]

    (path,) = prepare_entry(f"rooms/v{rooms.VERSION}-{seed:02}", write_room)
    return open_cloud(path)
