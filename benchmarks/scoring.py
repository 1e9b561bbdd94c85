"""The mIoU of the benchmarks. Unlike `evaluate`, it counts a point without a prediction as a false negative."""

from collections.abc import Sequence

import numpy as np


def compute_miou(ground_truth: np.ndarray, predictions: np.ndarray, class_codes: Sequence[int]) -> float:
    """Compute the mIoU over all points whose true class is in `class_codes`.

    Args:
        ground_truth: (N,) true class codes.
        predictions: (N,) predicted class codes. Any value outside `class_codes`, such as -1, is an error.
        class_codes: (C,) the evaluated class codes, ascending.

    Returns:
        The mIoU in percent.
    """
    from randla_ssl.inference.metrics import compute_confusion_matrix

    predicted_mask = np.isin(ground_truth, class_codes) & np.isin(predictions, class_codes)
    confusion = compute_confusion_matrix(ground_truth[predicted_mask], predictions[predicted_mask], class_codes)
    return compute_miou_from_confusion(confusion, ground_truth, class_codes)


def compute_miou_from_confusion(confusion: np.ndarray, ground_truth: np.ndarray, class_codes: Sequence[int]) -> float:
    """Compute the mIoU from a confusion matrix that omits the points without a prediction.

    Args:
        confusion: (C, C) point counts, with a row for each true class and a column for each predicted class.
        ground_truth: (N,) the true class codes of all points, including those that `confusion` omits.
        class_codes: (C,) the class code of each row and column.

    Returns:
        The mIoU in percent. A class with no true and no predicted point is excluded from the mean.
    """
    true_counts = np.array([np.count_nonzero(ground_truth == code) for code in class_codes])
    correct_counts = np.diag(confusion)
    union_counts = true_counts + confusion.sum(axis=0) - correct_counts
    present_mask = union_counts > 0
    return float(100 * np.mean(correct_counts[present_mask] / union_counts[present_mask]))


def format_scores(scores: Sequence[float], expected_count: int) -> str:
    """Return the mean and standard deviation of `scores`, and their count if it is below `expected_count`."""
    if not scores:
        return "not run"
    text = f"{np.mean(scores):.1f}"
    if len(scores) > 1:
        text += f" ± {np.std(scores, ddof=1):.1f}"
    if len(scores) < expected_count:
        text += f" ({len(scores)} of {expected_count})"
    return text
