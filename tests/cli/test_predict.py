"""Test `predict` and `evaluate` with a trained run."""

import json
import logging
import shutil

import laspy
import numpy as np
import pytest

import randla_ssl
from randla_ssl.formats import open_cloud
from randla_ssl.preprocessing import tile_files, tiling
from tests.cli.helpers import CLOUD, run_command, run_failing_command
from tests.samples import BUILDING, make_outdoor_scene, replace_labels, write_las

pytestmark = pytest.mark.slow

UNCLASSIFIED = 1
NOISE = 7
WATER = 9
US_SURVEY_FEET_PER_METER = 3937 / 1200


@pytest.fixture(scope="module")
def long_cloud():
    """Sixteen adjacent scenes along x."""
    return np.concatenate([make_outdoor_scene(index % 3, origin=(20.0 * index, 0, 0)) for index in range(16)])


def test_predict_changes_only_the_classification_field(run_directory, tmp_path):
    unclassified_cloud = replace_labels(CLOUD, UNCLASSIFIED)
    unclassified_cloud["label"][:5] = NOISE
    input_path = write_las(tmp_path / "scan.laz", unclassified_cloud)
    run_command("predict", run_directory, input_path, "--out", tmp_path / "out.laz")
    input_las = laspy.read(input_path)
    output_las = laspy.read(tmp_path / "out.laz")
    for name in set(input_las.point_format.dimension_names) - {"classification"}:
        np.testing.assert_array_equal(output_las[name], input_las[name])
    for name in ("scales", "offsets"):
        np.testing.assert_array_equal(getattr(output_las.header, name), getattr(input_las.header, name))
    assert output_las.header.parse_crs().to_epsg() == 2154
    assert output_las.classification[:5].tolist() == [NOISE] * 5
    assert (np.array(output_las.classification) == CLOUD["label"]).mean() > 0.95


def test_evaluate_scores_the_output_of_predict(run_directory, scan_path, capsys):
    run_command("evaluate", run_directory, scan_path, "--json")
    scores = json.loads(capsys.readouterr().out)
    (predicted_codes,) = randla_ssl.predict(run_directory, scan_path)
    assert scores["oa"] == pytest.approx(100 * (predicted_codes == CLOUD["label"]).mean())
    assert list(scores["iou"]) == ["2", "5", "6"]
    assert np.sum(scores["confusion"]) == len(CLOUD)


def test_min_confidence_unclassifies_uncertain_points_except_kept_classes(run_directory, scan_path, tmp_path):
    (unfiltered_path,) = randla_ssl.predict(run_directory, scan_path, tmp_path / "unfiltered.las", confidence=True)
    threshold = float(np.median(laspy.read(unfiltered_path).confidence))
    flags = ["--confidence", "--min-confidence", threshold, "--keep-classes", BUILDING, "--votes", 2]
    run_command("predict", run_directory, scan_path, "--out", tmp_path / "out.las", *flags)
    output_las = laspy.read(tmp_path / "out.las")
    output_codes = np.array(output_las.classification)
    uncertain_mask = np.array(output_las.confidence) < threshold
    assert uncertain_mask.any()
    np.testing.assert_array_equal(output_codes == UNCLASSIFIED, uncertain_mask)
    assert (output_codes[CLOUD["label"] == BUILDING] == BUILDING).all()


def test_prediction_is_invariant_to_length_unit(run_directory, scan_path, tmp_path):
    (expected_codes,) = randla_ssl.predict(run_directory, scan_path)
    cloud_in_feet = CLOUD.copy()
    for axis in "xyz":
        cloud_in_feet[axis] *= US_SURVEY_FEET_PER_METER
    (codes,) = randla_ssl.predict(run_directory, write_las(tmp_path / "feet.las", cloud_in_feet, "EPSG:2263"))
    assert (codes == expected_codes).mean() > 0.99


def test_nan_point_keeps_its_class_in_ply_output(run_directory, scan_path, tmp_path):
    (expected_codes,) = randla_ssl.predict(run_directory, scan_path)
    cloud = replace_labels(CLOUD, WATER)
    cloud["x"][0] = np.nan
    (output_path,) = randla_ssl.predict(run_directory, cloud, tmp_path / "out.ply", reclassify=[WATER])
    codes = open_cloud(output_path).read().labels
    assert codes[0] == WATER
    assert (codes == expected_codes).mean() > 0.99


def test_prediction_is_invariant_to_tile_size_and_point_order(run_directory, long_cloud, monkeypatch):
    (expected_codes,) = randla_ssl.predict(run_directory, long_cloud)
    permutation = np.random.default_rng(0).permutation(len(long_cloud))
    monkeypatch.setattr(tiling, "TILE_SIZE_BLOCKS", 1)
    (codes,) = randla_ssl.predict(run_directory, long_cloud[permutation])
    assert (codes == expected_codes[permutation]).mean() > 0.995


@pytest.mark.parametrize(
    ("max_point_count", "max_division", "min_agreement"), [(64_000, 1, 0.995), (1000, 1, 0.9), (64_000, 2, 0.98)]
)
def test_split_or_downsampled_tile_classifies_every_point(
    run_directory, long_cloud, monkeypatch, max_point_count, max_division, min_agreement
):
    (expected_codes,) = randla_ssl.predict(run_directory, long_cloud)
    repeated_indices = np.random.default_rng(0).permutation(3 * len(long_cloud)) % len(long_cloud)
    monkeypatch.setattr(tiling, "TILE_SIZE_BLOCKS", 1)
    monkeypatch.setattr(tiling, "MAX_TILE_POINT_COUNT", max_point_count)
    monkeypatch.setattr(tiling, "MAX_TILE_DIVISION", max_division)
    monkeypatch.setattr(tile_files, "READ_CHUNK_SIZE", 10_000)
    (codes,) = randla_ssl.predict(run_directory, long_cloud[repeated_indices])
    assert (codes == expected_codes[repeated_indices]).mean() > min_agreement


def test_directory_prediction_continues_after_failure_and_skips_finished_files(
    run_directory, scan_path, tmp_path, capsys
):
    input_directory = tmp_path / "in"
    output_directory = tmp_path / "out"
    input_directory.mkdir()
    for name in ("a.laz", "c.laz"):
        shutil.copy(scan_path, input_directory / name)
    (input_directory / "b.laz").write_bytes(scan_path.read_bytes()[:-3000])
    arguments = ["predict", run_directory, input_directory, "--out", output_directory]
    error_output = run_failing_command(capsys, *arguments)
    assert "1 of 3 files failed" in error_output
    assert "b.laz" in error_output
    assert sorted(path.name for path in output_directory.glob("*.laz")) == ["a.laz", "c.laz"]

    shutil.copy(scan_path, input_directory / "b.laz")
    run_command(*arguments)
    assert capsys.readouterr().err.count("Skipping") == 2
    assert "already exists" in run_failing_command(capsys, *arguments, "--votes", 2)


def test_predict_warns_about_different_point_density(run_directory, caplog):
    with caplog.at_level(logging.WARNING):
        randla_ssl.predict(run_directory, make_outdoor_scene(0, 40_000))
    assert "times the training data's" in caplog.text
