"""Plan the prediction of a survey's files, so that they get the same classes as one merged file.

The crops of a block depend on all the points in it. A buffer around each file would therefore change the crops, and
would be predicted again with each neighbor. Instead the files are sorted into the tiles of the merged file, each of
which is predicted once.
"""

import functools
from collections import defaultdict
from collections.abc import Collection, Container, Hashable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from randla_ssl.formats.source import CHUNK_SIZE
from randla_ssl.inference import survey_steps as steps
from randla_ssl.inference.file_summary import FileSummary
from randla_ssl.inference.job import PredictionJob
from randla_ssl.inference.survey_steps import ProjectFile, Workspace
from randla_ssl.inference.task_graph import Task
from randla_ssl.preprocessing.intensity import IntensityRange, is_same_scale, measure_intensity_range
from randla_ssl.preprocessing.tile_files import TileGrid, TileKey, TileKeys, get_tile_directory
from randla_ssl.preprocessing.tiling import MAX_SINGLE_TILE_WIDTH, create_tile_grid


class OutputRequest(NamedTuple):
    """What to do with one file's predictions.

    Attributes:
        job: The project's job, or a copy that may overwrite the output.
        output_path: The file to write, or None.
    """

    job: PredictionJob
    output_path: Path | None


class _TileIndex:
    """The tiles of each file of a survey, and the files of each tile, margins included."""

    def __init__(self, keys_by_file: Mapping[int, TileKeys]):
        self.keys_by_file = keys_by_file
        self.files_by_key: dict[TileKey, list[int]] = defaultdict(list)
        for file_index, keys in keys_by_file.items():
            for key in keys.padded:
                self.files_by_key[key].append(file_index)

    def find_tiles(self, file_indices: Iterable[int]) -> set[TileKey]:
        """Return the tiles whose interiors hold the points of some files."""
        return {key for file_index in file_indices for key in self.keys_by_file[file_index].interior}

    def find_files(self, keys: Iterable[TileKey]) -> set[int]:
        """Return the files that have points in some tiles or their margins."""
        return {file_index for key in keys for file_index in self.files_by_key[key]}

    def find_interior_files(self, key: TileKey, candidate_indices: Container[int]) -> list[int]:
        """Return those of `candidate_indices` that have points in the interior of a tile."""
        file_indices = self.files_by_key[key]
        return [
            index for index in file_indices if index in candidate_indices and key in self.keys_by_file[index].interior
        ]


class _Requirements(NamedTuple):
    """What some outputs need: tiles of heights, the classes of files, and the predictions of tiles."""

    height_keys: set[TileKey]
    file_indices: set[int]
    tile_keys: set[TileKey]


class Survey:
    """Files that are predicted as one.

    Args:
        job: The run and the options.
        files: The files by index.
        summaries: Their summaries by index.
    """

    def __init__(self, job: PredictionJob, files: Mapping[int, ProjectFile], summaries: Mapping[int, FileSummary]):
        self._job = job
        self._names = {index: summary.name for index, summary in summaries.items()}
        intensity_ranges = _choose_intensity_ranges(summaries)
        self._files = {index: file._replace(intensity_range=intensity_ranges[index]) for index, file in files.items()}
        self._heights = _TileIndex({index: summary.height_keys for index, summary in summaries.items()})
        self._grid = create_tile_grid(job.scene_settings)
        tile_keys = {index: summary.tile_keys for index, summary in summaries.items()}
        corners = np.concatenate([summary.bounds for summary in summaries.values()])
        sides = np.ptp(corners, axis=0)
        self._long_axis = int(sides.argmax())
        max_width = MAX_SINGLE_TILE_WIDTH * self._grid.size
        if sum(summary.point_count for summary in summaries.values()) <= CHUNK_SIZE and sides.max() <= max_width:
            # A merged file of this size would not be split.
            x, y = corners.min(axis=0) - max_width
            self._grid = TileGrid(3 * max_width, self._grid.margin, (x, y))
            tile_keys = dict.fromkeys(summaries, self._grid.extend_keys(TileKeys(), corners))
        self._tiles = _TileIndex(tile_keys)

    def find_neighbors(self, file_index: int) -> set[int]:
        """Return the other files whose points can affect the output of one file."""
        return self._tiles.find_files(self._find_requirements([file_index]).tile_keys) - {file_index}

    def create_tasks(self, requests: Mapping[int, OutputRequest], directory: Path) -> dict[Hashable, Task]:
        """Plan some outputs.

        Args:
            requests: The outputs, by file index.
            directory: A directory for this survey's temporary files.

        Returns:
            The tasks, in an order that sweeps along the survey, so that few temporary files exist at a time. The key
            of an output's task is its file index, and its value is `PointClasses`.
        """
        workspace = Workspace(directory, self._grid)
        required = self._find_requirements(requests)
        tasks: dict[Hashable, Task] = {}

        @functools.cache
        def add_split_task(index: int) -> Hashable:
            keys = self._tiles.keys_by_file[index].padded & required.tile_keys
            function = functools.partial(steps.split_file, self._job, workspace, self._files[index], keys)
            tasks["split", index] = Task(self._names[index], function)
            return "split", index

        @functools.cache
        def add_prediction_task(key: TileKey) -> Hashable:
            dependencies = list(map(add_split_task, self._tiles.files_by_key[key]))
            file_indices = self._tiles.find_interior_files(key, required.file_indices)
            files = [self._files[index] for index in file_indices]
            function = functools.partial(steps.predict_tile, self._job, workspace, key, files)
            tile_directory = get_tile_directory(workspace.point_directory, key)
            tasks[tile_directory] = Task(self._names[file_indices[0]], function, dependencies, tile_directory)
            return tile_directory

        @functools.cache
        def add_ground_task(index: int) -> Hashable:
            dependencies = list(map(add_prediction_task, sorted(self._tiles.find_tiles([index]))))
            keys = self._heights.keys_by_file[index].padded & required.height_keys
            function = functools.partial(steps.split_classified_file, self._job, workspace, self._files[index], keys)
            result_directory = None if index in requests else workspace.get_result_directory(index)
            tasks["ground", index] = Task(self._names[index], function, dependencies, result_directory)
            return "ground", index

        @functools.cache
        def add_height_task(key: TileKey) -> Hashable:
            dependencies = list(map(add_ground_task, self._heights.files_by_key[key]))
            file_indices = self._heights.find_interior_files(key, requests)
            function = functools.partial(steps.measure_tile_heights, workspace, key, file_indices)
            tile_directory = get_tile_directory(workspace.height_directory, key)
            tasks[tile_directory] = Task(self._names[file_indices[0]], function, dependencies, tile_directory)
            return tile_directory

        for index in sorted(requests, key=self._get_sweep_position):
            dependencies = list(map(add_prediction_task, sorted(self._tiles.find_tiles([index]))))
            dependencies += map(add_height_task, sorted(self._heights.find_tiles([index])))
            job, output_path = requests[index]
            function = functools.partial(steps.finish_file, job, workspace, self._files[index], output_path)
            tasks[index] = Task(self._names[index], function, dependencies, workspace.get_result_directory(index))
        return tasks

    def _find_requirements(self, file_indices: Collection[int]) -> _Requirements:
        height_keys = self._heights.find_tiles(file_indices)
        classified_indices = self._heights.find_files(height_keys).union(file_indices)
        return _Requirements(height_keys, classified_indices, self._tiles.find_tiles(classified_indices))

    def _get_sweep_position(self, file_index: int) -> tuple[int, int]:
        return min((key[self._long_axis], key[1 - self._long_axis]) for key in self._tiles.find_tiles([file_index]))


def _choose_intensity_ranges(summaries: Mapping[int, FileSummary]) -> dict[int, IntensityRange | None]:
    """Give each file the range of the whole survey, so that all are rescaled alike, unless it is on another scale."""
    survey_range = measure_intensity_range(np.concatenate([summary.intensities for summary in summaries.values()]))
    ranges = {}
    for index, summary in summaries.items():
        file_range = measure_intensity_range(summary.intensities)
        has_own_scale = file_range and survey_range and not is_same_scale(file_range, survey_range)
        ranges[index] = file_range if has_own_scale else survey_range
    return ranges
