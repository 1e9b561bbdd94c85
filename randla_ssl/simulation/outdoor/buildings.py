"""Buildings: walls, roofs and what is attached to them."""

from typing import Literal

import numpy as np

from randla_ssl.simulation.outdoor.materials import BUILDING, GLAZING, MASONRY, RAILING, ROOF_FIXTURE, Material
from randla_ssl.simulation.outdoor.mesh import Rectangle
from randla_ssl.simulation.outdoor.site import Site, draw_key, draw_log_uniform

Roof = Literal["gable", "hip", "flat", "shed", "mansard", "sawtooth", "barrel"]
HOUSE_ROOFS: dict[Roof, float] = {"gable": 5, "hip": 2.5, "flat": 1.5, "shed": 0.5, "mansard": 0.5}
APARTMENT_ROOFS: dict[Roof, float] = {"gable": 2, "hip": 2, "flat": 4, "mansard": 1}
HALL_ROOFS: dict[Roof, float] = {"flat": 5, "gable": 2, "sawtooth": 1.5, "barrel": 1}
SHED_ROOFS: dict[Roof, float] = {"flat": 2, "shed": 2, "gable": 2}
STORY_HEIGHT = 2.9


def add_building(site: Site, footprint: Rectangle, wall_height: float, roofs: dict[Roof, float]) -> bool:
    """Add a building, unless its footprint is outside the site or on a corridor.

    Args:
        site: The site.
        footprint: Of the walls. A ridge runs along its length.
        wall_height: From the terrain to the eaves, in meters.
        roofs: Relative probability of each kind of roof.

    Returns:
        Whether the building was added.
    """
    rng = site.rng
    elevations = site.read(site.elevation, footprint)
    if not len(elevations) or site.read(site.reserved_mask, footprint).any():
        return False
    floor = elevations.mean()
    if rng.random() < 0.5:
        site.level(footprint.expand(rng.uniform(0.5, 4)), floor, rng.uniform(0.5, 4))
        eaves = floor + wall_height
    else:
        eaves = max(floor + wall_height, elevations.max() + rng.uniform(0.5, 2))
    site.fill(site.building_mask, footprint, value=True)
    # Windows and recesses scatter the returns from a facade, and let some pulses in.
    facade = Material(BUILDING, transmission=rng.uniform(0, 0.15), scatter=draw_log_uniform(rng, 0.01, 0.16))
    site.mesh.add_frustum(footprint.expand(-0.02), elevations.min() - 3, eaves - 0.3, facade)
    site.mesh.add_frustum(footprint, eaves - 0.3, eaves, MASONRY)
    roof = draw_key(rng, roofs)
    if roof == "flat":
        _add_flat_roof(site, footprint, eaves)
    elif roof in ("gable", "hip", "mansard"):
        _add_pitched_roof(site, footprint, eaves, roof)
    else:
        _add_industrial_roof(site, footprint, eaves, roof)
    if wall_height > 5 and footprint.width < 22 and rng.random() < 0.5:
        _add_balconies(site, footprint, floor, eaves)
    return True


def add_annex(site: Site, footprint: Rectangle, max_height: float) -> None:
    """Attach a wing, garage, conservatory or canopy of at most `max_height` meters to a side of `footprint`."""
    rng = site.rng
    side = footprint.get_sides()[rng.integers(4)]
    depth = rng.uniform(2.5, 8)
    along = rng.uniform(-0.35, 0.35) * side.length
    annex = side.make_child(along, 1 - depth / 2, depth + 2, rng.uniform(3, 7), np.pi / 2)
    if rng.random() < 0.2:
        top = site.get_elevation(annex.x, annex.y) + rng.uniform(2.3, 3.2)
        material = GLAZING if rng.random() < 0.5 else MASONRY
        site.mesh.add_frustum(annex, top - 0.15, top, material, slope=(rng.uniform(0, 0.15), 0))
        site.fill(site.building_mask, annex, value=True)
    else:
        add_building(site, annex, rng.uniform(2.2, max(max_height, 2.6)), {"gable": 2, "flat": 2, "hip": 1, "shed": 1})


def _add_flat_roof(site: Site, footprint: Rectangle, eaves: float) -> None:
    rng = site.rng
    if rng.random() < 0.6 and footprint.width > 4:
        top = eaves + rng.uniform(0.15, 1.1)
        material = MASONRY if rng.random() < 0.8 else RAILING
        for side in footprint.get_sides():
            site.mesh.add_frustum(side._replace(width=0.3), eaves, top, material)
    area = footprint.length * footprint.width
    for _ in range(min(rng.poisson(area * draw_log_uniform(rng, 0.002, 0.04)), 40)):
        along, across = rng.uniform(-0.36, 0.36, 2)
        length = min(draw_log_uniform(rng, 0.5, 9), 0.28 * footprint.length)
        width = min(draw_log_uniform(rng, 0.5, 5), 0.28 * footprint.width)
        fixture = footprint.make_child(along * footprint.length, across * footprint.width, length, width)
        material = MASONRY if length > 2 else ROOF_FIXTURE
        site.mesh.add_frustum(fixture, eaves, eaves + draw_log_uniform(rng, 0.3, 3), material)
    if footprint.width > 10 and rng.random() < 0.35:
        scale = rng.uniform(0.3, 0.8, 2)
        along = rng.uniform(-0.5, 0.5) * (1 - scale[0]) * footprint.length
        penthouse = footprint.make_child(along, 0, scale[0] * footprint.length, scale[1] * footprint.width)
        site.mesh.add_frustum(penthouse, eaves, eaves + rng.uniform(2, 8), MASONRY)


def _add_pitched_roof(site: Site, footprint: Rectangle, eaves: float, roof: Roof) -> None:
    rng = site.rng
    base = footprint.expand(rng.uniform(0.05, 0.8))
    pitch = draw_log_uniform(rng, 0.25, 1.6) if base.width < 16 else rng.uniform(0.1, 0.55)
    rise = pitch * base.width / 2
    top_scale = (1.0, 0.0)
    if roof == "hip":
        top_scale = (max(1 - rng.uniform(0.5, 1) * base.width / base.length, 0), 0.0)
    elif roof == "mansard":
        rise = rng.uniform(2, 3.5)
        top_scale = (rng.uniform(0.8, 1), rng.uniform(0.4, 0.75))
    tiles = Material(BUILDING, transmission=0.01, scatter=draw_log_uniform(rng, 0.003, 0.03))
    site.mesh.add_frustum(base, eaves, eaves + rise, tiles, top_scale=top_scale)
    if footprint.width < 4:
        return
    for _ in range(rng.poisson(0.6 + footprint.length / 12)):
        across = rng.uniform(-0.3, 0.3)
        along = rng.uniform(-0.45, 0.45) * footprint.length
        chimney = footprint.make_child(along, across * base.width, rng.uniform(0.4, 0.8), rng.uniform(0.4, 1.5))
        top = eaves + rise * (1 - abs(across)) + rng.uniform(0.4, 1.4)
        site.mesh.add_frustum(chimney, eaves, top, ROOF_FIXTURE)
    if rise > 2.4 and rng.random() < 0.55:
        width = rng.uniform(1.2, 3)
        for along in np.arange(2 - footprint.length / 2, footprint.length / 2 - 1.5, width + rng.uniform(1, 5)):
            dormer = footprint.make_child(
                along, rng.choice([-0.25, 0.25]) * footprint.width, width, 0.4 * footprint.width
            )
            site.mesh.add_frustum(dormer, eaves, eaves + min(0.75 * rise, 2.8), MASONRY)


def _add_industrial_roof(site: Site, footprint: Rectangle, eaves: float, roof: Roof) -> None:
    rng = site.rng
    if roof == "shed":
        pitch = rng.uniform(0.05, 0.35)
        center = eaves + pitch * footprint.width / 2
        site.mesh.add_frustum(footprint.expand(0.2), eaves - 0.3, center, MASONRY, slope=(0, pitch))
    elif roof == "barrel":
        rise = footprint.width * rng.uniform(0.1, 0.35)
        fractions = np.array([1, 0.8, 0.55, 0.3, 1e-3])
        elevations = eaves + rise * (1 - fractions**2)
        for index in range(4):
            band = footprint._replace(width=footprint.width * fractions[index])
            top_scale = (1, fractions[index + 1] / fractions[index])
            site.mesh.add_frustum(band, elevations[index], elevations[index + 1], MASONRY, top_scale=top_scale)
    else:
        bay_count = max(round(footprint.width / rng.uniform(5, 14)), 1)
        bay_width = footprint.width / bay_count
        top = eaves + bay_width * rng.uniform(0.1, 0.4)
        for index in range(bay_count):
            bay = footprint.make_child(0, (index + 0.5) * bay_width - footprint.width / 2, footprint.length, bay_width)
            site.mesh.add_frustum(bay, eaves, top, MASONRY, top_scale=(1, 0))


def _add_balconies(site: Site, footprint: Rectangle, floor: float, eaves: float) -> None:
    rng = site.rng
    depth = rng.uniform(0.7, 2)
    length = rng.uniform(2, 5)
    spacing = length + rng.choice([0.0, 2.0, 5.0])
    for side in footprint.get_sides():
        if rng.random() < 0.55:
            continue
        for along in np.arange((length - side.length) / 2, (side.length - length) / 2, spacing):
            balcony = side.make_child(along, -depth / 2, length, depth)
            railing = side.make_child(along, -depth, length, 0.1)
            for elevation in np.arange(floor + STORY_HEIGHT, eaves - 2, STORY_HEIGHT):
                site.mesh.add_frustum(balcony, elevation - 0.2, elevation, MASONRY)
                site.mesh.add_frustum(railing, elevation, elevation + 1, RAILING)
