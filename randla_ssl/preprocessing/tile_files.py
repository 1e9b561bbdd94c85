"""Sort the points of one or more clouds into temporary files, with a directory for each tile."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from randla_ssl.preprocessing.thinning import downsample_chunks

type TileKey = tuple[int, int]

# Number of records that are read at a time.
READ_CHUNK_SIZE = 2_000_000
# The files of a tile's interior, of its margin, and of the ground points in both.
INTERIOR_SUFFIX = ".core"
MARGIN_SUFFIX = ".margin"
GROUND_SUFFIX = ".ground"
# Ground points are averaged on a grid of 1/32 of a cell, and on coarser grids if there are more than this many.
MAX_GROUND_POINT_COUNT = 3_000_000
GROUND_VOXELS_PER_CELL = 32
GROUND_DTYPE = np.dtype(("f8", 3))


class TileKeys(NamedTuple):
    """The tiles that hold a cloud's points.

    Attributes:
        interior: The tiles that have some of the points in their interior.
        padded: The tiles that have some of them in their interior or their margin.
    """

    interior: frozenset[TileKey] = frozenset()
    padded: frozenset[TileKey] = frozenset()


@dataclass(frozen=True)
class TileGrid:
    """Square tiles, each with a margin that overlaps its neighbors. All lengths are in meters.

    Attributes:
        size: Side of a tile's interior.
        margin: Width of the margin, which is less than half of `size`.
        origin: The lower corner of the tile (0, 0).
    """

    size: float
    margin: float
    origin: tuple[float, float] = (0.0, 0.0)

    def get_center(self, key: TileKey) -> np.ndarray:
        """Return the world coordinates (2,) of the center of the tile `key`."""
        return (np.array(key) + 0.5) * self.size + self.origin

    def group_points(self, xyz: np.ndarray) -> Iterator[tuple[TileKey, str, np.ndarray]]:
        """Assign each point to the interior of its tile, and to the margin of each tile that it is near.

        Args:
            xyz: (N, 3) finite world coordinates.

        Yields:
            A tile, `INTERIOR_SUFFIX` or `MARGIN_SUFFIX`, and ascending indices (n,) into `xyz`. A tile's margin may
            come in several groups.
        """
        xy = np.subtract(xyz[:, :2].T, np.reshape(self.origin, (2, 1)), order="C")  # (2, N)
        tile_coordinates = np.floor(xy / self.size)
        local_xy = xy - tile_coordinates * self.size
        # Along each axis: -1 or 1 if the point is in the margin of the previous or the next tile, and 0 otherwise.
        directions = (local_xy >= self.size - self.margin).astype(np.int8) - (local_xy < self.margin)
        for step in [(0, 0), (1, 0), (0, 1), (1, 1)]:
            selected_mask = np.ones(len(xyz), bool)
            for axis in np.flatnonzero(step):
                selected_mask &= directions[axis] != 0
            selected_indices = np.flatnonzero(selected_mask)
            x, y = (
                tile_coordinates[axis][selected_indices] + directions[axis][selected_indices] * step[axis]
                for axis in range(2)
            )
            suffix = MARGIN_SUFFIX if any(step) else INTERIOR_SUFFIX
            for group in _group_by_tile(x, y):
                yield (int(x[group[0]]), int(y[group[0]])), suffix, selected_indices[group]

    def extend_keys(self, keys: TileKeys, xyz: np.ndarray) -> TileKeys:
        """Return `keys` together with the tiles that hold the points `xyz` (N, 3)."""
        groups = [(key, suffix) for key, suffix, _ in self.group_points(xyz)]
        interior_keys = keys.interior.union(key for key, suffix in groups if suffix == INTERIOR_SUFFIX)
        return TileKeys(interior_keys, keys.padded.union(key for key, _ in groups))


class TileWriter:
    """Writes one cloud's records. Several writers may share a directory, and a repeated one replaces its own files.

    Args:
        grid: The tiles.
        directory: The parent of the tiles' directories.
        file_index: A number that distinguishes the cloud from the others in `directory`.
        selected_keys: The tiles to write. By default, all.

    Attributes:
        interior_keys: The tiles whose interior has received a record.
    """

    def __init__(
        self, grid: TileGrid, directory: Path, file_index: int = 0, selected_keys: Container[TileKey] | None = None
    ):
        self.interior_keys: set[TileKey] = set()
        self._grid = grid
        self._directory = directory
        self._file_index = file_index
        self._selected_keys = selected_keys
        self._written_paths: set[Path] = set()

    def append_records(self, records: np.ndarray, *, with_margins: bool = True) -> None:
        """Write records (N,) that have the field `xyz`, to the interiors and optionally to the margins."""
        for key, suffix, indices in self._grid.group_points(records["xyz"]):
            if suffix == INTERIOR_SUFFIX:
                self.interior_keys.add(key)
            elif not with_margins:
                return
            self._append_array(key, suffix, records.take(indices))

    def append_ground(self, ground_xyz: np.ndarray) -> None:
        """Write ground points (G, 3) to each tile that has them in its interior or its margin."""
        for key, _, indices in self._grid.group_points(ground_xyz):
            self._append_array(key, GROUND_SUFFIX, ground_xyz[indices])

    def _append_array(self, key: TileKey, suffix: str, array: np.ndarray) -> None:
        if self._selected_keys is not None and key not in self._selected_keys:
            return
        path = get_tile_directory(self._directory, key) / f"{self._file_index:09}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab" if path in self._written_paths else "wb") as file:
            file.write(array.data)
        self._written_paths.add(path)


def get_tile_directory(directory: Path, key: TileKey) -> Path:
    """Return the subdirectory of `directory` in which a `TileWriter` stores the tile `key`."""
    return directory / "{}_{}".format(*key)


def list_tile_files(tile_directory: Path, suffix: str) -> list[Path]:
    """Return a tile's files of one kind. The stem of each is its writer's `file_index`, and these ascend."""
    return sorted(tile_directory.glob(f"*{suffix}"))


def iterate_records(paths: Iterable[Path], record_dtype: np.dtype) -> Iterator[np.ndarray]:
    """Yield the records of some files, in chunks that are not empty and have at most `READ_CHUNK_SIZE` records."""
    # The files of many small clouds are joined, because each chunk costs its consumer a pass over the whole tile.
    chunks: list[np.ndarray] = []
    missing_count = READ_CHUNK_SIZE
    for path in paths:
        with path.open("rb") as file:
            while len(records := np.fromfile(file, record_dtype, missing_count)):
                chunks.append(records)
                missing_count -= len(records)
                if not missing_count:
                    yield _join_chunks(chunks)
                    chunks = []
                    missing_count = READ_CHUNK_SIZE
    if chunks:
        yield _join_chunks(chunks)


def read_ground(tile_directory: Path, cell_size: float) -> np.ndarray:
    """Read a tile's ground points in bounded memory.

    Args:
        tile_directory: The tile's directory.
        cell_size: If there are more than `MAX_GROUND_POINT_COUNT`, they are averaged in voxels up to this size.

    Returns:
        (G, 3) world coordinates. G may be 0.
    """
    paths = list_tile_files(tile_directory, GROUND_SUFFIX)
    chunks = iterate_records(paths, GROUND_DTYPE)
    if sum(path.stat().st_size for path in paths) > MAX_GROUND_POINT_COUNT * GROUND_DTYPE.itemsize:
        return downsample_chunks(chunks, cell_size / GROUND_VOXELS_PER_CELL, cell_size, MAX_GROUND_POINT_COUNT)
    return np.concatenate([np.empty((0, 3)), *chunks])


def _join_chunks(chunks: list[np.ndarray]) -> np.ndarray:
    return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)


def _group_by_tile(x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """Return the ascending indices of each distinct pair of the tile coordinates `x` and `y`, both (n,)."""
    # Consecutive points mostly share a tile, so runs are sorted instead of points.
    run_starts = np.flatnonzero(_find_changes(x, y))
    run_lengths = np.diff(run_starts, append=len(x))
    run_order = np.lexsort((x[run_starts], y[run_starts]))
    run_starts = run_starts[run_order]
    run_lengths = run_lengths[run_order]
    sorted_starts = np.cumsum(run_lengths) - run_lengths
    order = np.arange(len(x)) + np.repeat(run_starts - sorted_starts, run_lengths)
    return np.split(order, sorted_starts[_find_changes(x[run_starts], y[run_starts])])[1:]


def _find_changes(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return which (n,) pairs of `x` and `y` differ from the previous pair. The first one does."""
    change_mask = np.ones(len(x), bool)
    change_mask[1:] = (x[1:] != x[:-1]) | (y[1:] != y[:-1])
    return change_mask
