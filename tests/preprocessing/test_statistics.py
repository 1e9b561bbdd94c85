import numpy as np
import pytest

from randla_ssl.formats import Cloud, open_cloud
from randla_ssl.formats.cloud import COLORS
from randla_ssl.preprocessing.statistics import choose_channels, choose_grid, get_statistics
from tests.samples import get_xyz, make_outdoor_scene

SCAN = make_outdoor_scene(origin=(100.0, 100.0, 0.0))
XYZ = get_xyz(SCAN)
INTENSITY = {"intensity": np.arange(1.0, len(SCAN) + 1)}
COLORED_CLOUD = Cloud(XYZ, {name: SCAN[name] / 255 for name in COLORS} | INTENSITY)
BLACK_CLOUD = Cloud(XYZ, dict.fromkeys(COLORS, np.zeros(len(SCAN))) | INTENSITY)


def measure_clouds(*clouds):
    return [get_statistics(open_cloud(cloud)) for cloud in clouds]


def test_choose_channels_omits_color_if_one_file_is_black():
    black_scan = SCAN.copy()
    black_scan[list(COLORS)] = 0
    assert choose_channels(measure_clouds(SCAN)) == ["red", "green", "blue"]
    assert choose_channels(measure_clouds(SCAN, black_scan)) == []


def test_very_small_files_change_neither_grid_nor_channels():
    statistics = measure_clouds(COLORED_CLOUD, BLACK_CLOUD[:1], BLACK_CLOUD[:2], BLACK_CLOUD[:10])
    assert choose_grid(statistics) == choose_grid(statistics[:1])
    assert choose_channels(statistics) == ["red", "green", "blue", "intensity"]


def test_choose_grid_ignores_outliers():
    room_xyz = XYZ / 10
    outlier_xyz = np.random.default_rng(0).uniform(-9000, 9000, (150, 3))
    expected = choose_grid(measure_clouds(Cloud(room_xyz)))
    assert choose_grid(measure_clouds(Cloud(np.vstack([room_xyz, outlier_xyz])))) == pytest.approx(expected, rel=0.1)
