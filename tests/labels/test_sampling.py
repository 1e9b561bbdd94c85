import numpy as np
import pytest

from randla_ssl.config.schema import WeakConfig
from randla_ssl.labels.annotations import Annotations
from randla_ssl.labels.sampling import sample_annotations
from tests.samples import GROUND, get_xyz, make_outdoor_scene, prepare_test_scenes

CLOUD = make_outdoor_scene()
GROUND_TRUTH = Annotations.create(np.arange(len(CLOUD)), CLOUD["label"].astype(np.int32))
CLASS_SIZES = np.unique_counts(GROUND_TRUTH.class_codes).counts


def sample_labels(setting, **weak_settings):
    scenes = prepare_test_scenes(CLOUD)
    return sample_annotations(GROUND_TRUTH, setting, scenes, WeakConfig(**weak_settings), np.random.default_rng(0))


@pytest.mark.parametrize(
    ("setting", "expected_counts"),
    [
        ("1pt", [1] * 3),
        ("10%", np.round(CLASS_SIZES / 10)),
        ("0.001%", [1] * 3),
        ("spt", [50] * 3),
        ("given", CLASS_SIZES),
    ],
)
def test_setting_determines_label_count_per_class(setting, expected_counts):
    annotations = sample_labels(setting)
    assert np.unique_counts(annotations.class_codes).counts.tolist() == list(expected_counts)
    np.testing.assert_array_equal(annotations.class_codes, CLOUD["label"][annotations.point_indices])


def test_spt_setting_samples_compact_patches():
    annotations = sample_labels("spt")
    ground_indices = annotations.point_indices[annotations.class_codes == GROUND]
    assert np.ptp(get_xyz(CLOUD)[ground_indices], axis=0).max() < 6


def sample_dense_plane(setting, **weak_settings):
    """Sample from 400 voxels, mostly of class 2. The first 200 hold 90 points, 10 of class 5 and one of class 6."""
    voxel_indices = np.repeat(np.arange(400), np.where(np.arange(400) < 200, 90, 3))
    positions = np.arange(len(voxel_indices))
    class_codes = np.select([voxel_indices >= 200, positions % 90 < 10, positions % 90 == 10], [2, 5, 6], 2)
    class_codes[voxel_indices == 399] = 5
    corners = np.column_stack([*np.divmod(voxel_indices, 20), np.zeros(len(positions))])
    xyz = corners + np.random.default_rng(0).uniform(0.1, 0.9, corners.shape)
    scenes = prepare_test_scenes(xyz, grid=1, channels=[], derived=False, superpoints="none", feature_version=1)
    ground_truth = Annotations.create(positions, class_codes)
    labels = sample_annotations(ground_truth, setting, scenes, WeakConfig(**weak_settings), np.random.default_rng(0))
    return {code: voxel_indices[labels.point_indices[labels.class_codes == code]] for code in (2, 5, 6)}


def test_spt_setting_labels_distinct_voxels_of_a_dense_scan():
    assert len(np.unique(sample_dense_plane("spt")[2])) == 50


def test_percentage_of_voxels_does_not_follow_the_point_density():
    voxel_indices = sample_dense_plane("50%", count_cells=True)[2]
    assert len(np.unique(voxel_indices)) == len(voxel_indices) == 200
    assert np.mean(voxel_indices < 200) == pytest.approx(0.5, abs=0.1)
    assert np.mean(sample_dense_plane("50%")[2] < 200) > 0.9


def test_a_voxel_gives_its_most_frequent_class_unless_a_class_would_be_lost():
    voxel_indices = sample_dense_plane("100%", count_cells=True)
    assert voxel_indices[5].tolist() == [399]
    assert voxel_indices[6].tolist() == list(range(200))
