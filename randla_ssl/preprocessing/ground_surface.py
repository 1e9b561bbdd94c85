"""Interpolate the terrain between ground points, and measure heights above it.

Triangulating millions of points is slow. So only the mean of each square cell is triangulated, which gives the slope
and bridges the gaps, and the residuals of the nearest ground points restore the detail. The cells are anchored in world
coordinates, so overlapping subsets of the ground give the same surface away from their borders.
"""

import numpy as np
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import KDTree, QhullError

CELL_SIZE_METERS = 2.0
NEIGHBOR_COUNT = 4
QUERY_CHUNK_SIZE = 250_000
# Lower bound of the distances in the inverse distance weights, in cells.
MIN_DISTANCE = 1e-4


class GroundSurface:
    """A surface through ground points. Outside their convex hull, it continues at the level of the nearest ones.

    Args:
        ground_xyz: (G, 3) finite world coordinates, with G at least 1. The unit of z may differ from that of x and y.
        cell_size: Side of the triangulated cells, in the unit of x and y. The default suits meters.

    Raises:
        ValueError: `ground_xyz` is empty.
    """

    def __init__(self, ground_xyz: np.ndarray, cell_size: float = CELL_SIZE_METERS):
        if not len(ground_xyz):
            raise ValueError("ground_xyz must have at least one point, and has none")
        self._cell_size = cell_size
        self._origin = np.floor(ground_xyz[0, :2] / cell_size)
        positions = self._convert_to_cells(ground_xyz[:, :2])
        order, cell_starts = _sort_by_cell(positions)
        positions = positions[order]
        self._elevations = ground_xyz[order, 2].astype(np.float64)
        self._tree = KDTree(positions, balanced_tree=False, compact_nodes=False)

        point_counts = np.diff(cell_starts, append=len(positions))
        mean_positions = np.add.reduceat(positions, cell_starts) / point_counts[:, None]
        mean_elevations = np.add.reduceat(self._elevations, cell_starts) / point_counts
        try:
            self._interpolate_trend = LinearNDInterpolator(mean_positions, mean_elevations)
        except QhullError:
            # Fewer than three cells, or collinear ones, have a convex hull without an interior.
            self._interpolate_trend = lambda positions: np.full(len(positions), np.nan)
        self._residuals = np.nan_to_num(self._elevations - self._interpolate_trend(positions))

    def interpolate_elevations(self, xy: np.ndarray, max_distance: float = np.inf) -> np.ndarray:
        """Evaluate the surface.

        Args:
            xy: (N, 2) finite world coordinates, in any order.
            max_distance: Positions that are further than this from every ground point get NaN.

        Returns:
            (N,) float64 elevations.
        """
        positions = self._convert_to_cells(xy)
        # Each search of the triangulation starts at the previous result, so it is fast only in spatial order.
        order, _ = _sort_by_cell(positions)
        elevations = np.empty(len(xy))
        for start in range(0, len(xy), QUERY_CHUNK_SIZE):
            indices = order[start : start + QUERY_CHUNK_SIZE]
            elevations[indices] = self._interpolate_chunk(positions[indices], max_distance / self._cell_size)
        return elevations

    def _convert_to_cells(self, xy: np.ndarray) -> np.ndarray:
        return xy / self._cell_size - self._origin

    def _interpolate_chunk(self, positions: np.ndarray, max_distance: float) -> np.ndarray:
        """Return the elevations (n,) at `positions` (n, 2). These and `max_distance` are in cells."""
        ranks = range(1, min(NEIGHBOR_COUNT, len(self._elevations)) + 1)
        distances, neighbor_indices = self._tree.query(positions, ranks, workers=-1)
        weights = np.maximum(distances, MIN_DISTANCE) ** -2
        weight_sums = weights.sum(axis=1)
        # The additional weight of 1 makes the residuals decay in gaps that are wider than a cell.
        residuals = np.vecdot(weights, self._residuals[neighbor_indices]) / (weight_sums + 1)
        interpolated = self._interpolate_trend(positions) + residuals
        extrapolated = np.vecdot(weights, self._elevations[neighbor_indices]) / weight_sums
        elevations = np.where(np.isnan(interpolated), extrapolated, interpolated)
        return np.where(distances[:, 0] <= max_distance, elevations, np.nan)


def compute_heights_above_ground(xyz: np.ndarray, ground_xyz: np.ndarray) -> np.ndarray:
    """Measure each point's vertical distance from the `GroundSurface` of some ground points.

    Args:
        xyz: (N, 3) finite world coordinates in meters, with z up.
        ground_xyz: (G, 3) the ground points, with G at least 1.

    Returns:
        (N,) float64 heights, which are negative under the surface.
    """
    return xyz[:, 2] - GroundSurface(ground_xyz).interpolate_elevations(xyz[:, :2])


def _sort_by_cell(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the order (N,) that groups `positions` (N, 2) by unit cell, and the start (M,) of each group in it."""
    x, y = np.floor(positions).astype(np.int64).T
    cell_ids = (x << 32) + y
    order = np.argsort(cell_ids, kind="stable")
    sorted_ids = cell_ids[order]
    return order, np.flatnonzero(np.diff(sorted_ids, prepend=sorted_ids[:1] - 1))
