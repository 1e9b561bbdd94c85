"""Convert dicts, DataFrames and `(points, labels)` pairs to NumPy arrays. No DataFrame library is imported."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.fields import ALIASES, normalize_field_name

logger = logging.getLogger(__name__)

NUMERIC_KINDS = "biuf"


def is_labeled_pair(item: object) -> bool:
    """Return whether `item` is a tuple of an (N, 3 or more) array and its labels, instead of two clouds."""
    if not isinstance(item, tuple) or len(item) != 2:
        return False
    points, labels = item
    if len(getattr(points, "shape", ())) != 2 or hasattr(labels, "columns"):
        return False
    if not isinstance(labels, list) and not hasattr(labels, "shape"):
        return False
    labels = np.asarray(labels)
    return labels.dtype.names is None and labels.shape[1:] in ((), (1,))


def read_pair_labels(labels: Any, point_count: int) -> np.ndarray:
    """Validate the second item of a `(points, labels)` pair.

    Args:
        labels: (N,) or (N, 1) class codes.
        point_count: The length of the first item.

    Returns:
        (N,) class codes.

    Raises:
        InputError: `labels` has another length, or holds no numbers.
    """
    codes = np.asarray(labels).reshape(-1)
    if len(codes) != point_count or codes.dtype.kind not in NUMERIC_KINDS:
        raise InputError(
            f"the (points, labels) pair: needs an integer class code for each of its {point_count:,} points; "
            f"labels has length {len(codes):,} and type {codes.dtype}"
        )
    return codes


def read_numeric_columns(
    source_name: str, columns: Mapping[Any, Any], label_field: str | None
) -> dict[str, np.ndarray]:
    """Convert the per-point values of a dict or a DataFrame to arrays.

    Args:
        source_name: The cloud's name in messages.
        columns: Array-like (N, ...) values by name. Scalars, such as a scene's name, and text columns are ignored.
        label_field: The name of the label field, if it is not a standard one.

    Returns:
        The (N, ...) values of each numeric column.

    Raises:
        InputError: The columns differ in length, or one that has a role holds no numbers.
    """
    role_names = {alias for aliases in ALIASES.values() for alias in aliases}
    if label_field is not None:
        role_names = role_names.difference(ALIASES["label"]) | {normalize_field_name(label_field)}
    arrays = {}
    for key, column in columns.items():
        name = str(key)
        try:
            values = np.asarray(column)
        except ValueError:
            raise InputError(f"{source_name}: '{name}' has rows of different lengths") from None
        if not values.ndim:
            continue
        if values.dtype.kind in NUMERIC_KINDS:
            arrays[name] = values
        elif normalize_field_name(name) in role_names:
            raise InputError(
                f"{source_name}: '{name}' has the type {values.dtype}; convert it to numbers, such as class codes"
            )
        else:
            logger.info("%s: ignoring '%s', which holds no numbers.", source_name, name)
    lengths = {name: len(values) for name, values in arrays.items()}
    if len(set(lengths.values())) != 1:
        description = ", ".join(f"{name} has {length:,}" for name, length in lengths.items()) or "it has none"
        raise InputError(f"{source_name}: needs numeric fields with one value for each point; {description}")
    return arrays
