"""Simulate a hand-held RGB-D scan. The points come from ray casting, so occluded surfaces have none."""

import numpy as np
from scipy import ndimage

from randla_ssl.simulation.rooms.materials import Material
from randla_ssl.simulation.rooms.ray_casting import RayCaster
from randla_ssl.simulation.rooms.room import Room
from randla_ssl.simulation.rooms.solids import make_rotation_matrix

POINT_DTYPE = np.dtype([(axis, "f4") for axis in "xyz"] + [(name, "u1") for name in ("red", "green", "blue", "label")])
# Views are fused to one point per voxel of this size, in meters.
VOXEL_SIZE = 0.03
# The angle between adjacent rays, in radians. It spans one voxel at 2.6 m, beyond which the point density decreases.
ANGULAR_RESOLUTION = 0.0115
VERTICAL_FIELD_OF_VIEW = 1.15  # In radians.
MAX_VIEWS = 16
OCCLUSION_VOXEL_SIZE = 0.1  # In meters.
OCCLUSION_PADDING_VOXELS = 6
SINUSOID_COUNT = 12


def scan_room(rng: np.random.Generator, room: Room, noise: float) -> np.ndarray:
    """Simulate a scan of a room.

    Args:
        rng: Random number generator.
        room: The room to scan.
        noise: Standard deviation of the independent error of each coordinate, in meters.

    Returns:
        Shuffled points of type `POINT_DTYPE`, shape (N,), under a random yaw and translation.
    """
    ray_caster = RayCaster(room.solids)
    max_point_count = int(rng.uniform(50_000, 60_000))
    points, solid_indices = _capture_views(rng, room, ray_caster, max_point_count)
    materials = [solid.material for solid in room.solids]

    sampled_indices = _sample_depth_returns(rng, points, solid_indices, materials)
    points = points[sampled_indices]
    solid_indices = solid_indices[sampled_indices]

    drift = _sample_random_fields(rng, points, frequency=1.2, field_count=7).T
    position_drift = drift[:, :3]
    exposure_drift = drift[:, 3]
    white_balance_drift = drift[:, 4:]
    normals = ray_caster.compute_normals(points, solid_indices)
    brightness = _sample_illumination(rng, room, points, normals) ** 0.6 * np.exp(0.08 * exposure_drift)
    brightness *= _sample_texture(rng, points, solid_indices, materials)
    colors = np.array([material.color for material in materials])[solid_indices]
    rgb = _apply_camera_response(rng, colors * brightness[:, None], white_balance_drift)

    points += noise * (rng.standard_normal(points.shape, np.float32) + 0.8 * position_drift)
    rotation = make_rotation_matrix(rng.uniform(0, 2 * np.pi))
    translation = rng.uniform((-5, -5, -1.5), (5, 5, 0.5))
    points = points @ rotation.T + translation

    labels = np.array([material.label for material in materials])[solid_indices]
    cloud = np.empty(len(points), POINT_DTYPE)
    for name, column in zip(POINT_DTYPE.names or (), [*points.T, *rgb.T, labels], strict=True):
        cloud[name] = column
    return cloud


def _capture_views(
    rng: np.random.Generator, room: Room, ray_caster: RayCaster, max_point_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the points (N, 3) and solid indices (N,) of up to `MAX_VIEWS` views, fused to one point per voxel."""
    camera_positions = room.find_camera_positions()
    occupancy = np.zeros((room.size / VOXEL_SIZE).astype(int) + 24, bool)
    # A fractional offset keeps the walls off the voxel boundaries, where they would occupy two layers of voxels.
    grid_origin = -rng.uniform(10, 11, 3) * VOXEL_SIZE
    heading = rng.uniform(0, 2 * np.pi)
    point_chunks = []
    solid_index_chunks = []
    remaining_count = max_point_count
    for view_index in range(MAX_VIEWS):
        origin, azimuths, elevations = _sample_view(rng, camera_positions, heading, tilt_up=view_index % 5 == 1)
        points, solid_indices = ray_caster.cast_rays(origin, azimuths, elevations)
        voxel_coordinates = ((points - grid_origin) / VOXEL_SIZE).astype(int)
        voxel_indices = np.ravel_multi_index(tuple(voxel_coordinates.T), occupancy.shape, mode="clip")
        new_indices = np.flatnonzero(~occupancy.ravel()[voxel_indices])
        _, first_indices = np.unique(voxel_indices[new_indices], return_index=True)
        new_indices = np.sort(new_indices[first_indices])[:remaining_count]
        occupancy.ravel()[voxel_indices] = True
        point_chunks.append(points[new_indices])
        solid_index_chunks.append(solid_indices[new_indices])
        remaining_count -= len(new_indices)
        if not remaining_count:
            break
        heading += rng.uniform(1.2, 2.2)
    return np.concatenate(point_chunks), np.concatenate(solid_index_chunks)


def _sample_view(
    rng: np.random.Generator, camera_positions: np.ndarray, heading: float, *, tilt_up: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the ray origin (3,), azimuths (A,) and elevations (E,) of a view centered on the azimuth `heading`."""
    # Of two random positions, the one farther back along `heading` has more of the room in view.
    candidates = camera_positions[rng.integers(len(camera_positions), size=2)]
    position = candidates[np.argmin(candidates @ (np.cos(heading), np.sin(heading)))]
    origin = np.append(position, rng.uniform(1.25, 1.7))
    half_angle = rng.uniform(0.5, 0.9)
    max_elevation = rng.uniform(0.35, 0.55) if tilt_up else rng.uniform(-0.15, 0.2)
    azimuths = heading + np.arange(-half_angle, half_angle, ANGULAR_RESOLUTION)
    elevations = np.arange(max_elevation - VERTICAL_FIELD_OF_VIEW, max_elevation, ANGULAR_RESOLUTION)
    return origin, azimuths, elevations


def _sample_depth_returns(
    rng: np.random.Generator, points: np.ndarray, solid_indices: np.ndarray, materials: list[Material]
) -> np.ndarray:
    """Return the shuffled indices of the points that have a valid depth.

    Dropout has a spatially correlated component, which is stronger on dark surfaces, and an independent component,
    which depends on `Material.return_probability`.
    """
    dark_mask = np.array([material.color for material in materials]).mean(axis=1) < 0.25
    signal = _sample_random_fields(rng, points, frequency=5)[0] - 0.5 * dark_mask[solid_indices]
    valid_mask = signal > rng.uniform(-1.9, -1.3)
    return_probabilities = np.array([material.return_probability for material in materials])
    valid_mask &= rng.random(len(points)) < 0.98 * return_probabilities[solid_indices]
    return rng.permutation(np.flatnonzero(valid_mask))


def _sample_illumination(rng: np.random.Generator, room: Room, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return the illumination (N,), with mean 1, from ambient light, two point lights and ambient occlusion."""
    illumination = np.full(len(points), rng.uniform(0.4, 0.9))
    for light_position in rng.uniform((0.1, 0.1, 0.6), 0.9, (2, 3)) * room.size:
        offsets = light_position - points
        squared_distances = np.einsum("ni,ni->n", offsets, offsets)
        cosines = np.einsum("ni,ni->n", offsets, normals).clip(0) / np.sqrt(squared_distances)
        illumination += cosines / (1 + squared_distances / 4)
    illumination *= 1 - _compute_ambient_occlusion(room, points, normals)
    return illumination / illumination.mean()


def _compute_ambient_occlusion(room: Room, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return the smoothed voxel occupancy (N,), in [0, 1], at 0.22 m from each point along its normal."""

    def get_voxel_indices(positions: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple((positions / OCCLUSION_VOXEL_SIZE + OCCLUSION_PADDING_VOXELS).astype(int).T)

    grid_shape = (room.size / OCCLUSION_VOXEL_SIZE).astype(int) + 2 * OCCLUSION_PADDING_VOXELS
    occupancy = np.zeros(grid_shape, np.float32)
    occupancy[get_voxel_indices(points)] = 1
    return ndimage.gaussian_filter(occupancy, sigma=1.2)[get_voxel_indices(points + 0.22 * normals)]


def _sample_texture(
    rng: np.random.Generator, points: np.ndarray, solid_indices: np.ndarray, materials: list[Material]
) -> np.ndarray:
    """Return the brightness factor (N,) that the texture of its material gives each point."""
    contrasts = np.array([material.texture_contrast for material in materials])[solid_indices]
    frequencies = np.array([material.texture_frequency for material in materials])[solid_indices]
    return 1 + contrasts * _sample_random_fields(rng, points, frequencies)[0]


def _apply_camera_response(
    rng: np.random.Generator, radiance: np.ndarray, white_balance_drift: np.ndarray
) -> np.ndarray:
    """Return `radiance` (N, 3) with exposure, white balance and sensor noise applied, quantized to 0..255."""
    temperature, tint = rng.normal(0, (0.025, 0.008))
    exposure = rng.uniform(0.72, 0.95)
    gains = exposure * np.exp([temperature, tint, -temperature]) * (1 + 0.012 * white_balance_drift)
    rgb = radiance * gains
    rgb += rng.uniform(0.008, 0.025) * rng.standard_normal(rgb.shape, np.float32)
    return np.rint(rgb.clip(0, 1) * 255)


def _sample_random_fields(
    rng: np.random.Generator, points: np.ndarray, frequency: float | np.ndarray, field_count: int = 1
) -> np.ndarray:
    """Return smooth random fields with zero mean and unit variance, evaluated at `points` (N, 3).

    Each field is a sum of sinusoids. `frequency` is a scalar or has shape (N, 3). The result has shape
    (field_count, N).
    """
    wave_vectors = rng.standard_normal((SINUSOID_COUNT, 3), np.float32)
    phases = wave_vectors @ (points * frequency).astype(np.float32).T
    phases += rng.uniform(0, 2 * np.pi, (SINUSOID_COUNT, 1)).astype(np.float32)
    signs = rng.choice([-1, 1], (field_count, SINUSOID_COUNT)).astype(np.float32)
    return signs @ np.sin(phases) * (2 / SINUSOID_COUNT) ** 0.5
