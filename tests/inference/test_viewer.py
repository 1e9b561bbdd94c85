"""Test the conversion of a prediction to an Open3D point cloud."""

import numpy as np
import pytest

import randla_ssl
from randla_ssl.formats import open_cloud
from randla_ssl.inference.viewer import create_colored_cloud
from tests.samples import make_outdoor_scene


@pytest.mark.slow
def test_colored_cloud_is_centered_and_has_one_color_per_class():
    pytest.importorskip("open3d", exc_type=ImportError)
    cloud = make_outdoor_scene(1, origin=(770_000.0, 6_277_000.0, 100.0))
    colored_cloud = create_colored_cloud(open_cloud(cloud), cloud["label"].astype(np.int32), [2, 5, 6])
    assert len(np.unique(np.asarray(colored_cloud.colors), axis=0)) == 3
    assert np.abs(colored_cloud.points).max() < 30
    assert randla_ssl.info(colored_cloud)["points"] == len(cloud)
