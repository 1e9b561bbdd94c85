"""Combine the forests' probabilities with those of a built-in model, whose classes need not be the user's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from randla_ssl.methods.teacher.class_prior import normalize_scores

# That a model class is the user's class of the same code or name counts as this many labels.
MATCH_STRENGTH = 3.0
# That it is any of the user's classes counts as this many labels, in total.
UNIFORM_STRENGTH = 0.3
# All matches are ignored if the model's mean probability of the matching classes at the labels is below the first
# value, and count in full from the second. The user's codes may not be the ASPRS ones.
AGREEMENT_RANGE = (0.25, 0.5)
# The same for one class, which the user may define differently, as vegetation with other height bands. Its estimate is
# shrunk toward the mean of all classes, which counts as this many labels.
CLASS_AGREEMENT_RANGE = (0.15, 0.35)
SHRINKAGE_COUNT = 2
# Where the user has a class that the model lacks, the mapping is raised to this power. That flattens it, so that the
# forests decide between classes which the model cannot tell apart. With under four labels in a class the forests are
# too weak to outweigh the model, so the power rises to 1 at one label. A model class that matches one of the user's,
# and that the labels of no custom class lie on, is exempt.
CUSTOM_CLASS_EXPONENT = 0.5
# Flattening would also favor a class that matches another model class, so its weight gets this factor
# unless its labels lie on this one.
MISMATCH_FACTOR = 0.25
# Added to the forests' probabilities, so that they cannot rule a class out.
FOREST_FLOOR = 0.02
# With classes of the user's own, this many labels in each must lie outside a model class for it to be unclassified.
NOVELTY_LABEL_COUNT = 20
# As its mean probability at the labels of some class rises through this range, a model class stops being unclassified.
SUPPORT_RANGE = (0.13, 0.21)
# The model takes most cars and fences for vegetation, so the odds of being unclassified are raised. The factor
# reaches this value at `NOVELTY_LABEL_COUNT`. A higher one makes a result from clicks worse than one without them.
UNCLASSIFIED_ODDS_FACTOR = 1.2


@dataclass(frozen=True)
class ModelPrediction:
    """A built-in model's prediction of the training scenes.

    Attributes:
        class_codes: The model's K class codes.
        probabilities: For each scene, (P, K) probabilities.
        affinity: (K, C) the result of `compute_class_affinity` for the run's classes.
        unclassified_code: The run's class for the points that are of none of its other classes, if it has one. It may
            have labels too.
        uses_regions: Whether the probabilities are to be mixed with their means over each superpoint.
    """

    class_codes: list[int]
    probabilities: Sequence[np.ndarray]
    affinity: np.ndarray
    unclassified_code: int | None = None
    uses_regions: bool = False


class ClassMapping(NamedTuple):
    """Which of the user's C classes each of a model's K classes stands for.

    Attributes:
        weights: (K, C) proportional to the probability of each class that has labels, and zero for the others.
        labeled_fractions: (K,) the probability of all those classes together.
        unlabeled_scores: (K, C) the score of each class that has no label, and zero for the others.
        forest_exponent: The power of the forests' probabilities, which tempers them if there are few labels.
    """

    weights: np.ndarray
    labeled_fractions: np.ndarray
    unlabeled_scores: np.ndarray
    forest_exponent: float


def fit_class_mapping(
    label_probabilities: np.ndarray,
    class_indices: np.ndarray,
    label_weights: np.ndarray,
    affinity: np.ndarray,
    unclassified_index: int | None = None,
) -> ClassMapping:
    """Estimate which of the user's C classes each of the model's K classes stands for.

    Args:
        label_probabilities: (n, K) the model's probabilities at the labels.
        class_indices: (n,) the labels' classes.
        label_weights: (n,) weights that move the labels toward the scan's class frequencies. Their mean is 1.
        affinity: (K, C) the result of `compute_class_affinity`.
        unclassified_index: The class that receives the model classes which match no other, if there is one.

    Returns:
        The mapping.
    """
    memberships = np.eye(affinity.shape[1])[class_indices]  # (n, C)
    labeled_mask = memberships.any(axis=0)
    labels_per_class = len(class_indices) / labeled_mask.sum()
    # (K, C) the model's mean probabilities at each class's labels.
    mean_probabilities = label_probabilities.T @ (memberships / np.maximum(memberships.sum(axis=0), 1))
    agreement, class_agreements = _measure_agreement(mean_probabilities, memberships.sum(axis=0), affinity)
    matched_mask = agreement * affinity > 0
    affinity = affinity * agreement * class_agreements
    custom_mask = labeled_mask & (affinity.max(axis=0) < 0.5)
    evidence = min((labels_per_class - 1) / (NOVELTY_LABEL_COUNT - 1), 1)
    unclassified_fractions = np.zeros(len(affinity))
    if unclassified_index is not None:
        unmatched_mask = ~np.delete(matched_mask, unclassified_index, axis=1).any(axis=1)
        if labeled_mask[unclassified_index]:
            affinity[:, unclassified_index] = agreement * unmatched_mask
        else:
            affinity[:, unclassified_index] = 0
            novelty = evidence if custom_mask.any() else 1
            support = np.interp(mean_probabilities.max(axis=1), SUPPORT_RANGE, [0, 1])
            unclassified_fractions = novelty * unmatched_mask * (1 - support)
    counts = label_probabilities.T @ (memberships * label_weights[:, None])
    counts += MATCH_STRENGTH * affinity + UNIFORM_STRENGTH * labeled_mask / labeled_mask.sum()
    probabilities = normalize_scores(counts) * (1 - unclassified_fractions[:, None])
    unlabeled_scores = probabilities * ~labeled_mask
    if unclassified_index is not None:
        odds_factor = UNCLASSIFIED_ODDS_FACTOR ** (evidence**2)
        unlabeled_scores[:, unclassified_index] += odds_factor * unclassified_fractions
    supported_mask = (mean_probabilities * custom_mask).max(axis=1) > SUPPORT_RANGE[0]
    flattened_mask = custom_mask.any() & (supported_mask | (affinity.max(axis=1) < 0.5))
    exponents = np.where(flattened_mask, max(CUSTOM_CLASS_EXPONENT, labels_per_class**-0.5), 1)
    weights = counts ** exponents[:, None] * labeled_mask
    mismatch_mask = ~custom_mask & (affinity == 0) & (mean_probabilities < SUPPORT_RANGE[1])
    weights[flattened_mask[:, None] & mismatch_mask] *= MISMATCH_FACTOR
    return ClassMapping(
        weights=weights.astype(np.float32),
        labeled_fractions=(probabilities @ labeled_mask).astype(np.float32),
        unlabeled_scores=unlabeled_scores.astype(np.float32),
        forest_exponent=labels_per_class / (labels_per_class + 1),
    )


def fuse_probabilities(forest_scores: np.ndarray, model_probabilities: np.ndarray, mapping: ClassMapping) -> np.ndarray:
    """Compute p(c) = Σ_k p(k) · p(c | k, forests), where p(c | k, forests) ∝ mapping(k, c) · forests(c).

    The forests know nothing about a class without labels, so its probability follows from the model alone.

    Args:
        forest_scores: (p, C) the forests' scores, after the class-prior correction.
        model_probabilities: (p, K) the model's probabilities p(k).
        mapping: The result of `fit_class_mapping`.

    Returns:
        (p, C) scores.
    """
    likelihoods = (normalize_scores(forest_scores) + FOREST_FLOOR) ** np.float32(mapping.forest_exponent)
    labeled_probabilities = model_probabilities * mapping.labeled_fractions
    fused = likelihoods * ((labeled_probabilities / (likelihoods @ mapping.weights.T)) @ mapping.weights)
    return fused + model_probabilities @ mapping.unlabeled_scores


def _measure_agreement(
    mean_probabilities: np.ndarray, label_counts: np.ndarray, affinity: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return from 0 to 1 how far the labels confirm `affinity` (K, C): as a whole, and for each class (C,)."""
    matched_mask = affinity.any(axis=0) & (label_counts > 0)
    probabilities = (mean_probabilities * (affinity > 0)).sum(axis=0)
    mean_probability = probabilities[matched_mask].mean() if matched_mask.any() else 1.0
    # A few labels say little about their own class, so its estimate is shrunk toward the mean.
    shrunk = (label_counts * probabilities + SHRINKAGE_COUNT * mean_probability) / (label_counts + SHRINKAGE_COUNT)
    return float(np.interp(mean_probability, AGREEMENT_RANGE, [0, 1])), np.interp(shrunk, CLASS_AGREEMENT_RANGE, [0, 1])
