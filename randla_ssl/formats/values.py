"""Decode colors and class codes from any dtype that a file stores them in."""

from collections.abc import Iterable

import numpy as np

from randla_ssl.errors import InputError

MAX_CLASS_CODE = np.iinfo(np.int32).max
# PCL marks an unlabeled point by setting all 32 bits.
PCL_UNLABELED_CODE = np.float64(2**32 - 1)


def detect_color_scale(dtypes: list[np.dtype], columns: Iterable[np.ndarray]) -> int:
    """Detect the value of full brightness.

    The dtype alone does not determine it, because many LAS files store 8-bit color in their 16-bit fields.

    Args:
        dtypes: The dtypes of the color fields.
        columns: (N,) chunks of those fields. Iteration stops as soon as the result is known.

    Returns:
        1, 255 or 65535.
    """
    if all(dtype.itemsize == 1 for dtype in dtypes):
        return 255
    max_value = 0.0
    for values in columns:
        max_value = max(max_value, _compute_finite_max(values))
        if max_value >= 256:
            return 65535
    # The threshold is 2 because filtered colors can slightly exceed 1.
    return 1 if max_value < 2 and all(dtype.kind == "f" for dtype in dtypes) else 255


def _compute_finite_max(values: np.ndarray) -> float:
    max_value = values.max(initial=0)
    if not np.isfinite(max_value):
        max_value = values[np.isfinite(values)].max(initial=0)
    return float(max_value)


def normalize_color(values: np.ndarray, color_scale: int) -> np.ndarray:
    """Scale a color channel to 0..1, quantized to 256 levels so that every bit depth gives the same values.

    Writers widen 8 bits to 16 by multiplying by 256 or by 257. Taking the high byte inverts both.

    Args:
        values: (N,) stored values.
        color_scale: The value of full brightness: 1, 255 or 65535.

    Returns:
        (N,) float32 values.
    """
    if values.dtype.itemsize == 1:
        levels = values.astype(np.uint8, copy=False)
    elif values.dtype.kind == "u" and values.dtype.itemsize == 2:
        levels = values >> 8 if color_scale == 65535 else values
    else:
        if color_scale == 65535:
            levels = np.floor(values / 256)
        elif color_scale == 255:
            levels = np.rint(values)
        else:
            levels = np.rint(values * 255.0)
        np.clip(levels, 0, 255, out=levels)
    return np.divide(levels, np.float32(255), dtype=np.float32)


def parse_class_codes(values: np.ndarray, field_description: str) -> np.ndarray:
    """Validate the values of a label field.

    Args:
        values: (N,) stored values.
        field_description: The names of the file and the field, which start the error message.

    Returns:
        (N,) integer values up to `MAX_CLASS_CODE`, with -1 for NaN and negative values. The dtype may be float64.

    Raises:
        InputError: If a value is text, has a fractional part, or is too large.
    """
    if values.dtype.kind == "u" and values.dtype.itemsize <= 2:
        return values
    if values.dtype.kind not in "iuf":
        raise InputError(f"{field_description} holds text such as '{values[0]}', but class codes must be whole numbers")
    labeled_mask = (values >= 0) & (values != PCL_UNLABELED_CODE)
    class_codes = np.where(labeled_mask, values, np.float64(-1))
    invalid_mask = (class_codes != np.rint(class_codes)) | (class_codes > MAX_CLASS_CODE)
    if invalid_mask.any():
        raise InputError(
            f"{field_description} holds {values[invalid_mask][0]}, but class codes must be whole numbers up to "
            f"{MAX_CLASS_CODE:,}. If it is not the label field, name the right one with --label-field"
        )
    return class_codes
