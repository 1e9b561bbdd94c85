"""The steps that predict a survey of many files as if it were one. They exchange their data through a directory.

1. `split_file` sorts a file's points into the tiles that a merged file would have.
2. `predict_tile` predicts one such tile, and stores the predictions by file.
3. If heights are needed, `split_classified_file` and `measure_tile_heights` do the same for them.
4. `finish_file` collects a file's predictions and heights, and writes its output.
"""

import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from randla_ssl.inference.distribution_shift import ShiftMonitor
from randla_ssl.inference.heights import (
    HEIGHT_GRID,
    collect_heights,
    iterate_tile_heights,
    write_height_tiles,
)
from randla_ssl.inference.job import PredictionJob
from randla_ssl.inference.output import PointClasses, TilePrediction
from randla_ssl.labels.annotations import Annotations
from randla_ssl.ops import device
from randla_ssl.preprocessing.intensity import IntensityRange
from randla_ssl.preprocessing.scene_building import build_scene, get_margin_voxels
from randla_ssl.preprocessing.tile_files import TileGrid, TileKey, TileWriter, get_tile_directory
from randla_ssl.preprocessing.tiling import (
    Tile,
    iterate_stored_tile,
    iterate_usable_chunks,
    rescale_channels,
    write_chunk,
)

# In a tile, a point's index is offset by this many times the index of its file.
FILE_INDEX_STRIDE = 2**36


class ProjectFile(NamedTuple):
    """One input of a project.

    Attributes:
        file_index: Its position among the inputs.
        cloud: A path, a cloud in memory, or an open source.
        annotations: Its labels that override the predictions, if any.
        has_trusted_ground: Whether its height features are measured from class 2.
        intensity_range: The scale of its intensities.
    """

    file_index: int
    cloud: object
    annotations: Annotations | None = None
    has_trusted_ground: bool = False
    intensity_range: IntensityRange | None = None


@dataclass(frozen=True)
class Workspace:
    """The temporary files of one survey.

    Attributes:
        directory: The directory that holds them, which all workers can reach.
        grid: The tiles of the prediction.
    """

    directory: Path
    grid: TileGrid

    @property
    def point_directory(self) -> Path:
        """The parent of the directories of the tiles of `grid`."""
        return self.directory / "points"

    @property
    def height_directory(self) -> Path:
        """The parent of the directories of the tiles of `HEIGHT_GRID`."""
        return self.directory / "heights"

    def get_result_directory(self, file_index: int) -> Path:
        """Return the directory of one file's predictions and heights."""
        return self.directory / "results" / str(file_index)

    def create_result_path(self, file_index: int, name: str) -> Path:
        """Return the path `name` in the file's result directory, which is created if necessary."""
        directory = self.get_result_directory(file_index)
        directory.mkdir(parents=True, exist_ok=True)
        return directory / name


def split_file(job: PredictionJob, workspace: Workspace, file: ProjectFile, keys: Collection[TileKey]) -> None:
    """Store the usable points of `file` in the tiles `keys`."""
    settings = job.scene_settings
    writer = TileWriter(workspace.grid, workspace.point_directory, file.file_index, keys)
    for chunk in iterate_usable_chunks(job.open_cloud(file.cloud), settings, [], use_ground=file.has_trusted_ground):
        chunk.point_indices += file.file_index * FILE_INDEX_STRIDE
        rescale_channels(chunk, settings, file.intensity_range)
        write_chunk(chunk, writer, settings)


def predict_tile(job: PredictionJob, workspace: Workspace, key: TileKey, files: Collection[ProjectFile]) -> None:
    """Predict the tile `key`, and store the predictions for `files`, which have points in its interior."""
    settings = job.scene_settings
    parts = iterate_stored_tile(workspace.point_directory, workspace.grid, key, settings, get_margin_voxels(settings))
    for part_index, tile in enumerate(parts):
        # The ground of its neighbors does not describe a file that has none, so a mixed tile is predicted twice.
        for has_trusted_ground in {file.has_trusted_ground for file in files}:
            selected_files = [file for file in files if file.has_trusted_ground == has_trusted_ground]
            selected_tile = tile if has_trusted_ground else dataclasses.replace(tile, ground_xyz=np.empty((0, 3)))
            for file_index, prediction in _iterate_file_predictions(job, selected_tile, selected_files):
                np.savez(workspace.create_result_path(file_index, "{}_{}_{}.npz".format(*key, part_index)), *prediction)


def split_classified_file(
    job: PredictionJob, workspace: Workspace, file: ProjectFile, keys: Collection[TileKey]
) -> None:
    """Store the points of `file` and the ground of its output in the tiles `keys` of `HEIGHT_GRID`."""
    output = job.plan_output(file.cloud, None, file.annotations)
    assignment = output.assign_classes(_read_predictions(workspace, file))
    writer = TileWriter(HEIGHT_GRID, workspace.height_directory, file.file_index, keys)
    write_height_tiles(output.source, assignment.codes, writer)


def measure_tile_heights(workspace: Workspace, key: TileKey, file_indices: Collection[int]) -> None:
    """Store the heights in the tile `key` of `HEIGHT_GRID` for the files `file_indices`."""
    chunks = iterate_tile_heights(get_tile_directory(workspace.height_directory, key))
    for chunk_index, (file_index, heights) in enumerate(chunks):
        if file_index in file_indices:
            np.save(workspace.create_result_path(file_index, "{}_{}_{}.npy".format(*key, chunk_index)), heights)


def finish_file(job: PredictionJob, workspace: Workspace, file: ProjectFile, output_path: Path | None) -> PointClasses:
    """Classify every point of `file` from its stored predictions, and write it to `output_path` unless that is None."""
    output = job.plan_output(file.cloud, output_path, file.annotations)
    assignment = output.assign_classes(_read_predictions(workspace, file))
    heights = None
    if output.needs_heights:
        paths = workspace.get_result_directory(file.file_index).glob("*.npy")
        heights = collect_heights(map(np.load, paths), output.source.count)
    result = output.finish_result(assignment, heights)
    job.show_result(output.source, result)
    return result


def _iterate_file_predictions(
    job: PredictionJob, tile: Tile, files: list[ProjectFile]
) -> Iterator[tuple[int, TilePrediction]]:
    """Predict `tile`, and yield the index of each of `files` with its part of the prediction."""
    scene = build_scene(tile, job.scene_settings)
    monitor = ShiftMonitor(job.read_options.open(files[0].cloud), job.predictor.manifest)
    monitor.add_scene(scene)
    monitor.report_missing_color()
    with device.explain_out_of_memory():
        logits = job.predictor.predict_outputs(scene)
    for file in files:
        offset = file.file_index * FILE_INDEX_STRIDE
        points = slice(*np.searchsorted(scene.point_indices, [offset, offset + FILE_INDEX_STRIDE]))
        row_indices, fine_indices = np.unique_inverse(scene.nearest_fine_voxel[points])
        point_indices = scene.point_indices[points] - offset
        yield file.file_index, TilePrediction(logits[row_indices], point_indices, fine_indices.astype(np.int32))


def _read_predictions(workspace: Workspace, file: ProjectFile) -> Iterator[TilePrediction]:
    for path in workspace.get_result_directory(file.file_index).glob("*.npz"):
        with np.load(path) as arrays:
            yield TilePrediction(*arrays.values())
