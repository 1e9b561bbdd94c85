"""Grass-like, broad-leaved and rosette crops, and their pots."""

import numpy as np
from numpy.random import Generator

from randla_ssl.simulation.close_range.branching import add_curved_leaves, draw_buds, grow_branches, make_root_buds
from randla_ssl.simulation.close_range.classes import Label
from randla_ssl.simulation.close_range.model import Model, compute_directions
from randla_ssl.simulation.outdoor.site import draw_key, draw_log_uniform

_GOLDEN_ANGLE = 2.39996


def make_crop(rng: Generator, height: float) -> Model:
    """Return a plant of about `height` meters. Stems and petioles have the class wood."""
    model = Model(Label.WOOD)
    draw_key(rng, {_add_grass: 4.5, _add_broadleaf: 4.5, _add_rosette: 1})(model, rng, height)
    return model


def make_potted_plant(rng: Generator, height: float) -> Model:
    """Return a crop of about `height` meters in a round or square pot with uneven soil."""
    model = Model(Label.POT)
    radius = rng.uniform(0.08, 0.2) * height**0.6
    depth = radius * rng.uniform(1, 2.3)
    base = rng.uniform(0.6, 1)
    rim = rng.uniform(1.01, 1.12)
    soil = rng.uniform(0.7, 0.96)
    side_count = 4 if rng.random() < 0.2 else 28
    radii = np.array([0, base, (base + 1) / 2 + rng.uniform(0, 0.1), 1, rim, rim, 0.96, 0.88])
    model.add_revolution(radius * radii, depth * np.array([0, 0, 0.5, 0.9, 0.9, 1, 1, soil - 0.05]), side_count)
    if rng.random() < 0.2:
        model.add_revolution(radius * np.array([0, 1, 1.15]), depth * np.array([0, 0, 0.12]), side_count)
    outline = compute_directions((np.arange(side_count + 1) + 0.5) * 2 * np.pi / side_count, 0)
    surface = outline * np.linspace(0, 0.92 * radius, 8)[:, None, None]
    surface[..., 2] = rng.normal(soil * depth, radius * rng.uniform(0.005, 0.04), surface.shape[:2])
    model.add_surfaces(surface)
    model.add_model(make_crop(rng, height), (*rng.normal(0, radius / 8, 2), (soil - 0.03) * depth))
    return model


def _add_grass(model: Model, rng: Generator, height: float) -> None:
    """Add one thick culm, as of maize, or several thin tillers, as of wheat, with alternate strap-shaped leaves."""
    culm_count = 1 if rng.random() < 0.7 else int(rng.integers(2, 9))
    length = height * rng.uniform(0.4, 0.95)
    radius = height * rng.uniform(0.006, 0.018) / culm_count**0.5
    buds = make_root_buds(rng, culm_count, length, radius, 0.04 if culm_count == 1 else 0.22)
    leaf_count = int(rng.integers(4, 14) if culm_count == 1 else rng.integers(3, 6))
    culms = grow_branches(rng, buds, leaf_count, 0.07, 0.1, 0.55)
    model.add_tubes(culms.paths, culms.radii * rng.normal(1, 0.06, culms.radii.shape), 10)
    ranks = np.arange(leaf_count)
    azimuths = rng.uniform(0, 7, (culm_count, 1)) + rng.normal(np.pi * ranks, rng.uniform(0.1, 0.7))
    lengths = height * rng.uniform(0.4, 0.8) * (0.4 + 0.6 * np.sin(2.5 * (ranks + 0.5) / leaf_count))
    add_curved_leaves(
        model,
        rng,
        culms.paths[:, 1:].reshape(-1, 3),
        azimuths.ravel(),
        np.tile(lengths, culm_count),
        aspect=rng.uniform(0.06, 0.15) / culm_count**0.4,
        elevation=rng.uniform(0.75, 1.3),
        droop=rng.uniform(0.6, 2.3),
    )


def _add_broadleaf(model: Model, rng: Generator, height: float) -> None:
    """Add a stem with optional side shoots, whose petioles bear simple or compound leaves."""
    stem = make_root_buds(rng, 1, height, height * rng.uniform(0.005, 0.015), 0.06)
    shoots = grow_branches(rng, stem, 10, rng.uniform(0.05, 0.3), 0.3, 0.4)
    model.add_tubes(shoots.paths, shoots.radii, 10)
    leaf_count = int(draw_log_uniform(rng, 5, 70))
    if leaf_count > 18:
        buds = draw_buds(rng, shoots, int(rng.integers(3, 9)), 0.15, 0.9)
        shoots = grow_branches(rng, buds._replace(lengths=buds.lengths * 0.6, radii=buds.radii * 0.75), 6, 0.25, 0.7)
        model.add_tubes(shoots.paths, shoots.radii)
    length = height * rng.uniform(0.55, 1.15) / leaf_count**0.5
    is_compound = rng.random() < 0.35
    buds = draw_buds(rng, shoots, leaf_count, 0.2, rng.uniform(0.7, 1.2))
    petiole_lengths = length * rng.uniform(0.6, 1.2, leaf_count) * (1.3 if is_compound else rng.uniform(0.15, 1))
    buds = buds._replace(lengths=petiole_lengths, radii=np.maximum(buds.radii * 0.5, 0.002 * height))
    petioles = grow_branches(rng, buds, 4, 0.15, -0.3, 0.6)
    model.add_tubes(petioles.paths, petioles.radii, 5)
    # Pairs of a petiole's vertex index and the leaflet's angle from the petiole.
    leaflets = [(4, 0.0), (3, 1.2), (3, -1.2), (2, 1.4), (2, -1.4)][: rng.choice([3, 5]) if is_compound else 1]
    vertex_indices, angles = zip(*leaflets, strict=True)
    azimuths = (np.arctan2(buds.directions[:, 1:2], buds.directions[:, :1]) + angles).ravel()
    add_curved_leaves(
        model,
        rng,
        petioles.paths[:, list(vertex_indices)].reshape(-1, 3),
        azimuths,
        length * rng.uniform(0.55, 1.25, len(azimuths)) * (0.6 if is_compound else 1),
        aspect=rng.uniform(0.3, 0.95),
        elevation=rng.uniform(-0.2, 0.5),
        droop=rng.uniform(0.2, 1.2),
    )


def _add_rosette(model: Model, rng: Generator, height: float) -> None:
    """Add leaves on petioles that all start at the soil."""
    leaf_count = int(rng.integers(6, 25))
    azimuths = _GOLDEN_ANGLE * np.arange(leaf_count)
    buds = make_root_buds(rng, leaf_count, height * rng.uniform(0.1, 0.6), height * 0.008, 0)
    buds = buds._replace(directions=compute_directions(azimuths, np.linspace(0.55, 1.45, leaf_count)))
    petioles = grow_branches(rng, buds, 4, 0.1, -0.2, 0.6)
    model.add_tubes(petioles.paths, petioles.radii)
    lengths = height * rng.uniform(0.3, 0.6, leaf_count)
    aspect = rng.uniform(0.15, 0.7)
    add_curved_leaves(model, rng, petioles.paths[:, -1], azimuths, lengths, aspect=aspect, elevation=0.7, droop=1.1)
