"""Parse and validate the chunk structure of a LAZ file, which the decoder assumes to be correct."""

import bisect
import os
import struct
from typing import BinaryIO, NamedTuple

import lazrs

from randla_ssl.errors import InputError
from randla_ssl.formats.errors import make_stale_count_error, make_truncation_error
from randla_ssl.formats.las.header import LASZIP_KEY, LasHeader
from randla_ssl.formats.las.laz_isolation import suppress_panic_output, validate_decodable

# The ID of the compressor that does not split the points into chunks.
POINTWISE_COMPRESSOR = 1
# The point data starts with the byte offset of the chunk table, as a signed integer of this size.
TABLE_OFFSET_BYTES = 8
# The encoder writes this many bytes even if it has encoded no point.
EMPTY_STREAM_BYTES = 4
# The number of layers by LASzip item type: point, color, color with infrared, and wave packet.
ITEM_LAYER_COUNTS = {10: 9, 11: 1, 12: 2, 13: 1}
# This item type has one layer for each byte.
EXTRA_BYTES_ITEM_TYPE = 14
# The parallel decoder allocates the full capacity of a chunk, even if the file has fewer points.
MAX_PARALLEL_CHUNK_BYTES = 1 << 28


class ChunkEntry(NamedTuple):
    """An entry of the chunk table.

    Attributes:
        capacity: The maximum number of points in the chunk. It is exact if the file uses variable-size chunks.
        byte_count: The compressed size of the chunk.
    """

    capacity: int
    byte_count: int


def read_laszip_record(header: LasHeader) -> tuple[bytes, lazrs.LazVlr]:
    """Read the VLR that holds the compression settings.

    Args:
        header: The header of a LAZ file.

    Returns:
        The payload of the record, and its parsed form.

    Raises:
        InputError: If the record is missing or contradicts the header.
    """
    payloads = header.read_payloads(LASZIP_KEY)
    if not payloads:
        raise InputError(f"{header.path}: is damaged: its points are compressed, but it has no LASzip record")
    vlr = lazrs.LazVlr(payloads[0])
    if vlr.item_size() != header["point_size"]:
        raise InputError(
            f"{header.path}: is damaged: the point size is {header['point_size']} bytes in its header, "
            f"but {vlr.item_size()} in its LASzip record"
        )
    return payloads[0], vlr


def is_unchunked(settings: bytes) -> bool:
    """Return whether the LASzip payload `settings` selects the compressor that has no chunks."""
    return int.from_bytes(settings[:2], "little") == POINTWISE_COMPRESSOR


def read_chunk_table(file: BinaryIO, header: LasHeader, vlr: lazrs.LazVlr) -> list[ChunkEntry]:
    """Read the chunk table after checking its size, because lazrs aborts the process if an allocation fails.

    Args:
        file: The open LAZ file.
        header: Its header.
        vlr: Its parsed LASzip record.

    Returns:
        One entry for each chunk.

    Raises:
        InputError: If the table is missing or inconsistent with the file.
    """
    error = InputError(f"{header.path}: is truncated or damaged: its LAZ chunk table is missing or invalid")
    file_size = file.seek(0, os.SEEK_END)
    points_start = header["points_start"]
    table_start = _read_table_offset(file, points_start)
    if table_start == -1:  # A writer that cannot seek appends the offset to the file.
        table_start = _read_table_offset(file, file_size - TABLE_OFFSET_BYTES)
    if not points_start + TABLE_OFFSET_BYTES <= table_start <= file_size - TABLE_OFFSET_BYTES:
        raise error
    data_size = table_start - points_start
    file.seek(table_start)
    _, chunk_count = struct.unpack("<II", file.read(8))
    if not min(header.point_count, 1) <= chunk_count <= data_size // vlr.item_size() + 1:
        raise error
    file.seek(points_start)
    table = [ChunkEntry(*entry) for entry in lazrs.read_chunk_table(file, vlr)]
    if sum(entry.byte_count for entry in table) > data_size:
        raise error
    return table


def validate_point_count(file: BinaryIO, header: LasHeader) -> None:
    """Check the chunk structure of a LAZ file against the point count in its header.

    Args:
        file: The open LAZ file.
        header: Its header.

    Raises:
        InputError: If the file is corrupt, or holds fewer or more points.
    """
    stated_count = header.point_count
    if not stated_count and header.path.stat().st_size < header["points_start"] + header["point_size"]:
        return
    with suppress_panic_output():
        settings, vlr = read_laszip_record(header)
        if is_unchunked(settings):
            return
        table = read_chunk_table(file, header, vlr)
        total_capacity = sum(entry.capacity for entry in table)
        if stated_count > total_capacity:
            raise make_truncation_error(header.path, stated_count, total_capacity)
        layer_count = _count_layers(settings)
        if layer_count:
            actual_count = _count_layered_points(file, header, layer_count, table)
        elif vlr.uses_variable_size_chunks():
            actual_count = total_capacity
        else:
            _validate_last_chunk(file, header, settings, table)
            return
    if actual_count < stated_count:
        raise make_truncation_error(header.path, stated_count, actual_count)
    if actual_count > stated_count:
        raise make_stale_count_error(header.path, stated_count, actual_count)


def _read_table_offset(file: BinaryIO, position: int) -> int:
    file.seek(position)
    return int.from_bytes(file.read(TABLE_OFFSET_BYTES), "little", signed=True)


def _count_layers(settings: bytes) -> int:
    """Return the number of layers in each chunk, which is 0 for point formats 0 to 5."""
    item_count = int.from_bytes(settings[32:34], "little")
    items = struct.iter_unpack("<HHH", settings[34 : 34 + 6 * item_count])
    return sum(
        item_size if item_type == EXTRA_BYTES_ITEM_TYPE else ITEM_LAYER_COUNTS.get(item_type, 0)
        for item_type, item_size, _ in items
    )


def _count_layered_points(file: BinaryIO, header: LasHeader, layer_count: int, table: list[ChunkEntry]) -> int:
    """Sum the point counts of the chunks, and validate their layer sizes, which lazrs allocates without a check."""
    # From point format 6, a chunk starts with one raw point, the point count, and the size of each layer.
    chunk_header = struct.Struct(f"<{header['point_size']}x{1 + layer_count}I")
    chunk_start = header["points_start"] + TABLE_OFFSET_BYTES
    total_count = 0
    for entry in table:
        if entry.capacity and entry.byte_count > header["point_size"]:
            file.seek(chunk_start)
            point_count, *layer_sizes = chunk_header.unpack(file.read(chunk_header.size))
            if chunk_header.size + sum(layer_sizes) > entry.byte_count or point_count > entry.capacity:
                raise InputError(
                    f"{header.path}: is damaged: the chunk at byte {chunk_start:,} declares more data than it holds"
                )
            total_count += point_count
        chunk_start += entry.byte_count
    return total_count


def _validate_last_chunk(file: BinaryIO, header: LasHeader, settings: bytes, table: list[ChunkEntry]) -> None:
    """Detect surplus points in point formats 0 to 5, in which the last chunk does not state its point count."""
    point_size = header["point_size"]
    table = [entry for entry in table if entry.byte_count > point_size]
    if not table:
        return
    capacity, byte_count = table[-1]
    preceding_count = capacity * (len(table) - 1)
    expected_count = header.point_count - preceding_count
    if expected_count >= capacity or expected_count * point_size > MAX_PARALLEL_CHUNK_BYTES:
        return
    chunk_start = header["points_start"] + TABLE_OFFSET_BYTES + sum(entry.byte_count for entry in table[:-1])
    validate_decodable(header, chunk_start)
    file.seek(chunk_start)
    chunk = file.read(byte_count)

    def can_decode(point_count: int, data: bytes) -> bool:
        buffer = bytearray(point_count * point_size)
        try:
            lazrs.decompress_points_with_chunk_table(data, settings, buffer, [(point_count, len(data))])
        except lazrs.LazrsError:
            return False
        return True

    # The first point is stored uncompressed.
    if expected_count == 1 and byte_count <= point_size + EMPTY_STREAM_BYTES:
        return
    # The decoder consumes a chunk exactly, so the count is correct if decoding fails without the last byte.
    if expected_count > 0 and not can_decode(expected_count, chunk[:-1]):
        return
    candidate_counts = range(1, min(capacity, MAX_PARALLEL_CHUNK_BYTES // point_size) + 1)
    decodable_count = bisect.bisect_left(candidate_counts, x=True, key=lambda count: not can_decode(count, chunk))
    raise make_stale_count_error(header.path, header.point_count, preceding_count + decodable_count, is_exact=False)
