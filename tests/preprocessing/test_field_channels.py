"""Fields other than the standard sensor channels as input features."""

import numpy as np
import pytest

import randla_ssl
from randla_ssl.errors import InputError
from randla_ssl.formats import Cloud
from tests.samples import TINY_SETTINGS, get_xyz, make_outdoor_scene, write_las

SCENE = make_outdoor_scene(count=1000)
COLUMNS = {"xyz": get_xyz(SCENE), "label": SCENE["label"]}


def create_model(cloud, channels):
    # At this grid, nearly every fine voxel holds one point.
    return randla_ssl.create_model(cloud, set=TINY_SETTINGS | {"data.channels": channels, "data.grid": 0.2})


def read_feature(model, cloud, name):
    return model.compute_features(cloud)[:, model.feature_names.index(name)]


def test_las_dimensions_are_read_in_any_letter_case(tmp_path):
    path = write_las(tmp_path / "scan.laz", SCENE)
    model = create_model(path, ["Deviation", "red", "green", "blue", "gps_time", "user_data"])
    assert np.mean(read_feature(model, path, "field:Deviation") == np.arange(1000)) > 0.95
    assert np.mean(read_feature(model, path, "field:gps_time") == np.arange(1000) / 2) > 0.95
    with pytest.raises(InputError, match="the dict: lacks Deviation, gps_time, user_data, which the run uses as input"):
        model.predict(COLUMNS)


def test_field_keeps_its_range_and_does_not_replace_a_shape_feature_of_its_name():
    values = 1e6 + np.arange(1000.0)
    cloud = COLUMNS | {"planarity": np.where(values > 1e6, values, np.nan)}
    model = create_model(cloud, ["planarity"])
    field_feature = read_feature(model, cloud, "field:planarity")
    assert field_feature[0] == 0
    assert np.mean(field_feature == values) > 0.95
    assert np.nanmax(read_feature(model, cloud, "planarity_2")) <= 1
    decoded_cloud = Cloud(cloud["xyz"], {"Planarity": cloud["planarity"]})
    np.testing.assert_array_equal(read_feature(model, decoded_cloud, "field:planarity"), field_feature)


@pytest.mark.parametrize(
    ("channels", "expected_message"),
    [
        (["Label"], "'label' is its label field"),
        (["ndvi"], "lacks ndvi, which the run uses as input; its fields are x, y, z, label, v, v_2"),
        (["v", "v"], "two features named field:v"),
        (["v", "v_2"], "two features named field:v_2"),
    ],
)
def test_invalid_channel_is_rejected(channels, expected_message):
    with pytest.raises(InputError, match=expected_message):
        create_model(COLUMNS | {"v": SCENE["red"], "v_2": SCENE["blue"]}, channels)
