"""Properties of generated streets, interiors and plants, measured on the points alone."""

from functools import cache

import numpy as np
import pytest
from numpy.lib.recfunctions import structured_to_unstructured
from scipy.spatial import KDTree

from randla_ssl.simulation.close_range import CLASS_NAMES, generate_interior, generate_plant, generate_street
from randla_ssl.simulation.close_range.classes import Label

SCANNERS = {
    generate_street: ("sweep", "mobile_mapping", "tripod"),
    generate_interior: ("depth_camera", "tripod", "photogrammetry"),
    generate_plant: ("tripod", "photogrammetry"),
}
CASES = [(generate, scanner) for generate, scanners in SCANNERS.items() for scanner in scanners]


@cache
def generate_cloud(generate, scanner):
    return generate(CASES.index((generate, scanner)), scanner=scanner)


def get_xyz(cloud):
    return structured_to_unstructured(cloud[["x", "y", "z"]])


@pytest.mark.parametrize(("generate", "scanner"), CASES)
def test_cloud_has_finite_points_and_known_labels(generate, scanner):
    cloud = generate_cloud(generate, scanner)
    assert 30_000 <= len(cloud) <= 150_000
    assert np.isfinite(get_xyz(cloud)).all()
    assert set(np.unique(cloud["label"])) <= set(CLASS_NAMES)
    assert len(np.unique(cloud["label"])) >= 2


@pytest.mark.parametrize("generate", SCANNERS)
def test_seed_determines_cloud(generate):
    scanner = SCANNERS[generate][0]
    seed = CASES.index((generate, scanner))
    assert np.array_equal(generate(seed, scanner=scanner), generate_cloud(generate, scanner))
    assert not np.array_equal(generate(seed + 1, scanner=scanner), generate_cloud(generate, scanner))


@pytest.mark.parametrize("generate", SCANNERS)
def test_unknown_scanner_raises(generate):
    with pytest.raises(ValueError, match="scanner='sonar'"):
        generate(0, scanner="sonar")


def test_furniture_has_realistic_heights():
    cloud = np.concatenate([generate_cloud(generate_interior, scanner) for scanner in SCANNERS[generate_interior]])
    assert 0.35 < np.median(cloud["z"][cloud["label"] == Label.TABLE]) < 0.8
    assert 0.35 < np.median(cloud["z"][cloud["label"] == Label.CHAIR]) < 0.9
    assert np.abs(cloud["z"][cloud["label"] == Label.GROUND]).max() < 0.15


def test_sweep_is_less_uniform_than_photogrammetry():
    def compute_spacing_ratio(cloud):
        xyz = get_xyz(cloud)
        distances = KDTree(xyz).query(xyz[::50], 16)[0][:, -1]
        return np.quantile(distances, 0.95) / np.quantile(distances, 0.05)

    assert compute_spacing_ratio(generate_cloud(generate_plant, "photogrammetry")) < 3
    assert compute_spacing_ratio(generate_cloud(generate_street, "sweep")) > 3
