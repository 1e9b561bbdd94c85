"""What stands on one block of land. Each function takes the site and the block's rectangle."""

from collections.abc import Callable, Iterator

import numpy as np

from randla_ssl.simulation.outdoor import buildings
from randla_ssl.simulation.outdoor.buildings import add_annex, add_building
from randla_ssl.simulation.outdoor.corridors import add_ditch
from randla_ssl.simulation.outdoor.furniture import add_clutter, add_fence, add_vehicle
from randla_ssl.simulation.outdoor.mesh import Rectangle
from randla_ssl.simulation.outdoor.site import Site, draw_log_uniform
from randla_ssl.simulation.outdoor.vegetation import add_hedge, add_herbs, add_shrub, add_thicket, add_tree


def add_detached_houses(site: Site, block: Rectangle) -> None:
    """Divide `block` into gardens, most of which have a house."""
    rng = site.rng
    parcel_size = rng.uniform(17, 36)
    for parcel in _divide(block, parcel_size):
        angle = rng.choice([0, np.pi / 2]) + rng.normal(0, 0.15)
        length = min(rng.uniform(8, 19), 0.7 * parcel_size)
        offset_x, offset_y = rng.normal(0, 0.1 * parcel_size, 2)
        house = parcel.make_child(offset_x, offset_y, length, rng.uniform(6, 10.5), angle)
        wall_height = draw_log_uniform(rng, 2.3, 7.5)
        if rng.random() < 0.88 and add_building(site, house, wall_height, buildings.HOUSE_ROOFS):
            for _ in range(rng.poisson(1)):
                add_annex(site, house, wall_height)
        _add_sheds(site, parcel, rng.poisson(0.6))
        _add_garden(site, parcel)
        for side in parcel.get_sides()[: rng.integers(2, 5)]:
            _add_boundary(site, side)
        if rng.random() < 0.7:
            add_vehicle(site, house.make_child(rng.normal(0, 3), house.width / 2 + 3, 0, 0, rng.uniform(0, np.pi)))


def add_row_houses(site: Site, block: Rectangle) -> None:
    """Line `block` with attached houses around a courtyard."""
    rng = site.rng
    typical_height = rng.uniform(5, 17)
    height_deviation = rng.choice([0.02, 0.1, 0.25])
    typical_depth = rng.uniform(8, 14)
    for side in block.get_sides():
        along = -side.length / 2 if rng.random() < 0.85 else side.length
        while along < side.length / 2 - 4:
            frontage = min(draw_log_uniform(rng, 4.5, 18), side.length / 2 - along)
            depth = typical_depth * rng.uniform(0.85, 1.25)
            house = side.make_child(along + frontage / 2, depth / 2, frontage, depth)
            if frontage < 8 and rng.random() < 0.6:
                house = house.make_child(0, 0, depth, frontage, np.pi / 2)
            height = typical_height * rng.lognormal(0, height_deviation)
            add_building(site, house, height, buildings.HOUSE_ROOFS)
            if rng.random() < 0.55:
                length = rng.uniform(3, 10)
                width = min(frontage, 8) * rng.uniform(0.5, 1)
                extension = side.make_child(along + frontage / 2, depth + length / 2, length, width, np.pi / 2)
                add_building(site, extension, draw_log_uniform(rng, 2.5, max(height, 3)), {"flat": 3, "gable": 1})
            along += frontage
            if rng.random() < 0.4:
                _add_boundary(site, side.make_child(along, depth + 5, 10, 0, np.pi / 2))
    _add_sheds(site, block, rng.poisson(block.length * block.width / 500))
    _add_garden(site, block)


def add_apartments(site: Site, block: Rectangle) -> None:
    """Add large slabs, with wings, among lawns and parking."""
    rng = site.rng
    for parcel in _divide(block, rng.uniform(40, 65)):
        height = draw_log_uniform(rng, 6, 32)
        length = parcel.length * rng.uniform(0.5, 1)
        slab = parcel.make_child(0, rng.uniform(-0.3, 0) * parcel.width, length, rng.uniform(9, 19), rng.normal(0, 0.1))
        add_building(site, slab, height, buildings.APARTMENT_ROOFS)
        for side in (-1, 1):
            if rng.random() < 0.4:
                wing_length = parcel.width * rng.uniform(0.35, 0.7)
                wing = slab.make_child(side * (length / 2 - 6), wing_length / 2, wing_length, 12, np.pi / 2)
                add_building(site, wing, height * rng.choice([1, 1, 0.6, 0.3]), buildings.APARTMENT_ROOFS)
        for _ in range(rng.poisson(1)):
            add_annex(site, slab, 5)
        _add_garden(site, parcel)
        _add_boundary(site, parcel.get_sides()[rng.integers(4)])
        add_parking(site, parcel.make_child(0, 0.35 * parcel.width, 0.8 * parcel.length, 0.25 * parcel.width))


def add_hall(site: Site, block: Rectangle) -> None:
    """Add one very large roof, with a paved yard."""
    rng = site.rng
    scale = rng.uniform(0.5, 0.95, 2)
    hall = block.make_child(0, 0, scale[0] * block.length, scale[1] * block.width)
    height = draw_log_uniform(rng, 3, 16)
    if rng.random() < 0.2:
        # Parallel rows, as of garages, barns or platform canopies.
        width = rng.uniform(5, 12)
        for across in np.arange((width - hall.width) / 2, hall.width / 2, width + rng.uniform(3, 10)):
            add_building(site, hall.make_child(0, across, hall.length, width), min(height, 5), buildings.SHED_ROOFS)
    elif add_building(site, hall, height, buildings.HALL_ROOFS):
        for _ in range(rng.poisson(2)):
            add_annex(site, hall, height)
    add_parking(site, block)
    for x, y in _scatter(site, block, 0.004):
        add_clutter(site, x, y)
    _add_boundary(site, block.get_sides()[0])


def add_parking(site: Site, block: Rectangle) -> None:
    """Pave `block`, and park rows of vehicles on it."""
    rng = site.rng
    add_herbs(site, block, 0, 0)
    occupancy = rng.uniform(0.15, 0.85) ** 2
    for across in np.arange(2.5 - block.width / 2, block.width / 2, rng.uniform(7, 16)):
        for along in np.arange(1.5 - block.length / 2, block.length / 2, 2.6):
            if rng.random() < occupancy:
                add_vehicle(site, block.make_child(along, across, 0, 0, np.pi / 2))
    for x, y in _scatter(site, block, 0.001):
        add_tree(site, x, y, rng.uniform(4, 12))


def add_pitch(site: Site, block: Rectangle) -> None:
    """Add a sports field or a paved square, which is as level and smooth as water."""
    rng = site.rng
    scale = rng.uniform(0.6, 1, 2)
    pitch = block.make_child(0, 0, scale[0] * block.length, scale[1] * block.width)
    elevations = site.read(site.elevation, pitch)
    if not len(elevations) or np.ptp(elevations) > 10:
        return
    site.level(pitch, np.quantile(elevations, rng.random() ** 2) - rng.uniform(0, 0.8), draw_log_uniform(rng, 1, 10))
    add_herbs(site, pitch, 0, 0)
    site.fill(site.roughness, pitch, draw_log_uniform(rng, 0.001, 0.015))
    for side in pitch.get_sides():
        if rng.random() < 0.4:
            _add_boundary(site, side)
        for along in np.arange(-side.length / 2, side.length / 2, rng.uniform(6, 20)) if rng.random() < 0.3 else ():
            add_tree(site, *side.to_world(along, -3), rng.uniform(6, 18))


def add_field(site: Site, block: Rectangle) -> None:
    """Add bare soil, pasture or crops, bounded by hedges, fences and ditches."""
    rng = site.rng
    height = draw_log_uniform(rng, 0.3, 2.2) if rng.random() < 0.2 else draw_log_uniform(rng, 0.02, 0.25)
    add_herbs(site, block, height, rng.uniform(0.3, 0.9))
    for side in block.get_sides():
        if rng.random() < 0.3:
            add_ditch(site, side._replace(width=rng.uniform(1.5, 7)))
        if rng.random() < 0.35:
            _add_boundary(site, side)
    if rng.random() < 0.15:
        height = draw_log_uniform(rng, 2, 7)
        for parcel in _divide(block, 2 + height):
            add_tree(site, parcel.x, parcel.y, height * rng.uniform(0.8, 1.2), conifer_probability=0)


def add_scrub(site: Site, block: Rectangle) -> None:
    """Add rough grass with thickets and single trees."""
    rng = site.rng
    add_herbs(site, block, draw_log_uniform(rng, 0.08, 0.7), rng.uniform(0.2, 0.8))
    height = draw_log_uniform(rng, 0.7, 3)
    for x, y in _scatter(site, block, draw_log_uniform(rng, 0.002, 0.015)):
        for offset in rng.normal(0, 1 + height, (rng.integers(1, 8), 2)):
            add_shrub(site, x + offset[0], y + offset[1], height * rng.lognormal(0, 0.4))
    for x, y in _scatter(site, block, draw_log_uniform(rng, 0.0005, 0.005)):
        add_tree(site, x, y, draw_log_uniform(rng, 4, 22))


def add_forest(site: Site, block: Rectangle) -> None:
    """Add an open or closed stand of trees with undergrowth."""
    rng = site.rng
    height = rng.uniform(7, 30)
    conifer_probability = float(rng.choice([0, 0.3, 1]))
    add_herbs(site, block, draw_log_uniform(rng, 0.05, 0.8), rng.uniform(0.1, 0.6))
    for x, y in _scatter(site, block, rng.uniform(0.3, 1.1) * (1 + conifer_probability) / height**1.55):
        add_tree(site, x, y, height * rng.uniform(0.6, 1.15), conifer_probability)
    for x, y in _scatter(site, block, draw_log_uniform(rng, 0.002, 0.03)):
        add_shrub(site, x, y, draw_log_uniform(rng, 0.6, 4))


LAND_USES: dict[str, Callable[[Site, Rectangle], None]] = {
    "detached_houses": add_detached_houses,
    "row_houses": add_row_houses,
    "apartments": add_apartments,
    "hall": add_hall,
    "parking": add_parking,
    "pitch": add_pitch,
    "field": add_field,
    "scrub": add_scrub,
    "forest": add_forest,
}


def _divide(block: Rectangle, size: float) -> Iterator[Rectangle]:
    """Yield a grid of equal parcels whose sides are about `size` meters."""
    column_count = max(round(block.length / size), 1)
    row_count = max(round(block.width / size), 1)
    length = block.length / column_count
    width = block.width / row_count
    for column, row in np.ndindex(column_count, row_count):
        along = (column + 0.5) * length - block.length / 2
        yield block.make_child(along, (row + 0.5) * width - block.width / 2, length, width)


def _scatter(site: Site, area: Rectangle, density: float) -> list[tuple[float, float]]:
    """Draw positions in `area` from a Poisson process with `density` per square meter."""
    offsets = site.rng.uniform(-0.5, 0.5, (site.rng.poisson(density * area.length * area.width), 2))
    return [area.to_world(along * area.length, across * area.width) for along, across in offsets.tolist()]


def _add_boundary(site: Site, line: Rectangle) -> None:
    choice = site.rng.random()
    if choice < 0.6:
        add_hedge(site, line)
    elif choice < 0.72:
        add_fence(site, line)


def _add_sheds(site: Site, area: Rectangle, count: int) -> None:
    rng = site.rng
    for along, across in rng.uniform(-0.42, 0.42, (count, 2)):
        shed = area.make_child(along * area.length, across * area.width, rng.uniform(2.5, 7), rng.uniform(2.2, 4.5))
        add_building(site, shed, rng.uniform(1.9, 3), buildings.SHED_ROOFS)


def _add_garden(site: Site, area: Rectangle) -> None:
    rng = site.rng
    add_herbs(site, area, draw_log_uniform(rng, 0.02, 0.2), rng.uniform(0.1, 0.8))
    for x, y in _scatter(site, area, 0.003):
        bed = Rectangle(x, y, draw_log_uniform(rng, 1.5, 9), draw_log_uniform(rng, 1, 4), area.angle)
        add_herbs(site, bed, draw_log_uniform(rng, 0.25, 1.1), rng.uniform(0.4, 0.9))
    for x, y in _scatter(site, area, draw_log_uniform(rng, 0.001, 0.008)):
        add_tree(site, x, y, draw_log_uniform(rng, 3, 19))
    for x, y in _scatter(site, area, draw_log_uniform(rng, 0.004, 0.03)):
        add_shrub(site, x, y, draw_log_uniform(rng, 0.5, 3.2))
    for x, y in _scatter(site, area, 0.0003):
        add_thicket(site, x, y)
    for x, y in _scatter(site, area, 0.001):
        add_clutter(site, x, y)
