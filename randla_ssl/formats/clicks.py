"""Read and write clicks files, which are text tables of labeled positions."""

import csv
import logging
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.class_names import normalize_class_name
from randla_ssl.formats.cloud import AXES
from randla_ssl.formats.errors import wrap_read_errors, write_output_atomically
from randla_ssl.formats.fields import ALIASES, find_roles, normalize_field_name
from randla_ssl.formats.input_files import validate_file
from randla_ssl.formats.text.dialect import SPREADSHEET_ERROR_PATTERN, Dialect, strip_non_data
from randla_ssl.formats.text.lines import Block, validate_text_prefix
from randla_ssl.formats.text.table import TableLayout, detect_layout

logger = logging.getLogger(__name__)

MAX_FILE_BYTES = 1 << 26
# In order of preference. Viewers export a picked point's existing `classification`, so it follows the names of
# columns that the user added.
LABEL_COLUMN_NAMES = (
    *(name for name in ALIASES["label"] if name != "classification"),
    *("classname", "labelname", "classification", "code", "name", "type"),
)
# Labels that a spreadsheet does not convert: an integer, text that starts with a letter and is no boolean, or nothing.
SPREADSHEET_SAFE_PATTERN = re.compile(r"0|-?[1-9]\d{0,9}|(?!(true|false)$)[^\W\d_].*|", re.IGNORECASE | re.DOTALL)
# Rounding to nanometers removes the floating-point error of a LAS file's scaled integers.
COORDINATE_DECIMALS = 9


@dataclass(frozen=True, eq=False)
class Clicks:
    """The n labeled positions of a clicks file.

    Attributes:
        xyz: (n, 3) float64 coordinates.
        labels: The class name or class code of each click. All spellings of a name are replaced by the first.
        line_numbers: The 1-based line number of each click.
    """

    xyz: np.ndarray
    labels: list[str]
    line_numbers: list[int]

    def __len__(self) -> int:
        return len(self.labels)


class _Row(NamedTuple):
    line_number: int
    cells: list[str]


def read_clicks(path: str | os.PathLike, column: str | None = None) -> Clicks:
    """Read a table with the columns x, y, z and label, or a point picking list from CloudCompare.

    Rows without a label are skipped with a warning.

    Args:
        path: The file.
        column: The name of the label column, if it is not one of `LABEL_COLUMN_NAMES`.

    Returns:
        The clicks, in file order.

    Raises:
        InputError: The file cannot be read, has no labeled row, or has an invalid row.
    """
    path = Path(path)
    layout, rows = _read_table(path)
    column_names = layout.column_names or _infer_column_names(path, rows, layout.dialect)
    roles = find_roles(column_names)
    axis_indices = {axis: column_names.index(roles[axis]) for axis in AXES}
    label_index = column_names.index(_find_label_column(path, column_names, column))

    positions = []
    labels = []
    line_numbers = []
    unlabeled_line_numbers = []
    for row in rows:
        location = f"{path}: line {row.line_number}"
        cells = _align_cells(location, row.cells, len(column_names), label_index, layout.dialect)
        position = [
            _parse_coordinate(location, cells[index], axis, layout.dialect) for axis, index in axis_indices.items()
        ]
        label_cell = cells[label_index]
        if SPREADSHEET_ERROR_PATTERN.fullmatch(label_cell):
            raise InputError(f"{location} has the spreadsheet error {label_cell} for its label")
        if label_cell:
            positions.append(position)
            labels.append(_unescape_label(label_cell))
            line_numbers.append(row.line_number)
        else:
            unlabeled_line_numbers.append(row.line_number)
    if not labels:
        raise InputError(f"{path}: its column '{column_names[label_index]}' is empty")
    if unlabeled_line_numbers:
        logger.warning(
            "%s: skipped %d rows with no label, the first on line %d",
            path,
            len(unlabeled_line_numbers),
            unlabeled_line_numbers[0],
        )
    return Clicks(np.array(positions), _unify_spellings(labels), line_numbers)


def write_clicks(
    path: str | os.PathLike, xyz: np.ndarray, labels: Sequence[object] | np.ndarray, column: str = "label"
) -> None:
    """Write a clicks file as CSV, atomically.

    Args:
        path: The output file. An existing file is replaced.
        xyz: (n, 3) coordinates.
        labels: The n class names or class codes.
        column: The name of the label column.

    Raises:
        InputError: The file cannot be written.
    """
    label_cells = [_escape_label(str(label)) for label in labels]
    # Excel needs a byte-order mark to read non-ASCII text. Some other programs treat one as data.
    encoding = "utf-8" if all(map(str.isascii, label_cells)) else "utf-8-sig"
    with (
        write_output_atomically(Path(path)) as temporary_path,
        temporary_path.open("w", encoding=encoding, newline="") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*AXES, column])
        for position, label_cell in zip(xyz, label_cells, strict=True):
            coordinates = [round(float(value), COORDINATE_DECIMALS) for value in position]
            writer.writerow([*coordinates, label_cell])


def _escape_label(label: str) -> str:
    """Prefix an apostrophe to a label that a spreadsheet would convert to a formula, a date or a number."""
    return label if SPREADSHEET_SAFE_PATTERN.fullmatch(label) else f"'{label}"


def _unescape_label(cell: str) -> str:
    """Invert `_escape_label`, and remove the zero decimals that a spreadsheet appends to a class code."""
    if cell.startswith("'"):
        return cell[1:]
    return re.sub(r"^(\d+)[.,]0+$", r"\1", cell)


def _unify_spellings(labels: list[str]) -> list[str]:
    """Replace each label with the first spelling of the same name, such as "Low  tree." with "low tree"."""
    first_spellings: dict[str, str] = {}
    return [first_spellings.setdefault(normalize_class_name(label), label) for label in labels]


def _read_table(path: Path) -> tuple[TableLayout, list[_Row]]:
    """Read the layout and the data rows of a clicks file, which must have at least one row."""
    validate_file(path)
    with wrap_read_errors(path):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: is over {MAX_FILE_BYTES >> 20} MB, the limit for clicks; is it a point cloud?")
        data = path.read_bytes()
        validate_text_prefix(path, data)
        lines = Block(path, 0, data).decode_lines()
        layout = detect_layout(path, lines)
        rows = list(_iterate_data_rows(path, lines, layout))
    if not rows:
        raise InputError(f"{path}: holds no clicks")
    return layout, rows


def _iterate_data_rows(path: Path, lines: list[str], layout: TableLayout) -> Iterator[_Row]:
    """Yield the non-empty rows, except for repetitions of the header, which concatenated files contain."""
    data_lines = map(strip_non_data, lines[layout.first_row_index :])
    line_number = layout.first_row_index + 1
    try:
        for consumed_line_count, cells in layout.dialect.iterate_rows(data_lines, strict=True):
            if cells and cells != layout.column_names:
                yield _Row(line_number, cells)
            line_number = layout.first_row_index + consumed_line_count + 1
    except csv.Error as error:
        raise InputError(f"{path}: line {line_number} has a misplaced quotation mark ({error})") from error


def _align_cells(location: str, cells: list[str], column_count: int, label_index: int, dialect: Dialect) -> list[str]:
    """Return exactly `column_count` cells. `location` names the file and the line in error messages."""
    # In a whitespace-delimited file, a label in the last column may be several unquoted words.
    is_label_last = label_index == column_count - 1
    if dialect.is_whitespace_delimited and is_label_last and not dialect.count_numbers(cells[label_index + 1 :]):
        cells = [*cells[:label_index], " ".join(cells[label_index:])]
    if len(cells) > column_count:
        raise InputError(f"{location} has {len(cells)} values, but there are {column_count} columns")
    return cells + [""] * (column_count - len(cells))


def _parse_coordinate(location: str, cell: str, axis: str, dialect: Dialect) -> float:
    value = dialect.parse_number(cell)
    if value is None or not math.isfinite(value):
        raise InputError(f"{location} {dialect.describe_invalid_number(cell, axis)}")
    return value


def _infer_column_names(path: Path, rows: list[_Row], dialect: Dialect) -> list[str]:
    """Name the columns of a file without a header. The label is the last of four columns, or first in CloudCompare."""
    complete_rows = [row.cells for row in rows if len(row.cells) > len(AXES)]
    if not complete_rows:
        raise InputError(f"{path}: has coordinates but no labels. Add a label to each row")
    if any(re.match(r"Point #\d", row.cells[0]) for row in rows):
        raise InputError(f"{path}: has points still named 'Point #...'. In CloudCompare, rename each after its class")
    first_values = [dialect.parse_number(cells[0]) for cells in complete_rows]
    last_values = [dialect.parse_number(cells[len(AXES)]) for cells in complete_rows]
    can_be_first = _can_be_labels(first_values)
    can_be_last = _can_be_labels(last_values)
    if None in last_values or (can_be_last and not can_be_first):
        return [*AXES, "label"]
    # CloudCompare can also export point indices in the first column. Unlike class codes, they are all distinct.
    has_repeated_values = len(set(first_values)) < len(first_values)
    if can_be_first and (None in first_values or (has_repeated_values and not can_be_last)):
        return ["label", *AXES]
    raise InputError(
        f"{path}: has no header, and its values do not show which column is the label. "
        "Add a header line that names the columns x, y, z and label"
    )


def _can_be_labels(values: list[float | None]) -> bool:
    """Check whether every value is an integer or None, which denotes text."""
    return all(value is None or value.is_integer() for value in values)


def _find_label_column(path: Path, column_names: list[str], requested_name: str | None) -> str:
    """Return the column that matches `requested_name`, or by default the first match in `LABEL_COLUMN_NAMES`."""
    accepted_names = [requested_name] if requested_name else LABEL_COLUMN_NAMES
    matches = [
        name
        for accepted_name in accepted_names
        for name in column_names
        if normalize_field_name(name) == normalize_field_name(accepted_name)
    ]
    if not matches:
        message = f"{path}: has no column '{requested_name or 'label'}', only {', '.join(column_names)}"
        if "predicted" in column_names:
            message += ". Once you have checked the predictions, rename that column to label"
        raise InputError(message)
    if len(matches) > 1:
        logger.info("%s: reading the labels from '%s', and ignoring %s", path, matches[0], ", ".join(matches[1:]))
    return matches[0]
