"""Lay out a whole site: relief, corridors, streets, blocks and power lines."""

from typing import Literal

import numpy as np

from randla_ssl.simulation.outdoor.corridors import add_earthwork, add_waterway
from randla_ssl.simulation.outdoor.foliage import add_foliage_mesh
from randla_ssl.simulation.outdoor.furniture import add_clutter, add_lamp, add_vehicle
from randla_ssl.simulation.outdoor.land_uses import LAND_USES
from randla_ssl.simulation.outdoor.mesh import Rectangle
from randla_ssl.simulation.outdoor.power_lines import add_distribution_line, add_transmission_line
from randla_ssl.simulation.outdoor.site import Site, draw_key, draw_log_uniform
from randla_ssl.simulation.outdoor.terrain import Relief, add_terrain_mesh, shape_terrain
from randla_ssl.simulation.outdoor.vegetation import add_tree

Theme = Literal["town", "village", "industry", "countryside", "forest", "power_line", "waterfront", "sports"]
# The theme "sports" is never drawn at random.
THEME_WEIGHTS: dict[Theme, float] = {
    "town": 2.5,
    "village": 3,
    "industry": 1,
    "countryside": 1.2,
    "forest": 0.6,
    "power_line": 1.2,
    "waterfront": 1,
}
_LAND_USE_WEIGHTS: dict[Theme, dict[str, float]] = {
    "town": {"row_houses": 4, "apartments": 4, "detached_houses": 1, "parking": 0.7, "hall": 0.5, "scrub": 0.5},
    "village": {"detached_houses": 6, "field": 1.5, "scrub": 1, "forest": 0.7, "row_houses": 0.3},
    "industry": {"hall": 5, "parking": 1, "apartments": 1, "scrub": 1, "field": 0.5},
    "countryside": {"field": 5, "scrub": 3, "forest": 1.3, "detached_houses": 1},
    "forest": {"forest": 5, "scrub": 2, "detached_houses": 0.7},
    "power_line": {"field": 6, "scrub": 2, "forest": 1, "detached_houses": 1, "hall": 0.3},
    "waterfront": {"row_houses": 3, "apartments": 1, "field": 2, "scrub": 2, "forest": 0.5},
    "sports": {"pitch": 4, "field": 1.5, "scrub": 1, "detached_houses": 1, "parking": 0.5, "hall": 0.3},
}


def build_site(extent: float, theme: Theme, relief: Relief, rng: np.random.Generator) -> Site:
    """Build a landscape.

    Args:
        extent: Side of the square in meters.
        theme: Determines the land uses and the corridors.
        relief: The kind of natural terrain.
        rng: Source of all random choices.

    Returns:
        The site, with a complete mesh.
    """
    site = Site(extent, rng)
    shape_terrain(site, relief)
    if theme == "waterfront" or (relief == "flat" and rng.random() < (0.6 if theme == "sports" else 0.25)):
        add_waterway(site)
    if rng.random() < extent / 750:
        add_earthwork(site)
    is_urban = theme in ("town", "industry", "waterfront")
    max_block_size = rng.uniform(70, 150) if theme in ("industry", "sports") else rng.uniform(50, 100)
    streets: list[Rectangle] = []
    center_x, center_y = extent / 2 + rng.uniform(-10, 10, 2)
    area = Rectangle(center_x, center_y, extent + 25, extent + 25)
    for block in _split_block(area, max_block_size, (6, 16) if is_urban else (3, 9), streets, rng):
        land_use = draw_key(rng, _LAND_USE_WEIGHTS[theme])
        if land_use not in ("field", "scrub", "forest") and rng.random() < 0.35:
            _level_block(site, block)
        if rng.random() < (0.6 if relief != "flat" else 0.15):
            _add_platforms(site, block)
        LAND_USES[land_use](site, block)
    for street in streets:
        _furnish_street(site, street, rng.uniform(0.1, 0.85) if is_urban else rng.uniform(0, 0.15))
        if not is_urban and rng.random() < 0.15:
            add_distribution_line(site, street.get_sides()[0])
    if theme == "power_line":
        add_transmission_line(site)
    patchiness = np.clip(site.draw_noise(25) + 1, 0.2, 1.5) * rng.uniform(0.3, 0.7)
    site.herb_height *= np.exp(patchiness * (site.draw_noise(5) + site.draw_noise(1)) / 1.4) * ~site.water_mask
    site.herb_height = np.minimum(site.herb_height, 2.8) * ~site.building_mask
    add_terrain_mesh(site)
    add_foliage_mesh(site)
    return site


def _split_block(
    block: Rectangle,
    max_size: float,
    street_widths: tuple[float, float],
    streets: list[Rectangle],
    rng: np.random.Generator,
) -> list[Rectangle]:
    """Split `block` recursively until no side exceeds `max_size`, and append each cut to `streets`."""
    if block.width > block.length:
        block = block.make_child(0, 0, block.width, block.length, np.pi / 2)
    if block.length <= max_size:
        return [block]
    cut = rng.uniform(-0.15, 0.15) * block.length
    street_width = rng.uniform(*street_widths)
    streets.append(block.make_child(cut, 0, block.width, street_width, np.pi / 2))
    blocks = []
    for side in (-1, 1):
        length = block.length / 2 - side * cut - street_width / 2
        half = block.make_child(side * (block.length - length) / 2, 0, length, block.width)
        blocks += _split_block(half, max_size, street_widths, streets, rng)
    return blocks


def _level_block(site: Site, block: Rectangle) -> None:
    """Turn `block` into a platform with banks or retaining walls, unless the terrain is too steep."""
    elevations = site.read(site.elevation, block)
    if len(elevations) and np.ptp(elevations) < 14:
        offset = site.rng.normal(0, 1.5) if site.rng.random() < 0.4 else 0.15
        site.level(block, elevations.mean() + offset, draw_log_uniform(site.rng, 0.3, 5))


def _add_platforms(site: Site, block: Rectangle) -> None:
    """Cut and fill a few yards or plazas in `block`, mostly behind retaining walls."""
    rng = site.rng
    for along, across in rng.uniform(-0.4, 0.4, (rng.integers(1, 5), 2)):
        length, width = rng.uniform(0.15, 0.6, 2) * (block.length, block.width)
        platform = block.make_child(along * block.length, across * block.width, length, width, rng.normal(0, 0.2))
        elevations = site.read(site.elevation, platform)
        if len(elevations) and np.ptp(elevations) < 10:
            offset = rng.normal(0, 2) if rng.random() < 0.4 else 0
            site.level(platform, rng.choice(elevations) + offset, draw_log_uniform(rng, 0.2, 3))


def _furnish_street(site: Site, street: Rectangle, parking_occupancy: float) -> None:
    rng = site.rng
    window, distances = site.compute_distances(street)
    site.elevation[window] -= rng.uniform(0, 0.15) * (distances < -1.2) * ~site.water_mask[window]
    for side in street.get_sides()[::2]:
        for along in np.arange(-side.length / 2, side.length / 2, 5.6):
            if rng.random() < parking_occupancy:
                add_vehicle(site, side.make_child(along, 2.4, 0, 0))
            if rng.random() < 0.1:
                add_lamp(site, side.make_child(along, 0.8, 0, 0))
            if rng.random() < 0.1 * parking_occupancy:
                add_clutter(site, *side.to_world(along, 0.8))
        if rng.random() < 0.3:
            height = rng.uniform(5, 18)
            for along in np.arange(-side.length / 2, side.length / 2, rng.uniform(6, 14)):
                add_tree(site, *side.to_world(along, 2), height * rng.uniform(0.8, 1.2), conifer_probability=0)
