"""The path from predictions to an output file."""

import logging

import laspy
import numpy as np
import pytest

import randla_ssl
from tests.datasets.layouts import write_semantic3d
from tests.inference.samples import CLOUD, UNCLASSIFIED, add_outliers, read_codes, write_scan
from tests.samples import BUILDING, GROUND, TREE, replace_labels, write_las

pytestmark = pytest.mark.slow

LOW_NOISE = 7
OUTLIER_INDICES = [10, 2000]
OUTLIER_MESSAGE = "outliers get no prediction and keep their class"


def test_predict_returns_the_same_confidence_that_it_writes(accurate_run, tmp_path):
    scan_path = write_scan(tmp_path / "scan.las", UNCLASSIFIED)
    [(codes, confidence)] = randla_ssl.predict(accurate_run, scan_path, confidence=True)
    (output_path,) = randla_ssl.predict(accurate_run, scan_path, tmp_path / "out.las", confidence=True)
    output = laspy.read(output_path)
    np.testing.assert_array_equal(codes, output.classification)
    np.testing.assert_array_equal(confidence, output.confidence)


def test_outliers_keep_their_class_and_are_counted_apart_from_noise(accurate_run, tmp_path, caplog):
    caplog.set_level(logging.INFO, "randla_ssl")
    input_codes = np.full(len(CLOUD), UNCLASSIFIED)
    input_codes[:3] = LOW_NOISE
    randla_ssl.predict(accurate_run, write_scan(tmp_path / "clean.las", input_codes))
    assert OUTLIER_MESSAGE not in caplog.text

    scan_path = write_las(tmp_path / "scan.las", add_outliers(replace_labels(CLOUD, input_codes), OUTLIER_INDICES))
    (output_path,) = randla_ssl.predict(accurate_run, scan_path, tmp_path / "out.las")
    assert np.flatnonzero(read_codes(output_path) == UNCLASSIFIED).tolist() == OUTLIER_INDICES
    assert f"{OUTLIER_MESSAGE}: 2." in caplog.text


def test_outliers_are_counted_in_a_cloud_without_a_label_field(accurate_run, caplog):
    caplog.set_level(logging.INFO, "randla_ssl")
    cloud = add_outliers(CLOUD, OUTLIER_INDICES)
    cloud["x"][0] = np.nan
    (codes,) = randla_ssl.predict(accurate_run, cloud[["x", "y", "z", "red", "green", "blue"]])
    assert np.flatnonzero(codes == -1).tolist() == [0, *OUTLIER_INDICES]
    assert f"{OUTLIER_MESSAGE}: 2." in caplog.text


def test_submission_has_a_line_for_each_outlier(accurate_run, tmp_path):
    benchmark_directory = write_semantic3d(tmp_path / "semantic3d")
    cloud = add_outliers(CLOUD, OUTLIER_INDICES)
    intensity = np.zeros(len(cloud))
    table = np.column_stack(
        [cloud["x"], cloud["y"], cloud["z"], intensity, cloud["red"], cloud["green"], cloud["blue"]]
    )
    for station_path in benchmark_directory.glob("*-reduced.txt"):
        np.savetxt(station_path, table, "%.3f %.3f %.3f %d %d %d %d")
    (submission_path,) = randla_ssl.predict(accurate_run, benchmark_directory, tmp_path / "out", split="reduced-8")
    codes = np.loadtxt(submission_path, int)
    assert len(codes) == len(cloud)
    assert np.flatnonzero(~np.isin(codes, [GROUND, TREE, BUILDING])).tolist() == OUTLIER_INDICES
    assert codes[OUTLIER_INDICES].tolist() == [0, 0]
