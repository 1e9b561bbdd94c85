import numpy as np
import pytest

from randla_ssl.active_learning.candidates import ScenePrediction
from randla_ssl.active_learning.selection import select_candidates
from tests.samples import BUILDING, GROUND, make_outdoor_scene, prepare_test_scenes


def select_point_indices(cloud, uncertain_points, count, queried_indices=()):
    """Select points for a model that predicts the ground truth with probability 1, except at `uncertain_points`."""
    (scene,) = prepare_test_scenes(cloud)
    class_indices = np.unique_inverse(cloud["label"]).inverse_indices
    point_probabilities = np.eye(3)[class_indices]
    point_probabilities[uncertain_points] = [0.34, 0.33, 0.33]
    probabilities = np.zeros((len(scene.fine_xyz), 3), np.float32)
    # A scene omits the points that preprocessing removes as outliers.
    probabilities[scene.point_to_fine_voxel] = point_probabilities[scene.point_indices]
    queried_fine_indices = scene.point_to_fine_voxel[np.isin(scene.point_indices, queried_indices)]
    prediction = ScenePrediction(0, scene, probabilities, queried_fine_indices)
    return select_candidates([prediction], len(cloud), count, np.random.default_rng(0)).point_indices


def create_uncertain_mask(cloud):
    return (cloud["label"] == BUILDING) | ((cloud["label"] == GROUND) & (cloud["x"] > 15))


def test_selection_covers_each_uncertain_region():
    cloud = make_outdoor_scene()
    uncertain_mask = create_uncertain_mask(cloud)
    point_indices = select_point_indices(cloud, uncertain_mask, count=2)
    assert uncertain_mask[point_indices].all()
    assert sorted(cloud["label"][point_indices]) == [GROUND, BUILDING]


@pytest.mark.parametrize(("clicked_code", "expected_code"), [(BUILDING, GROUND), (GROUND, BUILDING)])
def test_selection_skips_regions_with_clicks(clicked_code, expected_code):
    cloud = make_outdoor_scene()
    uncertain_mask = create_uncertain_mask(cloud)
    queried_indices = np.flatnonzero(uncertain_mask & (cloud["label"] == clicked_code))[:20]
    (point_index,) = select_point_indices(cloud, uncertain_mask, count=1, queried_indices=queried_indices)
    assert cloud["label"][point_index] == expected_code


def test_selection_skips_uncertain_outliers():
    cloud = make_outdoor_scene()
    outlier_indices = np.arange(12)
    cloud["z"][outlier_indices] = 15 + 4 * outlier_indices
    assert select_point_indices(cloud, outlier_indices, count=5).min() >= len(outlier_indices)


def test_count_above_the_unqueried_count_returns_each_unqueried_point_once():
    cloud = make_outdoor_scene(count=60)
    all_indices = np.arange(60)
    point_indices = select_point_indices(cloud, all_indices, count=100, queried_indices=range(50))
    assert sorted(point_indices) == list(range(50, 60))
    assert len(select_point_indices(cloud, all_indices, count=5, queried_indices=all_indices)) == 0
