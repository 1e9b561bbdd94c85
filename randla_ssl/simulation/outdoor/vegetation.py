"""Place trees, shrubs, hedges, grass and crops."""

from typing import NamedTuple

import numpy as np

from randla_ssl.simulation.outdoor.materials import HIGH_VEGETATION, WOOD, Material
from randla_ssl.simulation.outdoor.mesh import Rectangle
from randla_ssl.simulation.outdoor.site import Site, draw_log_uniform


class Plant(NamedTuple):
    """A crown. Lengths are in meters, and heights are above the terrain.

    Attributes:
        taper: 0 for an ellipsoid, 1 for a cone.
        leaf_area_index: Projected leaf area per unit of ground area.
    """

    x: float
    y: float
    crown_bottom: float
    crown_top: float
    radius: float
    taper: float
    leaf_area_index: float


def add_tree(site: Site, x: float, y: float, height: float, conifer_probability: float = 0.2) -> None:
    """Add a tree of `height` meters at (`x`, `y`), unless water or a building is there."""
    if not site.is_vacant(x, y):
        return
    rng = site.rng
    if rng.random() < conifer_probability:
        radius = 0.5 + height * rng.uniform(0.08, 0.22)
        plant = Plant(x, y, height * rng.uniform(0.05, 0.5), height, radius, 1, rng.uniform(2, 5))
    else:
        radius = 0.5 + height**0.85 * rng.uniform(0.25, 0.6)
        plant = Plant(x, y, height * rng.uniform(0.1, 0.5), height, radius, 0, draw_log_uniform(rng, 1, 4.5))
    site.plants.append(plant)
    ground = site.get_elevation(x, y)
    site.mesh.add_beam((x, y, ground), (x, y, ground + 0.7 * height), 0.06 + height / 70, WOOD)


def add_shrub(site: Site, x: float, y: float, height: float) -> None:
    """Add a shrub of `height` meters at (`x`, `y`), unless water or a building is there."""
    if site.is_vacant(x, y):
        radius = 0.25 + height * site.rng.uniform(0.35, 0.9)
        site.plants.append(Plant(x, y, -0.3 * height, height, radius, 0, draw_log_uniform(site.rng, 1.2, 6)))


def add_thicket(site: Site, x: float, y: float) -> None:
    """Add a closed clump of large shrubs, about as wide and high as a house, around (`x`, `y`)."""
    rng = site.rng
    height = rng.uniform(2, 7)
    for offset in rng.normal(0, 1 + 0.3 * height, (rng.integers(3, 9), 2)):
        add_shrub(site, x + offset[0], y + offset[1], height * rng.uniform(0.75, 1.1))


def add_hedge(site: Site, line: Rectangle) -> None:
    """Add a clipped or a free-growing hedge along the length of `line`."""
    rng = site.rng
    height = draw_log_uniform(rng, 0.6, 3.5)
    if rng.random() < 0.35:
        for along in np.arange(-line.length / 2, line.length / 2, 0.4 + 0.45 * height):
            add_shrub(site, *line.to_world(along, rng.normal(0, 0.25)), height * rng.uniform(0.6, 1.3))
        return
    width = rng.uniform(0.5, 1.8) + height * rng.uniform(0, 0.9)
    foliage = Material(
        HIGH_VEGETATION, rng.uniform(0, 0.75) ** 3, draw_log_uniform(rng, 0.02, 0.15), min(rng.uniform(0.9, 1.2), 1)
    )
    irregularity = draw_log_uniform(rng, 0.005, 0.1)
    top_scale = (0.9, rng.uniform(0.4, 0.95))
    crown_height = width * rng.uniform(0.02, 0.3)
    for along in np.arange(0.75 - line.length / 2, line.length / 2, 1.5):
        section = line.make_child(along, rng.normal(0, irregularity), 1.8, width * rng.normal(1, irregularity))
        if site.is_vacant(section.x, section.y):
            ground = site.get_elevation(section.x, section.y)
            top = ground + height * rng.normal(1, irregularity)
            site.mesh.add_frustum(section, ground - 0.3, top, foliage)
            site.mesh.add_frustum(section, top, top + crown_height, foliage, top_scale=top_scale)


def add_herbs(site: Site, area: Rectangle, height: float, cover: float) -> None:
    """Cover `area` with grass or crops of `height` meters that return the fraction `cover` of pulses."""
    site.fill(site.herb_height, area, height)
    site.fill(site.herb_cover, area, cover)
    site.fill(site.roughness, area, draw_log_uniform(site.rng, 0.004, 0.025))
