"""The figures of a model that gets no clicks in the scan that it is scored on.

Predictions are compared as they are, over the points whose true code is among the scan's scored classes. In the ISPRS
samples, every prediction but ground counts as an object, and so does an outlier.
"""

import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial import KDTree

import randla_ssl
from benchmarks.desktop_forest import classify_with_desktop_forest
from benchmarks.scoring import compute_miou
from benchmarks.validation_scans import ISPRS_SCANS, LabeledCloud, get_clicks, read_scan
from randla_ssl.formats.class_names import GROUND_CODE

# `town run` is the run of `classify` with 20 clicks per class in the town. The forest has as many in the scan itself.
type Model = Literal["airborne", "close-range", "town run", "desktop forest"]

VEGETATION = (3, 4, 5)
BUILDING = 6
WIRE = 14
CLICKS_PER_CLASS = 20
WALL_NEIGHBOR_COUNT = 16
MAX_WALL_NORMAL_Z = 0.3
ISOLATION_NEIGHBOR_COUNT = 8
# For each close-range scan, the code in it of each class of the close-range model that has one.
CLOSE_RANGE_CODES: Mapping[str, Mapping[str, int]] = {
    "office": {"chair": 1, "table": 2, "cabinet": 3, "shelf": 3, "screen": 4, "clutter": 5},
    "tree": {"leaf": 1, "wood": 2},
    "maize": {"leaf": 1, "wood": 2, "pot": 3},
}


class Metric(NamedTuple):
    """A figure that is averaged over some scans. `compute` takes a scan and its predicted codes (N,)."""

    scan_names: Sequence[str]
    compute: Callable[[LabeledCloud, np.ndarray], float]


def compute_scan_miou(scan: LabeledCloud, codes: np.ndarray) -> float:
    """Return the mIoU in percent over the scan's scored classes."""
    return compute_miou(scan.ground_truth, codes, scan.class_codes)


def compute_class_iou(class_code: int, scan: LabeledCloud, codes: np.ndarray) -> float:
    """Return the IoU of `class_code` in percent."""
    scored_mask = np.isin(scan.ground_truth, scan.class_codes)
    true_mask = scan.ground_truth[scored_mask] == class_code
    predicted_mask = codes[scored_mask] == class_code
    return float(100 * (true_mask & predicted_mask).sum() / (true_mask | predicted_mask).sum())


def compute_merged_miou(vegetation_codes: Sequence[int], scan: LabeledCloud, codes: np.ndarray) -> float:
    """Return the mIoU in percent of ground, building, and `vegetation_codes` as one class."""
    merged_code = VEGETATION[-1]
    ground_truth = np.where(np.isin(scan.ground_truth, vegetation_codes), merged_code, scan.ground_truth)
    merged_codes = np.where(np.isin(codes, vegetation_codes), merged_code, codes)
    return compute_miou(ground_truth, merged_codes, (GROUND_CODE, merged_code, BUILDING))


def compute_ground_error(scan: LabeledCloud, codes: np.ndarray) -> float:
    """Return the percentage of points that are wrongly ground or wrongly not ground."""
    return float(100 * np.mean((codes == GROUND_CODE) != (scan.ground_truth == GROUND_CODE)))


def compute_wall_error(scan: LabeledCloud, codes: np.ndarray) -> float:
    """Return the percentage of wall points that are predicted as vegetation. A wall's normal is nearly horizontal."""
    building_mask = scan.ground_truth == BUILDING
    xyz = scan.cloud.xyz[building_mask]
    patches = xyz[KDTree(xyz).query(xyz, WALL_NEIGHBOR_COUNT)[1]]
    patches -= patches.mean(axis=1, keepdims=True)
    normals = np.linalg.eigh(patches.transpose(0, 2, 1) @ patches).eigenvectors[:, :, 0]
    wall_mask = np.abs(normals[:, 2]) < MAX_WALL_NORMAL_Z
    return float(100 * np.isin(codes[building_mask][wall_mask], VEGETATION).mean())


def compute_isolation_ratio(scan: LabeledCloud, codes: np.ndarray) -> float:
    """Return how many points share their class with none of their nearest neighbors, relative to the ground truth."""
    scored_mask = np.isin(scan.ground_truth, scan.class_codes)
    xyz = scan.cloud.xyz[scored_mask]
    neighbor_indices = KDTree(xyz).query(xyz, ISOLATION_NEIGHBOR_COUNT + 1)[1][:, 1:]
    predicted_count, true_count = (
        (values[neighbor_indices] != values[:, None]).all(axis=1).sum()
        for values in (codes[scored_mask], scan.ground_truth[scored_mask])
    )
    return float(predicted_count / true_count)


AIRBORNE_METRICS = {
    "town mIoU": Metric(["town"], compute_scan_miou),
    "village mIoU": Metric(["village"], compute_scan_miou),
    **{
        f"{name} building IoU": Metric([name], functools.partial(compute_class_iou, BUILDING))
        for name in ("town", "village", "canal-town")
    },
    "powerline-b wire IoU": Metric(["powerline-b"], functools.partial(compute_class_iou, WIRE)),
    "ISPRS ground error": Metric(list(ISPRS_SCANS), compute_ground_error),
    "town walls as vegetation": Metric(["town"], compute_wall_error),
    "town isolated points, times the truth's": Metric(["town"], compute_isolation_ratio),
}
CLOSE_RANGE_METRICS = {f"{name} mIoU": Metric([name], compute_scan_miou) for name in CLOSE_RANGE_CODES}
TRANSFER_METRICS = {
    "village": Metric(["village"], functools.partial(compute_merged_miou, VEGETATION)),
    # This scan has code 1 for vegetation and every other object.
    "canal-town": Metric(["canal-town"], functools.partial(compute_merged_miou, (1, *VEGETATION))),
}
METRICS = AIRBORNE_METRICS | CLOSE_RANGE_METRICS | TRANSFER_METRICS


def measure_metric(metric_name: str, draw_index: int, model: Model) -> float:
    """Measure one of `METRICS` for `model`, with the clicks of `draw_index` if it needs any."""
    scan_names, compute = METRICS[metric_name]
    return float(np.mean([compute(*_predict_scan(name, draw_index, model)) for name in scan_names]))


def measure_model_scores(model_name: str) -> dict[str, float]:
    """Measure the figures for the card of the built-in model `model_name`, by name."""
    if model_name == "airborne":
        return {name: measure_metric(name, 0, "airborne") for name in AIRBORNE_METRICS}
    return {name: measure_metric(name, 0, "close-range") for name in CLOSE_RANGE_METRICS}


@functools.lru_cache(maxsize=8)
def _predict_scan(scan_name: str, draw_index: int, model: Model) -> tuple[LabeledCloud, np.ndarray]:
    scan = read_scan(scan_name)
    if model == "desktop forest":
        clicks = get_clicks(scan_name, scan, CLICKS_PER_CLASS, draw_index)
        return scan, classify_with_desktop_forest(scan.cloud, clicks)
    (codes,) = randla_ssl.predict(_train_town_run(draw_index).name if model == "town run" else model, scan.cloud)
    if model != "close-range":
        return scan, np.asarray(codes)
    (card,) = (card for card in randla_ssl.list_models() if card["name"] == model)
    scan_codes = np.full(len(scan.cloud), -1)
    for code, name in card["classes"].items():
        scan_codes[codes == code] = CLOSE_RANGE_CODES[scan_name].get(name, -1)
    return scan, scan_codes


@functools.cache
def _train_town_run(draw_index: int) -> tempfile.TemporaryDirectory:
    directory = tempfile.TemporaryDirectory()
    town = read_scan("town")
    randla_ssl.classify(town.cloud, get_clicks("town", town, CLICKS_PER_CLASS, draw_index), save=directory.name)
    return directory
