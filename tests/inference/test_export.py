"""The exported SavedModel."""

import json
import subprocess
import sys

import numpy as np
import pytest

import randla_ssl
from randla_ssl.errors import InputError
from randla_ssl.inference.export_pyramid import generate_priorities
from randla_ssl.models.weights import get_named_weights
from randla_ssl.ops.pyramid import build_pyramid
from randla_ssl.pipeline.transforms import assemble_backbone_features
from randla_ssl.runs.directory import RunDirectory
from randla_ssl.runs.network import create_network
from tests.inference.samples import create_manifest, run_command

CROP_SIZES = (20, 2500)
# By name: the feature names, `data.detail` and `network.use_crop_coordinates`.
ARCHITECTURES = {
    "paper": (["intensity"], 1, True),
    "point_features": (["intensity", "planarity_1"], 4, False),
}
# This script cannot import the package, so the custom ops are not registered in its process.
CONSUMER_SCRIPT = """
import sys

sys.modules["randla_ssl"] = None
import numpy as np
import tensorflow as tf

for directory in sys.argv[1:]:
    model = tf.saved_model.load(f"{directory}/model")
    results = {}
    for size in (20, 2500):
        crop = dict(np.load(f"{directory}/crop-{size}.npz"))
        outputs = model.signatures["serving_default"](xyz=crop["xyz_0"], inputs=crop["inputs"])
        results |= {f"{name}-{size}": value for name, value in outputs.items()}
        results[f"pyramid_logits-{size}"] = model.signatures["from_pyramid"](**crop)["logits"]
        reversed_rows = {"parents": np.arange(size, dtype=np.int32)[::-1]}
        if "detail" in crop:
            reversed_rows["detail"] = crop["detail"][::-1]
        results[f"crop_logits-{size}"] = model.signatures["from_crop"](**crop | reversed_rows)["logits"]
    np.savez(f"{directory}/results.npz", **results)
"""


def write_random_run(run_path, feature_names, detail, use_crop_coordinates):
    """Write a run with random weights and batch-norm statistics, so that no layer is the identity."""
    data_settings = {"detail": detail, "channels": ["intensity"]}
    network_settings = {"use_crop_coordinates": use_crop_coordinates, "dropout": 0.5}
    manifest = create_manifest(feature_names, data_settings, network_settings)
    network = create_network(manifest)
    rng = np.random.default_rng(0)
    for weight in network.weights:
        weight.assign(weight.numpy() + rng.uniform(0, 0.05, weight.shape))
    run = RunDirectory(run_path)
    run.write_manifest(manifest)
    run.write_weights({name: weight.numpy() for name, weight in get_named_weights(network).items()})
    return manifest, network


def write_and_predict_crop(manifest, network, size, crop_path):
    """Write the exported model's inputs for a random crop, and return the logits of the original network."""
    settings = manifest.config.network
    rng = np.random.default_rng(size)
    xyz = rng.uniform(-1, 1, (1, size, 3)).astype(np.float32)
    raw_features = rng.normal(100, 20, (size, len(manifest.features.names))).astype(np.float32)
    pyramid = build_pyramid(xyz, generate_priorities(size)[None], settings.ratios, settings.neighbors)
    crop = {name: tensor[0] for name, tensor in pyramid.items()}
    crop["inputs"] = raw_features
    if network.point_head.point_feature_count:
        crop["detail"] = raw_features
    np.savez(crop_path, **crop)

    standardized = manifest.features.standardize(raw_features.copy())[None]
    features = assemble_backbone_features(xyz, standardized, manifest.features, settings)
    return network(pyramid | {"features": features, "detail": standardized}).numpy()[0]


@pytest.mark.slow
def test_exported_model_gives_the_same_logits_without_the_package(tmp_path):
    expected_logits = {}
    for name, (feature_names, detail, use_crop_coordinates) in ARCHITECTURES.items():
        directory = tmp_path / name
        manifest, network = write_random_run(directory / "run", feature_names, detail, use_crop_coordinates)
        run_command("export", directory / "run", "--out", directory / "model")
        description = json.loads((directory / "model" / "model.json").read_text())
        assert description["inputs"] == feature_names
        assert description["derived_inputs"] == feature_names[1:]
        expected_logits[directory] = {
            size: write_and_predict_crop(manifest, network, size, directory / f"crop-{size}.npz") for size in CROP_SIZES
        }

    subprocess.run([sys.executable, "-c", CONSUMER_SCRIPT, *expected_logits], cwd=tmp_path, check=True)
    for directory, logits_by_size in expected_logits.items():
        results = np.load(directory / "results.npz")
        for size, logits in logits_by_size.items():
            tolerance = 1e-4 * np.abs(logits).max()
            np.testing.assert_allclose(results[f"logits-{size}"], logits, atol=tolerance)
            np.testing.assert_allclose(results[f"pyramid_logits-{size}"], logits, atol=tolerance)
            np.testing.assert_allclose(results[f"crop_logits-{size}"], logits[::-1], atol=tolerance)
            class_indices = results[f"logits-{size}"].argmax(axis=1)
            np.testing.assert_array_equal(results[f"labels-{size}"], np.take([2, 6, 9], class_indices))
            np.testing.assert_allclose(results[f"probabilities-{size}"].sum(axis=1), 1, atol=1e-5)


def test_export_rejects_an_existing_output_a_missing_run_and_an_unavailable_format(tmp_path, monkeypatch):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match="already exists"):
        randla_ssl.export(tmp_path, tmp_path)
    with pytest.raises(InputError, match="not a run"):
        randla_ssl.export(tmp_path, tmp_path / "model")
    with pytest.raises(InputError, match="--format tflite: expected saved-model or onnx"):
        randla_ssl.export("airborne", tmp_path / "model", format="tflite")
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(InputError, match="needs the onnx extra"):
        randla_ssl.export("airborne", tmp_path / "model", format="onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
