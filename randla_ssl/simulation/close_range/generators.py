"""Generate one labeled close-range point cloud from a seed."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from numpy.random import Generator

from randla_ssl.simulation.close_range.classes import Label
from randla_ssl.simulation.close_range.crops import make_crop, make_potted_plant
from randla_ssl.simulation.close_range.interior import build_interior
from randla_ssl.simulation.close_range.model import Scene, compute_directions, compute_rotation, stack_coordinates
from randla_ssl.simulation.close_range.scanners import Points, Survey
from randla_ssl.simulation.close_range.street import build_street
from randla_ssl.simulation.close_range.trees import make_tree
from randla_ssl.simulation.outdoor.site import draw_key, draw_log_uniform

POINT_DTYPE = np.dtype([("x", "f8"), ("y", "f8"), ("z", "f8"), ("label", "u1")])
MIN_POINT_COUNT = 30_000
MAX_POINT_COUNT = 150_000
# The classes that were cut out of a room's scan, and their relative probabilities.
_REMOVED_LABEL_WEIGHTS: dict[tuple[Label, ...], float] = {
    (): 4,
    (Label.CEILING,): 3,
    (Label.CEILING, Label.GROUND): 1.5,
    (Label.CEILING, Label.GROUND, Label.WALL, Label.DOOR, Label.WINDOW): 1.5,
}


def generate_street(seed: int, *, scanner: Literal["sweep", "mobile_mapping", "tripod"] | None = None) -> np.ndarray:
    """Generate a street and scan it.

    Args:
        seed: Non-negative. Equal arguments give equal points.
        scanner: "sweep" is one revolution of a vehicle's 32- or 64-beam lidar, "mobile_mapping" an accumulated
            drive, and "tripod" one to five stations. The default is drawn from `seed`.

    Returns:
        A structured array (N,) of 30,000 to 150,000 points, with `x`, `y`, `z` in meters and `label`, a key of
        `CLASS_NAMES`. The z axis points up, and the heading is random.

    Raises:
        ValueError: If `scanner` is unknown.
    """
    rng = np.random.default_rng(seed)
    name = _choose_scanner(rng, scanner, {"sweep": 6, "mobile_mapping": 2.5, "tripod": 1.5})
    survey = Survey(build_street(rng), rng)
    scan = {"sweep": survey.scan_sweep, "mobile_mapping": survey.scan_drive, "tripod": survey.scan_panoramas}[name]
    xyz, labels = _accumulate_passes(scan)
    # The road is built level, so its grade and its vertical curve are applied to the points.
    xyz[:, 2] += xyz[:, :2] @ rng.normal(0, (0.025, 0.01)) + rng.uniform(0, 0.6) * np.sin(xyz[:, 0] / 25)
    point_count = MAX_POINT_COUNT if name == "sweep" else int(rng.integers(70_000, MAX_POINT_COUNT))
    return _make_cloud(rng, xyz, labels, point_count, use_voxels=name != "sweep" and rng.random() < 0.5)


def generate_interior(
    seed: int, *, scanner: Literal["depth_camera", "tripod", "photogrammetry"] | None = None
) -> np.ndarray:
    """Generate a furnished room and scan it. Some scans have the ceiling, the floor or the walls removed.

    Args:
        seed: Non-negative. Equal arguments give equal points.
        scanner: "depth_camera" gives about 50,000 points with holes and about 1 cm of noise, "tripod" one to five
            stations, and "photogrammetry" a near-uniform density. The default is drawn from `seed`.

    Returns:
        Points as `generate_street` returns them.

    Raises:
        ValueError: If `scanner` is unknown.
    """
    rng = np.random.default_rng(seed)
    name = _choose_scanner(rng, scanner, {"depth_camera": 5, "tripod": 4, "photogrammetry": 1})
    survey = Survey(build_interior(rng), rng)
    is_depth_camera = name == "depth_camera"
    scans = {"tripod": survey.scan_panoramas, "photogrammetry": survey.scan_photographs}
    removed_labels = draw_key(rng, _REMOVED_LABEL_WEIGHTS)
    if is_depth_camera and rng.random() < 0.75:
        removed_labels = removed_labels[:1]
    xyz, labels = _accumulate_passes(scans.get(name, survey.scan_depth_frames), removed_labels)
    point_count = int(rng.integers(40_000, 65_000 if is_depth_camera else MAX_POINT_COUNT))
    return _make_cloud(rng, xyz, labels, point_count, use_voxels=is_depth_camera or rng.random() < 0.7)


def generate_plant(seed: int, *, scanner: Literal["tripod", "photogrammetry"] | None = None) -> np.ndarray:
    """Generate a single tree or a crop, which is usually potted, and scan it.

    Args:
        seed: Non-negative. Equal arguments give equal points.
        scanner: "tripod" or "photogrammetry". The default is drawn from `seed`, and is mostly "tripod" for a tree and
            "photogrammetry" for a crop.

    Returns:
        Points as `generate_street` returns them.

    Raises:
        ValueError: If `scanner` is unknown.
    """
    rng = np.random.default_rng(seed)
    is_tree = rng.random() < 0.5
    name = _choose_scanner(rng, scanner, {"tripod": 9 if is_tree else 0.15, "photogrammetry": 1})
    survey = Survey(_build_plant(rng, is_tree=is_tree), rng)
    xyz, labels = _accumulate_passes(survey.scan_object if name == "tripod" else survey.scan_photographs)
    point_count = int(rng.integers(50_000 if is_tree else 35_000, 130_000))
    return _make_cloud(rng, xyz, labels, point_count, use_voxels=rng.random() < 0.6)


def _build_plant(rng: Generator, *, is_tree: bool) -> Scene:
    if is_tree:
        leaf_count = 0 if rng.random() < 0.06 else int(draw_log_uniform(rng, 6_000, 35_000))
        model = make_tree(rng, draw_log_uniform(rng, 3, 28), leaf_count)
    else:
        model = (make_potted_plant if rng.random() < 0.75 else make_crop)(rng, draw_log_uniform(rng, 0.2, 2.2))
    size = model.compute_size()
    if rng.random() < 0.25:
        model.label = Label.GROUND
        axis = np.linspace(-1, 1, 25) * size[2] * rng.uniform(0.12, 0.3)
        model.add_surfaces(stack_coordinates(axis, axis[:, None], rng.normal(0, 0.002 * size[2], (25, 25))))
    viewpoints = (
        compute_directions(np.linspace(0, 2 * np.pi, 24, endpoint=False), 0) * size.max() * rng.uniform(0.7, 1.4)
    )
    viewpoints[:, 2] = 1.5 if is_tree else rng.uniform(0.1, 1.8, 24) * size[2]
    return Scene(model, viewpoints)


def _choose_scanner(rng: Generator, scanner: str | None, weights: dict[str, float]) -> str:
    if scanner is not None and scanner not in weights:
        raise ValueError(f"scanner must be one of {', '.join(weights)}. Received: scanner={scanner!r}")
    # The draw is unconditional, so `scanner` does not change the scene.
    default = draw_key(rng, weights)
    return scanner or default


def _accumulate_passes(scan: Callable[[], Points], removed_labels: Sequence[Label] = ()) -> Points:
    """Repeat `scan` until `MIN_POINT_COUNT` points outside `removed_labels` are collected."""
    xyz = np.empty((0, 3))
    labels = np.empty(0, np.uint8)
    while len(xyz) < MIN_POINT_COUNT:
        pass_xyz, pass_labels = scan()
        is_retained = ~np.isin(pass_labels, removed_labels)
        xyz = np.concatenate([xyz, pass_xyz[is_retained]])
        labels = np.concatenate([labels, pass_labels[is_retained]])
        # A room with almost no furniture keeps its shell from the second pass on, so the loop terminates.
        if is_retained.sum() < MIN_POINT_COUNT / 4:
            removed_labels = ()
    return xyz, labels


def _make_cloud(
    rng: Generator, xyz: np.ndarray, labels: np.ndarray, point_count: int, *, use_voxels: bool
) -> np.ndarray:
    """Downsample to at most `point_count` points, by voxels or at random, and rotate them about the z axis."""
    xyz = xyz @ compute_rotation(rng.uniform(0, 2 * np.pi))
    indices = rng.permutation(len(xyz))
    if use_voxels and len(xyz) > point_count:
        indices = indices[_rank_by_voxel(xyz[indices], point_count)]
    indices = np.sort(indices[:point_count])
    cloud = np.zeros(len(indices), POINT_DTYPE)
    cloud["x"], cloud["y"], cloud["z"] = xyz[indices].T
    cloud["label"] = labels[indices]
    return cloud


def _rank_by_voxel(xyz: np.ndarray, point_count: int) -> np.ndarray:
    """Return a stable order (N,) that starts with one point from each of about `point_count` occupied voxels."""
    offsets = xyz - xyz.min(axis=0)
    voxel_size = offsets.max() / 300
    strides = np.array([1, 2**20, 2**40])
    for _ in range(3):
        keys = np.sort((offsets / voxel_size).astype(np.int64) @ strides)
        voxel_size *= ((1 + np.count_nonzero(np.diff(keys))) / point_count) ** 0.6
    is_duplicate = np.ones(len(xyz), bool)
    is_duplicate[np.unique((offsets / voxel_size).astype(np.int64) @ strides, return_index=True)[1]] = False
    return np.argsort(is_duplicate, kind="stable")
