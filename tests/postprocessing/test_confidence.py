"""Test `compare` without a reference."""

import numpy as np
import pytest

from randla_ssl import InputError, compare
from tests.cli.helpers import run_command, run_failing_command
from tests.postprocessing.samples import ORIGIN, write_points

XYZ = ORIGIN + np.arange(15).reshape(5, 3)


def test_tiles_are_ranked_by_low_confidence(tmp_path, capsys):
    write_points(tmp_path / "a.las", XYZ, [2, 2, 6, 6, 6], confidence=[1, 1, 0.9, 0.6, 0])
    write_points(tmp_path / "b.las", XYZ, [2, 1, 6, 6, 7], confidence=[1, 0.3, 0.5, 0.8, 0.1])
    summary = compare(tmp_path)
    assert [(file["file"][-5:], file["flagged_percent"]) for file in summary["files"]] == [("b.las", 50), ("a.las", 25)]
    assert summary["mean_confidence"] == {1: None, 2: None, 6: pytest.approx(70)}
    assert compare(tmp_path, classes=[6])["points"] == {6: 4}
    run_command("compare", tmp_path)
    assert ["6", "building", "4", "70%"] in map(str.split, capsys.readouterr().out.splitlines())


def test_missing_or_invalid_confidence_is_refused(tmp_path, capsys):
    path = write_points(tmp_path / "a.las", XYZ, 2)
    assert "a.las: has no confidence field" in run_failing_command(capsys, "compare", path)
    with pytest.raises(InputError, match="holds 95, but a confidence must be between 0 and 1"):
        compare(write_points(path, XYZ, 2, Confidence=[95] * 5))
