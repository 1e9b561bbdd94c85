"""Count the points of each class, and estimate how many are right from a random sample that the user checks."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import numpy as np

from randla_ssl.app.classification import Flag, has_flags
from randla_ssl.app.editing.edits import Question
from randla_ssl.app.editing.point_sets import PointReference
from randla_ssl.app.editing.state import State
from randla_ssl.app.index.blocks import Node
from randla_ssl.inference.estimates import compute_wilson_interval

CHECKS_PER_CLASS = 5


@dataclasses.dataclass
class Totals:
    """Sums over some points, by class code.

    Attributes:
        point_counts: The number of points.
        predicted_counts: The number of those whose class is the model's.
        confidence_sums: The sum of the model's probabilities for those.
        edited_counts: The number whose class comes from a stroke.
        changed_counts: The number that the last edit moved into the class.
    """

    point_counts: Counter[int] = dataclasses.field(default_factory=Counter)
    predicted_counts: Counter[int] = dataclasses.field(default_factory=Counter)
    confidence_sums: Counter[int] = dataclasses.field(default_factory=Counter)
    edited_counts: Counter[int] = dataclasses.field(default_factory=Counter)
    changed_counts: Counter[int] = dataclasses.field(default_factory=Counter)

    @classmethod
    def from_results(cls, results: np.ndarray) -> Self:
        """Sum the results (n,) of `Classification.compare_node`."""
        codes = results["code"].astype(np.intp)
        present_codes = np.flatnonzero(np.bincount(codes))

        def sum_by_code(weights: np.ndarray | None) -> Counter[int]:
            sums = np.bincount(codes, weights)[present_codes].round().astype(int)
            return Counter(dict(zip(present_codes.tolist(), sums.tolist(), strict=True)))

        predicted_mask = has_flags(results, Flag.PREDICTED)
        return cls(
            point_counts=sum_by_code(None),
            predicted_counts=sum_by_code(predicted_mask),
            confidence_sums=sum_by_code(predicted_mask * results["confidence"]),
            edited_counts=sum_by_code(has_flags(results, Flag.ASSIGNED | Flag.SPREAD)),
            changed_counts=sum_by_code(has_flags(results, Flag.CHANGED)),
        )

    def add_totals(self, other: Totals) -> None:
        """Add `other` in place."""
        for name, counts in vars(other).items():
            getattr(self, name).update(counts)

    def compute_mean_confidence(self, code: int) -> float | None:
        """Return the model's mean probability for its points of a class in percent, or None if it has none."""
        count = self.predicted_counts[code]
        return 100 / 255 * self.confidence_sums[code] / count if count else None


class Proportion(NamedTuple):
    """`correct_count` of `checked_count` points, and the bounds of the weighted rate's 95% interval in percent."""

    correct_count: int
    checked_count: int
    lower_bound: float
    upper_bound: float


class ClassEstimate(NamedTuple):
    """How many of a class's points are right, and how many of its true points it has. Either is None unchecked."""

    precision: Proportion | None
    recall: Proportion | None


def sample_questions(
    state: State,
    node_totals: Mapping[Node, Totals],
    classify_node: Callable[[Node], np.ndarray],
    rng: np.random.Generator,
) -> list[Question]:
    """Draw `CHECKS_PER_CLASS` points uniformly from each class, and shuffle them.

    Args:
        state: The state.
        node_totals: The totals of each node to draw from, in `state`.
        classify_node: Returns a node's results in `state`.
        rng: The random generator.

    Returns:
        The questions.
    """
    nodes = list(node_totals)
    questions = []
    for code in state.classes:
        starts = np.cumulative_sum([node_totals[node].point_counts[code] for node in nodes], include_initial=True)
        ranks = rng.choice(starts[-1], min(starts[-1], CHECKS_PER_CLASS), replace=False)
        for rank, node_index in zip(ranks, np.searchsorted(starts, ranks, side="right") - 1, strict=True):
            node = nodes[node_index]
            offsets = np.flatnonzero(classify_node(node)["code"] == code)[[rank - starts[node_index]]]
            (point,) = PointReference.list_from_node(node, offsets)
            questions.append(Question(point=point, code=code, weight=starts[-1] / len(ranks)))
    return [questions[index] for index in rng.permutation(len(questions))]


def estimate_classes(
    state: State, read_result: Callable[[PointReference], np.ndarray | None]
) -> dict[int, ClassEstimate]:
    """Score the current classes of the checked points, from which nothing learns.

    The user may correct a mistake because a check showed it, which says nothing about the unchecked points. A point
    that a stroke has changed is therefore scored with the class that it had when it was sampled.

    Args:
        state: The state.
        read_result: Returns the result (1,) of a point, or None if that is not known.

    Returns:
        The estimate of each class, by code.
    """
    rows = []
    for question, true_code in state.checks.values():
        results = read_result(question.point)
        if results is not None:
            is_edited = has_flags(results, Flag.ASSIGNED | Flag.SPREAD)[0]
            rows.append((question.code if is_edited else results["code"][0], true_code, question.weight))
    codes, true_codes, weights = np.array(rows, float).reshape(-1, 3).T
    correct_mask = codes == true_codes
    return {
        code: ClassEstimate(
            precision=_estimate_proportion(correct_mask[codes == code], weights[codes == code]),
            recall=_estimate_proportion(correct_mask[true_codes == code], weights[true_codes == code]),
        )
        for code in state.classes
    }


def _estimate_proportion(correct_mask: np.ndarray, weights: np.ndarray) -> Proportion | None:
    if not len(weights):
        return None
    # Kish's effective sample size.
    effective_count = weights.sum() ** 2 / np.square(weights).sum()
    bounds = compute_wilson_interval(effective_count * np.average(correct_mask, weights=weights), effective_count)
    return Proportion(int(correct_mask.sum()), len(weights), *map(float, bounds))
