"""Outliers, other intensity scales, missing color and other units do not change features or predictions."""

import numpy as np
import pytest

import randla_ssl
from randla_ssl.config.schema import DataConfig
from randla_ssl.formats import Cloud, open_cloud
from randla_ssl.formats.cloud import COLORS
from randla_ssl.preprocessing.outliers import find_outliers
from randla_ssl.preprocessing.scene_building import build_scenes
from tests.samples import TINY_SETTINGS, get_xyz, make_outdoor_scene

SCAN = make_outdoor_scene(origin=(100.0, 100.0, 0.0))
XYZ = get_xyz(SCAN)
LABELS = SCAN["label"].astype(np.int32)
COLOR = {name: SCAN[name] / 255 for name in COLORS}
BLACK = dict.fromkeys(COLORS, np.zeros(len(SCAN)))
INTENSITY = np.round(300.0 * LABELS + np.random.default_rng(0).uniform(1, 400, len(SCAN)))


def make_cloud(xyz=XYZ, intensity=INTENSITY, color=COLOR):
    return Cloud(xyz, color | {"intensity": intensity}, LABELS)


def make_cloud_with_outliers(outlier_xyz):
    cloud = make_cloud()[np.concatenate([np.arange(len(XYZ)), np.arange(len(outlier_xyz))])]
    cloud.xyz[len(XYZ) :] = outlier_xyz
    return cloud


def compute_features(cloud, **overrides):
    settings = DataConfig(grid=0.5, channels=["intensity"], superpoints="none", **overrides)
    (scene,) = build_scenes(open_cloud(cloud), settings)
    return scene.fine_features[scene.point_to_fine_voxel], scene.point_indices


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    settings = TINY_SETTINGS | {"train.steps": 40}
    return randla_ssl.train_weak(make_cloud(), tmp_path_factory.mktemp("run"), pretrained="none", set=settings)


@pytest.mark.parametrize(
    ("low", "high"),
    [((101, 101, -40), (119, 119, -3)), ((101, 101, 40), (119, 119, 900)), ((-9000, -9000, 0), (9000, 9000, 50))],
    ids=["low noise", "high noise", "scattered"],
)
def test_outliers_change_no_feature_of_other_points(low, high):
    noisy_cloud = make_cloud_with_outliers(np.random.default_rng(0).uniform(low, high, (20, 3)))
    expected, _ = compute_features(make_cloud())
    features, point_indices = compute_features(noisy_cloud)
    np.testing.assert_array_equal(point_indices, np.arange(len(XYZ)))
    np.testing.assert_allclose(features, expected, atol=1e-4)


@pytest.mark.slow
def test_outliers_get_no_prediction(trained_run):
    (expected,) = randla_ssl.predict(trained_run, make_cloud())
    (class_codes,) = randla_ssl.predict(trained_run, make_cloud_with_outliers([[110, 110, -20]]))
    assert class_codes.tolist() == [*expected.tolist(), -1]


def test_wires_cliffs_and_sparse_ground_under_trees_are_not_outliers():
    rng = np.random.default_rng(0)
    ground_xyz = np.column_stack([rng.uniform(0, 60, (30_000, 2)), np.zeros(30_000)])
    ground_xyz[:, 2] = 0.5 * ground_xyz[:, 1] + 10 * (ground_xyz[:, 0] > 45)
    canopy_mask = (np.abs(ground_xyz[:, :2] - 20).max(axis=1) < 5) & (rng.random(len(ground_xyz)) < 0.99)
    ground_xyz[canopy_mask, 2] += rng.uniform(8, 15, canopy_mask.sum())
    wire_xyz = np.column_stack([np.arange(0, 60, 2.0), np.full(30, 30), np.full(30, 50)])
    assert not find_outliers(np.vstack([ground_xyz, wire_xyz]), 0.5).any()


def test_feature_version_1_keeps_outliers():
    _, point_indices = compute_features(make_cloud_with_outliers([[110, 110, -20]]), feature_version=1)
    assert len(point_indices) == len(XYZ) + 1


@pytest.mark.slow
@pytest.mark.parametrize("factor", [16, 1 / 4096, 2.5])
def test_prediction_is_independent_of_intensity_scale(trained_run, factor):
    expected, class_codes = randla_ssl.predict(trained_run, [make_cloud(), make_cloud(intensity=factor * INTENSITY)])
    assert (class_codes == expected).mean() > 0.999


@pytest.mark.parametrize(("factor", "offset", "expected_factor"), [(1.3, 0, 1.3), (256, 0, 1), (1, -2048, 1)])
def test_intensity_is_rescaled_only_beyond_tolerance(factor, offset, expected_factor):
    intensity = np.linspace(1, 4000, len(XYZ))
    features, _ = compute_features(make_cloud(intensity=factor * intensity + offset), intensity_range=(0, 3800))
    expected, _ = compute_features(make_cloud(intensity=expected_factor * intensity))
    np.testing.assert_allclose(features[:, 0], expected[:, 0], atol=60)


@pytest.mark.slow
def test_color_dropout_makes_black_points_classifiable(tmp_path):
    """The classes differ in color and in intensity, and color has less noise."""
    rng = np.random.default_rng(0)
    xyz = np.column_stack([rng.uniform(0, 20, (4000, 2)), np.zeros(4000)])
    labels = (xyz[:, 0] // 4 % 2).astype(int)
    intensity = {"intensity": 5 + labels + rng.normal(0, 0.25, 4000)}
    colored_cloud = Cloud(xyz, dict.fromkeys(COLORS, 0.5 + 0.2 * labels) | intensity, labels)
    black_cloud = Cloud(xyz, dict.fromkeys(COLORS, np.zeros(4000)) | intensity, labels)
    black_cloud.channels["red"][0] = 0.5
    settings = TINY_SETTINGS | {"train.steps": 60, "data.derived": False}
    accuracies = {}
    for name, overrides in {"default": {}, "disabled": {"data.color_dropout": 0}}.items():
        run = randla_ssl.train_weak(colored_cloud, tmp_path / name, pretrained="none", set=settings | overrides)
        accuracies[name] = randla_ssl.evaluate(run, black_cloud)["oa"]
    assert accuracies["default"] > 90
    assert accuracies["disabled"] < 70


@pytest.mark.slow
def test_missing_color_is_treated_as_black(trained_run):
    expected, class_codes = randla_ssl.predict(trained_run, [make_cloud(color=BLACK), make_cloud(color={})])
    np.testing.assert_array_equal(class_codes, expected)
    assert (class_codes == LABELS).mean() > 0.9


@pytest.mark.slow
def test_millimeter_coordinates_require_units_argument(trained_run):
    millimeter_cloud = make_cloud(1000 * XYZ)
    with pytest.raises(randla_ssl.InputError, match="--units"):
        randla_ssl.evaluate(trained_run, millimeter_cloud)
    expected = randla_ssl.evaluate(trained_run, make_cloud())["miou"]
    assert randla_ssl.evaluate(trained_run, millimeter_cloud, units="mm")["miou"] == pytest.approx(expected, abs=0.5)
