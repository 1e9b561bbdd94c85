import itertools

import numpy as np

from randla_ssl.pipeline.sampler import CoverageSampler
from tests.samples import make_outdoor_scene, prepare_test_scenes

CLOUD = make_outdoor_scene()
CROP_SIZE = 256


def sample_centers(scenes, center_count, labeled_masks=None):
    sampler = CoverageSampler(scenes, CROP_SIZE, jitter=None, labeled_masks=labeled_masks)
    return list(itertools.islice(sampler.iterate_centers(np.random.default_rng(0)), center_count))


def test_crops_cover_a_fully_labeled_scene():
    (scene,) = prepare_test_scenes(CLOUD)
    centers = sample_centers([scene], 5 * len(scene.xyz) // CROP_SIZE, [np.ones(len(scene.fine_xyz), bool)])
    covered_indices = np.unique([scene.find_crop(center, CROP_SIZE) for _, center in centers])
    assert len(covered_indices) > 0.98 * len(scene.xyz)


def test_sampler_skips_scene_with_very_few_voxels():
    scenes = [*prepare_test_scenes(CLOUD), *prepare_test_scenes(CLOUD[:5])]
    assert {scene_index for scene_index, _ in sample_centers(scenes, 50)} == {0}
