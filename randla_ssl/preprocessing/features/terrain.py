"""Each point's height relative to the terrain and to the points above it, computed on a raster of the grid."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from randla_ssl.ops.subsample import grid_subsample
from randla_ssl.preprocessing.features.raster import PixelPositions, Raster
from randla_ssl.preprocessing.features.schema import MAXIMUM_WINDOWS, MINIMUM_WINDOWS, SURFACE_TOLERANCES
from randla_ssl.preprocessing.features.shape import NamedColumn, compress_lengths
from randla_ssl.preprocessing.ground_surface import GroundSurface
from randla_ssl.preprocessing.threads import split_range

# The terrain of this window size also penalizes the points of every surface fit.
LOCAL_TERRAIN_WINDOW = 3
# A point whose penalty exceeds this is left out of a surface fit. It equals three tolerances.
MAX_PENALTY = 9
REWEIGHTING_ITERATIONS = 2
# A surface is smoothed with a Gaussian of this standard deviation, in pixels.
SMOOTHING_SIGMA = 0.8
# Box filters of these sizes fill its gaps. Each has `GAP_WEIGHT_RATIO` times the weight of the previous filter.
GAP_WINDOWS = (7, 23, 71)
GAP_WEIGHT_RATIO = 0.01
# Where the ground is known, it replaces the fitted surfaces, up to this many voxels from a ground point.
MAX_GROUND_DISTANCE = 90
# Height features are linear up to about this many voxels.
HEIGHT_LINEAR_RANGE = 1 / 8
# Points are reweighted this many at a time, whose temporary arrays fit in the CPU cache.
POINTS_PER_CHUNK = 65_536


class HeightFeatures:
    """The height features of N points. Construction computes the images that they are read from.

    The number in a feature's name is the side of its square window, in voxels.

    Args:
        xyz: (N, 3) world coordinates in meters, with z up.
        buffer_xyz: (B, 3) further points, which count toward the heights of the others.
        grid: Side of a voxel in meters.
        ground_xyz: (G, 3) known ground points. Without any, the terrain is estimated from the other points.
    """

    def __init__(self, xyz: np.ndarray, buffer_xyz: np.ndarray, grid: float, ground_xyz: np.ndarray | None = None):
        x, y, z = (np.concatenate([xyz[:, axis], buffer_xyz[:, axis]]) for axis in range(3))
        min_z = z.min()
        raster = Raster(x / grid, y / grid)
        self._positions = raster.positions
        self._z = ((z - min_z) / grid).astype(np.float32)
        del x, y, z
        self._lower_images = _compute_lower_images(raster.reduce_values(np.minimum, self._z, fill_value=np.inf))
        maxima = raster.reduce_values(np.maximum, self._z, fill_value=-np.inf)
        self._upper_images = {
            f"below_highest_{window}": ndimage.maximum_filter(maxima, window, mode="nearest")
            for window in MAXIMUM_WINDOWS
        }
        self._surfaces = {
            f"above_surface_{window}": self._fit_surface(raster, window, tolerance)
            for window, tolerance in SURFACE_TOLERANCES.items()
        }
        self._ground_surface = None
        if ground_xyz is not None and len(ground_xyz):
            # Averaging gives the ground points a residual, as an estimated surface does.
            voxels = grid_subsample(ground_xyz, ground_xyz[:, :0], grid)
            surface = GroundSurface((voxels.origin - [0, 0, min_z] + voxels.xyz) / grid)
            elevations = surface.interpolate_elevations(raster.list_pixel_centers(), MAX_GROUND_DISTANCE)
            self._ground_surface = raster.pad_image(elevations.reshape(raster.shape))

    def iterate_heights(self, rows: slice) -> Iterator[NamedColumn]:
        """Yield the name and the values (n,) in voxels of each feature, for the points `rows`."""
        z = self._z[rows]
        positions = self._positions.select_points(rows)
        for name, image in self._lower_images.items():
            yield name, z - positions.gather_pixels(image)
        for name, image in self._upper_images.items():
            yield name, positions.gather_pixels(image) - z
        ground_z = None if self._ground_surface is None else positions.interpolate_image(self._ground_surface)
        for name, surface in self._surfaces.items():
            surface_z = positions.interpolate_image(surface)
            yield name, z - (surface_z if ground_z is None else np.where(np.isnan(ground_z), surface_z, ground_z))

    def iterate_columns(self, rows: slice) -> Iterator[NamedColumn]:
        """Yield the results of `iterate_heights`, compressed as the network reads them."""
        for name, heights in self.iterate_heights(rows):
            yield name, compress_lengths(heights, HEIGHT_LINEAR_RANGE)

    def _fit_surface(self, raster: Raster, window: int, tolerance: float) -> np.ndarray:
        """Return the padded image of a smooth surface through the points near the terrain of `window`.

        The fit is iteratively reweighted against the points above it, which separates low vegetation from the ground.
        """
        penalties = np.empty_like(self._z)
        for rows in split_range(len(penalties), POINTS_PER_CHUNK):
            pixel_indices = self._positions.pixel_indices[rows]
            heights, local_heights = (
                self._z[rows] - self._lower_images[f"above_terrain_{size}"].take(pixel_indices)
                for size in (window, LOCAL_TERRAIN_WINDOW)
            )
            penalties[rows] = (heights / tolerance) ** 2 + (2 * local_heights) ** 2
        ground_indices = np.flatnonzero(penalties < MAX_PENALTY)
        positions = self._positions.select_points(ground_indices)
        z = self._z[ground_indices]
        weights = np.exp(-penalties[ground_indices]).astype(np.float64)
        for _ in range(REWEIGHTING_ITERATIONS):
            surface = _compute_local_means(raster, positions, z, weights)
            for rows in split_range(len(z), POINTS_PER_CHUNK):
                residuals = z[rows] - positions.select_points(rows).interpolate_image(surface)
                weights[rows] = weights[rows] * np.exp(-np.square(6 * np.maximum(residuals, 0))) + 1e-4
        return _compute_local_means(raster, positions, z, weights)


def _compute_lower_images(minima: np.ndarray) -> dict[str, np.ndarray]:
    """Return the images that heights are measured from, by feature name, for the lowest z in each pixel."""
    images = {}
    for window in MINIMUM_WINDOWS:
        eroded = ndimage.minimum_filter(minima, window, mode="nearest")
        images[f"above_lowest_{window}"] = eroded
        if window > 1:
            # A morphological opening removes objects narrower than the window. Unlike an erosion, it preserves slopes.
            finite_image = np.where(np.isfinite(eroded), eroded, -np.inf)
            images[f"above_terrain_{window}"] = ndimage.maximum_filter(finite_image, window, mode="nearest")
    return images


def _compute_local_means(raster: Raster, positions: PixelPositions, z: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the padded image of the local mean of `z` (n,) under `weights` (n,)."""
    weighted_sums, weight_sums = (
        _smooth_sums(raster.sum_values(positions, values)) for values in (weights * z, weights)
    )
    return raster.pad_image(weighted_sums / np.maximum(weight_sums, 1e-18))


def _smooth_sums(image: np.ndarray) -> np.ndarray:
    gap_filling = sum(
        GAP_WEIGHT_RATIO**level * ndimage.uniform_filter(image, window)
        for level, window in enumerate(GAP_WINDOWS, start=1)
    )
    return ndimage.gaussian_filter(image, SMOOTHING_SIGMA) + gap_filling
