import math

import numpy as np
import pytest
import tensorflow as tf

from randla_ssl.config.schema import WeakConfig
from randla_ssl.methods.weak.propagation import (
    Prototypes,
    compute_propagation_loss,
    compute_propagation_weight,
    compute_soft_labels,
)

EMBEDDING = tf.constant([[-1.0], [1.0], [2.0], [0.0], [1.5]])
LABEL_TARGETS = tf.constant([[1.0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 0], [0, 0, 0]])
PAPER_SETTINGS = WeakConfig(sigma=1, temperature=1)


@pytest.mark.parametrize(("decay", "expected_mean"), [(0, 10), (0.9, 1)])
def test_a_class_that_the_batch_lacks_keeps_its_prototype_until_the_reset(decay, expected_mean):
    prototypes = Prototypes(1, 3, decay)
    means, present_mask = prototypes.update_state(EMBEDDING, LABEL_TARGETS)
    assert means.numpy()[:2, 0].tolist() == [0, 2]
    assert present_mask.numpy().tolist() == [True, True, False]
    first_class_batch = (tf.constant([[10.0]]), tf.constant([[1.0, 0, 0]]))
    means, present_mask = prototypes.update_state(*first_class_batch)
    assert means.numpy()[:2, 0] == pytest.approx([expected_mean, 2])
    assert present_mask.numpy().tolist() == [True, True, False]
    prototypes.reset_state()
    means, present_mask = prototypes.update_state(*first_class_batch)
    assert means[0, 0] == 10
    assert present_mask.numpy().tolist() == [True, False, False]


def test_a_point_far_from_every_prototype_gets_only_the_nearest_class():
    prototypes = tf.constant([[0.0], [2.0], [99.0]])
    present_mask = tf.constant([True, True, False])
    soft_labels = compute_soft_labels(tf.constant([[100.0]]), prototypes, present_mask, PAPER_SETTINGS)
    assert soft_labels.numpy().ravel().tolist() == [0, 0.5, 0]


def compute_loss(weighted_targets, labeled_mask, settings):
    batch = {
        "weighted_targets": tf.constant([weighted_targets], tf.float32),
        "labeled_mask": tf.constant([labeled_mask]),
        "valid_mask": tf.ones([1, len(labeled_mask)], tf.bool),
    }
    embedding = tf.range(len(labeled_mask), dtype=tf.float32)[None, :, None]
    return float(compute_propagation_loss(embedding, embedding * [0, 0], batch, Prototypes(1, 2, 0), settings))


def test_a_propagated_label_weighs_no_more_than_one_of_the_teachers():
    labeled_mask = [True] + [False] * 50
    settings = WeakConfig(top=5)
    assert compute_loss([[10, 0]] + [[0, 0]] * 50, labeled_mask, settings) == pytest.approx(math.log(2))
    assert compute_loss([[10, 0]] + [[0.5, 0.5]] * 50, labeled_mask, settings) == pytest.approx(math.log(2) * 5 / 50)


@pytest.mark.parametrize("is_labeled", [False, True])
def test_loss_is_zero_if_no_point_or_every_point_is_labeled(is_labeled):
    assert compute_loss(np.eye(2) * is_labeled, [is_labeled] * 2, WeakConfig()) == 0


def test_weight_follows_the_papers_schedule():
    weights = [compute_propagation_weight(epoch / 80, WeakConfig(propagation=1)) for epoch in (29, 30, 80)]
    assert weights == pytest.approx([0, math.exp(30 / 80 - 1), 1])
