"""Test the plan view of a stream of points."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from randla_ssl.postprocessing.point_map import MAX_MAP_SIZE, PointMap


@given(seed=st.integers(0, 100), extent=st.sampled_from([0.5, 40, 1e5]))
def test_merged_maps_equal_a_histogram_of_all_points(seed, extent):
    rng = np.random.default_rng(seed)
    chunks = [rng.uniform(-extent, extent, 3) + rng.uniform(0, extent * rng.random(), (200, 3)) for _ in range(3)]
    overview = PointMap()
    for xyz in chunks:
        chunk_map = PointMap()
        chunk_map.add_points(xyz, np.full(200, 2), np.full(200, fill_value=True), np.arange(200) < 50)
        overview.add_map(chunk_map)
    raster = overview.rasterize_column("flagged_count")
    x, y, _ = np.concatenate([xyz[:50] for xyz in chunks]).T
    expected, _, _ = np.histogram2d(y, x, raster.shape, [overview.bounds[2:], overview.bounds[:2]])
    np.testing.assert_array_equal(raster, expected)
    assert max(raster.shape) <= MAX_MAP_SIZE + 1


def test_cell_shows_the_class_of_its_highest_point():
    point_map = PointMap()
    for z, code in [(1, 2), (9, 6), (4, 5)]:
        point_map.add_points(np.array([[0.0, 0.0, z]]), np.array([code]), np.array([True]), np.array([False]))
    assert point_map.rasterize_column("code").tolist() == [[6]]
