"""Parametric tables, cabinets, shelves, screens and the clutter on and around them."""

import numpy as np
from numpy.random import Generator

from randla_ssl.simulation.close_range.classes import Label
from randla_ssl.simulation.close_range.model import Model, stack_coordinates
from randla_ssl.simulation.close_range.seating import add_legs, add_star_base
from randla_ssl.simulation.outdoor.site import draw_key, draw_log_uniform

_CLUTTER_WEIGHTS = {"box": 3, "stack": 3, "vessel": 3, "bag": 2, "lamp": 0.8, "open_box": 1, "binders": 1}


def make_table(rng: Generator, width: float, depth: float, height: float) -> Model:
    """Return a rectangular table on four legs, side panels or T-shaped feet."""
    model = Model(Label.TABLE)
    thickness = rng.uniform(0.018, 0.05)
    underside = height - thickness
    model.add_box((0, 0, underside), (width, depth, thickness))
    inset = rng.uniform(0.06, 0.2)
    ends = stack_coordinates(np.array([-0.5, 0.5]) * (width - inset), 0, 0)
    style = rng.random()
    if style < 0.55:
        add_legs(model, rng, width - inset, depth - inset, underside)
        if rng.random() < 0.6:
            model.add_box((0, 0, underside - 0.06), (width - inset, depth - inset, 0.06))
    elif style < 0.75:
        model.add_box(ends, (0.03, depth - 0.04, underside))
        model.add_box((0, depth / 3, underside / 2), (width - inset, 0.02, underside / 2))
    else:
        model.add_box(ends, (0.06, rng.uniform(0.05, 0.15), underside))
        model.add_box(ends, (0.06, depth * 0.9, 0.04))
        model.add_box((0, 0, underside - 0.1), (width - inset, 0.05, 0.06))
    return model


def make_round_table(rng: Generator, radius: float, height: float) -> Model:
    """Return a round table on legs, a star base or a pedestal."""
    model = Model(Label.TABLE)
    model.add_revolution([0, radius, radius, 0], [height - 0.03, height - 0.03, height, height], 24)
    style = rng.random()
    if style < 0.4:
        add_legs(model, rng, 1.15 * radius, 1.15 * radius, height - 0.03)
    elif style < 0.6:
        add_star_base(model, rng, 0.7 * radius, height - 0.03)
    else:
        model.add_revolution([radius / 2, 0.04, 0.04], [0.01, rng.uniform(0.02, 0.15), height - 0.03])
    return model


def make_cabinet(rng: Generator, width: float, depth: float, height: float) -> Model:
    """Return a cabinet whose front is a grid of doors or drawers with handles."""
    model = Model(Label.CABINET)
    plinth = rng.uniform(0.02, 0.12)
    if rng.random() < 0.25:
        add_legs(model, rng, width - 0.08, depth - 0.08, plinth)
    else:
        model.add_box((0, 0.02, 0), (width - 0.02, depth - 0.06, plinth))
    model.add_box((0, 0, plinth), (width, depth, height - plinth - 0.02))
    model.add_box((0, 0, height - 0.02), (width, depth + rng.uniform(0, 0.06), 0.02))
    column_count = max(1, round(width / rng.uniform(0.4, 0.7)))
    row_count = rng.choice([1, 1, 2, 3, 4])
    front_size = np.array([width / column_count, 0.03, (height - plinth - 0.02) / row_count])
    x = (np.arange(column_count) + 0.5) * front_size[0] - width / 2
    fronts = stack_coordinates(x, -depth / 2, plinth + np.arange(row_count)[:, None] * front_size[2])
    model.add_box(fronts, front_size - 0.008)
    handle_size = (0.12, 0.03, 0.015) if row_count > 1 else (0.015, 0.03, 0.14)
    model.add_box(fronts + np.array([0, -0.025, 0.6 * front_size[2]]), handle_size)
    return model


def make_shelf(rng: Generator, width: float, depth: float, height: float) -> Model:
    """Return an open shelf, partly filled with books, binders or boxes."""
    model = Model(Label.SHELF)
    levels = np.linspace(0.05, height - 0.02, max(2, round(height / rng.uniform(0.28, 0.45)) + 1))
    model.add_box(stack_coordinates(0, 0, levels), (width, depth, 0.02))
    if rng.random() < 0.75:
        dividers = np.linspace(-width / 2, width / 2, 2 + int(width / 0.9))
        model.add_box(stack_coordinates(dividers, 0, 0), (0.02, depth, height))
        model.add_box((0, depth / 2, 0), (width, 0.01, height * rng.choice([0.05, 1, 1])))
    else:
        add_legs(model, rng, width, depth, height)
    for level in levels[:-1]:
        thickness = draw_log_uniform(rng, 0.03, 0.25)
        x = np.arange(-width / 2 + thickness / 2, width / 2 - thickness / 2, thickness)
        x = x[np.sin(x * rng.uniform(2, 9) + rng.uniform(0, 7)) > rng.uniform(-1.3, 0.8)]
        sizes = rng.uniform((0.85, 0.65, 0.55), (1, 0.9, 0.88), (len(x), 3)) * (thickness, depth, levels[1] - levels[0])
        model.add_box(stack_coordinates(x, 0, level + 0.02), sizes)
    return model


def make_screen(rng: Generator, width: float) -> Model:
    """Return a monitor or a television on a stand."""
    model = Model(Label.SCREEN)
    height = width * rng.uniform(0.55, 0.82)
    bottom = rng.uniform(0.05, 0.2)
    tilt = rng.uniform(-0.02, 0.2)
    model.add_box((0, 0, bottom), (width, rng.uniform(0.015, 0.05), height), tilt=tilt)
    model.add_box((0, 0.025, bottom), (0.8 * width, 0.07, 0.85 * height), rounding=0.6, tilt=tilt)
    model.add_box((0, 0.08, 0), (rng.uniform(0.04, 0.1), 0.03, bottom + height / 2))
    model.add_box((0, 0.04, 0), (0.45 * width, 0.2, 0.02), rounding=float(rng.choice([0.0, 0.8])))
    return model


def make_laptop(rng: Generator) -> Model:
    """Return an open laptop, whose lid has the class screen."""
    model = Model(Label.CLUTTER)
    width = rng.uniform(0.28, 0.38)
    model.add_box((0, 0, 0), (width, 0.23, 0.02))
    model.label = Label.SCREEN
    model.add_box((0, 0.115, 0.02), (width, 0.01, 0.22), tilt=rng.uniform(0.1, 0.5))
    return model


def make_clutter(rng: Generator, size: float) -> Model:
    """Return a box, a stack of books, a bottle or bin, a bag, a lamp or binders, about `size` meters across."""
    model = Model(Label.CLUTTER)
    extents = size * rng.uniform(0.4, 1.2, 3)
    radius = extents[0] / 2
    match draw_key(rng, _CLUTTER_WEIGHTS):
        case "box":
            model.add_box((0, 0, 0), extents, rounding=float(rng.choice([0.0, 0.0, 0.2])))
        case "stack":
            for level in range(rng.integers(1, 5)):
                model.add_box((*rng.normal(0, size / 15, 2), level * size / 9), (size, 0.75 * size, size / 9))
        case "vessel":
            neck = rng.choice([0.3, 1, 1.15])
            radii = np.array([0, 0.85, 1, neck, neck]) * 0.7 * radius
            model.add_revolution(radii, np.array([0.02, 0, 0.65, 0.85, 1.1]) * size, 12)
        case "bag":
            for _ in range(rng.integers(1, 4)):
                base = (*rng.normal(0, size / 6, 2), 0)
                model.add_box(base, extents * rng.uniform(0.5, 1.1, 3), rounding=0.7, tilt=rng.normal(0, 0.3))
        case "lamp":
            model.add_model(make_lamp(rng, 2 * size), (0, 0, 0))
        case "open_box":
            model.add_revolution([0, 1.3 * radius, 1.4 * radius], [0.01, 0, extents[2]], 4)
        case "binders":
            x = (np.arange(rng.integers(1, 6)) - 1) * size / 4
            model.add_box(stack_coordinates(x, rng.normal(0, 0.01, len(x)), 0), (size / 4.5, size, 1.1 * size))
    return model


def make_lamp(rng: Generator, height: float) -> Model:
    """Return a lamp with a conical shade, on a straight or an articulated stem."""
    model = Model(Label.CLUTTER)
    radius = rng.uniform(0.1, 0.2) * height**0.5
    offset = rng.choice([0, 0.25]) * height**0.5
    model.add_revolution([0.8 * radius, 0.8 * radius, 0], [0, 0.02, 0.03])
    model.add_tubes([(0, 0, 0), (0, offset / 2, 0.6 * height), (0, -offset, height)], 0.011)
    shade = Model(Label.CLUTTER)
    shade.add_revolution([radius, radius * rng.uniform(0.2, 1)], [-1.3 * radius, 0])
    model.add_model(shade, (0, -offset, height))
    return model


def make_radiator(rng: Generator) -> Model:
    """Return a panel or a ribbed radiator."""
    model = Model(Label.CLUTTER)
    x = np.arange(-1, 1, 0.07) * rng.uniform(0.3, 0.8)
    model.add_box(stack_coordinates(x, 0, 0.12), (rng.uniform(0.02, 0.06), 0.1, rng.uniform(0.4, 0.7)))
    return model


def scatter_clutter(model: Model, rng: Generator, size: tuple[float, float, float], density: float) -> None:
    """Put on average `density` items per square meter on the top of a centered box of `size`."""
    width, depth, height = size
    for _ in range(rng.poisson(density * width * depth)):
        position = (*rng.uniform(-0.38, 0.38, 2) * (width, depth), height)
        model.add_model(make_clutter(rng, draw_log_uniform(rng, 0.08, 0.38)), position, rng.normal(0, 0.6))
