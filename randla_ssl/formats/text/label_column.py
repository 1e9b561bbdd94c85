"""Convert between class codes and a text column that contains class names."""

import re
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import polars as pl

from randla_ssl.errors import InputError
from randla_ssl.formats.class_names import STANDARD_CLASS_NAMES, normalize_class_name
from randla_ssl.formats.text.dialect import Dialect
from randla_ssl.formats.text.normalization import MISSING_VALUE_PATTERN

MAX_DISTINCT_NAMES = 1000
# Like the LAS codes 0 and 1, these mark points without a class.
UNLABELED_NAMES = frozenset(
    map(normalize_class_name, ("unlabeled", "unlabelled", "unclassified", "unassigned", *STANDARD_CLASS_NAMES[0]))
)
LETTER_PATTERN = re.compile(r"[^\W\d_]")


def collect_labels(column_description: str, cell_blocks: Iterable[pl.Series], dialect: Dialect) -> list[str]:
    """List the distinct class names and class codes in a label column.

    Args:
        column_description: The file and the column, for error messages.
        cell_blocks: The column's cells, block by block.
        dialect: The table's dialect.

    Returns:
        The names in order of first occurrence, followed by the codes formatted as integers.

    Raises:
        InputError: A cell is neither a number nor a name, or there are more than `MAX_DISTINCT_NAMES` names.
    """
    names: dict[str, None] = {}
    codes: set[str] = set()
    for cells in cell_blocks:
        for cell in map(str.strip, cells.drop_nulls().unique(maintain_order=True)):
            number = dialect.parse_number(cell)
            if number is not None:
                if number.is_integer() and number >= 0:
                    codes.add(str(int(number)))
            elif not _is_unlabeled(cell):
                if cell.startswith("#") or not LETTER_PATTERN.search(cell):
                    raise InputError(
                        f"{column_description} holds '{cell[:40]}', which is neither a class name nor a class code"
                    )
                names[cell] = None
        if len(names) > MAX_DISTINCT_NAMES:
            raise InputError(
                f"{column_description} has over {MAX_DISTINCT_NAMES:,} distinct names, the limit for a label column; "
                "name the label field with --label-field"
            )
    return [*names, *sorted(codes)]


def decode_labels(cells: pl.Series, dialect: Dialect, get_class_codes: Callable[[], Mapping[str, int]]) -> np.ndarray:
    """Convert a label column's cells to class codes.

    Args:
        cells: The cells of n rows.
        dialect: The table's dialect.
        get_class_codes: Returns the class code of each class name. It is not called if all cells are numbers.

    Returns:
        (n,) float64 class codes, with NaN for unlabeled points.
    """
    values = {cell: dialect.parse_number(cell) for cell in cells.drop_nulls().unique()}
    if None in values.values():
        class_codes = get_class_codes()
        values = {cell: class_codes.get(cell.strip(), value) for cell, value in values.items()}
    replacements = {cell: float(value) for cell, value in values.items() if value is not None}
    return cells.replace_strict(replacements, default=np.nan, return_dtype=pl.Float64).to_numpy()


def encode_labels(class_codes: np.ndarray, original_cells: pl.Series, class_names: Mapping[int, str]) -> pl.Series:
    """Convert class codes to the cells of a label column that contains names.

    Args:
        class_codes: (n,) class codes. A row with the code -1 keeps its original cell.
        original_cells: The n cells of the input file.
        class_names: Class names by code. A code without a name is written as a number.

    Returns:
        The n new cells.
    """
    codes = pl.Series(class_codes)
    replacements = {code: class_names.get(code, str(code)) for code in codes.unique()}
    new_cells = codes.replace_strict(replacements, return_dtype=pl.String)
    return new_cells.zip_with(codes >= 0, original_cells)


def _is_unlabeled(cell: str) -> bool:
    return MISSING_VALUE_PATTERN.fullmatch(cell) is not None or normalize_class_name(cell) in UNLABELED_NAMES
