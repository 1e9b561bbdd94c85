"""Sample a site as an airborne laser scanner or a photogrammetric survey does."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from randla_ssl.simulation.outdoor import materials
from randla_ssl.simulation.outdoor.ray_casting import RayCaster
from randla_ssl.simulation.outdoor.site import Site, draw_log_uniform

MAX_INTERSECTIONS = 9
FLYING_HEIGHT = 900.0
SOLID_CODES = (materials.OTHER, materials.BUILDING, materials.BRIDGE)


class Returns(NamedTuple):
    """N points.

    Attributes:
        xyz: (N, 3) in meters.
        class_codes: (N,) ASPRS codes.
        return_numbers: (N,) starting at 1.
        return_counts: (N,) the number of returns of each point's pulse.
    """

    xyz: np.ndarray
    class_codes: np.ndarray
    return_numbers: np.ndarray
    return_counts: np.ndarray

    def select(self, mask: np.ndarray) -> Returns:
        """Return the points where `mask` (N,) is True."""
        return Returns(*(field[mask] for field in self))


class _Laser(NamedTuple):
    footprint: float  # radius of the beam on the ground, in meters
    dead_zone: float  # least distance between two returns, in meters
    sensitivity: float  # multiplies each material's transmission
    water_reflectance: float  # probability of a return from water at nadir


def scan_airborne(site: Site, density: float) -> Returns:
    """Scan `site` in one to four misaligned strips, with `density` pulses per square meter in total."""
    rng = site.rng
    caster = RayCaster(site.mesh)
    laser = _Laser(
        footprint=rng.uniform(0.05, 0.2),
        dead_zone=draw_log_uniform(rng, 0.4, 2.5),
        sensitivity=rng.uniform(0.15, 1.1),
        water_reflectance=draw_log_uniform(rng, 0.03, 12),
    )
    strip_count = int(rng.integers(1, 5 if density > 4 else 3))
    range_noise = draw_log_uniform(rng, 0.008, 0.035) * max(1, 1.8 * density**-0.35)
    planar_noise = range_noise * rng.uniform(1, 3)
    # Old, sparse surveys have the worst strip adjustment.
    misalignment = (2, 2, 0.8 if density > 2 else 1.8)
    heading = rng.uniform(0, 2 * np.pi)
    strips = []
    for index in range(strip_count):
        strip_heading = heading + np.pi * index + (np.pi / 2 if rng.random() < 0.15 else 0)
        targets, directions = _draw_strip(site, density / strip_count, strip_heading, is_partial=index > 0)
        strip = _trace_pulses(site, caster, laser, targets, directions)
        noise = rng.normal(size=(len(strip.xyz) + 1, 3)) * (planar_noise, planar_noise, range_noise)
        # The last row is the strip's misalignment.
        strips.append(strip._replace(xyz=strip.xyz + noise[:-1] + noise[-1] * misalignment))
    points = Returns(*map(np.concatenate, zip(*strips, strict=True)))
    # Dark paint and slate return nothing from some pulses.
    absorption = site.interpolate(site.draw_noise(3), points.xyz[:, :2]) * 0.4
    absorption += np.where(points.class_codes == materials.OTHER, 0.1, -0.6)
    return points.select(~np.isin(points.class_codes, SOLID_CODES) | (rng.random(len(absorption)) > absorption))


def scan_photogrammetric(site: Site, density: float) -> Returns:
    """Sample the visible surface of `site` at `density` points per square meter, smoothed as by dense matching."""
    rng = site.rng
    caster = RayCaster(site.mesh)
    laser = _Laser(footprint=0, dead_zone=1, sensitivity=0, water_reflectance=rng.uniform(0, 0.3))
    # Matching rarely reconstructs thin structures.
    caster.materials[caster.materials[:, 0] == materials.WIRE, 3] = 0.05
    views = []
    for heading in rng.uniform(0, np.pi) + np.arange(4) * np.pi / 2:
        targets, directions = _draw_strip(site, density / 4, heading, is_partial=False)
        views.append(_trace_pulses(site, caster, laser, targets, directions))
    points = Returns(*map(np.concatenate, zip(*views, strict=True)))
    if len(points.xyz) < 10:
        return points
    distances, neighbor_indices = KDTree(points.xyz).query(points.xyz, 10)
    xyz = points.xyz + rng.uniform(0.5, 1) * (points.xyz[neighbor_indices].mean(axis=1) - points.xyz) * (0.4, 0.4, 1)
    xyz[:, 2] += draw_log_uniform(rng, 0.01, 0.05) * site.interpolate(site.draw_noise(1.5), xyz[:, :2])
    xyz += rng.normal(0, 0.01, xyz.shape)
    return points._replace(xyz=xyz).select(distances[:, -1] < 3 * np.median(distances[:, -1]))


def _draw_strip(site: Site, density: float, heading: float, *, is_partial: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the point (N, 3) that each pulse of a strip aims at, and its unit direction (N, 3)."""
    rng = site.rng
    aspect = draw_log_uniform(rng, 0.55, 1.8)
    line_spacing = density**-0.5 * aspect
    pulse_spacing = density**-0.5 / aspect
    radius = 0.72 * site.extent
    along, across = np.meshgrid(
        np.arange(-radius, radius, line_spacing), np.arange(-radius, radius, pulse_spacing), indexing="ij"
    )
    across += rng.uniform(0, pulse_spacing, (len(along), 1))
    along += line_spacing * (rng.normal(0, rng.uniform(0, 0.3), (len(along), 1)) + rng.normal(0, 0.06, along.shape))
    rotation = np.array([[np.cos(heading), np.sin(heading)], [-np.sin(heading), np.cos(heading)]])
    xy = np.column_stack([along.ravel(), across.ravel()]) @ rotation + site.extent / 2
    inside_mask = ((xy > 0) & (xy < site.extent)).all(axis=1)
    if is_partial and rng.random() < 0.45:
        inside_mask &= across.ravel() > rng.uniform(-0.4, 0.2) * site.extent
    xy = xy[inside_mask]
    across_tangent = rng.uniform(-0.5, 0.5) + across.ravel()[inside_mask] / FLYING_HEIGHT
    along_tangent = np.full(len(xy), rng.choice([0, 0, -0.18, 0.18, 0.35]))
    directions = np.column_stack([np.column_stack([along_tangent, across_tangent]) @ rotation, -np.ones(len(xy))])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return np.column_stack([xy, np.full(len(xy), np.median(site.elevation))]), directions


def _trace_pulses(site: Site, caster: RayCaster, laser: _Laser, targets: np.ndarray, directions: np.ndarray) -> Returns:
    """Follow each pulse through the mesh, and return its classified returns."""
    rng = site.rng
    origins = targets + directions * ((caster.top + 1 - targets[:, 2:]) / directions[:, 2:])
    pulse_indices = np.arange(len(targets))
    hits = [(pulse_indices[:0], origins[:0], np.empty(0))]
    for _ in range(MAX_INTERSECTIONS):
        if not len(pulse_indices):
            break
        distances, triangle_indices = caster.cast(origins, directions[pulse_indices])
        hit_mask = triangle_indices >= 0
        pulse_indices = pulse_indices[hit_mask]
        rays = directions[pulse_indices]
        positions = origins[hit_mask] + rays * distances[hit_mask, None]
        codes, transmission, scatter, opacity = caster.materials[triangle_indices[hit_mask]].T
        return_mask = rng.random(len(codes)) < opacity
        xyz = positions + scatter[:, None] * rng.normal(size=positions.shape)
        hits.append((pulse_indices[return_mask], xyz[return_mask], codes[return_mask]))

        if laser.sensitivity:
            transmission = np.where(codes == materials.WIRE, transmission, transmission * laser.sensitivity)
        continue_mask = ~return_mask | ((rng.random(len(codes)) < transmission) & (laser.sensitivity > 0))
        origins = positions + rays * np.where(return_mask, laser.dead_zone, 0.3)[:, None]
        # A footprint that straddles the edge of a solid continues beside it.
        edge_indices = np.flatnonzero(~continue_mask & np.isin(codes, SOLID_CODES))
        if laser.footprint and len(edge_indices):
            shifted = positions[edge_indices] + rng.normal(0, laser.footprint, (len(edge_indices), 3)) * (1, 1, 0)
            depths, _ = caster.cast(shifted - 2 * rays[edge_indices], rays[edge_indices])
            split_mask = depths > 2 + max(laser.dead_zone, 0.8)
            origins[edge_indices[split_mask]] = shifted[split_mask]
            continue_mask[edge_indices[split_mask]] = True
        # The dead zone may end under the terrain.
        continue_indices = np.flatnonzero(continue_mask)
        origins = origins[continue_indices]
        above_mask = origins[:, 2] > site.interpolate(site.elevation, origins[:, :2])
        origins = origins[above_mask]
        pulse_indices = pulse_indices[continue_indices[above_mask]]
    pulse_indices, xyz, codes = map(np.concatenate, zip(*hits, strict=True))
    pulse_indices, xyz, codes = _apply_ground_cover(site, laser, directions, pulse_indices, xyz, codes.astype(np.uint8))

    order = np.argsort(pulse_indices, kind="stable")
    pulse_indices = pulse_indices[order]
    return_numbers = np.arange(len(order)) - np.searchsorted(pulse_indices, pulse_indices) + 1
    return_counts = np.bincount(pulse_indices)[pulse_indices]
    xyz = xyz[order]
    returns = Returns(xyz, _classify_by_height(site, xyz, codes[order]), return_numbers, return_counts)
    return returns.select(((xyz[:, :2] >= 0) & (xyz[:, :2] <= site.extent)).all(axis=1))


def _apply_ground_cover(
    site: Site, laser: _Laser, directions: np.ndarray, pulse_indices: np.ndarray, xyz: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Turn returns from the terrain into water, grass or crops. Returns the last three arguments, updated."""
    rng = site.rng
    indices = np.flatnonzero(codes == materials.GROUND)
    xy = xyz[indices, :2]
    rays = directions[pulse_indices[indices]]
    water_mask = site.interpolate(site.water_mask.astype(np.float32), xy) > 0.9
    codes[indices[water_mask]] = materials.WATER
    reflectance = laser.water_reflectance * rays[:, 2] ** 16
    retained_mask = np.ones(len(codes), bool)
    retained_mask[indices] = ~water_mask | (rng.random(len(indices)) < reflectance)
    xyz[indices, 2] += site.interpolate(site.roughness, xy, order=0) * rng.normal(size=len(indices)) * ~water_mask

    heights = site.interpolate(site.herb_height, xy) * rng.random(len(indices)) ** rng.uniform(0.5, 1.3)
    herb_mask = ~water_mask & (rng.random(len(indices)) < site.interpolate(site.herb_cover, xy, order=0))
    soil_indices = indices[herb_mask & (heights > laser.dead_zone) & (rng.random(len(indices)) < laser.sensitivity / 2)]
    soil_xyz = xyz[soil_indices]
    xyz[indices[herb_mask]] += (rays * (heights / rays[:, 2])[:, None])[herb_mask]
    codes[indices[herb_mask & (heights > site.ground_tolerance)]] = materials.HIGH_VEGETATION
    return (
        np.concatenate([pulse_indices[retained_mask], pulse_indices[soil_indices]]),
        np.concatenate([xyz[retained_mask], soil_xyz]),
        np.concatenate([codes[retained_mask], np.full(len(soil_indices), materials.GROUND, np.uint8)]),
    )


def _classify_by_height(site: Site, xyz: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Split vegetation into height bands. Whatever lies within the ground tolerance is ground."""
    heights = xyz[:, 2] - site.interpolate(site.elevation, xyz[:, :2])
    bands = materials.LOW_VEGETATION + np.digitize(heights, materials.VEGETATION_BAND_EDGES)
    codes = np.where(codes == materials.HIGH_VEGETATION, bands, codes)
    return np.where((heights < site.ground_tolerance) & (codes != materials.WATER), materials.GROUND, codes)
