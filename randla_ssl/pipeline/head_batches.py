"""Training batches for a network whose backbone is frozen. They need no crops, because the head reads single points."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from randla_ssl.config.schema import ResolvedConfig
from randla_ssl.labels.targets import Targets
from randla_ssl.pipeline.crops import create_feature_reader
from randla_ssl.pipeline.transforms import Arrays, Batch
from randla_ssl.preprocessing.features.standardization import FeatureStatistics

# Independent points are more informative than a crop's neighbors, so a group has this many times fewer than a crop.
GROUP_SIZE_DIVISOR = 4


class HeadBatchStream:
    """An endless stream of random fine voxels that have a target. A batch depends on the seed, epoch and step alone.

    A batch has B groups of N fine voxels, each from one scene and with its own augmentation. It holds the arrays of
    `build_segmentation_arrays`, with `backbone_features` (B, N, D) in place of `features`, and a dropout `seed` (B, 2).

    Args:
        targets: The targets of the training scenes.
        backbone_features: For each scene, (M, D) the backbone's output.
        statistics: The run's features.
        config: The run's settings.
    """

    def __init__(
        self,
        targets: Targets,
        backbone_features: Sequence[np.ndarray],
        statistics: FeatureStatistics,
        config: ResolvedConfig,
    ):
        self._targets = targets
        self._backbone_features = backbone_features
        self._statistics = statistics
        self._config = config
        self._candidate_indices = [
            np.flatnonzero(weighted_targets.any(axis=1) & scene.fine_interior_mask).astype(np.int32)
            for scene, weighted_targets in zip(targets.scenes, targets.weighted_targets, strict=True)
        ]
        counts = np.array([len(indices) for indices in self._candidate_indices])
        self._scene_probabilities = counts / counts.sum()

    def iterate_epoch(self, epoch: int) -> Iterator[Batch]:
        """Yield the batches of the epoch with the index `epoch`, without end."""
        for step in itertools.count():
            rng = np.random.default_rng([self._config.seed, epoch, step])
            scene_indices = rng.choice(len(self._targets.scenes), self._config.data.batch, p=self._scene_probabilities)
            groups = [self._build_group(scene_index, rng) for scene_index in scene_indices]
            yield {name: tf.constant(np.stack([group[name] for group in groups])) for name in groups[0]}

    def _build_group(self, scene_index: int, rng: np.random.Generator) -> Arrays:
        scene = self._targets.scenes[scene_index]
        size = max(self._config.data.points // GROUP_SIZE_DIVISOR, 1)
        fine_indices = np.sort(rng.choice(self._candidate_indices[scene_index], size))
        xyz = scene.fine_xyz[fine_indices]
        read_features = create_feature_reader(xyz - xyz.mean(axis=0), self._statistics, self._config, rng)
        return {
            "backbone_features": self._backbone_features[scene_index][scene.find_parent_voxels(fine_indices)],
            "detail": read_features(scene.fine_features, fine_indices),
            "fine_indices": fine_indices,
            "weighted_targets": self._targets.weighted_targets[scene_index][fine_indices].astype(np.float32),
            "labeled_mask": self._targets.labeled_masks[scene_index][fine_indices],
            "valid_mask": np.ones(size, bool),
            "seed": rng.integers(0, 2**31, 2, np.int32),
        }
