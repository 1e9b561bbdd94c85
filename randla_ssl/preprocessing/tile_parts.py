"""Read a tile from its temporary files: whole, or as smaller squares if it has too many points."""

import dataclasses
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from randla_ssl.preprocessing.tile_files import INTERIOR_SUFFIX, MARGIN_SUFFIX, iterate_records, list_tile_files

# The outer margin of a part keeps about this many points in each column of voxels. Only the height features read it.
OUTER_POINTS_PER_COLUMN = 2


@dataclasses.dataclass(frozen=True)
class TilePart:
    """One of the `division` × `division` squares of a stored tile. All lengths are in meters.

    Attributes:
        directory: The tile's directory.
        record_dtype: The dtype of its records.
        tile_center: (2,) its center.
        tile_size: Side of its interior.
        margin: Width of the margin.
        inner_margin: Width of the part of the margin that keeps all its points.
        voxel_size: Side of a voxel.
        division: Number of parts along a side. With 1, the part is the tile.
        position: The part's column and row.
    """

    directory: Path
    record_dtype: np.dtype
    tile_center: np.ndarray
    tile_size: float
    margin: float
    inner_margin: float
    voxel_size: float
    division: int = 1
    position: tuple[int, int] = (0, 0)

    @property
    def size(self) -> float:
        """Side of the part's interior."""
        return self.tile_size / self.division

    @property
    def center(self) -> np.ndarray:
        """(2,) the part's center."""
        return self.tile_center + (np.array(self.position) + 0.5 - self.division / 2) * self.size

    def split(self) -> list[Self]:
        """Return the four quarters of this part."""
        column, row = self.position
        positions = [(2 * column + x, 2 * row + y) for x, y in np.ndindex(2, 2)]
        return [dataclasses.replace(self, division=2 * self.division, position=position) for position in positions]

    def read_records(self, max_count: int) -> tuple[list[np.ndarray], list[np.ndarray]] | None:
        """Return the chunks of the interior and those of the margin, or None if they exceed `max_count` records."""
        if self.division == 1 and self._stored_count > max_count:
            return None
        interior_chunks: list[np.ndarray] = []
        margin_chunks: list[np.ndarray] = []
        record_count = 0
        for records, is_interior in self.iterate_records():
            record_count += len(records)
            if record_count > max_count:
                return None
            (interior_chunks if is_interior else margin_chunks).append(records)
        return interior_chunks, margin_chunks

    def iterate_records(self) -> Iterator[tuple[np.ndarray, bool]]:
        """Yield the records in their stored order, in chunks that are not empty, each with whether it is interior."""
        for suffix in (INTERIOR_SUFFIX, MARGIN_SUFFIX):
            for records in iterate_records(list_tile_files(self.directory, suffix), self.record_dtype):
                if self.division == 1:
                    yield records, suffix == INTERIOR_SUFFIX
                else:
                    yield from self._select_records(records, is_tile_interior=suffix == INTERIOR_SUFFIX)

    def measure_distances(self, xyz: np.ndarray) -> np.ndarray:
        """Return how far (N,) the points `xyz` (N, 3) lie outside the part's interior, along x or y."""
        x, y = self.center
        return np.maximum(np.abs(xyz[:, 0] - x), np.abs(xyz[:, 1] - y)) - self.size / 2

    @cached_property
    def _stored_count(self) -> int:
        paths = [
            path for suffix in (INTERIOR_SUFFIX, MARGIN_SUFFIX) for path in list_tile_files(self.directory, suffix)
        ]
        return sum(path.stat().st_size for path in paths) // self.record_dtype.itemsize

    def _select_records(self, records: np.ndarray, *, is_tile_interior: bool) -> Iterator[tuple[np.ndarray, bool]]:
        """Yield those of the tile's `records` that are in this part's interior, and then those in its margin."""
        distances = self.measure_distances(records["xyz"])
        near_indices = np.flatnonzero(distances <= self.margin)
        xyz = records["xyz"][near_indices]
        interior_mask = self._find_interior(xyz) & is_tile_interior
        column_count = ((self.tile_size + 2 * self.margin) / self.voxel_size) ** 2
        outer_fraction = OUTER_POINTS_PER_COLUMN * column_count / self._stored_count
        # The sample depends on the coordinates alone, and not on the order or the files of the points.
        phases = xyz @ [7919.3, 6101.7, 4513.1] / self.voxel_size
        sampled_mask = phases - np.floor(phases) < outer_fraction
        margin_mask = ~interior_mask & (sampled_mask | (distances[near_indices] <= self.inner_margin))
        for mask, is_interior in [(interior_mask, True), (margin_mask, False)]:
            if mask.any():
                yield records.take(near_indices[mask]), is_interior

    def _find_interior(self, xyz: np.ndarray) -> np.ndarray:
        """Return which (n,) of the tile's interior points are in this part. Each is in exactly one part."""
        columns, rows = (
            np.floor((xyz[:, axis] - self.tile_center[axis]) / self.size + self.division / 2).clip(0, self.division - 1)
            for axis in range(2)
        )
        return (columns == self.position[0]) & (rows == self.position[1])
