"""A user's own losses, pseudo-label rule and callbacks."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import randla_ssl
from randla_ssl.errors import InputError
from randla_ssl.runs.directory import RunDirectory
from randla_ssl.training.extensions import Extensions, ScenePrediction
from tests.samples import TINY_SETTINGS, have_equal_weights, make_outdoor_scene

CLOUD = make_outdoor_scene(count=1000)
SETTINGS = TINY_SETTINGS | {"network.widths": [8], "teacher.trees": 0, "train.frozen_batch_norm_fraction": 0}
RNG = np.random.default_rng(0)
LOGITS = tf.constant(RNG.normal(size=(2, 50, 3)), tf.float32)
BATCH = {
    "weighted_targets": tf.constant(
        np.eye(3)[RNG.integers(3, size=(2, 50))] * RNG.integers(3, size=(2, 50, 1)), tf.float32
    )
}
CLASS_WEIGHTS = np.array([0.5, 1, 2], np.float32)
PREDICTION = ScenePrediction(np.full((4, 3), 1 / 3), np.zeros(4, int), np.zeros(4, int), np.zeros((4, 3)), {}, 0.5)


class Interrupter(keras.callbacks.Callback):
    is_armed = False

    def on_epoch_begin(self, epoch, logs=None):
        if self.is_armed and epoch == 1:
            raise KeyboardInterrupt

    def on_epoch_end(self, epoch, logs=None):
        self.model.stop_training = epoch == 1


def penalize_embedding(batch, logits, embedding):
    return tf.reduce_mean(tf.square(embedding))


@pytest.mark.parametrize(
    "loss", [tf.nn.softmax_cross_entropy_with_logits, keras.losses.CategoricalCrossentropy(from_logits=True)]
)
def test_cross_entropy_as_a_custom_loss_equals_the_default(loss):
    expected_terms = Extensions().compute_loss_terms(BATCH, LOGITS, LOGITS, CLASS_WEIGHTS)
    terms = Extensions(loss, penalize_embedding).compute_loss_terms(BATCH, LOGITS, 2 * LOGITS, CLASS_WEIGHTS)
    np.testing.assert_allclose(terms["segmentation"], expected_terms["segmentation"], rtol=1e-5)
    np.testing.assert_allclose(terms["extra"], 4 * np.mean(LOGITS.numpy() ** 2), rtol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"loss": "focal"}, "loss: expected a function"),
        ({"loss": keras.losses.CategoricalFocalCrossentropy()}, "from_logits=True"),
        (
            {"loss": lambda targets, logits: tf.reduce_sum(logits)},
            r"loss: returned a tensor of shape \(\); expected \(2, 50\)",
        ),
        ({"extra_loss": lambda batch, logits, embedding: None}, "extra_loss: returned NoneType"),
        ({"callbacks": [print]}, "callbacks: expected a list"),
    ],
)
def test_invalid_loss_or_callback_is_rejected(arguments, expected_message):
    with pytest.raises(InputError, match=expected_message):
        Extensions(**arguments).compute_loss_terms(BATCH, LOGITS, LOGITS, 1.0)


@pytest.mark.parametrize(
    ("labels", "expected_message"),
    [
        ([0, 1], r"expected integers of shape \(4,\)"),
        ([0.0] * 4, "returned float64"),
        ([2, 5, 6, -1], "not class codes"),
    ],
)
def test_invalid_pseudo_labels_are_rejected(labels, expected_message):
    with pytest.raises(InputError, match=expected_message):
        Extensions(pseudo_label_rule=lambda prediction: labels).apply_pseudo_label_rule(PREDICTION)


def test_rule_is_rejected_by_a_method_without_pseudo_labels(tmp_path):
    with pytest.raises(InputError, match="pseudo_label_rule needs pseudo-labels"):
        randla_ssl.train_semi(CLOUD, tmp_path / "run", method="supervised", pseudo_label_rule=len)


@pytest.mark.slow
def test_run_resumes_and_stops_early_only_with_its_own_extensions(tmp_path):
    callback = Interrupter()
    options = {"pretrained": "none", "set": SETTINGS | {"train.epochs": 3}}
    extensions = {"extra_loss": penalize_embedding, "callbacks": [callback]}
    expected_run = randla_ssl.train_weak(CLOUD, tmp_path / "expected", **options, **extensions)
    callback.is_armed = True
    with pytest.raises(KeyboardInterrupt):
        randla_ssl.train_weak(CLOUD, tmp_path / "run", **options, **extensions)
    callback.is_armed = False
    for other_extensions in ({}, {"callbacks": [callback]}, {"extra_loss": penalize_embedding}):
        with pytest.raises(InputError, match="holds a run with other data or settings"):
            randla_ssl.train_weak(CLOUD, tmp_path / "run", **options, **other_extensions)
    run = randla_ssl.train_weak(CLOUD, tmp_path / "run", **options, **extensions)
    assert have_equal_weights(run, expected_run)
    assert [row["extra"] > 0 for row in RunDirectory(run).read_history()] == [True, True]
