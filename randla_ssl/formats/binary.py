"""Stream fixed-size records and byte ranges from a binary file."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from randla_ssl.formats.errors import make_stale_count_error, make_truncation_error

BLOCK_BYTES = 1 << 24
# PCL pads a file to a page boundary with zeros, and other writers append a line terminator.
PADDING_BYTES = b"\0\t\n\r\x1a "


def validate_record_count(
    path: Path, start: int, dtype: np.dtype, count: int, item_name: str = "points", *, is_last_section: bool = True
) -> None:
    """Check the record count in a header against the size of the file.

    Args:
        path: The file.
        start: The byte offset of the first record.
        dtype: The dtype of a record.
        count: The record count that the header states.
        item_name: Plural noun for the records, for messages.
        is_last_section: Whether only padding may follow the records.

    Raises:
        InputError: If the file holds fewer records or, with `is_last_section`, more.
    """
    available_bytes = max(path.stat().st_size - start, 0)
    required_bytes = count * dtype.itemsize
    if required_bytes > available_bytes:
        raise make_truncation_error(path, count, available_bytes // dtype.itemsize, item_name)
    if is_last_section:
        surplus_count = count_surplus_records(path, start + required_bytes, start + available_bytes, dtype.itemsize)
        if surplus_count:
            raise make_stale_count_error(path, count, count + surplus_count, item_name)


def count_surplus_records(path: Path, start: int, stop: int, record_size: int) -> int:
    """Return how many records fit in bytes `start` to `stop` of `path`, or 0 if those bytes are only padding."""
    if not 0 < record_size <= stop - start:
        return 0
    has_data = any(block.strip(PADDING_BYTES) for block in read_blocks(path, start, stop))
    return (stop - start) // record_size if has_data else 0


def read_records(path: Path, start: int, dtype: np.dtype, count: int, chunk_size: int) -> Iterator[np.ndarray]:
    """Read records in chunks. The file is not memory-mapped, so that resident memory stays bounded.

    Args:
        path: The file.
        start: The byte offset of the first record.
        dtype: The dtype of a record.
        count: The number of records.
        chunk_size: The maximum number of records in a chunk.

    Yields:
        Arrays of `dtype`.

    Raises:
        InputError: If the file holds fewer than `count` records.
    """
    with path.open("rb") as file:
        file.seek(start)
        for offset in range(0, count, chunk_size):
            expected_count = min(chunk_size, count - offset)
            records = np.fromfile(file, dtype, expected_count)
            if len(records) < expected_count:
                raise make_truncation_error(path, count, offset + len(records))
            yield records


def read_blocks(path: Path, start: int, stop: int) -> Iterator[bytes]:
    """Yield bytes `start` to `stop` of `path`, at most `BLOCK_BYTES` at a time."""
    with path.open("rb") as file:
        file.seek(start)
        for position in range(start, stop, BLOCK_BYTES):
            yield file.read(min(BLOCK_BYTES, stop - position))


def copy_bytes(path: Path, start: int, stop: int, output_file: BinaryIO) -> None:
    """Write bytes `start` to `stop` of `path` to `output_file`."""
    output_file.writelines(read_blocks(path, start, stop))
