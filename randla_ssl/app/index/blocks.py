"""Blocks and their nodes. A block is a column of one file's points, which is stored on disk in octree order."""

import dataclasses
from collections import Counter
from pathlib import Path

import numpy as np

from randla_ssl.app.index.octree import build_octree
from randla_ssl.formats import CloudSource

# The code of a point without a class. The page holds codes as 16-bit integers.
NO_CLASS = 65535
# What identifies a point in its file, and its class there.
IDENTITY_DTYPE = np.dtype([("point_index", "<u4"), ("code", "<u2"), ("is_usable", "?")], align=True)


@dataclasses.dataclass(eq=False)
class IndexedFile:
    """One input file.

    Attributes:
        id: Its number in the edit log.
        name: Its name, without the directory.
        source: The file.
        code_counts: The number of indexed points with each class code. It is complete once the file is indexed.
    """

    id: int
    name: str
    source: CloudSource
    code_counts: Counter[int] = dataclasses.field(default_factory=Counter)

    @property
    def has_classes(self) -> bool:
        """Whether the file has a label field whose role is certain."""
        return "label" in self.source.roles and self.source.guessed_label_column is None

    @property
    def has_las_codes(self) -> bool:
        """Whether its codes have their LAS meanings. CloudCompare and PDAL keep the field's name in other formats."""
        return bool(self.source.unlabeled_codes) or "classification" in self.source.roles.get("label", "").lower()


@dataclasses.dataclass(eq=False)
class Node:
    """A node of a block's octree. Its points are consecutive rows of the block, in the order of the file.

    Attributes:
        id: Its position in `PointIndex.nodes`.
        block: Its block.
        parent: Its parent, or None for the block's root.
        rows: Its rows in the block.
        bounds: (2, 3) minimum and maximum of its points and those of its descendants, in meters.
        spacing: The side of a cell of its sampling grid, in meters.
    """

    id: int
    block: Block
    parent: Node | None
    rows: range
    bounds: np.ndarray
    spacing: float

    def __len__(self) -> int:
        return len(self.rows)

    def read_points(self) -> np.ndarray:
        """Read the records (n,) with the field `xyz` in meters, and a field for each of the file's channels."""
        return self.block.read_points(self.rows)

    def read_identities(self) -> np.ndarray:
        """Read the records (n,) of `IDENTITY_DTYPE`."""
        return self.block.read_identities(self.rows)


class Block:
    """Some of the points of one file. Construction builds their octree, and writes them to disk.

    Args:
        file: The file.
        records: (n,) records with the fields `point` and `identity`, in the order of the file.
        path_stem: The path of the block's files, without a suffix.
        first_node_id: The id of its root. The other nodes get the following ones.
        is_preview: Whether `records` are a sample, which is displayed only until the file is indexed.

    Attributes:
        file: The file.
        nodes: The nodes, each after its parent.
        bounds: (2, 3) minimum and maximum of the points, in meters.
        point_spacing: The typical distance between neighboring points, in meters.
        code_counts: The number of points with each of the file's class codes.
        is_preview: Whether it is a sample.
    """

    def __init__(
        self, file: IndexedFile, records: np.ndarray, path_stem: Path, first_node_id: int, *, is_preview: bool = False
    ):
        octree = build_octree(records["point"]["xyz"])
        self.file = file
        self.is_preview = is_preview
        self.point_spacing = octree.point_spacing
        self.bounds = octree.nodes[0].bounds
        self.nodes: list[Node] = []
        self._point_count = 0
        for indices, parent_index, bounds, spacing in octree.nodes:
            parent = None if parent_index is None else self.nodes[parent_index]
            rows = range(self._point_count, self._point_count + len(indices))
            self.nodes.append(Node(first_node_id + len(self.nodes), self, parent, rows, bounds, spacing))
            self._point_count = rows.stop
        codes, counts = np.unique_counts(records["identity"]["code"])
        self.code_counts = Counter(dict(zip(codes.tolist(), counts.tolist(), strict=True)))

        self._point_dtype = records.dtype["point"]
        self._points_path = path_stem.with_suffix(".points")
        self._identities_path = path_stem.with_suffix(".identities")
        order = np.concatenate([node.indices for node in octree.nodes])
        # `tofile` reports a full disk without its error number.
        self._points_path.write_bytes(records["point"].take(order).view(np.uint8).data)
        self._identities_path.write_bytes(records["identity"].take(order).view(np.uint8).data)

    def __len__(self) -> int:
        return self._point_count

    def read_points(self, rows: range | None = None) -> np.ndarray:
        """Read some rows, or by default all, as `Node.read_points` does."""
        return self._read_records(self._points_path, self._point_dtype, rows)

    def read_identities(self, rows: range | None = None) -> np.ndarray:
        """Read some rows, or by default all, as `Node.read_identities` does."""
        return self._read_records(self._identities_path, IDENTITY_DTYPE, rows)

    def _read_records(self, path: Path, dtype: np.dtype, rows: range | None) -> np.ndarray:
        # Unlike the pages of a memory map, these do not stay resident.
        rows = range(len(self)) if rows is None else rows
        return np.fromfile(path, dtype, len(rows), offset=rows.start * dtype.itemsize)


def compute_overlap_mask(boxes: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return which (n,) of `boxes` (n, 2, D) touch `bounds` (2, D). Both hold a minimum and a maximum."""
    return ((boxes[:, 0] <= bounds[1]) & (boxes[:, 1] >= bounds[0])).all(axis=1)


def compute_bounds(xyz: np.ndarray, margin: float = 0.0) -> np.ndarray:
    """Return the minimum and maximum (2, D) of `xyz` (n, D), moved outward by `margin`."""
    columns = np.ascontiguousarray(xyz.T)
    return np.array([columns.min(axis=1) - margin, columns.max(axis=1) + margin])
