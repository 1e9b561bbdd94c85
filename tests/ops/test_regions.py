import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from randla_ssl.ops.library import plain_definitions
from randla_ssl.ops.neighbors import knn
from randla_ssl.ops.regions import grow_regions, join_regions
from tests.ops.geometry_cases import (
    DISTRIBUTIONS,
    INVALID_INPUT_ERRORS,
    find_neighbors_brute_force,
    generate_points,
    parametrize_implementations,
)


def make_x_axis_vectors(values):
    return np.outer(values, [1, 0, 0]).astype(np.float32)


def flood_fill_regions(values, neighbors, seeds, tolerance):
    regions = {}
    for seed in seeds:
        if seed in regions:
            continue
        regions[seed] = max(regions.values(), default=-1) + 1
        members = [seed]
        for point in members:
            for neighbor in neighbors[point]:
                if neighbor not in regions and np.linalg.norm(values[point] - values[neighbor]) <= tolerance:
                    regions[neighbor] = regions[seed]
                    members.append(neighbor)
    return [regions[point] for point in range(len(values))]


@parametrize_implementations
def test_grow_regions_follows_directed_edges_within_tolerance(use_implementation):
    values = make_x_axis_vectors([0, 1, 2, 5, -5])
    neighbors = [[1], [2], [3], [4], [3]]
    with use_implementation():
        assert grow_regions(values, neighbors, [0, 1, 2, 3, 4], 1.0).tolist() == [0, 0, 0, 1, 2]
        assert grow_regions(values, neighbors, [1, 4, 0, 2, 3], 1.0).tolist() == [2, 0, 0, 3, 1]
        assert grow_regions(values, neighbors, [0, 1, 2, 3, 4], 1.0, ignore_sign=True).tolist() == [0, 0, 0, 1, 1]


@parametrize_implementations
@given(
    distribution=st.sampled_from(DISTRIBUTIONS),
    point_count=st.integers(1, 150),
    k=st.integers(1, 6),
    tolerance=st.floats(0.1, 2),
)
def test_grow_regions_matches_flood_fill(use_implementation, distribution, point_count, k, tolerance):
    xyz = generate_points(distribution, point_count)
    values = generate_points("uniform", point_count, seed=1)
    neighbors = find_neighbors_brute_force(xyz, xyz, k)
    seeds = np.random.default_rng(0).permutation(point_count)
    with use_implementation():
        regions = grow_regions(values, neighbors, seeds, tolerance)
    assert regions.tolist() == flood_fill_regions(values, neighbors, seeds, tolerance)


@parametrize_implementations
@pytest.mark.parametrize(
    ("tolerance", "min_size", "expected"),
    [(6, 2, [0, 0, 0, 0, 1, 1, 1, 2, 2]), (5, 1, [0, 0, 1, 1, 2, 3, 3, 4, 4]), (6, 1, [0, 0, 0, 0, 1, 2, 2, 3, 3])],
)
def test_join_regions_groups_similar_colors_and_merges_small_groups(use_implementation, tolerance, min_size, expected):
    xyz = make_x_axis_vectors([0, 1, 2, 3, 4.5, 5.5, 6.5, 26, 27])
    colors = make_x_axis_vectors([0, 2, 5, 7, 200, 90, 90, 90, 90])
    initial_regions = [0, 0, 1, 1, 2, 3, 3, 4, 4]
    neighbors = find_neighbors_brute_force(xyz, xyz, 4)
    with use_implementation():
        regions = join_regions(
            xyz, colors, neighbors, initial_regions, tolerance=tolerance, max_distance=10, min_size=min_size
        )
    assert regions.tolist() == expected


@given(
    distribution=st.sampled_from(DISTRIBUTIONS),
    point_count=st.integers(1, 300),
    k=st.integers(1, 12),
    min_size=st.sampled_from([1, 10]),
)
def test_native_join_regions_matches_reference(distribution, point_count, k, min_size):
    xyz = generate_points(distribution, point_count)
    rng = np.random.default_rng(point_count)
    initial_regions = rng.integers(0, point_count // 3 + 1, point_count)  # Some region indices are unused.
    colors = rng.integers(0, 20, (point_count, 3))
    arguments = (xyz, colors, find_neighbors_brute_force(xyz, xyz, k), initial_regions)
    options = {"tolerance": 6, "max_distance": 0.5, "min_size": min_size}
    joined_regions = join_regions(*arguments, **options)
    with plain_definitions():
        np.testing.assert_array_equal(joined_regions, join_regions(*arguments, **options))


def test_multithreaded_join_regions_matches_reference():
    xyz = generate_points("uniform", 20_000)
    initial_regions = np.unique(np.floor(xyz * 5), axis=0, return_inverse=True)[1]
    colors = 30 * xyz**2
    arguments = (xyz, colors, knn(xyz, None, 8), initial_regions)
    options = {"tolerance": 6, "max_distance": 10, "min_size": 30}
    joined_regions = join_regions(*arguments, **options)
    assert 10 < joined_regions.max() < 500
    with plain_definitions():
        np.testing.assert_array_equal(joined_regions, join_regions(*arguments, **options))


@parametrize_implementations
@pytest.mark.parametrize(
    "invalid_argument",
    [
        {"values": make_x_axis_vectors([0, np.nan])},
        {"values": np.zeros((2, 2))},
        {"neighbors": [[0], [2]]},
        {"neighbors": [[0]]},
        {"indices": [0, -1]},
        {"indices": [0, 1, 1]},
    ],
)
def test_invalid_input_raises_error(use_implementation, invalid_argument):
    valid_arguments = {"values": make_x_axis_vectors([0, 9]), "neighbors": [[1], [0]], "indices": [0, 1]}
    values, neighbors, indices = (valid_arguments | invalid_argument).values()
    with use_implementation(), pytest.raises(INVALID_INPUT_ERRORS):
        grow_regions(values, neighbors, indices, 1.0)
    with use_implementation(), pytest.raises(INVALID_INPUT_ERRORS):
        join_regions(make_x_axis_vectors([0, 1]), values, neighbors, indices, 1.0, 1.0, 1)


@parametrize_implementations
def test_grow_regions_raises_error_for_unreached_points(use_implementation):
    with use_implementation(), pytest.raises(INVALID_INPUT_ERRORS, match="unreached"):
        grow_regions(make_x_axis_vectors([0, 9]), [[1], [0]], [0, 0], 1.0)
