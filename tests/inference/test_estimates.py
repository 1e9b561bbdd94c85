"""Test the estimates that need no reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from randla_ssl.inference import estimates


@given(correct_count=st.integers(0, 50), wrong_count=st.integers(1, 50))
def test_wilson_interval_matches_scipy(correct_count, wrong_count):
    click_count = correct_count + wrong_count
    expected = 100 * np.array(binomtest(correct_count, click_count).proportion_ci(method="wilson"))
    assert estimates.compute_wilson_interval(correct_count, click_count) == pytest.approx(expected, abs=1e-4)


def test_recall_is_shown_from_the_count_whose_widest_interval_is_under_50_points():
    assert estimates.format_recall_interval(11, 11) is None
    assert np.ptp(estimates.compute_wilson_interval(5, 11)) > 50
    assert estimates.format_recall_interval(6, 12) == "25 to 75% (6 of 12)"


def test_pooled_interval_ignores_single_clicks():
    assert estimates.format_pooled_interval([(10, 10), (0, 1), (8, 10)]) == "70 to 97% (18 of 20)"
    assert estimates.format_pooled_interval([]) is None


def test_precision_is_the_mean_confidence_and_omits_kept_classes(monkeypatch):
    monkeypatch.setattr(estimates, "CHUNK_SIZE", 2)
    totals = estimates.ConfidenceTotals()
    totals.add_points(np.array([6, 2, 6, 2, 5]), np.array([0.5, 1, 1, 1, 0.25]))
    assert totals.estimate_precision() == {5: 25, 6: 75}
