"""Superpoints: small connected sets of points that very likely share a class. See docs/methods.md."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from randla_ssl.config.schema import Recipe, validate_recipe
from randla_ssl.formats.cloud import COLORS
from randla_ssl.ops.merging import CHANNEL_COUNT, EnergyWeights, merge_regions
from randla_ssl.ops.neighbors import knn
from randla_ssl.ops.regions import grow_regions, join_regions
from randla_ssl.ops.shape import local_shape

type _Channels = Mapping[str, NDArray[np.float32]]

# The points of a smaller region are unclustered.
MIN_REGION_SIZE = 10

# The paper's recipe: its thresholds, and the neighbor counts of its authors' code.
MAX_NORMAL_ANGLE = math.radians(3)
MAX_COLOR_DISTANCE = 6.0
MAX_ADJACENCY_DISTANCE = 10.0
GEOMETRY_NEIGHBOR_COUNT = 10
COLOR_NEIGHBOR_COUNT = 30
ADJACENCY_NEIGHBOR_COUNT = 100

# The default recipe. Its thresholds have no units, because they apply to features divided by the scan's noise.
MERGE_WEIGHTS = EnergyWeights(thickness=1.0, extent=0.1, height=0.3, color=0.8)
MAX_MERGE_COST = 45.0
MIN_EDGE_CONTRAST = 3.0
MERGE_NEIGHBOR_COUNT = 8
NOISE_NEIGHBOR_COUNT = 16
NOISE_SAMPLE_SIZE = 50_000


class Superpoints(NamedTuple):
    """A partition of N points.

    Attributes:
        ids: (N,) each point's superpoint, numbered consecutively from 0. It is -1 where the point is unclustered.
        edges: (N, 2) "is unclustered", and "has a neighbor in another color region".
    """

    ids: NDArray[np.int32]
    edges: NDArray[np.bool_]

    @classmethod
    def create_empty(cls) -> Self:
        """Create the partition of an empty cloud.

        Returns:
            A partition with N = 0.
        """
        return cls(np.zeros(0, np.int32), np.zeros((0, 2), bool))


def compute_superpoints(
    xyz: NDArray[np.float32], channels: Mapping[str, NDArray], recipe: Recipe = "default"
) -> Superpoints:
    """Partition points into superpoints. The result is deterministic.

    Args:
        xyz: (N, 3) coordinates in meters, near the origin and with z up.
        channels: (N,) sensor values by name. `red`, `green` and `blue` (0..1) and `intensity` (any scale) are used,
            unless they are constant.
        recipe: `default` for region merging, or `paper` for region growing.

    Returns:
        The partition.

    Raises:
        ValueError: A channel has the wrong shape, or a value that is not finite.
    """
    validate_recipe(recipe)
    if not len(xyz):
        return Superpoints.create_empty()
    varying_channels = {}
    for name in (*COLORS, "intensity"):
        if name not in channels:
            continue
        values = np.asarray(channels[name], np.float32)
        if values.shape != (len(xyz),):
            raise ValueError(f"the channel {name} has shape {values.shape}; expected ({len(xyz)},)")
        if not np.isfinite(values).all():
            raise ValueError(f"the channel {name} contains {values[~np.isfinite(values)][0]}; expected finite values")
        if np.ptp(values) > 0:
            varying_channels[name] = values
    partition_points = _partition_by_growing if recipe == "paper" else _partition_by_merging
    ids, color_edge_mask = partition_points(np.asarray(xyz, np.float32), varying_channels)
    return Superpoints(ids, np.stack([ids < 0, color_edge_mask], axis=1))


def summarize_superpoints(superpoints: Superpoints, labels: NDArray | None = None) -> dict[str, float]:
    """Measure the size and the quality of a partition.

    Args:
        superpoints: The partition of N points. Only its `ids` are read.
        labels: (N,) class codes, negative where a point is unlabeled.

    Returns:
        `count`, `mean_size`, and `coverage`, which is the fraction of the points that are clustered. If any point is
        labeled and clustered, also `purity`: the fraction of those that have their superpoint's majority class.
    """
    ids = superpoints.ids
    superpoint_count = int(ids.max(initial=-1)) + 1
    clustered_mask = ids >= 0
    clustered_count = int(clustered_mask.sum())
    summary = {
        "count": superpoint_count,
        "coverage": clustered_count / max(len(ids), 1),
        "mean_size": clustered_count / max(superpoint_count, 1),
    }
    if labels is None:
        return summary
    scored_mask = clustered_mask & (labels >= 0)
    if scored_mask.any():
        # Only the pairs that occur are counted. The dense table of `count_votes` would grow with the number of classes.
        pairs, vote_counts = np.unique_counts(_pack_pairs(ids[scored_mask], labels[scored_mask]))
        majority_counts = np.zeros(superpoint_count, np.int64)
        np.maximum.at(majority_counts, pairs >> 32, vote_counts)
        summary["purity"] = float(majority_counts.sum() / vote_counts.sum())
    return summary


def _partition_by_growing(xyz: NDArray[np.float32], channels: _Channels) -> tuple[NDArray, NDArray]:
    """Intersect smooth regions with color regions, as the paper does. Return the ids and the color edges, both (N,)."""
    colors = _convert_to_8_bit_colors(channels)
    neighbor_count = GEOMETRY_NEIGHBOR_COUNT if colors is None else ADJACENCY_NEIGHBOR_COUNT
    neighbor_indices = knn(xyz, None, min(len(xyz), neighbor_count))
    geometry_neighbors = neighbor_indices[:, :GEOMETRY_NEIGHBOR_COUNT]
    ids = _grow_smooth_regions(xyz, geometry_neighbors)
    if colors is None:
        return ids, np.zeros(len(xyz), bool)

    seed_order = np.arange(len(xyz), dtype=np.int32)
    color_ids = grow_regions(colors, neighbor_indices[:, :COLOR_NEIGHBOR_COUNT], seed_order, MAX_COLOR_DISTANCE)
    color_ids = join_regions(
        xyz, colors, neighbor_indices, color_ids, MAX_COLOR_DISTANCE, MAX_ADJACENCY_DISTANCE, MIN_REGION_SIZE
    )
    clustered_mask = ids >= 0
    ids[clustered_mask] = np.unique_inverse(_pack_pairs(ids[clustered_mask], color_ids[clustered_mask])).inverse_indices
    color_edge_mask = (color_ids[np.asarray(geometry_neighbors)] != color_ids[:, None]).any(axis=1)
    return ids, color_edge_mask


def _grow_smooth_regions(xyz: NDArray[np.float32], neighbor_indices: NDArray[np.int32]) -> NDArray[np.int32]:
    """Return the ids (N,) of the regions with similar normals, grown from seeds in order of ascending curvature."""
    _, eigenvalues, normals = local_shape(xyz, neighbor_indices)
    # Curvature never exceeds 1/3, so the paper's threshold of 1 excludes no seed.
    curvature = eigenvalues[:, 0] / np.maximum(eigenvalues.sum(axis=1), np.finfo(np.float32).tiny)
    # Non-negative floats sort as their bits do. Sorting (bits, index) keys is many times faster than a stable argsort.
    sort_keys = _pack_pairs(np.abs(curvature).view(np.int32), np.arange(len(xyz)))
    seed_order = np.sort(sort_keys).astype(np.int32)
    max_normal_distance = 2 * math.sin(MAX_NORMAL_ANGLE / 2)
    region_ids = grow_regions(normals, neighbor_indices, seed_order, max_normal_distance, ignore_sign=True)
    return _remove_small_regions(region_ids)


def _convert_to_8_bit_colors(channels: _Channels) -> NDArray[np.float32] | None:
    """Return colors (N, 3) in 0..255. Without color, intensity is used as gray, with its 99th percentile as white."""
    if not channels:
        return None
    if set(channels) == {"intensity"}:
        gray = channels["intensity"] - channels["intensity"].min()
        white_level = np.quantile(gray, 0.99) or gray.max()
        channels = dict.fromkeys(COLORS, np.minimum(gray / white_level, 1))
    zeros = np.zeros_like(next(iter(channels.values())))
    return np.round(255 * np.stack([channels.get(name, zeros) for name in COLORS], axis=1))


def _partition_by_merging(xyz: NDArray[np.float32], channels: _Channels) -> tuple[NDArray, NDArray]:
    """Merge regions by shape and color relative to their noise. Return the ids and the color edges, both (N,)."""
    neighbor_indices = np.asarray(knn(xyz, None, MERGE_NEIGHBOR_COUNT))
    sample_neighborhoods = np.asarray(knn(xyz, xyz[:: 1 + len(xyz) // NOISE_SAMPLE_SIZE], NOISE_NEIGHBOR_COUNT))
    features = np.zeros((len(xyz), 3 + CHANNEL_COUNT), np.float32)
    features[:, :3] = xyz / _estimate_position_noise(xyz, sample_neighborhoods)
    if channels:
        channel_values = np.stack(list(channels.values()), axis=1)
        features[:, 3 : 3 + len(channels)] = _whiten_channels(channel_values, sample_neighborhoods)
    region_ids = merge_regions(features, neighbor_indices, MERGE_WEIGHTS, MAX_MERGE_COST)
    return _remove_small_regions(region_ids), _find_color_edges(region_ids, features[:, 3:], neighbor_indices)


def _estimate_position_noise(xyz: NDArray[np.float32], neighborhoods: NDArray[np.int32]) -> float:
    """Return the thickness of the smoother `neighborhoods` (S, K), so that foliage does not count as noise."""
    eigenvalues = local_shape(xyz, neighborhoods).eigenvalues.astype(np.float64)
    eigenvalues = eigenvalues[eigenvalues[:, 2] > 0]
    if not len(eigenvalues):
        return 1.0
    # A noiseless surface has no thickness, so the point spacing sets a lower bound.
    min_variance = 1e-4 * np.median(eigenvalues.sum(axis=1))
    return math.sqrt(max(2 * np.quantile(eigenvalues[:, 0], 0.25), min_variance))


def _whiten_channels(values: NDArray[np.float32], neighborhoods: NDArray[np.int32]) -> NDArray[np.float32]:
    """Return `values` (N, C) in a basis where differences between neighbors are uncorrelated, with a norm of about 1.

    Illumination changes red, green and blue together, so whitening gives hue more weight than brightness.
    """
    standardized = (values - values.mean(axis=0, dtype=np.float64)) / values.std(axis=0, dtype=np.float64)
    differences = standardized[neighborhoods[:, 0]] - standardized[neighborhoods[:, 2]]
    principal_axes = np.linalg.eigh(differences.T @ differences).eigenvectors
    # The lower bound applies to noiseless channels, and to duplicated ones such as gray that is stored as RGB.
    noise = np.maximum(np.abs(differences @ principal_axes).mean(axis=0), 0.01)
    return (standardized @ (principal_axes / (noise * math.sqrt(len(noise))))).astype(np.float32)


def _find_color_edges(
    region_ids: NDArray[np.int32], colors: NDArray[np.float32], neighbor_indices: NDArray[np.int32]
) -> NDArray[np.bool_]:
    """Return a mask (N,) of the points that border a region whose mean of the whitened `colors` (N, C) differs."""
    region_sizes = np.bincount(region_ids)
    mean_colors = np.stack([np.bincount(region_ids, channel) / region_sizes for channel in colors.T], axis=1)
    point_indices, neighbor_ranks = np.nonzero(region_ids[neighbor_indices] != region_ids[:, None])
    adjacent_ids = region_ids[neighbor_indices[point_indices, neighbor_ranks]]
    differences = mean_colors[region_ids[point_indices]] - mean_colors[adjacent_ids]
    edge_mask = np.zeros(len(region_ids), bool)
    edge_mask[point_indices[np.vecdot(differences, differences) > MIN_EDGE_CONTRAST**2]] = True
    return edge_mask


def _remove_small_regions(region_ids: NDArray[np.int32]) -> NDArray[np.int32]:
    """Return `region_ids` (N,) with -1 for the regions under `MIN_REGION_SIZE`, and the others renumbered."""
    large_mask = np.bincount(region_ids) >= MIN_REGION_SIZE
    new_ids = np.where(large_mask, large_mask.cumsum() - 1, -1).astype(np.int32)
    return new_ids[region_ids]


def _pack_pairs(high: NDArray, low: NDArray) -> NDArray[np.int64]:
    """Combine two arrays of non-negative 32-bit integers into keys that sort by `high` and then by `low`."""
    return high.astype(np.int64) << 32 | low.astype(np.int64, copy=False)
