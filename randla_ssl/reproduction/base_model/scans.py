"""Real training scans for the built-in airborne model: their codes remapped, and thinned copies of them."""

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from randla_ssl.formats import open_cloud
from randla_ssl.simulation.outdoor import materials
from randla_ssl.simulation.outdoor.landscape import POINT_DTYPE, ReturnMode

UNLABELED = 0
# Under this height in meters, IGN's code 1 marks rejected ground points, not objects.
MIN_OBJECT_HEIGHT = 0.3
# Water further than this many meters from land is dropped, or open water would fill most crops of its scan.
MAX_SHORE_DISTANCE = 20.0
# A copy is stretched by up to this factor along each horizontal axis, and tilted by up to this slope.
MAX_STRETCH = 1.25
MAX_TILT = 0.25


class ScanCopy(NamedTuple):
    """A copy of a scan with the random `fraction` of its points.

    `returns` is as in `generate_landscape`. "first" keeps only first returns, which makes every crown opaque.
    """

    fraction: float
    returns: ReturnMode | Literal["first"]


class TrainingScan(NamedTuple):
    """A file, the codes in it that have their ASPRS meaning, and the copies to train on."""

    relative_path: str
    trusted_codes: tuple[int, ...]
    copies: tuple[ScanCopy, ...]


_IGN_CODES = (1, 2, 3, 4, 5, 6, 9, 17)
_DENSE_COPIES = (
    ScanCopy(1, "all"),
    ScanCopy(0.6, "all"),
    ScanCopy(0.45, "absent"),
    ScanCopy(0.4, "all"),
    ScanCopy(0.3, "all"),
    ScanCopy(0.2, "all"),
    ScanCopy(0.15, "absent"),
    ScanCopy(0.1, "all"),
    ScanCopy(0.03, "last"),
    ScanCopy(0.8, "first"),
    ScanCopy(0.4, "first"),
    ScanCopy(0.25, "first"),
    ScanCopy(0.15, "first"),
)
# Validation scans must never be listed. In AHN, 1 includes vegetation and pylons, and 26 is any civil structure.
TRAINING_SCANS = (
    TrainingScan("scans/hamlet.laz", _IGN_CODES, _DENSE_COPIES),
    TrainingScan("scans/suburb.laz", _IGN_CODES, _DENSE_COPIES),
    TrainingScan("scans/riverbank.laz", _IGN_CODES, _DENSE_COPIES[3::2]),
    TrainingScan("scans/sparse-rural.laz", _IGN_CODES, (ScanCopy(1, "all"),)),
    TrainingScan("scans/powerline-a.laz", (2, 9, 14), (ScanCopy(0.7, "absent"),)),
    TrainingScan("scans/dike.laz", (2, 9), (ScanCopy(1, "all"),)),
    TrainingScan("scans/dry-forest.laz", (2, 5), (ScanCopy(0.5, "all"), ScanCopy(0.12, "last"), ScanCopy(1, "first"))),
)
REAL_DATA_CREDITS = (
    "LiDAR HD, IGN (France), Licence Ouverte 2.0: four scans",
    "Actueel Hoogtebestand Nederland (AHN3 and AHN4), CC0: two scans",
    "Island of Hawaii lidar 2019, NOAA and USGS, public domain: one scan",
)


def read_training_scan(path: Path, trusted_codes: tuple[int, ...]) -> np.ndarray:
    """Read a scan in meters, with labels that mean what the simulator's do.

    Args:
        path: The file. It must have ground points.
        trusted_codes: Points with any other code become `UNLABELED`.

    Returns:
        (N,) points with the fields of `generate_landscape`.
    """
    chunks = [chunk[chunk.usable] for chunk in open_cloud(path).iterate_chunks()]
    xyz = np.concatenate([chunk.xyz for chunk in chunks])
    codes = np.concatenate([np.asarray(chunk.labels) for chunk in chunks])
    points = np.zeros(len(xyz), POINT_DTYPE)
    points["x"], points["y"], points["z"] = (xyz - xyz.mean(axis=0)).T
    for name in ("return_number", "number_of_returns"):
        points[name] = np.concatenate([chunk.channels[name] for chunk in chunks])

    ground = xyz[codes == materials.GROUND]
    distances, neighbor_indices = KDTree(ground[:, :2]).query(xyz[:, :2], 4)
    heights = xyz[:, 2] - ground[neighbor_indices, 2].mean(axis=1)
    labels = np.where(np.isin(codes, trusted_codes), codes, UNLABELED)
    labels[(labels == materials.OTHER) & (heights < MIN_OBJECT_HEIGHT)] = UNLABELED
    if materials.LOW_VEGETATION not in trusted_codes:
        bands = materials.LOW_VEGETATION + np.digitize(heights, materials.VEGETATION_BAND_EDGES)
        labels = np.where(labels == materials.HIGH_VEGETATION, bands, labels)
    points["label"] = labels
    return points[(codes != materials.WATER) | (distances[:, 0] < MAX_SHORE_DISTANCE)]


def make_scan_copy(points: np.ndarray, copy: ScanCopy, rng: np.random.Generator) -> np.ndarray:
    """Return a thinned, distorted and randomly rotated copy (n,) of `points` (N,), as `copy` specifies."""
    points = points[rng.random(len(points)) < copy.fraction]
    if copy.returns == "last":
        points = points[points["return_number"] == points["number_of_returns"]]
    elif copy.returns == "first":
        points = points[points["return_number"] == 1]
    if copy.returns != "all":
        points["return_number"] = points["number_of_returns"] = 0 if copy.returns == "absent" else 1
    if not (points["label"] == materials.WATER).any():
        points["z"] += MAX_TILT * rng.uniform(-1, 1) ** 3 * points["x"]
    x_scale, y_scale = MAX_STRETCH ** rng.uniform(-1, 1, 2)
    rotated = (x_scale * points["x"] + 1j * y_scale * points["y"]) * np.exp(1j * rng.uniform(0, 2 * np.pi))
    points["x"] = rotated.real
    points["y"] = rotated.imag
    # Moves the scan relative to the voxel grid.
    points["z"] += rng.random()
    return points
