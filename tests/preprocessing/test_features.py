"""Stored weights depend on the value of every feature, so the released feature versions must never change.

`feature_values.npz` holds `summarize_features` of each version. For a new version, add arrays and keep the others.
"""

from pathlib import Path

import numpy as np
import pytest

from randla_ssl.config.schema import DataConfig
from randla_ssl.formats import Cloud, open_cloud
from randla_ssl.formats.cloud import COLORS
from randla_ssl.preprocessing.features import table
from randla_ssl.preprocessing.features.schema import Feature, list_features
from randla_ssl.preprocessing.features.terrain import HeightFeatures
from randla_ssl.preprocessing.scene_building import build_scenes
from tests.samples import BUILDING, GROUND, get_xyz, make_outdoor_scene

EXPECTED_VALUES_PATH = Path(__file__).with_name("feature_values.npz")
CHANNELS = [*COLORS, "intensity"]
SCAN = make_outdoor_scene(origin=(100.0, 100.0, 0.0))
# Other processors round differently, which can also change a neighborhood where two distances are almost equal.
TOLERANCE = 2e-3


def make_reference_cloud():
    """Return a cloud with one outlier and an intensity that version 2 rescales, so that the two versions differ."""
    xyz = get_xyz(SCAN)
    xyz[-1, 2] = -20
    intensity = 300.0 * SCAN["label"] + np.arange(len(SCAN)) % 400
    return Cloud(xyz, {name: SCAN[name] / 255 for name in COLORS} | {"intensity": intensity})


def summarize_features(feature_version):
    settings = DataConfig(
        grid=0.25, detail=4, channels=CHANNELS, intensity_range=(0, 1), feature_version=feature_version
    )
    (scene,) = build_scenes(open_cloud(make_reference_cloud()), settings)
    fine_indices = scene.point_to_fine_voxel[::500]
    return {
        "means": scene.fine_features.mean(axis=0, dtype=np.float64),
        "deviations": scene.fine_features.std(axis=0, dtype=np.float64),
        "fine_rows": scene.fine_features[fine_indices],
        "voxel_rows": scene.features[scene.find_parent_voxels(fine_indices)],
    }


def compute_scan_table():
    return table.compute_feature_table(
        get_xyz(SCAN), np.empty((len(SCAN), 0), np.float32), np.empty((0, 3)), DataConfig(grid=0.5, channels=[])
    )


@pytest.mark.parametrize("feature_version", [1, 2])
def test_released_features_match_stored_values(feature_version):
    with np.load(EXPECTED_VALUES_PATH) as expected:
        assert [feature.name for feature in list_features(CHANNELS, derived=True)] == expected["names"].tolist()
        for name, values in summarize_features(feature_version).items():
            np.testing.assert_allclose(values, expected[f"v{feature_version}_{name}"], rtol=1e-5, atol=TOLERANCE)


def test_table_columns_follow_schema_order(monkeypatch):
    expected = compute_scan_table()[:, ::-1]
    monkeypatch.setattr(table, "list_features", lambda *_, **__: list_features([], derived=True)[::-1])
    np.testing.assert_array_equal(compute_scan_table(), expected)


def test_table_rejects_feature_that_is_not_computed(monkeypatch):
    features = [*list_features([], derived=True), Feature("curvature")]
    monkeypatch.setattr(table, "list_features", lambda *_, **__: features)
    with pytest.raises(RuntimeError, match="curvature"):
        compute_scan_table()


def test_height_above_surface_is_independent_of_slope():
    cloud = make_outdoor_scene()
    grid = 0.5
    features = HeightFeatures(get_xyz(cloud), np.empty((0, 3)), grid)
    heights = grid * dict(features.iterate_heights(slice(None)))["above_surface_27"]
    assert np.abs(heights[cloud["label"] == GROUND]).mean() < 0.04
    roof_mask = cloud["label"] == BUILDING
    expected_roof_heights = 6 - 0.05 * cloud["x"][roof_mask]
    assert np.abs(heights[roof_mask] - expected_roof_heights).max() < 0.5
