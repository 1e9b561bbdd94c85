"""What test_distribution.py runs in other processes: python replica_programs.py FUNCTION DIRECTORY"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

import randla_ssl
from randla_ssl.config.schema import WeakConfig
from randla_ssl.methods.semi.pseudo_labels import PseudoLabeler
from randla_ssl.methods.weak.training import create_weak_step
from randla_ssl.models.network import RandLANet
from randla_ssl.models.weights import get_named_weights
from randla_ssl.ops.pyramid import build_pyramid
from randla_ssl.pipeline.batches import BatchStream
from randla_ssl.training import distribution
from randla_ssl.training.loop import TrainingLoop
from randla_ssl.training.optimizer import Adam
from tests.samples import TINY_SETTINGS, make_outdoor_scene

CLOUDS = [make_outdoor_scene(seed, 2000) for seed in range(3)]


def compute_gradients(batches, initial_weights):
    with distribution.get_strategy().scope():
        network = RandLANet(3, 3, [8, 16], dropout=0)
    network.set_weights(initial_weights)
    optimizer = Adam(get_named_weights(network))
    run_step = create_weak_step(network, optimizer, 1.0, WeakConfig(propagation=0))
    freeze_batch_norm = True
    run_step(next(distribution.distribute_batches(batches)), tf.constant(0.0), freeze_batch_norm)
    # After one step, Adam's first moment is a tenth of the gradient.
    return np.concatenate([first_moment.numpy().ravel() for first_moment, _ in optimizer.moments])


def check_two_devices(directory):
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    rng = np.random.default_rng(0)
    xyz = rng.random((2, 64, 3), np.float32)
    batch = build_pyramid(xyz, rng.integers(0, 1000, (2, 64), np.int32), [4, 4])
    batch |= {"features": tf.constant(xyz), "seed": tf.zeros([2, 2], tf.int32)}
    initial_weights = RandLANet(3, 3, [8, 16], dropout=0).get_weights()
    for labeled_fractions in ([0.5, 0.1], [0.5, 0.0]):
        labeled_mask = rng.random((2, 64, 1)) < np.reshape(labeled_fractions, (2, 1, 1))
        batch["weighted_targets"] = tf.constant(np.eye(3)[rng.integers(0, 3, (2, 64))] * labeled_mask, tf.float32)
        expected = compute_gradients([batch], initial_weights)
        halves = [{name: tensor[index : index + 1] for name, tensor in batch.items()} for index in (0, 1)]
        with strategy.scope():
            actual = compute_gradients(halves, initial_weights)
        assert np.abs(expected).max() > 1e-3
        np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())
    with strategy.scope():
        run = randla_ssl.train_semi(CLOUDS, directory / "run", 0.34, set=TINY_SETTINGS, val=CLOUDS[0])
    assert run.scores["miou"] == randla_ssl.evaluate(run, CLOUDS[0])["miou"]

    crop_counts = set()
    add_spy(BatchStream, "build_batch", lambda *arguments: crop_counts.add(len(arguments[-1])))
    settings = TINY_SETTINGS | {"data.batch": 6, "network.ratios": [4], "teacher.trees": 0}
    with strategy.scope():
        randla_ssl.train_weak(CLOUDS[0], directory / "paper", "1%", pretrained="none", recipe="paper", set=settings)
    assert crop_counts == {3}


def add_spy(owner, method_name, callback):
    method = getattr(owner, method_name)

    def call_with_spy(*arguments):
        callback(*arguments)
        return method(*arguments)

    setattr(owner, method_name, call_with_spy)


def train_every_method(directory):
    rank = distribution.get_worker().rank
    records = {"weights": [], "crops": [], "refreshed": []}

    def record_step(loop, terms):
        # On its first start, the chief waits in the second epoch to be killed.
        if loop.epoch == 1 and not (directory / "stalled").exists() and rank == 0:
            (directory / "stalled").touch()
            time.sleep(600)
        records["weights"].append(float(loop.optimizer.weights[0].numpy().sum()))

    add_spy(TrainingLoop, "record_losses", record_step)
    add_spy(BatchStream, "build_batch", lambda *arguments: records["crops"].append(arguments[-1].sum()))
    add_spy(
        PseudoLabeler, "_label_scene", lambda labeler, scene_index, progress: records["refreshed"].append(scene_index)
    )
    # `check_two_devices` covers frozen batch norm, for which each worker would trace each step again.
    settings = TINY_SETTINGS | {"pretrain.epochs": 2, "train.frozen_batch_norm_fraction": 0}
    pretraining = randla_ssl.pretrain(CLOUDS, directory / "pretrain", set=settings)
    randla_ssl.train_weak(CLOUDS, directory / "weak", "1%", pretrained=pretraining, set=settings, minutes=0.05)
    randla_ssl.train_semi(CLOUDS, directory / "semi", 0.34, set=settings)
    (directory / f"worker-{rank}.json").write_text(json.dumps(records | {"crops": records["crops"][:3]}))


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
