"""Close-range scanners. Each returns the points (N, 3) of one pass over a scene, and their class codes (N,)."""

import numpy as np
from numpy.random import Generator

from randla_ssl.simulation.close_range.classes import Label
from randla_ssl.simulation.close_range.model import Scene, compute_directions, compute_rotation, normalize_vectors
from randla_ssl.simulation.outdoor.materials import Material
from randla_ssl.simulation.outdoor.mesh import Mesh
from randla_ssl.simulation.outdoor.ray_casting import RayCaster
from randla_ssl.simulation.outdoor.site import draw_log_uniform

type Points = tuple[np.ndarray, np.ndarray]

# Beam count, lowest and highest elevation in degrees, and the range of pulses per beam and revolution.
_SPINNING_LIDARS = (
    (64, -24.8, 2.0, (1700, 2100)),
    (64, -24.8, 2.0, (1700, 2100)),
    (64, -22.5, 22.5, (1500, 2048)),
    (32, -30.7, 10.7, (1900, 2200)),
)


class Survey:
    """A scene prepared for ray queries, and the scanners that sample it."""

    def __init__(self, scene: Scene, rng: Generator) -> None:
        self._rng = rng
        self._viewpoints = scene.viewpoints
        self._triangles, self._labels = scene.model.triangulate()
        mesh = Mesh()
        # Class codes are looked up by triangle index, so one material serves the whole mesh.
        mesh.add_triangles(self._triangles, Material(0))
        self._caster = RayCaster(mesh)

    def scan_sweep(self) -> Points:
        """Return one revolution of a spinning lidar on a vehicle."""
        rng = self._rng
        beam_count, lowest, highest, pulse_counts = _SPINNING_LIDARS[rng.integers(len(_SPINNING_LIDARS))]
        elevations = np.radians(np.linspace(lowest, highest, beam_count) + rng.normal(0, 0.04, beam_count))
        azimuths = np.linspace(0, 2 * np.pi, rng.integers(*pulse_counts))[:, None] + rng.random(beam_count)
        directions = compute_directions(azimuths, elevations).reshape(-1, 3)
        directions = directions[rng.random(len(directions)) > rng.uniform(0, 0.1)]
        directions = directions @ compute_rotation(rng.uniform(0, 7), rng.normal(0, 0.015))
        return self._trace(self._draw_viewpoints(1), directions, rng.uniform(45, 80), rng.uniform(0.005, 0.025))

    def scan_drive(self) -> Points:
        """Return the accumulated profiles of two inclined line scanners on a moving vehicle."""
        rng = self._rng
        profile_count = int(rng.integers(100, 220))
        pulse_count = 90_000 // profile_count
        # The mirror turns while the vehicle moves, so the pulses form a helix.
        circle = compute_directions(0, np.linspace(0, 2 * np.pi * profile_count, profile_count * pulse_count))
        yaw = rng.uniform(0.2, 0.8)
        tilt = rng.uniform(0, 0.6)
        directions = np.concatenate([circle @ compute_rotation(np.pi / 2 + sign * yaw, tilt) for sign in (-1, 1)])
        start, end = self._viewpoints[[0, -1]] * (rng.uniform(0.4, 1.2), 1, 1.2)
        path = np.linspace(start, end, len(circle))
        return self._trace(np.tile(path, (2, 1)), directions, rng.uniform(18, 40), rng.uniform(0.003, 0.02))

    def scan_panoramas(self) -> Points:
        """Return the registered panoramas of one to five tripod stations."""
        rng = self._rng
        stations = self._draw_viewpoints(int(rng.integers(1, 6)))
        row_count = int((220_000 / len(stations) / 2.6) ** 0.5)
        # Rows are spaced by solid angle, which spends few rays on the zenith.
        elevations = np.arcsin(np.linspace(-0.87, 0.97, row_count))
        azimuths = np.linspace(0, 2 * np.pi, int(2.6 * row_count))[:, None] + rng.random((len(stations), 1, 1))
        directions = compute_directions(azimuths, elevations).reshape(-1, 3)
        origins = stations.repeat(len(directions) // len(stations), axis=0)
        return self._trace(origins, directions, rng.uniform(15, 40), draw_log_uniform(rng, 0.001, 0.006))

    def scan_object(self) -> Points:
        """Return the tripod scans of one to six stations that aim at an object."""
        rng = self._rng
        targets, _ = self._sample_surface(150_000)
        stations = self._draw_viewpoints(int(rng.choice([1, 2, 3, 4, 4, 5, 6, 6])))
        station_indices = np.arange(len(targets)) % len(stations)
        origins = stations[station_indices]
        size = self._caster.top
        xyz, labels = self._trace(origins, normalize_vectors(targets - origins), np.inf, 0)
        # Beam width, registration error and wind blur thin structures.
        return xyz + rng.normal(0, size * draw_log_uniform(rng, 0.0001, 0.0009), xyz.shape), labels

    def scan_depth_frames(self) -> Points:
        """Return the fused frames of a hand-held depth camera, with drift, holes and about 1 cm of noise."""
        rng = self._rng
        frame_count = int(rng.integers(25, 70))
        pixel_count = 220_000 // frame_count
        cameras = self._draw_viewpoints(frame_count)
        headings = rng.uniform(0, 7) + rng.uniform(0, rng.choice([4, 2 * np.pi, 2 * np.pi]), (frame_count, 1))
        pitches = rng.normal(rng.uniform(-0.55, -0.2), 0.2, (frame_count, 1))
        azimuths = headings + rng.uniform(-0.55, 0.55, (frame_count, pixel_count))
        directions = compute_directions(azimuths, pitches + rng.uniform(-0.4, 0.4, azimuths.shape)).reshape(-1, 3)
        xyz, labels = self._trace(cameras.repeat(pixel_count, axis=0), directions, rng.uniform(3.5, 6), 0)
        xyz, labels = self._cut_holes(xyz, labels, 0.7)
        for axis in range(3):
            xyz[:, axis] += rng.uniform(0.002, 0.007) * self._compute_smooth_noise(xyz, 0.6)
        return xyz + rng.normal(0, rng.uniform(0.002, 0.013), xyz.shape), labels

    def scan_photographs(self) -> Points:
        """Return near-uniform samples of the surfaces that a camera sees, with holes and correlated errors."""
        rng = self._rng
        xyz, labels = self._sample_surface(150_000)
        is_hidden = np.ones(len(xyz), bool)
        size = self._caster.top
        for _ in range(3):
            origins = self._draw_viewpoints(int(is_hidden.sum()))
            offsets = xyz[is_hidden] - origins
            distances, _ = self._caster.cast(origins, normalize_vectors(offsets))
            is_hidden[is_hidden] = distances < np.linalg.norm(offsets, axis=1) - 0.002 * size
        xyz, labels = self._cut_holes(xyz[~is_hidden], labels[~is_hidden], 0.15 * size)
        noise = size * draw_log_uniform(rng, 0.0002, 0.002)
        for axis in range(3):
            xyz[:, axis] += noise * self._compute_smooth_noise(xyz, 0.05 * size)
        return xyz + rng.normal(0, noise, xyz.shape), labels

    def _draw_viewpoints(self, count: int) -> np.ndarray:
        return self._rng.choice(self._viewpoints, count, replace=count > len(self._viewpoints))

    def _trace(self, origins: np.ndarray, directions: np.ndarray, max_range: float, noise: float) -> Points:
        """Return the first hits within `max_range`, with range errors of standard deviation `noise`."""
        origins = np.broadcast_to(origins, directions.shape)
        distances, triangle_indices = self._caster.cast(origins, directions)
        hits = np.flatnonzero((triangle_indices >= 0) & (distances < max_range))
        labels = self._labels[triangle_indices[hits]]
        # A footprint that straddles several leaves gives a less exact range.
        ranges = distances[hits] + noise * np.where(labels == Label.LEAF, 3, 1) * self._rng.normal(size=len(hits))
        return origins[hits] + directions[hits] * ranges[:, None], labels

    def _sample_surface(self, count: int) -> Points:
        """Draw `count` points uniformly by area."""
        edges = self._triangles[:, 1:] - self._triangles[:, :1]
        areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1).astype(float)
        indices = np.arange(len(areas)).repeat(self._rng.multinomial(count, areas / areas.sum()))
        weights = self._rng.random((count, 2))
        weights = np.where(weights.sum(axis=1, keepdims=True) > 1, 1 - weights, weights)
        return self._triangles[indices, 0] + np.einsum("ni,nij->nj", weights, edges[indices]), self._labels[indices]

    def _compute_smooth_noise(self, xyz: np.ndarray, wavelength: float) -> np.ndarray:
        """Return a random field (N,) of unit variance that varies over about `wavelength` meters."""
        frequencies = self._rng.normal(0, 4 / wavelength, (8, 3)).astype(np.float32)
        phases = self._rng.uniform(0, 7, (8, 1)).astype(np.float32)
        return np.sin(frequencies @ xyz.T.astype(np.float32) + phases).sum(axis=0) / 2

    def _cut_holes(self, xyz: np.ndarray, labels: np.ndarray, wavelength: float) -> Points:
        is_valid = self._compute_smooth_noise(xyz, 2 * wavelength) < self._rng.uniform(1.3, 3)
        return xyz[is_valid], labels[is_valid]
