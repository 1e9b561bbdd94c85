"""Run the programs in `examples/` as written."""

import csv
import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import randla_ssl
from randla_ssl.inference.export_pyramid import generate_priorities
from randla_ssl.ops.pyramid import build_pyramid
from randla_ssl.runs.directory import RunDirectory

EXAMPLE_PATH = Path(__file__).parents[1] / "examples" / "custom_training.py"


@pytest.mark.slow
def test_custom_training_learns_from_its_own_field_and_matches_onnxruntime(tmp_path, monkeypatch):
    assert len(EXAMPLE_PATH.read_text().splitlines()) < 60
    monkeypatch.chdir(tmp_path)
    namespace = runpy.run_path(str(EXAMPLE_PATH))
    run = namespace["run"]
    test_field = namespace["test_field"]
    assert run.scores["miou"] > 70
    assert np.mean(namespace["onnx_codes"] == randla_ssl.predict(run, test_field)[0]) >= 0.995
    assert RunDirectory(run).read_manifest().arguments["loss"].startswith("compute_focal_loss ")
    with Path("epochs.csv").open() as file:
        assert float(list(csv.DictReader(file))[-1]["val_miou"]) == pytest.approx(run.scores["miou"])

    # More points than `MAX_DISTANCE_COUNT` allows in one chunk of the neighbor search.
    xyz = test_field["xyz"].astype(np.float32)
    features = np.nan_to_num(namespace["model"].compute_features(test_field))
    pyramid = build_pyramid(xyz[None], generate_priorities(len(xyz))[None], namespace["model"].config.network.ratios)
    crop = {name: tensor.numpy()[0] for name, tensor in pyramid.items()}
    crop |= {"inputs": features, "detail": features, "parents": np.arange(len(xyz), dtype=np.int32)}
    (expected_logits,) = namespace["session"].run(["logits"], crop)
    session = onnxruntime.InferenceSession("fields-onnx/serving_default.onnx")
    np.testing.assert_allclose(session.run(["logits"], {"xyz": xyz, "inputs": features})[0], expected_logits, atol=1e-3)
