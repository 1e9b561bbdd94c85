"""The state of a landscape under construction: its rasters, its mesh and its random generator."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from randla_ssl.simulation.outdoor.mesh import Mesh, Rectangle

MAX_RASTER_SIZE = 256
MIN_RESOLUTION = 0.4


def draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Draw a value between `low` and `high` whose logarithm is uniform."""
    return low * (high / low) ** rng.random()


def draw_key[T](rng: np.random.Generator, weights: dict[T, float]) -> T:
    """Draw a key of `weights` with a probability proportional to its value."""
    cumulative = np.cumsum(list(weights.values()))
    return list(weights)[np.searchsorted(cumulative, rng.random() * cumulative[-1], side="right")]


class Site:
    """A square from 0 to `extent` meters in x and y. Rasters are (S, S), indexed by x and then y.

    Attributes:
        elevation: Of the terrain, or of the water surface.
        water_mask: True on water.
        reserved_mask: True on corridors, where nothing may be built.
        building_mask: True under buildings.
        herb_height: Height of grass and crops in meters.
        herb_cover: Probability that grass or crops return a pulse.
        roughness: Standard deviation of the soil's relief below the raster's resolution, in meters.
        ground_tolerance: Returns up to this many meters above the terrain are labeled as ground.
        plants: A row for each tree or shrub; see `vegetation.Plant`.
    """

    def __init__(self, extent: float, rng: np.random.Generator) -> None:
        self.extent = extent
        self.rng = rng
        self.mesh = Mesh()
        size = min(MAX_RASTER_SIZE, math.ceil(extent / MIN_RESOLUTION)) + 1
        self.resolution = extent / (size - 1)
        self.x, self.y = np.indices((size, size)) * self.resolution
        self.elevation = np.zeros((size, size))
        self.water_mask = np.zeros((size, size), bool)
        self.reserved_mask = np.zeros((size, size), bool)
        self.building_mask = np.zeros((size, size), bool)
        self.herb_height = np.zeros((size, size))
        self.herb_cover = np.zeros((size, size))
        self.roughness = np.zeros((size, size))
        self.ground_tolerance = 0.1
        self.plants: list[tuple[float, ...]] = []

    def draw_noise(self, wavelength: float) -> np.ndarray:
        """Draw a smooth raster (S, S) of about unit variance, with features of about `wavelength` meters."""
        knot_count = int(self.extent / max(wavelength, self.resolution)) + 4
        knots = np.linspace(-wavelength, self.extent + wavelength, knot_count)
        basis = np.exp(-np.square((self.x[:, :1] - knots) / (knots[1] - knots[0])))
        basis /= np.linalg.norm(basis, axis=1, keepdims=True)
        return basis @ self.rng.normal(size=(knot_count, knot_count)) @ basis.T

    def get_value(self, raster: np.ndarray, x: float, y: float) -> float:
        """Return the value of `raster` at the node nearest to (`x`, `y`)."""
        last = len(raster) - 1
        return raster[min(max(round(x / self.resolution), 0), last), min(max(round(y / self.resolution), 0), last)]

    def get_elevation(self, x: float, y: float) -> float:
        """Return the elevation at the node nearest to (`x`, `y`)."""
        return self.get_value(self.elevation, x, y)

    def interpolate(self, raster: np.ndarray, xy: ArrayLike, order: int = 1) -> np.ndarray:
        """Return the values (N,) of `raster` at `xy` (N, 2): bilinear for `order` 1, nearest for 0."""
        return ndimage.map_coordinates(raster, np.transpose(xy) / self.resolution, order=order, mode="nearest")

    def is_vacant(self, x: float, y: float) -> bool:
        """Return whether (`x`, `y`) is inside the site, on land, and outside buildings."""
        if not (0 <= x <= self.extent and 0 <= y <= self.extent):
            return False
        return not (self.get_value(self.water_mask, x, y) or self.get_value(self.building_mask, x, y))

    def compute_distances(self, rectangle: Rectangle, margin: float = 0.0) -> tuple[tuple[slice, ...], np.ndarray]:
        """Return a raster window that covers `rectangle` and `margin`, and each node's signed distance outside it."""
        radius = math.hypot(rectangle.length, rectangle.width) / 2 + 1.5 * margin
        window = tuple(
            slice(
                max(int((center - radius) / self.resolution), 0), max(int((center + radius) / self.resolution) + 2, 0)
            )
            for center in (rectangle.x, rectangle.y)
        )
        x = self.x[window] - rectangle.x
        y = self.y[window] - rectangle.y
        cosine = math.cos(rectangle.angle)
        sine = math.sin(rectangle.angle)
        along = np.abs(x * cosine + y * sine) - rectangle.length / 2
        across = np.abs(y * cosine - x * sine) - rectangle.width / 2
        return window, np.maximum(along, across)

    def read(self, raster: np.ndarray, rectangle: Rectangle) -> np.ndarray:
        """Return the values (n,) of `raster` inside `rectangle`."""
        window, distances = self.compute_distances(rectangle)
        return raster[window][distances <= 0]

    def fill(self, raster: np.ndarray, rectangle: Rectangle, value: float) -> None:
        """Set `raster` to `value` inside `rectangle`."""
        window, distances = self.compute_distances(rectangle)
        raster[window][distances <= 0] = value

    def level(self, rectangle: Rectangle, elevation: float, bank_width: float) -> None:
        """Flatten `rectangle` at `elevation`, blending into the terrain over `bank_width` meters."""
        window, distances = self.compute_distances(rectangle, bank_width)
        weights = np.clip(1 - distances / bank_width, 0, 1) * ~(self.reserved_mask | self.building_mask)[window]
        self.elevation[window] += weights * (elevation - self.elevation[window])
