"""What `classify` returns for one cloud."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from randla_ssl.inference.existing_classes import ClassChanges, count_codes
from randla_ssl.inference.metrics import Scores
from randla_ssl.inference.output import PointClasses
from randla_ssl.runs.manifest import Manifest


@dataclass(frozen=True)
class ClassificationResult:
    """The result of `classify` for a cloud of N points.

    Attributes:
        codes: (N,) each point's class code. It is -1 where a point is not finite, withheld, noise or an outlier.
        confidence: (N,) the probability of that class.
        shares: The percentage of the classified points in each class, by code.
        names: The name of each class that was labeled by name, by code.
        held_out: By code, how many of its labels the teacher predicted correctly out of bag, and how many there are.
        path: The classified file, if one was written.
        run: The run's directory, if it was saved.
        changes: How many points changed, by class.
        heights: With `height`, (N,) each point's height above the ground, in the cloud's vertical unit.
    """

    codes: np.ndarray
    confidence: np.ndarray
    shares: dict[int, float]
    names: dict[int, str]
    held_out: dict[int, tuple[int, int]]
    path: Path | None
    run: Path | None
    changes: ClassChanges
    heights: np.ndarray | None = None

    @property
    def accuracy(self) -> float | None:
        """The out-of-bag accuracy in percent, or None if the labels are too few, too dense or too imbalanced."""
        correct_count, label_count = np.sum([(0, 0), *self.held_out.values()], axis=0)
        return float(100 * correct_count / label_count) if label_count else None


def summarize_classes(
    result: PointClasses,
    manifest: Manifest,
    oob_scores: Scores | None,
    output_path: Path | None,
    run_path: str | os.PathLike | None,
) -> ClassificationResult:
    """Add a summary to the classes of a cloud.

    Args:
        result: The classes.
        manifest: The manifest of the model.
        oob_scores: The teacher's out-of-bag scores on the labels, if there are any.
        output_path: The classified file, if one was written.
        run_path: The run's directory, if it was saved.

    Returns:
        The result of `classify`.
    """
    return ClassificationResult(
        codes=result.codes,
        confidence=result.confidence,
        shares=_compute_class_percentages(result.codes, manifest.classes),
        names=manifest.class_names,
        held_out=_count_correct_labels(oob_scores),
        path=output_path,
        run=None if run_path is None else Path(run_path),
        changes=result.changes,
        heights=result.heights,
    )


def _compute_class_percentages(codes: np.ndarray, class_codes: Sequence[int]) -> dict[int, float]:
    point_counts = count_codes(codes)
    del point_counts[-1]
    percentages = {code: 100 * count / point_counts.total() for code, count in sorted(point_counts.items())}
    return dict.fromkeys(class_codes, 0.0) | percentages


def _count_correct_labels(scores: Scores | None) -> dict[int, tuple[int, int]]:
    """Return (correct, total) for each class with at least two labels, since a single one cannot be held out."""
    if scores is None:
        return {}
    rows = enumerate(zip(scores["classes"], scores["confusion"], strict=True))
    return {code: (row[index], sum(row)) for index, (code, row) in rows if sum(row) > 1}
