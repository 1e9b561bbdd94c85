"""Correct class probabilities for the difference between the labels' class frequencies and the scan's."""

import numpy as np

# Added to a class frequency, so that a very rare class is not erased.
FREQUENCY_FLOOR = 1e-3


def compute_prior_factors(class_frequencies: np.ndarray, exponent: float) -> np.ndarray:
    """Compute the factors that move probabilities toward a class prior.

    Args:
        class_frequencies: (C,) fractions that sum to 1.
        exponent: The strength of the correction. 0 gives equal factors.

    Returns:
        (C,) factors.
    """
    return (class_frequencies + FREQUENCY_FLOOR) ** exponent


def normalize_scores(scores: np.ndarray, exponent: float = 1) -> np.ndarray:
    """Turn non-negative class scores into probabilities.

    Args:
        scores: (n, C) scores.
        exponent: The power that they are first raised to. Above 1, it sharpens the distribution.

    Returns:
        (n, C) probabilities.
    """
    scores = (scores / scores.max(axis=1, keepdims=True)) ** exponent
    return scores / scores.sum(axis=1, keepdims=True)


def fit_prior_exponent(probabilities: np.ndarray, class_frequencies: np.ndarray) -> float:
    """Find the exponent of `compute_prior_factors` at which the predicted classes best match a class prior.

    Args:
        probabilities: (n, C) probabilities.
        class_frequencies: (C,) the expected fraction of the points in each class.

    Returns:
        An exponent from -0.4 to 1.
    """

    def measure_mismatch(exponent: float) -> float:
        class_indices = (probabilities * compute_prior_factors(class_frequencies, exponent)).argmax(axis=1)
        predicted_frequencies = np.bincount(class_indices, minlength=len(class_frequencies)) / len(probabilities)
        return float(np.abs(np.log((predicted_frequencies + 2e-3) / (class_frequencies + 2e-3))).mean())

    return min(np.linspace(-0.4, 1, 15).tolist(), key=measure_mismatch)
