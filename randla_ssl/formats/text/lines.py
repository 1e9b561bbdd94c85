"""Read a text file in blocks of complete lines, and decode them."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.errors import make_truncation_error, make_wrong_format_error

BLOCK_BYTES = 1 << 23
# The size of a slice that fits the CPU cache.
SLICE_BYTES = 1 << 16
MAX_LINE_BYTES = 1 << 20
MAX_HEADER_LINES = 10_000
ESTIMATED_LINE_BYTES = 128
# Text formats that are not tables.
NON_TABLE_SIGNATURES = (b"ply", b"# .PCD", b"version https://git-lfs")


@dataclass(frozen=True)
class Block:
    """Consecutive complete lines of a file.

    Attributes:
        path: The file.
        start: The byte offset of the first line in the file.
        data: The lines, with their terminators.
    """

    path: Path
    start: int
    data: bytes

    def decode_lines(self) -> list[str]:
        """Decode the block as UTF-8 with an optional byte-order mark.

        Returns:
            The lines without their terminators, which may be CR, LF or CRLF.

        Raises:
            InputError: The block has another encoding. The message names the line.
        """
        try:
            text = self.data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line_offset = len(error.object[: error.start + 1].splitlines()) - 1
            line_number = self.find_first_line_number() + line_offset
            raise InputError(f"{self.path}: line {line_number} is not UTF-8 text; save the file as UTF-8") from error
        return [line.rstrip("\r\n") for line in io.StringIO(text, newline="")]

    def find_first_line_number(self) -> int:
        """Count the lines before the block. Only error messages need this, so it is not tracked while reading.

        Returns:
            The 1-based number of the block's first line in the file.
        """
        line_number = 1
        with self.path.open("rb") as file:
            for block in iterate_blocks(file, self.path):
                if block.start >= self.start:
                    break
                line_number += len(block.data[: self.start - block.start].splitlines())
        return line_number


def validate_text_prefix(path: Path, prefix: bytes, format_description: str = "a text table") -> None:
    """Reject a file that is binary, or that starts with the signature of another format.

    Args:
        path: The file, for error messages.
        prefix: Its first bytes.
        format_description: The expected format, for error messages.

    Raises:
        InputError: `prefix` contains a NUL byte or starts with one of `NON_TABLE_SIGNATURES`.
    """
    if b"\0" in prefix:
        raise make_wrong_format_error(path, f"{format_description} saved as UTF-8, because it has NUL bytes")
    if prefix.startswith(NON_TABLE_SIGNATURES):
        raise make_wrong_format_error(path, format_description)


def iterate_header_lines(file: BinaryIO, path: Path) -> Iterator[bytes]:
    """Read lines one at a time. The caller stops iterating at the end of its header.

    Args:
        file: The open file. After each line, it is positioned at the start of the next.
        path: Its path, for error messages.

    Yields:
        Each line, with its terminator.

    Raises:
        InputError: The file ends, or exceeds `MAX_LINE_BYTES` or `MAX_HEADER_LINES`.
    """
    for _ in range(MAX_HEADER_LINES):
        start = file.tell()
        data = file.readline(MAX_LINE_BYTES + 1)
        if not data:
            raise InputError(f"{path}: is truncated: it ends inside its header")
        # Unlike `readline`, `splitlines` also splits at a CR without an LF.
        line = data.splitlines(keepends=True)[0]
        if len(line) > MAX_LINE_BYTES:
            raise _make_line_length_error(path)
        file.seek(start + len(line))
        yield line
    raise InputError(f"{path}: has a header of over {MAX_HEADER_LINES:,} lines, which is the limit")


def iterate_blocks(file: BinaryIO, path: Path, block_bytes: int = BLOCK_BYTES) -> Iterator[Block]:
    """Read from the current position to the end of a file.

    Args:
        file: The open file.
        path: Its path.
        block_bytes: The size of a block before it is extended to the end of its last line.

    Yields:
        Consecutive blocks.

    Raises:
        InputError: A line exceeds `MAX_LINE_BYTES`.
    """
    while True:
        start = file.tell()
        file.seek(start + block_bytes)
        line_remainder = file.readline(MAX_LINE_BYTES + 1)
        if len(line_remainder) > MAX_LINE_BYTES:
            # Excel for Mac can terminate lines with a CR, which `readline` ignores.
            if b"\r" not in line_remainder:
                raise _make_line_length_error(path)
            line_remainder = line_remainder[: line_remainder.index(b"\r") + 1]
        file.seek(start)
        data = file.read(block_bytes + len(line_remainder))
        if not data:
            return
        yield Block(path, start, data)


def iterate_counted_blocks(file: BinaryIO, path: Path, line_count: int, record_name: str = "points") -> Iterator[Block]:
    """Read a given number of non-empty lines.

    Args:
        file: The open file. After the last block, it is positioned at the start of the next line.
        path: Its path.
        line_count: The number of non-empty lines to read.
        record_name: The plural noun for the lines in error messages.

    Yields:
        Consecutive blocks.

    Raises:
        InputError: The file has fewer lines.
    """
    remaining_count = line_count
    # The smaller size avoids reading `BLOCK_BYTES` for each scan of a file with many small scans.
    blocks = iterate_blocks(file, path, min(BLOCK_BYTES, ESTIMATED_LINE_BYTES * line_count))
    while remaining_count:
        block = next(blocks, None)
        if block is None:
            raise make_truncation_error(path, line_count, line_count - remaining_count, record_name)
        block_line_count = _count_nonempty_lines(block.data)
        if block_line_count >= remaining_count:
            block = _truncate_block(block, remaining_count)
            file.seek(block.start + len(block.data))
        remaining_count -= min(remaining_count, block_line_count)
        yield block


def _make_line_length_error(path: Path) -> InputError:
    return InputError(f"{path}: has a line of over {MAX_LINE_BYTES:,} bytes, which is the limit")


def _truncate_block(block: Block, line_count: int) -> Block:
    """Keep the first `line_count` non-empty lines of `block`."""
    line_end_offsets = np.flatnonzero(_compute_line_end_mask(block.data))
    terminator_offset = int(line_end_offsets[line_count - 1]) + 1
    terminator_length = 2 if block.data.startswith(b"\r\n", terminator_offset) else 1
    return Block(block.path, block.start, block.data[: terminator_offset + terminator_length])


def _compute_line_end_mask(data: bytes) -> np.ndarray:
    """Return a (len(data),) mask that is True at the last byte of each non-empty line, before its terminator."""
    byte_values = np.frombuffer(data, np.uint8)
    content_mask = byte_values != ord("\n")
    if b"\r" in data:
        content_mask &= byte_values != ord("\r")
    line_end_mask = np.empty_like(content_mask)
    np.greater(content_mask[:-1], content_mask[1:], out=line_end_mask[:-1])
    line_end_mask[-1] = content_mask[-1]
    return line_end_mask


def _count_nonempty_lines(data: bytes) -> int:
    line_count = 0
    for start in range(0, len(data), SLICE_BYTES):
        # One byte of lookahead determines whether the slice's last byte ends a line.
        line_end_mask = _compute_line_end_mask(data[start : start + SLICE_BYTES + 1])
        line_count += int(np.count_nonzero(line_end_mask[:SLICE_BYTES]))
    return line_count
