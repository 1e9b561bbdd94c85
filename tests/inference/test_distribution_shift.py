"""The messages about files that differ from a run's training data."""

import logging

import numpy as np
import pytest

from randla_ssl.formats import open_cloud
from randla_ssl.formats.cloud import COLORS
from randla_ssl.inference.distribution_shift import ShiftMonitor
from randla_ssl.preprocessing.scene_building import build_scenes
from tests.inference.samples import CLOUD, create_manifest

# The approximate distance between neighboring points of `CLOUD`, in meters.
CLOUD_SPACING = 0.3


def collect_log_records(caplog, source, *, color_dropout=0.0, training_spacing=CLOUD_SPACING):
    settings = {
        "grid": 0.4,
        "channels": list(COLORS),
        "derived": False,
        "color_dropout": color_dropout,
    }
    manifest = create_manifest(list(COLORS), settings, spacing=training_spacing)
    scenes = list(build_scenes(source, manifest.config.data.model_copy(update={"superpoints": "none"})))
    caplog.clear()
    caplog.set_level(logging.INFO, "randla_ssl")
    monitor = ShiftMonitor(source, manifest)
    for scene in scenes:
        monitor.add_scene(scene)
    monitor.report_missing_color()
    return caplog.records


def blacken_points(fraction):
    cloud = CLOUD.copy()
    for color in COLORS:
        cloud[color][cloud["x"] <= np.quantile(cloud["x"], fraction)] = 0
    return cloud


@pytest.mark.parametrize(("black_fraction", "color_dropout"), [(0.03, 0.0), (0.5, 0.3)])
def test_tolerated_black_points_log_nothing(caplog, black_fraction, color_dropout):
    assert not collect_log_records(caplog, open_cloud(blacken_points(black_fraction)), color_dropout=color_dropout)


def test_run_without_color_dropout_warns_about_black_points(caplog):
    (record,) = collect_log_records(caplog, open_cloud(blacken_points(0.1)))
    assert record.levelno == logging.WARNING
    assert "10% of its points are black" in record.getMessage()


@pytest.mark.parametrize("cloud", [CLOUD[["x", "y", "z"]], blacken_points(1)], ids=["no fields", "zero fields"])
def test_run_with_color_dropout_logs_missing_color_once(caplog, cloud):
    (record,) = collect_log_records(caplog, open_cloud(cloud), color_dropout=0.3)
    assert record.levelno == logging.INFO
    assert "color is missing (red, green, blue)" in record.getMessage()


@pytest.mark.parametrize("units", [None, "m"])
def test_density_warning_mentions_the_units_flag_only_if_the_unit_is_unknown(caplog, units):
    (record,) = collect_log_records(caplog, open_cloud(CLOUD, units=units), training_spacing=0.03)
    assert "its density is" in record.getMessage()
    assert ("--units" in record.getMessage()) == (units is None)
