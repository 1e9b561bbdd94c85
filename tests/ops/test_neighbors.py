import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from randla_ssl.ops.neighbors import knn
from tests.ops.geometry_cases import (
    DISTRIBUTIONS,
    INVALID_INPUT_ERRORS,
    find_neighbors_brute_force,
    generate_points,
    parametrize_implementations,
)


@parametrize_implementations
def test_knn_breaks_ties_by_index_and_repeats_when_k_exceeds_point_count(use_implementation):
    xyz = [[1, 0, 0], [0, 0, 0], [-1, 0, 0], [0, 0, 0]]
    with use_implementation():
        neighbor_indices = knn(xyz, None, 6)
    assert neighbor_indices.dtype == tf.int32
    assert neighbor_indices.numpy().tolist() == [
        [0, 1, 3, 2, 0, 1],
        [1, 3, 0, 2, 1, 3],
        [2, 1, 3, 0, 2, 1],
        [1, 3, 0, 2, 1, 3],
    ]


@parametrize_implementations
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_self_search_matches_brute_force(use_implementation, distribution):
    xyz = generate_points(distribution, 600)
    with use_implementation():
        np.testing.assert_array_equal(knn(xyz, None, 16), find_neighbors_brute_force(xyz, xyz, 16))


@parametrize_implementations
@given(
    support_distribution=st.sampled_from(DISTRIBUTIONS),
    query_distribution=st.sampled_from(DISTRIBUTIONS),
    support_count=st.integers(1, 400),
    query_count=st.integers(0, 100),
    k=st.sampled_from([1, 2, 7, 8, 9, 16, 17, 30, 100]),
)
def test_batches_of_any_shape_match_brute_force(
    use_implementation, support_distribution, query_distribution, support_count, query_count, k
):
    support = np.stack([generate_points(support_distribution, support_count, seed) for seed in (0, 1)])
    queries = np.stack([generate_points(query_distribution, query_count, seed) for seed in (2, 3)])
    with use_implementation():
        neighbor_indices = knn(support, queries, k)
    expected = [find_neighbors_brute_force(*pair, k) for pair in zip(support, queries, strict=True)]
    np.testing.assert_array_equal(neighbor_indices, expected)


@pytest.mark.parametrize("distribution", ["uniform", "lattice", "multiscale"])
def test_multithreaded_search_matches_brute_force(distribution):
    xyz = generate_points(distribution, 20_000)
    np.testing.assert_array_equal(knn(xyz, None, 16)[::200], find_neighbors_brute_force(xyz, xyz[::200], 16))


@parametrize_implementations
def test_knn_supports_dynamic_shapes_in_graph_mode(use_implementation):
    xyz = generate_points("uniform", 50)
    with use_implementation():
        find_neighbors = tf.function(lambda points: knn(points, None, 4)).get_concrete_function(
            tf.TensorSpec([None, 3])
        )
    assert find_neighbors.structured_outputs.shape.as_list() == [None, 4]
    np.testing.assert_array_equal(find_neighbors(tf.constant(xyz)), find_neighbors_brute_force(xyz, xyz, 4))


@parametrize_implementations
@pytest.mark.parametrize(
    ("support", "queries", "k"),
    [
        ([[0, 0, np.nan]], None, 1),
        ([[0, 0, 0]], [[np.inf, 0, 0]], 1),
        ([[0, 0, 1e30]], None, 1),
        ([[0, 0, 0]], None, 0),
        (np.zeros((0, 3)), [[0, 0, 0]], 1),
        (np.zeros((4, 2)), None, 1),
        (np.zeros(3), None, 1),
        (np.zeros((2, 4, 3)), np.zeros((1, 4, 3)), 1),
        (np.zeros((4, 3)), np.zeros((1, 4, 3)), 1),
    ],
)
def test_invalid_input_raises_error(use_implementation, support, queries, k):
    with use_implementation(), pytest.raises(INVALID_INPUT_ERRORS):
        knn(support, queries, k)
