"""Conversion between sRGB and CIE Lab, under the D65 white point."""

import numpy as np

_LINEAR_RGB_TO_XYZ = np.array(
    [[0.4124564, 0.3575761, 0.1804375], [0.2126729, 0.7151522, 0.0721750], [0.0193339, 0.1191920, 0.9503041]]
)
# Each row is divided by the white point's value.
_LINEAR_RGB_TO_RELATIVE_XYZ = (_LINEAR_RGB_TO_XYZ / _LINEAR_RGB_TO_XYZ.sum(axis=1, keepdims=True)).astype(np.float32)
_COMPRESSED_XYZ_TO_LAB = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]], np.float32)
_LAB_OFFSET = np.array([16, 0, 0], np.float32)
# Below this compressed value, the cube root is replaced by a line.
_DELTA = 6 / 29


def convert_rgb_to_lab(rgb: np.ndarray) -> np.ndarray:
    """Convert sRGB to Lab.

    Args:
        rgb: (..., 3) colors in 0..1.

    Returns:
        (..., 3) L in 0..100, a and b.
    """
    rgb = np.maximum(rgb, 0)
    linear_rgb = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = linear_rgb @ _LINEAR_RGB_TO_RELATIVE_XYZ.T
    compressed_xyz = np.where(xyz > _DELTA**3, np.cbrt(xyz), xyz / (3 * _DELTA**2) + 4 / 29)
    return compressed_xyz @ _COMPRESSED_XYZ_TO_LAB.T - _LAB_OFFSET


def convert_lab_to_rgb(lab: np.ndarray) -> np.ndarray:
    """Convert Lab to sRGB.

    Args:
        lab: (..., 3) L in 0..100, a and b.

    Returns:
        (..., 3) colors, clipped to 0..1.
    """
    compressed_xyz = (lab + _LAB_OFFSET) @ np.linalg.inv(_COMPRESSED_XYZ_TO_LAB).T
    xyz = np.where(compressed_xyz > _DELTA, compressed_xyz**3, 3 * _DELTA**2 * (compressed_xyz - 4 / 29))
    linear_rgb = (xyz @ np.linalg.inv(_LINEAR_RGB_TO_RELATIVE_XYZ).T).clip(0, 1)
    return np.where(linear_rgb > 0.0031308, 1.055 * linear_rgb ** (1 / 2.4) - 0.055, 12.92 * linear_rgb)
