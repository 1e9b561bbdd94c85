"""Score a predictor on the original points of labeled files."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats import CloudSource, describe_sources
from randla_ssl.inference.existing_classes import count_codes
from randla_ssl.inference.metrics import Scores, compute_confusion_matrix, compute_scores
from randla_ssl.inference.predictor import Predictor
from randla_ssl.labels.annotations import Annotations
from randla_ssl.labels.reading import list_class_codes
from randla_ssl.preprocessing.scene import Scene


def validate_shared_class(
    class_codes: Sequence[int], ground_truths: Sequence[Annotations], sources: Sequence[CloudSource]
) -> None:
    """Check that a model can be scored on some files.

    Args:
        class_codes: The model's class codes.
        ground_truths: The labels of each file.
        sources: The files, for the error message.

    Raises:
        InputError: No label has one of `class_codes`.
    """
    true_codes = list_class_codes(ground_truths, sources)
    if set(class_codes).isdisjoint(true_codes):
        raise InputError(
            f"{describe_sources(sources)}: has the classes {true_codes}, and none is a class of the run, {class_codes}"
        )


def score_files(predictor: Predictor, files: Iterable[tuple[Iterable[Scene], Annotations]]) -> Scores:
    """Score the predictions for some files in one confusion matrix.

    Args:
        predictor: The model.
        files: Each file's scenes and ground truth.

    Returns:
        The scores over the model's classes. Points of other true classes are only counted. Points that are in no
        scene, such as outliers, are not scored.
    """
    output_codes = predictor.manifest.classes
    class_codes = predictor.manifest.labeled_classes
    confusion = np.zeros((len(output_codes), len(output_codes)), np.int64)
    unknown_counts: Counter[int] = Counter()
    for scenes, ground_truth in files:
        scored_mask = np.isin(ground_truth.class_codes, class_codes)
        unknown_counts += count_codes(ground_truth.class_codes[~scored_mask])
        scored_labels = ground_truth[scored_mask]
        for scene in scenes:
            label_indices, scene_indices = scored_labels.match_point_indices(scene.point_indices)
            fine_voxel_codes = np.take(output_codes, predictor.predict_outputs(scene).argmax(axis=1))
            predicted_codes = fine_voxel_codes[scene.nearest_fine_voxel[scene_indices]]
            true_codes = scored_labels.class_codes[label_indices]
            confusion += compute_confusion_matrix(true_codes, predicted_codes, output_codes)
    # The column of the unclassified points comes last, and counts as errors.
    order = np.argsort(~np.isin(output_codes, class_codes), stable=True)
    scores = compute_scores(
        confusion[np.ix_(order[: len(class_codes)], order)], class_codes, predictor.manifest.class_names
    )
    if len(output_codes) > len(class_codes):
        scores["unclassified"] = dict(zip(class_codes, confusion[order[:-1], order[-1]].tolist(), strict=True))
    scores["unknown_classes"] = dict(sorted(unknown_counts.items()))
    return scores
