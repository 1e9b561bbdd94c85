"""The tables. Each run costs seconds of tracing, so one test trains and the others use a stub."""

import csv
import json
from types import SimpleNamespace

import numpy as np
import pytest

import randla_ssl
from randla_ssl.cli import main
from randla_ssl.commands.reproduce import COMMANDS
from randla_ssl.config.loading import build_config
from randla_ssl.config.schema import PretrainConfig, TrainConfig
from randla_ssl.datasets import dataset as datasets
from randla_ssl.errors import InputError
from randla_ssl.filesystem import compute_fingerprint
from randla_ssl.inference.metrics import compute_scores
from randla_ssl.reproduction.folds import aggregate_fold_scores
from randla_ssl.reproduction.tables import TABLES
from randla_ssl.reproduction.timing import Timing
from randla_ssl.training.results import RunResult
from tests.datasets.layouts import TINY_SETTINGS, sample_corner_scene, write_s3dis, write_scannet

pytestmark = pytest.mark.usefixtures("fast_training")
SCHEDULE = {"epochs": 80, "steps": 500, "decay": 0.95}


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """The training calls that the tables make, on a machine that takes a tenth of a second for a step."""
    recorded_calls = []

    def create_stub(command):
        def train_stub(dataset, out, **arguments):
            presets = ["paper", "paper-semi"] if command == "train-semi" else ["paper"]
            assert arguments["recipe"] == "paper"
            arguments["set"] = build_config(presets, arguments["set"]).flatten()
            recorded_calls.append(SimpleNamespace(command=command, dataset=dataset, **arguments))
            run = tmp_path / compute_fingerprint(len(recorded_calls))
            run.mkdir()
            (run / "weights.npz").touch()
            return RunResult(run, compute_scores(np.array([[len(recorded_calls), 1], [1, 1]]), [1, 2]))

        return train_stub

    for command in list(COMMANDS):
        monkeypatch.setitem(COMMANDS, command, create_stub(command))
    costs = {
        "measurement_seconds": 30,
        "startup_seconds": 5,
        "step_seconds": 0.1,
        "scoring_seconds": 2,
        "refresh_seconds": 4,
    }
    timing = Timing(**costs, train=TrainConfig(**SCHEDULE), pretrain=PretrainConfig(**SCHEDULE))
    monkeypatch.setattr(Timing, "_measure_durations", lambda *_: timing)
    return recorded_calls


@pytest.mark.slow
def test_every_table_runs_end_to_end_on_generated_rooms(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(datasets, "TRAINING_ROOM_COUNT", 2)
    monkeypatch.setattr(datasets, "VALIDATION_ROOM_COUNT", 1)
    # With the unlabeled batch from the first epoch, each semi-supervised run traces its step once.
    settings = [f"{key}={value}" for key, value in (TINY_SETTINGS | {"semi.start": 0}).items()]
    selections = {"weak-ablation": "1%", "weak": "1%", "six-fold": "all", "semi": "10%", "semi-ablation": "10%"}
    rows = {}
    for name, only in (selections | {"t-plo": "0.80 10%"}).items():
        main(["reproduce", name, "--only", *only.split(), "--out", "tables", "--set", *settings])
        rows[name] = list(csv.DictReader((tmp_path / f"tables/{name}.csv").read_text().splitlines()))
        output = capsys.readouterr().out
        for row in rows[name]:
            scores = [json.loads((tmp_path / run / "scores.json").read_text()) for run in row["runs"].split()]
            assert row["measured_miou"] == f"{aggregate_fold_scores(scores)['miou']:.2f}"
            assert f"| {row['measured_miou']} | {row['published_miou']} |" in output
        assert "cannot be compared" in output
    assert [row["published_miou"] for row in rows["weak-ablation"]] == ["58.60", "60.10", "61.80"]
    assert rows["weak"][0]["runs"] == rows["weak-ablation"][2]["runs"]
    assert rows["semi"][4]["runs"] == rows["semi-ablation"][5]["runs"] == rows["t-plo"][0]["runs"]
    assert [len(list(tmp_path.glob(f"runs/{name}-*"))) for name in ("pretrain", "weak", "semi")] == [1, 3 + 3, 5 + 4]


def test_an_estimate_trains_nothing_and_shows_what_is_finished(tmp_path, calls):
    root = write_s3dis(tmp_path / "s3dis")
    (cell,) = randla_ssl.reproduce("weak", root, only=["1%"]).cells
    report = randla_ssl.reproduce("weak-ablation", root, only=["1%"], estimate=True)
    assert ([other.miou for other in report.cells], len(calls), report.files) == ([None, None, cell.miou], 2, [])
    assert "2 of 4 runs are left: about 2:13:34." in report.notes
    assert "The data set is incomplete" in report.format_markdown()


def test_tables_share_their_runs(tmp_path, calls):
    root = write_s3dis(tmp_path / "s3dis", range(1, 7), ["office_1"])
    counts = {}
    for name in [*TABLES, *TABLES]:
        before = len(calls)
        report = randla_ssl.reproduce(name, root)
        counts.setdefault(name, []).append(len(calls) - before)
        assert all(cell.miou and cell.published_miou for cell in report.cells)
        assert "scaled down" not in report.format_markdown()
    assert [first for first, _ in counts.values()] == [6 + 1, 8, 15 + 5, 10, 8, 8]
    assert not any(again for _, again in counts.values())
    for call in calls:
        assert (len(call.dataset.train), len(call.dataset.val), call.set["data.points"]) == (5, 1, 40_960)
        assert call.dataset.val[0] not in call.dataset.train


def test_the_ablation_adds_one_component_with_each_row(tmp_path, calls):
    randla_ssl.reproduce("semi-ablation", write_s3dis(tmp_path), only=["20%"])
    parts = ("aggregate", "pseudo_labels", "optimize", "edges", "consistency")
    assert [[call.set[f"semi.{part}"] for part in parts] for call in calls[1:]] == np.tri(5).tolist()
    assert [(call.method, call.ratio) for call in calls] == [("supervised", 0.2), *[("superpoint", 0.2)] * 5]


def test_minutes_gives_all_runs_one_reported_schedule(tmp_path, calls):
    root = write_s3dis(tmp_path / "s3dis")
    report = randla_ssl.reproduce("weak-ablation", root, minutes=20)
    (steps,) = {call.set["train.epochs"] * call.set["train.steps"] for call in calls if call.command == "train-weak"}
    assert 18 * 60 < 30 + 13 * (7 + 0.1 * steps) <= 20 * 60
    assert all("**scaled down** by `--minutes 20` from 40,000" in path.read_text() for path in report.files)
    randla_ssl.reproduce("weak", root, minutes=20)
    assert len(calls) == 13 + 2


def test_a_deleted_run_is_trained_again(tmp_path, calls):
    root = write_s3dis(tmp_path / "s3dis")
    (randla_ssl.reproduce("t-plo", root).cells[3].runs[0] / "weights.npz").unlink()
    randla_ssl.reproduce("t-plo", root)
    assert [(call.set["semi.threshold"], call.ratio) for call in calls[10:]] == [(0.75, 0.2)]


def test_the_encoder_can_come_from_another_data_set(tmp_path, calls):
    scannet = write_scannet(tmp_path / "scannet")
    report = randla_ssl.reproduce("six-fold", write_s3dis(tmp_path / "s3dis"), pretrain_data=scannet, only=["1%"])
    assert [(call.command, len(call.dataset.train)) for call in calls] == [("pretrain", 3), *[("train-weak", 2)] * 2]
    assert calls[1].pretrained == calls[2].pretrained != "none"
    assert "pretrained on ScanNet;" in report.format_markdown()


def test_other_data_is_split_into_folds_and_not_compared(calls):
    clouds = [np.column_stack(sample_corner_scene(seed)) for seed in range(8)]
    report = randla_ssl.reproduce("six-fold", clouds, only=["all"])
    assert [(len(call.dataset.train), len(call.dataset.val)) for call in calls] == [(6, 2)] * 2 + [(7, 1)] * 4
    assert "cannot be compared" in report.format_markdown()


def test_folds_are_summed_before_dividing():
    folds = [compute_scores(np.array([[8, 2], [0, 0]]), [1, 2]), compute_scores(np.array([[1, 0], [1, 3]]), [2, 5])]
    assert aggregate_fold_scores(folds)["iou"] == {1: 80, 2: 25, 5: 75}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"table": "7"}, "no such table; there are weak, "),
        ({"table": "weak", "only": ["5%"]}, "--only 5%"),
        ({"table": "semi", "pretrain_data": "x"}, "has no pretraining"),
        ({"table": "weak"}, "name some with --val"),
        ({"table": "six-fold"}, "needs two scenes"),
    ],
)
def test_invalid_requests_are_refused_before_any_run(arguments, cause):
    with pytest.raises(InputError, match=cause):
        randla_ssl.reproduce(data=np.eye(3), **arguments)
