import math

import numpy as np
import pytest
import tensorflow as tf

from randla_ssl.methods.semi import baselines, guidance
from randla_ssl.methods.semi.pseudo_labels import optimize_pseudo_labels
from randla_ssl.methods.teacher.class_prior import fit_prior_exponent
from randla_ssl.models.network import RandLANet
from randla_ssl.ops.pyramid import build_pyramid


def test_a_superpoint_needs_strictly_more_than_the_threshold():
    superpoint_ids = np.array([0] * 6 + [1] * 5 + [-1])
    predictions = np.array([2, 2, 2, 2, 2, 0, 1, 1, 1, 1, 0, 2])  # 5 of 6, then exactly 4 of 5.
    assert optimize_pseudo_labels(predictions, superpoint_ids, 0.8).tolist() == [2] * 6 + [-1] * 6
    assert optimize_pseudo_labels(predictions, np.full(12, -1), 0.8).tolist() == [-1] * 12


def test_prior_exponent_inverts_a_known_bias():
    class_frequencies = np.array([0.9, 0.1])
    scores = np.exp(np.random.default_rng(0).normal(-1.2816, 1, 20_000))  # Above 1 for a tenth of the points.
    probabilities = np.column_stack([np.ones_like(scores), scores]) / class_frequencies**0.6
    assert fit_prior_exponent(probabilities, class_frequencies) == pytest.approx(0.6)


def test_samples_come_from_the_same_superpoint():
    superpoint_ids = np.array([7, 3, 7, -1, 3, 7])
    valid_mask = np.array([1, 1, 1, 1, 1, 0], bool)
    arrays = guidance.sample_superpoint_members(superpoint_ids, valid_mask, 20, np.random.default_rng(0))
    assert arrays["group_indices"].tolist() == [0, 1, 0, 3, 1, 5]
    assert np.bincount(arrays["group_indices"], arrays["sample_weights"]) == pytest.approx([1, 1, 0, 1, 0, 1])


def test_aggregation_consistency_and_edges_on_three_points():
    # Points 0 and 1 share a superpoint, whose sample has the mean 0.25 · 0 + 0.75 · 4 = 3.
    values = tf.constant([[[0.0], [4.0], [9.0]]])
    arrays = {
        "group_indices": [0, 0, 2],
        "sample_weights": [0.25, 0.75, 1],
        "clustered_mask": [True, True, False],
        "valid_mask": [True, True, True],
        "edge_labels": [[False, True], [False, False], [True, False]],
    }
    batch = {name: tf.constant([value]) for name, value in arrays.items()}
    assert guidance.aggregate_features(values, batch).numpy().ravel().tolist() == [1.5, 3.5, 9]
    assert guidance.compute_consistency_loss(values, batch) == (9 + 1) / 2
    expected = (2 * -math.log(0.75) + 4 * -math.log(0.25)) / 6
    assert float(guidance.compute_edge_loss(tf.fill([1, 3, 2], math.log(3)), batch)) == pytest.approx(expected)


def test_a_rotated_batch_has_the_same_neighbors():
    rng = np.random.default_rng(0)
    xyz = rng.random((1, 64, 3), np.float32)
    priority = np.arange(64, dtype=np.int32)[None]
    rotation = baselines.sample_rotation(rng)[None]
    batch = build_pyramid(xyz, priority, [4, 4]) | {"features": xyz, "rotation": rotation, "seed": priority[:, :2]}
    rotated = baselines.rotate_batch(batch, has_coordinate_features=True)
    expected = build_pyramid(xyz @ rotation, priority, [4, 4]) | {"features": xyz @ rotation}
    for name, tensor in expected.items():
        np.testing.assert_allclose(rotated[name], tensor, atol=1e-6)
    assert np.abs(rotated["features"] - xyz)[..., :2].mean() > 0.1


def test_the_mean_teacher_is_an_exponential_moving_average():
    network = RandLANet(3, 2, [4])
    ema_network = RandLANet(3, 2, [4])
    expected = 0.99 * ema_network.last.kernel.numpy() + 0.01 * network.last.kernel.numpy()
    baseline = baselines.AgreementBaseline(network, ema_network, 0.99, has_coordinate_features=False)
    baseline.update_ema_weights(tf.constant(1000.0))
    np.testing.assert_allclose(ema_network.last.kernel.numpy(), expected, atol=1e-6)


def test_the_agreement_weight_ramps_up():
    weights = [baselines.compute_ramp_up(progress, 0.5) for progress in (0.5, 0.75, 1)]
    assert weights == pytest.approx([math.exp(-5), 1, 1])
