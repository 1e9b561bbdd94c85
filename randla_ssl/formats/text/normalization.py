"""Rewrite blocks of delimited text that Polars cannot parse into a form that it can."""

import re

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.fields import Dtypes
from randla_ssl.formats.text.dialect import Dialect, strip_non_data
from randla_ssl.formats.text.lines import Block

# The last two alternatives match NaN as programs built with Visual C++ print it.
MISSING_VALUE_PATTERN = re.compile(r"|#?n/?a|null|none|-|-?nan\(\w*\)|-?1\.#(qnan|ind)0*", re.IGNORECASE)


def has_valid_quoting(data: bytes, dialect: Dialect) -> bool:
    """Check that quotation marks only enclose complete cells within one line.

    Polars treats every quotation mark as the start of a cell that may span lines, even the one in `5" pipe`.

    Args:
        data: Complete lines.
        dialect: The table's dialect.

    Returns:
        Whether Polars splits `data` into the correct cells.
    """
    if b'"' not in data:
        return True
    delimiter = re.escape(dialect.delimiter.encode())
    cell_pattern = rb'(?:(?:"[^"\r\n]*+")++|[^"\r\n%s]*+)' % delimiter
    return re.fullmatch(rb"(?:%s[\r\n%s])*+%s" % (cell_pattern, delimiter, cell_pattern), data) is not None


def normalize_separators(data: bytes, dialect: Dialect) -> bytes:
    """Convert line terminators to LF, and remove alignment spaces and trailing delimiters.

    These are common in large files, so this function is vectorized, unlike `normalize_rows`.

    Args:
        data: Complete lines.
        dialect: The table's dialect.

    Returns:
        The same rows, possibly with additional empty lines.
    """
    data = b"\n" + data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") + b"\n"
    if dialect.is_whitespace_delimited and b'"' not in data:
        byte_values = np.frombuffer(data.replace(b"\t", b" "), np.uint8)
        redundant_space_mask = (byte_values[1:] == ord(" ")) & (byte_values[:-1] <= ord(" "))
        data = byte_values[1:][~redundant_space_mask].tobytes()
    return data.replace(dialect.delimiter.encode() + b"\n", b"\n")


def normalize_rows(block: Block, dialect: Dialect, dtypes: Dtypes, *, allow_missing: bool) -> bytes:
    """Validate a block line by line, and rewrite it with quoted cells and without comments.

    Args:
        block: The lines.
        dialect: The table's dialect.
        dtypes: The name and type of each column.
        allow_missing: Whether a numeric cell may match `MISSING_VALUE_PATTERN`.

    Returns:
        The rewritten rows.

    Raises:
        InputError: A row is invalid. The message names its line.
    """
    rows = []
    for line_offset, line in enumerate(map(strip_non_data, block.decode_lines())):
        try:
            rows.append(_normalize_row(line, dialect, dtypes, allow_missing=allow_missing))
        except InputError as error:
            raise InputError(f"{block.path}: line {block.find_first_line_number() + line_offset} {error}") from None
    return "".join(rows).encode()


def _normalize_row(line: str, dialect: Dialect, dtypes: Dtypes, *, allow_missing: bool) -> str:
    """Return the rewritten line with its terminator, or an empty string if it has no cells."""
    cells = dialect.split_line(line)
    if not cells:
        return ""
    if not has_valid_quoting(line.encode(), dialect) and has_valid_quoting(line.encode() + b'"', dialect):
        raise InputError("ends inside a quoted cell; close the quotation, or remove the line break from the cell")
    # Spreadsheets write the delimiters of trailing empty cells, so a line without them is truncated.
    if allow_missing and not dialect.is_whitespace_delimited and line.count(dialect.delimiter) >= len(dtypes) - 1:
        cells += [""] * (len(dtypes) - len(cells))
    if len(cells) != len(dtypes):
        raise InputError(f"has {len(cells)} values, but {len(dtypes)} are expected ({', '.join(dtypes)[:200]})")

    quoted_cells = []
    for cell, (column_name, dtype) in zip(cells, dtypes.items(), strict=True):
        if dtype.kind == "O":
            text = cell.replace('"', '""')
        elif allow_missing and MISSING_VALUE_PATTERN.fullmatch(cell):
            text = "nan" if cell or dialect.is_whitespace_delimited else ""
        elif dialect.parse_number(cell) is None:
            raise InputError(dialect.describe_invalid_number(cell, column_name))
        else:
            text = cell.replace("\N{MINUS SIGN}", "-")
        quoted_cells.append(f'"{text}"' if text or dialect.is_whitespace_delimited else "")
    return dialect.delimiter.join(quoted_cells) + "\n"
