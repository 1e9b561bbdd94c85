"""What users stored with a release must open whole in every later one. Never regenerate the files in `stored`."""

import shutil
from pathlib import Path

import keras
import laspy
import numpy as np
import pytest

import randla_ssl
from randla_ssl.config.loading import build_config
from randla_ssl.formats import open_cloud
from randla_ssl.labels.annotations import Origin
from randla_ssl.ops.pyramid import build_pyramid
from randla_ssl.runs.directory import RunDirectory
from randla_ssl.runs.manifest import FORMAT_VERSION

STORED = Path(__file__).parents[1] / "stored"
FORMAT_1 = STORED / "format-1"
SCAN = FORMAT_1 / "scan.laz"
CLICKS = FORMAT_1 / "clicks.csv"
FINISHED_RUNS = ["format-1/clicked", "format-1/semi", "format-1/paper", "format-2/clicked"]
# The settings and the calls that created the unfinished runs.
SETTINGS = {
    "data.points": 256,
    "data.batch": 2,
    "network.widths": [8, 16],
    "network.stem": 8,
    "network.head": [16],
    "train.epochs": 3,
    "train.steps": 4,
    "pretrain.epochs": 2,
    "pretrain.steps": 2,
    "teacher.trees": 8,
}
COMMANDS = {
    "classify": lambda path, settings: randla_ssl.classify(SCAN, CLICKS, save=path, set=settings),
    "weak": lambda path, settings: randla_ssl.train_weak(SCAN, path, "1%", set=settings),
    "semi": lambda path, settings: randla_ssl.train_semi(
        SCAN, path, unlabeled=FORMAT_1 / "unlabeled.laz", method="mean-teacher", set=settings
    ),
}


def test_the_current_format_has_stored_files():
    assert (STORED / f"format-{FORMAT_VERSION}").is_dir()


@pytest.mark.parametrize("name", FINISHED_RUNS)
def test_a_run_predicts_its_stored_classes(name, tmp_path):
    run = STORED / name
    expected = np.load(run.parent / "predicted.npz")
    randla_ssl.predict(run, SCAN, tmp_path / "out.las", confidence=True)
    las = laspy.read(tmp_path / "out.las")
    # Another processor rounds differently, which may change the class of a point on a boundary.
    assert (las.classification != expected[run.name]).sum() <= 2
    assert np.abs(las.confidence - expected[f"{run.name}_confidence"]).mean() < 1e-3


@pytest.mark.parametrize("name", FINISHED_RUNS)
def test_a_copy_of_a_stored_config_gives_the_runs_settings(name, tmp_path):
    config = build_config([shutil.copy(STORED / name / "config.yaml", tmp_path)])
    expected = RunDirectory(STORED / name).read_manifest().config
    assert config.flatten() | {"train.steps": None} == expected.flatten() | {"train.steps": None}


@pytest.mark.parametrize("name", ["format-1/clicked", "format-2/clicked"])
def test_a_run_has_its_clicks(name):
    annotations = RunDirectory(STORED / name).read_annotations(open_cloud(SCAN).compute_digest())
    assert annotations.origins.tolist() == [Origin.CLICK] * 15


@pytest.mark.slow
def test_training_continues_from_a_format_1_run(tmp_path):
    frozen = {"train.learning_rate": 1e-12, "train.epochs": 1, "train.steps": 1}
    result = randla_ssl.classify(SCAN, CLICKS, save=tmp_path, continue_from=FORMAT_1 / "clicked", set=frozen)
    assert result.names == {2: "ground", 6: "building", 64: "oak"}
    assert (result.codes == np.load(FORMAT_1 / "predicted.npz")["clicked"]).mean() > 0.9
    assert RunDirectory(tmp_path).read_manifest().config.data.feature_version == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format_name", "command"), [*(("format-1", command) for command in COMMANDS), ("format-2", "classify")]
)
def test_repeating_the_command_resumes_an_unfinished_run(format_name, command, tmp_path, caplog):
    caplog.set_level("INFO", "randla_ssl")
    path = shutil.copytree(STORED / format_name / f"unfinished-{command}", tmp_path / "run")
    with pytest.raises(randla_ssl.InputError, match="other data or settings"):
        COMMANDS[command](path, SETTINGS | {"train.learning_rate": 0.02})
    COMMANDS[command](path, SETTINGS)
    assert "after epoch 1" in caplog.text
    # The stored kernel is from the same command, run without interruption by the release that wrote the checkpoint.
    expected = np.load(STORED / format_name / "resumed.npz")[command]
    np.testing.assert_allclose(RunDirectory(path).read_weights()["last/kernel"], expected, atol=5e-3)


@pytest.mark.slow
def test_a_format_1_run_in_the_default_directory_is_resumed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    identity = RunDirectory(FORMAT_1 / "unfinished-weak").read_manifest().identity
    path = shutil.copytree(FORMAT_1 / "unfinished-weak", Path("runs", f"weak-1pct-{identity[:8]}"))
    assert COMMANDS["weak"](None, SETTINGS).path == path


def test_a_keras_file_gives_its_stored_logits():
    stored = np.load(FORMAT_1 / "network.npz")
    batch = build_pyramid(stored["xyz"], stored["priority"], [4, 4])
    batch |= {"features": stored["xyz"], "detail": stored["detail"]}
    np.testing.assert_allclose(keras.saving.load_model(FORMAT_1 / "network.keras")(batch), stored["logits"], atol=1e-4)
