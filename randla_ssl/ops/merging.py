"""Agglomerative merging of adjacent regions by lowest energy increase."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from randla_ssl.ops import library
from randla_ssl.ops.geometry_checks import validate_coordinates, validate_indices

CHANNEL_COUNT = 4
_EDGE_CHUNK_SIZE = 1 << 16


class EnergyWeights(NamedTuple):
    """The weights of the four terms of the region energy.

    A region of n points has the energy `n * sum(weight * log(dispersion))`, over four dispersion measures that are 1
    for a single point. Below, S is the covariance of the positions plus the identity matrix.

    Attributes:
        thickness: The weight of the harmonic mean of the eigenvalues of S, which the smallest eigenvalue dominates.
        extent: The weight of the arithmetic mean of the eigenvalues of S.
        height: The weight of the zz element of S.
        color: The weight of 1 plus the total variance of the channels.
    """

    thickness: float
    extent: float
    height: float
    color: float


class _RegionStatistics(NamedTuple):
    """The sufficient statistics of R regions.

    Attributes:
        point_count: The number of points, (R,).
        mean: The mean of the features, (R, 3 + CHANNELS).
        xyz_scatter: The scatter matrix of the positions about their mean, (R, 3, 3).
        color_scatter: The total scatter of the channels about their mean, (R,).
        energy: The energy that `Weights` defines, (R,).
    """

    point_count: NDArray[np.float64]
    mean: NDArray[np.float64]
    xyz_scatter: NDArray[np.float64]
    color_scatter: NDArray[np.float64]
    energy: NDArray[np.float64]


def merge_regions(
    features: ArrayLike, neighbors: ArrayLike, weights: EnergyWeights, max_cost: float, max_rounds: int = 64
) -> NDArray[np.int32]:
    """Segment points by repeatedly merging adjacent regions.

    Every point starts as a region. The cost of a merge is the increase of the total energy. Each round merges all
    pairs of adjacent regions that are each other's lowest-cost candidate and cost less than `max_cost`.

    Args:
        features: The positions and the channels, (N, 3 + CHANNELS), each divided by its noise level.
        neighbors: The indices of the adjacent points of each point, (N, K).
        weights: The weights of the energy terms.
        max_cost: The exclusive upper bound of the cost of a merge.
        max_rounds: The maximum number of rounds. Real scans converge in about 30. The maximum bounds the time for many
            coincident points, of which only a few merge per round.

    Returns:
        The region index of each point, (N,). Regions are numbered in the order of their first point.
    """
    native_ops = library.get_kernels("geometry")
    if native_ops:
        return native_ops.randla_merge_regions(
            features, neighbors, np.array(weights, float), max_cost, max_rounds
        ).numpy()
    features = validate_coordinates(features, "features", (None, 3 + CHANNEL_COUNT))
    neighbors = validate_indices(neighbors, "neighbors", (len(features), None), len(features))
    return _merge_regions_reference(features, neighbors, weights, max_cost, max_rounds)


def _merge_regions_reference(
    features: NDArray[np.float32],
    neighbors: NDArray[np.int32],
    weights: EnergyWeights,
    max_cost: float,
    max_rounds: int,
) -> NDArray[np.int32]:
    point_count = len(features)
    regions = _RegionStatistics(
        point_count=np.ones(point_count),
        mean=features.astype(float),
        xyz_scatter=np.zeros((point_count, 3, 3)),
        color_scatter=np.zeros(point_count),
        energy=np.zeros(point_count),
    )
    # The index of a region is the index of its first point. Edge i connects the regions first[i] and second[i].
    point_to_region = np.arange(point_count)
    first = point_to_region.repeat(neighbors.shape[1])
    second = neighbors.ravel().astype(np.intp)
    for _ in range(max_rounds):
        edge_keys = _pack_unique_edges(point_to_region[first], point_to_region[second])
        first = edge_keys >> 32
        second = edge_keys & 0xFFFFFFFF
        # Equal costs, as on a lattice, would form long chains with only one mutual edge per round.
        tie_breakers = (edge_keys.view(np.uint64) * 0x9E3779B97F4A7C15 >> 40) * 2.0**-34
        costs = tie_breakers - regions.energy[first] - regions.energy[second]
        for start in range(0, len(costs), _EDGE_CHUNK_SIZE):
            chunk = slice(start, start + _EDGE_CHUNK_SIZE)
            costs[chunk] += _compute_unions(regions, first[chunk], second[chunk], weights).energy
        merge_mask = _find_mutual_edges(first, second, costs, point_count) & (costs < max_cost)
        if not merge_mask.any():
            break
        unions = _compute_unions(regions, first[merge_mask], second[merge_mask], weights)
        for statistic, union_statistic in zip(regions, unions, strict=True):
            statistic[first[merge_mask]] = union_statistic
        point_to_region[second[merge_mask]] = first[merge_mask]
        point_to_region = point_to_region[point_to_region]
    return np.unique_inverse(point_to_region).inverse_indices.astype(np.int32)


def _pack_unique_edges(first: NDArray, second: NDArray) -> NDArray:
    """Return the sorted keys `lower << 32 | higher` of the undirected edges, without self-loops and duplicates."""
    edge_keys = np.minimum(first, second) << 32 | np.maximum(first, second)
    edge_keys = np.sort(edge_keys[first != second])
    return edge_keys[np.diff(edge_keys, prepend=0) > 0]


def _find_mutual_edges(first: NDArray, second: NDArray, costs: NDArray, region_count: int) -> NDArray[np.bool_]:
    """Return the mask of the edges that have the lowest cost at both endpoints. Ties go to the lower edge index."""
    edge_count = len(costs)
    edge_indices = np.arange(edge_count)
    min_costs = np.full(region_count, np.inf)
    for endpoints in (first, second):
        np.fmin.at(min_costs, endpoints, costs)
    best_edges = np.full(region_count, edge_count)
    for endpoints in (first, second):
        np.minimum.at(best_edges, endpoints, np.where(costs == min_costs[endpoints], edge_indices, edge_count))
    return (best_edges[first] == edge_indices) & (best_edges[second] == edge_indices)


def _compute_unions(
    regions: _RegionStatistics, first: NDArray, second: NDArray, weights: EnergyWeights
) -> _RegionStatistics:
    """Return the statistics of the union of the regions `first[i]` and `second[i]`, for every i."""
    point_count = regions.point_count[first] + regions.point_count[second]
    second_fraction = regions.point_count[second] / point_count
    mean_difference = regions.mean[second] - regions.mean[first]
    mean = regions.mean[first] + second_fraction[:, None] * mean_difference

    weighted_difference = (regions.point_count[first] * second_fraction)[:, None] * mean_difference
    between_xyz_scatter = weighted_difference[:, :3, None] * mean_difference[:, None, :3]
    between_color_scatter = np.vecdot(weighted_difference[:, 3:], mean_difference[:, 3:])
    xyz_scatter = regions.xyz_scatter[first] + regions.xyz_scatter[second] + between_xyz_scatter
    color_scatter = regions.color_scatter[first] + regions.color_scatter[second] + between_color_scatter

    row_x, row_y, row_z = np.moveaxis(np.eye(3) + xyz_scatter / point_count[:, None, None], 1, 0)
    cofactors = np.cross(row_y, row_z)
    principal_minor_sum = cofactors[:, 0] + np.cross(row_z, row_x)[:, 1] + np.cross(row_x, row_y)[:, 2]
    dispersions = [
        3 * np.vecdot(row_x, cofactors) / principal_minor_sum,
        (row_x[:, 0] + row_y[:, 1] + row_z[:, 2]) / 3,
        row_z[:, 2],
        1 + color_scatter / point_count,
    ]
    energy_per_point = sum(weight * np.log(value) for weight, value in zip(weights, dispersions, strict=True))
    return _RegionStatistics(point_count, mean, xyz_scatter, color_scatter, point_count * energy_per_point)
