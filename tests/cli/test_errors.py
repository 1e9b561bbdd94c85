"""Test that commands reject invalid input with a message that names the cause."""

import shutil

import filelock
import laspy
import numpy as np
import pytest

import randla_ssl
from tests.cli.helpers import CLOUD, run_failing_command
from tests.samples import TINY_SETTINGS, get_xyz, replace_labels, write_las

pytestmark = pytest.mark.slow


def test_invalid_input_exits_with_status_2_and_writes_no_output(run_directory, scan_path, tmp_path, capsys):
    unlabeled_path = write_las(tmp_path / "unlabeled.las", replace_labels(CLOUD, 1))
    xyz_path = tmp_path / "xyz.npy"
    np.save(xyz_path, get_xyz(CLOUD))
    colorless_path = tmp_path / "colorless.las"
    laspy.convert(laspy.read(scan_path), point_format_id=6).write(colorless_path)
    output_flags = ["--out", tmp_path / "new.las"]
    color_flags = ["--set", "data.color_dropout=0"]
    arguments_by_message = {
        "colorless.las: lacks red, green, blue": ["predict", run_directory, colorless_path, *output_flags],
        "every point already has": ["classify", scan_path, *output_flags],
        "missing.laz: no such file": ["train-weak", "--data", tmp_path / "missing.laz", *output_flags],
        "unknown key train.epoch": ["train-weak", "--data", scan_path, "--set", "train.epoch=1", *output_flags],
        "unlabeled.las: no labels were found": ["train-weak", "--data", unlabeled_path, *output_flags],
        "--setting 1pct": ["train-weak", "--data", scan_path, "--setting", "1pct", *output_flags],
        "xyz.npy: lacks red": ["predict", run_directory, xyz_path, *output_flags],
        "xyz.npy: lacks red, green": ["pretrain", "--data", scan_path, "--val", xyz_path, *color_flags, *output_flags],
        "not a run": ["predict", tmp_path, scan_path, *output_flags],
        "is the input": ["predict", run_directory, scan_path, "--out", scan_path],
        "other data or settings": ["train-weak", "--data", scan_path, "--out", run_directory],
        "is not a run; choose": ["train-weak", "--data", scan_path, "--out", tmp_path],
    }
    for expected_message, arguments in arguments_by_message.items():
        assert expected_message in run_failing_command(capsys, *arguments)
    assert not (tmp_path / "new.las").exists()


def test_training_rejects_locked_run_directory(tmp_path):
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(randla_ssl.InputError, match="another command"):
        randla_ssl.train_weak(CLOUD, tmp_path, set=TINY_SETTINGS)


def test_predict_rejects_weights_with_pickled_objects(run_directory, tmp_path):
    copied_run = shutil.copytree(run_directory, tmp_path / "run")
    np.savez(copied_run / "weights.npz", object_array=np.array([{}], object))
    with pytest.raises(randla_ssl.InputError, match="cannot be read"):
        randla_ssl.predict(copied_run, CLOUD)
