"""Heuristics that recognize normals, colors, returns and labels from the values in unnamed columns."""

import numpy as np

from randla_ssl.formats.class_names import LAST_LEGACY_CODE
from randla_ssl.formats.cloud import compute_finite_mask
from randla_ssl.formats.fields import is_integer_in_range

MAX_RETURN_COUNT = 15
MAX_8_BIT_VALUE = 255
MAX_16_BIT_VALUE = 65535
# Integers with at most this many distinct values, none above `MAX_COMMON_CODE`, are labels without further tests.
MAX_COMMON_CLASS_COUNT = 50
MAX_COMMON_CODE = 255
# Some data sets mark unlabeled points with PyTorch's default `ignore_index`.
MIN_LABEL_VALUE = -100
MIN_ROWS_FOR_STATISTICS = 20
# Adjacent color channels of real scans correlate at 0.9 or more.
MIN_CHANNEL_CORRELATION = 0.8
# The maxima of the channels of one color differ by at most this factor.
MAX_CHANNEL_RATIO = 4
NORMAL_LENGTH_TOLERANCE = 0.02
MIN_UNIT_LENGTH_FRACTION = 0.99


def is_normal_vector(columns: np.ndarray) -> bool:
    """Check whether three columns are the components of a normal vector.

    Args:
        columns: (n, 3) values.

    Returns:
        Whether nearly all rows have unit length. Rows of zeros or NaN, which mark a failed estimate, are ignored.
    """
    lengths = np.linalg.norm(columns, axis=1)
    lengths = lengths[lengths > 0]
    if not len(lengths):
        return False
    return bool(np.mean(np.abs(lengths - 1) < NORMAL_LENGTH_TOLERANCE) > MIN_UNIT_LENGTH_FRACTION)


def is_in_color_range(columns: np.ndarray) -> bool:
    """Check whether columns can be color channels.

    Args:
        columns: (n, 3) values.

    Returns:
        Whether the finite values are all from 0 to 255, or all 16-bit unsigned integers.
    """
    values = columns[np.isfinite(columns)]
    if (values < 0).any():
        return False
    return values.max(initial=0) <= MAX_8_BIT_VALUE or is_integer_in_range(values, 0, MAX_16_BIT_VALUE)


def is_outside_channel_range(column: np.ndarray, channels: np.ndarray) -> bool:
    """Check whether a column's range rules it out as the third channel of a color.

    Args:
        column: (n,) finite values.
        channels: (n, 2) finite values of the other two channels.

    Returns:
        Whether `column` is negative, much larger than `channels`, or not 16-bit integers although `channels` are.
    """
    if column.min() < 0 or column.max() > MAX_CHANNEL_RATIO * max(channels.max(), MAX_8_BIT_VALUE):
        return True
    return is_integer_in_range(channels, 0, MAX_16_BIT_VALUE) and not is_integer_in_range(column, 0, MAX_16_BIT_VALUE)


def is_likelier_channel_pair(pair: np.ndarray, other_pair: np.ndarray) -> bool:
    """Check which of two pairs of columns resembles two color channels more.

    Args:
        pair: (n, 2) finite values.
        other_pair: (n, 2) finite values.

    Returns:
        Whether the columns of `pair` correlate more strongly than those of `other_pair`, and differ by less than half
        as much.
    """
    if len(pair) < MIN_ROWS_FOR_STATISTICS:
        return False
    correlation, difference = _compare_columns(pair)
    other_correlation, other_difference = _compare_columns(other_pair)
    return bool(correlation > max(MIN_CHANNEL_CORRELATION, other_correlation) and 2 * difference < other_difference)


def has_measurement_and_codes(columns: np.ndarray) -> bool:
    """Check whether columns in the range of colors look like a measurement next to small codes.

    Args:
        columns: (n, 3) values.

    Returns:
        Whether one column has a maximum from 1 to 31, and another has many distinct values and a much larger maximum.
    """
    maxima = np.nan_to_num(columns).max(axis=0)
    has_code_column = ((maxima >= 1) & (maxima <= LAST_LEGACY_CODE)).any()
    if not has_code_column or maxima.max() <= MAX_CHANNEL_RATIO * LAST_LEGACY_CODE:
        return False
    return len(np.unique(columns[:, maxima.argmax()])) > MAX_COMMON_CLASS_COUNT


def is_return_pair(return_numbers: np.ndarray, return_counts: np.ndarray) -> bool:
    """Check whether two columns are a return number and a number of returns.

    Args:
        return_numbers: (n,) values of the first column.
        return_counts: (n,) values of the second column.

    Returns:
        Whether there are enough rows to decide, the values are consistent, and first returns are the most frequent.
    """
    if len(return_numbers) < MIN_ROWS_FOR_STATISTICS:
        return False
    if not all(is_integer_in_range(column, 1, MAX_RETURN_COUNT) for column in (return_numbers, return_counts)):
        return False
    return bool(
        (return_numbers <= return_counts).all()
        and np.bincount(return_numbers.astype(int)).argmax() == 1
        and return_counts.min() == 1
        and return_numbers.max() + 1 >= return_counts.max()
    )


def is_label_column(column: np.ndarray, xyz: np.ndarray, max_class_count: int) -> bool:
    """Distinguish class codes from integer intensities.

    Args:
        column: (n,) values.
        xyz: (n, 3) coordinates of the same rows.
        max_class_count: The maximum number of distinct values in a label column.

    Returns:
        Whether `column` has a few small integers, or integers that are constant in most neighborhoods.
    """
    values = column[np.isfinite(column)]
    class_count = len(np.unique(values))
    if not is_integer_in_range(values, MIN_LABEL_VALUE, np.inf) or class_count > max_class_count:
        return False
    if class_count <= MAX_COMMON_CLASS_COUNT and values.max(initial=0) <= MAX_COMMON_CODE:
        return True
    valid_mask = np.isfinite(column) & compute_finite_mask(xyz)
    return class_count == 1 or _is_locally_constant(column[valid_mask], xyz[valid_mask])


def _compare_columns(pair: np.ndarray) -> tuple[float, float]:
    """Return the correlation and the mean absolute difference of the columns of `pair` (n, 2)."""
    with np.errstate(all="ignore"):
        correlation = np.nan_to_num(np.corrcoef(pair.T)[0, 1])
    return correlation, np.abs(np.diff(pair)).mean()


def _is_locally_constant(values: np.ndarray, xyz: np.ndarray) -> bool:
    """Check whether most points have the same value as their nearest neighbor."""
    # Few files need SciPy, and importing it takes longer than reading a small file.
    from scipy.spatial import KDTree

    if len(values) < 2:
        return True
    _, neighbor_indices = KDTree(xyz).query(xyz, k=2)
    return bool(np.mean(values[neighbor_indices[:, 0]] == values[neighbor_indices[:, 1]]) > 0.5)
