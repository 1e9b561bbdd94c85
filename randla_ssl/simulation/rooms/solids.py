"""The geometric primitives of generated rooms (boxes, cylinders and ellipsoids) and their rigid transforms."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from randla_ssl.simulation.rooms.materials import Material

type Vector3 = tuple[float, float, float]


class Shape(IntEnum):
    """The type of a primitive. The value is the number of leading axes along which its surface is curved."""

    BOX = 0
    CYLINDER = 2
    ELLIPSOID = 3


class Solid(NamedTuple):
    """A unit primitive under the affine transform `axes @ point + center`.

    The unit primitive is the cube [-1, 1]³, or the cylinder or sphere inscribed in that cube.

    Attributes:
        material: Material of the whole surface.
        center: Translation of the transform, shape (3,), in meters.
        axes: Linear part of the transform, shape (3, 3). Its columns are the semi-axes.
        shape: Type of the primitive.
    """

    material: Material
    center: np.ndarray
    axes: np.ndarray
    shape: Shape


def make_solid(
    material: Material, base_center: Vector3, size: Vector3, shape: Shape = Shape.BOX, shear: float = 0.0
) -> Solid:
    """Create an axis-aligned solid, optionally sheared along y.

    Args:
        material: Material of the surface.
        base_center: Center of the bottom face of the bounding box, in meters.
        size: Extent along x, y and z before shearing, in meters.
        shape: Type of the primitive.
        shear: Displacement toward -y per unit of height.

    Returns:
        The solid.
    """
    axes = np.diag(size) / 2
    axes[1, 2] = -shear * axes[2, 2]
    return Solid(material, base_center + axes[:, 2], axes, shape)


def make_rotation_matrix(yaw: float) -> np.ndarray:
    """Create the matrix of a rotation about the z axis.

    Args:
        yaw: Counterclockwise angle in radians.

    Returns:
        The rotation matrix, shape (3, 3).
    """
    cos = np.cos(yaw)
    sin = np.sin(yaw)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


class Pose(NamedTuple):
    """A local coordinate frame whose z axis is vertical.

    Attributes:
        origin: Position of the frame in its parent frame, shape (3,), in meters.
        yaw: Rotation about the z axis, in radians.
    """

    origin: np.ndarray
    yaw: float = 0.0

    def apply_offset(self, x: float = 0.0, y: float = 0.0, z: float = 0.0, yaw: float = 0.0) -> Pose:
        """Compose this pose with an offset in its local frame.

        Args:
            x: Translation along the local x axis, in meters.
            y: Translation along the local y axis, in meters.
            z: Translation along the z axis, in meters.
            yaw: Rotation applied after the translation, in radians.

        Returns:
            A new pose with the same parent frame.
        """
        translation = make_rotation_matrix(self.yaw) @ (x, y, z)
        return Pose(self.origin + translation, self.yaw + yaw)

    def transform_solids(self, solids: Iterable[Solid]) -> list[Solid]:
        """Transform solids from this frame to its parent frame.

        Args:
            solids: Solids in local coordinates.

        Returns:
            The solids in the parent frame's coordinates, in the same order.
        """
        rotation = make_rotation_matrix(self.yaw)
        return [
            Solid(solid.material, rotation @ solid.center + self.origin, rotation @ solid.axes, solid.shape)
            for solid in solids
        ]


IDENTITY_POSE = Pose(np.zeros(3))
