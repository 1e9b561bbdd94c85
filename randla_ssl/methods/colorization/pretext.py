"""The pretext task: predict each point's color from its lightness and its surroundings."""

import numpy as np
import tensorflow as tf

from randla_ssl.formats.cloud import COLORS
from randla_ssl.methods.colorization.color_space import convert_rgb_to_lab
from randla_ssl.preprocessing.features.standardization import FeatureStatistics
from randla_ssl.training.distribution import LossTerms
from randla_ssl.training.losses import compute_masked_mean

NO_TARGET_MESSAGE = "has neither color nor intensity that varies, so colorization has nothing to predict"
VARIANCE_EPSILON = 1e-6


class PretextTask:
    """Masks the features that reveal the target, which is Lab's a and b or, without color, standardized intensity.

    Args:
        statistics: The run's features.

    Attributes:
        has_color: Whether the target is color.
        target_width: Number of target values W. It is 0 if there is nothing to predict.
        target_columns: The feature columns that the target is computed from.
    """

    def __init__(self, statistics: FeatureStatistics):
        self._statistics = statistics
        self.has_color = set(COLORS) <= set(statistics.names)
        channels = COLORS if self.has_color else [name for name in statistics.names if name == "intensity"]
        self.target_width = 2 if self.has_color else len(channels)
        self.target_columns = [statistics.names.index(name) for name in channels]
        self._masked_columns = statistics.find_channel_columns(channels)

    def split_features(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Separate the target from what the network may read.

        Args:
            features: (N, C) raw features.

        Returns:
            The masked raw features (N, C), with lightness in place of each color, and the target (N, W).
        """
        masked_features = features.copy()
        masked_features[:, self._masked_columns] = np.take(self._statistics.mean, self._masked_columns)
        columns = self.target_columns
        if not self.has_color:
            deviation = np.float32(self._statistics.deviation[columns[0]])
            return masked_features, (features[:, columns] - masked_features[:, columns]) / deviation
        lab = convert_rgb_to_lab(features[:, columns])
        masked_features[:, columns] = lab[:, :1] / 100
        return masked_features, lab[:, 1:]


def compute_colorization_losses(
    outputs: tf.Tensor, target: tf.Tensor, neighbors: tf.Tensor, valid_mask: tf.Tensor
) -> LossTerms:
    """Compute the mean absolute errors of the target and of its local statistics.

    Args:
        outputs: (B, N, 3W) predictions of the target, of its local mean, and of its local standard deviation.
        target: (B, N, W).
        neighbors: (B, N, K) neighbor indices.
        valid_mask: (B, N) the points that count.

    Returns:
        The terms `color` and `local`.
    """
    neighbor_moments = tf.gather(tf.concat([target, target**2], axis=-1), neighbors, batch_dims=1)  # (B, N, K, 2W)
    mean, mean_square = tf.split(tf.reduce_mean(neighbor_moments, axis=2), 2, axis=-1)
    deviation = tf.sqrt(tf.maximum(mean_square - mean**2, 0.0) + VARIANCE_EPSILON)
    errors = tf.abs(outputs - tf.concat([target, mean, deviation], axis=-1))
    width = target.shape[-1]
    return {
        "color": compute_masked_mean(tf.reduce_mean(errors[..., :width], axis=-1), valid_mask),
        "local": compute_masked_mean(tf.reduce_mean(errors[..., width:], axis=-1), valid_mask),
    }
