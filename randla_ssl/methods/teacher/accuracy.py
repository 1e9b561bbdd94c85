"""Estimate a model's accuracy from the teacher's out-of-bag predictions, where those track it."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from randla_ssl.inference.metrics import Scores, compute_confusion_matrix, compute_scores
from randla_ssl.methods.teacher.forests import Teacher

# Out-of-bag trees outvote a class once another has this many times its labels. The final teacher corrects for that.
MAX_LABEL_IMBALANCE = 10
# Labels within this many point spacings of each other are near duplicates, so holding one out hides nothing.
MIN_LABEL_SEPARATION = 2


def score_out_of_bag(teacher: Teacher, spacing: float, excluded_codes: Sequence[int] = ()) -> Scores | None:
    """Score the teacher's out-of-bag predictions of its labels.

    Args:
        teacher: The fitted teacher.
        spacing: The distance between neighboring points of the scan, in meters.
        excluded_codes: Classes whose labels are not scored.

    Returns:
        The scores, or None if they would not estimate the model's accuracy.
    """
    if teacher.oob_probabilities is None:
        return None
    labels = teacher.labels
    xyz = np.empty((len(labels.class_indices), 3))
    for scene_index in np.unique(labels.scene_indices):
        scene = teacher.targets.scenes[scene_index]
        label_mask = labels.scene_indices == scene_index
        xyz[label_mask] = scene.origin + scene.fine_xyz[labels.fine_indices[label_mask]]
    class_codes = teacher.targets.class_codes
    scored_mask = ~np.isin(class_codes, excluded_codes)[labels.class_indices]
    class_indices = labels.class_indices[scored_mask]
    if not len(class_indices) or not can_estimate_accuracy(xyz[scored_mask], class_indices, spacing):
        return None
    predicted_indices = teacher.oob_probabilities[scored_mask].argmax(axis=1)
    confusion = compute_confusion_matrix(class_indices, predicted_indices, range(len(class_codes)))
    return compute_scores(confusion, class_codes)


def can_estimate_accuracy(xyz: np.ndarray, class_indices: np.ndarray, spacing: float) -> bool:
    """Decide whether the out-of-bag accuracy of some labels tracks the accuracy of the trained model.

    It does for separate clicks in similar numbers per class. It is too high for a class that is labeled in dense
    patches, and too low for a class with far fewer labels than another.

    Args:
        xyz: (n, 3) positions of the labels.
        class_indices: (n,) their classes.
        spacing: The distance between neighboring points of the scan, in the unit of `xyz`.

    Returns:
        False if the label counts are imbalanced, or most labels of some class are adjacent to another.
    """
    classes, label_counts = np.unique_counts(class_indices)
    # A class with fewer than three labels has too little weight in the estimate to distort it.
    if label_counts.max() > MAX_LABEL_IMBALANCE * max(int(label_counts.min()), 3):
        return False
    for class_index in classes[label_counts >= 10]:
        class_xyz = xyz[class_indices == class_index]
        distances, _ = KDTree(class_xyz).query(class_xyz, k=[2])
        if np.median(distances) < MIN_LABEL_SEPARATION * spacing:
            return False
    return True
