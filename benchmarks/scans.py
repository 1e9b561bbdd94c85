"""Load, resize and crop the point clouds that the benchmarks use as input."""

import math
import sys

import numpy as np

from benchmarks.harness import BenchmarkOptions
from benchmarks.validation_scans import find_scan_path
from randla_ssl.formats import Cloud, open_cloud
from randla_ssl.formats.cloud import AXES, COLORS

ROOM_COUNT = 10
ROOM_SPACING_METERS = 8.0
TERRESTRIAL_POINT_COUNT = 500_000


def load_scan(options: BenchmarkOptions) -> tuple[np.ndarray, np.ndarray]:
    """Read or generate a complete scan.

    Args:
        options: Benchmark options, whose `scan` selects the point cloud. Generated rooms replace the village if
            `RANDLA_SSL_DATA` is not set.

    Returns:
        The float64 coordinates, shape (N, 3), and the float32 colors in [0, 1], shape (N, 3).
    """
    if options.scan == "terrestrial":
        return _generate_terrestrial_scan(TERRESTRIAL_POINT_COUNT)
    if options.scan == "village":
        path = find_scan_path("village")
        if path:
            cloud = open_cloud(path).read()
            return cloud.xyz, np.stack([cloud.channels[name] for name in COLORS], axis=1)
        print("RANDLA_SSL_DATA is not set: using generated rooms instead of the village scan.", file=sys.stderr)
    return _generate_indoor_scan(ROOM_COUNT)


def load_resized_scan(options: BenchmarkOptions) -> tuple[np.ndarray, np.ndarray]:
    """Load a scan, and resize it by tiling and truncating it along x. The point order is preserved.

    Args:
        options: Benchmark options. `scan` selects the point cloud, and `point_count` is its new size, if it is set.

    Returns:
        The C-contiguous coordinates, shape (N, 3), and the colors in [0, 1], shape (N, 3).
    """
    xyz, colors = load_scan(options)
    if options.point_count:
        copy_count = math.ceil(options.point_count / len(xyz))
        copy_offset = np.array([np.ptp(xyz[:, 0]) + 1, 0, 0])
        xyz = np.concatenate([xyz + copy_index * copy_offset for copy_index in range(copy_count)])
        point_indices = _find_smallest_indices(xyz[:, 0], options.point_count)
        xyz = xyz[point_indices]
        colors = colors[point_indices % len(colors)]
    return np.ascontiguousarray(xyz), colors


def make_sparsely_labeled_cloud(options: BenchmarkOptions, class_count: int = 5) -> Cloud:
    """Load a resized scan, and give every hundredth point a synthetic label.

    Args:
        options: Benchmark options. `scan` and `point_count` apply.
        class_count: Number of classes. The labels cycle through the codes from 0 to `class_count` - 1.

    Returns:
        The cloud, with its colors.
    """
    xyz, colors = load_resized_scan(options)
    labels = np.full(len(xyz), -1)
    labels[::100] = np.arange(len(labels[::100])) % class_count
    return Cloud(xyz, dict(zip(COLORS, colors.T, strict=True)), labels)


def sample_crops(options: BenchmarkOptions, batch_size: int, point_count: int) -> np.ndarray:
    """Sample crops of a scan, each consisting of the points nearest to a random center.

    Args:
        options: Benchmark options, whose `scan` selects the point cloud.
        batch_size: Number of crops.
        point_count: Number of points per crop.

    Returns:
        Float32 coordinates relative to each crop's center, shape (batch_size, point_count, 3). The points are in the
        order that voxel subsampling produces, as in the training pipeline.
    """
    from randla_ssl.ops.subsample import grid_subsample

    xyz, _ = load_scan(options)
    xyz = grid_subsample(xyz, np.empty((len(xyz), 0), np.float32), 0.002).xyz
    crops = []
    for center in xyz[np.random.default_rng(0).choice(len(xyz), batch_size)]:
        squared_distances = np.square(xyz - center).sum(axis=1)
        crops.append(xyz[_find_smallest_indices(squared_distances, point_count)] - center)
    return np.stack(crops)


def _find_smallest_indices(values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` smallest `values`, in ascending index order."""
    return np.sort(np.argpartition(values, count - 1)[:count])


def _generate_indoor_scan(room_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinates and colors of `room_count` generated rooms in a row along x."""
    from randla_ssl.simulation.rooms import generate_room

    xyz_chunks = []
    color_chunks = []
    for seed in range(room_count):
        room = generate_room(seed)
        xyz = np.stack([room[axis] for axis in AXES], axis=1).astype(np.float64)
        xyz_chunks.append(xyz - xyz.min(axis=0) + [ROOM_SPACING_METERS * seed, 0, 0])
        color_chunks.append(np.stack([room[name] for name in COLORS], axis=1))
    return np.concatenate(xyz_chunks), (np.concatenate(color_chunks) / 255).astype(np.float32)


def _generate_terrestrial_scan(point_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinates and colors of a ground plane and surrounding walls, scanned from the origin.

    The point density decreases by a factor of about 1,000 between 1.5 m and 50 m from the scanner.
    """
    rng = np.random.default_rng(0)
    azimuths = rng.uniform(0, 2 * np.pi, point_count)
    ground_distances = 1.5 * (50 / 1.5) ** rng.random(point_count)
    wall_distances = 30 + 20 * np.sin(5 * azimuths)
    heights = np.maximum(ground_distances - wall_distances, 0) / 3
    distances = np.minimum(ground_distances, wall_distances)
    xyz = np.stack([distances * np.cos(azimuths), distances * np.sin(azimuths), heights], axis=1)
    xyz += rng.normal(0, 0.003, xyz.shape)
    return xyz, rng.random((point_count, 3), np.float32)
