"""Rooms: their shell, and the arrangement of their furniture."""

import math

import numpy as np
from numpy.random import Generator

from randla_ssl.simulation.close_range import furniture, seating
from randla_ssl.simulation.close_range.classes import Label
from randla_ssl.simulation.close_range.crops import make_potted_plant
from randla_ssl.simulation.close_range.model import Model, Scene, compute_rotation, stack_coordinates
from randla_ssl.simulation.close_range.street_objects import make_person
from randla_ssl.simulation.outdoor.mesh import Rectangle
from randla_ssl.simulation.outdoor.site import draw_key, draw_log_uniform

# For each room type: the item that it always has, and the relative probabilities of the others.
_ROOM_TYPES: dict[str, tuple[str, dict[str, float]]] = {
    "office": ("desk", {"desk": 6, "cabinet": 3, "shelf": 1.5, "table": 1.2, "chair": 3, "sofa": 0.3}),
    "meeting": ("table", {"table": 4, "chair": 3, "cabinet": 1, "television": 0.5, "shelf": 0.7}),
    "lounge": ("sofa", {"sofa": 3, "low_table": 2, "television": 1, "shelf": 1.5, "cabinet": 1.5, "table": 1}),
    "bedroom": ("bed", {"bed": 0.5, "cabinet": 4, "desk": 1, "shelf": 1, "chair": 1, "low_table": 1}),
    "kitchen": ("counter", {"counter": 3, "table": 2, "cabinet": 2, "stool": 1, "shelf": 1}),
}
_ROOM_WEIGHTS = {"office": 4.5, "meeting": 1.3, "lounge": 2, "bedroom": 1.7, "kitchen": 1}
_ACCESSORY_WEIGHTS = {"clutter": 6, "lamp": 0.6, "plant": 0.8, "person": 0.25, "column": 0.4, "stool": 0.3}
_WALL_PROBABILITIES = {"table": 0.1, "low_table": 0.2, "chair": 0.4, "desk": 0.55, "person": 0.0, "stool": 0.2}


class _Room:
    """A rectangular floor centered on the origin, and the axis-aligned footprints that occupy it."""

    def __init__(self, rng: Generator) -> None:
        self.rng = rng
        self.model = Model(Label.GROUND)
        self.size = np.array([draw_log_uniform(rng, 3.3, 9.5), draw_log_uniform(rng, 3, 7)])
        self.height = rng.uniform(2.4, 3.4)
        self.sides = Rectangle(0, 0, *self.size).get_sides()
        self.clutter_density = draw_log_uniform(rng, 0.7, 7)
        self.chair = seating.make_chair(rng, 0.2)
        # Rows are x, y, half extent in x, half extent in y, and height. The first row reserves a viewpoint.
        self.footprints = np.array([(*rng.uniform(-0.2, 0.2, 2) * self.size, 0.1, 0.1, 0)])

    def place_model(self, model: Model, wall_probability: float) -> None:
        """Add `model` at a free position, against a wall with `wall_probability`. A full room omits it."""
        rng = self.rng
        size = model.compute_size()
        for _ in range(20):
            side = self.sides[rng.integers(4)]
            if rng.random() < wall_probability:
                along = np.clip(rng.uniform(-0.7, 0.7), -0.495, 0.495) * (side.length - size[0])
                center = np.array(side.to_world(along, size[1] / 2 + rng.uniform(0.01, 0.1)))
                yaw = side.angle + math.pi
            else:
                center = rng.uniform(-0.4, 0.4, 2) * self.size
                yaw = side.angle + rng.normal(0, rng.choice([0.02, 0.02, 0.5]))
            half_extents = size[:2] / 2 @ np.abs(compute_rotation(yaw)[:2, :2])
            overlaps = np.abs(self.footprints[:, :2] - center) < self.footprints[:, 2:4] + half_extents - 0.03
            if (np.abs(center) + half_extents <= self.size / 2).all() and not overlaps.all(axis=1).any():
                self._add_at(model, center, yaw, (*half_extents, size[2]))
                return

    def _add_at(self, model: Model, center: np.ndarray, yaw: float, bounds: tuple[float, ...]) -> None:
        self.model.add_model(model, (*center, 0), yaw)
        self.footprints = np.vstack([self.footprints, (*center, *bounds)])


def build_interior(rng: Generator) -> Scene:
    """Return a furnished room, with viewpoints at eye level that are outside all furniture."""
    room = _Room(rng)
    room.model.add_box((0, 0, -0.1), (*room.size, 0.1))
    _add_ceiling(room)
    for side in room.sides:
        room.model.add_model(_make_wall(room, side.length), (side.x, side.y, 0), side.angle + math.pi)
    first_item, weights = _ROOM_TYPES[draw_key(rng, _ROOM_WEIGHTS)]
    area = room.size.prod()
    items = [first_item, *(draw_key(rng, weights) for _ in range(2 + int(area * rng.uniform(0.15, 0.4))))]
    items += [draw_key(rng, _ACCESSORY_WEIGHTS) for _ in range(1 + int(area * rng.uniform(0.05, 0.35)))]
    for item in items:
        room.place_model(_make_item(room, item), _WALL_PROBABILITIES.get(item, 0.85))

    candidates = np.column_stack([rng.uniform(-0.42, 0.42, (80, 2)) * room.size, rng.uniform(1.2, 1.85, 80)])
    inside = (np.abs(candidates[:, None, :2] - room.footprints[:, :2]) < room.footprints[:, 2:4]).all(axis=2)
    blocked = (inside & (candidates[:, 2:] < room.footprints[:, 4] + 0.3)).any(axis=1)
    return Scene(room.model, np.vstack([(*room.footprints[0, :2], 1.5), candidates[~blocked]]))


def _add_ceiling(room: _Room) -> None:
    rng = room.rng
    room.model.label = Label.CEILING
    room.model.add_box((0, 0, room.height), (*room.size, 0.1))
    x = np.arange(-room.size[0] / 2 + 1, room.size[0] / 2, rng.uniform(1.5, 3))
    if rng.random() < 0.25:
        room.model.add_box(stack_coordinates(x - 0.6, 0, room.height - 0.25), (0.25, room.size[1], 0.25))
    room.model.label = Label.CLUTTER
    if rng.random() < 0.6:
        lights = stack_coordinates(x, 0, room.height - rng.uniform(0.06, 0.4))
        room.model.add_box(lights, (rng.uniform(0.12, 0.5), rng.uniform(0.4, 1.5), 0.06))


def _make_wall(room: _Room, length: float) -> Model:
    """Return a wall along x whose inner face is y = 0, as bays that are plain or hold a door or a window."""
    rng = room.rng
    model = Model(Label.WALL)
    bay_count = max(1, int(length / rng.uniform(1.3, 2.2)))
    bay_width = length / bay_count
    window_probability = rng.choice([0, 0, 0.8])
    for x in (np.arange(bay_count) + 0.5) * bay_width - length / 2:
        model.label = Label.WALL
        is_window = rng.random() < window_probability
        if not is_window and rng.random() > 0.2:
            model.add_box((x, 0.15, 0), (bay_width, 0.3, room.height))
            model.add_box((x, 0, 0), (bay_width, 0.03, 0.08))
            if rng.random() < 0.35:
                model.label = Label.SCREEN if rng.random() < 0.15 else Label.CLUTTER
                thickness = 0.16 if model.label == Label.SCREEN else rng.uniform(0.03, 0.08)
                model.add_box((x, 0, rng.uniform(1, 1.4)), (rng.uniform(0.4, 1.3), thickness, rng.uniform(0.4, 0.9)))
            continue
        width = bay_width * rng.uniform(0.6, 0.9) if is_window else rng.uniform(0.8, 1)
        sill = rng.uniform(0.6, 1.1) if is_window else 0.0
        top = rng.uniform(2.05, room.height - 0.15) if is_window else 2.05
        edges = np.array([-0.5, 0.5])
        piers = stack_coordinates(x + edges * (bay_width + width) / 2, 0.15, 0)
        model.add_box(piers, ((bay_width - width) / 2, 0.3, room.height))
        model.add_box([(x, 0.15, -0.01), (x, 0.15, top)], [(width, 0.3, sill), (width, 0.3, room.height - top)])
        model.label = Label.WINDOW if is_window else Label.DOOR
        recess = rng.uniform(0.05, 0.25) if is_window else 0.02
        posts = x + width * np.linspace(-0.5, 0.5, rng.integers(2, 5) if is_window else 2)
        model.add_box(stack_coordinates(posts, recess, sill), (0.08, 0.08, top - sill))
        model.add_box(stack_coordinates(x, recess, [sill - 0.04, top - 0.04]), (width, 0.08, 0.08))
        if is_window:
            _furnish_window(model, rng, (x, recess, sill), (width, 0.01, top - sill))
        else:
            door = Model(Label.DOOR)
            door.add_box([(width / 2, 0, 0), (width - 0.12, 0, 1)], [(width, 0.04, top), (0.13, 0.15, 0.025)])
            model.add_model(door, (x - width / 2, 0.05, 0), rng.uniform(-1.7, 1.5) if rng.random() < 0.33 else 0)
    return model


def _furnish_window(model: Model, rng: Generator, base: tuple[float, ...], size: tuple[float, ...]) -> None:
    """Add, each at random, a pane that returns points, a radiator and a curtain."""
    if rng.random() < 0.4:
        model.add_box(base, size)
    if rng.random() < 0.5:
        model.add_model(furniture.make_radiator(rng), (base[0], -0.09, 0))
    if rng.random() < 0.35:
        model.label = Label.CURTAIN
        x = base[0] + size[0] * np.linspace(-0.6, rng.uniform(-0.3, 0.6), 60)
        y = -0.17 + rng.uniform(0.015, 0.06) * np.sin(np.cumsum(rng.uniform(0.3, 1.2, 60)))
        model.add_surfaces(stack_coordinates(x, y, [[rng.uniform(0.03, base[2])], [base[2] + size[2] + 0.1]]))


def _make_item(room: _Room, item: str) -> Model:
    rng = room.rng
    match item:
        case "desk":
            return _make_workstation(room)
        case "table":
            return _make_table_with_chairs(room)
        case "cabinet" | "shelf" | "low_table" | "television" | "counter":
            return _make_storage(room, item)
        case "chair":
            return room.chair if rng.random() < 0.5 else seating.make_chair(rng)
        case "stool":
            return seating.make_stool(rng)
        case "sofa":
            return seating.make_sofa(rng, int(rng.integers(1, 4)))
        case "bed":
            return seating.make_bed(rng)
        case "lamp":
            return furniture.make_lamp(rng, rng.uniform(1.2, 1.8))
        case "plant":
            return make_potted_plant(rng, rng.uniform(0.4, 1.2))
        case "person":
            return make_person(rng)
        case "column":
            model = Model(Label.WALL)
            model.add_box((0, 0, 0), (*rng.uniform(0.25, 0.9, 2), room.height))
            return model
    return furniture.make_clutter(rng, rng.uniform(0.25, 0.6))


def _make_storage(room: _Room, item: str) -> Model:
    """Return a piece of furniture of the type `item`, with objects on its top."""
    rng = room.rng
    make_model, lower, upper = {
        "cabinet": (furniture.make_cabinet, (0.4, 0.35, 0.5), (1.6, 0.65, 2.2)),
        "shelf": (furniture.make_shelf, (0.5, 0.25, 0.75), (2.0, 0.45, 2.25)),
        "low_table": (furniture.make_table, (0.45, 0.4, 0.35), (1.2, 0.7, 0.6)),
        "television": (furniture.make_cabinet, (1.0, 0.35, 0.4), (1.9, 0.5, 0.8)),
        "counter": (furniture.make_cabinet, (1.2, 0.58, 0.85), (2.9, 0.65, 0.95)),
    }[item]
    width, depth, height = rng.uniform(lower, upper)
    model = make_model(rng, width, depth, height)
    if item == "television":
        model.add_model(furniture.make_screen(rng, width * rng.uniform(0.5, 0.85)), (0, 0, height))
    else:
        furniture.scatter_clutter(model, rng, (width, depth, height), room.clutter_density)
    if item == "counter" and rng.random() < 0.7:
        model.add_model(furniture.make_cabinet(rng, width, 0.33, 0.75), (0, depth / 2 - 0.17, 1.42))
    return model


def _make_workstation(room: _Room) -> Model:
    """Return a desk with its equipment and its chair, or two such desks that face each other."""
    rng = room.rng
    width, depth, height = rng.uniform((1.1, 0.6, 0.7), (2.0, 0.9, 0.78))
    desk = furniture.make_table(rng, width, depth, height)
    group = Model(Label.CLUTTER)
    is_double = rng.random() < 0.25
    for yaw in [0, math.pi][: 1 + is_double]:
        model = Model(Label.CLUTTER)
        model.add_model(desk, (0, 0, 0))
        screen_count = rng.choice([0, 1, 1, 1, 2, 2])
        screen_width = rng.uniform(0.36, 0.62)
        for x in (np.arange(screen_count) - (screen_count - 1) / 2) * (screen_width + 0.03) + rng.normal(0, 0.1):
            screen = furniture.make_screen(rng, screen_width)
            model.add_model(screen, (x, depth * rng.uniform(0.1, 0.3), height), rng.normal(-0.7 * x, 0.15))
        x = rng.normal(0, 0.1)
        if screen_count:
            peripherals = [(x, -depth / 4, height), (x + 0.33, -depth / 4, height)]
            model.add_box(peripherals, [(0.44, 0.15, 0.03), (0.06, 0.1, 0.035)], rounding=0.2)
        if rng.random() < 0.25:
            model.add_model(furniture.make_laptop(rng), (-0.33 * width, -0.1, height), rng.normal(0.3, 0.3))
        side = rng.choice([-1, 1]) * (width / 2 - 0.28)
        if rng.random() < 0.5:
            model.add_model(furniture.make_cabinet(rng, 0.42, depth - 0.12, rng.uniform(0.52, 0.66)), (side, 0, 0))
        if rng.random() < 0.4:
            model.add_box((-side, 0.05, rng.choice([0, 0, height])), (0.19, 0.43, 0.42))
        if rng.random() < 0.12:
            model.label = Label.WALL
            model.add_box((0, depth / 2, 0), (width, 0.04, rng.uniform(1.1, 1.5)))
        furniture.scatter_clutter(model, rng, (width, depth, height), room.clutter_density)
        if rng.random() < 0.92:
            position = (rng.normal(0, 0.15), -depth / 2 - rng.uniform(-0.1, 0.45), 0)
            model.add_model(seating.make_chair(rng, 0.8), position, rng.normal(math.pi, 0.6))
        group.add_model(model, (0, -depth / 2 * math.cos(yaw) if is_double else 0.3, 0), yaw)
    return group


def _make_table_with_chairs(room: _Room) -> Model:
    rng = room.rng
    height = rng.uniform(0.7, 0.78)
    if rng.random() < 0.35:
        radius = rng.uniform(0.35, 0.7)
        width = depth = 1.5 * radius
        model = furniture.make_round_table(rng, radius, height)
        seats = [(0.0, radius, float(yaw)) for yaw in np.linspace(0, 2 * math.pi, int(radius * 8), endpoint=False)]
    else:
        width = rng.uniform(0.8, 0.5 * room.size.max())
        depth = rng.uniform(0.7, 1.2)
        model = furniture.make_table(rng, width, depth, height)
        seat_count = int(width / 0.62)
        offsets = ((np.arange(seat_count) + 0.5) / seat_count - 0.5) * width
        seats = [(x, depth / 2, yaw) for x in offsets for yaw in (0, math.pi)]
    furniture.scatter_clutter(model, rng, (width, depth, height), room.clutter_density / 2)
    for x, y, yaw in seats:
        if rng.random() < 0.85:
            position = np.array([x, y + rng.uniform(-0.15, 0.25), 0]) @ compute_rotation(yaw)
            model.add_model(room.chair, position, rng.normal(yaw, 0.2))
    return model
