import numpy as np
import pytest

import randla_ssl
from randla_ssl.methods.weak import planning
from randla_ssl.runs.directory import RunDirectory
from randla_ssl.training.loop import TrainingLoop
from tests.samples import TINY_SETTINGS, have_equal_weights, make_outdoor_scene, replace_labels

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fast_training")]
CLOUD = make_outdoor_scene()


def train_run(output_directory, cloud=CLOUD, settings=(), **options):
    options = {"setting": "1%", "pretrained": "none", **options}
    return randla_ssl.train_weak(cloud, output_directory, set=TINY_SETTINGS | dict(settings), **options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train_run(tmp_path_factory.mktemp("weak"))


def test_propagation_changes_the_weights(run, tmp_path):
    assert not have_equal_weights(run, train_run(tmp_path, settings={"weak.propagation": 1}))


@pytest.mark.parametrize(("recipe", "tree_count"), [("default", 8), ("paper", 0)])
def test_hidden_labels_change_no_weight(tmp_path, monkeypatch, recipe, tree_count):
    settings = {"network.ratios": [4], "teacher.trees": tree_count, "train.balance": 1}
    first_run = train_run(tmp_path / "true", settings=settings, recipe=recipe, pretrained=None)
    visible = RunDirectory(first_run).read_annotations()
    wrong_labels = np.select([CLOUD["label"] == 2, CLOUD["label"] == 5], [5, 6], 2)
    wrong_labels[visible.point_indices] = visible.class_codes
    monkeypatch.setattr(planning, "sample_annotations", lambda *_: visible)
    wrong_cloud = replace_labels(CLOUD, wrong_labels)
    second_run = train_run(tmp_path / "wrong", wrong_cloud, settings, recipe=recipe, pretrained=None)
    assert have_equal_weights(first_run, second_run)


def test_validation_data_changes_no_weight(run, tmp_path):
    validated_run = train_run(tmp_path, val=make_outdoor_scene(1))
    assert have_equal_weights(run, validated_run)
    expected = randla_ssl.evaluate(validated_run, make_outdoor_scene(1))["miou"]
    assert validated_run.scores["miou"] == pytest.approx(expected)


def test_a_resumed_run_ends_with_the_same_weights(run, tmp_path, monkeypatch):
    record_losses = TrainingLoop.record_losses

    def interrupt_second_epoch(loop, terms):
        if loop.epoch == 1:
            raise KeyboardInterrupt
        record_losses(loop, terms)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingLoop, "record_losses", interrupt_second_epoch)
        train_run(tmp_path)
    with pytest.raises(randla_ssl.InputError, match="has not finished"):
        randla_ssl.predict(tmp_path, CLOUD)
    assert have_equal_weights(run, train_run(tmp_path))
    assert list((tmp_path / "logs").glob("events.*"))


def test_a_timed_run_is_repeated_by_its_config(tmp_path):
    timed_run = train_run(tmp_path / "timed", minutes=0.08)
    config_path = timed_run.path / "config.yaml"
    repeated_run = randla_ssl.train_weak(CLOUD, tmp_path / "repeated", "1%", pretrained="none", config=config_path)
    assert have_equal_weights(timed_run, repeated_run)


def test_a_non_finite_loss_stops_the_run_at_its_checkpoint(tmp_path):
    message = r"loss term 'segmentation' is nan at epoch 2, step 1 .* The checkpoint of epoch 1 is unchanged"
    with pytest.raises(randla_ssl.InputError, match=message):
        train_run(tmp_path, settings={"train.learning_rate": 1e30, "train.steps": [1, 5]})
    with np.load(tmp_path / "checkpoint.npz") as checkpoint:
        assert "adam/first_moment/last/kernel" in checkpoint
        assert all(np.isfinite(checkpoint[name]).all() for name in checkpoint if name != "history")


def test_scenes_may_be_smaller_than_a_crop_or_lack_a_class(tmp_path):
    clouds = [CLOUD, make_outdoor_scene(1)[:9], CLOUD[CLOUD["label"] != 5]]
    run = train_run(tmp_path, clouds, setting="1pt")
    assert RunDirectory(run).read_manifest().classes == [2, 5, 6]
    predictions = randla_ssl.predict(run, [CLOUD[:1], clouds[1]])
    assert all(np.isin(codes, [2, 5, 6]).all() for codes in predictions)
