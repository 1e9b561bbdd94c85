"""Locate the header and the first data row of a text table, below any titles and comments."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from randla_ssl.errors import InputError
from randla_ssl.formats.cloud import AXES
from randla_ssl.formats.columns import COLUMNS_HINT
from randla_ssl.formats.fields import deduplicate_names, find_roles
from randla_ssl.formats.text.dialect import DIALECTS, Dialect, detect_dialect, is_comment

DIALECT_SAMPLE_SIZE = 50
MAX_TITLE_LINES = 200
WORD_CHARACTER_PATTERN = re.compile(r"\w")
CLOUDCOMPARE_HEADER_PREFIX = "//X Y Z "
# CloudCompare writes these field names without quotes, even where the delimiter is a space. Longer names come first.
MULTIWORD_NAME_PATTERN = re.compile(
    r"(?<!\S)(return number|number of (returns|neighbors)|scan direction( flag)?|scan angle( rank)?|scanner channel"
    r"|edge of flight line|flight line edge|user data|point source id|gps time|near infrared|original cloud index"
    r"|classification flags|(synthetic|key-?point|withheld|overlap) flag|scalar field( #\d+)?|coord\. [xyz]"
    r"|normal change rate|surface (variation|density)|volume density|(mean|gaussian) curvature"
    r"|c2[cm] (absolute|signed) distances)([(\[]\S*)?(?!\S)",
    re.IGNORECASE,
)

type CellsByLineIndex = dict[int, list[str]]


@dataclass(frozen=True)
class TableLayout:
    """The structure of a text table.

    Attributes:
        dialect: Its separators.
        column_names: The names in the header, or an empty list if there is no header.
        header_index: The 0-based index of the header line, or None.
        first_row_index: The 0-based index of the line at which the data rows start.
    """

    dialect: Dialect
    column_names: list[str]
    header_index: int | None
    first_row_index: int


def detect_layout(path: Path, lines: list[str], *, has_column_names: bool = False) -> TableLayout:
    """Detect the dialect, the header and the first data row.

    Args:
        path: The file, for error messages.
        lines: Its first lines.
        has_column_names: Whether the user named the columns. If so, an unrecognized header is skipped.

    Returns:
        The table's layout.

    Raises:
        InputError: There are no rows of numbers, or the line above them is an unrecognized header.
    """
    nonblank_indices = [index for index, line in enumerate(lines) if WORD_CHARACTER_PATTERN.search(line)]
    uncommented_lines = [lines[index] for index in nonblank_indices if not is_comment(lines[index])]
    sample_stride = len(uncommented_lines) // DIALECT_SAMPLE_SIZE + 1
    dialect = detect_dialect(uncommented_lines[::sample_stride])

    candidate_indices = nonblank_indices[:MAX_TITLE_LINES]
    rows = {index: dialect.split_line(lines[index]) for index in candidate_indices if not is_comment(lines[index])}
    layout = _find_header(path, lines, candidate_indices, rows, dialect)
    if layout is not None:
        return layout
    first_row_index = _find_first_row(path, rows, dialect)
    if not has_column_names:
        _validate_titles(path, lines, rows, first_row_index)
    return TableLayout(dialect, column_names=[], header_index=None, first_row_index=first_row_index)


def _find_header(
    path: Path, lines: list[str], candidate_indices: list[int], rows: CellsByLineIndex, dialect: Dialect
) -> TableLayout | None:
    """Find the last line above the data rows that names x, y and z, among the lines at `candidate_indices`."""
    point_row_widths = {index: len(cells) for index, cells in rows.items() if dialect.count_numbers(cells) >= len(AXES)}
    layout = None
    for index in candidate_indices:
        if index in point_row_widths:
            # A title may contain three numbers, as in a date, but it also contains text.
            is_all_numeric = dialect.count_numbers(rows[index]) == len(rows[index])
            if layout is not None or is_all_numeric:
                break
        header = _parse_header(lines[index], index, dialect, point_row_widths)
        if header is None:
            continue
        header_dialect, column_names = header
        if _has_unclosed_quote(lines[index], header_dialect):
            raise InputError(f"{path}: line {index + 1} ends inside a quoted name; close the quotation")
        first_row_index = next((row_index for row_index in rows if row_index > index), len(lines))
        if first_row_index in rows and _is_units_or_count_line(lines[first_row_index]):
            first_row_index += 1
        # If there is no row of coordinates, only the header indicates the delimiter.
        row_dialect = dialect if point_row_widths else header_dialect
        layout = TableLayout(row_dialect, column_names, index, first_row_index)
    return layout


def _parse_header(
    line: str, line_index: int, row_dialect: Dialect, point_row_widths: dict[int, int]
) -> tuple[Dialect, list[str]] | None:
    """Return the dialect and the column names of `line`, or None if it is not a header.

    `point_row_widths` maps the line index of each row with three or more numbers to its cell count.
    """
    row_widths = set(point_row_widths.values())
    preceding_row_widths = {width for index, width in point_row_widths.items() if index < line_index}
    # A commented header may have another delimiter than the rows.
    for dialect in (row_dialect, *DIALECTS):
        column_names = _split_column_names(line, dialect, row_widths)
        if not column_names or len(column_names) in preceding_row_widths:
            continue
        is_prose_comment = is_comment(line) and row_widths and len(column_names) not in row_widths
        if not is_prose_comment:
            return dialect, column_names
    return None


def _split_column_names(line: str, dialect: Dialect, row_widths: Collection[int]) -> list[str]:
    """Return the names in `line` if they include x, y and z, and otherwise an empty list."""
    # Remove a comment marker and a caption, as in "# columns: x y z".
    line = re.sub(r'^(\s*"?)(#+|//)(\s*\w+:\s)?', r"\1", line)
    if dialect.is_whitespace_delimited:
        # Join a unit to the preceding name, as in "x (m)".
        line = re.sub(r"(?<=\S) ([(\[])", r"\1", line)
    names = dialect.split_line(line)
    if dialect.is_whitespace_delimited and '"' not in line and len(names) not in row_widths:
        names = dialect.split_line(MULTIWORD_NAME_PATTERN.sub(r'"\g<0>"', line))
    if not find_roles(names).keys() >= set(AXES):
        return []
    return deduplicate_names(name or f"column_{number}" for number, name in enumerate(names, 1))


def _has_unclosed_quote(line: str, dialect: Dialect) -> bool:
    """Append a sentinel cell, and check whether it becomes part of the last cell."""
    return dialect.split_line(f"{line}{dialect.delimiter}sentinel")[-1] != "sentinel"


def _is_units_or_count_line(line: str) -> bool:
    """Check whether the line below a header is a row of units, or the point count that CloudCompare writes."""
    return line.strip().isdecimal() or not re.search(r"\d|nan", line, re.IGNORECASE)


def _find_first_row(path: Path, rows: CellsByLineIndex, dialect: Dialect) -> int:
    """Return the line index of the first data row of a table without a header."""
    for index, cells in rows.items():
        # Two numbers suffice in a short row, so that a malformed first row is reported and not skipped as a title.
        min_number_count = 2 if len(cells) <= 4 else 3
        if dialect.count_numbers(cells) >= min_number_count:
            return index
    raise InputError(
        f"{path}: has no header with x, y and z, and no rows of numbers separated by commas, semicolons, tabs or "
        "spaces. Numbers may have no unit and no thousands separator"
    )


def _validate_titles(path: Path, lines: list[str], rows: CellsByLineIndex, first_row_index: int) -> None:
    """Reject an unrecognized header above the data rows, because inferred column roles could contradict it."""
    column_count = len(rows[first_row_index])
    for line_number, line in enumerate(lines[:first_row_index], 1):
        if line.startswith(CLOUDCOMPARE_HEADER_PREFIX):
            raise InputError(
                f"{path}: the names on line {line_number} do not match the {column_count} columns, probably because "
                f"a name has spaces. {COLUMNS_HINT}"
            )
    for index, cells in reversed(rows.items()):
        if index < first_row_index and len(cells) == column_count:
            raise InputError(
                f"{path}: line {index + 1} ({', '.join(cells)[:80]}) is neither numbers nor a header that names x, y "
                "and z. Rename its columns (for a point cloud, --columns does that), or start it with # if it is a "
                "title"
            )
