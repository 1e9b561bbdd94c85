"""The surface through ground points."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from randla_ssl.preprocessing.ground_surface import GroundSurface, compute_heights_above_ground

ORIGIN = np.array([770_500.0, 6_277_500.0, 20.0])


def sample_terrain(rng, count, compute_elevations):
    xy = rng.uniform(0, 60, (count, 2))
    return np.column_stack([xy, compute_elevations(*xy.T)]) + ORIGIN


def compute_rolling_elevations(x, y):
    return 0.3 * x + np.sin(y / 2)


@given(slope_x=st.floats(-1, 1), slope_y=st.floats(-1, 1))
def test_a_plane_is_exact_across_a_gap(slope_x, slope_y):
    xyz = sample_terrain(np.random.default_rng(0), 2000, lambda x, y: slope_x * x + slope_y * y)
    gap_mask = np.abs(xyz[:, :2] - ORIGIN[:2] - 30).max(axis=1) < 15
    heights = compute_heights_above_ground(xyz[gap_mask] + [0, 0, 7], xyz[~gap_mask])
    np.testing.assert_allclose(heights, 7, atol=1e-6)


def test_the_surface_passes_through_the_ground_points_and_follows_the_terrain_between_them():
    rng = np.random.default_rng(0)
    ground_xyz = sample_terrain(rng, 20_000, compute_rolling_elevations)
    assert np.abs(compute_heights_above_ground(ground_xyz, ground_xyz)).max() < 1e-3
    heights = compute_heights_above_ground(sample_terrain(rng, 2000, compute_rolling_elevations), ground_xyz)
    assert np.median(np.abs(heights)) < 0.01


def test_a_subset_gives_the_same_surface_away_from_its_border():
    rng = np.random.default_rng(0)
    ground_xyz = sample_terrain(rng, 5000, compute_rolling_elevations)
    xyz = ORIGIN + rng.uniform(20, 30, (500, 3))
    subset_xyz = rng.permutation(ground_xyz[ground_xyz[:, 0] < ORIGIN[0] + 41])
    expected = compute_heights_above_ground(xyz, ground_xyz)
    np.testing.assert_allclose(compute_heights_above_ground(xyz, subset_xyz), expected, atol=1e-6)


@pytest.mark.parametrize("point_count", [1, 2, 10])
def test_collinear_ground_is_extrapolated_up_to_max_distance(point_count):
    surface = GroundSurface(np.arange(point_count)[:, None] * [5.0, 0, 0] + [0, 0, 3])
    elevations = surface.interpolate_elevations(np.array([[0, 4.0], [0, 11]]), max_distance=10)
    np.testing.assert_allclose(elevations, [3, np.nan])
    assert surface.interpolate_elevations(np.empty((0, 2))).shape == (0,)


def test_empty_ground_is_rejected():
    with pytest.raises(ValueError, match="at least one point"):
        GroundSurface(np.empty((0, 3)))
