"""Compress and decompress LAS point records."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import lazrs

from randla_ssl.formats.las.header import LasHeader
from randla_ssl.formats.las.laz_chunks import (
    MAX_PARALLEL_CHUNK_BYTES,
    TABLE_OFFSET_BYTES,
    ChunkEntry,
    is_unchunked,
    read_chunk_table,
    read_laszip_record,
)
from randla_ssl.formats.las.laz_isolation import suppress_panic_output, validate_chunk_decodable, validate_decodable
from randla_ssl.formats.las.points import PointLayout

# Each thread processes one LAZ chunk, and a chunk nearly always has 50,000 points.
PARALLEL_BATCH_SIZE = 50_000 * min(2 * (os.cpu_count() or 1), 32)

_check_lock = threading.Lock()


@dataclasses.dataclass
class CrashCheck:
    """Checks that decoding a file cannot crash this process, and remembers how far it has got.

    Attributes:
        header: The header of the file.
        point_count: The number of leading points that are known to be safe.
        chunk_count: The number of chunks that hold them.
        byte_count: The size of those chunks.
    """

    header: LasHeader
    point_count: int = 0
    chunk_count: int = 0
    byte_count: int = 0

    def validate_file(self) -> None:
        """Check all points at once."""
        if self.point_count < self.header.point_count:
            validate_decodable(self.header)
            self.point_count = self.header.point_count

    def validate_chunks(self, table: Sequence[ChunkEntry], stop: int) -> None:
        """Check the chunks that hold the points before the index `stop`, so that a large file starts at once."""
        with _check_lock:
            while self.point_count < stop and self.chunk_count < len(table):
                capacity, byte_count = table[self.chunk_count]
                start = self.header["points_start"] + TABLE_OFFSET_BYTES + self.byte_count
                point_count = min(capacity, self.header.point_count - self.point_count)
                validate_chunk_decodable(self.header, start, byte_count, point_count)
                self.point_count += point_count
                self.chunk_count += 1
                self.byte_count += byte_count


def create_decompressor(file: BinaryIO, header: LasHeader, crash_check: CrashCheck) -> Callable[[memoryview], None]:
    """Create a sequential decoder for the points of a LAZ file.

    Args:
        file: The open file, which must have passed `validate_point_count`.
        header: Its header.
        crash_check: The check of that file.

    Returns:
        A function that fills a buffer with the next point records.
    """
    settings, vlr = read_laszip_record(header)
    if is_unchunked(settings):
        import laszip  # lazrs cannot read this compressor, which LASzip used before version 2.

        crash_check.validate_file()
        file.seek(0)
        return laszip.LasUnZipper(file).decompress_into

    table = read_chunk_table(file, header, vlr)
    max_capacity = max(entry.capacity for entry in table)
    is_parallel = max_capacity * vlr.item_size() <= MAX_PARALLEL_CHUNK_BYTES
    if not is_parallel:
        # Only the parallel decoder never reads beyond the end of a chunk.
        crash_check.validate_file()
    decoder_class = lazrs.ParLasZipDecompressor if is_parallel else lazrs.LasZipDecompressor
    file.seek(header["points_start"])
    with suppress_panic_output():
        decoder = decoder_class(file, settings)
    decoded_count = 0

    def decompress_records(buffer: memoryview) -> None:
        nonlocal decoded_count
        decoded_count += buffer.nbytes // vlr.item_size()
        crash_check.validate_chunks(table, decoded_count)
        with suppress_panic_output():
            decoder.decompress_many(buffer)

    return decompress_records


def create_compression_settings(layout: PointLayout, *, variable_size_chunks: bool = False) -> bytes:
    """Return the payload of the LASzip VLR for records of `layout`. By default, a chunk has 50,000 points."""
    extra_byte_count = layout.point_size - layout.point_format.size
    vlr = lazrs.LazVlr.new_for_compression(layout.point_format.id, extra_byte_count, variable_size_chunks)
    return vlr.record_data()


@contextlib.contextmanager
def open_compressor(file: BinaryIO, settings: bytes) -> Iterator[lazrs.ParLasZipCompressor]:
    """Open a LAZ encoder, and write the chunk table when the block ends.

    Args:
        file: The output file, positioned at the start of the point data.
        settings: The result of `create_compression_settings`.

    Yields:
        The encoder. `compress_many` takes a buffer of point records, and `compress_chunks` a list of such buffers,
        each of which becomes one chunk of variable size.

    Raises:
        OSError: If the encoder cannot write.
    """
    try:
        encoder = lazrs.ParLasZipCompressor(file, lazrs.LazVlr(settings))
        yield encoder
        encoder.done()
    except lazrs.LazrsError as error:
        raise OSError(f"the disk may be full ({error})") from error
