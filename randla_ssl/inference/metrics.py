"""mIoU, mAcc and OA, computed from a confusion matrix."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

import numpy as np

from randla_ssl.preprocessing.voting import count_votes


class Scores(TypedDict):
    """Segmentation scores over C classes, in percent.

    Attributes:
        miou: Mean intersection over union of the classes that have one.
        macc: Mean recall of the classes that occur in the ground truth.
        oa: Overall accuracy.
        iou: Intersection over union by class code. It is None for a class with no true and no predicted point.
        confusion: (C, C) point counts, with a row for each true class and a column for each predicted class.
        classes: (C,) the class code of each row and column, ascending.
        names: The name of each class code that has one.
        unknown_classes: The point count of each true class that the model does not predict. These points are excluded
            from every score.
        unclassified: Only for a run that can leave points unclassified: how many of each class it left. They count as
            errors, and are not in `confusion`.
    """

    miou: float
    macc: float
    oa: float
    iou: dict[int, float | None]
    confusion: list[list[int]]
    classes: list[int]
    names: dict[int, str]
    unknown_classes: dict[int, int]
    unclassified: NotRequired[dict[int, int]]


def compute_confusion_matrix(
    true_codes: np.ndarray, predicted_codes: np.ndarray, class_codes: Sequence[int]
) -> np.ndarray:
    """Count the points of each pair of true and predicted class.

    Args:
        true_codes: (N,) the ground truth. Every value must be in `class_codes`.
        predicted_codes: (N,) the predictions. Every value must be in `class_codes`.
        class_codes: (C,) class codes, ascending.

    Returns:
        (C, C) counts, with a row for each true class and a column for each predicted class.
    """
    class_count = len(class_codes)
    true_indices = np.searchsorted(class_codes, true_codes)
    predicted_indices = np.searchsorted(class_codes, predicted_codes)
    return count_votes(true_indices, predicted_indices, class_count, class_count)


def compute_scores(
    confusion: np.ndarray, class_codes: Sequence[int], class_names: dict[int, str] | None = None
) -> Scores:
    """Compute the segmentation scores of a confusion matrix.

    Args:
        confusion: (C, C) the result of `compute_confusion_matrix`. Further columns may count the points that were
            predicted as none of the classes, which are errors.
        class_codes: (C,) the class code of each row and column.
        class_names: The name of each class code that has one.

    Returns:
        The scores. A class with no true and no predicted point has no IoU, and is excluded from the mean.
    """
    true_counts = confusion.sum(axis=1)
    confusion = confusion[:, : len(class_codes)]
    correct_counts = np.diag(confusion)
    union_counts = true_counts + confusion.sum(axis=0) - correct_counts
    iou = {
        code: float(100 * correct_count / union_count) if union_count else None
        for code, correct_count, union_count in zip(class_codes, correct_counts, union_counts, strict=True)
    }
    present_mask = true_counts > 0
    return Scores(
        miou=float(np.mean([value for value in iou.values() if value is not None])),
        macc=float(100 * np.mean(correct_counts[present_mask] / true_counts[present_mask])),
        oa=float(100 * correct_counts.sum() / true_counts.sum()),
        iou=iou,
        confusion=confusion.tolist(),
        classes=list(class_codes),
        names=class_names or {},
        unknown_classes={},
    )
