import numpy as np
import pytest

import randla_ssl
from randla_ssl.methods.teacher.accuracy import can_estimate_accuracy
from tests.samples import BUILDING, TINY_SETTINGS, get_xyz, make_outdoor_scene, replace_labels, sample_click_indices

CLOUD = make_outdoor_scene()


@pytest.mark.slow
def test_dense_labels_beside_a_few_clicks_give_no_estimate():
    codes = np.where(CLOUD["label"] == BUILDING, 0, CLOUD["label"])
    click_indices = sample_click_indices(CLOUD, 20)
    codes[click_indices] = CLOUD["label"][click_indices]
    result = randla_ssl.classify(replace_labels(CLOUD, codes), classes=[2, 5, 6], set=TINY_SETTINGS)
    assert result.accuracy is None
    assert result.held_out == {}


@pytest.mark.slow
def test_the_estimate_from_separate_clicks_tracks_the_accuracy():
    clicks = np.column_stack([get_xyz(CLOUD), CLOUD["label"]])[sample_click_indices(CLOUD, 20)]
    result = randla_ssl.classify(CLOUD, clicks, set=TINY_SETTINGS | {"train.steps": 30})
    assert result.accuracy == pytest.approx(100 * (result.codes == CLOUD["label"]).mean(), abs=5)


@pytest.mark.parametrize(
    ("label_counts", "extent", "expected"), [([20, 20], 100, True), ([20, 20], 0.5, False), ([300, 20], 100, False)]
)
def test_an_estimate_needs_balanced_and_separate_labels(label_counts, extent, expected):
    class_indices = np.repeat([0, 1], label_counts)
    xyz = np.random.default_rng(0).uniform(0, extent, (len(class_indices), 3))
    assert can_estimate_accuracy(xyz, class_indices, spacing=0.2) is expected
