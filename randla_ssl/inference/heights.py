"""Each point's height above the ground of the output, computed tile by tile in bounded memory.

The clouds are sorted into tiles, each tile's heights are measured, and each cloud collects its own.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from randla_ssl.filesystem import create_temporary_directory
from randla_ssl.formats import CloudSource
from randla_ssl.formats.class_names import GROUND_CODE
from randla_ssl.formats.cloud import compute_finite_mask
from randla_ssl.preprocessing.cache import create_scratch_array
from randla_ssl.preprocessing.ground_surface import CELL_SIZE_METERS, GroundSurface
from randla_ssl.preprocessing.statistics import convert_to_meters
from randla_ssl.preprocessing.tile_files import (
    INTERIOR_SUFFIX,
    TileGrid,
    TileWriter,
    get_tile_directory,
    iterate_records,
    list_tile_files,
    read_ground,
)

# The name that PDAL uses.
HEIGHT_FIELD = "HeightAboveGround"
HEIGHT_GRID = TileGrid(size=256.0, margin=64.0)
POINT_DTYPE = np.dtype([("xyz", "f8", 3), ("point_index", "i8")])
HEIGHT_DTYPE = np.dtype([("point_index", "i8"), ("height", "f4")])


def compute_cloud_heights(source: CloudSource, codes: np.ndarray) -> np.ndarray:
    """Measure the heights of a cloud that has no neighbors.

    Args:
        source: The cloud, with N points.
        codes: (N,) class codes. The points of class 2 are the ground.

    Returns:
        The result of `collect_heights`.
    """
    with create_temporary_directory("heights-", 2 * source.count * POINT_DTYPE.itemsize) as directory:
        writer = TileWriter(HEIGHT_GRID, directory)
        write_height_tiles(source, codes, writer)
        tile_directories = [get_tile_directory(directory, key) for key in writer.interior_keys]
        chunks = (heights for path in tile_directories for _, heights in iterate_tile_heights(path))
        return collect_heights(chunks, source.count)


def write_height_tiles(source: CloudSource, codes: np.ndarray, writer: TileWriter) -> None:
    """Sort a cloud's finite points and its ground into tiles.

    Args:
        source: The cloud, with N points.
        codes: (N,) class codes. The usable points of class 2 are the ground.
        writer: A writer for `HEIGHT_GRID`.
    """
    for offset, cloud in source.iterate_indexed_chunks():
        xyz = convert_to_meters(source, cloud)
        finite_indices = np.flatnonzero(compute_finite_mask(xyz))
        records = np.empty(len(finite_indices), POINT_DTYPE)
        records["xyz"] = xyz[finite_indices]
        records["point_index"] = offset + finite_indices
        writer.append_records(records, with_margins=False)
        writer.append_ground(xyz[cloud.usable & (codes[offset : offset + len(cloud)] == GROUND_CODE)])


def iterate_tile_heights(tile_directory: Path) -> Iterator[tuple[int, np.ndarray]]:
    """Measure the heights in one tile that `write_height_tiles` has stored.

    Args:
        tile_directory: The tile's directory.

    Yields:
        A writer's `file_index`, and a chunk of its points in `HEIGHT_DTYPE`. A tile without ground yields nothing.
    """
    ground_xyz = read_ground(tile_directory, CELL_SIZE_METERS)
    if not len(ground_xyz):
        return
    surface = GroundSurface(ground_xyz)
    for path in list_tile_files(tile_directory, INTERIOR_SUFFIX):
        for records in iterate_records([path], POINT_DTYPE):
            heights = np.empty(len(records), HEIGHT_DTYPE)
            heights["point_index"] = records["point_index"]
            heights["height"] = records["xyz"][:, 2] - surface.interpolate_elevations(records["xyz"][:, :2])
            yield int(path.stem), heights


def collect_heights(chunks: Iterable[np.ndarray], point_count: int) -> np.ndarray:
    """Put a cloud's heights in the order of its points.

    Args:
        chunks: The cloud's chunks from `iterate_tile_heights`.
        point_count: Its number of points, N.

    Returns:
        (N,) float32 heights in meters. They are NaN for points that are not finite, or whose tile has no ground.
    """
    heights = create_scratch_array((point_count,), np.float32)
    heights[:] = np.nan
    for chunk in chunks:
        heights[chunk["point_index"]] = chunk["height"]
    return heights
