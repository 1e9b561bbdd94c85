import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from randla_ssl.ops.library import plain_definitions
from randla_ssl.ops.pyramid import build_pyramid
from tests.ops.geometry_cases import (
    DISTRIBUTIONS,
    INVALID_INPUT_ERRORS,
    find_neighbors_brute_force,
    generate_points,
    parametrize_implementations,
)


def assert_matches_brute_force(pyramid, batch_xyz, batch_priority, ratios, k):
    assert len(pyramid) == 4 * len(ratios)
    for crop_index, (xyz, priority) in enumerate(zip(batch_xyz, batch_priority, strict=True)):
        for level, ratio in enumerate(ratios):
            priority_order = sorted(range(len(xyz)), key=priority.__getitem__)
            sampled_indices = sorted(priority_order[: max(1, len(xyz) // ratio)])
            expected = {
                "xyz": xyz,
                "neighbors": find_neighbors_brute_force(xyz, xyz, k),
                "kept": sampled_indices,
                "upsample": find_neighbors_brute_force(xyz[sampled_indices], xyz, 1)[:, 0],
            }
            for name, values in expected.items():
                np.testing.assert_array_equal(pyramid[f"{name}_{level}"].numpy()[crop_index], values, f"{name}_{level}")
            xyz = xyz[sampled_indices]
            priority = priority[sampled_indices]


@parametrize_implementations
@given(
    distribution=st.sampled_from(DISTRIBUTIONS),
    point_count=st.integers(1, 300),
    ratios=st.lists(st.sampled_from([1, 2, 4, 50]), min_size=1, max_size=4),
    k=st.sampled_from([1, 5, 16]),
    priority_range=st.sampled_from([1, 2**31]),
)
def test_every_level_matches_brute_force(use_implementation, distribution, point_count, ratios, k, priority_range):
    xyz = np.stack([generate_points(distribution, point_count, seed) for seed in (0, 1)])
    priority = np.random.default_rng(point_count).integers(-priority_range, priority_range, (2, point_count), np.int32)
    with use_implementation():
        pyramid = build_pyramid(xyz, priority, ratios, k)
    assert_matches_brute_force(pyramid, xyz, priority, ratios, k)


def test_large_crops_match_reference_with_spatially_biased_sampling():
    xyz = np.stack([generate_points("multiscale", 10_000), generate_points("uniform", 10_000)])
    priority = np.stack([np.random.default_rng(0).permutation(10_000), xyz[1, :, 0] * 1000]).astype(np.int32)
    pyramid = build_pyramid(xyz, priority, [4, 4, 2])
    with plain_definitions():
        for name, expected in build_pyramid(xyz, priority, [4, 4, 2]).items():
            np.testing.assert_array_equal(pyramid[name], expected, name)


@parametrize_implementations
def test_pyramid_has_static_shapes_in_dataset(use_implementation):
    xyz = generate_points("uniform", 200).reshape(2, 100, 3)
    priority = np.arange(200, dtype=np.int32).reshape(2, 100) % 7
    with use_implementation():
        dataset = tf.data.Dataset.from_tensor_slices((xyz, priority)).batch(2)
        dataset = dataset.map(lambda points, priorities: build_pyramid(points, priorities, [4, 30], 8))
    static_shapes = {name: spec.shape.as_list() for name, spec in dataset.element_spec.items() if name.endswith("1")}
    assert static_shapes == {
        "xyz_1": [None, 25, 3],
        "neighbors_1": [None, 25, 8],
        "kept_1": [None, 1],
        "upsample_1": [None, 25],
    }
    assert_matches_brute_force(next(iter(dataset)), xyz, priority, [4, 30], 8)


@parametrize_implementations
@pytest.mark.parametrize(
    ("xyz", "priority_shape", "ratios"),
    [
        (np.full((1, 4, 3), np.nan), (1, 4), [2]),
        (np.zeros((1, 4, 3)), (1, 5), [2]),
        (np.zeros((1, 0, 3)), (1, 0), [2]),
        (np.zeros((4, 3)), (4,), [2]),
        (np.zeros((1, 4, 3)), (1, 4), [0]),
        (np.zeros((1, 4, 3)), (1, 4), []),
    ],
)
def test_invalid_input_raises_error(use_implementation, xyz, priority_shape, ratios):
    with use_implementation(), pytest.raises(INVALID_INPUT_ERRORS):
        build_pyramid(xyz, np.zeros(priority_shape, np.int32), ratios)
