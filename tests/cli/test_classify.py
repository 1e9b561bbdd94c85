"""Test the arguments that `classify` passes on, and what it prints, with a stand-in for its function."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import randla_ssl
from tests.cli.helpers import run_command


@pytest.fixture
def classify(monkeypatch):
    result = SimpleNamespace(
        codes=np.array([2, 2, 6, 6]),
        confidence=np.array([1, 1, 0.9, 0.7]),
        shares={2: 50.0, 6: 50.0},
        names={6: "building"},
        held_out={},
        changes="",
        path="out.laz",
        run=None,
    )
    function = mock.Mock(return_value=result)
    monkeypatch.setitem(vars(randla_ssl), "classify", function)
    return function


def test_one_path_is_passed_as_itself_and_several_as_a_list(classify, capsys):
    run_command("classify", "a.laz", "--out", "out.laz")
    assert classify.call_args.kwargs["file"] == "a.laz"
    assert "No accuracy estimate" not in capsys.readouterr().out
    classify.return_value = ["out/a.laz", "out/b.laz"]
    run_command("classify", "a.laz", "b.laz", "--out", "out")
    assert classify.call_args.kwargs["file"] == ["a.laz", "b.laz"]
    assert capsys.readouterr().out == "out/a.laz\nout/b.laz\n"


def test_unclassified_points_get_no_precision(classify, capsys):
    classify.return_value.codes = np.array([2, 2, 6, 1])
    classify.return_value.shares = {1: 25.0, 2: 50.0, 6: 25.0}
    run_command("classify", "a.laz", "--out", "out.laz")
    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines()[1:4]] == ["-", "-", "90%"]


@pytest.mark.parametrize(
    ("held_out", "building_row", "summary"),
    [
        ({2: (3, 3), 6: (3, 3)}, "6 building 50.0% 80%", "No accuracy estimate"),
        ({2: (8, 10), 6: (5, 5)}, "6 building 50.0% 80%", "62 to 96% (13 of 15)"),
        ({2: (8, 10), 6: (18, 20)}, "6 building 50.0% 80% 70 to 97% (18 of 20)", "(26 of 30)"),
    ],
)
def test_recall_is_printed_only_for_enough_clicks(classify, capsys, held_out, building_row, summary):
    classify.return_value.held_out = held_out
    run_command("classify", "a.laz", "--clicks", "clicks.csv", "--out", "out.laz")
    lines = capsys.readouterr().out.splitlines()
    assert lines[2].split() == building_row.split()
    assert summary in lines[3]
