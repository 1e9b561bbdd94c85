"""The labeled real scans that accuracy is measured on, and the random clicks in them."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import EVALUATED_CLASS_CODES
from randla_ssl.formats import Cloud, open_cloud, read_clicks


class ValidationScan(NamedTuple):
    """A file under `RANDLA_SSL_DATA`, and the class codes that are clicked and scored in it."""

    relative_path: str
    class_codes: tuple[int, ...]


class LabeledCloud(NamedTuple):
    """A cloud without labels, its true class codes (N,), and the codes that are clicked and scored in it."""

    cloud: Cloud
    ground_truth: np.ndarray
    class_codes: tuple[int, ...]


CLICKED_SCANS = {
    "village": ValidationScan("village/village.laz", EVALUATED_CLASS_CODES),
    "town": ValidationScan("town/town.laz", EVALUATED_CLASS_CODES),
    "canal-town": ValidationScan("scans/canal-town.laz", (1, 2, 6)),
    "powerline-b": ValidationScan("scans/powerline-b.laz", (1, 2, 9, 14)),
    "office": ValidationScan("scans/office.laz", (1, 2, 3, 4, 5)),
    "tree": ValidationScan("scans/tree.laz", (1, 2)),
    "maize": ValidationScan("scans/maize.laz", (1, 2, 3)),
}
ISPRS_SCANS = {
    f"ISPRS {sample}": ValidationScan(f"isprs/samp{sample}.laz", (0, 2)) for sample in (11, 21, 23, 31, 42, 52, 54, 71)
}
SCANS = CLICKED_SCANS | ISPRS_SCANS


def get_data_directory() -> Path:
    """Return the directory that `RANDLA_SSL_DATA` names, or exit if it is not set."""
    if not os.environ.get("RANDLA_SSL_DATA"):
        raise SystemExit("RANDLA_SSL_DATA must name the directory of the real scans; see docs/accuracy.md")
    return Path(os.environ["RANDLA_SSL_DATA"]).absolute()


def get_scan_path(scan_name: str) -> Path:
    """Return the path of one of `SCANS`."""
    return get_data_directory() / SCANS[scan_name].relative_path


def find_scan_path(scan_name: str) -> Path | None:
    """Return the absolute path of one of `SCANS`, or None if `RANDLA_SSL_DATA` is not set."""
    return get_scan_path(scan_name) if os.environ.get("RANDLA_SSL_DATA") else None


def read_scan(scan_name: str) -> LabeledCloud:
    """Read one of `SCANS`, and separate its labels from it."""
    return hide_labels(open_cloud(get_scan_path(scan_name)).read(), SCANS[scan_name].class_codes)


def hide_labels(cloud: Cloud, class_codes: tuple[int, ...]) -> LabeledCloud:
    """Separate the labels from `cloud`, of which `class_codes` are scored."""
    unlabeled_cloud = Cloud(cloud.xyz, cloud.channels, labels=None, usable=cloud.usable)
    return LabeledCloud(unlabeled_cloud, np.asarray(cloud.labels), class_codes)


def draw_clicks(scan: LabeledCloud, clicks_per_class: int, rng: np.random.Generator) -> np.ndarray:
    """Return (n, 4) rows of x, y, z and class code, drawn uniformly within each scored class of `scan`."""
    point_indices = np.concatenate(
        [rng.choice(np.flatnonzero(scan.ground_truth == code), clicks_per_class) for code in scan.class_codes]
    )
    return np.column_stack([scan.cloud.xyz[point_indices], scan.ground_truth[point_indices]])


def get_clicks(scan_name: str, scan: LabeledCloud, clicks_per_class: int, draw_index: int) -> np.ndarray:
    """Get one draw of clicks: the stored one if the scan has a `clicks` directory, and otherwise a seeded one.

    Args:
        scan_name: One of `SCANS`.
        scan: The result of `read_scan`.
        clicks_per_class: 1, 5 or 20.
        draw_index: 0, 1 or 2.

    Returns:
        (n, 4) rows of x, y, z and class code.
    """
    directory = get_scan_path(scan_name).with_name("clicks")
    if not directory.exists():
        return draw_clicks(scan, clicks_per_class, np.random.default_rng([draw_index, clicks_per_class]))
    clicks = read_clicks(directory / f"{clicks_per_class}-per-class-{'abc'[draw_index]}.csv")
    return np.column_stack([clicks.xyz, np.array(clicks.labels, int)])
