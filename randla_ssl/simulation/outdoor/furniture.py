"""Objects of the class "other": vehicles, fences, lamps and clutter."""

import numpy as np

from randla_ssl.simulation.outdoor.materials import FURNITURE, OTHER, POLE, Material
from randla_ssl.simulation.outdoor.mesh import Rectangle
from randla_ssl.simulation.outdoor.site import Site, draw_log_uniform


def add_vehicle(site: Site, pose: Rectangle) -> None:
    """Add a car, van or truck at the center of `pose`, heading along its length."""
    if not site.is_vacant(pose.x, pose.y):
        return
    rng = site.rng
    rear, front = (site.get_elevation(*pose.to_world(along, 0)) for along in (-2, 2))
    if abs(front - rear) > 1:
        return
    ground = (front + rear) / 2
    slope = ((front - rear) / 4, 0)
    # Paint is specular and curved, so returns from it scatter, and some pulses have a second one.
    paint = Material(OTHER, transmission=rng.uniform(0, 0.5) ** 2, scatter=draw_log_uniform(rng, 0.01, 0.07))
    if rng.random() < 0.12:
        length = draw_log_uniform(rng, 4.8, 11)
        body = pose.make_child(0, 0, length, 1.7 + length / 14)
        top = ground + 1.3 + length / 6
        site.mesh.add_frustum(body, ground + 0.3, top, paint, top_scale=(0.88, 0.9), slope=slope)
        return
    body = pose.make_child(0, 0, rng.uniform(3.6, 4.8), rng.uniform(1.6, 1.9), rng.normal(0, 0.04))
    waist = ground + rng.uniform(0.8, 1.05)
    site.mesh.add_frustum(body, ground + 0.2, waist - 0.25, paint, slope=slope)
    site.mesh.add_frustum(body, waist - 0.25, waist, paint, top_scale=(0.86, 0.9), slope=slope)
    cabin = body.make_child(rng.choice([-0.12, 0.12]) * body.length, 0, 0.7 * body.length, 0.95 * body.width)
    glass = Material(OTHER, transmission=rng.uniform(0.1, 0.7), scatter=0.03, opacity=rng.uniform(0.2, 0.9))
    top = waist + rng.uniform(0.45, 0.8)
    roof_scale = rng.uniform(0.5, 0.75)
    site.mesh.add_frustum(cabin, waist, top - 0.06, glass, top_scale=(roof_scale, 0.78), slope=slope)
    roof = cabin._replace(length=roof_scale * cabin.length, width=0.78 * cabin.width)
    site.mesh.add_frustum(roof, top - 0.06, top, paint, top_scale=(0.6, 0.6), slope=slope)
    seats = Material(OTHER, transmission=0.3, scatter=0.16)
    site.mesh.add_frustum(cabin.expand(-0.2), waist, waist + 0.03, seats, slope=slope)


def add_fence(site: Site, line: Rectangle) -> None:
    """Add a fence or a garden wall along the length of `line`."""
    rng = site.rng
    height = rng.uniform(0.8, 2.1)
    is_wall = rng.random() < 0.4
    material = FURNITURE if is_wall else Material(OTHER, transmission=0.7, scatter=0.02, opacity=rng.uniform(0.2, 1))
    thickness = rng.uniform(0.15, 0.35) if is_wall else 0.08
    for along in np.arange(1.5 - line.length / 2, line.length / 2, 3):
        panel = line.make_child(along, 0, 3, thickness)
        if site.is_vacant(panel.x, panel.y):
            ground = site.get_elevation(panel.x, panel.y)
            site.mesh.add_frustum(panel, ground - 0.5, ground + height, material)


def add_lamp(site: Site, pose: Rectangle) -> None:
    """Add a street lamp or a sign at the center of `pose`."""
    if not site.is_vacant(pose.x, pose.y):
        return
    ground = site.get_elevation(pose.x, pose.y)
    top = ground + site.rng.uniform(2.5, 10)
    site.mesh.add_beam((pose.x, pose.y, ground), (pose.x, pose.y, top), 0.13, POLE)
    site.mesh.add_frustum(pose.make_child(0, 0.4, 0.35, site.rng.uniform(0.4, 1.5)), top - 0.2, top, POLE)


def add_clutter(site: Site, x: float, y: float) -> None:
    """Add a bin, bench, table, pallet or similar object at (`x`, `y`)."""
    if not site.is_vacant(x, y):
        return
    rng = site.rng
    base = Rectangle(x, y, draw_log_uniform(rng, 0.5, 3), draw_log_uniform(rng, 0.5, 1.8), rng.uniform(0, np.pi))
    ground = site.get_elevation(x, y)
    material = Material(OTHER, transmission=rng.uniform(0, 0.6) ** 2, scatter=draw_log_uniform(rng, 0.01, 0.06))
    site.mesh.add_frustum(base, ground, ground + draw_log_uniform(rng, 0.5, 1.8), material)
