"""The scalars that a run writes for TensorBoard."""

from collections import defaultdict

import pytest
import tensorflow as tf

import randla_ssl
from randla_ssl.training import segmentation
from tests.samples import TINY_SETTINGS, make_outdoor_scene


def read_scalars(log_directory):
    """Return the `(step, value)` pairs of each tag."""
    scalars = defaultdict(list)
    for path in sorted(log_directory.iterdir()):
        for event in tf.compat.v1.train.summary_iterator(str(path)):
            for value in event.summary.value:
                scalars[value.tag].append((event.step, tf.make_ndarray(value.tensor).item()))
    return scalars


@pytest.mark.slow
def test_tensorboard_has_each_class_and_the_last_epoch_once(tmp_path, monkeypatch):
    monkeypatch.setattr(segmentation, "MAX_VALIDATION_FRACTION", 1000)
    cloud = make_outdoor_scene(count=1000)
    settings = TINY_SETTINGS | {"network.widths": [8], "teacher.trees": 0, "train.frozen_batch_norm_fraction": 0}
    for _ in range(2):
        run = randla_ssl.train_weak(cloud, tmp_path / "run", pretrained="none", val=cloud, set=settings)
    scalars = read_scalars(run.path / "logs")
    expected_scores = {"val_miou": run.scores["miou"]}
    expected_scores |= {f"val_iou/{code}": iou for code, iou in run.scores["iou"].items()}
    for tag, expected_score in expected_scores.items():
        steps, values = zip(*sorted(scalars[tag]), strict=True)
        assert steps == (3, 6)
        assert values[-1] == pytest.approx(expected_score)
