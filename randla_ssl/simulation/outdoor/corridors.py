"""Linear earthworks across a site: rivers, canals, embankments, cuttings and ditches, with their bridges."""

import numpy as np

from randla_ssl.simulation.outdoor import materials
from randla_ssl.simulation.outdoor.furniture import add_vehicle
from randla_ssl.simulation.outdoor.mesh import Rectangle
from randla_ssl.simulation.outdoor.site import Site, draw_log_uniform
from randla_ssl.simulation.outdoor.vegetation import add_tree


def add_waterway(site: Site) -> None:
    """Add a river with sloping banks or a canal with quays, and usually a bridge."""
    rng = site.rng
    axis = _draw_axis(site, draw_log_uniform(rng, 6, 0.7 * site.extent))
    is_canal = rng.random() < 0.5
    distances = _compute_offsets(site, axis)
    if not is_canal:
        distances += rng.uniform(0.5, 4) * site.draw_noise(20)
    water_mask = distances < 0
    if not water_mask.any():
        return
    water_level = np.percentile(site.elevation[water_mask], 5) - rng.uniform(0.3, 2.5)
    bank_slope = 8 if is_canal else draw_log_uniform(rng, 0.15, 1)
    site.elevation = np.minimum(site.elevation, water_level + bank_slope * np.maximum(distances, 0))
    site.elevation[water_mask] = water_level
    site.water_mask |= water_mask
    site.reserved_mask |= distances < 4
    for along in np.arange(-site.extent, site.extent, rng.uniform(7, 14)) if rng.random() < 0.6 else ():
        for side in (-1, 1):
            add_tree(site, *axis.to_world(along, side * (axis.width / 2 + 2.5)), rng.uniform(8, 17))
    for _ in range(rng.poisson(3) if is_canal else 0):
        along = rng.uniform(-0.5, 0.5) * site.extent
        boat = axis.make_child(along, axis.width / 2 - 2, rng.uniform(4, 14), rng.uniform(1.6, 3.2))
        top = water_level + rng.uniform(0.4, 1.6)
        site.mesh.add_frustum(boat, water_level, top, materials.FURNITURE, top_scale=(0.8, 0.8))
    if rng.random() < 0.75:
        _add_bridge(site, axis, axis.width + rng.uniform(4, 14), water_level + 1.5)


def add_earthwork(site: Site) -> None:
    """Add a road or railway on an embankment, or in a cutting that a bridge may cross."""
    rng = site.rng
    axis = _draw_axis(site, rng.uniform(4, 20))
    offset = rng.choice([-1, 1]) * rng.uniform(1.5, 8)
    bank_width = abs(offset) * (0.15 if offset < 0 and rng.random() < 0.4 else rng.uniform(1.1, 2.5))
    weights = np.clip(1 - _compute_offsets(site, axis) / bank_width, 0, 1) * ~site.water_mask
    if offset > 0 and rng.random() < 0.5:
        # An overpass: the embankment has a gap that a deck spans.
        gap = axis.make_child(rng.uniform(-0.2, 0.2) * site.extent, 0, axis.length, rng.uniform(8, 30), np.pi / 2)
        abutment_width = rng.uniform(0.5, 6)
        weights *= np.clip(_compute_offsets(site, gap) / abutment_width, 0, 1)
        site.elevation += weights * max(offset, 4)
        _add_deck(site, gap.make_child(0, 0, gap.width + 2 * abutment_width + 1, axis.width, np.pi / 2), -np.inf)
    else:
        site.elevation += weights * offset
    site.reserved_mask |= weights > 0
    if offset < -3:
        _add_bridge(site, axis, axis.width + 2 * bank_width + 1, -np.inf)
    for _ in range(rng.poisson(3)):
        lane = axis.make_child(rng.uniform(-0.5, 0.5) * site.extent, rng.uniform(-0.3, 0.3) * axis.width, 0, 0)
        add_vehicle(site, lane)


def add_ditch(site: Site, axis: Rectangle) -> None:
    """Dig a ditch along `axis`, whose width is that of the ditch. On level land it usually holds water."""
    window, distances = site.compute_distances(axis)
    depth = axis.width * site.rng.uniform(0.15, 0.4)
    excavated_mask = (distances < 0) & ~site.reserved_mask[window]
    bank_elevations = site.elevation[window][excavated_mask]
    site.elevation[window] -= depth * np.clip(-2.5 * distances / axis.width, 0, 1) * excavated_mask
    if len(bank_elevations) and np.ptp(bank_elevations) < depth and site.rng.random() < 0.8:
        water_level = bank_elevations.min() - 0.2 * depth
        water_mask = excavated_mask & (site.elevation[window] < water_level)
        site.elevation[window][water_mask] = water_level
        site.water_mask[window] |= water_mask


def _draw_axis(site: Site, width: float) -> Rectangle:
    x, y = site.rng.uniform(0.25, 0.75, 2) * site.extent
    angle = site.rng.uniform(0, np.pi) if site.rng.random() < 0.5 else 0.0
    return Rectangle(x, y, 3 * site.extent, width, angle)


def _compute_offsets(site: Site, axis: Rectangle) -> np.ndarray:
    """Return each node's signed distance (S, S) outside the infinite strip along `axis`."""
    return np.abs((site.y - axis.y) * np.cos(axis.angle) - (site.x - axis.x) * np.sin(axis.angle)) - axis.width / 2


def _add_bridge(site: Site, axis: Rectangle, span: float, min_elevation: float) -> None:
    rng = site.rng
    angle = np.pi / 2 + rng.normal(0, 0.1)
    deck = axis.make_child(rng.uniform(-0.25, 0.25) * site.extent, 0, span, draw_log_uniform(rng, 3, 22), angle)
    _add_deck(site, deck, min_elevation)


def _add_deck(site: Site, deck: Rectangle, min_elevation: float) -> None:
    rng = site.rng
    start, end = (max(site.get_elevation(*deck.to_world(side * deck.length / 2, 0)), min_elevation) for side in (-1, 1))
    top = (start + end) / 2
    slope = ((end - start) / deck.length, 0)
    if abs(slope[0]) > 0.15:
        return
    site.mesh.add_frustum(deck, top - rng.uniform(0.4, 1.5), top, materials.DECK, slope=slope)
    parapet = materials.Material(materials.BRIDGE, transmission=0.5, opacity=rng.uniform(0.2, 1))
    for side in (-1, 1):
        edge = deck.make_child(0, side * deck.width / 2, deck.length, 0.2)
        site.mesh.add_frustum(edge, top, top + 1, parapet, slope=slope)
    site.fill(site.reserved_mask, deck.expand(3), value=True)
