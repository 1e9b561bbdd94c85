"""The labeled points of a file, as arrays of point index, class and origin."""

import enum
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np


class Origin(enum.IntEnum):
    """How a label was made. Runs store these values."""

    FILE = 0
    """It was read from the file's own label field."""
    CLICK = 1
    """The user clicked it."""
    CORRECTION = 2
    """The user added it to the labels of an earlier run, and so after seeing a prediction."""
    POLYGON = 3
    """The point lies under or over a polygon of that class, so the label may be wrong."""


@dataclass(frozen=True, eq=False)
class Annotations:
    """The n labeled points of one file.

    Attributes:
        point_indices: (n,) indices of the points in the file, ascending.
        class_codes: (n,) the user's class codes.
        origins: (n,) uint8 values of `Origin`.
    """

    point_indices: np.ndarray
    class_codes: np.ndarray
    origins: np.ndarray

    @classmethod
    def create(cls, point_indices: np.ndarray, class_codes: np.ndarray, origin: Origin = Origin.FILE) -> Self:
        """Create labels that all have one origin.

        Args:
            point_indices: (n,) indices of the points in the file, ascending.
            class_codes: (n,) class codes.
            origin: How they were made.

        Returns:
            The labels.
        """
        return cls(point_indices, class_codes, np.broadcast_to(np.uint8(origin), len(point_indices)))

    @classmethod
    def create_empty(cls) -> Self:
        """Create the labels of an unlabeled file.

        Returns:
            Labels with n = 0.
        """
        return cls.create(np.empty(0, np.int64), np.empty(0, np.int32))

    def __len__(self) -> int:
        return len(self.point_indices)

    def __getitem__(self, selection: np.ndarray) -> Self:
        return type(self)(self.point_indices[selection], self.class_codes[selection], self.origins[selection])

    def merge(self, other: Annotations) -> Self:
        """Combine these labels with `other`, which applies to the points that have no label here."""
        point_indices, indices = np.unique(np.r_[self.point_indices, other.point_indices], return_index=True)
        class_codes = np.r_[self.class_codes, other.class_codes][indices]
        return type(self)(point_indices, class_codes, np.r_[self.origins, other.origins][indices])

    def match_point_indices(self, point_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find the labeled points in a scene.

        Args:
            point_indices: (N,) the scene's points, ascending and not empty.

        Returns:
            `label_indices` and `scene_indices`, both (m,): the matching positions in these labels and in
            `point_indices`.
        """
        scene_indices = np.minimum(np.searchsorted(point_indices, self.point_indices), len(point_indices) - 1)
        label_indices = np.flatnonzero(point_indices[scene_indices] == self.point_indices)
        return label_indices, scene_indices[label_indices]

    def mark_corrections(self, previous: Annotations) -> Self:
        """Record which labels were added since an earlier run.

        Args:
            previous: That run's labels of the same file.

        Returns:
            These labels. Those of `previous` keep their origin, and the others are corrections. If `previous` is
            empty, the user has seen no prediction that was trained on this file, and nothing changes.
        """
        if not len(previous):
            return self
        label_indices, previous_indices = self.match_point_indices(previous.point_indices)
        origins = np.full(len(self), Origin.CORRECTION, np.uint8)
        origins[label_indices] = previous.origins[previous_indices]
        return type(self)(self.point_indices, self.class_codes, origins)


class PolygonLabels(NamedTuple):
    """The n points of one file that lie inside a polygon. Many of them are not of the polygon's class.

    Attributes:
        annotations: The points, with their polygons' classes.
        boundary_distances: (n,) each point's horizontal distance from its polygon's boundary, in meters.
    """

    annotations: Annotations
    boundary_distances: np.ndarray
