"""Prepared scenes on disk, keyed by the file's content and the settings that determine them."""

import contextlib
import dataclasses
import mmap
import os
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from pathlib import Path

import h5py
import numpy as np

from randla_ssl.config.schema import DataConfig
from randla_ssl.filesystem import compute_fingerprint, write_atomically, write_to_cache
from randla_ssl.formats import CloudSource
from randla_ssl.preprocessing.cache.entries import prepare_entry
from randla_ssl.preprocessing.scene import Scene
from randla_ssl.preprocessing.scene_building import build_scenes, get_scene_settings

# Increment it when the contents of a scene's file change.
SCENE_FORMAT_VERSION = 5
# A data set may have thousands of scenes, so their mappings must not each hold a file descriptor.
_MMAP_OPTIONS = {"trackfd": False} if os.name == "posix" else {}
_sources_with_ground: ContextVar[Collection[CloudSource]] = ContextVar("sources_with_ground", default=())


@contextlib.contextmanager
def use_existing_ground(sources: Collection[CloudSource]) -> Iterator[None]:
    """Make `prepare_scenes` measure the height features of some clouds from their class 2.

    This is not a setting, because a run must not carry it over to validation data or to other commands.

    Args:
        sources: The clouds whose class 2 is a complete ground.

    Yields:
        Nothing. The choice holds for the duration of the `with` block.
    """
    with _sources_with_ground.set(sources):
        yield


def prepare_scenes(source: CloudSource, settings: DataConfig) -> list[Scene]:
    """Load a cloud's scenes from the cache, building them if they are missing or damaged.

    Args:
        source: The cloud.
        settings: The settings, with `grid` and `channels` chosen.

    Returns:
        A read-only, memory-mapped scene for each tile. Their files stay in the cache until the command ends.
    """
    use_ground = source in _sources_with_ground.get()

    def write_scenes(directory: Path) -> list[Path]:
        scenes = build_scenes(source, settings, use_ground=use_ground)
        return [_write_scene(scene, directory / f"{index}.h5") for index, scene in enumerate(scenes)]

    # The digest covers the classes, and so the ground points.
    scene_settings = get_scene_settings(settings) | ({"use_ground": True} if use_ground else {})
    key = compute_fingerprint([SCENE_FORMAT_VERSION, source.compute_digest(), scene_settings])
    return [_map_scene(path) for path in prepare_entry(f"scenes/{key}", write_scenes)]


def _write_scene(scene: Scene, path: Path) -> Path:
    arrays = {field.name: getattr(scene, field.name) for field in dataclasses.fields(scene)}
    write_to_cache(lambda: _write_arrays(arrays, path), sum(array.nbytes for array in arrays.values()))
    return path


def _write_arrays(arrays: dict[str, np.ndarray], path: Path) -> None:
    # HDF5's own file driver crashes the process on a full disk. Through a Python file it raises OSError.
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w+b") as stream,
        h5py.File(stream, "w", alignment_threshold=1, alignment_interval=64) as file,
    ):
        datasets: dict[int, h5py.Dataset] = {}
        for name, array in arrays.items():
            # An array that serves two fields is stored once, under both names.
            file[name] = datasets.get(id(array), array)
            datasets[id(array)] = file[name]


def _map_scene(path: Path) -> Scene:
    """Map the arrays instead of reading them, so that a crop touches only its own pages and takes no h5py lock."""
    with path.open("rb") as stream:
        mapping = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ, **_MMAP_OPTIONS)
    with h5py.File(path, locking=False) as file:
        arrays = {
            name: np.ndarray(dataset.shape, dataset.dtype, mapping, dataset.id.get_offset() or 0)
            for name, dataset in file.items()
        }
    return Scene(**arrays)
