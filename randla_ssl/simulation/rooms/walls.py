"""The walls of a generated room, with their doors, windows, boards, columns and pictures."""

from typing import NamedTuple

import numpy as np

from randla_ssl.simulation.rooms.furniture import make_framed_panel
from randla_ssl.simulation.rooms.materials import Label, Material, sample_material
from randla_ssl.simulation.rooms.room import GRID_CELL_SIZE, WALL_THICKNESS, Room
from randla_ssl.simulation.rooms.solids import Pose, Shape, make_solid

FRAME_FINISHES = {"white": 2, "wood": 1, "gray": 1}
MIN_FRAME_PROTRUSION = 0.01  # In meters.


class _WallSegment(NamedTuple):
    """A section of a wall that has at most one fixture. `pose` is the center of its bottom interior edge."""

    pose: Pose
    length: float
    material: Material


def add_walls(room: Room, board_count: int) -> None:
    """Divide the walls into segments, assign fixtures to random segments, and add the solids of both to the room.

    Args:
        room: The room, which is modified in place.
        board_count: Number of boards. The numbers of doors, windows, columns and pictures are random.
    """
    rng = room.rng
    segments = _sample_wall_segments(room)
    fixture_labels = [Label.DOOR, Label.WINDOW, Label.BOARD, Label.COLUMN, Label.CLUTTER]
    fixture_counts = rng.integers((1, 0, board_count, 0, 0), (2, 3, board_count, 2, 1), endpoint=True)
    fixtures = iter(np.repeat(fixture_labels, fixture_counts))
    for segment_index in rng.permutation(len(segments)):
        _add_wall_segment(room, segments[segment_index], fixture_label=next(fixtures, None))


def _sample_wall_segments(room: Room) -> list[_WallSegment]:
    """Return the segments of all walls, of equal length within a wall. Most walls share one material."""
    rng = room.rng
    default_material = sample_material(rng, Label.WALL, {"paint": 1})
    segments = []
    for wall in room.walls:
        material = default_material
        if rng.random() < 0.08:
            material = sample_material(rng, Label.WALL, {"white": 1, "fabric": 1, "wood": 1, "gray": 1})
        segment_count = max(1, int(wall.length / rng.uniform(1.2, 1.8)))
        for index in range(segment_count):
            pose = wall.pose.apply_offset(x=(index + 0.5) * wall.length / segment_count)
            segments.append(_WallSegment(pose, wall.length / segment_count, material))
    return segments


def _add_wall_segment(room: Room, segment: _WallSegment, fixture_label: int | None) -> None:
    """Add the fixture of class `fixture_label`, if any, and the wall around its opening."""
    max_width = 1.05 if fixture_label == Label.DOOR else 1.8
    width = min(segment.length - 0.1, room.rng.uniform(0.8, max_width))
    center_x = room.rng.uniform(-0.4, 0.4) * (segment.length - width)
    fixture_pose = segment.pose.apply_offset(x=center_x)
    opening = None
    match fixture_label:
        case Label.DOOR:
            opening = _add_door(room, fixture_pose, width)
        case Label.WINDOW:
            opening = _add_window(room, fixture_pose, width)
        case Label.BOARD | Label.CLUTTER:
            _add_wall_panel(room, fixture_pose, width, Label(fixture_label))
        case Label.COLUMN:
            _add_column(room, segment, center_x)

    # Each rectangle is (min_x, max_x, min_z, max_z) in the frame of the segment.
    half_length = segment.length / 2
    height = room.size[2]
    rectangles = [(-half_length, half_length, 0.0, height)]
    if opening:
        bottom, top = opening
        left = center_x - width / 2
        right = center_x + width / 2
        rectangles = [
            (-half_length, left, 0, height),
            (right, half_length, 0, height),
            (left, right, 0, bottom),
            (left, right, top, height),
        ]
    for min_x, max_x, min_z, max_z in rectangles:
        if max_z > min_z:
            base_center = ((min_x + max_x) / 2, -WALL_THICKNESS / 2, min_z)
            size = (max_x - min_x, WALL_THICKNESS, max_z - min_z)
            room.solids += segment.pose.transform_solids([make_solid(segment.material, base_center, size)])


def _add_door(room: Room, pose: Pose, width: float) -> tuple[float, float]:
    """Add a door, and reserve the floor in front of it.

    Returns:
        The bottom and top heights of the opening that the wall must have.
    """
    rng = room.rng
    frame_material = sample_material(rng, Label.DOOR, FRAME_FINISHES)
    bottom = 0.0
    top = rng.uniform(1.98, 2.15)
    offset_y = rng.uniform(-0.05, 0.01)
    panel_material = sample_material(rng, Label.DOOR, {"wood": 6, "gray": 1})
    handle_material = sample_material(rng, Label.DOOR, {"gray": 1, "dark": 1})
    handle = make_solid(handle_material, (width / 2 - 0.16, 0.04, 1), (0.13, 0.06, 0.04))
    protrusion = max(MIN_FRAME_PROTRUSION, 0.015 - offset_y)
    framed_panel = make_framed_panel(frame_material, panel_material, width, bottom, top, protrusion)
    room.solids += pose.apply_offset(y=offset_y).transform_solids([handle, *framed_panel])
    room.reserve_footprint(pose.apply_offset(y=0.35), width - 0.1, 0.5)
    return bottom, top


def _add_window(room: Room, pose: Pose, width: float) -> tuple[float, float]:
    """Add a window with a mullion and a blind.

    Returns:
        The bottom and top heights of the opening that the wall must have.
    """
    rng = room.rng
    frame_material = sample_material(rng, Label.WINDOW, FRAME_FINISHES)
    bottom, top, offset_y = rng.uniform((0.7, 1.85, -0.2), (1.0, 2.25, -0.1))
    glass_material = sample_material(rng, Label.WINDOW, {"white": 1, "gray": 1, "dark": 1})
    glass_material = glass_material._replace(return_probability=0.15, texture_contrast=0.2)
    blind_material = sample_material(rng, Label.WINDOW, {"white": 1, "gray": 1})
    blind_material = blind_material._replace(texture_frequency=np.array([1, 1, 30]))
    blind_height = (top - bottom) * rng.uniform(0.05, 0.6)
    mullion = make_solid(frame_material, (0, 0, bottom), (0.06, 0.06, top - bottom))
    blind = make_solid(blind_material, (0, 0.03, top - blind_height), (width, 0.02, blind_height))
    framed_panel = make_framed_panel(frame_material, glass_material, width, bottom, top, MIN_FRAME_PROTRUSION)
    room.solids += pose.apply_offset(y=offset_y).transform_solids([mullion, blind, *framed_panel])
    return bottom, top


def _add_wall_panel(room: Room, pose: Pose, width: float, label: Label) -> None:
    """Add a board if `label` is `Label.BOARD`, or a picture if it is `Label.CLUTTER`."""
    rng = room.rng
    frame_material = sample_material(rng, label, FRAME_FINISHES)
    bottom, top, offset_y = rng.uniform((0.8, 1.7, 0.012), (1.15, 2.1, 0.035))
    if label == Label.BOARD:
        panel_material = sample_material(rng, label, {"white": 4, "dark": 1})
    else:
        panel_material = sample_material(rng, label, {"print": 2, "gray": 1})
        bottom = top - rng.uniform(0.35, 0.7)
        width *= 0.7
    framed_panel = make_framed_panel(frame_material, panel_material, width, bottom, top, MIN_FRAME_PROTRUSION)
    room.solids += pose.apply_offset(y=offset_y).transform_solids(framed_panel)


def _add_column(room: Room, segment: _WallSegment, center_x: float) -> None:
    """Add a round or square column at `center_x` along `segment`, unless the floor there is occupied."""
    width, depth = room.rng.uniform((0.25, 0.22), (0.5, 0.45))
    if room.rng.random() < 0.45:
        shape = Shape.CYLINDER
        center_y = width * 0.6
    else:
        shape = Shape.BOX
        center_y = depth - width / 2
    front_y = center_y + width / 2
    footprint_pose = segment.pose.apply_offset(center_x, (front_y + GRID_CELL_SIZE) / 2)
    if room.reserve_footprint(footprint_pose, width, front_y - GRID_CELL_SIZE):
        material = segment.material._replace(label=Label.COLUMN)
        column = make_solid(material, (center_x, center_y, 0), (width, width, room.size[2]), shape)
        room.solids += segment.pose.transform_solids([column])
