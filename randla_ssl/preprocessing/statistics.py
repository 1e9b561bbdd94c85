"""Measure clouds, in order to choose the settings that the user did not set. No label is read."""

import math
import weakref
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats import Cloud, CloudSource
from randla_ssl.formats.cloud import CHANNELS, COLORS
from randla_ssl.ops.neighbors import knn
from randla_ssl.ops.shape import local_shape
from randla_ssl.preprocessing.intensity import IntensityRange, measure_intensity_range
from randla_ssl.preprocessing.scene import Scene

# Approximate number of points that are sampled from a file.
SAMPLE_SIZE = 500_000
# Spacing is measured at this many query points, from the distance to the neighbor of this rank.
QUERY_COUNT = 2000
NEIGHBOR_COUNT = 16
# Number of consecutive points from which the spacing of a scene, and of the start of a file, is measured.
SCENE_SAMPLE_SIZE = 50_000
PREFIX_SAMPLE_SIZE = 20_000
# A file with fewer usable points is too small a sample of the survey's spacing and channels.
MIN_POINT_COUNT = 100
# Points that are more than this many voxels apart have no neighborhood that a run could recognize.
MAX_SPACING_VOXELS = 16
# A point whose neighborhood is this many times wider than the median does not count toward the extent.
OUTLIER_RADIUS_RATIO = 50
UNITS_HINT = "The file declares no units; if they are not meters, name them with --units"


@dataclass(frozen=True)
class CloudStatistics:
    """Measurements of the usable points of one cloud.

    Attributes:
        spacing: Distance between neighboring points on a surface, in meters.
        extent: The longest side of the bounding box without outliers, in meters.
        footprint: The longest horizontal side of that box, in meters.
        spacing_ratio: The ratio of the 90th to the 10th percentile of the local spacing.
        wall_fraction: The fraction of the points whose neighborhood is a vertical plane.
        varying_channels: The channels that have more than one value.
        populated_channels: The channels that are not zero everywhere.
        point_count: Number of usable points.
        intensity_range: The result of `measure_intensity_range`.
    """

    spacing: float
    extent: float
    footprint: float
    spacing_ratio: float
    wall_fraction: float
    varying_channels: frozenset[str]
    populated_channels: frozenset[str]
    point_count: int
    intensity_range: IntensityRange | None


_statistics_cache: weakref.WeakKeyDictionary[CloudSource, CloudStatistics] = weakref.WeakKeyDictionary()


def convert_to_meters(source: CloudSource, cloud: Cloud) -> np.ndarray:
    """Convert coordinates from a file's units to meters.

    Args:
        source: The file.
        cloud: N of its points.

    Returns:
        (N, 3) coordinates. If the file is in meters, this is `cloud.xyz` itself.
    """
    return cloud.xyz if source.meters_per_unit == (1, 1, 1) else cloud.xyz * source.meters_per_unit


def get_statistics(source: CloudSource) -> CloudStatistics:
    """Return a cloud's statistics. The first call for each `source` reads the whole cloud.

    Args:
        source: The cloud.

    Returns:
        The statistics.

    Raises:
        InputError: The cloud has no usable point, or its coordinates are not projected.
    """
    if source not in _statistics_cache:
        _statistics_cache[source] = _measure_statistics(source)
    return _statistics_cache[source]


def measure_point_spacing(xyz: np.ndarray) -> float:
    """Estimate the distance between neighboring points on a surface.

    Args:
        xyz: (N, 3) coordinates near the origin.

    Returns:
        The square root of the median surface area per point.
    """
    query_xyz = xyz[np.random.default_rng(0).choice(len(xyz), QUERY_COUNT)]
    # A disc whose radius is the distance to the k-th neighbor holds about k points.
    _, radii = _find_neighborhoods(xyz, query_xyz)
    return float(np.median(radii)) * math.sqrt(math.pi / NEIGHBOR_COUNT)


def measure_scene_spacing(scene: Scene) -> float:
    """Estimate the spacing of a scene's fine voxels from a compact part of it.

    Args:
        scene: The scene.

    Returns:
        The spacing in meters.
    """
    middle_index = len(scene.fine_xyz) // 2
    half_size = SCENE_SAMPLE_SIZE // 2
    return measure_point_spacing(scene.fine_xyz[max(0, middle_index - half_size) : middle_index + half_size])


def validate_spacing(source: CloudSource, first_xyz: np.ndarray, grid: float) -> None:
    """Check that a file is dense enough for a grid. A file in millimeters that is read as meters is not.

    Args:
        source: The file.
        first_xyz: (N, 3) its first points in meters. The whole file is read only if these are too sparse.
        grid: Side of a voxel in meters.

    Raises:
        InputError: The points are more than `MAX_SPACING_VOXELS` voxels apart.
    """
    sample = first_xyz[:PREFIX_SAMPLE_SIZE]
    max_spacing = MAX_SPACING_VOXELS * grid
    if len(sample) < MIN_POINT_COUNT or measure_point_spacing(sample - np.median(sample, axis=0)) <= max_spacing:
        return
    spacing = get_statistics(source).spacing
    if spacing > max_spacing:
        hint = "Train a run on data of this density" if source.has_units else UNITS_HINT
        raise InputError(
            f"{source.name}: its points are about {spacing:,.3g} m apart, too far for data.grid={grid:g}. {hint}"
        )


def compute_weighted_median(values: Sequence[float], point_counts: Sequence[int]) -> float:
    """Compute the median over files or scenes, weighted so that a very small one has little influence.

    Args:
        values: One value for each file or scene.
        point_counts: The number of points in each.

    Returns:
        One of `values`.
    """
    return float(np.quantile(values, 0.5, weights=point_counts, method="inverted_cdf"))


def choose_intensity_range(statistics: Sequence[CloudStatistics]) -> IntensityRange | None:
    """Choose `data.intensity_range`.

    Args:
        statistics: The statistics of each training cloud.

    Returns:
        The intensity range of median width, or None if no cloud has one.
    """
    ranges = [cloud.intensity_range for cloud in statistics if cloud.intensity_range]
    if not ranges:
        return None
    point_counts = [cloud.point_count for cloud in statistics if cloud.intensity_range]
    widths = [high - low for low, high in ranges]
    return ranges[widths.index(compute_weighted_median(widths, point_counts))]


def choose_grid(statistics: Sequence[CloudStatistics]) -> float:
    """Choose `data.grid`, so that a voxel holds a few points.

    A very dense scan gets a coarser grid, because a crop would otherwise cover too little of it.

    Args:
        statistics: The statistics of each training cloud.

    Returns:
        The side of a voxel in meters, rounded to two significant digits.
    """
    point_counts = [cloud.point_count for cloud in statistics]
    spacing = compute_weighted_median([cloud.spacing for cloud in statistics], point_counts)
    extent = compute_weighted_median([cloud.extent for cloud in statistics], point_counts)
    grid = max(1.8 * spacing, min(extent / 150, 0.04), min(extent / 600, 0.3))
    return float(f"{grid:.2g}") or 1.0


def choose_channels(statistics: Sequence[CloudStatistics]) -> list[str]:
    """Choose `data.channels`. If one color channel varies, all three count as varying.

    Args:
        statistics: The statistics of each training cloud.

    Returns:
        The channels that are populated in every cloud and vary in at least one.
    """
    varying_channels = frozenset.union(*(cloud.varying_channels for cloud in statistics))
    if varying_channels & set(COLORS):
        varying_channels |= set(COLORS)
    populated_channels = frozenset.intersection(*(cloud.populated_channels for cloud in statistics))
    return [name for name in CHANNELS if name in varying_channels & populated_channels]


def _measure_statistics(source: CloudSource) -> CloudStatistics:
    source.validate_projected()
    rng = np.random.default_rng(0)
    sample_fraction = min(1.0, SAMPLE_SIZE / source.count)
    xyz_samples = []
    intensity_samples = [np.empty(0)]
    channel_extrema: dict[str, set[float]] = defaultdict(set)
    point_count = 0
    for chunk in source.iterate_chunks():
        cloud = chunk if chunk.usable.all() else chunk[chunk.usable]
        if not len(cloud):
            continue
        point_count += len(cloud)
        xyz = convert_to_meters(source, cloud)
        xyz_samples.append(xyz if sample_fraction == 1 else xyz[rng.random(len(xyz)) < sample_fraction])
        if "intensity" in cloud.channels:
            intensity_samples.append(cloud.channels["intensity"][:: round(1 / sample_fraction)].copy())
        for name, values in cloud.channels.items():
            channel_extrema[name].update((values.min(), values.max()))
    if not point_count:
        raise InputError(f"{source.name}: holds no usable point")

    xyz = np.concatenate(xyz_samples)
    query_xyz = xyz[rng.choice(len(xyz), QUERY_COUNT)]
    center = np.median(query_xyz, axis=0)
    centered_xyz = xyz - center
    neighbor_indices, radii = _find_neighborhoods(centered_xyz, query_xyz - center)
    box_sides = _measure_box_sides(query_xyz, radii)
    small_radius, large_radius = np.percentile(radii, [10, 90])
    return CloudStatistics(
        spacing=measure_point_spacing(centered_xyz) * math.sqrt(sample_fraction),
        extent=float(box_sides.max()),
        footprint=float(box_sides[:2].max()),
        spacing_ratio=float(large_radius / max(small_radius, 1e-9)),
        wall_fraction=_measure_wall_fraction(centered_xyz, neighbor_indices),
        varying_channels=frozenset(name for name, extrema in channel_extrema.items() if len(extrema) > 1),
        populated_channels=_find_populated_channels(channel_extrema, point_count),
        point_count=point_count,
        intensity_range=measure_intensity_range(np.concatenate(intensity_samples)),
    )


def _find_populated_channels(channel_extrema: Mapping[str, set[float]], point_count: int) -> frozenset[str]:
    """Return the channels with a nonzero value. If one color channel has one, all three count as populated."""
    if point_count < MIN_POINT_COUNT:
        return frozenset(channel_extrema)
    populated_channels = frozenset(name for name, extrema in channel_extrema.items() if extrema != {0})
    if populated_channels & set(COLORS):
        populated_channels |= set(COLORS) & set(channel_extrema)
    return populated_channels


def _measure_wall_fraction(xyz: np.ndarray, neighbor_indices: np.ndarray) -> float:
    """Return the fraction of the neighborhoods (M, K) of `xyz` (N, 3) that are thin, wide and vertical."""
    shape = local_shape(xyz.astype(np.float32), neighbor_indices)
    is_planar = shape.eigenvalues[:, 0] < 0.1 * shape.eigenvalues[:, 1]
    return float(np.mean(is_planar & (np.abs(shape.normal[:, 2]) < 0.3)))


def _measure_box_sides(xyz: np.ndarray, neighborhood_radii: np.ndarray) -> np.ndarray:
    """Return the sides (3,) of the bounding box of `xyz` (M, 3), without the points whose radius (M,) is large."""
    median_radius = np.median(neighborhood_radii)
    inlier_xyz = xyz[neighborhood_radii <= OUTLIER_RADIUS_RATIO * median_radius] if median_radius else xyz
    low, high = np.percentile(inlier_xyz, [1, 99], axis=0)
    return high - low


def _find_neighborhoods(xyz: np.ndarray, query_xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices (M, `NEIGHBOR_COUNT` + 1) of the points nearest to `query_xyz`, and their radius (M,)."""
    xyz = xyz.astype(np.float32)
    query_xyz = query_xyz.astype(np.float32)
    neighbor_indices = np.asarray(knn(xyz, query_xyz, NEIGHBOR_COUNT + 1))
    return neighbor_indices, np.linalg.norm(xyz[neighbor_indices] - query_xyz[:, None], axis=2).max(axis=1)
