"""The light classifier that is refitted on each edit that teaches everywhere.

It is the teacher of `methods/teacher` cut down to what fits into a fraction of a second: two small forests, on points
and on superpoints, whose probabilities are corrected for the class prior and fused with those of the base model.
"""

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

from randla_ssl.app.index.blocks import Block
from randla_ssl.app.learning.model_outputs import Regions
from randla_ssl.config.schema import TeacherConfig
from randla_ssl.methods.teacher.class_prior import compute_prior_factors, normalize_scores
from randla_ssl.methods.teacher.model_prior import fit_class_mapping, fuse_probabilities
from randla_ssl.preprocessing.region_graph import propagate_region_labels
from randla_ssl.preprocessing.voting import count_votes

POINT_TREE_COUNT = 16
REGION_TREE_COUNT = 40
# The weight of the superpoint forest. An airborne scan has none: there it adds under half a point of mIoU, and would
# have to classify every superpoint of the project for an overview.
REGION_WEIGHT = 0.8
MAX_CACHED_BLOCKS = 64
# The rows whose features are converted at once, which then stay in the CPU cache while every tree reads them.
CHUNK_SIZE = 8192


class Examples(NamedTuple):
    """The n labeled points of one block, as `records` (n,) of `BlockOutputs` and their `class_indices` (n,)."""

    block: Block
    records: np.ndarray
    class_indices: np.ndarray


class Forest:
    """Extremely randomized trees, fitted on construction to `features` (n, F) and `class_indices` (n,)."""

    def __init__(
        self,
        features: np.ndarray,
        class_indices: np.ndarray,
        class_count: int,
        tree_count: int,
        seed: int,
        weights: np.ndarray | None = None,
    ):
        forest = ExtraTreesClassifier(tree_count, max_features=0.4, random_state=seed)
        with warnings.catch_warnings():
            # With one click on each of many classes, scikit-learn suspects a regression problem.
            warnings.filterwarnings("ignore", "The number of unique classes")
            forest.fit(features, class_indices, weights)
        # Each tree has an equal share of 255 votes. Eight classes' votes are added at once, as one 64-bit integer.
        self._class_count = class_count
        self._votes_per_tree = 255 // tree_count
        self._trees = [estimator.tree_ for estimator in forest]
        self._leaf_votes = []
        for tree in self._trees:
            votes = np.zeros((tree.node_count, 8 * math.ceil(class_count / 8)), np.uint8)
            votes[:, forest.classes_] = np.rint(tree.value[:, 0] * self._votes_per_tree)
            self._leaf_votes.append(votes.view(np.uint64))

    def predict_probabilities(self, features: np.ndarray) -> np.ndarray:
        """Return the float32 probabilities (n, C) for `features` (n, F). Threads may call it at the same time."""
        votes = np.zeros((len(features), self._leaf_votes[0].shape[1]), np.uint64)
        for start in range(0, len(features), CHUNK_SIZE):
            chunk = features[start : start + CHUNK_SIZE].astype(np.float32)
            for tree, leaf_votes in zip(self._trees, self._leaf_votes, strict=True):
                votes[start : start + CHUNK_SIZE] += leaf_votes.take(tree.apply(chunk), axis=0)
        scale = np.float32(1 / (self._votes_per_tree * len(self._trees)))
        return votes.view(np.uint8)[:, : self._class_count] * scale


class FusedClassifier:
    """Predicts the user's C classes from the outputs of a model with K classes. It is fitted on construction.

    Args:
        examples: The labeled points.
        scan_sample: Unlabeled points, from which the class frequencies are estimated. Their classes are ignored.
        affinity: (K, C) how far each of the model's classes is known to be each of the user's.
        read_regions: Returns the superpoints of a block.
        settings: The teacher's settings.
        seed: The seed of the forests.
        is_airborne: Whether the scan is airborne. Otherwise, superpoints are classified too, and labels propagate
            between adjacent ones.
    """

    def __init__(
        self,
        examples: Sequence[Examples],
        scan_sample: Sequence[Examples],
        affinity: np.ndarray,
        read_regions: Callable[[Block], Regions],
        settings: TeacherConfig,
        seed: int,
        *,
        is_airborne: bool,
    ):
        self._examples = examples
        self._read_regions = read_regions
        self._is_airborne = is_airborne
        self._class_count = affinity.shape[1]
        self._get_region_probabilities = functools.lru_cache(MAX_CACHED_BLOCKS)(self._predict_regions)
        records = np.concatenate([part.records for part in examples])
        class_indices = np.concatenate([part.class_indices for part in examples])
        self._point_forest = Forest(records["features"], class_indices, self._class_count, POINT_TREE_COUNT, seed)
        if not is_airborne:
            features = np.concatenate([read_regions(part.block).features[part.records["region"]] for part in examples])
            self._region_forest = Forest(features, class_indices, self._class_count, REGION_TREE_COUNT, seed)

        # Labels are balanced over the classes, and a scan's points are not.
        label_counts = np.bincount(class_indices, minlength=self._class_count)
        sample_features = np.concatenate([part.records["features"] for part in scan_sample])
        totals = label_counts + self._point_forest.predict_probabilities(sample_features).sum(axis=0)
        frequencies = totals / totals.sum()
        label_counts = np.maximum(label_counts, 1)
        correction = compute_prior_factors(frequencies, settings.prior) / label_counts**settings.label_count_exponent
        self._correction = correction.astype(np.float32)
        weights = (np.sqrt(frequencies) / label_counts)[class_indices]
        self._mapping = fit_class_mapping(
            read_probabilities(records), class_indices, weights / weights.mean(), affinity.copy()
        )

    def compute_scores(self, block: Block, records: np.ndarray) -> np.ndarray:
        """Return the class scores (n, C) for `records` (n,) of `block`, which all have a region."""
        scores = self._point_forest.predict_probabilities(records["features"])
        if not self._is_airborne:
            region_scores = self._get_region_probabilities(block).take(records["region"], axis=0)
            scores += np.float32(REGION_WEIGHT) * (region_scores - scores)
        return fuse_probabilities(scores * self._correction, read_probabilities(records), self._mapping)

    def _predict_regions(self, block: Block) -> np.ndarray:
        regions = self._read_regions(block)
        probabilities = self._region_forest.predict_probabilities(regions.features)
        label_counts = np.zeros(probabilities.shape)
        for part in self._examples:
            if part.block is block:
                label_counts += count_votes(part.records["region"], part.class_indices, *probabilities.shape)
        return normalize_scores(propagate_region_labels(regions.adjacency, regions.sizes, probabilities, label_counts))


def read_probabilities(records: np.ndarray) -> np.ndarray:
    """Return the base model's float32 probabilities (n, K) in `records` (n,). None is zero, despite the rounding."""
    return records["probabilities"] * np.float32(1 / 255) + np.float32(1e-4)
