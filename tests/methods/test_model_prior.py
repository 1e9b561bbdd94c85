import numpy as np
import pytest

from randla_ssl.methods.teacher.class_affinity import RELATED_AFFINITY, compute_class_affinity
from randla_ssl.methods.teacher.model_prior import ClassMapping, fit_class_mapping, fuse_probabilities

MODEL_NAMES = {1: "other", 2: "ground", 4: "medium vegetation", 5: "high vegetation", 6: "building"}


def test_the_mapping_follows_matches_and_labels():
    # The third model class has no user class of its own, and half the labels of user class 1 are on it.
    affinity = np.array([[1.0, 0], [0, 1], [0, 0]])
    mapping = fit_class_mapping(np.eye(3)[[0, 1, 2]], np.array([0, 1, 1]), np.ones(3), affinity)
    np.testing.assert_allclose(mapping.weights, [[4.15, 0.15], [0.15, 4.15], [0.15, 1.15]], rtol=1e-6)


def test_equal_codes_are_ignored_if_the_labels_contradict_them():
    mapping = fit_class_mapping(np.eye(2)[[1, 0]], np.array([0, 1]), np.ones(2), np.eye(2))
    np.testing.assert_allclose(mapping.weights, [[0.15, 1.15], [1.15, 0.15]], rtol=1e-6)


def test_a_contradicted_class_is_custom_and_flattens_only_the_model_class_that_it_lies_on():
    class_indices = np.repeat([0, 1, 2], 20)
    mapping = fit_class_mapping(np.eye(3)[[0, 0, 2]][class_indices], class_indices, np.ones(60), np.eye(3))
    np.testing.assert_allclose(mapping.weights[0], np.sqrt([23.1, 20.1, 0.1]) * [1, 1, 0.25], rtol=1e-6)
    np.testing.assert_allclose(mapping.weights[2], [0.1, 0.1, 23.1], rtol=1e-6)


@pytest.mark.parametrize(("labels_per_class", "exponent"), [(1, 1), (4, 0.5), (20, 0.5)])
def test_the_mapping_of_custom_classes_is_flattened_only_with_several_labels(labels_per_class, exponent):
    class_indices = np.repeat([0, 1], labels_per_class)
    weights = np.ones(len(class_indices))
    mapping = fit_class_mapping(np.eye(2)[class_indices], class_indices, weights, np.zeros((2, 2)))
    np.testing.assert_allclose(mapping.weights, (labels_per_class * np.eye(2) + 0.15) ** exponent, rtol=1e-6)


@pytest.mark.parametrize(
    ("is_matched", "labels_per_class", "is_unclassified"), [(True, 1, True), (False, 1, False), (False, 20, True)]
)
def test_a_model_class_without_a_label_is_unclassified_given_enough_evidence(
    is_matched, labels_per_class, is_unclassified
):
    class_indices = np.repeat([1, 2], labels_per_class)
    affinity = np.diag([1.0, is_matched, is_matched])
    mapping = fit_class_mapping(np.eye(3)[class_indices], class_indices, np.ones(len(class_indices)), affinity, 0)
    fused = fuse_probabilities(np.tile([0, 0.5, 0.5], (3, 1)), np.eye(3), mapping)
    assert (fused[0].argmax() == 0) == is_unclassified
    assert fused[1:].argmax(axis=1).tolist() == [1, 2]


def test_the_forests_decide_only_between_the_classes_that_a_model_class_stands_for():
    mapping = ClassMapping(np.array([[1.0, 1, 0], [0, 0, 1]]), np.ones(2), np.zeros((2, 3)), forest_exponent=1)
    fused = fuse_probabilities(np.array([[0.08, 0.18, 0.74]]), np.array([[0.9, 0.1]]), mapping)
    assert fused[0] == pytest.approx([0.3, 0.6, 0.1])


def test_classes_match_by_code_and_by_name():
    affinity = compute_class_affinity(MODEL_NAMES, [2, 64, 65, 66], {64: "Trees", 65: "ROOF", 66: "solar panel"})
    expected = [[0, 0, 0, 0], [1, 0, 0, 0], [0, RELATED_AFFINITY, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]]
    np.testing.assert_array_equal(affinity, expected)


def test_a_related_class_is_no_substitute_for_one_that_the_user_has():
    affinity = compute_class_affinity(MODEL_NAMES, [4, 5], {})
    np.testing.assert_array_equal(affinity[2:4], np.eye(2))


def test_codes_outside_the_standard_ones_mean_nothing():
    assert not compute_class_affinity({64: "ground", 65: "wall"}, [64, 65], {}).any()
