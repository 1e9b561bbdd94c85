"""Pseudo-labels for the unlabeled scenes, and their optimization by superpoints."""

from collections.abc import Iterator, Sequence

import numpy as np

from randla_ssl.config.schema import SemiConfig
from randla_ssl.inference.predictor import Predictor
from randla_ssl.labels.annotations import Annotations
from randla_ssl.labels.targets import Targets
from randla_ssl.methods.teacher.class_prior import compute_prior_factors, fit_prior_exponent, normalize_scores
from randla_ssl.methods.teacher.forests import Teacher
from randla_ssl.preprocessing.region_graph import RegionGraph, cache_by_scene
from randla_ssl.preprocessing.scene import Scene
from randla_ssl.preprocessing.voting import count_votes
from randla_ssl.training.distribution import get_worker, sum_over_workers
from randla_ssl.training.extensions import NO_EXTENSIONS, Extensions, ScenePrediction

NO_LABEL = -1
PRIOR_SAMPLE_SIZE = 50_000


def optimize_pseudo_labels(class_indices: np.ndarray, superpoint_ids: np.ndarray, threshold: float) -> np.ndarray:
    """Give each superpoint the class that has strictly more than a fraction of its points.

    Args:
        class_indices: (P,) predicted classes.
        superpoint_ids: (P,) each point's superpoint, or -1.
        threshold: The fraction (t_plo in the paper).

    Returns:
        (P,) class indices. They are `NO_LABEL` in superpoints without such a class, and for unclustered points.
    """
    clustered_mask = superpoint_ids >= 0
    votes = count_votes(
        superpoint_ids[clustered_mask], class_indices[clustered_mask], superpoint_ids.max() + 1, class_indices.max() + 1
    )
    majority_fractions = votes.max(axis=1) / np.maximum(votes.sum(axis=1), 1)
    majority_classes = np.where(majority_fractions > threshold, votes.argmax(axis=1), NO_LABEL)
    return np.append(majority_classes, NO_LABEL)[superpoint_ids]


class PseudoLabeler:
    """Sets the targets of the unlabeled scenes to the network's current predictions.

    In plain self-training, frequent classes absorb rare ones. So the default recipe smooths the predictions over the
    graph of superpoints, and multiplies them by a teacher's probabilities.

    Args:
        targets: The targets of the unlabeled scenes.
        predictor: Predicts with the network's current weights.
        settings: How predictions become pseudo-labels.
        teacher: A teacher that is fitted to the labeled scenes, or None.
        extensions: The user's own rule, which receives these pseudo-labels and replaces them.
    """

    def __init__(
        self,
        targets: Targets,
        predictor: Predictor,
        settings: SemiConfig,
        teacher: Teacher | None,
        extensions: Extensions = NO_EXTENSIONS,
    ):
        self._extensions = extensions
        self._targets = targets
        self._predictor = predictor
        self._settings = settings
        self._get_graph = cache_by_scene(RegionGraph.from_scene, targets.scenes)
        self._teacher_probabilities = _predict_with_teacher(teacher, targets) if teacher else {}

    def refresh_targets(self, hidden_labels: Sequence[Annotations], progress: float = 0.0) -> dict[str, float]:
        """Predict every unlabeled scene once, and replace its targets.

        Args:
            hidden_labels: The ground truth of each scene, or an empty sequence. It only serves the returned figures.
            progress: The fraction of the epochs that are complete, for the user's rule.

        Returns:
            In percent: `pseudo_share`, the points that have a pseudo-label; and with `hidden_labels`,
            `accuracy_before` of the predictions and `accuracy_after` of the pseudo-labels.
        """
        # Each holds a numerator and a denominator.
        counts = {name: np.zeros(2) for name in ("pseudo_share", "accuracy_before", "accuracy_after")}
        for scene_index, (predictions, pseudo_labels) in enumerate(self._gather_labels(progress)):
            scene = self._targets.scenes[scene_index]
            weighted_targets = self._targets.weighted_targets[scene_index]
            class_count = weighted_targets.shape[1]
            # The extra last row is all zero, and `NO_LABEL` selects it.
            one_hot = np.eye(class_count + 1, class_count, dtype=weighted_targets.dtype)
            weighted_targets[:] = one_hot.take(pseudo_labels, axis=0)
            labeled_count = int(np.count_nonzero((pseudo_labels != NO_LABEL)[scene.nearest_fine_voxel]))
            counts["pseudo_share"] += (labeled_count, len(scene.point_indices))
            if hidden_labels:
                counts["accuracy_before"] += self._count_correct(scene, predictions, hidden_labels[scene_index])
                counts["accuracy_after"] += self._count_correct(scene, pseudo_labels, hidden_labels[scene_index])
        return {name: 100 * count / total for name, (count, total) in counts.items() if total}

    def _label_scene(self, scene_index: int, progress: float) -> np.ndarray:
        """Return (2, P): each fine voxel's predicted class, and its pseudo-label."""
        settings = self._settings
        scene = self._targets.scenes[scene_index]
        probabilities = self._predictor.predict_probabilities(scene)
        scores = probabilities
        predictions = scores.argmax(axis=1)
        if settings.smooth:
            graph = self._get_graph(scene)
            smoothed = graph.propagate_labels(graph.compute_means(scores)).take(graph.region_indices, axis=0)
            scores = scores + np.float32(settings.smooth) * (smoothed - scores)
        if self._teacher_probabilities:
            teacher_scores = self._teacher_probabilities[scene_index].astype(np.float32) + 0.02
            scores = (scores + 0.01) * teacher_scores**settings.forest_exponent
        labels = scores.argmax(axis=1)
        if settings.optimize:
            confidence = scores[np.arange(len(scores)), labels] / scores.sum(axis=1)
            voted_labels = optimize_pseudo_labels(labels, scene.superpoint_ids, settings.threshold)
            labels = np.where(confidence > settings.confidence_threshold, labels, voted_labels)
        if self._extensions.pseudo_label_rule is not None:
            features = dict(zip(self._predictor.manifest.features.names, scene.fine_features.T, strict=True))
            prediction = ScenePrediction(
                probabilities, labels, scene.superpoint_ids, scene.fine_xyz, features, progress
            )
            labels = self._extensions.apply_pseudo_label_rule(prediction)
        return np.stack([predictions, np.where(scene.fine_interior_mask, labels, NO_LABEL)])

    def _gather_labels(self, progress: float) -> Iterator[np.ndarray]:
        """Yield `_label_scene` of every scene. The workers take the scenes in turn, and exchange their results."""
        worker = get_worker()
        scenes = self._targets.scenes
        for start in range(0, len(scenes), worker.total):
            results = [np.zeros((2, len(scene.fine_xyz)), np.float32) for scene in scenes[start : start + worker.total]]
            if worker.rank < len(results):
                results[worker.rank][:] = self._label_scene(start + worker.rank, progress)
            for result in results:
                yield sum_over_workers(result).astype(np.int32)

    def _count_correct(self, scene: Scene, class_indices: np.ndarray, ground_truth: Annotations) -> tuple[int, int]:
        """Return the number of correct labels among `class_indices` (P,), and the number that can be checked."""
        label_indices, scene_indices = ground_truth.match_point_indices(scene.point_indices)
        point_classes = class_indices[scene.nearest_fine_voxel[scene_indices]]
        labeled_mask = point_classes != NO_LABEL
        correct_mask = np.take(self._targets.class_codes, point_classes) == ground_truth.class_codes[label_indices]
        return int(correct_mask[labeled_mask].sum()), int(labeled_mask.sum())


def _predict_with_teacher(teacher: Teacher, targets: Targets) -> dict[int, np.ndarray]:
    """Return the teacher's probabilities (P, C) for this worker's scenes, by scene index, in a temporary file."""
    worker = get_worker()
    arrays = Targets(targets.scenes, targets.class_codes).weighted_targets
    probabilities = {index: arrays[index] for index in range(worker.rank, len(arrays), worker.total)}
    if not probabilities:
        return probabilities
    for scene_index, values in probabilities.items():
        values[:] = teacher.predict_balanced_probabilities(targets.scenes[scene_index])
    stride = 1 + sum(map(len, probabilities.values())) // PRIOR_SAMPLE_SIZE
    sample = np.concatenate([values[::stride] for values in probabilities.values()])
    class_frequencies = teacher.targets.compute_class_frequencies()
    # Half of the correction applies, because the network's own prediction already favors the frequent classes.
    exponent = fit_prior_exponent(sample, class_frequencies) / 2
    factors = compute_prior_factors(class_frequencies.astype(np.float32), exponent)
    for values in probabilities.values():
        values[:] = normalize_scores(values * factors)
    return probabilities
