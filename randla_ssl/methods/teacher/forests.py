"""A teacher that turns a few labels into a soft label for every fine voxel.

A network overfits a hundred clicks, and forests do not. One forest classifies fine voxels, and another classifies
superpoints, whose probabilities are then propagated over the graph of superpoints. See docs/methods.md.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

from randla_ssl.config.schema import TeacherConfig
from randla_ssl.labels.targets import Targets
from randla_ssl.methods.teacher.class_prior import compute_prior_factors, normalize_scores
from randla_ssl.methods.teacher.model_prior import ClassMapping, ModelPrediction, fit_class_mapping, fuse_probabilities
from randla_ssl.methods.teacher.out_of_bag import (
    estimate_label_weights,
    estimate_sampling_uniformity,
    fit_mixture_weight,
)
from randla_ssl.methods.teacher.polygon_evidence import Zones, apply_polygon_evidence, select_zones
from randla_ssl.preprocessing.region_graph import RegionGraph, cache_by_scene
from randla_ssl.preprocessing.scene import Scene
from randla_ssl.preprocessing.threads import map_in_threads
from randla_ssl.preprocessing.voting import count_votes

# The forests are fitted to at most this many labels.
MAX_LABEL_COUNT = 10_000
# Among more labels than this, a forest outvotes wrong ones without reweighting.
MAX_REWEIGHTED_LABEL_COUNT = 2_000
MAX_SINGLE_THREAD_LABEL_COUNT = 500
SCAN_SAMPLE_SIZE = 3000
PREDICTION_CHUNK_SIZE = 8192


class LabelSample(NamedTuple):
    """The n labels that the forests are fitted to.

    Attributes:
        scene_indices: (n,) each label's scene, ascending.
        fine_indices: (n,) its fine voxel in that scene.
        class_indices: (n,) its class, from 0.
    """

    scene_indices: np.ndarray
    fine_indices: np.ndarray
    class_indices: np.ndarray


class Teacher:
    """Two forests of extremely randomized trees, fitted on construction.

    Args:
        targets: Targets that hold the user's labels.
        settings: The teacher's settings.
        seed: Seed of the forests and of the label sample.
        use_position: Whether the scenes share one coordinate frame, so that a region's position is a feature.

    Attributes:
        targets: The targets.
        labels: The labels that the forests are fitted to.
        oob_probabilities: (n, C) the labels' out-of-bag probabilities, or None if no class has three labels.
        label_weights: (n,) below 1 where the other labels contradict a label.
        sampling_uniformity: 1 for labels sampled at random, falling to 0 for labels on class boundaries.
        region_weight: Weight of the superpoint forest in the mixture. It is large indoors, and small where classes
            alternate from point to point.
    """

    def __init__(self, targets: Targets, settings: TeacherConfig, seed: int, *, use_position: bool):
        self.targets = targets
        self._settings = settings
        self._seed = seed
        self._class_count = len(targets.class_codes)
        origin = targets.scenes[0].origin if use_position else None

        def build_regions(scene: Scene) -> tuple[RegionGraph, np.ndarray]:
            graph = RegionGraph.from_scene(scene)
            return graph, graph.compute_features(origin)

        self._get_regions = cache_by_scene(build_regions, targets.scenes)
        self.labels = _sample_labels(targets, np.random.default_rng(seed))
        self._label_counts = np.bincount(self.labels.class_indices, minlength=self._class_count)
        self.oob_probabilities: np.ndarray | None = None
        self.label_weights = np.ones(len(self.labels.class_indices))
        self.sampling_uniformity = 1.0
        self.region_weight = 0.5 if settings.regions else 0.0
        with warnings.catch_warnings():
            # With one click on each of many classes, scikit-learn suspects a regression problem.
            warnings.filterwarnings("ignore", "The number of unique classes")
            self._fit_forests()

    def predict_probabilities(self, scene: Scene, fine_indices: np.ndarray) -> np.ndarray:
        """Classify some fine voxels, as if every class were as frequent as its labels.

        Args:
            scene: Any scene that was prepared with the same settings.
            fine_indices: (p,) its fine voxels.

        Returns:
            (p, C) float32 probabilities.
        """
        point_probabilities = self._run_forest(self._point_forest, scene.fine_features, fine_indices)
        if not self.region_weight:
            return point_probabilities
        graph, region_features = self._get_regions(scene)
        scene_mask = np.array([other is scene for other in self.targets.scenes])
        label_mask = scene_mask[self.labels.scene_indices] & (self.label_weights > 0.5)
        label_counts = count_votes(
            graph.region_indices[self.labels.fine_indices[label_mask]],
            self.labels.class_indices[label_mask],
            len(graph.sizes),
            self._class_count,
        )
        region_probabilities = self._run_forest(self._region_forest, region_features, np.arange(len(region_features)))
        propagated = graph.propagate_labels(region_probabilities, label_counts)[graph.region_indices[fine_indices]]
        return point_probabilities + np.float32(self.region_weight) * (propagated - point_probabilities)

    def predict_balanced_probabilities(self, scene: Scene) -> np.ndarray:
        """Classify a whole scene, without the advantage that a class has from having more labels.

        Args:
            scene: Any scene that was prepared with the same settings.

        Returns:
            (P, C) float32 probabilities.
        """
        probabilities = self.predict_probabilities(scene, np.arange(len(scene.fine_xyz)))
        return normalize_scores(probabilities / self._compute_label_count_factors(np.float32))

    def assign_soft_labels(self, model_prediction: ModelPrediction | None = None, zones: Sequence[Zones] = ()) -> None:
        """Give the unlabeled fine voxels of `targets` a soft label, and the labeled ones their weight.

        Args:
            model_prediction: A built-in model's prediction of the scenes, to combine with the forests'.
            zones: Each scene's position relative to the user's polygons, if there are any.
        """
        targets = self.targets
        settings = self._settings
        unlabeled_masks = [~mask for mask in targets.labeled_masks]
        if model_prediction is not None:
            # A model predicts nothing in a scene's margin.
            for mask, scene in zip(unlabeled_masks, targets.scenes, strict=True):
                mask &= scene.fine_interior_mask
        stride = 1 + sum(map(np.count_nonzero, unlabeled_masks)) // settings.soft_labels
        unlabeled_indices = {
            scene_index: np.flatnonzero(mask)[::stride]
            for scene_index, mask in enumerate(unlabeled_masks)
            if mask.any()
        }
        probabilities = [
            self.predict_probabilities(targets.scenes[scene_index], fine_indices)
            for scene_index, fine_indices in unlabeled_indices.items()
        ]
        # Clicks are balanced over the classes, and a scan's points are not.
        totals = sum((values.sum(axis=0) for values in probabilities), self._label_counts.astype(float))
        correction = compute_prior_factors(totals / totals.sum(), settings.prior)
        correction /= self._compute_label_count_factors(np.float64)
        # Clicks where an earlier model was uncertain already follow the scan's class frequencies there.
        correction **= self.sampling_uniformity
        scores = np.concatenate(probabilities) * correction.astype(np.float32)
        if model_prediction is not None:
            mapping = self._fit_class_mapping(model_prediction, totals / totals.sum())
            model_probabilities = self._read_prediction(model_prediction, unlabeled_indices)
            scores = fuse_probabilities(scores, model_probabilities, mapping)
        if zones:
            scores = apply_polygon_evidence(scores, select_zones(zones, unlabeled_indices))
        soft_labels = np.split(normalize_scores(scores, settings.sharpen), np.cumsum(list(map(len, probabilities))))
        for (scene_index, fine_indices), values in zip(unlabeled_indices.items(), soft_labels, strict=False):
            targets.weighted_targets[scene_index][fine_indices] = values
        for scene_index, weighted_targets in enumerate(targets.weighted_targets):
            weighted_targets[targets.labeled_masks[scene_index]] *= settings.label_weight
            label_mask = self.labels.scene_indices == scene_index
            weighted_targets[self.labels.fine_indices[label_mask]] *= self.label_weights[label_mask, None]

    def _read_prediction(self, prediction: ModelPrediction, fine_indices: Mapping[int, np.ndarray]) -> np.ndarray:
        """Return a model's probabilities (n, K) at the fine voxels that `fine_indices` lists by scene."""
        chunks = []
        for scene_index, indices in fine_indices.items():
            table = prediction.probabilities[scene_index]
            probabilities = table[indices].astype(np.float32)
            if prediction.uses_regions and self.region_weight:
                graph, _ = self._get_regions(self.targets.scenes[scene_index])
                region_means = graph.compute_means(table.astype(np.float32))[graph.region_indices[indices]]
                probabilities += self.region_weight * (region_means - probabilities)
            chunks.append(probabilities)
        return np.concatenate(chunks)

    def _fit_class_mapping(self, prediction: ModelPrediction, class_frequencies: np.ndarray) -> ClassMapping:
        labels = self.labels
        fine_indices = {
            index: labels.fine_indices[labels.scene_indices == index] for index in np.unique(labels.scene_indices)
        }
        label_probabilities = self._read_prediction(prediction, fine_indices)
        weights = (
            self.label_weights * (np.sqrt(class_frequencies) / np.maximum(self._label_counts, 1))[labels.class_indices]
        )
        code = prediction.unclassified_code
        unclassified_index = None if code is None else self.targets.class_codes.index(code)
        return fit_class_mapping(
            label_probabilities, labels.class_indices, weights / weights.mean(), prediction.affinity, unclassified_index
        )

    def _compute_label_count_factors(self, dtype: type) -> np.ndarray:
        return np.maximum(self._label_counts, 1).astype(dtype) ** self._settings.label_count_exponent

    def _create_forest(self, tree_count: int, **options: bool) -> ExtraTreesClassifier:
        # A small tree's fit is mostly Python, which threads only slow down.
        job_count = -1 if len(self.labels.class_indices) > MAX_SINGLE_THREAD_LABEL_COUNT else 1
        return ExtraTreesClassifier(tree_count, max_features=0.4, n_jobs=job_count, random_state=self._seed, **options)

    def _gather_label_features(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the features of each label's fine voxel and, if regions are used, those of its region."""
        point_features = []
        region_features = []
        for scene_index in np.unique(self.labels.scene_indices):
            scene = self.targets.scenes[scene_index]
            fine_indices = self.labels.fine_indices[self.labels.scene_indices == scene_index]
            point_features.append(scene.fine_features[fine_indices])
            if self._settings.regions:
                graph, features = self._get_regions(scene)
                region_features.append(features[graph.region_indices[fine_indices]])
        return np.concatenate(point_features), np.concatenate(region_features) if region_features else None

    def _fit_forests(self) -> None:
        class_indices = self.labels.class_indices
        point_features, region_features = self._gather_label_features()
        runner_up_classes = class_indices
        if self._label_counts.max() > 2:
            runner_up_classes = self._analyze_out_of_bag(point_features, region_features)
        # Add each sample with weight < 1 twice: under its label with `weight`, and under its runner-up class with
        # `1 - weight`.
        noisy_indices = np.flatnonzero(self.label_weights < 1)
        sample_indices = np.r_[np.arange(len(class_indices)), noisy_indices]
        sample_classes = np.r_[class_indices, runner_up_classes[noisy_indices]]
        sample_weights = np.r_[self.label_weights, 1 - self.label_weights[noisy_indices]]

        def fit_forest(features: np.ndarray) -> ExtraTreesClassifier:
            forest = self._create_forest(self._settings.trees)
            return forest.fit(features[sample_indices], sample_classes, sample_weights)

        self._point_forest = fit_forest(point_features)
        if region_features is not None:
            self._region_forest = fit_forest(region_features)

    def _analyze_out_of_bag(self, point_features: np.ndarray, region_features: np.ndarray | None) -> np.ndarray:
        """Set the attributes that follow from out-of-bag predictions, and return each label's runner-up class."""
        class_indices = self.labels.class_indices
        has_few_labels = len(class_indices) <= MAX_REWEIGHTED_LABEL_COUNT
        tree_count = 150 if has_few_labels else 40
        point_forest, point_probabilities = self._fit_bagged_forest(point_features, tree_count)
        if has_few_labels:
            scan_features = self._sample_scan_features()
            scan_probabilities = self._run_forest(point_forest, scan_features, np.arange(len(scan_features)))
            self.sampling_uniformity = estimate_sampling_uniformity(point_probabilities, scan_probabilities)
        self.oob_probabilities = point_probabilities
        if region_features is not None:
            _, region_probabilities = self._fit_bagged_forest(region_features, tree_count)
            self.region_weight = fit_mixture_weight(point_probabilities, region_probabilities, class_indices)
            self.oob_probabilities += self.region_weight * (region_probabilities - point_probabilities)
        threshold = self._settings.label_noise_threshold
        if not (has_few_labels and threshold):
            return class_indices
        self.label_weights, runner_up_classes = estimate_label_weights(class_indices, self.oob_probabilities, threshold)
        return runner_up_classes

    def _fit_bagged_forest(self, features: np.ndarray, tree_count: int) -> tuple[ExtraTreesClassifier, np.ndarray]:
        """Return a bootstrapped forest, and its out-of-bag probabilities (n, C)."""
        forest = self._create_forest(tree_count, bootstrap=True, oob_score=True)
        forest.fit(features, self.labels.class_indices)
        probabilities = np.zeros((len(features), self._class_count))
        probabilities[:, forest.classes_] = forest.oob_decision_function_
        return forest, probabilities

    def _sample_scan_features(self) -> np.ndarray:
        """Return the features of an even sample of the labeled scenes' fine voxels."""
        tables = [self.targets.scenes[index].fine_features for index in np.unique(self.labels.scene_indices)[:100]]
        stride = 1 + sum(map(len, tables)) // SCAN_SAMPLE_SIZE
        return np.concatenate([table[::stride] for table in tables])

    def _run_forest(self, forest: ExtraTreesClassifier, features: np.ndarray, row_indices: np.ndarray) -> np.ndarray:
        """Return probabilities (n, C). Threads divide the rows, not the trees, which keeps each sum's order fixed."""
        probabilities = np.zeros((len(row_indices), self._class_count), np.float32)
        chunks = np.array_split(row_indices, 1 + len(row_indices) // PREDICTION_CHUNK_SIZE)

        # The forest's own `predict_proba` swaps the process's warning filters, which is not safe in several threads.
        def predict_chunk(chunk: np.ndarray) -> np.ndarray:
            values = np.asarray(features[chunk], np.float32)
            sums = np.zeros((len(chunk), len(forest.classes_)))
            for tree in forest:
                sums += tree.predict_proba(values, check_input=False)
            return sums / len(forest)

        probabilities[:, forest.classes_] = np.concatenate(list(map_in_threads(predict_chunk, chunks)))
        return probabilities


def _sample_labels(targets: Targets, rng: np.random.Generator) -> LabelSample:
    """Collect the user's labels. If there are more than `MAX_LABEL_COUNT`, subsample the most frequent classes."""
    fine_indices = [np.flatnonzero(mask).astype(np.int32) for mask in targets.labeled_masks]
    pairs = zip(targets.weighted_targets, fine_indices, strict=True)
    class_indices = np.concatenate([weighted_targets[indices].argmax(axis=1) for weighted_targets, indices in pairs])
    label_counts = np.bincount(class_indices)
    max_per_class = MAX_LABEL_COUNT
    while np.minimum(label_counts, max_per_class).sum() > MAX_LABEL_COUNT:
        max_per_class = max_per_class * 9 // 10
    sampled = np.flatnonzero(rng.random(len(class_indices), np.float32) * label_counts[class_indices] <= max_per_class)
    scene_ends = np.cumsum([len(indices) for indices in fine_indices])
    scene_indices = np.searchsorted(scene_ends, sampled, side="right")
    return LabelSample(scene_indices, np.concatenate(fine_indices)[sampled], class_indices[sampled])
