"""Test the mIoU of the accuracy benchmarks."""

import numpy as np

from benchmarks.scoring import compute_miou


def test_miou_counts_missing_predictions_as_errors_and_ignores_unevaluated_classes():
    ground_truth = np.array([2, 2, 2, 2, 5, 5, 1])
    predictions = np.array([2, 2, 2, -1, 5, 9, 2])
    assert compute_miou(ground_truth, predictions, [2, 5, 6]) == (75 + 50) / 2
