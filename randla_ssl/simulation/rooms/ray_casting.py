"""Ray casting against the solids of a generated room."""

from itertools import product

import numpy as np

from randla_ssl.simulation.rooms.solids import Shape, Solid

UNIT_CUBE_CORNERS = np.array(list(product((-1, 1), repeat=3))).T


class RayCaster:
    """Finds the first intersection of rays with a set of solids.

    Args:
        solids: The S solids of the scene, in world coordinates.

    Attributes:
        solids: The solids, in the order that solid indices refer to.
        centers: Center of each solid, shape (S, 3).
        corners: Corners of each solid's oriented bounding box, shape (S, 3, 8).
        inverse_axes: Linear map from world coordinates to each solid's unit primitive, shape (S, 3, 3).
    """

    def __init__(self, solids: list[Solid]) -> None:
        self.solids = solids
        self.centers = np.array([solid.center for solid in solids])
        axes = np.array([solid.axes for solid in solids])
        self.corners = axes @ UNIT_CUBE_CORNERS + self.centers[:, :, None]
        self.inverse_axes = np.linalg.inv(axes).astype(np.float32)

    def cast_rays(
        self, origin: np.ndarray, azimuths: np.ndarray, elevations: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Cast one ray for each pair of azimuth and elevation.

        Args:
            origin: Common origin of the rays, shape (3,).
            azimuths: Horizontal angles in radians, shape (A,).
            elevations: Vertical angles in radians, shape (E,).

        Returns:
            The first intersection of each ray, shape (N, 3), and the index of the intersected solid, shape (N,).
            The order is azimuth-major, and rays that intersect no solid are omitted.
        """
        directions = _compute_ray_directions(azimuths, elevations)
        depths = np.full(directions.shape[1:], np.inf, np.float32)
        solid_indices = np.zeros(directions.shape[1:], int)
        local_origins = np.einsum("sij,sj->si", self.inverse_axes, origin - self.centers).astype(np.float32)
        azimuth_masks, elevation_masks = self._compute_culling_masks(origin, azimuths, elevations)
        for solid_index in np.flatnonzero(azimuth_masks.any(axis=1) & elevation_masks.any(axis=1)):
            columns = azimuth_masks[solid_index].nonzero()[0]
            rows = elevation_masks[solid_index].nonzero()[0]
            window = np.s_[..., columns[0] : columns[-1] + 1, rows[0] : rows[-1] + 1]
            local_directions = self.inverse_axes[solid_index] @ directions[window].reshape(3, -1)
            shape = self.solids[solid_index].shape
            distances = _intersect_unit_primitive(shape, local_origins[solid_index], local_directions)
            distances = distances.reshape(depths[window].shape)
            solid_indices[window][distances < depths[window]] = solid_index
            np.minimum(depths[window], distances, out=depths[window])
        hit_indices = np.flatnonzero(np.isfinite(depths))
        offsets = directions.reshape(3, -1).take(hit_indices, axis=1) * depths.take(hit_indices)
        return offsets.T + origin, solid_indices.ravel()[hit_indices]

    def compute_normals(self, points: np.ndarray, solid_indices: np.ndarray) -> np.ndarray:
        """Compute the surface normals at points on the solids.

        Args:
            points: Surface points in world coordinates, shape (N, 3).
            solid_indices: Index of the solid that each point lies on, shape (N,).

        Returns:
            Outward unit normals, shape (N, 3).
        """
        inverse_axes = self.inverse_axes[solid_indices]
        shapes = np.array([solid.shape for solid in self.solids])[solid_indices]
        offsets = (points - self.centers[solid_indices]).astype(np.float32)
        local_points = np.einsum("nij,nj->ni", inverse_axes, offsets)
        local_normals = _compute_unit_primitive_normals(shapes, local_points)
        normals = np.einsum("nij,ni->nj", inverse_axes, local_normals)
        lengths = np.sqrt(np.einsum("ni,ni->n", normals, normals) + 1e-12)
        return normals / lengths[:, None]

    def _compute_culling_masks(
        self, origin: np.ndarray, azimuths: np.ndarray, elevations: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return masks (S, A) and (S, E) of the azimuths and elevations at which a ray can intersect each solid."""
        x, y, z = (self.corners - origin[:, None]).transpose(1, 0, 2)
        center_azimuths = np.arctan2(y.mean(axis=1), x.mean(axis=1))[:, None]
        corner_angles = _wrap_angles(np.arctan2(y, x) - center_azimuths)
        ray_angles = _wrap_angles(azimuths - center_azimuths)
        # The footprint of a solid that spans half a turn or more can contain the origin.
        surrounds_origin = np.ptp(corner_angles, axis=1, keepdims=True) >= np.pi
        azimuth_masks = surrounds_origin | _is_within_row_range(ray_angles, corner_angles)

        projected_distances = x * np.cos(center_azimuths) + y * np.sin(center_azimuths)
        min_distances = projected_distances.min(axis=1, keepdims=True).clip(0)
        max_distances = np.hypot(x, y).max(axis=1, keepdims=True)
        corner_elevations = np.hstack([np.arctan2(z, min_distances), np.arctan2(z, max_distances)])
        return azimuth_masks, _is_within_row_range(elevations, corner_elevations)


def _wrap_angles(angles: np.ndarray) -> np.ndarray:
    """Return `angles` wrapped to [-π, π)."""
    return (angles + np.pi) % (2 * np.pi) - np.pi


def _is_within_row_range(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return a mask (S, N) of the `values` between the minimum and the maximum of each row of `bounds` (S, M)."""
    return (values >= bounds.min(axis=1, keepdims=True)) & (values <= bounds.max(axis=1, keepdims=True))


def _compute_ray_directions(azimuths: np.ndarray, elevations: np.ndarray) -> np.ndarray:
    """Return float32 unit vectors (3, A, E) for `azimuths` (A,) and `elevations` (E,)."""
    azimuths = azimuths[:, None].astype(np.float32)
    elevations = elevations.astype(np.float32)
    x = np.cos(azimuths) * np.cos(elevations)
    y = np.sin(azimuths) * np.cos(elevations)
    z = np.sin(elevations)
    return np.stack(np.broadcast_arrays(x, y, z))


def _intersect_unit_primitive(shape: Shape, origin: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return the ray parameter (N,) at which each ray enters the unit primitive, or infinity for a miss.

    This is the slab method. Each flat axis bounds one interval of the ray parameter, the curved axes together bound
    another, and the ray is inside the primitive on the intersection of the intervals. `origin` has shape (3,) and
    `directions` has shape (3, N).
    """
    curved_axis_count = int(shape)
    with np.errstate(divide="ignore", invalid="ignore"):
        inverse_directions = 1 / directions[curved_axis_count:]
        lower_plane_t = (-1 - origin[curved_axis_count:, None]) * inverse_directions
        upper_plane_t = (1 - origin[curved_axis_count:, None]) * inverse_directions
        entry_t = np.minimum(lower_plane_t, upper_plane_t).max(axis=0, initial=0)
        exit_t = np.maximum(lower_plane_t, upper_plane_t).min(axis=0, initial=np.inf)
        if curved_axis_count:
            origin = origin[:curved_axis_count]
            directions = directions[:curved_axis_count]
            squared_lengths = (directions * directions).sum(axis=0)
            closest_t = -(origin @ directions) / squared_lengths
            half_chords = np.sqrt(closest_t * closest_t - (origin @ origin - 1) / squared_lengths)
            entry_t = np.maximum(entry_t, closest_t - half_chords)
            exit_t = np.minimum(exit_t, closest_t + half_chords)
        return np.where((entry_t > 0) & (entry_t < exit_t), entry_t, np.inf)


def _compute_unit_primitive_normals(shapes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return unnormalized outward normals (N, 3) at `points` (N, 3) on unit primitives of type `shapes` (N,)."""
    flat_face_mask = np.abs(points) > 0.999
    curved_face_mask = (np.arange(3) < shapes[:, None]) & ~flat_face_mask.any(axis=1, keepdims=True)
    return points * (flat_face_mask | curved_face_mask)
