"""Test the scores of a confusion matrix."""

import numpy as np

from randla_ssl.inference.metrics import compute_scores


def test_scores_exclude_class_without_true_or_predicted_points():
    scores = compute_scores(np.array([[3, 1, 0], [0, 4, 0], [0, 0, 0]]), [2, 5, 6])
    assert scores["iou"] == {2: 75, 5: 80, 6: None}
    assert (scores["miou"], scores["macc"], scores["oa"]) == (77.5, 87.5, 87.5)
