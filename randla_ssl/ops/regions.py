"""Region growing on a neighbor graph, and the joining of regions by color, as in the superpoint paper."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from randla_ssl.ops import library
from randla_ssl.ops.geometry_checks import validate_coordinates, validate_indices

# The squared distances and the indices of the regions that are adjacent to one region, nearest first.
type _AdjacentRegions = tuple[NDArray[np.float32], NDArray[np.int32]]


def grow_regions(
    values: ArrayLike, neighbors: ArrayLike, seeds: ArrayLike, tolerance: float, ignore_sign: bool = False
) -> NDArray[np.int32]:
    """Segment points by region growing on a directed neighbor graph.

    Each seed that is still unassigned starts a region. Each point of a region adds those of its unassigned neighbors
    whose values are within `tolerance` of its own.

    Args:
        values: The values to compare, such as normals or colors, (N, 3).
        neighbors: The indices of the neighbors of each point, (N, K).
        seeds: The point indices in the order in which they start regions, (N,). They must reach every point.
        tolerance: The maximum Euclidean distance between the values of a point and an added neighbor.
        ignore_sign: Whether a value also matches the negation of the other value, as for unoriented normals.

    Returns:
        The region index of each point, (N,). Regions are numbered in the order of their seeds.
    """
    native_ops = library.get_kernels("geometry")
    if native_ops:
        return native_ops.randla_grow_regions(values, neighbors, seeds, tolerance, ignore_sign).numpy()
    values = validate_coordinates(values, "values", (None, 3))
    point_count = len(values)
    neighbors = validate_indices(neighbors, "neighbors", (point_count, None), point_count)
    seeds = validate_indices(seeds, "seeds", (point_count,), point_count)
    signs = (1, -1) if ignore_sign else (1,)
    edge_mask = np.zeros(neighbors.shape, bool)
    for rank, neighbor_indices in enumerate(neighbors.T):
        for sign in signs:
            squared_distances = np.square(values - sign * values[neighbor_indices]).sum(1)
            edge_mask[:, rank] |= squared_distances <= np.float32(tolerance) ** 2
    first_seed_ranks = _find_first_seed_ranks(edge_mask.nonzero()[0], neighbors[edge_mask], seeds)
    return np.unique_inverse(first_seed_ranks).inverse_indices.astype(np.int32)


def _find_first_seed_ranks(sources: NDArray, targets: NDArray, seeds: NDArray[np.int32]) -> NDArray:
    """Return the lowest index into `seeds` from which the directed edges reach each point, (N,)."""
    point_count = len(seeds)
    # All points of a strongly connected component have the same first seed.
    graph = csr_array((np.ones(len(sources), bool), (sources, targets)), (point_count, point_count))
    component_count, point_to_component = connected_components(graph, connection="strong")
    seed_ranks = np.full(component_count, point_count)
    np.minimum.at(seed_ranks, point_to_component[seeds], np.arange(point_count))

    # Propagate the minimum along the edges between components until it converges.
    crossing_mask = point_to_component[sources] != point_to_component[targets]
    source_components = point_to_component[sources[crossing_mask]]
    target_components = point_to_component[targets[crossing_mask]]
    while True:
        update_mask = seed_ranks[source_components] < seed_ranks[target_components]
        if not update_mask.any():
            break
        np.minimum.at(seed_ranks, target_components[update_mask], seed_ranks[source_components[update_mask]])

    first_seed_ranks = seed_ranks[point_to_component]
    unreached_count = np.count_nonzero(first_seed_ranks == point_count)
    if unreached_count:
        raise ValueError(f"seeds leave {unreached_count} of {point_count} points unreached")
    return first_seed_ranks


def join_regions(
    xyz: ArrayLike,
    colors: ArrayLike,
    neighbors: ArrayLike,
    initial_regions: ArrayLike,
    tolerance: float,
    max_distance: float,
    min_size: int,
) -> NDArray[np.int32]:
    """Group adjacent regions of similar mean color, then merge each small group into its nearest group.

    The adjacent regions of a region are the K nearest other regions that contain a neighbor of one of its points.
    Regions are processed in index order. A region without a group starts one, and every region adds its ungrouped
    adjacent regions that satisfy `max_distance` and `tolerance` to its group.

    Args:
        xyz: The point coordinates, (N, 3).
        colors: The point colors, (N, 3).
        neighbors: The indices of the neighbors of each point, (N, K).
        initial_regions: The initial region index of each point, (N,), in [0, N).
        tolerance: The exclusive upper bound of the Euclidean distance between the mean colors of two joined regions.
        max_distance: The maximum distance between two joined regions, measured along their shortest neighbor edge.
        min_size: The point count below which a group is merged into the group of its nearest adjacent region.

    Returns:
        The group index of each point, (N,). The indices are consecutive from 0.
    """
    native_ops = library.get_kernels("geometry")
    if native_ops:
        return native_ops.randla_join_regions(
            xyz, colors, neighbors, initial_regions, tolerance, max_distance, min_size
        ).numpy()
    xyz = validate_coordinates(xyz, "xyz", (None, 3))
    point_count = len(xyz)
    point_to_region = validate_indices(initial_regions, "initial_regions", (point_count,), point_count)
    colors = validate_coordinates(colors, "colors", (point_count, 3))
    neighbors = validate_indices(neighbors, "neighbors", (point_count, None), point_count)

    region_sizes = np.bincount(point_to_region)
    color_sums = np.stack([np.bincount(point_to_region, channel) for channel in colors.T], axis=1)
    mean_colors = color_sums / np.maximum(region_sizes, 1)[:, None]
    adjacency = _find_adjacent_regions(xyz, neighbors, point_to_region)
    region_to_group = _group_regions_by_color(adjacency, mean_colors, tolerance, max_distance)
    _merge_small_groups(region_to_group, adjacency, region_sizes, min_size)
    return np.unique_inverse(region_to_group[point_to_region]).inverse_indices.astype(np.int32)


def _find_adjacent_regions(
    xyz: NDArray[np.float32], neighbors: NDArray[np.int32], point_to_region: NDArray[np.int32]
) -> list[_AdjacentRegions]:
    """Return the at most K nearest adjacent regions of each region."""
    region_ends = np.bincount(point_to_region).cumsum()
    region_members = np.split(np.argsort(point_to_region), region_ends)[:-1]
    adjacency = []
    for region_index, point_indices in enumerate(region_members):
        member_indices, ranks = np.nonzero(point_to_region[neighbors[point_indices]] != region_index)
        sources = point_indices[member_indices]
        targets = neighbors[sources, ranks]
        squared_distances = np.square(xyz[sources] - xyz[targets]).sum(1)
        target_regions = point_to_region[targets]
        order = np.lexsort((target_regions, squared_distances))
        _, first_occurrences = np.unique(target_regions[order], return_index=True)
        nearest_edges = order[np.sort(first_occurrences)[: neighbors.shape[1]]]
        adjacency.append((squared_distances[nearest_edges], target_regions[nearest_edges]))
    return adjacency


def _group_regions_by_color(
    adjacency: list[_AdjacentRegions], mean_colors: NDArray, tolerance: float, max_distance: float
) -> NDArray:
    """Return the group of each region. A group has the index of the region that started it."""
    region_to_group = np.full(len(mean_colors), -1)
    for region_index, (squared_distances, adjacent_indices) in enumerate(adjacency):
        if region_to_group[region_index] < 0:
            region_to_group[region_index] = region_index
        squared_color_distances = np.square(mean_colors[adjacent_indices] - mean_colors[region_index]).sum(1)
        join_mask = (
            (squared_color_distances < np.float32(tolerance) ** 2)
            & (squared_distances <= np.float32(max_distance) ** 2)
            & (region_to_group[adjacent_indices] < 0)
        )
        region_to_group[adjacent_indices[join_mask]] = region_to_group[region_index]
    return region_to_group


def _merge_small_groups(
    region_to_group: NDArray, adjacency: list[_AdjacentRegions], region_sizes: NDArray, min_size: int
) -> None:
    """Merge each group with fewer than `min_size` points into its nearest group, updating `region_to_group`."""
    group_members: list[list[int]] = [[] for _ in region_sizes]
    for region_index, group_index in enumerate(region_to_group):
        group_members[group_index].append(region_index)
    group_sizes = np.bincount(region_to_group, region_sizes, len(region_sizes))
    for group_index in np.flatnonzero(group_sizes < min_size):
        # An earlier merge may have enlarged the group.
        if group_sizes[group_index] >= min_size:
            continue
        candidates = [
            (squared_distance, adjacent_index)
            for region_index in group_members[group_index]
            for squared_distance, adjacent_index in zip(*adjacency[region_index], strict=True)
            if region_to_group[adjacent_index] != group_index
        ]
        if not candidates:
            continue
        _, nearest_region = min(candidates)
        target_group = region_to_group[nearest_region]
        region_to_group[group_members[group_index]] = target_group
        group_members[target_group] += group_members[group_index]
        group_sizes[target_group] += group_sizes[group_index]
