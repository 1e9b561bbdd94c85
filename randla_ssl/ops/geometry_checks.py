"""Input validation that makes the reference geometry ops reject the same inputs as the native ops."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

type ExpectedShape = tuple[int | None, ...]

_MAX_COORDINATE = 1e18


def validate_coordinates(values: ArrayLike, name: str, expected_shape: ExpectedShape) -> NDArray[np.float32]:
    """Convert `values` to float32 and check that their squared distances cannot overflow.

    Args:
        values: The coordinates or other per-point values.
        name: The parameter name for error messages.
        expected_shape: The required shape, in which None matches any size.

    Returns:
        `values` as a float32 array.

    Raises:
        ValueError: The shape differs, or a value is not finite or exceeds 1e18 in magnitude.
    """
    array = np.asarray(values, np.float32)
    _validate_shape(array, name, expected_shape)
    valid_mask = np.abs(array) <= _MAX_COORDINATE
    if not valid_mask.all():
        raise ValueError(f"{name} must be finite with a magnitude of at most 1e18, got {array[~valid_mask][0]}")
    return array


def validate_indices(values: ArrayLike, name: str, expected_shape: ExpectedShape, limit: int) -> NDArray[np.int32]:
    """Convert `values` to int32 and check that they are in [0, `limit`).

    Args:
        values: The indices.
        name: The parameter name for error messages.
        expected_shape: The required shape, in which None matches any size.
        limit: The exclusive upper bound of the indices.

    Returns:
        `values` as an int32 array.

    Raises:
        ValueError: The shape differs, or an index is out of range.
    """
    array = np.asarray(values, np.int32)
    _validate_shape(array, name, expected_shape)
    if array.size and not 0 <= array.min() <= array.max() < limit:
        raise ValueError(f"{name} holds an index out of range [0, {limit}): got {array.min()} to {array.max()}")
    return array


def _validate_shape(array: NDArray, name: str, expected_shape: ExpectedShape) -> None:
    has_expected_shape = array.ndim == len(expected_shape) and all(
        expected_size in (None, size) for expected_size, size in zip(expected_shape, array.shape, strict=True)
    )
    if not has_expected_shape:
        raise ValueError(f"{name} has shape {array.shape}, expected {expected_shape}")
