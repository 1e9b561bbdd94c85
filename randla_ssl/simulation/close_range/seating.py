"""Parametric chairs, stools, sofas and beds."""

import numpy as np
from numpy.random import Generator

from randla_ssl.simulation.close_range.classes import Label
from randla_ssl.simulation.close_range.model import Model, compute_directions, stack_coordinates

CORNER_SIGNS = np.array([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)])


def add_legs(model: Model, rng: Generator, width: float, depth: float, height: float) -> None:
    """Add four square, or round and splayed, legs at the corners of a rectangle of `width` by `depth`."""
    corners = CORNER_SIGNS * (width / 2, depth / 2, 0)
    thickness = rng.uniform(0.02, 0.055)
    if rng.random() < 0.5:
        model.add_box(corners, (thickness, thickness, height))
    else:
        feet = corners + CORNER_SIGNS * rng.uniform(0, 0.1) * height
        model.add_tubes(np.stack([feet, corners + np.array([0, 0, height])], axis=1), thickness / 2)


def add_star_base(model: Model, rng: Generator, radius: float, height: float) -> None:
    """Add a column of `height` on four or five spokes of `radius`, with casters."""
    spoke_count = rng.choice([4, 5, 5, 5])
    tips = radius * compute_directions(rng.random() + np.arange(spoke_count) * 2 * np.pi / spoke_count, 0)
    heights = np.array([(0, 0, rng.uniform(0.08, 0.18)), (0, 0, 0.07)])
    model.add_tubes(np.stack([0 * tips, tips], axis=1) + heights, (0.025, 0.016))
    model.add_box(tips, (0.05, 0.05, 0.06))
    model.add_tubes([(0, 0, 0.06), (0, 0, height)], rng.uniform(0.02, 0.035))


def make_chair(rng: Generator, office_probability: float = 0.4) -> Model:
    """Return a swivel chair with `office_probability`, and otherwise a four-legged or a cantilever chair."""
    model = Model(Label.CHAIR)
    is_swivel = rng.random() < office_probability
    width, depth = rng.uniform(0.38, 0.48, 2) + 0.06 * is_swivel
    height = rng.uniform(0.39, 0.47)
    padding = rng.uniform(0.05, 0.1) if is_swivel else rng.uniform(0.02, 0.07)
    model.add_box((0, 0, height), (width, depth, padding), rounding=rng.uniform(0.2, 0.7))
    sides = np.array([[(-1, 1, 1)], [(1, 1, 1)]])
    if is_swivel:
        add_star_base(model, rng, rng.uniform(0.27, 0.35), height)
        model.add_box((0, 0.02, height - 0.07), (0.18, 0.25, 0.07))
    elif rng.random() < 0.75:
        add_legs(model, rng, width - 0.04, depth - 0.04, height)
    else:
        runner = stack_coordinates(width / 2, np.array([1, -1, -1, 1]) * depth / 2, [0.01, 0.01, height, height])
        model.add_tubes(sides * runner, 0.014)

    back = Model(Label.CHAIR)
    top = rng.uniform(0.42, 0.72) if is_swivel else rng.uniform(0.32, 0.58)
    bottom = rng.uniform(0, 0.4 if is_swivel else 0.6) * top
    posts = [0.0] if is_swivel else [-0.45, 0.45]
    back.add_box(stack_coordinates(np.array(posts) * width, 0.02, -0.03), (0.06 / len(posts), 0.025, top * 0.85))
    style = rng.random()
    if style < 0.25 and not is_swivel:
        slats = np.linspace(-0.3, 0.3, rng.integers(1, 6)) * width
        back.add_box(stack_coordinates(slats, 0.01, 0.05), (rng.uniform(0.015, 0.05), 0.015, top - 0.1))
        back.add_box((0, 0.01, top - 0.09), (width, 0.025, 0.09))
    elif style < 0.7:
        across = np.linspace(-1, 1, 7)
        up = np.linspace(0, 1, 7)[:, None]
        outline = 1 - rng.uniform(0, 0.35) * (2 * up - 1) ** 4 - rng.uniform(0, 0.2) * up
        curve = -rng.uniform(0.02, 0.11) * across**2 - rng.uniform(0, 0.03) * np.sin(5 * up)
        shell = stack_coordinates(across * outline * width / 2, curve, bottom + up * (top - bottom))
        back.add_surfaces(np.stack([shell, shell + np.array([0, padding / 2, 0])]))
    else:
        back.add_box((0, -0.01, bottom), (width, padding, top - bottom), rounding=rng.uniform(0.2, 0.7))
    if is_swivel and rng.random() < 0.15:
        back.add_box((0, -0.02, top), (0.27, 0.07, 0.17), rounding=0.6)
    model.add_model(back, (0, depth / 2, height), tilt=rng.uniform(0.02, 0.28))

    if rng.random() < (0.7 if is_swivel else 0.25):
        elbow = height + rng.uniform(0.2, 0.27)
        x = width / 2 + 0.03
        path = [(x, -0.1, height), (x, -0.13, elbow), (x, 0.17, elbow), (x, 0.2, height)]
        model.add_tubes(sides * path[: rng.choice([2, 4])], 0.016)
        model.add_box([(-x, -0.03, elbow), (x, -0.03, elbow)], (rng.uniform(0.04, 0.08), 0.27, 0.025))
    return model


def make_stool(rng: Generator) -> Model:
    """Return a low stool or a bar stool."""
    model = Model(Label.CHAIR)
    height = rng.uniform(0.4, 0.78)
    radius = rng.uniform(0.15, 0.21)
    model.add_revolution([0, radius, radius, 0], height + np.array([0, 0, 1, 1]) * rng.uniform(0.02, 0.08))
    if rng.random() < 0.6:
        add_legs(model, rng, 1.3 * radius, 1.3 * radius, height)
    else:
        add_star_base(model, rng, 1.3 * radius, height)
    return model


def make_sofa(rng: Generator, seat_count: int) -> Model:
    """Return a sofa, or an armchair of the class chair if `seat_count` is 1."""
    model = Model(Label.SOFA if seat_count > 1 else Label.CHAIR)
    seat_width = rng.uniform(0.48, 0.72)
    width = seat_width * seat_count
    depth = rng.uniform(0.65, 1.0)
    clearance = rng.uniform(0.02, 0.2)
    top = rng.uniform(0.68, 1.0)
    rounding = rng.uniform(0.15, 0.55)
    centers = (np.arange(seat_count) - (seat_count - 1) / 2) * seat_width
    add_legs(model, rng, width, depth - 0.15, clearance)
    model.add_box((0, 0, clearance), (width, depth, 0.32 - clearance), rounding=0.1)
    model.add_box(stack_coordinates(centers, -0.04, 0.29), (seat_width * 1.03, depth - 0.05, 0.17), rounding=rounding)
    model.add_box((0, depth / 2 - 0.08, clearance), (width + 0.1, 0.16, top - clearance - 0.05), rounding=0.2)
    cushion_size = (seat_width * 1.03, rng.uniform(0.12, 0.25), top - 0.38)
    model.add_box(stack_coordinates(centers, depth / 2 - 0.25, 0.4), cushion_size, rounding=rounding, tilt=0.25)
    if rng.random() < 0.85:
        arm_size = (rng.uniform(0.07, 0.26), depth, rng.uniform(0.53, 0.7) - clearance)
        arms = stack_coordinates(np.array([-0.5, 0.5]) * (width + arm_size[0] - 0.03), 0, clearance)
        model.add_box(arms, arm_size, rounding=rounding)
    if seat_count > 2 and rng.random() < 0.4:
        model.add_box((rng.choice(centers[[0, -1]]), -depth / 2 - 0.2, 0.03), (seat_width, 0.7, 0.43), rounding=0.2)
    for x in rng.uniform(-0.4, 0.4, rng.integers(seat_count)) * width:
        model.add_box((x, -0.05, 0.44), (0.42, 0.14, 0.38), rounding=0.6, tilt=rng.uniform(0.3, 1))
    return model


def make_bed(rng: Generator) -> Model:
    """Return a bed with a headboard, pillows and a wrinkled blanket."""
    model = Model(Label.BED)
    width = rng.uniform(0.9, 1.9)
    length = rng.uniform(1.9, 2.15)
    top = rng.uniform(0.4, 0.7)
    add_legs(model, rng, width - 0.1, length - 0.1, top - 0.2)
    model.add_box((0, 0, top - 0.35), (width, length, 0.15))
    model.add_box((0, 0, top - 0.22), (width, length, 0.22), rounding=0.2)
    model.add_box((0, length / 2, 0), (width, rng.uniform(0.03, 0.1), top + rng.uniform(0, 0.65)))
    pillows = stack_coordinates([-width / 4, width / 4] if width > 1.3 else [0], length / 2 - 0.28, top)
    model.add_box(pillows, (0.62, 0.42, rng.uniform(0.1, 0.2)), rounding=0.6, tilt=-rng.uniform(0, 0.6))
    x = np.linspace(-1, 1, 16) * (width / 2 + 0.08)
    y = np.linspace(-length / 2 - 0.08, rng.uniform(0.2, 0.6), 16)[:, None]
    z = top + 0.05 + rng.normal(0, rng.uniform(0.003, 0.03), (16, 16))
    z[:, [0, -1]] = z[0] = top - rng.uniform(0.1, 0.35)
    model.add_surfaces(stack_coordinates(x, y, z))
    return model
