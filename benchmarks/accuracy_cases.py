"""The measurements of docs/accuracy.md. The ground truth is used only to sample labels and to score predictions."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

import randla_ssl
from benchmarks.desktop_forest import classify_with_desktop_forest, predict_with_forest
from benchmarks.harness import EVALUATED_CLASS_CODES
from benchmarks.scoring import compute_miou, compute_miou_from_confusion
from benchmarks.validation_scans import LabeledCloud, draw_clicks, get_clicks, get_scan_path, hide_labels, read_scan
from randla_ssl.formats import Cloud, open_cloud

if TYPE_CHECKING:
    from randla_ssl.labels.annotations import Annotations
    from randla_ssl.training.plan import PreparedFile, TrainingPlan
    from randla_ssl.training.request import TrainingOptions

# `forest` is a random forest on all of this project's features, including the heights above the terrain.
type Classifier = Literal["ours", "forest", "desktop forest"]

# The perturbations of a scan or of its clicks. The values appear in the tables' row names.
SUBSAMPLED = "a quarter of the points"
UNDECLARED_FEET = "in feet, undeclared"
COORDINATES_ONLY = "bare xyz"
LABEL_NOISE = "one click in ten wrong"

METERS_PER_FOOT = 0.3048
FIRST_ROOM_SEED = 200


def measure_click_miou(
    scan_name: str,
    draw_index: int,
    clicks_per_class: int = 20,
    perturbation: str | None = None,
    classifier: Classifier = "ours",
    **options: Any,
) -> float:
    """Train on a few clicks in one scan, and score the prediction for the same scan.

    Args:
        scan_name: One of `CLICKED_SCANS`, or `rooms`.
        draw_index: Index of the random draw of clicks.
        clicks_per_class: Number of clicks in each class.
        perturbation: One of this module's perturbations, or None.
        classifier: The method to measure.
        **options: Keywords of `classify`, if `classifier` is `ours`.

    Returns:
        The mIoU over the clicked classes, in percent.
    """
    (cloud, ground_truth, class_codes), clicks = _create_click_task(
        scan_name, draw_index, clicks_per_class, perturbation
    )
    if classifier == "ours":
        predictions = randla_ssl.classify(cloud, clicks, **options).codes
    elif classifier == "desktop forest":
        predictions = classify_with_desktop_forest(cloud, clicks)
    else:
        plan, annotations = _plan_forest_training(cloud, {}, clicks=clicks)
        predictions = _predict_with_project_features(plan, annotations, plan.training_files)
    return compute_miou(ground_truth, predictions, class_codes)


def measure_weak_miou(
    scan_name: str, draw_index: int, setting: str, classifier: Literal["ours", "forest"] = "ours", **options: Any
) -> float:
    """Train on sampled labels of a scan's training split, and score the prediction for its test split.

    Args:
        scan_name: `village`, `town` or `rooms`.
        draw_index: The seed.
        setting: How labels are sampled, such as `1pt` or `1%`.
        classifier: The method to measure.
        **options: Keywords of `train_weak`, if `classifier` is `ours`.

    Returns:
        The mIoU in percent.
    """
    if classifier == "ours":
        return _measure_training_miou(randla_ssl.train_weak, scan_name, draw_index, setting=setting, **options)
    training_directory, split_options = _get_split(scan_name)
    plan, annotations = _plan_forest_training(
        training_directory, {"seed": draw_index, **split_options}, setting=setting
    )
    predictions = _predict_with_project_features(plan, annotations, plan.validation_files)
    return compute_miou(_read_test_labels(scan_name), predictions, plan.manifest.classes)


def measure_semi_miou(scan_name: str, draw_index: int, **options: Any) -> float:
    """Train with the labels of a tenth of the training scenes, and score the prediction for the test split.

    Args:
        scan_name: `village`, `town` or `rooms`.
        draw_index: The seed.
        **options: Keywords of `train_semi`.

    Returns:
        The mIoU in percent.
    """
    return _measure_training_miou(randla_ssl.train_semi, scan_name, draw_index, ratio=0.1, **options)


def _create_click_task(
    scan_name: str, draw_index: int, clicks_per_class: int, perturbation: str | None
) -> tuple[LabeledCloud, np.ndarray]:
    """Return a scan, and its clicks (n, 4) as rows of x, y, z and class code."""
    from randla_ssl.simulation.rooms import generate_room

    rng = np.random.default_rng(draw_index)
    if scan_name == "rooms":
        room = open_cloud(generate_room(FIRST_ROOM_SEED + draw_index)).read()
        scan = hide_labels(room, tuple(np.unique(np.asarray(room.labels)).tolist()))
    else:
        scan = read_scan(scan_name)
    if perturbation == SUBSAMPLED:
        retained_mask = rng.random(len(scan.cloud)) < 0.25
        scan = LabeledCloud(scan.cloud[retained_mask], scan.ground_truth[retained_mask], scan.class_codes)
    if scan_name == "rooms" or perturbation == SUBSAMPLED:
        clicks = draw_clicks(scan, clicks_per_class, rng)
    else:
        clicks = get_clicks(scan_name, scan, clicks_per_class, draw_index)
    if perturbation == LABEL_NOISE:
        _add_label_noise(clicks, rng)
    scale = 1 / METERS_PER_FOOT if perturbation == UNDECLARED_FEET else 1
    clicks[:, :3] *= scale
    cloud = scan.cloud
    channels = {} if perturbation == COORDINATES_ONLY else cloud.channels
    return scan._replace(cloud=Cloud(cloud.xyz * scale, channels, labels=None, usable=cloud.usable)), clicks


def _add_label_noise(clicks: np.ndarray, rng: np.random.Generator) -> None:
    """Replace the class code of a random tenth of `clicks` (n, 4) with another clicked class, in place."""
    class_codes = np.unique(clicks[:, 3])
    noisy_indices = rng.choice(len(clicks), len(clicks) // 10, replace=False)
    class_indices = np.searchsorted(class_codes, clicks[noisy_indices, 3])
    class_offsets = rng.integers(1, len(class_codes), len(noisy_indices))
    clicks[noisy_indices, 3] = class_codes[(class_indices + class_offsets) % len(class_codes)]


def _get_split(scan_name: str) -> tuple[Path | None, "TrainingOptions"]:
    """Return the training directory, or None for generated rooms, and the keywords that select the test data."""
    if scan_name == "rooms":
        return None, {}
    scan_directory = get_scan_path(scan_name).parent
    return scan_directory / "train", {"val": scan_directory / "test", "classes": EVALUATED_CLASS_CODES}


def _read_test_labels(scan_name: str) -> np.ndarray:
    """Return the true class codes (N,) of all points of the test split, concatenated in file order."""
    from randla_ssl.datasets.dataset import open_dataset

    training_directory, split_options = _get_split(scan_name)
    test_sources = open_dataset(training_directory, split_options.get("val")).val
    return np.concatenate([np.asarray(source.read().labels) for source in test_sources])


def _measure_training_miou(train: Callable[..., Any], scan_name: str, seed: int, **options: Any) -> float:
    training_directory, split_options = _get_split(scan_name)
    with tempfile.TemporaryDirectory() as run_directory:
        scores = train(training_directory, run_directory, seed=seed, **split_options, **options).scores
    return compute_miou_from_confusion(np.array(scores["confusion"]), _read_test_labels(scan_name), scores["classes"])


def _plan_forest_training(
    data: Cloud | Path | None, options: "TrainingOptions", **label_options: Any
) -> tuple["TrainingPlan", list["Annotations"]]:
    """Return the scenes and labels that `train_weak` would use. `label_options` holds `setting` or `clicks`."""
    from randla_ssl.methods.weak.planning import plan_weak_training
    from randla_ssl.training.initialization import parse_initialization
    from randla_ssl.training.request import create_request

    request = create_request("forest", data, options)
    with tempfile.TemporaryDirectory() as run_directory:
        return plan_weak_training(request, run_directory, parse_initialization("none"), **label_options)


def _predict_with_project_features(
    plan: "TrainingPlan", annotations: Sequence["Annotations"], test_files: Sequence["PreparedFile"]
) -> np.ndarray:
    """Return a forest's class codes (N,) for the concatenated `test_files`. A point that is in no scene gets -1."""
    train_features = []
    train_codes = []
    for file, labels in zip(plan.training_files, annotations, strict=True):
        for scene in file.scenes:
            label_indices, scene_indices = labels.match_point_indices(scene.point_indices)
            train_features.append(scene.fine_features[scene.point_to_fine_voxel[scene_indices]])
            train_codes.append(labels.class_codes[label_indices])
    test_features = []
    test_indices = []
    point_count = 0
    for file in test_files:
        for scene in file.scenes:
            test_features.append(scene.fine_features[scene.point_to_fine_voxel])
            test_indices.append(point_count + scene.point_indices)
        point_count += file.source.count
    predictions = np.full(point_count, -1)
    predictions[np.concatenate(test_indices)] = predict_with_forest(
        np.concatenate(train_features), np.concatenate(train_codes), np.concatenate(test_features)
    )
    return predictions
