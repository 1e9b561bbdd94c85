"""Reduce the ground points of any number of files to one centroid for each raster cell, stored on disk."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats import CloudSource, describe_sources
from randla_ssl.formats.class_names import GROUND_CODE
from randla_ssl.formats.labeled_chunks import iterate_labeled_chunks
from randla_ssl.postprocessing.partitions import PartitionedRecords

# x and y are rounded to this fraction of a cell, and z to this fraction of its unit. Sums of such values are exact, so
# they depend neither on the order of the points nor on how the points are divided into files.
QUANTIZATION_STEPS = 2**13
PARTITION_SIZE_CELLS = 512
# A raster may have this many cells for each point, and always `MIN_CELL_LIMIT`.
MAX_CELLS_PER_POINT = 500
MIN_CELL_LIMIT = 10**8
# `sums` holds the number of ground points, their x and y relative to the cell's corner in cells, and their z.
CELL_DTYPE = np.dtype([("column", "i8"), ("row", "i8"), ("sums", "f8", 4)])


@dataclass(frozen=True)
class CellWindow:
    """A rectangle of H × W cells, with the southernmost row first.

    Attributes:
        occupied_mask: (H, W) True where a cell has a point of any class.
        centroids: (3, H, W) the mean of each cell's ground points, or NaN. x and y are in cells, relative to the
            cell's center, and z is in the files' unit.
    """

    occupied_mask: np.ndarray
    centroids: np.ndarray


class GroundCells:
    """The occupied cells of a grid whose cell (0, 0) starts at the origin.

    Args:
        sources: The files, which share a coordinate system. Each is read once.
        cell_size: The side of a cell, in the files' horizontal unit.
        directory: A temporary directory for the cells.

    Attributes:
        cell_size: The side of a cell.
        columns: The columns that the usable points span.
        rows: The rows that they span, from south to north.
        sources_without_ground: The files that have no ground point.

    Raises:
        InputError: The points span far more cells than they can fill.
    """

    def __init__(self, sources: Sequence[CloudSource], cell_size: float, directory: Path) -> None:
        self.cell_size = cell_size
        self.columns = range(0)
        self.rows = range(0)
        self.sources_without_ground: list[CloudSource] = []
        self._sources = sources
        self._point_count = sum(source.count for source in sources)
        self._partitions = PartitionedRecords(directory, "cells", CELL_DTYPE)
        for source in sources:
            has_ground = False
            for cloud, _ in iterate_labeled_chunks(source):
                if not cloud.usable.all():
                    cloud = cloud[cloud.usable]
                if len(cloud):
                    assert cloud.labels is not None
                    ground_mask = cloud.labels == GROUND_CODE
                    has_ground |= bool(ground_mask.any())
                    self._add_points(cloud.xyz, ground_mask)
            if not has_ground:
                self.sources_without_ground.append(source)

    def read_window(self, columns: range, rows: range) -> CellWindow | None:
        """Return the cells in `columns` and `rows`, or None if no point is near them."""
        partition_ranges = [
            range(span.start // PARTITION_SIZE_CELLS, span[-1] // PARTITION_SIZE_CELLS + 1) for span in (columns, rows)
        ]
        keys = self._partitions.keys.intersection(itertools.starmap(_pack_key, itertools.product(*partition_ranges)))
        if not keys:
            return None
        occupied_mask = np.zeros(len(rows) * len(columns), bool)
        sums = np.zeros((4, len(occupied_mask)))
        for records in itertools.chain.from_iterable(map(self._partitions.iterate_records, keys)):
            x = records["column"] - columns.start
            y = records["row"] - rows.start
            inside_mask = (x >= 0) & (x < len(columns)) & (y >= 0) & (y < len(rows))
            cell_indices = (y * len(columns) + x)[inside_mask]
            occupied_mask[cell_indices] = True
            for totals, values in zip(sums, records["sums"].T, strict=True):
                np.add.at(totals, cell_indices, values[inside_mask])
        centroids = sums[1:] / np.where(sums[0], sums[0], np.nan)
        centroids[:2] -= 0.5
        shape = (len(rows), len(columns))
        return CellWindow(occupied_mask.reshape(shape), centroids.reshape(3, *shape))

    def _add_points(self, xyz: np.ndarray, ground_mask: np.ndarray) -> None:
        x = _quantize(xyz[:, 0] / self.cell_size)
        y = _quantize(xyz[:, 1] / self.cell_size)
        columns = np.floor(x)
        rows = np.floor(y)
        self.columns = _extend_range(self.columns, columns)
        self.rows = _extend_range(self.rows, rows)
        self._validate_size()

        point_keys = (rows - self.rows.start) * len(self.columns) + (columns - self.columns.start)
        cell_keys, point_to_cell = np.unique_inverse(point_keys.astype(np.int64))
        cells = np.empty(len(cell_keys), CELL_DTYPE)
        cells["column"] = cell_keys % len(self.columns) + self.columns.start
        cells["row"] = cell_keys // len(self.columns) + self.rows.start
        for index, values in enumerate([1, x - columns, y - rows, _quantize(xyz[:, 2])]):
            cells["sums"][:, index] = np.bincount(point_to_cell, values * ground_mask)
        partition_keys = _pack_key(cells["column"] // PARTITION_SIZE_CELLS, cells["row"] // PARTITION_SIZE_CELLS)
        self._partitions.append_records(partition_keys, cells)

    def _validate_size(self) -> None:
        # `len` overflows for the ranges that this check exists to reject.
        width = self.columns.stop - self.columns.start
        height = self.rows.stop - self.rows.start
        if width * height > max(MIN_CELL_LIMIT, MAX_CELLS_PER_POINT * self._point_count):
            cell_meters = self.cell_size * self._sources[0].meters_per_unit[0]
            raise InputError(
                f"{describe_sources(self._sources)}: the raster would have at least {width:,} × {height:,} cells for "
                f"{self._point_count:,} points, which span {width * cell_meters:,.0f} × {height * cell_meters:,.0f} m. "
                f"Increase --resolution, which is {cell_meters:g} m, or remove the points or files that lie far away"
            )


def _quantize(values: np.ndarray) -> np.ndarray:
    return np.rint(values * QUANTIZATION_STEPS) / QUANTIZATION_STEPS


def _extend_range(span: range, values: np.ndarray) -> range:
    """Return the smallest range that contains `span` and the whole numbers `values` (n,)."""
    start = int(values.min())
    stop = int(values.max()) + 1
    return range(min(start, span.start), max(stop, span.stop)) if span else range(start, stop)


def _pack_key[Index: (int, np.ndarray)](column: Index, row: Index) -> Index:
    return column * 2**32 + row
