"""A killed process or a full disk leaves no partial file, and repeating the command completes the work."""

import errno
import os
import subprocess
import sys
import time

import laspy
import numpy as np
import pytest

import randla_ssl
from randla_ssl.runs.directory import RunDirectory
from tests.samples import TINY_FLAGS, TINY_SETTINGS, have_equal_weights, make_outdoor_scene, write_las

pytestmark = pytest.mark.slow

EPOCH_COUNT = 12


def kill_after_log_line(arguments, marker, delay_seconds):
    """Run a command in a subprocess, and kill it `delay_seconds` after it logs a line that contains `marker`."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command = [sys.executable, "-m", "randla_ssl", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        assert any(marker in line for line in process.stderr)
        time.sleep(delay_seconds)
        process.kill()


def train_run(cloud, run_directory, settings):
    return randla_ssl.train_weak(cloud, run_directory, "1%", pretrained="none", set=settings)


def test_training_and_prediction_recover_from_kills_at_random_times(tmp_path):
    rng = np.random.default_rng(0)
    scan_path = write_las(tmp_path / "scan.laz", make_outdoor_scene())
    settings = TINY_SETTINGS | {"train.epochs": EPOCH_COUNT}
    uninterrupted_run = train_run(scan_path, tmp_path / "uninterrupted", settings)

    run_directory = tmp_path / "run"
    flags = ["--setting", "1%", "--pretrained", "none", *TINY_FLAGS, f"train.epochs={EPOCH_COUNT}"]
    train_arguments = ["train-weak", "--data", scan_path, "--out", run_directory, *flags]
    for marker in ("Grid", "Epoch"):
        kill_after_log_line(train_arguments, marker, rng.uniform(0, 0.1))
    assert not RunDirectory(run_directory).is_finished
    assert have_equal_weights(uninterrupted_run, train_run(scan_path, run_directory, settings))

    input_directory = tmp_path / "in"
    output_directory = tmp_path / "out"
    input_directory.mkdir()
    input_paths = [write_las(input_directory / f"{seed}.laz", make_outdoor_scene(seed)) for seed in range(6)]
    predict_arguments = ["predict", uninterrupted_run.path, input_directory, "--out", output_directory]
    kill_after_log_line(predict_arguments, "2.laz", rng.uniform(0, 0.1))
    output_paths = randla_ssl.predict(uninterrupted_run, input_directory, output_directory)
    expected_codes = randla_ssl.predict(uninterrupted_run, input_paths)
    for output_path, expected in zip(output_paths, expected_codes, strict=True):
        assert laspy.read(output_path).classification.tolist() == expected.tolist()


def test_full_disk_leaves_the_previous_checkpoint_intact(tmp_path, monkeypatch):
    cloud = make_outdoor_scene()
    run_directory = tmp_path / "run"
    uninterrupted_run = train_run(cloud, tmp_path / "uninterrupted", TINY_SETTINGS)
    original_savez = np.savez

    def fail_on_second_checkpoint(path, **arrays):
        if "checkpoint" in path.name and RunDirectory(run_directory).has_checkpoint:
            path.write_bytes(b"truncated")
            raise OSError(errno.ENOSPC, "No space left on device")
        original_savez(path, **arrays)

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", fail_on_second_checkpoint)
        with pytest.raises(OSError, match="No space"):
            train_run(cloud, run_directory, TINY_SETTINGS)
    assert not list(run_directory.glob(".*part*"))
    assert have_equal_weights(uninterrupted_run, train_run(cloud, run_directory, TINY_SETTINGS))
