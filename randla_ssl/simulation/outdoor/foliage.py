"""Turn crowns into triangles: open crowns into clumps of leaves, and dense crowns into overlapping ellipsoids."""

import numpy as np
from scipy.spatial import ConvexHull

from randla_ssl.simulation.outdoor.materials import HIGH_VEGETATION, Material
from randla_ssl.simulation.outdoor.site import Site

LEAVES_PER_CLUMP = 10
# Mean projected area of a triangle whose vertices have unit variance on each axis.
UNIT_LEAF_AREA = 0.866
ELLIPSOID_VERTEX_COUNT = 24


def add_foliage_mesh(site: Site) -> None:
    """Add the crowns of all `site.plants` to the mesh."""
    if not site.plants:
        return
    plants = np.array(site.plants)
    # The fraction of dense crowns stands for the season and the climate. Shrubs are denser than trees.
    dense_fraction = site.rng.uniform(-0.15, 1) + 0.2 * (plants[:, 3] < 5)
    dense_mask = site.rng.random(len(plants)) < dense_fraction
    if dense_mask.any():
        _add_dense_crowns(site, plants[dense_mask])
    if not dense_mask.all():
        _add_open_crowns(site, plants[~dense_mask])


def _draw_crown_points(site: Site, plants: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Draw `counts` (P,) points in the lobed crowns of `plants` (P, 7), mostly near the surface. Returns (n, 3)."""
    rng = site.rng
    x, y, bottom, top, radius, taper, _ = np.repeat(plants, counts, axis=0).T
    azimuth = rng.uniform(0, 2 * np.pi, len(x))
    level = rng.random(len(x))
    level = np.where(taper > 0, 1 - np.sqrt(level), level**0.75)
    profile = np.where(taper > 0, 1 - level, 2 * np.sqrt(level * (1 - level)))
    phase = np.repeat(rng.uniform(0, 2 * np.pi, (2, len(plants))), counts, axis=1)
    lobes = 1 + 0.17 * np.sin(2 * azimuth + phase[0]) + 0.14 * np.sin(5 * azimuth + 7 * level + phase[1])
    distance = radius * profile * lobes * rng.random(len(x)) ** 0.3
    z = np.repeat(site.interpolate(site.elevation, plants[:, :2]), counts) + bottom + level * (top - bottom)
    return np.column_stack([x + distance * np.cos(azimuth), y + distance * np.sin(azimuth), z])


def _add_open_crowns(site: Site, plants: np.ndarray) -> None:
    rng = site.rng
    radius = plants[:, 4]
    leaf_area_index = plants[:, 6]
    # Leaves grow with the site, which bounds their number.
    leaf_size = np.minimum(max(0.2, site.extent / 330), radius / 4)
    leaf_area = np.pi * radius**2 * leaf_area_index * rng.uniform(0.55, 1.2)
    clump_counts = np.ceil(leaf_area / (UNIT_LEAF_AREA * leaf_size**2 * LEAVES_PER_CLUMP)).astype(int)
    centers = _draw_crown_points(site, plants, clump_counts).astype(np.float32)[:, None, None]
    size = np.repeat(leaf_size, clump_counts).astype(np.float32)[:, None, None, None]
    spread = np.repeat(np.minimum(1.2 * leaf_size, 0.13 * radius), clump_counts).astype(np.float32)[:, None, None, None]
    centers = centers + spread * rng.standard_normal((len(centers), LEAVES_PER_CLUMP, 1, 3), np.float32)
    vertices = rng.random((len(centers), LEAVES_PER_CLUMP, 3, 3), np.float32) - 0.5
    vertices -= vertices.mean(axis=2, keepdims=True)
    leaves = centers + vertices * size * np.float32(np.sqrt(12))

    materials = np.tile(np.array(Material(HIGH_VEGETATION), np.float32), (len(plants), 1))
    materials[:, 1] = np.clip(1.05 - 0.12 * leaf_area_index + rng.normal(0, 0.1, len(plants)), 0.1, 0.95)
    materials[:, 2] = 0.03 + 0.25 * leaf_size
    site.mesh.add_triangles(leaves.reshape(-1, 3, 3), np.repeat(materials, clump_counts * LEAVES_PER_CLUMP, axis=0))


def _add_dense_crowns(site: Site, plants: np.ndarray) -> None:
    """A footprint averages over small leaves, so a dense crown returns a smooth, lobed surface."""
    rng = site.rng
    _, _, bottom, top, radius, _, _ = plants.T
    # A clipped or evergreen crown is a single dome.
    single_mask = rng.random(len(plants)) < np.where(radius < 2.5, 0.5, 0.25)
    fraction = np.where(single_mask, 1, np.clip(rng.uniform(0.35, 0.7, len(plants)) / np.sqrt(radius), 0.16, 0.55))
    counts = np.where(single_mask, 1, np.ceil(2.6 / fraction**2)).astype(int)
    semi_axes = fraction[:, None] * np.column_stack([radius, radius, np.minimum((top - bottom) / 2, 1.5 * radius)])
    semi_axes[single_mask, 2] = (top - bottom)[single_mask] / 2
    # A pollarded or weeping crown is flat.
    flat_mask = single_mask & (rng.random(len(plants)) < 0.3)
    semi_axes[flat_mask, 2] = np.minimum(semi_axes[:, 2], rng.uniform(0.5, 1.5, len(plants)))[flat_mask]
    cores = plants.copy()
    cores[:, 2] += semi_axes[:, 2]
    cores[:, 3] -= semi_axes[:, 2]
    cores[:, 4] *= 1 - fraction
    centers = _draw_crown_points(site, cores, counts)

    # A Fibonacci lattice on the unit sphere.
    z = np.linspace(-0.94, 0.94, ELLIPSOID_VERTEX_COUNT)
    ring = np.sqrt(1 - z**2) * np.exp(2.39996j * np.arange(ELLIPSOID_VERTEX_COUNT))
    sphere = np.column_stack([ring.real, ring.imag, z])
    faces = ConvexHull(sphere).simplices
    scales = rng.uniform(0.75, 1.3, (len(centers), 1, 3)) * rng.normal(1, 0.08, (len(centers), len(sphere), 1))
    vertices = centers[:, None] + sphere * scales * np.repeat(semi_axes, counts, axis=0)[:, None]

    materials = np.tile(np.array(Material(HIGH_VEGETATION), np.float32), (len(plants), 1))
    materials[:, 1] = rng.uniform(0, rng.uniform(0.3, 0.85), len(plants)) ** 3
    materials[:, 2] = 0.02 * 8 ** rng.random(len(plants)) * np.sqrt(1 + radius)
    materials[:, 3] = np.minimum(rng.uniform(0.75, 1.8, len(plants)), 1)
    triangles = vertices.astype(np.float32)[:, faces].reshape(-1, 3, 3)
    site.mesh.add_triangles(triangles, np.repeat(materials, counts * len(faces), axis=0))
