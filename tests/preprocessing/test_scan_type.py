import numpy as np
import pytest

from randla_ssl.formats import open_cloud
from randla_ssl.preprocessing.scan_type import explain_non_airborne
from randla_ssl.preprocessing.statistics import get_statistics

RNG = np.random.default_rng(0)
GROUND = RNG.uniform(0, [60, 60, 0.05], (20_000, 3))
WALL = RNG.uniform(0, [60, 0.05, 30], (10_000, 3))
ANGLES = RNG.uniform(0, 2 * np.pi, 20_000)
TRIPOD_GROUND = np.column_stack([np.cos(ANGLES), np.sin(ANGLES), 0 * ANGLES]) * 80 ** RNG.random((20_000, 1))


def explain_cloud(xyz):
    return explain_non_airborne(get_statistics(open_cloud(xyz)))


def test_evenly_sampled_ground_is_airborne():
    assert explain_cloud(GROUND) is None


@pytest.mark.parametrize(
    ("xyz", "cause"),
    [
        (GROUND / 10, "m wide"),
        (GROUND * 1000, "m apart"),
        (TRIPOD_GROUND, "spacing varies"),
        (np.vstack([GROUND, WALL]), "vertical surfaces"),
    ],
)
def test_other_scans_get_a_cause(xyz, cause):
    assert cause in explain_cloud(xyz)
