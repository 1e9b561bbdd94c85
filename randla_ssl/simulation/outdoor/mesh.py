"""A triangle mesh assembled from frustums, beams and loose triangles."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from randla_ssl.simulation.outdoor.materials import Material

_CORNER_SIGNS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
# Vertices 0-3 are the bottom and 4-7 the top. No ray comes from below, so the bottom has no face.
_FRUSTUM_FACES = np.array(
    [(0, 1, 5), (0, 5, 4), (1, 2, 6), (1, 6, 5), (2, 3, 7), (2, 7, 6), (3, 0, 4), (3, 4, 7), (4, 5, 6), (4, 6, 7)]
)
_BEAM_FACES = np.array([(0, 1, 4), (0, 4, 3), (1, 2, 5), (1, 5, 4), (2, 0, 3), (2, 3, 5)])


class Rectangle(NamedTuple):
    """A rotated rectangle in meters. Its `length` axis is at `angle` radians from the x axis."""

    x: float
    y: float
    length: float
    width: float
    angle: float = 0.0

    def to_world(self, along: float, across: float) -> tuple[float, float]:
        """Return the world x and y of an offset from the center along the length and the width."""
        cosine = math.cos(self.angle)
        sine = math.sin(self.angle)
        return self.x + along * cosine - across * sine, self.y + along * sine + across * cosine

    def make_child(self, along: float, across: float, length: float, width: float, angle: float = 0.0) -> Rectangle:
        """Return a rectangle whose position and `angle` are relative to this one."""
        return Rectangle(*self.to_world(along, across), length, width, self.angle + angle)

    def expand(self, margin: float) -> Rectangle:
        """Return this rectangle with each side moved outward by `margin`."""
        return self._replace(length=self.length + 2 * margin, width=self.width + 2 * margin)

    def get_sides(self) -> list[Rectangle]:
        """Return the four sides as rectangles of zero width, whose `across` axis points inward."""
        return [
            self.make_child(0, -self.width / 2, self.length, 0),
            self.make_child(self.length / 2, 0, self.width, 0, math.pi / 2),
            self.make_child(0, self.width / 2, self.length, 0, math.pi),
            self.make_child(-self.length / 2, 0, self.width, 0, -math.pi / 2),
        ]


class Mesh:
    """Collects primitives as parameter rows, and triangulates them all at once."""

    def __init__(self) -> None:
        self._frustums: list[tuple[float, ...]] = []
        self._beams: list[tuple[float, ...]] = []
        self._triangles: list[np.ndarray] = []
        self._materials: list[np.ndarray] = []

    def add_frustum(
        self,
        base: Rectangle,
        bottom: float,
        top: float,
        material: Material,
        *,
        top_scale: tuple[float, float] = (1, 1),
        slope: tuple[float, float] = (0, 0),
    ) -> None:
        """Add a box, or a tapered box such as a roof.

        Args:
            base: The bottom face.
            bottom: Elevation of the bottom face.
            top: Elevation of the top face.
            material: Of all faces.
            top_scale: Length and width of the top face as fractions of `base`. (1, 0) is a gable roof.
            slope: Rise per meter along the length and the width.
        """
        self._frustums.append((*base, bottom, top, *top_scale, *slope, *material))

    def add_beam(self, start: ArrayLike, end: ArrayLike, radius: float, material: Material) -> None:
        """Add a triangular prism of circumradius `radius` from `start` (3,) to `end` (3,)."""
        self._beams.append((*np.asarray(start), *np.asarray(end), radius, *material))

    def add_triangles(self, triangles: np.ndarray, materials: ArrayLike) -> None:
        """Add `triangles` (T, 3, 3) with one material (4,) or a material each (T, 4)."""
        self._triangles.append(triangles.astype(np.float32, copy=False))
        self._materials.append(np.broadcast_to(np.asarray(materials, np.float32), (len(triangles), 4)))

    def triangulate(self) -> tuple[np.ndarray, np.ndarray]:
        """Return all triangles (T, 3, 3) and their materials (T, 4), both float32."""
        triangles = list(self._triangles)
        materials = list(self._materials)
        for rows, compute_vertices, faces in (
            (self._frustums, _compute_frustum_vertices, _FRUSTUM_FACES),
            (self._beams, _compute_beam_vertices, _BEAM_FACES),
        ):
            if rows:
                table = np.array(rows)
                triangles.append(compute_vertices(table[:, :-4])[:, faces].reshape(-1, 3, 3))
                materials.append(np.repeat(table[:, -4:], len(faces), axis=0))
        return np.concatenate(triangles, dtype=np.float32), np.concatenate(materials, dtype=np.float32)


def _compute_frustum_vertices(table: np.ndarray) -> np.ndarray:
    x, y, _, _, angle, bottom, top, _, _, along_slope, across_slope = table.T[..., None]
    lower = _CORNER_SIGNS * table[:, None, 2:4] / 2
    along, across = np.concatenate([lower, lower * table[:, None, 7:9]], axis=1).transpose(2, 0, 1)
    z = np.where(np.arange(8) < 4, bottom, top) + along * along_slope + across * across_slope
    cosine = np.cos(angle)
    sine = np.sin(angle)
    return np.stack([x + along * cosine - across * sine, y + along * sine + across * cosine, z], axis=-1)


def _compute_beam_vertices(table: np.ndarray) -> np.ndarray:
    axis = table[:, 3:6] - table[:, :3]
    # The reference direction is arbitrary, but no beam is parallel to it.
    first = np.cross(axis, (0.31, 0.17, 0.93))
    second = np.cross(axis, first)
    basis = np.stack([first, second], axis=1)
    basis /= np.linalg.norm(basis, axis=2, keepdims=True) + 1e-12
    ring = np.array([(1, 0), (-0.5, 0.866), (-0.5, -0.866)]) @ basis * table[:, 6, None, None]
    return np.concatenate([table[:, None, :3] + ring, table[:, None, 3:6] + ring], axis=1)
