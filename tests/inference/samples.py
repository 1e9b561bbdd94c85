"""A scan with masks for its existing classes, and the helpers that the inference tests share."""

import laspy
import numpy as np

from randla_ssl.cli import main
from randla_ssl.config.schema import ResolvedConfig
from randla_ssl.preprocessing.features.standardization import FeatureStatistics
from randla_ssl.runs.manifest import Manifest
from tests.samples import GROUND, get_xyz, make_outdoor_scene, replace_labels, sample_click_indices, write_las

UNCLASSIFIED = 1
WATER = 9
BRIDGE = 17
CLOUD = make_outdoor_scene()
TRUE_CODES = CLOUD["label"].astype(np.int32)
CLICK_INDICES = sample_click_indices(CLOUD)
CLICKS = np.column_stack([get_xyz(CLOUD), TRUE_CODES])[CLICK_INDICES]
UNCLICKED_MASK = ~np.isin(np.arange(len(CLOUD)), CLICK_INDICES)
WATER_MASK = (TRUE_CODES == GROUND) & (CLOUD["x"] > 17) & UNCLICKED_MASK
BRIDGE_MASK = (TRUE_CODES == GROUND) & (CLOUD["x"] < 2) & UNCLICKED_MASK
# Half of the true ground, so that the model predicts ground on many points that lack the class.
EXISTING_GROUND_MASK = (TRUE_CODES == GROUND) & (np.arange(len(CLOUD)) % 2 == 0)
EXISTING_GROUND_CODES = np.where(EXISTING_GROUND_MASK, GROUND, UNCLASSIFIED)


def write_scan(path, codes):
    return write_las(path, replace_labels(CLOUD, codes))


def read_codes(path):
    return np.array(laspy.read(path).classification)


def run_command(*arguments):
    main(list(map(str, arguments)))


def add_outliers(cloud, outlier_indices):
    """Return a copy of `cloud` in which some points are far above all others, and far from each other."""
    copy = cloud.copy()
    copy["z"][outlier_indices] = 100 * (1 + np.arange(len(outlier_indices)))
    return copy


def create_manifest(feature_names, data_settings, network_settings=None, spacing=0.1):
    """Return the manifest of a small network with the classes 2, 6 and 9."""
    config = ResolvedConfig(
        data={"grid": 0.1, "points": 256, "batch": 2} | data_settings,
        network={"widths": [8, 16], "ratios": [4, 4]} | (network_settings or {}),
    )
    feature_count = len(feature_names)
    statistics = FeatureStatistics(names=feature_names, mean=[100] * feature_count, deviation=[5] * feature_count)
    return Manifest(
        command="train-weak",
        identity="",
        encoder_identity="",
        config=config,
        features=statistics,
        spacing=spacing,
        classes=[2, 6, 9],
    )
