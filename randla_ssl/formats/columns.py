"""Name the columns of a table that has no header, from the user's `--columns` or from the values."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.cloud import AXES, COLORS
from randla_ssl.formats.column_heuristics import (
    has_measurement_and_codes,
    is_in_color_range,
    is_label_column,
    is_likelier_channel_pair,
    is_normal_vector,
    is_outside_channel_range,
    is_return_pair,
)
from randla_ssl.formats.fields import Fields, deduplicate_names, find_roles, is_integer_in_range, normalize_field_name

MAX_SAMPLE_ROWS = 10_000
# In text files, a column of integers is an intensity as often as a label, so labels have a lower limit there.
MAX_TEXT_CLASS_COUNT = 50
NORMALS = ("nx", "ny", "nz")
RETURNS = ("return_number", "number_of_returns")
# These layouts are still inferred correctly after a label column is appended.
UNAMBIGUOUS_LAYOUTS = (AXES, (*AXES, *COLORS), (*AXES, *NORMALS))
COLUMNS_HINT = "Name the columns with --columns, such as --columns x,y,z,intensity,red,green,blue,label"


def make_positional_names(column_count: int) -> list[str]:
    """Name columns by their position.

    Args:
        column_count: The number of columns.

    Returns:
        `column_1`, `column_2` and so on.
    """
    return [f"column_{number}" for number in range(1, column_count + 1)]


def validate_column_names(source_name: str, columns: Sequence[str], column_count: int) -> list[str]:
    """Validate the names that the user gave to the columns of a table without a header.

    Args:
        source_name: The table's name, for error messages.
        columns: The names, in column order. A name without a role, such as `_`, may repeat.
        column_count: The number of columns in the table.

    Returns:
        The names, with a numeric suffix on each repetition.

    Raises:
        InputError: The number of names is not `column_count`, x, y or z is missing, or a role is repeated.
    """
    names = re.split(r"[,;\s]+", columns.strip()) if isinstance(columns, str) else list(columns)
    option = f"--columns {','.join(names)}"
    if len(names) != column_count:
        raise InputError(f"{source_name}: has {column_count} columns, but {option} names {len(names)}")
    roles = find_roles(names)
    missing_axes = [axis for axis in AXES if axis not in roles]
    if missing_axes:
        raise InputError(f"{source_name}: {option} lacks {', '.join(missing_axes)}")
    for name in roles.values():
        if names.count(name) > 1:
            raise InputError(f"{source_name}: {option} names '{name}' more than once")
    return deduplicate_names(names)


def add_columns_to_digest(digest: str, columns: Sequence[str] | None) -> str:
    """Extend a file's digest with its column names, which change how the same bytes are interpreted.

    Args:
        digest: The digest of the file's content.
        columns: The names that the user gave to its columns, or None.

    Returns:
        A digest of the same length, or `digest` itself if `columns` is None.
    """
    if not columns:
        return digest
    return hashlib.sha256(repr([digest, *columns]).encode()).hexdigest()[: len(digest)]


def find_guessed_label_column(column_names: Iterable[str]) -> str | None:
    """Find the column to which `infer_column_names` assigned the label role.

    Args:
        column_names: All column names after inference, in order.

    Returns:
        The column's positional name, such as `column_4`, or None. A copy with new labels keeps the column under it.
    """
    return next((f"column_{number}" for number, name in enumerate(column_names, 1) if name == "label"), None)


def has_leading_integer_column(sample: Fields) -> bool:
    """Check whether a table looks like a surveyor's list, in which a point number precedes the coordinates.

    Args:
        sample: The (n,) values of each numeric column, in order.

    Returns:
        Whether the first column has varying integers, and each of the next three has fractional values.
    """
    columns = [values[np.isfinite(values)] for values in list(sample.values())[:4]]
    integer_flags = [is_integer_in_range(values, -np.inf, np.inf) for values in columns]
    return integer_flags == [True, False, False, False] and len(np.unique(columns[0])) > 1


def infer_column_names(
    source_name: str, sample: Fields, label_field: str | None, max_class_count: int = MAX_SAMPLE_ROWS
) -> dict[str, str]:
    """Infer the role of each column, for the layout `x y z [intensity] [r g b] [normal] [returns] [label]`.

    Args:
        source_name: The table's name, for error messages.
        sample: The (n,) values of each numeric column by positional name, in order.
        label_field: The positional name of the label column, if the user selected one.
        max_class_count: The maximum number of distinct values in an inferred label column.

    Returns:
        The new name of each column. The column `label_field` and the columns without a role keep their names.

    Raises:
        InputError: There are fewer than three columns, or the layout is ambiguous.
    """
    normalized_label_field = normalize_field_name(label_field or "")
    label_column = next((name for name in sample if normalize_field_name(name) == normalized_label_field), None)
    new_names = {name: name for name in sample}
    unassigned = [name for name in sample if name != label_column]
    if len(unassigned) < len(AXES):
        raise InputError(
            f"{source_name}: needs at least three columns of numbers, for x, y and z, but has {len(unassigned)}"
        )

    def assign_roles(names: Sequence[str], roles: Sequence[str]) -> None:
        for name, role in zip(names, roles, strict=True):
            new_names[name] = role
            unassigned.remove(name)

    xyz = _stack_columns(sample, unassigned[:3])
    assign_roles(unassigned[:3], AXES)
    return_columns = _find_return_columns(sample, unassigned)
    if return_columns is not None:
        assign_roles(return_columns, RETURNS)
    if label_column is not None:
        max_class_count = 0  # No other column can be the label.
    if len(unassigned) >= 4:
        columns = _stack_columns(sample, unassigned)
        if _has_leading_intensity(source_name, columns, xyz, max_class_count):
            assign_roles(unassigned[:1], ["intensity"])
    while len(unassigned) >= 3:
        columns = _stack_columns(sample, unassigned[:3])
        if "nx" not in new_names.values() and is_normal_vector(columns):
            assign_roles(unassigned[:3], NORMALS)
        elif "red" not in new_names.values() and is_in_color_range(columns):
            _validate_colors(source_name, columns)
            assign_roles(unassigned[:3], COLORS)
        else:
            break
    if label_column is None and len(unassigned) <= 2:
        candidates = [name for name in unassigned if is_label_column(sample[name], xyz, max_class_count)]
        if candidates:
            # The other candidate is an intensity or an instance ID, which has more distinct values.
            best_candidate = min(reversed(candidates), key=lambda name: len(np.unique(sample[name])))
            assign_roles([best_candidate], ["label"])
    if len(unassigned) == 1 and "intensity" not in new_names.values():
        assign_roles(unassigned[:1], ["intensity"])
    return new_names


def _stack_columns(sample: Fields, names: list[str]) -> np.ndarray:
    """Return the columns `names` as an (n, len(names)) float64 array."""
    return np.column_stack([sample[name] for name in names]).astype(np.float64)


def _find_return_columns(sample: Fields, names: list[str]) -> tuple[str, str] | None:
    """Find the two adjacent columns among `names` that are the return number and the number of returns."""
    for index, (number_name, count_name) in enumerate(pairwise(names)):
        if not is_return_pair(sample[number_name], sample[count_name]):
            continue
        # Both single returns and a white color are columns of ones. Only single returns follow a varying column.
        follows_varying_column = index > 0 and len(np.unique(sample[names[index - 1]])) > 1
        if sample[count_name].max() > 1 or follows_varying_column:
            return number_name, count_name
    return None


def _has_leading_intensity(source_name: str, columns: np.ndarray, xyz: np.ndarray, max_class_count: int) -> bool:
    """Distinguish `intensity r g b` from `r g b` followed by another column. `columns` is (n, 4 or more)."""
    if is_normal_vector(columns[:, :3]):
        return False
    if is_normal_vector(columns[:, 1:4]):
        return True
    if not is_in_color_range(columns[:, 1:4]):
        return False
    finite_columns = np.nan_to_num(columns[:, :4])
    first_pair = finite_columns[:, :2]
    middle_pair = finite_columns[:, 1:3]
    last_pair = finite_columns[:, 2:]
    if is_outside_channel_range(finite_columns[:, 0], middle_pair) or is_likelier_channel_pair(last_pair, first_pair):
        return True
    if (
        (columns.shape[1] >= 6 and is_normal_vector(columns[:, 3:6]))
        or is_outside_channel_range(finite_columns[:, 3], middle_pair)
        or is_likelier_channel_pair(first_pair, last_pair)
        or is_label_column(columns[:, 3], xyz, max_class_count)
    ):
        return False
    if columns.shape[1] in (4, 7):  # These are the layouts of PTS files, with and without normals.
        return True
    raise InputError(
        f"{source_name}: has no header, and the four columns after x, y and z could be intensity and color, or color "
        f"and another field. {COLUMNS_HINT}"
    )


def _validate_colors(source_name: str, columns: np.ndarray) -> None:
    """Reject `columns` (n, 3) that are in the range of colors, but may be other fields."""
    if has_measurement_and_codes(columns):
        maxima_text = ", ".join(f"{value:g}" for value in np.nan_to_num(columns).max(axis=0))
        raise InputError(
            f"{source_name}: has no header, and three columns with the maxima {maxima_text} could be a color or other "
            f"fields. {COLUMNS_HINT}"
        )
