"""Power lines: lattice towers or poles, and the wires that sag between them."""

import itertools

import numpy as np

from randla_ssl.simulation.outdoor.materials import TOWER, WIRE, Material
from randla_ssl.simulation.outdoor.mesh import Rectangle
from randla_ssl.simulation.outdoor.site import Site

SEGMENTS_PER_SPAN = 20
_STEEL = Material(TOWER, transmission=0.85, scatter=0.03, opacity=0.8)


def add_transmission_line(site: Site) -> None:
    """Add a high-voltage line across the site, and clear the trees that would reach it."""
    rng = site.rng
    x, y = rng.uniform(0.3, 0.7, 2) * site.extent
    axis = Rectangle(x, y, 0, 0, rng.uniform(0, np.pi))
    height = rng.uniform(22, 50)
    span = rng.uniform(150, 350)
    arm_length = rng.uniform(4, 14)
    arm_heights = height * (0.88 - rng.uniform(0.13, 0.18) * np.arange(rng.integers(1, 4)))
    arm_lengths = arm_length * rng.uniform(0.65, 1, len(arm_heights))
    fractions = (-1, -0.5, 0.5, 1) if arm_length > 8 else (-1, 1)
    bundle = ((0, 0),) if rng.random() < 0.5 else ((-0.2, 0), (0.2, 0), (0, -0.35))[: rng.integers(2, 4)]
    attachments = (
        [(0.0, height)] if rng.random() < 0.5 else [(side * arm_lengths[0], 0.95 * height) for side in (-1, 1)]
    )
    for arm_height, length in zip(arm_heights, arm_lengths, strict=True):
        for fraction, (across, up) in itertools.product(fractions, bundle):
            attachments.append((fraction * length + across, arm_height - 2 + up))

    first = rng.uniform(-0.3, 0.3) * site.extent if rng.random() < 0.7 else span / 2
    poses = [axis.make_child(first + index * span, 0, 0, 0) for index in range(-2, 3)]
    for pose in poses:
        _add_lattice_tower(site, pose, height, arm_heights, arm_lengths)
    sag = rng.uniform(0.2, 0.55) * (arm_heights[-1] - 2)
    _add_wires(site, poses, attachments, sag)
    normal = np.array([-np.sin(axis.angle), np.cos(axis.angle)])
    clearance = arm_heights[-1] - sag - 4
    site.plants = [
        plant for plant in site.plants if plant[3] < clearance or abs((plant[:2] - np.array([x, y])) @ normal) > 16
    ]


def add_distribution_line(site: Site, line: Rectangle) -> None:
    """Add a low-voltage line on poles along the length of `line`."""
    rng = site.rng
    height = rng.uniform(7, 12)
    span = rng.uniform(28, 55)
    positions = np.arange(-line.length / 2 - rng.random() * span, line.length / 2 + span, span)
    poses = [line.make_child(along, 0, 0, 0) for along in positions]
    offsets = (0.0,) if rng.random() < 0.5 else (-0.8, 0.0, 0.8)
    for pose in poses:
        ground = site.get_elevation(pose.x, pose.y)
        site.mesh.add_beam((pose.x, pose.y, ground), (pose.x, pose.y, ground + height), 0.18, _STEEL)
        start, end = ((*pose.to_world(0, side * (offsets[0] - 0.2)), ground + height - 0.2) for side in (-1, 1))
        site.mesh.add_beam(start, end, 0.12, _STEEL)
    _add_wires(site, poses, [(offset, height - 0.1) for offset in offsets], rng.uniform(0.3, 1.3))


def _add_wires(site: Site, poses: list[Rectangle], attachments: list[tuple[float, float]], sag: float) -> None:
    """Join each (across, height) of `attachments` between consecutive supports."""
    # A wire is detected wherever the beam's footprint touches it, so its radius is that of the footprint.
    radius = site.rng.uniform(0.06, 0.2)
    material = Material(WIRE, transmission=0.97, scatter=0.015, opacity=site.rng.uniform(0.35, 1))
    fractions = np.linspace(0, 1, SEGMENTS_PER_SPAN + 1)
    for pair, (across, height) in itertools.product(itertools.pairwise(poses), attachments):
        start, end = (
            np.array([*pose.to_world(0, across), site.get_elevation(pose.x, pose.y) + height]) for pose in pair
        )
        vertices = start + fractions[:, None] * (end - start)
        vertices[:, 2] -= 4 * sag * fractions * (1 - fractions)
        for segment in itertools.pairwise(vertices):
            site.mesh.add_beam(*segment, radius, material)


def _add_lattice_tower(
    site: Site, pose: Rectangle, height: float, arm_heights: np.ndarray, arm_lengths: np.ndarray
) -> None:
    ground = site.get_elevation(pose.x, pose.y)
    radius = site.rng.uniform(0.08, 0.16)

    def compute_corners(level: float) -> list[tuple[float, float, float]]:
        half_width = 0.4 + 0.1 * height * (1 - level / height) ** 1.5
        signs = ((-1, -1), (1, -1), (1, 1), (-1, 1))
        return [(*pose.to_world(along * half_width, across * half_width), ground + level) for along, across in signs]

    for lower, upper in itertools.pairwise(map(compute_corners, np.linspace(0, height, 10))):
        for index in range(4):
            site.mesh.add_beam(lower[index], upper[index], 1.3 * radius, _STEEL)
            site.mesh.add_beam(lower[index], upper[index - 1], radius, _STEEL)
            site.mesh.add_beam(lower[index - 1], upper[index], radius, _STEEL)
    for (level, length), side in itertools.product(zip(arm_heights, arm_lengths, strict=True), (-1, 1)):
        tip = np.array([*pose.to_world(0, side * length), ground + level])
        site.mesh.add_beam(tip, tip - (0, 0, 2), radius, _STEEL)
        for corner in compute_corners(level) + compute_corners(min(level + 2, height))[::2]:
            site.mesh.add_beam(corner, tip, radius, _STEEL)
