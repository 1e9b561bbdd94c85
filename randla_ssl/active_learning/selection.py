"""Select the candidates that are most informative to label.

A pool of candidates is sampled in proportion to the expected cost of misclassifying each. Greedy facility location
then selects, one at a time, the candidate most similar to the pool's points that no queried or selected point covers.
"""

import dataclasses
from collections.abc import Iterable

import numpy as np
from scipy.spatial.distance import cdist

from randla_ssl.active_learning.candidates import MAX_QUERIED_COUNT, Candidates, ScenePrediction, sample_candidates

MIN_POOL_SIZE = 2000
# An error in a rare class lowers mIoU more, so a class has the weight frequency ** -CLASS_BALANCE_EXPONENT.
CLASS_BALANCE_EXPONENT = 0.7
# The uncertainty of a point whose best class has probability 1.
MIN_UNCERTAINTY = 0.02
# The bandwidth of the Gaussian similarity, as a fraction of the pool's median squared distance.
RELATIVE_BANDWIDTH = 0.3


def select_candidates(
    predictions: Iterable[ScenePrediction],
    point_count: int,
    count: int,
    rng: np.random.Generator,
    unclassified_index: int | None = None,
) -> Candidates:
    """Select the points that the user should label next.

    Args:
        predictions: The prediction for each scene. There must be at least one.
        point_count: Total number of points in the scenes' files.
        count: Number of points to select.
        rng: The random generator.
        unclassified_index: The class that stands for "none of the others". Its points count as uncertain.

    Returns:
        The selected points, the most informative first. There are fewer than `count` if no others are left.
    """
    return choose_candidates(sample_candidates(predictions, point_count, rng), count, rng, unclassified_index)


def choose_candidates(
    candidates: Candidates, count: int, rng: np.random.Generator, unclassified_index: int | None = None
) -> Candidates:
    """Select from `candidates` that are already sampled. The rest is as for `select_candidates`."""
    features = _scale_features(candidates.features, candidates.probabilities)
    candidates = dataclasses.replace(candidates, features=features)
    queried = candidates[rng.permutation(np.flatnonzero(candidates.queried_mask))[:MAX_QUERIED_COUNT]]
    unqueried = candidates[~candidates.queried_mask]
    if not len(unqueried):
        return unqueried
    costs = _compute_error_costs(unqueried.probabilities, unclassified_index)
    sampled_indices = rng.choice(len(costs), max(MIN_POOL_SIZE, 3 * count), p=costs / costs.sum())
    pool_indices, multiplicities = np.unique_counts(sampled_indices)
    pool = unqueried[pool_indices]
    return pool[_solve_facility_location(pool, multiplicities.astype(np.float32), queried, min(count, len(pool)))]


def _scale_features(features: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Standardize each column of `features` (n, F), and scale it by the root of its Fisher ratio between classes."""
    standardized = ((features - features.mean(axis=0)) / np.maximum(features.std(axis=0), 1e-6)).clip(-4, 4)
    memberships = (probabilities / np.maximum(probabilities.sum(axis=0), 1e-9)).T  # (C, n)
    class_means = memberships @ standardized  # (C, F)
    within_class_variances = (memberships @ standardized**2 - class_means**2).mean(axis=0)
    between_class_variances = class_means.var(axis=0)
    return standardized * np.sqrt((between_class_variances + 1e-6) / (within_class_variances + 0.05))


def _compute_error_costs(probabilities: np.ndarray, unclassified_index: int | None) -> np.ndarray:
    """Return (n,) each point's margin uncertainty, times the summed weights of its two most probable classes."""
    top_indices = np.argsort(-probabilities, axis=1)[:, :2]
    best_probabilities, runner_up_probabilities = np.take_along_axis(probabilities, top_indices, axis=1).T
    uncertainties = 1 + MIN_UNCERTAINTY - (best_probabilities - runner_up_probabilities)
    if unclassified_index is not None:
        uncertainties = np.maximum(uncertainties, probabilities[:, unclassified_index])
    class_frequencies = np.bincount(top_indices[:, 0], minlength=probabilities.shape[1]) / len(top_indices)
    class_weights = (class_frequencies + 0.002) ** -CLASS_BALANCE_EXPONENT
    return uncertainties * class_weights[top_indices].sum(axis=1)


def _solve_facility_location(pool: Candidates, weights: np.ndarray, queried: Candidates, count: int) -> np.ndarray:
    """Return (count,) indices into `pool` that greedily maximize its coverage, weighted by `weights` (n,).

    A point's coverage is its greatest similarity to a queried or selected point. Eligible points in regions without a
    queried or selected point take precedence.
    """
    pool_size = len(pool)
    all_features = np.vstack([pool.features, queried.features])
    squared_distances = cdist(all_features, pool.features, "sqeuclidean").astype(np.float32)
    bandwidth = np.float32(RELATIVE_BANDWIDTH * np.median(squared_distances[:pool_size]) + 1e-12)
    all_similarities = np.exp(-squared_distances / bandwidth)
    similarities = all_similarities[:pool_size]  # (n, n)
    coverage = all_similarities[pool_size:].max(axis=0, initial=0)  # (n,)
    gains = np.maximum(similarities - coverage, 0) @ weights
    eligible_mask = pool.eligible_mask & ~np.isin(pool.region_ids, queried.region_ids)
    unselected_mask = np.ones(pool_size, bool)
    selected_indices = []
    for _ in range(count):
        allowed_mask = eligible_mask if eligible_mask.any() else unselected_mask
        best_index = np.where(allowed_mask, gains, -np.inf).argmax()
        selected_indices.append(best_index)
        unselected_mask[best_index] = False
        eligible_mask &= pool.region_ids != pool.region_ids[best_index]
        # Only the points whose coverage increases change the gains.
        improved_indices = np.flatnonzero(similarities[best_index] > coverage)
        increases = (similarities[best_index] - coverage)[improved_indices, None]
        lost_gains = (similarities[improved_indices] - coverage[improved_indices, None]).clip(0, increases)
        gains -= weights[improved_indices] @ lost_gains
        coverage[improved_indices] = similarities[best_index, improved_indices]
    return np.array(selected_indices, int)
