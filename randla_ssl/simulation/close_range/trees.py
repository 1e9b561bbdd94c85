"""Branching trees with individual leaves or needles, and hedges."""

import numpy as np
from numpy.random import Generator

from randla_ssl.simulation.close_range.branching import add_flat_leaves, draw_buds, grow_branches, make_root_buds
from randla_ssl.simulation.close_range.classes import Label
from randla_ssl.simulation.close_range.model import Model, normalize_vectors
from randla_ssl.simulation.outdoor.site import draw_log_uniform

# Segments and sides of the tubes of each branch order, from the limbs to the twigs.
_TUBE_RESOLUTIONS = ((8, 8), (4, 5), (3, 3), (1, 3))
_COARSE_TUBE_RESOLUTIONS = ((3, 3), (1, 3))


def make_tree(rng: Generator, height: float, leaf_count: int, *, is_coarse: bool = False) -> Model:
    """Grow a conifer, or a broad-leaved tree with a single leader or a forked crown.

    Args:
        rng: The source of randomness.
        height: Approximate height in meters.
        leaf_count: Number of leaves or needle shoots. The fewer they are, the larger each is. 0 gives a bare tree.
        is_coarse: Grow two orders of branches with few triangles, instead of four orders.

    Returns:
        A model with the classes wood and leaf.
    """
    model = Model(Label.WOOD)
    is_conifer = rng.random() < 0.25
    is_forked = not is_conifer and rng.random() < 0.55
    trunk_length = height * (rng.uniform(0.35, 0.7) if is_forked else 1)
    stem_count = 1 if is_conifer or rng.random() < 0.85 else int(rng.integers(2, 4))
    radius = height * draw_log_uniform(rng, 0.007, 0.024)
    buds = make_root_buds(rng, stem_count, trunk_length, radius, 0.04 if stem_count == 1 else 0.25)
    branches = grow_branches(rng, buds, 14, rng.uniform(0.02, 0.2), 0.3, 0.6 if is_forked else 0.12)
    flare = 1 + rng.uniform(0, 0.7) * np.exp(-1.5 * np.arange(15))
    model.add_tubes(branches.paths, branches.radii * flare * rng.normal(1, 0.03, 15), 6 if is_coarse else 12)

    if is_forked:
        buds = draw_buds(rng, branches, int(rng.integers(4, 10)), rng.uniform(0.55, 0.85), rng.uniform(0.45, 0.9), 0)
        length_ratio = rng.uniform(0.35, 0.55) * height / trunk_length
    else:
        limb_count = int(rng.integers(35, 80) if is_conifer else rng.integers(14, 36))
        angle = rng.uniform(1.3, 1.75) if is_conifer else rng.uniform(0.7, 1.35)
        buds = draw_buds(rng, branches, limb_count, rng.uniform(0.15, 0.6), angle, 0.85 if is_conifer else 0.55)
        length_ratio = rng.uniform(0.16, 0.36)
    curvature = rng.uniform(0.15, 0.5) * (0.4 if is_conifer else 1)
    tropism = rng.uniform(-0.3, 0.8)
    branch_count = rng.uniform(60, 150)
    for order, (segment_count, side_count) in enumerate(_COARSE_TUBE_RESOLUTIONS if is_coarse else _TUBE_RESOLUTIONS):
        if order:
            buds = draw_buds(rng, branches, int(branch_count), 0.25, rng.uniform(0.6, 1.1))
            branch_count *= rng.uniform(3, 4.8)
            length_ratio = rng.uniform(0.42, 0.62)
        thickness = rng.uniform(0.55, 0.85) if is_forked or order else rng.uniform(0.25, 0.55)
        buds = buds._replace(lengths=buds.lengths * length_ratio, radii=np.maximum(buds.radii * thickness, 0.004))
        branches = grow_branches(rng, buds, segment_count, curvature, tropism / (order + 1), 0.35)
        model.add_tubes(branches.paths, branches.radii, side_count)

    if leaf_count:
        buds = draw_buds(rng, branches, leaf_count, rng.uniform(0.1, 0.6), 0.9)
        aspect = rng.uniform(0.1, 0.25) if is_conifer else rng.uniform(0.35, 0.9)
        length = height * rng.uniform(0.8, 1.8) / (leaf_count * aspect**0.5) ** 0.5
        positions = buds.positions + buds.directions * length * rng.uniform(0, 0.3 if is_conifer else 1.5)
        directions = normalize_vectors(buds.directions * (1, 1, 0.6) - (0, 0, rng.uniform(0, 0.6)))
        add_flat_leaves(model, rng, positions, directions, length, aspect)
    return model


def make_hedge(rng: Generator, size: tuple[float, float, float], rounding: float) -> Model:
    """Return leaves around a dense core of `size`: a clipped hedge at `rounding` 0.2, a shrub at 1."""
    model = Model(Label.LEAF)
    extents = np.array(size)
    model.add_box((0, 0, 0), 0.8 * extents, rounding=rounding)
    count = int(min(1000, 80 * size[0] * (size[1] + size[2])))
    directions = normalize_vectors(rng.normal(size=(count, 3)))
    offsets = rng.uniform(-1, 1, (count, 3))
    offsets /= np.linalg.norm(offsets, 2 / rounding, axis=1, keepdims=True)
    positions = (offsets * rng.uniform(0.8, 1, (count, 1)) + (0, 0, 0.9)) * extents / 2
    length = rng.uniform(1.2, 2) * (size[0] * (size[1] + size[2]) / count) ** 0.5
    add_flat_leaves(model, rng, positions, directions, length, 0.7)
    return model
