"""The floor plan of a generated room, and collision-free placement of objects on it."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from randla_ssl.simulation.rooms.materials import Label, sample_material
from randla_ssl.simulation.rooms.solids import Pose, Solid, make_rotation_matrix, make_solid

GRID_CELL_SIZE = 0.05  # The resolution of the floor's occupancy grid, in meters.
WALL_THICKNESS = 0.3  # In meters.
MAX_PLACEMENT_ATTEMPTS = 20


class Wall(NamedTuple):
    """One edge of a floor plan.

    Attributes:
        pose: Frame at the start of the edge. The wall runs along +x, and the interior is on its +y side.
        length: Length in meters.
    """

    pose: Pose
    length: float


class Room:
    """A rectangular or L-shaped room with one corner at the origin. It initially has only a floor and a ceiling.

    Args:
        rng: Random number generator, which determines the floor plan.

    Attributes:
        rng: Random number generator for everything that is added to the room.
        size: Interior extent along x, y and z, shape (3,), in meters.
        free_mask: 2D grid of cells of `GRID_CELL_SIZE`, true where the floor is unoccupied.
        walls: Edges of the floor plan, in counterclockwise order.
        solids: All solids of the room, in world coordinates.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.size = rng.uniform((3.4, 2.9, 2.35), (5.6, 4.4, 2.9))
        size_x, size_y, height = self.size
        self.free_mask = np.ones((int(size_x / GRID_CELL_SIZE), int(size_y / GRID_CELL_SIZE)), bool)
        corners = [(0, 0), (size_x, 0), (size_x, size_y), (0, size_y)]
        is_l_shaped = size_x * size_y > 13 and rng.random() < 0.45
        if is_l_shaped:
            inner_x, inner_y = rng.uniform(0.55, 0.75, 2) * (size_x, size_y)
            corners[2:3] = [(size_x, inner_y), (inner_x, inner_y), (inner_x, size_y)]
            self.free_mask[int(inner_x / GRID_CELL_SIZE) :, int(inner_y / GRID_CELL_SIZE) :] = False
        vertices = np.pad(corners, ((0, 0), (0, 1)))
        edges = np.roll(vertices, -1, axis=0) - vertices
        self.walls = [
            Wall(Pose(vertex, np.arctan2(edge[1], edge[0])), float(np.linalg.norm(edge)))
            for vertex, edge in zip(vertices, edges, strict=True)
        ]

        slab_size = (size_x + 2 * WALL_THICKNESS, size_y + 2 * WALL_THICKNESS, WALL_THICKNESS)
        floor_material = sample_material(rng, Label.FLOOR, {"wood": 2, "gray": 2, "fabric": 1, "paint": 1})
        ceiling_material = sample_material(rng, Label.CEILING, {"white": 1, "paint": 1})
        self.solids = [
            make_solid(floor_material, (size_x / 2, size_y / 2, -WALL_THICKNESS), slab_size),
            make_solid(ceiling_material, (size_x / 2, size_y / 2, height), slab_size),
        ]

    def reserve_footprint(self, pose: Pose, width: float, depth: float) -> bool:
        """Mark a rectangle of the floor as occupied, if all of it is inside the room and unoccupied.

        Args:
            pose: Center and orientation of the rectangle.
            width: Extent along the x axis of `pose`, in meters.
            depth: Extent along the y axis of `pose`, in meters.

        Returns:
            Whether the rectangle was reserved. If it was not, `free_mask` is unchanged.
        """
        # 1.5 samples per cell cover every cell at any yaw.
        axis_samples = [
            np.linspace(-0.5, 0.5, int(1.5 * extent / GRID_CELL_SIZE) + 2) * extent for extent in (width, depth)
        ]
        local_points = np.reshape(np.meshgrid(*axis_samples), (2, -1))
        points = make_rotation_matrix(pose.yaw)[:2, :2] @ local_points + pose.origin[:2, None]
        cell_indices = np.floor(points / GRID_CELL_SIZE).astype(int)
        if cell_indices.min() < 0 or (cell_indices.max(axis=1) >= self.free_mask.shape).any():
            return False
        if not self.free_mask[*cell_indices].all():
            return False
        self.free_mask[*cell_indices] = False
        return True

    def place_object(
        self, solids: list[Solid], width: float, depth: float, *, against_wall: bool = True
    ) -> Pose | None:
        """Add an object at a random unoccupied position, by rejection sampling.

        Args:
            solids: The object's solids, centered on the origin and facing +y.
            width: Extent of its footprint along x, in meters.
            depth: Extent of its footprint along y, in meters.
            against_wall: Whether its back is next to a wall. If false, it is 0.4 to 1.5 m from one.

        Returns:
            The object's pose, or None if `MAX_PLACEMENT_ATTEMPTS` attempts failed and the object was not added.
        """
        wall_distance_range = (0, 0.05) if against_wall else (0.4, 1.5)
        yaw_std = 0.015 if against_wall else 0.25
        for _ in range(MAX_PLACEMENT_ATTEMPTS):
            wall = self.walls[self.rng.integers(len(self.walls))]
            wall_distance = self.rng.uniform(*wall_distance_range)
            x = width / 2 + self.rng.random() * (wall.length - width)
            y = depth / 2 + wall_distance + 0.03
            pose = wall.pose.apply_offset(x, y, yaw=self.rng.normal(0, yaw_std))
            if self.reserve_footprint(pose.apply_offset(y=GRID_CELL_SIZE / 2), width, depth - GRID_CELL_SIZE):
                self.solids += pose.transform_solids(solids)
                return pose
        return None

    def find_camera_positions(self) -> np.ndarray:
        """Find the floor positions with enough clearance from walls and objects for a camera.

        Returns:
            The x and y coordinates, shape (N, 2), in meters. There is at least one if any cell is unoccupied.
        """
        clearance = ndimage.distance_transform_edt(np.pad(self.free_mask, 1))[1:-1, 1:-1] * GRID_CELL_SIZE
        min_clearance = min(0.3, clearance.max() * 0.7)
        return (np.argwhere(clearance >= min_clearance) + 0.5) * GRID_CELL_SIZE
