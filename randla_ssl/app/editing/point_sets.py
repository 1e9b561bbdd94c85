"""Compressed sets of points. A point is identified by its file and its index in that file."""

import base64
import threading
import zlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Self

import cachetools
import numpy as np
import pydantic

from randla_ssl.app.index.blocks import Node, compute_bounds

type Position = tuple[float, float, float]

MAX_DECODED_BYTES = 256 * 10**6


class Record(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The base class of the immutable values that are stored or received as JSON."""


class PointReference(Record, frozen=True):
    """One point.

    Attributes:
        file_id: The id of its file.
        point_index: Its index in that file.
        xyz: Its coordinates in meters.
    """

    file_id: int
    point_index: int
    xyz: Position

    @classmethod
    def list_from_node(cls, node: Node, offsets: np.ndarray) -> list[Self]:
        """Refer to the points at `offsets` (n,) in `node`."""
        point_indices = node.read_identities()["point_index"][offsets].tolist()
        pairs = zip(point_indices, node.read_points()["xyz"][offsets].tolist(), strict=True)
        return [cls(file_id=node.block.file.id, point_index=index, xyz=xyz) for index, xyz in pairs]


class PointSet(Record, frozen=True):
    """Any number of points, but at least one.

    Attributes:
        count: The number of points.
        bounds: Their minimum and maximum in meters.
        indices: For each file id, the differences between its ascending point indices, starting from 0. They are
            little-endian 32-bit integers, compressed with zlib and encoded as Base64.
    """

    count: int
    bounds: tuple[Position, Position]
    indices: dict[int, str]

    @classmethod
    def create(cls, parts: Iterable[tuple[int, np.ndarray, np.ndarray]]) -> Self:
        """Create a set from disjoint parts, each of a file id, point indices (n,) and coordinates (n, 3), n > 0."""
        index_chunks = defaultdict(list)
        corners = []
        for file_id, point_indices, xyz in parts:
            index_chunks[file_id].append(point_indices.astype("<u4"))
            corners.append(compute_bounds(xyz))
        return cls(
            count=sum(len(chunk) for chunks in index_chunks.values() for chunk in chunks),
            bounds=compute_bounds(np.concatenate(corners)).tolist(),
            indices={file_id: _encode_indices(np.concatenate(chunks)) for file_id, chunks in index_chunks.items()},
        )

    @classmethod
    def from_point(cls, point: PointReference) -> Self:
        """Create the set of one point."""
        return cls.create([(point.file_id, np.array([point.point_index]), np.array([point.xyz]))])

    def find_members(self, file_id: int, point_indices: np.ndarray) -> np.ndarray:
        """Return the positions (m,) of this set's points in `point_indices` (n,), which are ascending and not empty."""
        if file_id not in self.indices:
            return np.empty(0, np.intp)
        members = _decode_indices(self.indices[file_id])
        # The shorter array is searched for in the longer one.
        if len(members) < len(point_indices):
            positions = np.searchsorted(point_indices, members).clip(max=len(point_indices) - 1)
            return positions[point_indices[positions] == members]
        return np.flatnonzero(members.take(np.searchsorted(members, point_indices), mode="clip") == point_indices)

    def __contains__(self, point: PointReference) -> bool:
        return bool(len(self.find_members(point.file_id, np.array([point.point_index], np.uint32))))


def _encode_indices(point_indices: np.ndarray) -> str:
    point_indices.sort()
    differences = np.diff(point_indices, prepend=np.uint32(0))
    return base64.b64encode(zlib.compress(differences.data, 3)).decode()


@cachetools.cached(cachetools.LRUCache(MAX_DECODED_BYTES, lambda indices: indices.nbytes), lock=threading.Lock())
def _decode_indices(text: str) -> np.ndarray:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), "<u4").cumsum(dtype=np.uint32)
