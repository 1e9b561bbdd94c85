"""A spatial index that finds the smallest polygon that contains each point."""

import numpy as np
import shapely

# `shapely.distance` scans every edge. From this vertex count on, the edge index of `shortest_line` is faster.
MIN_INDEXED_VERTEX_COUNT = 100


class PolygonIndex:
    """An R-tree of n polygons.

    Attributes:
        geometries: (n,) polygons. None stands for a polygon that contains nothing.
    """

    def __init__(self, geometries: np.ndarray) -> None:
        self.geometries = geometries
        self._tree = shapely.STRtree(geometries)
        self._area_order = np.argsort(shapely.area(geometries), kind="stable")
        self._area_ranks = np.argsort(self._area_order)
        self._boundaries = shapely.boundary(geometries)
        self._indexed_mask = shapely.get_num_coordinates(geometries) >= MIN_INDEXED_VERTEX_COUNT
        shapely.prepare(geometries)
        shapely.prepare(self._boundaries[self._indexed_mask])

    def intersects_box(self, min_xy: np.ndarray, max_xy: np.ndarray) -> bool:
        """Return whether any polygon intersects the box with the corners `min_xy` (2,) and `max_xy` (2,)."""
        if not (min_xy <= max_xy).all():
            return False
        return len(self._tree.query(shapely.box(*min_xy, *max_xy), predicate="intersects")) > 0

    def locate_points(self, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Find the smallest polygon that contains each point. Of equal polygons, the first is taken.

        Args:
            xy: (N, 2) finite coordinates.

        Returns:
            The (m,) ascending indices of the points that are in a polygon or on its boundary, the (m,) index of
            that polygon, and the (m,) distance to its boundary.
        """
        points = shapely.points(xy)
        point_indices, polygon_indices = self._tree.query(points)
        inside_mask = shapely.intersects_xy(self.geometries[polygon_indices], *xy[point_indices].T)
        polygon_count = len(self.geometries)
        min_ranks = np.full(len(xy), polygon_count)
        np.minimum.at(min_ranks, point_indices[inside_mask], self._area_ranks[polygon_indices[inside_mask]])
        point_indices = np.flatnonzero(min_ranks < polygon_count)
        polygon_indices = self._area_order[min_ranks[point_indices]]
        return point_indices, polygon_indices, self._measure_distances(points[point_indices], polygon_indices)

    def _measure_distances(self, points: np.ndarray, polygon_indices: np.ndarray) -> np.ndarray:
        """Return the distance (m,) from each of `points` (m,) to the boundary of its polygon."""
        boundaries = self._boundaries[polygon_indices]
        indexed_mask = self._indexed_mask[polygon_indices]
        distances = np.empty(len(points))
        distances[~indexed_mask] = shapely.distance(boundaries[~indexed_mask], points[~indexed_mask])
        distances[indexed_mask] = shapely.length(shapely.shortest_line(boundaries[indexed_mask], points[indexed_mask]))
        return distances
