"""Read files of any size and point order into blocks, in bounded memory."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from randla_ssl.app.index.blocks import (
    IDENTITY_DTYPE,
    NO_CLASS,
    Block,
    IndexedFile,
    Node,
    compute_bounds,
    compute_overlap_mask,
)
from randla_ssl.errors import InputError
from randla_ssl.formats import Cloud
from randla_ssl.formats.cloud import CHANNELS, compute_finite_mask

# A file with more points is split into columns of about equal counts, none larger than this.
MAX_BLOCK_POINTS = 600_000
# The number of points that stand for such a file while it is read.
PREVIEW_POINT_COUNT = 400_000
INTENSITY_PERCENTILES = (1, 99)


class PointIndex:
    """The blocks of all files. One thread adds to it while others read it, so its lists only grow.

    Args:
        files: The files.
        directory: An empty directory for the blocks.
        on_progress: Called after each step with the fraction of the work that is done.

    Attributes:
        files: The files.
        blocks: The blocks so far, without the previews.
        nodes: The nodes of all blocks and previews so far, by id.
        previewed_file: The file whose previews are to be displayed, if there is one.
        intensity_range: The intensities that are displayed as black and as white.
    """

    def __init__(self, files: Sequence[IndexedFile], directory: Path, on_progress: Callable[[float], None]):
        self.files = files
        self.blocks: list[Block] = []
        self.nodes: list[Node] = []
        self.previewed_file: IndexedFile | None = None
        self.intensity_range = (0.0, 0.0)
        self._directory = directory
        self._on_progress = on_progress
        self._total_count = sum(file.source.count for file in files)
        self._finished_count = 0.0
        self._node_bounds = np.empty((0, 2, 3))

    def add_file(self, file: IndexedFile) -> str:
        """Read one of `files` into blocks. Points that are not finite, and missed rays, are left out.

        Args:
            file: The file.

        Returns:
            A hash of its coordinates in their order, which a new classification of the file does not change.

        Raises:
            InputError: The file cannot be read, or has a class code that the page cannot hold.
        """
        hasher = hashlib.sha256()
        chunks = self._iterate_records(file, hasher.update)
        if file.source.count <= MAX_BLOCK_POINTS:
            for records in chunks:
                self._add_block(file, records)
            self._record_progress(file.source.count)
        else:
            self._add_large_file(file, chunks)
        return hasher.hexdigest()[:32]

    def find_nodes(self, bounds: np.ndarray | None = None) -> list[Node]:
        """Return the nodes with points, without the previews. With `bounds` (2, 3), only those that touch it."""
        nodes = self.nodes
        if bounds is not None:
            nodes = [nodes[index] for index in np.flatnonzero(compute_overlap_mask(self._node_bounds, bounds))]
        return [node for node in nodes if len(node) and not node.block.is_preview]

    def locate_point(
        self, file_id: int, point_index: int, xyz: Sequence[float], max_distance: float = 0.0
    ) -> tuple[Node, int] | None:
        """Return the node and the offset of a point within `max_distance` of `xyz`, or None if it is not indexed."""
        for node in self.find_nodes(compute_bounds(np.array([xyz]), max_distance)):
            if node.block.file.id == file_id:
                (offsets,) = np.nonzero(node.read_identities()["point_index"] == point_index)
                if len(offsets):
                    return node, int(offsets[0])
        return None

    def _add_large_file(self, file: IndexedFile, chunks: Iterator[np.ndarray]) -> None:
        """Spool the file while previewing it, sort the spooled points into columns, and make each column a block."""
        step_weight = 1 / 3
        stride = math.ceil(file.source.count / PREVIEW_POINT_COUNT)
        rng = np.random.default_rng(0)
        self.previewed_file = file
        spool_paths: list[Path] = []
        samples = []
        for records in chunks:
            spool_paths.append(self._directory / f"{len(spool_paths)}.spool")
            spool_paths[-1].write_bytes(records.view(np.uint8).data)
            sample = records[np.sort(rng.choice(len(records), math.ceil(len(records) / stride), replace=False))]
            samples.append(sample["point"]["xyz"][:, :2].copy())
            self._add_block(file, sample, is_preview=True)
            self._record_progress(step_weight * len(records))
            dtype = records.dtype
        if samples:
            sample_xy = np.concatenate(samples)
            partition = _ColumnPartition(sample_xy, math.ceil(stride * len(sample_xy) / MAX_BLOCK_POINTS))
            column_paths = [self._directory / f"{index}.column" for index in range(partition.column_count)]
            for spool_path in spool_paths:
                records = np.fromfile(spool_path, dtype)
                spool_path.unlink()
                for column_index, indices in partition.group_points(records["point"]["xyz"]):
                    with column_paths[column_index].open("ab") as column_file:
                        column_file.write(records.take(indices).view(np.uint8).data)
                self._record_progress(step_weight * len(records))
            for column_path in filter(Path.exists, column_paths):
                records = np.fromfile(column_path, dtype)
                column_path.unlink()
                self._add_block(file, records)
                self._record_progress(step_weight * len(records))
        self.previewed_file = None

    def _add_block(self, file: IndexedFile, records: np.ndarray, *, is_preview: bool = False) -> None:
        block = Block(file, records, self._directory / str(len(self.nodes)), len(self.nodes), is_preview=is_preview)
        if "intensity" in file.source.roles and self.intensity_range[0] == self.intensity_range[1]:
            low, high = np.percentile(records["point"]["intensity"], INTENSITY_PERCENTILES)
            self.intensity_range = (float(low), float(high))
        self.nodes.extend(block.nodes)
        self._node_bounds = np.concatenate([self._node_bounds, [node.bounds for node in block.nodes]])
        if not is_preview:
            file.code_counts += block.code_counts
            self.blocks.append(block)

    def _record_progress(self, point_count: float) -> None:
        self._finished_count += point_count
        self._on_progress(self._finished_count / self._total_count)

    def _iterate_records(self, file: IndexedFile, add_to_hash: Callable[[memoryview], None]) -> Iterator[np.ndarray]:
        """Yield the argument `records` of `Block` for each chunk of the file that has a point to display."""
        source = file.source
        source.validate_projected()
        channel_names = [name for name in CHANNELS if name in source.roles]
        point_dtype = np.dtype([("xyz", "<f8", 3), *((name, "<f4") for name in channel_names)])
        for offset, cloud in source.iterate_indexed_chunks(MAX_BLOCK_POINTS):
            add_to_hash(cloud.xyz.data)
            records = np.zeros(len(cloud), [("point", point_dtype), ("identity", IDENTITY_DTYPE)])
            records["point"]["xyz"] = cloud.xyz * source.meters_per_unit
            for name in channel_names:
                records["point"][name] = cloud.channels[name]
            records["identity"]["point_index"] = np.arange(offset, offset + len(cloud))
            records["identity"]["code"] = _convert_codes(file, cloud)
            records["identity"]["is_usable"] = cloud.usable
            valid_mask = compute_finite_mask(cloud.xyz)
            valid_mask[source.find_placeholder_indices(cloud.xyz)] = False
            if valid_mask.any():
                yield records if valid_mask.all() else records[valid_mask]


class _ColumnPartition:
    """A k-d tree in the horizontal plane, whose `column_count` leaves hold equal parts of a sample (n, 2)."""

    def __init__(self, sample_xy: np.ndarray, column_count: int, first_index: int = 0):
        self.column_count = column_count
        self._first_index = first_index
        if column_count == 1:
            return
        lower_count = column_count // 2
        self._axis = int(np.ptp(np.percentile(sample_xy, [2, 98], axis=0), axis=0).argmax())
        sample_xy = sample_xy[np.argsort(sample_xy[:, self._axis], kind="stable")]
        middle = len(sample_xy) * lower_count // column_count
        self._threshold = sample_xy[middle, self._axis]
        self._lower = _ColumnPartition(sample_xy[:middle], lower_count, first_index)
        self._upper = _ColumnPartition(sample_xy[middle:], column_count - lower_count, first_index + lower_count)

    def group_points(self, xyz: np.ndarray, indices: np.ndarray | None = None) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the index of each column that holds some of `xyz[indices]`, with those indices in ascending order."""
        indices = np.arange(len(xyz)) if indices is None else indices
        if not len(indices):
            return
        if self.column_count == 1:
            yield self._first_index, indices
            return
        lower_mask = xyz[indices, self._axis] < self._threshold
        yield from self._lower.group_points(xyz, indices[lower_mask])
        yield from self._upper.group_points(xyz, indices[~lower_mask])


def _convert_codes(file: IndexedFile, cloud: Cloud) -> np.ndarray | int:
    """Return the class codes (n,) of `cloud`, with `NO_CLASS` for a point that has none."""
    if cloud.labels is None or not file.has_classes:
        return NO_CLASS
    if cloud.labels.max() >= NO_CLASS:
        raise InputError(
            f"{file.source.name}: '{file.source.roles['label']}' has the value {cloud.labels.max()}, but the page "
            f"takes class codes up to {NO_CLASS - 1}; name another field with --label-field"
        )
    return np.where(cloud.labels < 0, NO_CLASS, cloud.labels)
