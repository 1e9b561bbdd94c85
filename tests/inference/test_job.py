"""Applying a stored run to one cloud."""

import logging
from pathlib import Path

import laspy
import numpy as np
import pytest

import randla_ssl
from randla_ssl.formats import CloudSource
from tests.inference.samples import CLOUD
from tests.samples import BUILDING, GROUND, TREE

pytestmark = pytest.mark.slow

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "stored" / "format-1"
SCAN_PATH = FORMAT_1_DIRECTORY / "scan.laz"


def test_format_1_run_relabels_clicked_classes_only_in_its_training_file(tmp_path):
    run_directory = FORMAT_1_DIRECTORY / "clicked"
    scan = laspy.read(SCAN_PATH)
    # The run was trained on clicks that give the file's class 5 the code 64.
    tree_mask = np.array(scan.classification) == TREE
    assert tree_mask.any()
    assert TREE not in randla_ssl.predict(run_directory, SCAN_PATH)[0]

    scan.user_data[0] += 1
    scan.write(tmp_path / "other.las")
    (codes,) = randla_ssl.predict(run_directory, tmp_path / "other.las")
    np.testing.assert_array_equal(codes == TREE, tree_mask)


def test_predict_hashes_its_input_only_for_format_1_click_runs(accurate_run, monkeypatch):
    monkeypatch.setattr(CloudSource, "compute_digest", lambda source: pytest.fail(f"{source.name} was hashed"))
    randla_ssl.predict(accurate_run, SCAN_PATH)
    randla_ssl.predict(FORMAT_1_DIRECTORY / "semi", SCAN_PATH)


def test_run_with_color_dropout_accepts_a_cloud_without_color(accurate_run, caplog):
    caplog.set_level(logging.INFO, "randla_ssl")
    (codes,) = randla_ssl.predict(accurate_run, CLOUD[["x", "y", "z"]])
    assert set(codes) <= {GROUND, TREE, BUILDING}
    assert caplog.text.count("color is missing") == 1
