import numpy as np
import pytest

from randla_ssl.labels.annotations import Annotations
from randla_ssl.labels.targets import Targets
from tests.samples import BUILDING, GROUND, TREE, make_outdoor_scene, prepare_test_scenes, sample_click_indices

CLASS_CODES = [GROUND, TREE, BUILDING]


@pytest.mark.parametrize("majority", [False, True])
def test_subsampling_preserves_each_label_and_adds_none(majority):
    cloud = make_outdoor_scene()
    point_indices = np.sort(sample_click_indices(cloud, 1))
    annotations = Annotations.create(point_indices, cloud["label"][point_indices])
    (scene,) = prepare_test_scenes(cloud, grid=2.0, detail=1)
    targets = Targets([scene], CLASS_CODES)
    targets.assign_labels(0, annotations, majority=majority)

    (weighted_targets,) = targets.weighted_targets
    class_indices = weighted_targets[scene.point_to_fine_voxel[point_indices]].argmax(axis=1)
    np.testing.assert_array_equal(np.take(CLASS_CODES, class_indices), annotations.class_codes)
    # Unlabeled fine voxels have zero weight, so they do not count as class index 0.
    assert weighted_targets.sum() == 3
    assert targets.compute_class_weights(1).tolist() == pytest.approx([1, 1, 1])
