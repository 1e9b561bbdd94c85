"""Estimates of a result's quality that need no reference: recall from held-out clicks, precision from confidence."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

# The standard normal quantile of a two-sided 95% interval.
Z_SCORE = 1.959964
# With fewer clicks, a 95% interval can be over 50 percentage points wide. The limit is on the count, because a limit
# on the width would hide the classes with a recall near 50% and show the good ones.
MIN_CLICK_COUNT = 12
CHUNK_SIZE = 1_000_000


def compute_wilson_interval(correct_count: int, click_count: int) -> tuple[float, float]:
    """Compute the 95% Wilson score interval of a proportion.

    Args:
        correct_count: Number of successes.
        click_count: Number of trials, at least 1.

    Returns:
        The lower and the upper bound, in percent.
    """
    denominator = click_count + Z_SCORE**2
    center = (correct_count + Z_SCORE**2 / 2) / denominator
    variance = correct_count * (click_count - correct_count) / click_count
    half_width = Z_SCORE * math.sqrt(variance + Z_SCORE**2 / 4) / denominator
    return 100 * max(center - half_width, 0), 100 * min(center + half_width, 1)


def format_recall_interval(correct_count: int, click_count: int) -> str | None:
    """Format the recall of held-out clicks as its 95% interval.

    Args:
        correct_count: Number of clicks that were predicted correctly.
        click_count: Number of clicks.

    Returns:
        Text such as `70 to 97% (18 of 20)`, or None if there are fewer than `MIN_CLICK_COUNT` clicks.
    """
    if click_count < MIN_CLICK_COUNT:
        return None
    lower_bound, upper_bound = compute_wilson_interval(correct_count, click_count)
    return f"{lower_bound:.0f} to {upper_bound:.0f}% ({correct_count:,} of {click_count:,})"


def format_pooled_interval(class_counts: Iterable[tuple[int, int]]) -> str | None:
    """Format the recall of the held-out clicks of all classes together.

    Args:
        class_counts: `(correct_count, click_count)` of each class. A class's only click cannot be held out, and is
            ignored.

    Returns:
        The result of `format_recall_interval`.
    """
    held_out_counts = [(0, 0), *(counts for counts in class_counts if counts[1] > 1)]
    return format_recall_interval(*np.sum(held_out_counts, axis=0).tolist())


class ConfidenceTotals:
    """The sum of the confidence of each predicted class, over any number of points.

    Attributes:
        point_counts: Number of points, by class code.
    """

    def __init__(self) -> None:
        self.point_counts: Counter[int] = Counter()
        self._uncertainty_sums: defaultdict[int, float] = defaultdict(float)

    def add_points(self, codes: np.ndarray, confidence: np.ndarray) -> None:
        """Add points with the class `codes` (N,) and their `confidence` (N,), in bounded memory."""
        for start in range(0, len(codes), CHUNK_SIZE):
            chunk = slice(start, start + CHUNK_SIZE)
            unique_codes, counts = np.unique_counts(codes[chunk])
            sums = np.bincount(np.searchsorted(unique_codes, codes[chunk]), 1 - confidence[chunk])
            for code, count, uncertainty in zip(unique_codes.tolist(), counts.tolist(), sums.tolist(), strict=True):
                self.point_counts[code] += count
                self._uncertainty_sums[code] += uncertainty

    def estimate_precision(self) -> dict[int, float]:
        """Estimate the precision of each class as its mean confidence.

        Returns:
            Percentages by class code. A class whose confidence is 1 throughout was given or kept, and is omitted.
        """
        return {
            code: 100 * (1 - uncertainty / self.point_counts[code])
            for code, uncertainty in self._uncertainty_sums.items()
            if uncertainty > 0
        }
