"""The shapes that the tools draw, and the points that they select at full resolution."""

import itertools
from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pydantic
import shapely

from randla_ssl.app.classification import Flag, has_flags
from randla_ssl.app.editing.point_sets import Position, Record
from randla_ssl.app.index.blocks import Node, compute_bounds, compute_overlap_mask
from randla_ssl.app.index.point_index import PointIndex

MAX_VERTEX_COUNT = 20_000


class NodePoints(NamedTuple):
    """The points at `offsets` (n,) in `node`, ascending."""

    node: Node
    offsets: np.ndarray


class Slab(Record, frozen=True):
    """The points within half of `thickness` of the plane through `center` with the unit `normal`, in meters."""

    center: Position
    normal: Position
    thickness: pydantic.PositiveFloat


class Visibility(Record, frozen=True):
    """Which points the user sees, and so may edit.

    Attributes:
        hidden_codes: The hidden classes.
        hides_unlisted: Whether the points of no listed class are hidden.
        slab: The cross-section, if there is one.
        max_z: The height in meters above which points are hidden, if there is one.
    """

    hidden_codes: frozenset[int] = frozenset()
    hides_unlisted: bool = False
    slab: Slab | None = None
    max_z: float | None = None

    @property
    def hides_classes(self) -> bool:
        """Whether the visible points depend on their classes."""
        return bool(self.hidden_codes) or self.hides_unlisted

    def compute_mask(self, xyz: np.ndarray, codes: np.ndarray, listed_codes: list[int]) -> np.ndarray:
        """Return which (n,) of the points `xyz` (n, 3) with the classes `codes` (n,) are visible."""
        mask = ~np.isin(codes, list(self.hidden_codes))
        if self.hides_unlisted:
            mask &= np.isin(codes, listed_codes)
        if self.max_z is not None:
            mask &= xyz[:, 2] <= self.max_z
        if self.slab is not None:
            mask &= np.abs((xyz - self.slab.center) @ self.slab.normal) <= self.slab.thickness / 2
        return mask


class PointShape(Record, frozen=True):
    """The point at `offset` in the node `node_id`, or its whole superpoint."""

    type: Literal["point", "superpoint"]
    node_id: pydantic.NonNegativeInt
    offset: pydantic.NonNegativeInt


class MarkerShape(Record, frozen=True):
    """The points of the stroke of the edit `edit_id`."""

    type: Literal["marker"]
    edit_id: int


class BrushShape(Record, frozen=True):
    """A union of spheres, each given as x, y, z and radius in meters."""

    type: Literal["brush"]
    spheres: Annotated[
        list[tuple[float, float, float, float]], pydantic.Field(min_length=1, max_length=MAX_VERTEX_COUNT)
    ]

    def find_points(self, index: PointIndex) -> Iterator[NodePoints]:
        """Yield the points inside the shape, by node."""
        centers, radii = np.hsplit(np.array(self.spheres), [3])
        boxes = np.stack([centers - radii, centers + radii], axis=1)
        for node in index.find_nodes(compute_bounds(boxes.reshape(-1, 3))):
            sphere_indices = np.flatnonzero(compute_overlap_mask(boxes, node.bounds))
            if not len(sphere_indices):
                continue
            xyz = node.read_points()["xyz"]
            low, high = compute_bounds(boxes[sphere_indices].reshape(-1, 3))
            offsets = np.flatnonzero(((xyz >= low) & (xyz <= high)).all(axis=1))
            columns = np.ascontiguousarray(xyz[offsets].T)
            inside_mask = np.zeros(len(offsets), bool)
            for center, (radius,) in zip(centers[sphere_indices], radii[sphere_indices], strict=True):
                inside_mask |= np.square(columns - center[:, None]).sum(axis=0) <= radius**2
            yield NodePoints(node, offsets[inside_mask])


class LassoShape(Record, frozen=True):
    """The points in front of the camera whose projection lies inside a polygon, at any depth.

    Attributes:
        matrix: The column-major 4 × 4 matrix from meters to clip coordinates.
        polygon: The vertices in normalized device coordinates. Where it crosses itself, the even-odd rule applies.
    """

    type: Literal["lasso"]
    matrix: Annotated[list[float], pydantic.Field(min_length=16, max_length=16)]
    polygon: Annotated[list[tuple[float, float]], pydantic.Field(min_length=3, max_length=MAX_VERTEX_COUNT)]

    def find_points(self, index: PointIndex) -> Iterator[NodePoints]:
        """Yield the points inside the shape, by node."""
        polygon = shapely.Polygon(self.polygon)
        shapely.prepare(polygon)
        low, high = compute_bounds(np.array(self.polygon))[:, :, None]

        def compute_margins(clip: np.ndarray) -> np.ndarray:
            """Return (5, n) values that are all positive for a point in the polygon's bounding frustum."""
            return np.vstack([clip[:2] - low * clip[3], high * clip[3] - clip[:2], clip[2] + clip[3]])

        for node in index.find_nodes():
            corners = np.array(list(itertools.product(*node.bounds.T)))
            if (compute_margins(self._project_points(corners)) < 0).all(axis=1).any():
                continue
            clip = self._project_points(node.read_points()["xyz"])
            offsets = np.flatnonzero((compute_margins(clip) > 0).all(axis=0))
            x, y, _, w = clip[:, offsets]
            yield NodePoints(node, offsets[shapely.contains_xy(polygon, x / w, y / w)])

    def _project_points(self, xyz: np.ndarray) -> np.ndarray:
        """Return the clip coordinates (4, n) of `xyz` (n, 3)."""
        matrix = np.reshape(self.matrix, (4, 4)).T
        return matrix[:, :3] @ xyz.T + matrix[:, 3:]


type Shape = Annotated[PointShape | MarkerShape | BrushShape | LassoShape, pydantic.Field(discriminator="type")]


def compute_editable_mask(
    xyz: np.ndarray, results: np.ndarray, visibility: Visibility, listed_codes: list[int]
) -> np.ndarray:
    """Return which (n,) of the points `xyz` (n, 3) with `results` (n,) are visible and not locked."""
    return visibility.compute_mask(xyz, results["code"], listed_codes) & ~has_flags(results, Flag.LOCKED)
