import itertools

import numpy as np

from randla_ssl.labels.annotations import Annotations
from randla_ssl.pipeline.head_batches import HeadBatchStream
from randla_ssl.training.plan import TrainingTask, create_plan
from randla_ssl.training.request import create_request
from tests.samples import BUILDING, GROUND, TINY_SETTINGS, TREE, make_outdoor_scene, sample_click_indices


def test_batches_pair_each_target_with_its_own_features_and_repeat_exactly(tmp_path):
    cloud = make_outdoor_scene()
    settings = TINY_SETTINGS | {"augment.sensor": 0, "data.color_dropout": 0}
    request = create_request("train-weak", cloud, {"set": settings})
    task = TrainingTask("test", request.dataset.train, class_codes=[GROUND, TREE, BUILDING])
    plan = create_plan(request, task, tmp_path)
    labeled_indices = np.sort(sample_click_indices(cloud, 3))
    targets = plan.create_targets({0: Annotations.create(labeled_indices, cloud["label"][labeled_indices])})
    (scene,) = plan.scenes
    stream = HeadBatchStream(targets, [scene.xyz], plan.manifest.features, plan.config)

    batch, next_batch = itertools.islice(stream.iterate_epoch(1), 2)
    fine_indices = batch["fine_indices"].numpy()
    assert set(fine_indices.ravel()) == set(scene.point_to_fine_voxel[labeled_indices])
    assert np.abs(batch["backbone_features"] - scene.fine_xyz[fine_indices]).max() < plan.config.data.grid
    np.testing.assert_array_equal(batch["weighted_targets"], targets.weighted_targets[0][fine_indices])
    np.testing.assert_allclose(batch["detail"], plan.manifest.features.standardize(scene.fine_features[fine_indices]))
    np.testing.assert_array_equal(next(stream.iterate_epoch(1))["fine_indices"], fine_indices)
    assert not np.array_equal(next_batch["fine_indices"], fine_indices)
