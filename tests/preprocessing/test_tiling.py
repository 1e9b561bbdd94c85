import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from randla_ssl.config.schema import DataConfig
from randla_ssl.formats import Cloud, open_cloud
from randla_ssl.preprocessing import tile_files, tile_parts, tiling
from randla_ssl.preprocessing.thinning import downsample_chunks


def make_terrestrial_scan(rng, point_count, radius):
    """Return flat ground in whole millimeters, which is densest near the corner of four tiles."""
    angles = rng.uniform(0, 2 * np.pi, point_count)
    distances = 0.05 * (radius / 0.05) ** rng.random(point_count)
    xyz = np.column_stack([distances * np.cos(angles), distances * np.sin(angles), np.zeros(point_count)])
    return xyz.round(3) + 5120


def sort_by_value(table):
    return table[table[:, 3].argsort()]


@given(st.integers(0, 2**16), st.integers(1, 9), st.sampled_from([1, 150, 400, 2000]))
def test_downsampling_uses_finest_grid_within_limit_in_any_point_order(seed, chunk_count, max_voxel_count):
    rng = np.random.default_rng(seed)
    table = np.column_stack([make_terrestrial_scan(rng, 1000, radius=2), rng.random(1000)])
    for voxel_size_mm in (20, 40, 80):
        voxels, point_to_voxel = np.unique(np.rint(table[:, :3] * 1000) // voxel_size_mm, axis=0, return_inverse=True)
        if len(voxels) <= max_voxel_count:
            break
    point_counts = np.bincount(point_to_voxel)
    expected = np.column_stack([np.bincount(point_to_voxel, column) / point_counts for column in table.T])
    means = downsample_chunks(np.array_split(rng.permutation(table), chunk_count), 0.02, 0.08, max_voxel_count)
    np.testing.assert_allclose(sort_by_value(means), sort_by_value(expected), rtol=0, atol=1e-9)


def test_no_data_value_affects_only_its_own_voxel():
    table = np.array([[0, 0, 0, -3.4e38], [1, 0, 0, 50], [1, 0, 0, 60]])
    means = downsample_chunks([table], min_voxel_size=0.5, max_voxel_size=0.5, max_voxel_count=9)
    assert means[:, 3].tolist() == [-3.4e38, 55]


@pytest.mark.parametrize(("max_point_count", "tolerance"), [(5000, 0.15), (10**6, 0)])
def test_tiles_partition_the_points_within_size_limit(monkeypatch, max_point_count, tolerance):
    monkeypatch.setattr(tiling, "MAX_TILE_POINT_COUNT", max_point_count)
    monkeypatch.setattr(tile_files, "READ_CHUNK_SIZE", 1500)
    xyz = make_terrestrial_scan(np.random.default_rng(0), 12_000, radius=60)
    source = open_cloud(Cloud(xyz, {"intensity": xyz[:, 0]}))
    tiles = list(tiling.iterate_tiles(source, DataConfig(grid=0.1, channels=["intensity"], feature_version=1)))
    point_indices = np.concatenate([tile.point_indices for tile in tiles])
    np.testing.assert_array_equal(np.sort(point_indices), np.arange(len(xyz)))
    for tile in tiles:
        assert len(tile.xyz) + len(tile.buffer_xyz) <= max_point_count
        assert (np.diff(tile.point_indices) > 0).all()
        assert np.abs(tile.xyz[tile.tile_indices] - xyz[tile.point_indices]).max() <= tolerance
        np.testing.assert_allclose(tile.channel_values[:, 0], tile.xyz[:, 0], atol=1e-3)


@pytest.mark.parametrize(("max_point_count", "feature_version"), [(10**6, 1), (5000, 1), (5000, 2)])
def test_without_tiling_a_cloud_of_several_chunks_around_zero_is_one_tile(
    monkeypatch, max_point_count, feature_version
):
    monkeypatch.setattr(tiling, "MAX_TILE_POINT_COUNT", max_point_count)
    xyz = np.random.default_rng(0).uniform(-1, 1, (12_000, 3)) * [3, 3, 0.01]
    source = open_cloud(Cloud(xyz, {}))
    monkeypatch.setattr(source, "iterate_indexed_chunks", functools.partial(source.iterate_indexed_chunks, 5000))
    settings = DataConfig(grid=0.1, detail=1, channels=[], feature_version=feature_version)
    assert len(list(tiling.iterate_tiles(source, settings))) >= 4
    (tile,) = tiling.iterate_tiles(source, settings.model_copy(update={"tile": False}))
    np.testing.assert_array_equal(tile.point_indices, np.arange(len(xyz)))
    assert np.abs(tile.xyz[tile.tile_indices] - xyz).max() < 0.1


@pytest.mark.parametrize(("max_point_count", "expected_size"), [(10**6, 512), (130_000, 256), (60_000, 128)])
def test_a_dense_tile_is_split_without_losing_a_point(monkeypatch, max_point_count, expected_size):
    monkeypatch.setattr(tiling, "MAX_TILE_POINT_COUNT", max_point_count)
    monkeypatch.setattr(tiling, "MAX_SINGLE_TILE_WIDTH", 0)
    monkeypatch.setattr(tile_parts, "OUTER_POINTS_PER_COLUMN", 0.1)
    # Whole decimeters put many points on the borders between the parts.
    xyz = np.random.default_rng(0).integers(0, [5120, 5120, 2], (200_000, 3)) / 10 + 5120
    tiles = list(tiling.iterate_tiles(open_cloud(Cloud(xyz, {})), DataConfig(grid=1, channels=[]), margin_voxels=40))
    assert len(tiles) == (512 // expected_size) ** 2
    np.testing.assert_array_equal(np.sort(np.concatenate([tile.point_indices for tile in tiles])), np.arange(len(xyz)))
    for tile in tiles:
        np.testing.assert_array_equal(tile.xyz[tile.tile_indices], xyz[tile.point_indices])
        center = (tile.xyz[0, :2] // expected_size + 0.5) * expected_size
        inner_mask = np.abs(xyz[:, :2] - center).max(axis=1) <= expected_size / 2 + 40
        assert len(tile.xyz) == inner_mask.sum()
        assert len(tile.buffer_xyz) > 0 or len(tiles) == 1
