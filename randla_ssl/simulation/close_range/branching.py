"""Batches of curved branches and leaves, from which trees and crops are grown."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from randla_ssl.simulation.close_range.classes import Label
from randla_ssl.simulation.close_range.model import Model, compute_directions, normalize_vectors


class Branches(NamedTuple):
    """B branches: their polylines `paths` (B, K, 3), `radii` (B, K) and `lengths` (B,), in meters."""

    paths: np.ndarray
    radii: np.ndarray
    lengths: np.ndarray


class Buds(NamedTuple):
    """N growth points: `positions` (N, 3), unit `directions` (N, 3), and the `lengths` and `radii` (N,) of shoots."""

    positions: np.ndarray
    directions: np.ndarray
    lengths: np.ndarray
    radii: np.ndarray


def make_root_buds(rng: Generator, count: int, length: float, radius: float, spread: float) -> Buds:
    """Return `count` buds near the origin, whose directions deviate from +z by about `spread` radians."""
    directions = normalize_vectors(rng.normal((0, 0, 1), (spread, spread, 0), (count, 3)))
    positions = directions * (4 * radius, 4 * radius, 0)
    return Buds(positions, directions, length * rng.uniform(0.8, 1, count), np.full(count, radius))


def grow_branches(
    rng: Generator, buds: Buds, segment_count: int, curvature: float, tropism: float, taper: float = 0.25
) -> Branches:
    """Grow a random walk from each bud.

    Args:
        rng: The source of randomness.
        buds: The start of each branch.
        segment_count: Segments of each polyline.
        curvature: Standard deviation of the total change of direction, in radians.
        tropism: Upward bend over the whole length. A negative value droops.
        taper: Radius at the tip as a fraction of that at the base.

    Returns:
        One branch for each bud.
    """
    turns = rng.normal(0, curvature / segment_count**0.5, (len(buds.lengths), segment_count, 3))
    turns[..., 2] += tropism / segment_count
    steps = normalize_vectors(buds.directions[:, None] + turns.cumsum(axis=1))
    offsets = np.pad(steps.cumsum(axis=1), ((0, 0), (1, 0), (0, 0))) * buds.lengths[:, None, None] / segment_count
    radii = buds.radii[:, None] * np.linspace(1, taper, segment_count + 1)
    return Branches(buds.positions[:, None] + offsets, radii, buds.lengths)


def draw_buds(rng: Generator, parents: Branches, count: int, start: float, angle: float, falloff: float = 0.5) -> Buds:
    """Draw lateral buds on branches, in proportion to their lengths.

    Args:
        rng: The source of randomness.
        parents: The branches that bear the buds.
        count: Number of buds.
        start: Fraction of each parent's length that stays bare.
        angle: Mean angle between a bud and its parent, in radians.
        falloff: Fraction by which shoots at the tip are shorter than those at `start`.

    Returns:
        Buds with the parent's local radius, and the parent's length reduced by `falloff`.
    """
    indices = rng.choice(len(parents.lengths), count, p=parents.lengths / parents.lengths.sum())
    fractions = (rng.permutation(count) + rng.random(count)) / count
    coordinates = (start + (0.999 - start) * fractions) * (parents.paths.shape[1] - 1)
    segments = coordinates.astype(int)
    origins = parents.paths[indices, segments]
    steps = parents.paths[indices, segments + 1] - origins
    tangents = normalize_vectors(steps)
    laterals = normalize_vectors(np.cross(tangents, rng.normal(size=(count, 3))))
    angles = rng.normal(angle, 0.18, (count, 1))
    return Buds(
        origins + steps * (coordinates - segments)[:, None],
        tangents * np.cos(angles) + laterals * np.sin(angles),
        parents.lengths[indices] * (1 - falloff * fractions) * rng.uniform(0.7, 1.2, count),
        parents.radii[indices, segments + 1],
    )


def add_flat_leaves(
    model: Model, rng: Generator, positions: np.ndarray, directions: np.ndarray, length: float, aspect: float
) -> None:
    """Add a folded rhombus at each of `positions` (N, 3), along `directions` (N, 3). `aspect` is width / length."""
    count = len(positions)
    axes = directions * length * rng.uniform(0.6, 1.3, (count, 1))
    normals = rng.normal((0, 0, 1), rng.uniform(0.3, 1.2), (count, 3))
    across = normalize_vectors(np.cross(directions, normals)) * length * aspect / 2
    middles = positions + 0.45 * axes + np.array([0, 0, 0.15 * length * aspect])
    corners = np.stack([positions, middles + across, middles - across, positions + axes], axis=1)
    model.label = Label.LEAF
    model.add_surfaces(corners.reshape(count, 2, 2, 3))


def add_curved_leaves(
    model: Model,
    rng: Generator,
    positions: np.ndarray,
    azimuths: np.ndarray,
    lengths: np.ndarray,
    *,
    aspect: float,
    elevation: float,
    droop: float,
) -> None:
    """Add arched, twisted blades with a fold along the midrib and wavy or lobed margins.

    Args:
        model: Receives the leaves.
        rng: The source of randomness.
        positions: (N, 3) the base of each blade.
        azimuths: (N,) headings in radians.
        lengths: (N,) in meters.
        aspect: Width divided by length.
        elevation: Mean angle of the base above the horizontal, in radians.
        droop: Mean angle by which the tip points lower than the base, in radians.
    """
    count = len(positions)
    along = np.linspace(0, 1, 17 if count < 60 else 7)
    across = np.linspace(-1, 1, 5 if count < 60 else 3)[:, None]
    droops = droop * rng.uniform(0.2, 1.6, (count, 1))
    elevations = rng.normal(elevation, 0.2, (count, 1)) - droops * along ** rng.uniform(1, 2)
    headings = azimuths[:, None] + rng.normal(0, 0.3, (count, 1)) * along
    tangents = compute_directions(headings, elevations)
    midribs = positions[:, None] + (tangents.cumsum(axis=1) - tangents) * lengths[:, None, None] / len(along)
    horizontals = compute_directions(headings + np.pi / 2, 0)
    verticals = np.cross(tangents, horizontals)
    twists = (rng.normal(0, 0.25, (count, 1)) + rng.normal(0, 0.7, (count, 1)) * along)[..., None]
    laterals = horizontals * np.cos(twists) + verticals * np.sin(twists)
    normals = np.cross(tangents, laterals)
    outline = np.sin(np.pi * (0.03 + 0.965 * along) ** rng.uniform(0.55, 1.2)) ** rng.uniform(0.5, 1)
    if aspect > 0.4 and rng.random() < 0.3:
        outline *= 1 - 0.4 * np.sin(4 * np.pi * along) ** 2
    half_widths = (outline * lengths[:, None] * aspect / 2)[..., None, None]
    phases = along[:, None, None] * rng.uniform(10, 32) + rng.uniform(0, 7, (count, 1, len(across), 1))
    relief = rng.uniform(-0.15, 0.7) * np.abs(across) ** 1.5 + rng.uniform(0, 0.3) * across**2 * np.sin(phases)
    sections = laterals[:, :, None] * across + normals[:, :, None] * relief
    model.label = Label.LEAF
    model.add_surfaces(midribs[:, :, None] + half_widths * sections)
