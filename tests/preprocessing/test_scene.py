import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from randla_ssl.formats import Cloud
from tests.samples import get_xyz, make_outdoor_scene, prepare_test_scenes, replace_labels, write_las

CLOUD = make_outdoor_scene()


def test_scene_is_independent_of_labels():
    (expected,) = prepare_test_scenes(CLOUD)
    (scene,) = prepare_test_scenes(replace_labels(CLOUD, 9))
    np.testing.assert_equal(vars(scene), vars(expected))


def test_large_coordinates_keep_their_precision():
    cloud = make_outdoor_scene(origin=(770_000.0, 6_277_000.0, 0.0))
    scene = prepare_test_scenes(cloud, grid=0.032, detail=8, derived=False)[0]
    world_xyz = scene.origin + scene.fine_xyz[scene.point_to_fine_voxel]
    assert np.abs(world_xyz - get_xyz(cloud)[scene.point_indices]).max() < 1e-5


def test_color_features_are_independent_of_bit_depth(tmp_path):
    expected = prepare_test_scenes(CLOUD)[0].fine_features[:, :3].mean(axis=0)
    float_cloud = Cloud(get_xyz(CLOUD), {name: CLOUD[name] / 255 for name in ("red", "green", "blue")})
    for cloud in (float_cloud, write_las(tmp_path / "16-bit.las", CLOUD)):
        (scene,) = prepare_test_scenes(cloud)
        np.testing.assert_allclose(scene.fine_features[:, :3].mean(axis=0), expected, atol=1e-3)


@pytest.fixture(scope="module")
def scene():
    return prepare_test_scenes(CLOUD)[0]


@given(center=st.tuples(*[st.floats(-10, 30)] * 3), size=st.integers(1, 1200))
def test_find_crop_returns_nearest_voxels(scene, center, size):
    distances = np.linalg.norm(scene.xyz - center, axis=1)
    voxel_indices = scene.find_crop(np.array(center), size)
    np.testing.assert_allclose(np.sort(distances[voxel_indices]), np.sort(distances)[:size], atol=1e-4)
