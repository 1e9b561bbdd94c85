"""Detect text rows beyond the count that a header declares."""

import re
from pathlib import Path

from randla_ssl.formats.errors import make_stale_count_error
from randla_ssl.formats.text.lines import SLICE_BYTES, iterate_blocks

NUMBER_PREFIX_PATTERN = re.compile(rb"[-+]?(\.?\d|nan|inf)", re.IGNORECASE)


def validate_no_surplus_rows(path: Path, offset: int, declared_count: int, record_name: str = "points") -> None:
    """Reject rows of numbers after the last row that a header declares.

    Args:
        path: A text file.
        offset: The byte offset after that row. The search ends at a line with one integer, which starts another scan.
        declared_count: The row count in the header.
        record_name: The plural noun for the rows in the error message.

    Raises:
        InputError: There are such rows.
    """
    surplus_count = 0
    with path.open("rb") as file:
        file.seek(offset)
        blocks = iterate_blocks(file, path, SLICE_BYTES)
        lines = (line.strip() for block in blocks for line in block.data.splitlines())
        for line in lines:
            if line.isdigit():
                break
            if NUMBER_PREFIX_PATTERN.match(line):
                surplus_count += 1
    if surplus_count:
        raise make_stale_count_error(path, declared_count, declared_count + surplus_count, record_name)
