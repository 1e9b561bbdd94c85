import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from randla_ssl.ops.library import plain_definitions
from randla_ssl.ops.merging import EnergyWeights, merge_regions
from randla_ssl.ops.neighbors import knn
from tests.ops.geometry_cases import (
    DISTRIBUTIONS,
    INVALID_INPUT_ERRORS,
    find_neighbors_brute_force,
    generate_points,
    parametrize_implementations,
)

WEIGHTS = EnergyWeights(thickness=1.0, extent=0.1, height=0.3, color=0.8)


def compute_energy(features):
    covariance = np.cov(features.T, bias=True) if len(features) > 1 else np.zeros((7, 7))
    eigenvalues = np.linalg.eigvalsh(covariance[:3, :3]) + 1
    dispersions = [
        3 / np.sum(1 / eigenvalues),
        eigenvalues.mean(),
        1 + covariance[2, 2],
        1 + np.trace(covariance[3:, 3:]),
    ]
    return len(features) * np.dot(WEIGHTS, np.log(dispersions))


def merge_regions_brute_force(features, neighbors, max_cost):
    """Merge regions, recomputing every energy from the points in every round."""
    point_to_region = np.arange(len(features))
    while True:
        costs = {}
        for region, neighbor_regions in zip(point_to_region, point_to_region[neighbors], strict=True):
            for neighbor_region in neighbor_regions[neighbor_regions != region]:
                edge = (min(region, neighbor_region), max(region, neighbor_region))
                union_energy = compute_energy(features[np.isin(point_to_region, edge)])
                separate_energy = sum(compute_energy(features[point_to_region == endpoint]) for endpoint in edge)
                costs[edge] = union_energy - separate_energy
        best_edges = {}
        for edge in sorted(costs, key=costs.get):
            for endpoint in edge:
                best_edges.setdefault(endpoint, edge)
        mutual_edges = [
            (first, second)
            for (first, second), cost in costs.items()
            if best_edges[first] == best_edges[second] and cost < max_cost
        ]
        if not mutual_edges:
            return np.unique_inverse(point_to_region).inverse_indices
        for first, second in mutual_edges:
            point_to_region[point_to_region == second] = first


@parametrize_implementations
def test_two_points_merge_only_if_cost_is_below_max_cost(use_implementation):
    features = np.array([[0, 0, 0, 0, 0, 0, 0], [0, 0, 2, 0, 0, 0, 4]])
    cost = 2 * (np.log(3 / 2.5) + 0.1 * np.log(4 / 3) + 0.3 * np.log(2) + 0.8 * np.log(5))
    with use_implementation():
        assert merge_regions(features, [[1], [0]], WEIGHTS, cost + 0.01).tolist() == [0, 0]
        assert merge_regions(features, [[1], [0]], WEIGHTS, cost - 0.01).tolist() == [0, 1]


@parametrize_implementations
@pytest.mark.parametrize("seed", range(2))
def test_merge_regions_matches_brute_force(use_implementation, seed):
    features = np.random.default_rng(seed).normal(0, [20, 20, 3, 1, 1, 2, 0], (50, 7)).astype(np.float32)
    neighbors = find_neighbors_brute_force(features, features, 5)
    with use_implementation():
        regions = merge_regions(features, neighbors, WEIGHTS, 8.0)
    assert 2 < regions.max() < 25
    np.testing.assert_array_equal(regions, merge_regions_brute_force(features, neighbors, 8.0))


@given(
    distribution=st.sampled_from(DISTRIBUTIONS),
    point_count=st.integers(1, 300),
    k=st.integers(1, 8),
    max_cost=st.sampled_from([0, 5, 50]),
)
def test_native_merge_regions_matches_reference(distribution, point_count, k, max_cost):
    xyz = generate_points(distribution, point_count)
    features = np.c_[10 * xyz, generate_points("lattice", point_count, seed=1), np.zeros(point_count)]
    neighbors = find_neighbors_brute_force(xyz, xyz, k)
    regions = merge_regions(features, neighbors, WEIGHTS, max_cost)
    with plain_definitions():
        expected = merge_regions(features, neighbors, WEIGHTS, max_cost)
    np.testing.assert_array_equal(regions, expected)


def test_merging_converges_on_lattice_with_tied_costs():
    xyz = np.mgrid[:3000, :1, :1].reshape(3, -1).T.astype(np.float32)
    regions = merge_regions(np.c_[xyz, np.zeros((3000, 4))], knn(xyz, None, 3), WEIGHTS, 45.0)
    assert np.bincount(regions).min() > 50


@parametrize_implementations
@pytest.mark.parametrize(
    ("features", "neighbors"),
    [(np.full((1, 7), np.inf), [[0]]), (np.zeros((1, 6)), [[0]]), (np.zeros((1, 7)), [[1]]), (np.zeros((2, 7)), [[0]])],
)
def test_invalid_input_raises_error(use_implementation, features, neighbors):
    with use_implementation(), pytest.raises(INVALID_INPUT_ERRORS):
        merge_regions(features, neighbors, WEIGHTS, 1.0)
