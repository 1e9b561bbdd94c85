"""Sample the type of a room and the number and arrangement of its furniture."""

from collections.abc import Callable

import numpy as np

from randla_ssl.simulation.rooms import furniture
from randla_ssl.simulation.rooms.room import Room
from randla_ssl.simulation.rooms.solids import IDENTITY_POSE, Solid
from randla_ssl.simulation.rooms.walls import add_walls


def sample_room(rng: np.random.Generator) -> Room:
    """Sample a furnished office, meeting room or lounge.

    Args:
        rng: Random number generator.

    Returns:
        The room, with its walls, fixtures, furniture and clutter.
    """
    room = Room(rng)
    room_type = rng.choice(["office", "meeting", "lounge"])

    board_count = int(rng.integers(1, 3) if room_type == "meeting" else rng.random() < 0.55)
    add_walls(room, board_count)
    if room_type == "meeting":
        _add_table_with_chairs(room, width=rng.uniform(1.25, 2.1), depth=rng.uniform(0.75, 1.1), against_wall=False)

    sofa_count = int(rng.integers(1, 3) if room_type == "lounge" else rng.random() < 0.45)
    _add_wall_furniture(room, furniture.sample_sofa, sofa_count, min_size=(0.9, 0.75), max_size=(2.2, 0.95))
    if room_type == "lounge":
        width, depth, height = rng.uniform((0.6, 0.45, 0.35), (1.2, 0.7, 0.55))
        coffee_table = furniture.sample_table(rng, width, depth, height, is_oval=rng.random() < 0.4)
        room.place_object(coffee_table, width, depth, against_wall=False)

    desk_count = int(rng.integers(1, 4) if room_type == "office" else rng.random() < 0.3)
    for _ in range(desk_count):
        _add_table_with_chairs(room, width=rng.uniform(1, 1.7), depth=rng.uniform(0.55, 0.8), against_wall=True)

    bookcase_count = int(rng.integers(3))
    if room_type == "office":
        bookcase_count += 1
    _add_wall_furniture(room, furniture.sample_bookcase, bookcase_count, min_size=(0.6, 0.26), max_size=(1.3, 0.42))
    cabinet_count = int(rng.integers(2))
    _add_wall_furniture(room, furniture.sample_cabinet, cabinet_count, min_size=(0.4, 0.35), max_size=(0.9, 0.6))

    chair_count = rng.integers(3)
    for _ in range(chair_count):
        chair = furniture.sample_chair(rng)
        room.place_object(chair, width=0.55, depth=0.65, against_wall=rng.random() < 0.5)

    clutter_count = rng.integers(1, 6)
    for width, height in rng.uniform(0.2, (0.5, 0.7), (clutter_count, 2)):
        pose = IDENTITY_POSE.apply_offset(yaw=rng.normal(0, 0.3))
        clutter = pose.transform_solids(furniture.sample_clutter(rng, width, height))
        room.place_object(clutter, width, depth=width, against_wall=rng.random() < 0.75)
    return room


def _add_table_with_chairs(room: Room, width: float, depth: float, *, against_wall: bool) -> None:
    """Add a table and identical chairs that face it: one if `against_wall`, otherwise a row on each long side."""
    rng = room.rng
    height = rng.uniform(0.68, 0.8)
    is_oval = not against_wall and rng.random() < 0.35
    table = furniture.sample_table(rng, width, depth, height, is_oval=is_oval)
    chair = furniture.sample_chair(rng)
    table_pose = room.place_object(table, width, depth, against_wall=against_wall)
    if table_pose is None:
        return
    side_poses = [table_pose]
    chairs_per_side = 1
    if not against_wall:
        side_poses.append(table_pose.apply_offset(yaw=np.pi))
        chairs_per_side = int(width / 0.62)
    for side_pose in side_poses:
        for x in furniture.compute_centered_offsets(chairs_per_side, spacing=0.66):
            chair_pose = side_pose.apply_offset(
                x=x + rng.normal(0, 0.04),
                y=depth / 2 + rng.uniform(0.1, 0.45),
                yaw=rng.normal(np.pi, 0.4),
            )
            # The footprint excludes the front of the seat, which may extend under the table.
            if rng.random() < 0.9 and room.reserve_footprint(chair_pose.apply_offset(y=-0.15), 0.45, 0.35):
                room.solids += chair_pose.transform_solids(chair)


def _add_wall_furniture(
    room: Room,
    sample_object: Callable[[np.random.Generator, float, float], list[Solid]],
    object_count: int,
    min_size: tuple[float, float],
    max_size: tuple[float, float],
) -> None:
    """Place up to `object_count` objects against the walls, with (width, depth) between `min_size` and `max_size`."""
    for width, depth in room.rng.uniform(min_size, max_size, (object_count, 2)):
        room.place_object(sample_object(room.rng, width, depth), width, depth)
