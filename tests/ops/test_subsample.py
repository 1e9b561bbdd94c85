import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from randla_ssl.ops.library import plain_definitions
from randla_ssl.ops.subsample import grid_subsample
from tests.ops.geometry_cases import DISTRIBUTIONS, INVALID_INPUT_ERRORS, generate_points, parametrize_implementations

PROJECTED_ORIGIN = np.array([651_234.0, 6_862_345.0, 40.0])


def compute_morton_code(voxel):
    code = 0
    for axis, coordinate in enumerate(voxel):
        for bit_index in range(32):
            bit = (int(coordinate) >> bit_index) & 1
            code |= bit << (3 * bit_index + axis)
    return code


@parametrize_implementations
def test_voxel_means_are_accurate_in_projected_coordinates(use_implementation):
    offsets = [[0.1, 0.6, 0.001], [0.6, 0.1, 0], [0.3, 0.9, 0.003], [0.2, 0.2, 0.2]]
    with use_implementation():
        voxels = grid_subsample(PROJECTED_ORIGIN + offsets, [[1], [2], [4], [8]], 0.5)
    assert voxels.origin.tolist() == PROJECTED_ORIGIN.tolist()
    assert voxels.point_to_voxel.tolist() == [2, 1, 2, 0]
    assert voxels.values.tolist() == [[8], [2], [2.5]]
    np.testing.assert_allclose(voxels.xyz, [[0.2, 0.2, 0.2], [0.6, 0.1, 0], [0.2, 0.75, 0.002]], atol=1e-7)
    assert [field.dtype for field in voxels] == [np.float64, np.float32, np.float32, np.int32, np.int32]


@parametrize_implementations
@given(
    distribution=st.sampled_from(DISTRIBUTIONS),
    point_count=st.integers(1, 150),
    channel_count=st.integers(0, 4),
    voxel_size=st.sampled_from([0.01, 0.1, 0.7, 1e6]),
    has_outlier=st.booleans(),
)
def test_grid_subsample_matches_brute_force_grouping(
    use_implementation, distribution, point_count, channel_count, voxel_size, has_outlier
):
    xyz = generate_points(distribution, point_count).astype(np.float64)
    if has_outlier:
        # With a small voxel size, the outlier makes the sort key exceed 64 bits.
        xyz[0] -= PROJECTED_ORIGIN[[0, 1, 1]]
    values = np.random.default_rng(0).random((point_count, channel_count), np.float32)
    with use_implementation():
        voxels = grid_subsample(xyz, values, voxel_size)
    world_voxels = np.floor(xyz / voxel_size)
    keys = [compute_morton_code(row) for row in world_voxels - world_voxels.min(0)]
    assert voxels.point_to_voxel.tolist() == [sorted(set(keys)).index(key) for key in keys]
    np.testing.assert_array_equal(voxels.origin, world_voxels.min(0) * voxel_size)
    voxel_masks = [voxels.point_to_voxel == index for index in range(len(set(keys)))]
    np.testing.assert_allclose(voxels.xyz, [(xyz[mask] - voxels.origin).mean(0) for mask in voxel_masks], rtol=1e-6)
    np.testing.assert_allclose(voxels.values, [values[mask].mean(0) for mask in voxel_masks], rtol=1e-5)


@pytest.mark.parametrize("voxel_size", [1e-6, 0.05, 0.9])
def test_multithreaded_result_is_bit_identical_to_reference(voxel_size):
    xyz = generate_points("uniform", 70_000) + PROJECTED_ORIGIN
    values = generate_points("multiscale", 70_000)
    voxels = grid_subsample(xyz, values, voxel_size)
    with plain_definitions():
        np.testing.assert_equal(tuple(voxels), tuple(grid_subsample(xyz, values, voxel_size)))


@parametrize_implementations
def test_hashes_are_tile_invariant_and_uniformly_distributed(use_implementation):
    xyz = np.mgrid[-50:50, -50:50, 0:1].reshape(3, -1).T + 0.5
    tile_mask = (xyz[:, :2] > 7).all(axis=1)
    with use_implementation():
        cloud_voxels = grid_subsample(xyz, xyz[:, :0], 1.0)
        tile_voxels = grid_subsample(xyz[tile_mask], xyz[tile_mask, :0], 1.0)
    hashes = cloud_voxels.hash[cloud_voxels.point_to_voxel]
    np.testing.assert_array_equal(tile_voxels.hash[tile_voxels.point_to_voxel], hashes[tile_mask])
    assert len(np.unique(hashes)) == len(hashes)
    sampled_mask = (hashes < 2**29).reshape(100, 100)
    assert sampled_mask.mean() == pytest.approx(1 / 4, abs=0.015)
    for axis in (0, 1):
        assert (sampled_mask & np.roll(sampled_mask, 1, axis)).mean() == pytest.approx(1 / 16, abs=0.01)


def test_empty_cloud_has_no_voxels():
    voxels = grid_subsample(np.zeros((0, 3)), np.zeros((0, 2)), 1.0)
    assert [field.shape for field in voxels] == [(3,), (0, 3), (0, 2), (0,), (0,)]


@parametrize_implementations
@pytest.mark.parametrize(
    ("xyz", "value_count", "voxel_size"),
    [
        ([[0, 0, 0], [0, np.nan, 0]], 2, 1.0),
        ([[0, 0, 0], [-np.inf, 0, 0]], 2, 1.0),
        ([[0, 0, 0], [0, 0, 1e10]], 2, 1.0),
        ([[0, 0, 1e300]], 1, 1.0),
        ([[0, 0, 0]], 2, 1.0),
        ([[0, 0]], 1, 1.0),
        ([[0, 0, 0]], 1, 0.0),
        ([[0, 0, 0]], 1, np.nan),
    ],
)
def test_invalid_input_raises_error(use_implementation, xyz, value_count, voxel_size):
    with use_implementation(), pytest.raises(INVALID_INPUT_ERRORS):
        grid_subsample(xyz, np.zeros((value_count, 1)), voxel_size)
