"""Interpolate the elevation of each cell's center from the centroids of the ground points. Lengths are in cells."""

import numpy as np
from scipy import ndimage
from scipy.spatial import Delaunay, KDTree

from randla_ssl.postprocessing.ground_cells import CellWindow

# A gap in the ground is wide if a square of this side fits into it.
WIDE_GAP_SIZE = 15
# Most gaps are one cell wide. Bridging them first leaves far fewer vertices to triangulate.
BRIDGING_ITERATIONS = 2

type Region = tuple[slice, slice]


def interpolate_terrain(window: CellWindow, region: Region, closing_size: int, max_gap_size: int) -> np.ndarray:
    """Compute the terrain in a part of a window.

    A cell with ground points gets their mean, moved along the slope to its center. A cell without any is interpolated
    linearly if it is inside the scanned area: between two opposite neighbors, or else in the Delaunay triangulation of
    the surrounding centroids.

    Args:
        window: The cells, which extend `max_gap_size` beyond `region` wherever there are points.
        region: The rows and columns of `window` to compute.
        closing_size: A strip without any points that is narrower than this belongs to the scanned area.
        max_gap_size: So does an enclosed hole of up to this width and height. It is also the largest circumradius of a
            triangle. A cell in no such triangle takes the elevation of the nearest ground within half this distance.

    Returns:
        (h, w) elevations of `region`. They are NaN outside the scanned area, and far from any ground.
    """
    centroids = window.centroids.copy()
    elevations = centroids[2]
    if np.isnan(elevations).all():
        return elevations[region]
    for _ in range(BRIDGING_ITERATIONS):
        _bridge_single_cells(centroids)
        _bridge_single_cells(centroids.swapaxes(1, 2))
    ground_mask = ~np.isnan(elevations)
    # The slopes at the border of `region` need the elevations around it.
    padded_region = _pad_region(region, 1)
    gap_mask = np.zeros_like(ground_mask)
    gap_mask[padded_region] = _find_scanned_area(window.occupied_mask, closing_size, max_gap_size)[padded_region]
    gap_mask &= ~ground_mask
    if gap_mask.any():
        rows, columns = np.nonzero(_select_vertices(ground_mask, padded_region))
        x_offsets, y_offsets, z = centroids[:, rows, columns]
        vertices = np.column_stack([rows + y_offsets, columns + x_offsets])
        elevations[gap_mask] = _interpolate_triangles(vertices, z, np.argwhere(gap_mask), max_gap_size)
    x_offsets, y_offsets = np.nan_to_num(centroids[:2, *padded_region])
    elevations[padded_region] = _move_to_centers(x_offsets, y_offsets, elevations[padded_region])
    return elevations[region]


def _pad_region(region: Region, padding: int) -> Region:
    rows, columns = (slice(max(span.start - padding, 0), span.stop + padding) for span in region)
    return rows, columns


def _bridge_single_cells(centroids: np.ndarray) -> None:
    """Give each empty cell of `centroids` (3, H, W) the midpoint of its left and right neighbor, in place."""
    empty_mask = np.isnan(centroids[2])
    rows, left_columns = np.nonzero(empty_mask[:, 1:-1] & ~empty_mask[:, :-2] & ~empty_mask[:, 2:])
    midpoints = (centroids[:, rows, left_columns] + centroids[:, rows, left_columns + 2]) / 2
    centroids[:, rows, left_columns + 1] = midpoints


def _find_scanned_area(occupied_mask: np.ndarray, closing_size: int, max_hole_size: int) -> np.ndarray:
    """Return `occupied_mask` (H, W) with its narrow gaps closed and its small holes filled."""
    scanned_mask = ndimage.grey_closing(occupied_mask, closing_size, mode="constant")
    hole_labels, _ = ndimage.label(~scanned_mask)
    is_filled = [True]
    for spans in ndimage.find_objects(hole_labels):
        axes = zip(spans, scanned_mask.shape, strict=True)
        is_filled.append(all(0 < span.start >= span.stop - max_hole_size and span.stop < size for span, size in axes))
    return np.take(is_filled, hole_labels)


def _select_vertices(ground_mask: np.ndarray, region: Region) -> np.ndarray:
    """Return a mask (H, W) of the ground cells that can be a corner of a triangle over a gap in `region`."""
    # A triangle that extends far from `region` has a large empty circumcircle, so its corners border a wide gap.
    wide_gap_mask = ~ndimage.maximum_filter(ground_mask, WIDE_GAP_SIZE)
    candidate_mask = ndimage.maximum_filter(wide_gap_mask, 2 * WIDE_GAP_SIZE)
    candidate_mask[_pad_region(region, 2 * WIDE_GAP_SIZE)] = True
    return candidate_mask & ground_mask & ~ndimage.binary_erosion(ground_mask)


def _interpolate_triangles(vertices: np.ndarray, z: np.ndarray, queries: np.ndarray, max_radius: float) -> np.ndarray:
    """Return the elevation (n,) at `queries` (n, 2), from `vertices` (m, 2) with the elevations `z` (m,)."""
    # With four distant corners, any vertices can be triangulated, and every query is in a triangle.
    corner_distance = max(vertices.max(initial=0), queries.max()) + 4 * max_radius
    corners = corner_distance * np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
    triangulation = Delaunay(np.vstack([vertices, corners]))
    triangle_indices = triangulation.find_simplex(queries)
    used_triangles, query_to_triangle = np.unique_inverse(triangle_indices)
    vertex_indices = triangulation.simplices[used_triangles].T

    # As complex numbers, the cross product of u and v is (u.conj() * v).imag.
    first, second, third = (triangulation.points @ [1, 1j])[vertex_indices]
    first_z, second_z, third_z = np.append(z, np.full(len(corners), np.nan))[vertex_indices]
    doubled_areas = ((second - first).conj() * (third - first)).imag
    side_products = np.abs((second - first) * (third - second) * (first - third))
    doubled_areas[side_products > 2 * max_radius * np.abs(doubled_areas)] = np.nan
    gradients = ((third_z - first_z) * (second - first) - (second_z - first_z) * (third - first)) * 1j
    offsets = queries @ [1, 1j] - first[query_to_triangle]
    rises = (gradients[query_to_triangle].conj() * offsets).real / doubled_areas[query_to_triangle]
    elevations = first_z[query_to_triangle] + rises

    outside_mask = np.isnan(elevations)
    if outside_mask.any():
        _, nearest_indices = KDTree(vertices).query(queries[outside_mask], distance_upper_bound=max_radius / 2)
        elevations[outside_mask] = np.append(z, np.nan)[nearest_indices]
    return elevations


def _move_to_centers(x_offsets: np.ndarray, y_offsets: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Return the elevations (H, W) of the cells' centers, from `z` (H, W) at the given offsets from those centers.

    The slope of a cell is that of the plane spanned by the differences between its opposite neighbors, so a plane is
    reproduced exactly. The result is limited to the range of the neighbors, so that a cliff does not overshoot.
    """
    points = np.stack([x_offsets, y_offsets, z])
    padded_points = np.pad(points, [(0, 0), (1, 1), (1, 1)], constant_values=np.nan)
    height, width = z.shape
    neighbors = []
    for x_step, y_step in [(1, 0), (-1, 0), (0, 1), (0, -1)]:
        shifted_points = padded_points[:, 1 + y_step : height + 1 + y_step, 1 + x_step : width + 1 + x_step]
        neighbor = shifted_points + np.reshape([x_step, y_step, 0], (3, 1, 1))
        np.copyto(neighbor, points, where=np.isnan(neighbor[2]))
        neighbors.append(neighbor)
    east, west, north, south = neighbors
    normals = np.cross(east - west, north - south, axis=0)
    corrections = (normals[0] * x_offsets + normals[1] * y_offsets) / np.where(normals[2] > 0, normals[2], np.inf)
    neighbor_z = [z, *(neighbor[2] for neighbor in neighbors)]
    return np.clip(z + corrections, np.min(neighbor_z, axis=0), np.max(neighbor_z, axis=0))
