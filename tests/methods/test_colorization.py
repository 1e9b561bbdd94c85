import numpy as np
import pytest
import tensorflow as tf

import randla_ssl
from randla_ssl.methods.colorization.color_space import convert_lab_to_rgb, convert_rgb_to_lab
from randla_ssl.methods.colorization.pretext import PretextTask, compute_colorization_losses
from randla_ssl.preprocessing.features.standardization import FeatureStatistics
from randla_ssl.runs.directory import RunDirectory
from tests.samples import TINY_SETTINGS, make_outdoor_scene, read_weights

CLOUD = make_outdoor_scene()


def test_lab_matches_reference_colors():
    rgb = np.array([[1, 1, 1], [1, 0, 0], [0, 0, 1], [0.02, 0.02, 0.02]], np.float32)
    expected = [[100, 0, 0], [53.24, 80.09, 67.20], [32.30, 79.19, -107.86], [1.40, 0, 0]]
    np.testing.assert_allclose(convert_rgb_to_lab(rgb), expected, atol=0.02)
    np.testing.assert_allclose(convert_lab_to_rgb(convert_rgb_to_lab(rgb)), rgb, atol=1e-3)


def test_losses_on_two_points():
    # The targets 1 and 3 have mean 2 and standard deviation 1.
    target = tf.constant([[[1.0], [3.0]]])
    neighbors = tf.constant([[[0, 1], [1, 0]]])
    terms = compute_colorization_losses(tf.zeros([1, 2, 3]), target, neighbors, tf.constant([[True, False]]))
    assert (float(terms["color"]), float(terms["local"])) == pytest.approx((1, 1.5), abs=1e-4)


def test_pretext_masks_the_features_that_reveal_the_target():
    names = ["red", "green", "blue", "red_2", "flatness_1"]
    pretext = PretextTask(FeatureStatistics(names=names, mean=[0.5] * 5, deviation=[1] * 5))
    rgb = convert_lab_to_rgb(np.array([[50, 30, 10], [50, -30, 10]], np.float32))
    masked_features, target = pretext.split_features(np.column_stack([rgb, [0.1, 0.9], [7, 7]]).astype(np.float32))
    np.testing.assert_allclose(masked_features, [[0.5, 0.5, 0.5, 0.5, 7]] * 2, atol=1e-3)
    np.testing.assert_allclose(target, [[30, 10], [-30, 10]], atol=0.01)


@pytest.mark.slow
def test_training_reduces_both_loss_terms(tmp_path):
    settings = TINY_SETTINGS | {"pretrain.epochs": 3, "pretrain.steps": 25, "pretrain.learning_rate": 0.05}
    first_epoch, *_, last_epoch = RunDirectory(randla_ssl.pretrain(CLOUD, tmp_path, set=settings)).read_history()
    assert last_epoch["color"] < 0.8 * first_epoch["color"]
    assert last_epoch["local"] < 0.8 * first_epoch["local"]


@pytest.mark.slow
def test_only_the_encoder_is_transferred(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = TINY_SETTINGS | {"network.widths": [8, 16], "train.learning_rate": 1e-12}
    pretraining = randla_ssl.pretrain(CLOUD, set=settings)
    assert (pretraining.path / "colorization.png").stat().st_size > 10_000
    # A pretraining run in the default directory is reused.
    run = randla_ssl.train_weak(CLOUD, setting="1pt", set=settings)
    assert not (run.path / "pretrain").exists()
    before = read_weights(pretraining)
    after = read_weights(run)
    kernel_names = [name for name in after if name.endswith("kernel") and "backbone" in name]
    copied_layers = {name.split("/")[1] for name in kernel_names if np.allclose(before[name], after[name], atol=1e-7)}
    assert copied_layers == {"stem", "block_0", "block_1"}

    other_sizes = TINY_SETTINGS | {"network.widths": [12], "network.stem": 6}
    with pytest.raises(randla_ssl.InputError, match="nothing would transfer"):
        randla_ssl.train_weak(CLOUD, tmp_path / "other", "1%", pretrained=pretraining, set=other_sizes)


@pytest.mark.slow
def test_pretraining_is_skipped_without_color_or_intensity(tmp_path):
    cloud = CLOUD[["x", "y", "z", "label"]]
    assert not (randla_ssl.train_weak(cloud, tmp_path / "run", "1%", set=TINY_SETTINGS).path / "pretrain").exists()
    with pytest.raises(randla_ssl.InputError, match="neither color nor intensity"):
        randla_ssl.pretrain(cloud, tmp_path / "pretrain", set=TINY_SETTINGS)
