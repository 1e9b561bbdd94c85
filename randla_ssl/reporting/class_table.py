"""The per-class rows of a segmentation run's report."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from randla_ssl.inference.estimates import format_recall_interval
from randla_ssl.inference.metrics import Scores
from randla_ssl.inference.palette import choose_class_palette, get_class_name
from randla_ssl.training.plan import TrainingPlan

# The color of a scored class that the run does not predict.
UNKNOWN_CLASS_COLOR = np.ones(3)


@dataclass(frozen=True)
class ClassRow:
    """One class in the report's tables.

    Attributes:
        code: The class code.
        name: The class name, which may be empty.
        color: (3,) RGB in 0..1.
        label_count: Number of training labels.
        scored_count: Number of its validation points, or of its held-out labels.
        correct_count: Number of those that are predicted correctly.
        estimated_precision: The mean confidence of the points predicted as this class, in percent, if there are any.
    """

    code: int
    name: str
    color: np.ndarray
    label_count: int
    scored_count: int
    correct_count: int
    estimated_precision: float | None

    @property
    def recall(self) -> float | None:
        """`correct_count` as a percentage of `scored_count`, or None if that is 0."""
        return 100 * self.correct_count / self.scored_count if self.scored_count else None

    @property
    def recall_interval(self) -> str | None:
        """The 95% interval of the recall as text, or None if it would be too wide to be informative."""
        return format_recall_interval(self.correct_count, self.scored_count)


def choose_class_colors(plan: TrainingPlan) -> np.ndarray:
    """Choose the colors of a run's classes.

    Args:
        plan: The run's plan.

    Returns:
        (C, 3) RGB in 0..1, by class index.
    """
    return choose_class_palette([_get_display_name(plan, code) for code in plan.manifest.classes])


def create_class_rows(
    plan: TrainingPlan, scores: Scores | None, estimated_precision: Mapping[int, float]
) -> list[ClassRow]:
    """Collect the label counts and the scores of each class.

    Args:
        plan: The finished run's plan.
        scores: The validation or out-of-bag scores, if there are any.
        estimated_precision: The mean confidence of each predicted class in percent, by code.

    Returns:
        One row for each class of `scores`, or else for each class of the run.
    """
    colors = dict(zip(plan.manifest.classes, choose_class_colors(plan), strict=True))
    labeled_codes, counts = np.unique_counts(plan.directory.read_annotations().class_codes)
    label_counts = Counter(dict(zip(labeled_codes.tolist(), counts.tolist(), strict=True)))
    rows = []
    for class_index, code in enumerate(scores["classes"] if scores else plan.manifest.classes):
        predicted_counts = scores["confusion"][class_index] if scores else []
        row = ClassRow(
            code=code,
            name=_get_display_name(plan, code),
            color=colors.get(code, UNKNOWN_CLASS_COLOR),
            label_count=label_counts[code],
            scored_count=sum(predicted_counts) + (scores.get("unclassified", {}).get(code, 0) if scores else 0),
            correct_count=predicted_counts[class_index] if scores else 0,
            estimated_precision=estimated_precision.get(code),
        )
        rows.append(row)
    return rows


def _get_display_name(plan: TrainingPlan, code: int) -> str:
    return plan.manifest.class_names.get(code) or get_class_name(code, plan.sources[0])
