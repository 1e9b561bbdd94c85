"""Snapping clicks to the points of a file, and choosing codes for their class names."""

from randla_ssl.formats import open_cloud
from randla_ssl.labels.clicks import snap_clicks
from tests.samples import get_xyz, make_outdoor_scene, sample_click_indices, write_clicks_table, write_las

LOW_NOISE = 7
CLOUD = make_outdoor_scene(origin=(770_000.0, 6_277_000.0, 100.0))
CLICK_INDICES = sample_click_indices(CLOUD)
CLICK_XYZ = get_xyz(CLOUD)[CLICK_INDICES]


def test_clicks_snap_to_the_nearest_point_and_codes_fit_the_point_format(tmp_path):
    source = open_cloud(write_las(tmp_path / "legacy.las", CLOUD, point_format=3))
    labels = ["Low_Vegetation", "car", "23", "Car"]
    clicks_path = write_clicks_table(tmp_path / "clicks.csv", CLICK_XYZ[:4] + 0.002, labels)
    (annotations,), _ = snap_clicks(clicks_path, [source], None)
    codes_by_point = dict(zip(annotations.point_indices, annotations.class_codes, strict=True))
    assert codes_by_point == dict(zip(CLICK_INDICES[:4], [3, 24, 23, 24], strict=True))


def test_click_on_noise_is_skipped_and_reserved_codes_are_not_assigned(tmp_path, caplog):
    noisy_cloud = CLOUD.copy()
    noisy_cloud["label"][CLICK_INDICES[0]] = LOW_NOISE
    source = open_cloud(write_las(tmp_path / "scan.las", noisy_cloud))
    clicks_path = write_clicks_table(tmp_path / "clicks.csv", CLICK_XYZ[:3], ["noise", "car", "ground"])
    reserved_codes = [64]
    (annotations,), _ = snap_clicks(clicks_path, [source], None, reserved_codes)
    assert sorted(annotations.class_codes) == [2, 65]
    assert "skipped line 2" in caplog.text
