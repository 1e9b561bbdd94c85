"""Labeled triangle models, assembled from boxes, tubes, surfaces of revolution and other models."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from randla_ssl.simulation.close_range.classes import Label


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` (..., 3) scaled to unit length."""
    return vectors / (np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None] + 1e-12)


def compute_directions(azimuths: ArrayLike, elevations: ArrayLike) -> np.ndarray:
    """Return the unit vectors (..., 3) at `azimuths` and `elevations`, which are in radians and broadcast."""
    horizontal = np.cos(elevations)
    components = np.cos(azimuths) * horizontal, np.sin(azimuths) * horizontal, np.sin(elevations)
    return stack_coordinates(*components)


def stack_coordinates(x: ArrayLike, y: ArrayLike, z: ArrayLike) -> np.ndarray:
    """Broadcast `x`, `y` and `z`, and stack them along a new last axis."""
    return np.stack(np.broadcast_arrays(x, y, z), axis=-1)


def compute_rotation(yaw: float, tilt: float = 0.0) -> np.ndarray:
    """Return the matrix (3, 3) that tilts row vectors from +z toward +y, and then rotates them about z."""
    cosine = math.cos(yaw)
    sine = math.sin(yaw)
    tilt_matrix = np.array([(1, 0, 0), (0, math.cos(tilt), -math.sin(tilt)), (0, math.sin(tilt), math.cos(tilt))])
    return tilt_matrix @ np.array([(cosine, sine, 0), (-sine, cosine, 0), (0, 0, 1)])


def triangulate_grids(grids: np.ndarray) -> np.ndarray:
    """Return two triangles (T, 3, 3) for each cell of the vertex `grids` (..., U, V, 3)."""
    row_count, column_count = grids.shape[-3:-1]
    faces = _compute_grid_faces(row_count, column_count)
    return grids.reshape(-1, row_count * column_count, 3).astype(np.float32).take(faces, axis=1).reshape(-1, 3, 3)


@cache
def _compute_grid_faces(row_count: int, column_count: int) -> np.ndarray:
    corners = np.arange(row_count * column_count).reshape(row_count, column_count)[:-1, :-1].reshape(-1, 1)
    return (corners + np.array([0, 1, column_count + 1, 0, column_count + 1, column_count])).ravel()


@cache
def _compute_unit_box(rounding: float) -> np.ndarray:
    """Return the vertices (3T, 3) of a superellipsoid in the unit cube above the origin; of the cube at 0."""
    if rounding == 0:
        ring = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)])
        x, y = ring.T[:, None] * np.array([[0], [1], [1], [0]])
        grid = stack_coordinates(x, y, [[-1], [-1], [1], [1]])
    else:
        sphere = compute_directions(np.linspace(0, 2 * np.pi, 17), np.linspace(-np.pi / 2, np.pi / 2, 9)[:, None])
        grid = np.sign(sphere) * np.abs(sphere.round(9)) ** rounding
    return triangulate_grids(grid / 2 + (0, 0, 0.5)).reshape(-1, 3)


class Model:
    """Triangles with class codes, in meters. An object stands on z = 0, is centered on the z axis, and faces -y.

    Attributes:
        label: The class of the primitives that are added next.
    """

    def __init__(self, label: Label) -> None:
        self.label = label
        self._triangles = [np.empty((0, 3, 3), np.float32)]
        self._labels = [np.empty(0, np.uint8)]

    def add_triangles(self, triangles: np.ndarray) -> None:
        """Add `triangles` (T, 3, 3)."""
        self._triangles.append(triangles)
        self._labels.append(np.full(len(triangles), self.label.value, np.uint8))

    def add_surfaces(self, grids: np.ndarray) -> None:
        """Add the surfaces through the vertex `grids` (..., U, V, 3)."""
        self.add_triangles(triangulate_grids(grids))

    def add_box(self, base: ArrayLike, size: ArrayLike, *, rounding: float = 0.0, tilt: float = 0.0) -> None:
        """Add a box, or one for each row of `base`.

        Args:
            base: (3,) or (B, 3), the center of the bottom face.
            size: (3,) or (B, 3), the extents along x, y and z.
            rounding: 0 gives sharp edges, 0.3 a cushion and 1 an ellipsoid.
            tilt: Radians by which the top leans toward +y.
        """
        vertices = _compute_unit_box(round(rounding, 1)) * np.reshape(size, (-1, 1, 3))
        if tilt:
            vertices = vertices @ compute_rotation(0, tilt)
        self.add_triangles((vertices + np.reshape(base, (-1, 1, 3))).reshape(-1, 3, 3))

    def add_tubes(self, paths: ArrayLike, radii: ArrayLike, side_count: int = 6) -> None:
        """Add open tubes along the polylines `paths` (..., K, 3), with `radii` that broadcast to (..., K)."""
        centers = np.asarray(paths, float)
        tangents = normalize_vectors(np.gradient(centers, axis=-2))
        # The reference direction is arbitrary, but no axis-aligned tube is parallel to it.
        normals = normalize_vectors(np.cross(tangents, (0.83, 0.53, 0.17)))[..., None, :]
        binormals = np.cross(tangents[..., None, :], normals)
        angles = np.linspace(0, 2 * np.pi, side_count + 1)[:, None]
        rings = normals * np.cos(angles) + binormals * np.sin(angles)
        self.add_surfaces(centers[..., None, :] + rings * np.asarray(radii)[..., None, None])

    def add_revolution(self, radii: ArrayLike, heights: ArrayLike, side_count: int = 16) -> None:
        """Add the surface swept about the z axis by the profile of `radii` (K,) and `heights` (K,)."""
        angles = (np.arange(side_count + 1)[:, None] + 0.5) * 2 * np.pi / side_count
        self.add_surfaces(stack_coordinates(np.cos(angles) * radii, np.sin(angles) * radii, heights))

    def add_model(
        self, model: Model, position: ArrayLike, yaw: float = 0.0, *, tilt: float = 0.0, scale: float = 1.0
    ) -> None:
        """Add a copy of `model`, scaled, rotated as by `compute_rotation`, and translated to `position` (3,)."""
        triangles, labels = model.triangulate()
        vertices = triangles.reshape(-1, 3) @ (scale * compute_rotation(yaw, tilt)).astype(np.float32)
        self._triangles.append((vertices + np.asarray(position, np.float32)).reshape(-1, 3, 3))
        self._labels.append(labels)

    def triangulate(self) -> tuple[np.ndarray, np.ndarray]:
        """Return all triangles (T, 3, 3) as float32, and their class codes (T,)."""
        if len(self._triangles) > 1:
            self._triangles = [np.concatenate(self._triangles, dtype=np.float32)]
            self._labels = [np.concatenate(self._labels)]
        return self._triangles[0], self._labels[0]

    def compute_size(self) -> np.ndarray:
        """Return the extents (3,) of the smallest box that is centered on the z axis and stands on z = 0."""
        return np.abs(self.triangulate()[0].reshape(-1, 3).T, order="C").max(axis=1) * (2, 2, 1)


class Scene(NamedTuple):
    """A `model`, and the `viewpoints` (V, 3) that a scanner may occupy."""

    model: Model
    viewpoints: np.ndarray
