"""The teacher's soft labels, and its estimates from out-of-bag probabilities."""

import numpy as np
import pytest

from randla_ssl.config.schema import TeacherConfig
from randla_ssl.labels.annotations import Annotations
from randla_ssl.labels.targets import Targets
from randla_ssl.methods.teacher.forests import Teacher
from randla_ssl.methods.teacher.out_of_bag import estimate_sampling_uniformity, fit_mixture_weight
from tests.samples import BUILDING, GROUND, TREE, make_outdoor_scene, prepare_test_scenes, sample_click_indices


@pytest.mark.slow
def test_teacher_labels_every_fine_voxel_and_downweights_a_mislabeled_click():
    cloud = make_outdoor_scene(origin=(770_000.0, 6_277_000.0, 100.0))
    click_indices = np.sort(sample_click_indices(cloud, 10))
    click_codes = cloud["label"][click_indices].astype(np.int32)
    mislabeled_index = np.flatnonzero(click_codes == GROUND)[0]
    click_codes[mislabeled_index] = BUILDING
    targets = Targets(prepare_test_scenes(cloud), [GROUND, TREE, BUILDING])
    targets.assign_labels(0, Annotations.create(click_indices, click_codes))
    teacher = Teacher(targets, TeacherConfig(trees=30), seed=0, use_position=True)
    teacher.assign_soft_labels()

    point_to_fine_voxel = targets.scenes[0].point_to_fine_voxel
    downweighted_indices = teacher.labels.fine_indices[teacher.label_weights < 0.5]
    assert downweighted_indices.tolist() == [point_to_fine_voxel[click_indices[mislabeled_index]]]
    weighted_targets = targets.weighted_targets[0]
    np.testing.assert_allclose(weighted_targets[~targets.labeled_masks[0]].sum(axis=1), 1, atol=0.01)
    fine_codes = np.take(targets.class_codes, weighted_targets.argmax(axis=1))
    assert (fine_codes[point_to_fine_voxel] == cloud["label"]).mean() > 0.98


def test_mixture_weight_approaches_the_better_forest_as_the_label_count_grows():
    class_indices = np.arange(950) % 2
    correct = np.eye(2)[class_indices]
    uniform = np.full((950, 2), 0.5)
    assert fit_mixture_weight(uniform, correct, class_indices) == pytest.approx(0.975)
    assert fit_mixture_weight(correct[:50], uniform[:50], class_indices[:50]) == pytest.approx(0.25)


def test_sampling_uniformity_distinguishes_boundary_clicks_from_random_clicks():
    first_class_probabilities = np.random.default_rng(0).random(2000)
    probabilities = np.column_stack([first_class_probabilities, 1 - first_class_probabilities])
    boundary_mask = np.abs(first_class_probabilities - 0.5) < 0.15
    assert estimate_sampling_uniformity(probabilities[:60], probabilities) == 1
    assert estimate_sampling_uniformity(probabilities[boundary_mask][:60], probabilities) == 0
    one_hot = np.eye(2)[np.arange(60) % 2]
    assert estimate_sampling_uniformity(one_hot, one_hot) == 1
