"""Streets: a road along x, with sidewalks, side streets, traffic, and lots on both sides."""

import math

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from randla_ssl.simulation.close_range import street_objects
from randla_ssl.simulation.close_range.classes import Label
from randla_ssl.simulation.close_range.furniture import make_clutter
from randla_ssl.simulation.close_range.model import Model, Scene, stack_coordinates
from randla_ssl.simulation.close_range.trees import make_hedge, make_tree
from randla_ssl.simulation.outdoor.site import draw_key, draw_log_uniform

_HALF_LENGTH = 48.0
_LOT_DEPTH = 40.0
_DISTRICTS = (
    {"row": 8, "house": 1, "park": 0.7, "parking": 0.7, "side_street": 1.3},
    {"row": 0.7, "house": 7, "park": 1.5, "parking": 0.7, "side_street": 1.2},
    {"house": 1.5, "park": 7, "parking": 0.7, "side_street": 0.7},
)


class _Catalog:
    """The models that one street instantiates many times."""

    def __init__(self, rng: Generator) -> None:
        self.vehicles = [street_objects.make_vehicle(rng) for _ in range(7)]
        self.people = [street_objects.make_person(rng) for _ in range(3)]
        self.poles = [street_objects.make_pole(rng) for _ in range(5)]
        self.clutter = [street_objects.make_bicycle(rng), *(make_clutter(rng, rng.uniform(0.6, 1.2)) for _ in range(3))]
        self.trees = [make_tree(rng, rng.uniform(5, 14), 1000, is_coarse=True) for _ in range(2)]
        self.shrubs = [make_hedge(rng, (1.6, 1.4, rng.uniform(0.8, 2.2)), 0.9)]


def build_street(rng: Generator) -> Scene:
    """Return a street, with viewpoints along a free lane through the origin, in the order of travel."""
    model = Model(Label.GROUND)
    model.add_box((0, 0, -1), (200, 200, 1))
    catalog = _Catalog(rng)
    lot_weights = _DISTRICTS[rng.choice(3, p=(0.35, 0.45, 0.2))]
    for yaw, lane_count in ((0.0, rng.choice([0, 1, 1, 2])), (math.pi, rng.choice([0, 0, 1]))):
        side = Model(Label.GROUND)
        for lane in range(1, lane_count + 1):
            _add_vehicle_row(side, rng, catalog, (-_HALF_LENGTH, _HALF_LENGTH), 3.2 * lane, rng.uniform(0, 0.25))
        occupancy = float(rng.choice([0.0, 0.3, 0.6, 0.9]))
        curb = 3.2 * lane_count + rng.uniform(1.7, 2.5) + 2 * (occupancy > 0)
        _add_vehicle_row(side, rng, catalog, (-_HALF_LENGTH, _HALF_LENGTH), curb - 1.05, occupancy)
        _add_frontage(side, rng, catalog, lot_weights, curb)
        model.add_model(side, (0, 0, 0), yaw)
    _add_vehicle_row(model, rng, catalog, (22, _HALF_LENGTH), 0, 0.15)
    return Scene(model, stack_coordinates(np.linspace(-15, 15, 31), 0, rng.uniform(1.6, 2.1)))


def _add_vehicle_row(
    model: Model, rng: Generator, catalog: _Catalog, limits: tuple[float, float], y: float, occupancy: float
) -> None:
    x, end = limits
    while x < end:
        vehicle = catalog.vehicles[rng.integers(len(catalog.vehicles))]
        length = vehicle.compute_size()[0] + rng.uniform(0.5, 2)
        if rng.random() < occupancy:
            yaw = rng.normal(math.pi * rng.integers(2), 0.03)
            model.add_model(vehicle, (x + length / 2, rng.normal(y, 0.12), 0), yaw)
        x += length


def _scatter_models(
    model: Model, rng: Generator, choices: list[Model], count: float, width: float, limits: tuple[float, float]
) -> None:
    """Add on average `count` of `choices`, within `width` along x and between `limits` along y."""
    for _ in range(rng.poisson(count)):
        position = (rng.uniform(-0.5, 0.5) * width, rng.uniform(*limits), 0)
        model.add_model(choices[rng.integers(len(choices))], position, rng.uniform(0, 7), scale=rng.uniform(0.85, 1.15))


def _add_frontage(model: Model, rng: Generator, catalog: _Catalog, weights: dict[str, float], curb: float) -> None:
    """Add sidewalks and lots beyond y = `curb`."""
    curb_height = rng.uniform(0.04, 0.18)
    sidewalk = rng.uniform(1.2, 4.5)
    pedestrian_density = draw_log_uniform(rng, 0.01, 0.2)
    tree_density = rng.choice([0, 0, 0.04, 0.1])
    x = -_HALF_LENGTH
    while x < _HALF_LENGTH:
        kind = draw_key(rng, weights)
        width = rng.uniform(7, 12) if kind == "side_street" else rng.uniform(10, 22)
        if kind != "side_street":
            lot = Model(Label.GROUND)
            lot.add_box((0, (_LOT_DEPTH - sidewalk) / 2, -1), (width, _LOT_DEPTH + sidewalk, 1))
            edge = (0.3 - sidewalk, 0.8 - sidewalk)
            _scatter_models(lot, rng, catalog.poles, 0.09 * width, width, edge)
            _scatter_models(lot, rng, catalog.trees, tree_density * width, width, edge)
            _scatter_models(lot, rng, catalog.people, pedestrian_density * width, width, (-sidewalk, -0.3))
            _scatter_models(lot, rng, catalog.clutter, 0.05 * width, width, (-sidewalk + 0.4, -0.3))
            _furnish_lot(lot, rng, catalog, kind, width)
            model.add_model(lot, (x + width / 2, curb + sidewalk, curb_height))
        x += width


def _furnish_lot(lot: Model, rng: Generator, catalog: _Catalog, kind: str, width: float) -> None:
    if kind == "row":
        lot.add_model(street_objects.make_building(rng, width, int(rng.integers(2, 7))), (0, rng.uniform(0, 0.7), 0))
        return
    setback = rng.uniform(3, 10) if kind == "house" else rng.uniform(15, 28)
    if kind == "house" or rng.random() < 0.4:
        building = street_objects.make_building(rng, width - rng.uniform(2, 5), int(rng.integers(1, 4)))
        lot.add_model(building, (0, setback, 0), rng.normal(0, 0.08))
    if kind == "parking":
        for x in np.arange(-width / 2 + 1.3, width / 2 - 1, 2.7):
            if rng.random() < 0.65:
                lot.add_model(catalog.vehicles[rng.integers(7)], (x, rng.normal(4, 0.3), 0), rng.normal(1.57, 0.05))
        return
    x = np.linspace(-0.5, 0.5, 16)[:, None]
    y = np.linspace(0, setback, 16)
    relief = np.abs(ndimage.gaussian_filter(rng.normal(size=(16, 16)), 2)) * rng.uniform(0.5, 5)
    z = relief * np.cos(np.pi * x) * np.minimum(y / 3, 1) + rng.uniform(0, rng.uniform(0.02, 0.15), (16, 16))
    lot.add_surfaces(stack_coordinates(x * width, y, z))
    _scatter_models(lot, rng, catalog.trees, rng.uniform(0.3, 1.5 if kind == "house" else 4), width, (1, setback))
    _scatter_models(lot, rng, catalog.shrubs, rng.uniform(0, 3), width, (1, min(setback, 8)))
    length = width * rng.uniform(0.65, 1)
    if rng.random() < (0.6 if kind == "house" else 0.3):
        lot.add_model(street_objects.make_fence(rng, length), (0, 0.1, 0))
    if rng.random() < 0.45:
        size = (length, rng.uniform(0.6, 1.8), rng.uniform(0.8, 2.8))
        lot.add_model(make_hedge(rng, size, rng.uniform(0.15, 0.5)), (0, 0.2 + size[1] / 2, 0))
