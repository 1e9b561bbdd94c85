"""Which points `evaluate` scores."""

import json

import numpy as np
import pytest

import randla_ssl
from tests.inference.samples import (
    CLICKS,
    CLOUD,
    TRUE_CODES,
    UNCLASSIFIED,
    WATER,
    WATER_MASK,
    add_outliers,
    run_command,
    write_scan,
)
from tests.samples import BUILDING, GROUND, TINY_SETTINGS, TREE

pytestmark = pytest.mark.slow


def test_evaluate_reports_unknown_classes_separately(accurate_run, tmp_path, capsys):
    water_indices = np.flatnonzero(WATER_MASK)[:27]
    codes = TRUE_CODES.copy()
    codes[water_indices] = UNCLASSIFIED
    expected = randla_ssl.evaluate(accurate_run, write_scan(tmp_path / "without_water.las", codes))
    codes[water_indices] = WATER
    scan_path = write_scan(tmp_path / "with_water.las", codes)
    run_command("evaluate", accurate_run, scan_path, "--json")
    scores = json.loads(capsys.readouterr().out)
    assert scores["miou"] == expected["miou"]
    assert scores["classes"] == [GROUND, TREE, BUILDING]
    assert scores["unknown_classes"] == {"9": 27}
    run_command("evaluate", accurate_run, scan_path)
    assert "Not scored: class 9 (27 points)" in capsys.readouterr().out


def test_outliers_are_not_scored(accurate_run):
    scores = randla_ssl.evaluate(accurate_run, add_outliers(CLOUD, [10, 2000]))
    assert np.sum(scores["confusion"]) == len(CLOUD) - 2


def test_scoring_without_a_shared_class_is_rejected(accurate_run, tmp_path):
    water_path = write_scan(tmp_path / "water.las", WATER)
    with pytest.raises(randla_ssl.InputError, match=r"water\.las: has the classes \[9\]"):
        randla_ssl.evaluate(accurate_run, water_path)
    with pytest.raises(randla_ssl.InputError, match=r"water\.las: has the classes \[9\]"):
        randla_ssl.train_weak(CLOUD, tmp_path / "run", clicks=CLICKS, val=water_path, set=TINY_SETTINGS)
