"""Split a data set into cross-validation folds, and aggregate the scores of the folds."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from randla_ssl.datasets.dataset import Dataset
from randla_ssl.errors import InputError
from randla_ssl.formats import CloudSource, describe_sources
from randla_ssl.inference.metrics import Scores, compute_scores

MAX_FOLD_COUNT = 6


def make_folds(dataset: Dataset) -> list[Dataset]:
    """Split a data set into cross-validation folds.

    S3DIS has one fold per area. The scenes of any other data set are assigned round-robin to at most
    `MAX_FOLD_COUNT` folds.

    Args:
        dataset: Data set to split. Both its training scenes and its validation scenes are used.

    Returns:
        One data set per fold. Each scene is a validation scene in exactly one of them.

    Raises:
        InputError: If there would be fewer than two folds.
    """
    scenes = [*dataset.train, *dataset.val]
    scene_groups: list[Sequence[CloudSource]]
    if dataset.benchmark and dataset.benchmark.name == "S3DIS":
        scene_groups = list(dataset.benchmark.subsets.values())
    else:
        scene_groups = [scenes[start::MAX_FOLD_COUNT] for start in range(min(MAX_FOLD_COUNT, len(scenes)))]
    if len(scene_groups) < 2:
        raise InputError(
            f"{describe_sources(scenes)}: cross-validation needs two scenes or more (two areas for S3DIS); "
            f"found {len(scene_groups)}"
        )
    folds = []
    for validation_group in scene_groups:
        training_scenes = [scene for group in scene_groups if group is not validation_group for scene in group]
        folds.append(
            Dataset(training_scenes, list(validation_group), dataset.class_names, label_names=dataset.label_names)
        )
    return folds


def aggregate_fold_scores(fold_scores: Sequence[Scores]) -> Scores:
    """Compute scores from the sum of the folds' confusion matrices, as the published six-fold results do.

    Args:
        fold_scores: Scores of each fold. The folds may have different classes.

    Returns:
        The scores over the union of the folds' classes.
    """
    class_codes = sorted({code for scores in fold_scores for code in scores["classes"]})
    confusion_matrix = np.zeros((len(class_codes), len(class_codes)), np.int64)
    for scores in fold_scores:
        class_indices = np.searchsorted(class_codes, scores["classes"])
        confusion_matrix[np.ix_(class_indices, class_indices)] += scores["confusion"]
    total_scores = compute_scores(confusion_matrix, class_codes)
    unknown_counts = sum((Counter(scores.get("unknown_classes", {})) for scores in fold_scores), Counter[int]())
    total_scores["unknown_classes"] = dict(unknown_counts)
    return total_scores
