"""The effect of building footprints, of leaving points unclassified, and the calibration of the confidence."""

import functools
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy import ndimage

import randla_ssl
from benchmarks.validation_scans import LabeledCloud, get_clicks, read_scan
from benchmarks.zero_click import BUILDING, CLICKS_PER_CLASS, compute_class_iou, compute_scan_miou
from randla_ssl.formats.source import UNCLASSIFIED

if TYPE_CHECKING:
    from randla_ssl.inference.classification_result import ClassificationResult

# With `listed classes`, the clicked classes are also passed as `classes`, so that no point stays unclassified.
type Labels = Literal["none", "footprints", "clicks", "listed classes"]

PIXEL_SIZE = 0.5
FOOTPRINT_SHIFT = 1.0
CONFIDENCE_BIN_COUNT = 15


def write_footprints(scan: LabeledCloud, path: Path) -> None:
    """Trace the true building points on a raster, and write the outlines as GeoJSON, shifted diagonally."""
    from rasterio import Affine, features

    xy = scan.cloud.xyz[scan.ground_truth == BUILDING, :2]
    origin = xy.min(axis=0) - 10 * PIXEL_SIZE
    columns, rows = ((xy - origin) / PIXEL_SIZE).astype(int).T
    image = np.zeros((rows.max() + 10, columns.max() + 10), bool)
    image[rows, columns] = True
    image = ndimage.binary_fill_holes(ndimage.binary_closing(image))
    x, y = origin + FOOTPRINT_SHIFT / np.sqrt(2)
    shapes = features.shapes(image.astype(np.uint8), image, transform=Affine(PIXEL_SIZE, 0, x, 0, PIXEL_SIZE, y))
    polygons = [{"type": "Feature", "properties": {"class": BUILDING}, "geometry": shape} for shape, _ in shapes]
    crs = {"type": "name", "properties": {"name": "EPSG:2154"}}
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": polygons}))


def compute_calibration_error(scan: LabeledCloud, result: "ClassificationResult") -> float:
    """Return the expected calibration error in percent, over the scored classes and the true class 1."""
    scored_mask = np.isin(scan.ground_truth, [UNCLASSIFIED, *scan.class_codes]) & (result.codes >= 0)
    confidence = result.confidence[scored_mask]
    bin_indices = np.minimum(confidence * CONFIDENCE_BIN_COUNT, CONFIDENCE_BIN_COUNT - 1).astype(int)
    gaps = np.bincount(bin_indices, confidence - (result.codes == scan.ground_truth)[scored_mask])
    return float(100 * np.abs(gaps).sum() / len(confidence))


def measure_survey_figure(scan_name: str, draw_index: int, figure_name: str) -> float:
    """Measure one of `SURVEY_FIGURES` on the village or the town, with the clicks of `draw_index`."""
    return SURVEY_FIGURES[figure_name](read_scan(scan_name), functools.partial(_classify_scan, scan_name, draw_index))


@functools.lru_cache(maxsize=4)
def _classify_scan(scan_name: str, draw_index: int, labels: Labels) -> "ClassificationResult":
    scan = read_scan(scan_name)
    if labels == "none":
        return randla_ssl.classify(scan.cloud)
    if labels == "footprints":
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "footprints.geojson"
            write_footprints(scan, path)
            return randla_ssl.classify(scan.cloud, polygons=path)
    clicks = get_clicks(scan_name, scan, CLICKS_PER_CLASS, draw_index)
    return randla_ssl.classify(scan.cloud, clicks, classes=scan.class_codes if labels == "listed classes" else None)


type _Classify = Callable[[Labels], "ClassificationResult"]


def _compute_footprint_gain(class_code: int, scan: LabeledCloud, classify: _Classify) -> float:
    iou = compute_class_iou(class_code, scan, classify("footprints").codes)
    return iou - compute_class_iou(class_code, scan, classify("none").codes)


SURVEY_FIGURES: dict[str, Callable[[LabeledCloud, _Classify], float]] = {
    "footprints: change in building IoU": functools.partial(_compute_footprint_gain, BUILDING),
    "footprints: lowest change in any IoU": lambda scan, classify: min(
        _compute_footprint_gain(code, scan, classify) for code in scan.class_codes
    ),
    "clicks: percent of class 1 left unclassified": lambda scan, classify: float(
        100 * np.mean(classify("clicks").codes[scan.ground_truth == UNCLASSIFIED] == UNCLASSIFIED)
    ),
    "clicks: its cost in mIoU": lambda scan, classify: (
        compute_scan_miou(scan, classify("listed classes").codes) - compute_scan_miou(scan, classify("clicks").codes)
    ),
    "clicks: calibration error": lambda scan, classify: compute_calibration_error(scan, classify("clicks")),
    "no labels: calibration error": lambda scan, classify: compute_calibration_error(scan, classify("none")),
}
