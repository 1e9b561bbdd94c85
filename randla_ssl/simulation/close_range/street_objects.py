"""Parametric vehicles, people, poles, fences and buildings."""

import numpy as np
from numpy.random import Generator

from randla_ssl.simulation.close_range.classes import Label
from randla_ssl.simulation.close_range.model import Model, compute_directions, stack_coordinates, triangulate_grids
from randla_ssl.simulation.outdoor.site import draw_key

# Length, width and height in meters, and the silhouette from front to rear as fractions of the length and height.
_BODIES = {
    "sedan": (
        (4.6, 1.8, 1.44),
        (0, 0.04, 0.27, 0.43, 0.68, 0.84, 0.97, 1),
        (0.38, 0.52, 0.66, 0.99, 1, 0.73, 0.7, 0.45),
    ),
    "hatchback": (
        (4.0, 1.73, 1.5),
        (0, 0.04, 0.23, 0.42, 0.65, 0.86, 0.98, 1),
        (0.36, 0.5, 0.65, 0.97, 1, 0.95, 0.64, 0.4),
    ),
    "suv": ((4.6, 1.87, 1.68), (0, 0.03, 0.25, 0.4, 0.6, 0.91, 0.99, 1), (0.4, 0.56, 0.66, 0.98, 1, 0.97, 0.62, 0.4)),
    "van": ((5.3, 1.98, 2.2), (0, 0.02, 0.14, 0.28, 0.4, 0.9, 0.99, 1), (0.3, 0.44, 0.57, 0.94, 1, 1, 0.98, 0.3)),
    "truck": ((8, 2.45, 3.2), (0, 0.01, 0.05, 0.22, 0.23, 0.9, 0.999, 1), (0.3, 0.5, 0.8, 0.82, 1, 1, 1, 0.3)),
}
_BODY_WEIGHTS = {"sedan": 3, "hatchback": 4, "suv": 2.5, "van": 1.3, "truck": 0.35}


def make_vehicle(rng: Generator) -> Model:
    """Return a car, van or truck along x. Most of its glass returns no points."""
    model = Model(Label.CAR)
    body = draw_key(rng, _BODY_WEIGHTS)
    size, knots, silhouette = _BODIES[body]
    length, width, height = size * rng.uniform(0.92, 1.08, 3)
    along = np.interp(np.linspace(0, 7, 22), range(8), knots)
    top = height * np.interp(along, knots, silhouette)
    belt = np.minimum(top - 0.08, height * silhouette[2])
    half_width = width / 2 * (1 - 0.2 * np.abs(2 * along - 1) ** 6)
    roof_width = half_width - 0.06 - (0.38 if height < 1.9 else 0.08) * (top - belt)
    y = np.column_stack(
        [0 * top, half_width - 0.07, half_width, half_width - 0.03, roof_width, 0.6 * roof_width, 0 * top]
    )
    z = np.column_stack([0 * top + 0.2, 0 * top + 0.2, (belt + 0.2) / 2, belt, top - 0.05, top - 0.01, top])
    half = stack_coordinates((along[:, None] - 0.5) * length, y, z)
    # Cells between the belt line and the roof are side windows, and sloping cells above the belt line are screens.
    is_glass = np.zeros((21, 6), bool)
    is_glass[7:17, 3] = True
    is_glass[6:9, 4:] = True
    is_glass[[10, 14], 3] = False
    is_glass[10:] &= height < 1.9
    is_opaque = ~is_glass.ravel() | (rng.random(is_glass.size) < rng.choice([0.1, 0.4, 1]))
    triangles = triangulate_grids(half)[is_opaque.repeat(2)]
    ends = triangulate_grids(np.stack([half[[0, -1]], half[[0, -1]] * (1, 0, 1)], axis=1))
    for side in (1, -1):
        model.add_triangles(np.concatenate([triangles, ends]) * (1, side, 1))
    model.add_box(stack_coordinates([[0], [0.2 * length]], [-0.4, 0.4], 0.3), (0.2, 0.5, 0.9))
    model.add_box(stack_coordinates(-0.18 * length, [-width / 2 - 0.06, width / 2 + 0.06], belt[8]), (0.1, 0.2, 0.12))
    wheel = Model(Label.CAR)
    radius = 0.2 + 0.08 * height
    wheel.add_revolution([0, radius, radius, 0], [-0.11, -0.11, 0.11, 0.11], 12)
    for position in stack_coordinates([[-0.31 * length], [0.3 * length]], [0.1 - width / 2, width / 2 - 0.1], radius):
        for center in position:
            model.add_model(wheel, center, tilt=np.pi / 2)
    return model


def make_person(rng: Generator) -> Model:
    """Return a standing or walking person, sometimes with a backpack."""
    model = Model(Label.PERSON)
    stride = rng.uniform(0, 0.35)
    girth = rng.uniform(0.85, 1.3)
    model.add_box((0, 0, 0.8), (0.37 * girth, 0.24 * girth, 0.7), rounding=0.6)
    model.add_box((0, -0.02, 1.49), (0.16, 0.2, 0.26), rounding=0.9)
    for side in (-1, 1):
        step = side * stride
        leg = [(0.09 * side, 0, 0.92), (0.1 * side, step / 2 - 0.05, 0.5), (0.11 * side, step, 0.03)]
        hand = (0.25 * side, -step - rng.uniform(0, 0.2), rng.uniform(0.8, 1.1))
        arm = [(0.19 * side * girth, 0, 1.43), (0.25 * side * girth, -step / 3, 1.12), hand]
        model.add_tubes([leg, arm], girth * np.array([(0.09, 0.065, 0.045), (0.055, 0.045, 0.035)]))
        model.add_box((0.11 * side, step - 0.05, 0), (0.1, 0.26, 0.08))
    if rng.random() < 0.25:
        model.add_box((0, 0.19, 1), (0.3, 0.2, 0.42), rounding=0.6)
    person = Model(Label.PERSON)
    person.add_model(model, (0, 0, 0), scale=rng.uniform(0.82, 1.1))
    return person


def make_pole(rng: Generator) -> Model:
    """Return a street lamp, a utility pole, a traffic light, a sign or a bollard."""
    model = Model(Label.POLE)
    kind = draw_key(rng, {"lamp": 3, "utility": 1, "signal": 1, "sign": 4, "bollard": 1})
    height = rng.uniform(*{"lamp": (4, 10), "utility": (7, 11), "bollard": (0.7, 1.2)}.get(kind, (2.2, 3.6)))
    radius = rng.uniform(0.025, 0.05) + 0.008 * height
    model.add_revolution([radius, 0.7 * radius, 0], [0, height, height], 8)
    if kind == "lamp":
        arm = rng.uniform(0, 2.2)
        model.add_tubes([(0, 0, height), (0, -arm / 3, height + 0.4), (0, -arm, height + 0.5)], 0.04)
        model.add_box((0, -arm, height + 0.35), (0.3, 0.7, 0.2), rounding=0.6)
    elif kind == "utility":
        model.add_box((0, 0, height - 0.5), (0.1, 1.8, 0.1))
    model.label = Label.SIGN
    if kind == "signal":
        model.add_box((0.15, 0, height - 0.8), (0.25, 0.3, 0.9))
    elif kind == "sign":
        for index in range(rng.integers(1, 3)):
            plate = Model(Label.SIGN)
            plate.add_revolution([0, rng.uniform(0.25, 0.5)], [0, 0], int(rng.choice([3, 4, 4, 12])))
            model.add_model(plate, (radius, 0, height - 0.2 - 0.65 * index), np.pi / 2, tilt=np.pi / 2)
    return model


def make_fence(rng: Generator, length: float) -> Model:
    """Return a picket fence, a railing or a solid garden wall along x."""
    model = Model(Label.FENCE)
    height = rng.uniform(0.7, 2)
    posts = np.linspace(-length / 2, length / 2, 2 + int(length / 2.5))
    model.add_box(stack_coordinates(posts, 0, 0), (0.09, 0.09, height + 0.05))
    model.add_box(stack_coordinates(0, 0, np.linspace(0.3, height - 0.1, rng.integers(2, 5))), (length, 0.04, 0.06))
    style = rng.random()
    if style < 0.5:
        spacing = rng.uniform(0.1, 0.2)
        x = np.arange(-length / 2, length / 2, spacing)[:, None, None] + np.array([0, spacing * rng.uniform(0.15, 0.8)])
        model.add_surfaces(stack_coordinates(x, -0.03, [[0.05], [height]]))
    if 0.3 < style < 0.85:
        model.add_box((0, 0, 0), (length, rng.uniform(0.05, 0.3), height if style > 0.5 else 0.4))
    return model


def make_bicycle(rng: Generator) -> Model:
    """Return a bicycle along x, of the class clutter, sometimes with a rider."""
    model = Model(Label.CLUTTER)
    rim = 0.33 * compute_directions(0, np.linspace(0, 2 * np.pi, 13))
    model.add_tubes(rim + np.array([[(-0.53, 0, 0.34)], [(0.53, 0, 0.34)]]), 0.025, 4)
    frame = stack_coordinates([-0.53, -0.2, 0.38, -0.05, -0.23], 0, [0.34, 0.8, 0.85, 0.3, 0.97])
    model.add_tubes(frame, 0.022, 4)
    model.add_tubes([(0.53, 0.0, 0.34), (0.35, 0.0, 1.02)], 0.02, 4)
    model.add_tubes([(0.35, -0.3, 1.02), (0.35, 0.3, 1.02)], 0.02, 4)
    if rng.random() < 0.3:
        model.add_model(make_person(rng), (-0.25, 0, 0.15), np.pi / 2, tilt=-0.2)
    return model


def make_building(rng: Generator, width: float, floor_count: int) -> Model:
    """Return a building whose facade is in the plane y = 0, with recessed windows, balconies and a roof."""
    model = Model(Label.WALL)
    floor_height = rng.uniform(2.7, 3.6)
    height = floor_count * floor_height
    depth = rng.uniform(7, 13)
    recess = rng.uniform(0.1, 0.35)
    model.add_box((0, recess + depth / 2, -1), (width, depth, height + 1))
    piers = np.linspace(-width / 2 + 0.5, width / 2 - 0.5, 2 + int(width / rng.uniform(2.5, 4.5)))
    floors = np.arange(floor_count + 1) * floor_height
    band = rng.uniform(0.8, 1.7)
    model.add_box(stack_coordinates(piers, recess / 2, -1), (rng.uniform(0.5, 1.7), recess, height + 1))
    model.add_box(stack_coordinates(0, recess / 2, floors - band / 2), (width, recess + rng.choice([0, 0, 0.1]), band))
    if rng.random() < 0.35:
        projection = rng.uniform(0.6, 1.4)
        balconies = stack_coordinates(piers[1:-1:2, None] + 1, -projection / 2, floors[1:-1])
        model.add_box(balconies, (2.5, projection, float(rng.choice([0.2, 1.1]))))
    if rng.random() < 0.65:
        ridge = height + np.array([0, rng.uniform(2, 4.5), 0]) + band / 2
        roof = stack_coordinates([[-width / 2], [width / 2]], [-0.5, depth / 2, depth + 0.8], ridge)
        model.add_surfaces(roof)
        model.add_triangles(roof)
    return model
