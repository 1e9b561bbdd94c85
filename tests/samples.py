"""Small labeled point clouds, and settings that train on them in about two seconds."""

from pathlib import Path

import laspy
import numpy as np
import pyproj

from randla_ssl.config.schema import DataConfig
from randla_ssl.formats import open_cloud

GROUND = 2
TREE = 5
BUILDING = 6
TINY_SETTINGS = {
    "data.points": 256,
    "data.batch": 2,
    # Tracing dominates a run this small, and its time is proportional to the number of levels.
    "network.widths": [8],
    "train.epochs": 2,
    "train.steps": 3,
    "pretrain.epochs": 1,
    "pretrain.steps": 2,
    "teacher.trees": 8,
}
TINY_FLAGS = ["--set", *(f"{key}={value}" for key, value in TINY_SETTINGS.items())]
COLOR_NAMES = ("red", "green", "blue")
FIELDS = [*((axis, "f8") for axis in "xyz"), *((name, "u1") for name in COLOR_NAMES), ("label", "u1")]
MEAN_COLORS = {GROUND: (120, 110, 80), TREE: (50, 130, 50), BUILDING: (170, 70, 60)}


def make_outdoor_scene(seed=0, count=4000, origin=(0.0, 0.0, 0.0)):
    """Return a structured array of `count` points: a sloping 20 m square, a flat-roofed building and a tree."""
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, 20, (count, 2))
    building_center = rng.uniform(4, 7, 2)
    tree_center = rng.uniform(13, 16, 2)
    building_mask = np.abs(xy - building_center).max(axis=1) < 3.5
    tree_mask = (np.hypot(*(xy - tree_center).T) < 4) & (rng.random(count) < 0.8)
    labels = np.select([building_mask, tree_mask], [BUILDING, TREE], GROUND)
    z = np.select([building_mask, tree_mask], [6, rng.uniform(3, 7, count)], 0.05 * xy[:, 0])
    xyz = np.column_stack([xy, z + rng.normal(0, 0.02, count)]).round(3) + origin
    mean_colors = np.array(list(MEAN_COLORS.values()))[np.searchsorted(list(MEAN_COLORS), labels)]
    colors = (mean_colors + rng.normal(0, 12, (count, 3))).clip(0, 255)
    return np.array(np.rec.fromarrays([*xyz.T, *colors.T, labels], dtype=FIELDS))


def get_xyz(cloud):
    return np.column_stack([cloud[axis] for axis in "xyz"])


def replace_labels(cloud, labels):
    relabeled_cloud = cloud.copy()
    relabeled_cloud["label"] = labels
    return relabeled_cloud


def sample_click_indices(cloud, per_class=5, seed=0):
    """Return the indices of `per_class` random points of each class."""
    rng = np.random.default_rng(seed)
    indices_by_class = [np.flatnonzero(cloud["label"] == code) for code in np.unique(cloud["label"])]
    return np.concatenate([rng.choice(indices, per_class, replace=False) for indices in indices_by_class])


def write_clicks_table(path, xyz, labels):
    lines = (f"{x},{y},{z},{label}" for (x, y, z), label in zip(xyz.tolist(), labels, strict=True))
    path.write_text("\n".join(["x,y,z,label", *lines]))
    return path


def write_las(path, cloud, crs="EPSG:2154", point_format=7):
    """Write `cloud` as LAS 1.4, with GPS times and an extra dimension named `deviation`, and return `path`."""
    xyz = get_xyz(cloud)
    header = laspy.LasHeader(version="1.4", point_format=point_format)
    header.scales = [0.001] * 3
    header.offsets = np.floor(xyz.min(axis=0))
    header.add_extra_dim(laspy.ExtraBytesParams("deviation", "u2"))
    header.add_crs(pyproj.CRS(crs))
    las = laspy.LasData(header)
    las.xyz = xyz
    for name in COLOR_NAMES:
        las[name] = cloud[name].astype(np.uint16) * 257
    las.classification = cloud["label"]
    las.gps_time = np.arange(len(cloud)) * 0.5
    las.deviation = np.arange(len(cloud)) % 1000
    las.write(path)
    return path


def prepare_test_scenes(cloud, **settings):
    """Prepare the scenes of `cloud`. `settings` are fields of `DataConfig`."""
    # This module imports TensorFlow, which the format tests do not need.
    from randla_ssl.preprocessing.cache import prepare_scenes

    default_settings = {"grid": 0.5, "channels": list(COLOR_NAMES)}
    return prepare_scenes(open_cloud(cloud), DataConfig(**default_settings | settings))


def read_weights(run):
    with np.load(Path(run) / "weights.npz") as archive:
        return dict(archive)


def have_equal_weights(first_run, second_run):
    first_weights = read_weights(first_run)
    second_weights = read_weights(second_run)
    return all(np.array_equal(first_weights[name], second_weights[name]) for name in first_weights)
