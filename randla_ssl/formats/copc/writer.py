"""Write COPC: LAZ 1.4 with one chunk for each octree node, an info VLR, and an EVLR that locates the chunks."""

import contextlib
import os
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from randla_ssl.formats.copc.octree import GRID_SIZE, Node, NodeKey, Octree, RecordFile, get_stored_coordinates
from randla_ssl.formats.edits import CloudEdits
from randla_ssl.formats.las import laz
from randla_ssl.formats.las.creation import MAX_RETURN_NUMBER
from randla_ssl.formats.las.header import (
    COPC_USER_ID,
    EVLR_HEADER,
    LASZIP_KEY,
    VLR_HEADER,
    LasHeader,
    RecordKey,
    VariableLengthRecord,
    create_vlr,
)
from randla_ssl.formats.las.laz_chunks import TABLE_OFFSET_BYTES, read_chunk_table, read_laszip_record
from randla_ssl.formats.las.points import LasPoints, PointLayout
from randla_ssl.formats.las.writer import drop_stale_records, encode_records, write_file_end, write_file_start

INFO_KEY = RecordKey(COPC_USER_ID, 1)
HIERARCHY_KEY = RecordKey(COPC_USER_ID, 1000)
# The fields are: center (3), half size, root spacing, offset and size of the root page, GPS time range (2), reserved.
INFO_PAYLOAD = struct.Struct("<5d2Q2d88x")
# The fields are: level, x, y, z, offset of the chunk, its size in bytes, its number of points.
HIERARCHY_ENTRY = struct.Struct("<4iQ2i")
# The encoder compresses the nodes of a batch in parallel.
COMPRESSION_BATCH_BYTES = 1 << 26


@dataclass
class PointStatistics:
    """The header values that depend on the points. The values in a source's header may be stale.

    Attributes:
        stored_bounds: (2, 3) minimum and maximum of the integer coordinates.
        time_range: (2,) minimum and maximum of the GPS times other than NaN.
        return_counts: (16,) number of points with each return number, starting at 0.
    """

    stored_bounds: np.ndarray = field(default_factory=lambda: np.array([[np.inf] * 3, [-np.inf] * 3]))
    time_range: np.ndarray = field(default_factory=lambda: np.array([np.inf, -np.inf]))
    return_counts: np.ndarray = field(default_factory=lambda: np.zeros(MAX_RETURN_NUMBER + 1, np.int64))

    def add_points(self, points: LasPoints) -> None:
        """Update the statistics with a non-empty chunk."""
        columns = [*get_stored_coordinates(points.records), points["gps_time"]]
        for values, value_range in zip(columns, [*self.stored_bounds.T, self.time_range], strict=True):
            values = np.ascontiguousarray(values)
            value_range[0] = np.fmin(value_range[0], np.fmin.reduce(values))
            value_range[1] = np.fmax(value_range[1], np.fmax.reduce(values))
        self.return_counts += np.bincount(points["return_number"], minlength=MAX_RETURN_NUMBER + 1)


def write_copc(edits: CloudEdits, file: BinaryIO, suffix: str) -> None:
    """Write an edited cloud as COPC. The points are reordered by octree node.

    Args:
        edits: The source and its new fields.
        file: The output file, which must be seekable and readable. Temporary files are created in its directory.
        suffix: Not used.
    """
    header, chunks = encode_records(edits, upgrade=True)
    layout = PointLayout(header)
    scales = np.array(header["scales"])
    offsets = np.array(header["offsets"])
    directory = Path(file.name).parent
    statistics = PointStatistics()
    settings = laz.create_compression_settings(layout, variable_size_chunks=True)
    # The info VLR must be the first. Its payload is written last.
    vlrs = [create_vlr(INFO_KEY, bytes(INFO_PAYLOAD.size)), create_vlr(LASZIP_KEY, settings)]
    header = replace(header, vlrs=vlrs + drop_stale_records(header.vlrs), evlrs=drop_stale_records(header.evlrs))
    write_file_start(header, file)

    with contextlib.closing(RecordFile(directory, layout.point_size)) as record_file:
        for records in chunks:
            statistics.add_points(LasPoints(records, layout))
            record_file.append_records(records)
        # A negative scale reverses the order.
        bounds = np.sort(statistics.stored_bounds * scales + offsets, axis=0)
        octree = Octree(bounds, scales, offsets, directory)
        keys = _compress_nodes(octree.iterate_nodes(record_file), file, settings)

    header["point_count"] = record_file.point_count
    header["return_counts"] = statistics.return_counts[1:].tolist()
    header["bounds"] = bounds[::-1].T.ravel().tolist()
    page = _build_hierarchy_page(keys, header, file)
    page_offset = file.seek(0, os.SEEK_END) + EVLR_HEADER.size
    page_header = EVLR_HEADER.pack(0, *HIERARCHY_KEY, len(page), b"")
    header.evlrs.insert(0, VariableLengthRecord(HIERARCHY_KEY, page_header + page))
    write_file_end(header, file)

    half_size = octree.side / 2
    center = octree.corner + half_size
    time_range = np.nan_to_num(statistics.time_range, posinf=0, neginf=0)
    file.seek(header["header_size"] + VLR_HEADER.size)
    file.write(INFO_PAYLOAD.pack(*center, half_size, octree.side / GRID_SIZE, page_offset, len(page), *time_range))


def _compress_nodes(nodes: Iterable[Node], file: BinaryIO, settings: bytes) -> list[NodeKey]:
    """Write each node as one LAZ chunk, and return the keys in the order of the chunks."""
    keys = []
    batch: list[memoryview] = []
    batch_bytes = 0
    with laz.open_compressor(file, settings) as compressor:
        for key, records in nodes:
            if batch_bytes >= COMPRESSION_BATCH_BYTES:
                compressor.compress_chunks(batch)
                batch = []
                batch_bytes = 0
            keys.append(key)
            batch.append(records.reshape(-1).data)
            batch_bytes += records.nbytes
        compressor.compress_chunks(batch)
    return keys


def _build_hierarchy_page(keys: list[NodeKey], header: LasHeader, file: BinaryIO) -> bytes:
    """Return one page with an entry for each node. lazrs reports the sizes of the chunks only in the chunk table."""
    _, vlr = read_laszip_record(header)
    chunk_offset = header["points_start"] + TABLE_OFFSET_BYTES
    entries = []
    for key, chunk in zip(keys, read_chunk_table(file, header, vlr), strict=True):
        entries.append(HIERARCHY_ENTRY.pack(*key, chunk_offset, chunk.byte_count, chunk.capacity))
        chunk_offset += chunk.byte_count
    return b"".join(entries)
