"""Whether the papers' methods improve a small airborne model, with real scans whose labels they do not read."""

import functools
import tempfile
from pathlib import Path
from typing import Literal

import numpy as np

import randla_ssl
from benchmarks.validation_scans import get_data_directory, read_scan
from benchmarks.zero_click import compute_scan_miou

type Method = Literal["simulation", "colorization", "superpoint"]

SCENE_COUNT = 24
SCHEDULE = {"train.epochs": 6, "train.steps": 50, "pretrain.epochs": 4, "pretrain.steps": 50}
UNLABELED_PATHS = ("scans/hamlet.laz", "scans/suburb.laz", "scans/riverbank.laz")


def measure_unlabeled_miou(scan_name: str, draw_index: int, method: Method) -> float:
    """Return the mIoU in percent on a validation scan of the model that `method` trains with the seed `draw_index`."""
    scan = read_scan(scan_name)
    (codes,) = randla_ssl.predict(Path(_train_model(method, draw_index).name) / "run", scan.cloud)
    return compute_scan_miou(scan, np.asarray(codes))


@functools.cache
def _train_model(method: Method, seed: int) -> tempfile.TemporaryDirectory:
    from randla_ssl.reproduction.base_model.recipes import AIRBORNE_RECIPE, FIRST_SEED

    directory = tempfile.TemporaryDirectory()
    run_path = Path(directory.name) / "run"
    stage = AIRBORNE_RECIPE.stages[0]
    scenes = [stage.generate_scene(FIRST_SEED + index) for index in range(SCENE_COUNT)]
    scan_paths = [get_data_directory() / path for path in UNLABELED_PATHS]
    classes = list(AIRBORNE_RECIPE.class_names)
    settings = {**AIRBORNE_RECIPE.settings, **SCHEDULE, "train.learning_rate": stage.learning_rate}
    if method == "superpoint":
        settings |= {"data.superpoints": "default", "semi.forest_exponent": 0}
        randla_ssl.train_semi(scenes, run_path, unlabeled=scan_paths, classes=classes, seed=seed, set=settings)
        return directory
    encoder_path: Path | str = "none"
    if method == "colorization":
        # These scans have no color, so the encoder learns to predict intensity.
        encoder_path = Path(directory.name) / "encoder"
        channels = {"data.channels": ["intensity", *settings["data.channels"]]}
        randla_ssl.pretrain(scan_paths, encoder_path, seed=seed, set=settings | channels)
    randla_ssl.train_weak(scenes, run_path, pretrained=encoder_path, classes=classes, seed=seed, set=settings)
    return directory
