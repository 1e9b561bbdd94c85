"""Transfer values between points and the pixels of an image."""

from typing import NamedTuple

import numpy as np


class PixelPositions(NamedTuple):
    """Where n points lie in an image, and in the same image with a border of one pixel.

    Attributes:
        pixel_indices: (n,) the flat index of the pixel that contains each point.
        corner_indices: (n,) the flat index in the padded image of the first of the four pixels around each point.
        x_fractions: (n,) float32 offsets from that pixel's center along the first axis, from 0 to 1.
        y_fractions: (n,) the same along the second axis.
    """

    pixel_indices: np.ndarray
    corner_indices: np.ndarray
    x_fractions: np.ndarray
    y_fractions: np.ndarray

    def select_points(self, selection: np.ndarray | slice) -> PixelPositions:
        """Return the positions of the points that `selection` indexes."""
        return PixelPositions(*(values[selection] for values in self))

    def gather_pixels(self, image: np.ndarray) -> np.ndarray:
        """Return the value (n,) of each point's pixel."""
        return image.take(self.pixel_indices)

    def interpolate_image(self, padded_image: np.ndarray) -> np.ndarray:
        """Return the bilinear interpolation (n,) of a result of `Raster.pad_image`."""
        pixels = padded_image.ravel()

        def interpolate_along_y(offset: int) -> np.ndarray:
            first = pixels[offset:].take(self.corner_indices)
            return first + self.y_fractions * (pixels[offset + 1 :].take(self.corner_indices) - first)

        lower = interpolate_along_y(0)
        return lower + self.x_fractions * (interpolate_along_y(padded_image.shape[1]) - lower)


class Raster:
    """The smallest image of unit pixels that covers N points.

    Args:
        x: (N,) float64 coordinates in pixels along the first axis.
        y: (N,) the same along the second axis.

    Attributes:
        shape: The image's shape.
        positions: The points' positions.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray):
        self._origin = np.floor([x.min(), y.min()])
        x_pixels, x_corners, x_fractions = _locate_on_axis(x - self._origin[0])
        y_pixels, y_corners, y_fractions = _locate_on_axis(y - self._origin[1])
        self.shape = (int(x_pixels.max()) + 1, int(y_pixels.max()) + 1)
        self.positions = PixelPositions(
            x_pixels * self.shape[1] + y_pixels, x_corners * (self.shape[1] + 2) + y_corners, x_fractions, y_fractions
        )

    def reduce_values(self, reduction: np.ufunc, values: np.ndarray, fill_value: float) -> np.ndarray:
        """Return the image of `reduction` over each pixel's `values` (N,), with `fill_value` in empty pixels."""
        image = np.full(self.shape, fill_value, np.float32)
        reduction.at(image.ravel(), self.positions.pixel_indices, values)
        return image

    def sum_values(self, positions: PixelPositions, values: np.ndarray) -> np.ndarray:
        """Return the float64 image of the sum of each pixel's `values` (n,), for the n points of `positions`."""
        return np.bincount(positions.pixel_indices, values, self.shape[0] * self.shape[1]).reshape(self.shape)

    def list_pixel_centers(self) -> np.ndarray:
        """Return the coordinates (pixels, 2) of the pixels' centers, in row-major order."""
        return np.indices(self.shape).reshape(2, -1).T + 0.5 + self._origin

    @staticmethod
    def pad_image(image: np.ndarray) -> np.ndarray:
        """Return `image` in float32, with its outermost pixels repeated once."""
        return np.pad(image.astype(np.float32), 1, mode="edge")


def _locate_on_axis(coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return one axis of the fields of `PixelPositions`, for non-negative `coordinates` (N,), which it modifies."""
    pixels = coordinates.astype(np.intp)
    coordinates += 0.5
    corners = coordinates.astype(np.intp)
    coordinates -= corners
    return pixels, corners, coordinates.astype(np.float32)
