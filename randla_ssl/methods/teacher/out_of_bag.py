"""What the teacher estimates from out-of-bag probabilities: each label as predicted by trees that did not see it."""

import numpy as np

# The prior of an even mixture counts as this many labels.
MIXTURE_PRIOR_STRENGTH = 50


def fit_mixture_weight(first: np.ndarray, second: np.ndarray, class_indices: np.ndarray) -> float:
    """Find the mixture of two classifiers with the least squared error. Rare classes weigh more.

    Args:
        first: (n, C) one classifier's out-of-bag probabilities.
        second: (n, C) the other's.
        class_indices: (n,) the labels.

    Returns:
        The weight of `second`, from 0 to 1, shrunk toward one half.
    """
    weights = np.bincount(class_indices)[class_indices, None] ** -0.5
    difference = second - first
    residual = np.eye(first.shape[1])[class_indices] - first
    optimum = np.clip((weights * residual * difference).sum() / max((weights * difference**2).sum(), 1e-12), 0, 1)
    label_count = len(class_indices)
    return float((label_count * optimum + MIXTURE_PRIOR_STRENGTH / 2) / (label_count + MIXTURE_PRIOR_STRENGTH))


def estimate_label_weights(
    class_indices: np.ndarray, oob_probabilities: np.ndarray, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Detect label noise.

    Args:
        class_indices: (n,) the labels.
        oob_probabilities: (n, C) their out-of-bag probabilities.
        threshold: The ratio of a label's score to its runner-up class's at which its weight is one half.

    Returns:
        Each label's weight (n,) from 0 to 1, and its runner-up class (n,).
    """
    label_counts = np.bincount(class_indices, minlength=oob_probabilities.shape[1])
    label_indices = np.arange(len(class_indices))
    scores = (oob_probabilities + 0.01) / np.where(label_counts, label_counts, np.inf)
    own_scores = scores[label_indices, class_indices]
    scores[label_indices, class_indices] = 0
    # The fewer labels a class has, the more often a correct one differs from the others.
    thresholds = threshold * np.sqrt(np.minimum(label_counts[class_indices], 20) / 20)
    weights = 1 / (1 + (thresholds * scores.max(axis=1) / own_scores) ** 3)
    return np.where((weights > 0.9) | (label_counts[class_indices] < 3), 1, weights), scores.argmax(axis=1)


def estimate_sampling_uniformity(oob_probabilities: np.ndarray, scan_probabilities: np.ndarray) -> float:
    """Test whether the labels were sampled uniformly within each class, or where a model is uncertain.

    Each label's confidence is ranked among the scan's points of the same predicted class. Uniform labels have uniform
    ranks. The statistic is the number of standard errors by which their mean lies below one half.

    Args:
        oob_probabilities: (n, C) the labels' out-of-bag probabilities.
        scan_probabilities: (m, C) the same forest's probabilities on a sample of the scan.

    Returns:
        1 for uniform labels, falling to 0 for labels that are concentrated on class boundaries.
    """
    same_class_mask = oob_probabilities.argmax(axis=1)[:, None] == scan_probabilities.argmax(axis=1)
    label_confidence = np.square(oob_probabilities).sum(axis=1)
    scan_confidence = np.square(scan_probabilities).sum(axis=1)
    comparisons = (1 + np.sign(label_confidence[:, None] - scan_confidence)) / 2
    ranks = ((comparisons * same_class_mask).sum(axis=1) + 0.5) / (same_class_mask.sum(axis=1) + 1)
    # The sample size is capped, because among very many labels a negligible bias would be significant.
    z_score = (0.5 - ranks.mean()) * np.sqrt(12 * min(len(ranks), 100))
    return float(np.interp(z_score, [2.2, 3.6], [1, 0]))
