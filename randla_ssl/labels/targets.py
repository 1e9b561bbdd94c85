"""The training targets: a class distribution and a weight for each fine voxel."""

from collections.abc import Sequence

import numpy as np

from randla_ssl.labels.annotations import Annotations
from randla_ssl.preprocessing.cache import create_scratch_array
from randla_ssl.preprocessing.scene import Scene
from randla_ssl.preprocessing.voting import count_votes


class Targets:
    """Targets for prepared scenes, initially empty. They are backed by a temporary file, and need not fit in memory.

    Args:
        scenes: The scenes, each with P fine voxels.
        class_codes: The C class codes, ascending.

    Attributes:
        scenes: The scenes.
        class_codes: The class codes.
        weighted_targets: For each scene, (P, C) float16: a fine voxel's class distribution times its weight. A fine
            voxel without a target is all zero.
        labeled_masks: For each scene, (P,) bool: the fine voxels that hold one of the user's labels.
    """

    def __init__(self, scenes: Sequence[Scene], class_codes: Sequence[int]):
        self.scenes = list(scenes)
        self.class_codes = list(class_codes)
        ends = np.cumsum([len(scene.fine_xyz) for scene in scenes])
        self.weighted_targets = np.split(create_scratch_array((ends[-1], len(class_codes)), np.float16), ends[:-1])
        self.labeled_masks = np.split(create_scratch_array((ends[-1],), np.bool_), ends[:-1])

    @property
    def is_fully_labeled(self) -> bool:
        """Whether every fine voxel outside the scenes' margins holds a label."""
        pairs = zip(self.scenes, self.labeled_masks, strict=True)
        return all(labeled_mask[scene.fine_interior_mask].all() for scene, labeled_mask in pairs)

    def assign_labels(self, scene_index: int, annotations: Annotations, *, majority: bool = False) -> None:
        """Set the targets of the fine voxels that hold a label. Unlabeled points have no vote.

        Args:
            scene_index: The scene.
            annotations: The labels of the scene's file. Those outside the scene are ignored.
            majority: Whether a target is the most frequent class, instead of the distribution of the labels.
        """
        scene = self.scenes[scene_index]
        label_indices, scene_indices = annotations.match_point_indices(scene.point_indices)
        fine_indices, inverse_indices = np.unique(scene.point_to_fine_voxel[scene_indices], return_inverse=True)
        class_count = len(self.class_codes)
        class_indices = np.searchsorted(self.class_codes, annotations.class_codes[label_indices])
        votes = count_votes(inverse_indices, class_indices, len(fine_indices), class_count)
        distributions = np.eye(class_count)[votes.argmax(1)] if majority else votes / votes.sum(1, keepdims=True)
        self.weighted_targets[scene_index][fine_indices] = distributions
        self.labeled_masks[scene_index][fine_indices] = True

    def compute_class_frequencies(self) -> np.ndarray:
        """Measure how the targets' weight is distributed over the classes.

        Returns:
            (C,) fractions that sum to 1.
        """
        totals = np.sum([targets.sum(axis=0, dtype=np.float64) for targets in self.weighted_targets], axis=0)
        return totals / totals.sum()

    def compute_class_weights(self, exponent: float) -> np.ndarray:
        """Compute RandLA-Net's loss weights, (1 / (class frequency + 0.02)) ** exponent.

        Args:
            exponent: 0 gives equal weights, and 1 the paper's.

        Returns:
            (C,) float32 weights, scaled so that the mean target has weight 1.
        """
        frequencies = self.compute_class_frequencies()
        weights = (frequencies + 0.02) ** -exponent
        return (weights / (weights @ frequencies)).astype(np.float32)
