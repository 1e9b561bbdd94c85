"""The driver of the ablations, with stubs in place of the training commands."""

from types import SimpleNamespace

import pytest

from benchmarks.ablations import measurement
from benchmarks.ablations.cli import main, run_job
from benchmarks.ablations.experiments import list_jobs
from randla_ssl.commands.reproduce import COMMANDS
from randla_ssl.filesystem import write_json
from randla_ssl.training.results import RunResult

SELECTION = ["--report", "--tables", "weak-ablation", "--sites", "rooms", "--columns", "1pt"]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def list_selected_jobs():
    jobs = list_jobs(1.0, {})
    return [job for job in jobs if (job.table, job.site_name, job.column) == ("weak-ablation", "rooms", "1pt")]


def test_a_score_belongs_to_one_job_and_one_scale():
    jobs = list_jobs(1.0, {})
    paths = {job.result_path for job in jobs}
    assert len(paths) == len(jobs)
    assert {job.row for job in list_jobs(2.0, {}) if job.result_path in paths} == {"Our forest"}


def test_tables_give_the_spread_and_the_gains_at_equal_seeds(capsys):
    scores = {"From scratch": [10, 20, 30], "Pretrained": [11, 22, 39], "+ propagation": [15]}
    for job in list_selected_jobs():
        if job.seed < len(scores[job.row]):
            write_json(job.result_path, scores[job.row][job.seed])
    main(SELECTION)
    assert "2 of 9 runs are left" in capsys.readouterr().err
    lines = (measurement.OUTPUT_DIRECTORY / "tables.md").read_text(encoding="utf-8").splitlines()
    assert "| From scratch | 20.0 ± 10.0 [40.4] |" in lines
    assert "| *Pretrained* over *From scratch* | 4.0 ± 4.4, median 2.0 |" in lines
    assert "| *+ propagation* over *From scratch* | 5.0 (1 of 3) |" in lines


@pytest.mark.parametrize(
    "flags", [["--sites", "moon"], ["--scale", "nan"], ["--set", "data.grid=-1"], ["--seeds", "9"]]
)
def test_invalid_flags_exit_with_status_2(flags):
    with pytest.raises(SystemExit, match="2"):
        main(["--report", *flags])


def test_all_seeds_share_an_encoder_that_is_pretrained_on_other_rooms(tmp_path, monkeypatch):
    assert len(set().union(*measurement.ROOM_SEEDS.values())) == sum(map(len, measurement.ROOM_SEEDS.values()))
    monkeypatch.setattr(measurement, "ROOM_SEEDS", {"train": [0], "test": [1], "pretrain": [2]})
    calls = []

    def record_call(dataset, out, **arguments):
        run = tmp_path / str(len(calls))
        calls.append(SimpleNamespace(names=[source.name[-5] for source in dataset.train + dataset.val], **arguments))
        run.mkdir()
        (run / "weights.npz").touch()
        return RunResult(run, {"miou": 50.0})

    for command in list(COMMANDS):
        monkeypatch.setitem(COMMANDS, command, record_call)
    jobs = [job for job in list_selected_jobs() if job.row == "Pretrained"]
    for job in jobs:
        run_job(job)
    assert [job.read_miou() for job in jobs] == [50] * 3
    assert [call.names for call in calls] == [["2"], *[["0", "1"]] * 3]
    for seed, call in enumerate(calls[1:]):
        assert (call.recipe, call.setting, call.pretrained) == ("paper", "1pt", tmp_path / "0")
        assert (call.set["seed"], call.set["weak.propagation"]) == (seed, 0)
