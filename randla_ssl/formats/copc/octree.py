"""Distribute LAS point records over a level-of-detail octree, in bounded memory.

An inner node keeps the first point in each cell of its sampling grid, and passes the other points to its children.
Points stay in file order within a node, which LAZ compresses best. A subtree that exceeds `MAX_IN_MEMORY_BYTES` is
streamed through temporary files, with the same result.
"""

import contextlib
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

# The sampling grid of a node has 128 cells on each axis, as in PDAL.
GRID_BITS = 7
GRID_SIZE = 1 << GRID_BITS
MAX_LEAF_POINTS = 100_000
MAX_IN_MEMORY_BYTES = 1 << 27
BATCH_BYTES = 1 << 24
# A position in the root cube is an unsigned integer of this size on each axis.
POSITION_BITS = 32
OCTANT_COUNT = 8


class NodeKey(NamedTuple):
    """The level of a node, and its index on each axis among the `2 ** level` nodes of that level."""

    level: int
    x: int
    y: int
    z: int

    def get_child(self, octant: int) -> NodeKey:
        """Return the key of a child. The bits 0, 1 and 2 of `octant` select the upper half in x, y and z."""
        return NodeKey(self.level + 1, *(2 * index + (octant >> axis & 1) for axis, index in enumerate(self[1:])))


# A key and the (n, point size) uint8 records of the node, of which there is at least one.
type Node = tuple[NodeKey, np.ndarray]


def get_stored_coordinates(records: np.ndarray) -> np.ndarray:
    """Return a view (3, N) of the integer coordinates in `records` (N, point size)."""
    return records[:, :12].view("<i4").T


class RecordFile:
    """An anonymous temporary file of point records, which the operating system deletes even if the process is killed.

    Attributes:
        point_size: The size of a record in bytes.
        point_count: The number of records.
    """

    def __init__(self, directory: Path, point_size: int) -> None:
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115 (closed by `close`)
        self.point_size = point_size
        self.point_count = 0

    def append_records(self, records: np.ndarray) -> None:
        """Append C-contiguous `records` (N, point size)."""
        self._file.write(records.reshape(-1).data)
        self.point_count += len(records)

    def map_records(self) -> np.ndarray:
        """Return all records (N, point size) as a read-only memory map."""
        self._file.flush()
        return np.asarray(np.memmap(self._file, np.uint8, "r", shape=(self.point_count, self.point_size)))

    def iterate_batches(self) -> Iterator[np.ndarray]:
        """Yield the records in order, `BATCH_BYTES` at a time. Unlike a memory map, a batch does not stay resident."""
        self._file.seek(0)
        while data := self._file.read(BATCH_BYTES // self.point_size * self.point_size):
            yield np.frombuffer(data, np.uint8).reshape(-1, self.point_size)

    def close(self) -> None:
        """Delete the file."""
        self._file.close()


class Octree:
    """The root cube of a cloud, and its subdivision.

    Args:
        bounds: (2, 3) minimum and maximum coordinates of the points.
        scales: (3,) scales of the LAS header.
        offsets: (3,) offsets of the LAS header.
        temporary_directory: The directory of the temporary files.

    Attributes:
        corner: (3,) minimum coordinates of the cube.
        side: The side length of the cube.
    """

    def __init__(self, bounds: np.ndarray, scales: np.ndarray, offsets: np.ndarray, temporary_directory: Path) -> None:
        resolutions = np.abs(scales)
        # A third is no multiple of a power of 1/2, so no point lies on a face of a node. Readers that round the
        # bounds of the nodes differently therefore agree on which node contains each point.
        self.corner = bounds[0] - resolutions / 3
        self.side = float((bounds[1] - bounds[0] + resolutions).max())
        self._position_scales = scales / self.side * 2**POSITION_BITS
        self._position_offsets = (offsets - self.corner) / self.side * 2**POSITION_BITS
        # A node that is smaller than the resolution holds only coincident points, which no split separates.
        self._max_level = min(math.ceil(math.log2(self.side / resolutions.min())), POSITION_BITS - GRID_BITS)
        self._temporary_directory = temporary_directory
        self._first_indices = np.empty(GRID_SIZE**3, np.int32)

    def iterate_nodes(self, record_file: RecordFile) -> Iterator[Node]:
        """Yield every node in depth-first order. This closes `record_file`, which holds all points."""
        yield from self._split_file(NodeKey(0, 0, 0, 0), record_file)

    def _split_file(self, key: NodeKey, record_file: RecordFile) -> Iterator[Node]:
        """Yield the subtree at `key`, whose points are in `record_file`."""
        point_size = record_file.point_size
        fits_in_memory = record_file.point_count * point_size <= MAX_IN_MEMORY_BYTES
        if fits_in_memory or self._is_leaf(key, record_file.point_count):
            records = record_file.map_records()
            record_file.close()
            yield from self._split_records(key, records)
            return
        occupied_mask = np.zeros(GRID_SIZE**3, bool)
        sampled_batches = []
        with contextlib.ExitStack() as stack:
            child_files = [
                stack.enter_context(contextlib.closing(RecordFile(self._temporary_directory, point_size)))
                for _ in range(OCTANT_COUNT)
            ]
            for records in record_file.iterate_batches():
                sampled_records, *child_records = self._partition_records(key.level, records, occupied_mask)
                sampled_batches.append(sampled_records)
                for child_file, batch in zip(child_files, child_records, strict=True):
                    child_file.append_records(batch)
            record_file.close()
            yield key, np.concatenate(sampled_batches)
            sampled_batches.clear()
            for octant, child_file in enumerate(child_files):
                if child_file.point_count:
                    yield from self._split_file(key.get_child(octant), child_file)

    def _split_records(self, key: NodeKey, records: np.ndarray) -> Iterator[Node]:
        """Yield the subtree at `key`, whose points are `records` (N, point size)."""
        if self._is_leaf(key, len(records)):
            yield key, records
            return
        groups = self._partition_records(key.level, records)
        # Only the generator of a subtree refers to its records, so each array is freed as soon as it is split.
        del records
        yield key, groups.pop(0)
        for octant in range(OCTANT_COUNT):
            if len(groups[0]):
                yield from self._split_records(key.get_child(octant), groups.pop(0))
            else:
                del groups[0]

    def _is_leaf(self, key: NodeKey, point_count: int) -> bool:
        return point_count <= MAX_LEAF_POINTS or key.level >= self._max_level

    def _partition_records(
        self, level: int, records: np.ndarray, occupied_mask: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """Split the records of a node into its sample and the records of its eight children.

        Args:
            level: The level of the node.
            records: (N, point size) records inside the node.
            occupied_mask: (`GRID_SIZE ** 3`,) True for the cells that earlier batches have sampled. It is updated.

        Returns:
            Nine arrays of records, which may be empty.
        """
        cell_indices = np.zeros(len(records), np.uint32)
        group_indices = np.ones(len(records), np.uint8)
        for axis, coordinates in enumerate(get_stored_coordinates(records)):
            positions = coordinates * self._position_scales[axis]
            positions += self._position_offsets[axis]
            axis_cells = positions.astype(np.uint32)
            axis_cells >>= POSITION_BITS - GRID_BITS - level
            axis_cells &= GRID_SIZE - 1
            group_indices += (axis_cells.astype(np.uint8) >> (GRID_BITS - 1)) << axis
            cell_indices |= axis_cells << (GRID_BITS * axis)
        cell_indices = cell_indices.astype(np.intp)
        point_indices = np.arange(len(records), dtype=np.int32)
        self._first_indices[cell_indices] = len(records)
        np.minimum.at(self._first_indices, cell_indices, point_indices)
        sampled_indices = np.flatnonzero(self._first_indices[cell_indices] == point_indices)
        if occupied_mask is not None:
            sampled_indices = sampled_indices[~occupied_mask[cell_indices[sampled_indices]]]
            occupied_mask[cell_indices[sampled_indices]] = True
        group_indices[sampled_indices] = 0
        return [records.take(np.flatnonzero(group_indices == index), axis=0) for index in range(OCTANT_COUNT + 1)]
