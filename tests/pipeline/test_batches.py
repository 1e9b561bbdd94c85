import itertools

import numpy as np
import pytest

from randla_ssl.inference.predictor import Predictor
from randla_ssl.labels.annotations import Annotations
from randla_ssl.methods.weak.training import create_target_stream
from randla_ssl.training.plan import TrainingTask, create_plan
from randla_ssl.training.request import create_request
from tests.samples import BUILDING, GROUND, TINY_SETTINGS, TREE, make_outdoor_scene, sample_click_indices

CLOUD = make_outdoor_scene()


def create_stream(run_directory, labeled_indices, crop_size, settings=()):
    request = create_request("train-weak", CLOUD, {"set": TINY_SETTINGS | {"data.points": crop_size} | dict(settings)})
    task = TrainingTask("test", request.dataset.train, class_codes=[GROUND, TREE, BUILDING])
    plan = create_plan(request, task, run_directory)
    annotations = Annotations.create(labeled_indices, CLOUD["label"][labeled_indices])
    return create_target_stream(plan, plan.create_targets({0: annotations})), plan


def read_batches(stream, epoch):
    return list(itertools.islice(stream.iterate_epoch(epoch), 12))


@pytest.mark.slow
def test_crops_contain_a_label_and_depend_only_on_epoch_and_step(tmp_path):
    stream, _ = create_stream(tmp_path, np.sort(sample_click_indices(CLOUD, 1)), crop_size=64)
    batches = read_batches(stream, epoch=1)
    for batch, repeated_batch in zip(batches, read_batches(stream, epoch=1), strict=True):
        assert batch["labeled_mask"].numpy().any(axis=1).all()
        assert all(np.array_equal(batch[name], repeated_batch[name]) for name in batch)
    assert not np.array_equal(batches[0]["xyz_0"], read_batches(stream, epoch=2)[0]["xyz_0"])


def test_without_center_z_training_and_prediction_read_the_files_heights(tmp_path):
    settings = {"data.center_z": False, "augment.scale": 0}
    stream, plan = create_stream(tmp_path, np.arange(len(CLOUD)), crop_size=4096, settings=settings)
    (scene,) = plan.scenes
    vote = next(Predictor(plan.manifest, plan.create_network()).iterate_votes(scene, np.arange(len(scene.xyz))))
    for xyz in (next(stream.iterate_epoch(0))["xyz_0"][0].numpy(), vote.arrays["xyz"]):
        assert np.percentile(xyz[:, 2], [0, 100]) == pytest.approx(np.percentile(CLOUD["z"], [0, 100]), abs=0.2)


def test_padding_voxels_have_zero_target_weight(tmp_path):
    stream, plan = create_stream(tmp_path, np.arange(len(CLOUD)), crop_size=4096)
    voxel_count = len(plan.scenes[0].xyz)
    assert voxel_count < 4096
    total_weights = next(stream.iterate_epoch(0))["weighted_targets"].numpy().sum(axis=(1, 2))
    assert total_weights.tolist() == pytest.approx([voxel_count] * 2, abs=0.1)
