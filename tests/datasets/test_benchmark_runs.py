"""Test training, evaluation and prediction on each benchmark data set, with its preset."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import randla_ssl
from randla_ssl.cli import main
from randla_ssl.datasets import dataset
from randla_ssl.errors import InputError
from randla_ssl.formats import open_cloud
from randla_ssl.methods.semi.planning import PRESET_VARIANT
from randla_ssl.runs.directory import RunDirectory
from randla_ssl.training.request import create_request
from randla_ssl.training.resolution import resolve_features
from tests.datasets.layouts import POINTS_PER_PLANE, TINY_SETTINGS, write_s3dis, write_scannet, write_semantic3d
from tests.samples import read_weights

PAPER_OPTIONS = {"recipe": "paper", "set": TINY_SETTINGS}
POINTS_PER_SCENE = 3 * POINTS_PER_PLANE
# The sample scenes of ScanNet and Semantic3D have 20 points whose class is not evaluated.
EVALUATED_POINTS_PER_SCENE = POINTS_PER_SCENE - 20


@pytest.mark.slow
def test_encoder_pretrained_on_scannet_initializes_training_on_s3dis(tmp_path, capsys):
    scannet_root = write_scannet(tmp_path / "scannet")
    s3dis_root = write_s3dis(tmp_path / "s3dis")
    encoder_run = randla_ssl.pretrain(scannet_root, tmp_path / "encoder", config="scannet", **PAPER_OPTIONS)
    frozen_options = PAPER_OPTIONS | {"set": TINY_SETTINGS | {"train.learning_rate": 1e-9}}
    run = randla_ssl.train_weak(
        s3dis_root, tmp_path / "run", "1%", pretrained=encoder_run, config="s3dis", **frozen_options
    )
    pretrained_weights = read_weights(encoder_run)
    trained_weights = read_weights(run)
    for name in ("backbone/stem/kernel", "backbone/block_0/scores_1"):
        np.testing.assert_allclose(trained_weights[name], pretrained_weights[name], atol=1e-6)
    assert run.scores["classes"] == list(range(13))
    assert np.sum(run.scores["confusion"]) == 2 * POINTS_PER_SCENE

    main(["evaluate", str(run.path), str(s3dis_root), "--json"])
    assert json.loads(capsys.readouterr().out)["confusion"] == run.scores["confusion"]
    output_paths = randla_ssl.predict(run, s3dis_root, tmp_path / "out", split="all")
    expected_names = [f"Area_{area}_office_{room}.ply" for area in (1, 5) for room in (1, 2)]
    assert [path.name for path in output_paths] == expected_names
    area_5_codes = np.concatenate([open_cloud(path).read().labels for path in output_paths[2:]])
    assert np.bincount(area_5_codes, minlength=13).tolist() == np.sum(run.scores["confusion"], axis=0).tolist()


@pytest.mark.slow
def test_predict_writes_scannet_submission(tmp_path):
    root = write_scannet(tmp_path / "scannet")
    run = randla_ssl.train_semi(root, tmp_path / "run", 0.3, method="supervised", config="scannet", **PAPER_OPTIONS)
    assert len(run.scores["classes"]) == 20
    assert np.sum(run.scores["confusion"]) == EVALUATED_POINTS_PER_SCENE
    assert randla_ssl.evaluate(run, root)["confusion"] == run.scores["confusion"]
    submission_path = tmp_path / "out/scene0004_00.txt"
    assert randla_ssl.predict(run, root, tmp_path / "out") == [submission_path]
    submission_lines = submission_path.read_text().splitlines()
    assert submission_lines == [str(code) for code in randla_ssl.predict(run, root)[0]]
    assert len(submission_lines) == POINTS_PER_SCENE
    assert set(map(int, submission_lines)) <= set(RunDirectory(run).read_manifest().classes)


@pytest.mark.slow
def test_predict_writes_semantic3d_submission_with_default_recipe(tmp_path):
    root = write_semantic3d(tmp_path / "semantic3d")
    settings = TINY_SETTINGS | {"teacher.trees": 2}
    run = randla_ssl.train_weak(root, tmp_path / "run", "10%", pretrained="none", config="semantic3d", set=settings)
    assert run.scores["classes"] == list(range(1, 9))
    assert np.sum(run.scores["confusion"]) == EVALUATED_POINTS_PER_SCENE
    assert randla_ssl.evaluate(run, root)["confusion"] == run.scores["confusion"]
    main(["predict", str(run.path), str(root), "--split", "reduced-8", "--out", str(tmp_path / "out")])
    (submission_path,) = (tmp_path / "out").glob("*.labels")
    assert submission_path.name == "marketsquarefeldkirch4-reduced.labels"
    class_codes = np.loadtxt(submission_path, int)
    assert class_codes.shape == (POINTS_PER_SCENE,)
    assert set(class_codes) <= set(range(1, 9))
    with pytest.raises(InputError, match="is part of the data set"):
        randla_ssl.predict(run, root, root, split="val", overwrite=True)


@pytest.mark.parametrize(
    ("command", "preset", "expected_sizes"),
    [
        ("train-weak", "s3dis", (0.04, 40_960, 6)),
        ("train-semi", "s3dis", (0.04, 40_960, 6)),
        ("pretrain", "scannet", (0.04, 40_960, 6)),
        ("train-semi", "scannet", (0.02, 40_960, 6)),
        ("train-weak", "semantic3d", (0.06, 65_536, 4)),
    ],
)
def test_preset_has_published_voxel_crop_and_batch_sizes(command, preset, expected_sizes):
    preset_variant = PRESET_VARIANT if command == "train-semi" else None
    request = create_request(command, np.eye(3), {"config": preset, "recipe": "paper"}, preset_variant)
    data_config = request.config.data
    assert (data_config.grid, data_config.points, data_config.batch) == expected_sizes


@pytest.mark.parametrize(
    ("write_benchmark", "recipe", "expected"),
    [
        (write_s3dis, "paper", (False, True)),
        (write_semantic3d, "paper", (False, False)),
        (write_semantic3d, "default", (True, True)),
    ],
)
def test_paper_recipe_keeps_scenes_whole_and_semantic3d_heights(tmp_path, write_benchmark, recipe, expected):
    request = create_request("pretrain", write_benchmark(tmp_path / "data"), {"recipe": recipe})
    data_config = resolve_features(request.config, request.dataset.train).data
    assert (data_config.tile, data_config.center_z) == expected


@pytest.mark.slow
def test_documented_reproduction_commands_run_with_tiny_settings(tmp_path, monkeypatch):
    page_text = (Path(__file__).parents[2] / "docs" / "reproducing.md").read_text()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dataset, "TRAINING_ROOM_COUNT", 2)
    monkeypatch.setattr(dataset, "VALIDATION_ROOM_COUNT", 1)
    write_s3dis(tmp_path / "S3DIS")
    write_scannet(tmp_path / "ScanNet")
    tiny_flags = ["--set", *(f"{key}={value}" for key, value in TINY_SETTINGS.items())]
    for command_line in re.findall(r"^randla-ssl (.*)", page_text.replace(" --minutes 10", ""), re.MULTILINE):
        arguments = command_line.split()
        if arguments[0] not in ("evaluate", "predict"):
            arguments += tiny_flags
        main(arguments)
    assert list(Path("runs/tables").glob("weak-ablation*.csv"))
    assert Path("submission/scene0004_00.txt").exists()
