"""Use polygons as noisy labels. They may be shifted or incomplete, and they cover whatever is above or below them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from randla_ssl.labels.annotations import PolygonLabels
from randla_ssl.labels.targets import Targets
from randla_ssl.methods.teacher.class_prior import normalize_scores
from randla_ssl.methods.teacher.model_prior import ModelPrediction
from randla_ssl.ops.neighbors import knn
from randla_ssl.preprocessing.scene import Scene

OUTSIDE = -1
# Within this many voxels of its boundary, on either side, a polygon is no evidence.
BOUNDARY_WIDTH_VOXELS = 1.5
# The number of labels that are drawn for each class. Each weighs as much as a click, so the count is small.
LABELS_PER_CLASS = 40
# The odds of a polygon's class are multiplied by at most these factors inside and outside its polygons. The first is
# small, because a tree may stand over a roof.
MAX_INSIDE_FACTOR = 5.0
MIN_OUTSIDE_FACTOR = 1 / 30
REESTIMATION_COUNT = 5


class Zones(NamedTuple):
    """The position of a scene's P fine voxels relative to the polygons.

    Attributes:
        class_indices: (P,) the class of the polygon that each lies in or near, or `OUTSIDE`.
        core_mask: (P,) bool, True inside a polygon and away from its boundary.
    """

    class_indices: np.ndarray
    core_mask: np.ndarray


def locate_zones(scene: Scene, labels: PolygonLabels, class_codes: Sequence[int], voxel_size: float) -> Zones:
    """Locate a scene's fine voxels relative to the polygons.

    Args:
        scene: The scene.
        labels: The points of the scene's file that lie inside a polygon.
        class_codes: The run's classes, ascending.
        voxel_size: Side of a voxel in meters.

    Returns:
        The zones.
    """
    zones = Zones(np.full(len(scene.fine_xyz), OUTSIDE, np.int16), np.zeros(len(scene.fine_xyz), bool))
    label_indices, scene_indices = labels.annotations.match_point_indices(scene.point_indices)
    if not len(label_indices):
        return zones
    inside_indices = scene.point_to_fine_voxel[scene_indices]
    inside_classes = np.searchsorted(class_codes, labels.annotations.class_codes[label_indices])
    xy = scene.fine_xyz * np.array([1, 1, 0], np.float32)
    nearest_indices = np.asarray(knn(xy[inside_indices], xy, 1))[:, 0]
    boundary_width = BOUNDARY_WIDTH_VOXELS * voxel_size
    near_mask = np.linalg.norm(xy - xy[inside_indices[nearest_indices]], axis=1) < boundary_width
    zones.class_indices[near_mask] = inside_classes[nearest_indices[near_mask]]
    distances = labels.boundary_distances[label_indices]
    for class_index in np.unique(inside_classes):
        class_mask = inside_classes == class_index
        # Narrow polygons, such as those of paths, keep their inner half.
        min_distance = min(boundary_width, np.median(distances[class_mask]))
        zones.core_mask[inside_indices[class_mask & (distances >= min_distance)]] = True
    return zones


def draw_polygon_labels(
    targets: Targets,
    zones: Sequence[Zones],
    prediction: ModelPrediction | None,
    rng: np.random.Generator,
    unclassified_code: int | None = None,
) -> None:
    """Label a few fine voxels of each polygon class in `targets`, for the forests to learn from.

    With a built-in model, they are drawn only where it agrees, so that a tree over a roof is not among them. The
    model's classes that then have no label get some from its prediction outside the polygons.

    Args:
        targets: Targets that hold the user's other labels.
        zones: The zones of each of its scenes.
        prediction: The built-in model's prediction, if there is one.
        rng: The random generator.
        unclassified_code: A class that must get no label.
    """
    labeled_mask = np.concatenate(targets.labeled_masks)
    zone_classes = np.concatenate([zone.class_indices for zone in zones])
    core_mask = np.concatenate([zone.core_mask for zone in zones])
    candidate_masks = {index: core_mask & (zone_classes == index) for index in np.unique(zone_classes[core_mask])}
    if prediction is not None:
        model_classes = np.concatenate([probabilities.argmax(axis=1) for probabilities in prediction.probabilities])
        for class_index, mask in candidate_masks.items():
            mask &= _select_typical_classes(model_classes[mask], prediction.affinity[:, class_index])[model_classes]
        interior_mask = np.concatenate([scene.fine_interior_mask for scene in targets.scenes])
        outside_mask = interior_mask & (zone_classes == OUTSIDE)
        label_totals = np.sum([values.sum(axis=0, dtype=np.float64) for values in targets.weighted_targets], axis=0)
        for class_index, code in enumerate(targets.class_codes):
            is_model_class = code in prediction.class_codes and code != unclassified_code
            if is_model_class and not label_totals[class_index]:
                predicted_mask = outside_mask & (model_classes == prediction.class_codes.index(code))
                # A class that the model hardly predicts is more probably absent than rare.
                if predicted_mask.sum() >= 10 * LABELS_PER_CLASS:
                    candidate_masks.setdefault(class_index, predicted_mask)

    scene_starts = np.cumulative_sum([len(mask) for mask in targets.labeled_masks], include_initial=True)
    for class_index, mask in candidate_masks.items():
        candidate_indices = np.flatnonzero(mask & ~labeled_mask)
        for index in rng.choice(candidate_indices, min(LABELS_PER_CLASS, len(candidate_indices)), replace=False):
            scene_index = np.searchsorted(scene_starts, index, side="right") - 1
            targets.weighted_targets[scene_index][index - scene_starts[scene_index], class_index] = 1
            targets.labeled_masks[scene_index][index - scene_starts[scene_index]] = True


def apply_polygon_evidence(scores: np.ndarray, zones: Zones) -> np.ndarray:
    """Update class probabilities by Bayes' rule, with the polygons' reliability estimated from the data.

    For each polygon class, it alternates between measuring how much of that class lies outside its polygons, and
    lowering the class's odds there by that fraction. So incomplete polygons are weak evidence.

    Args:
        scores: (n, C) non-negative class scores of some fine voxels.
        zones: The zones of those n fine voxels.

    Returns:
        (n, C) probabilities.
    """
    prior = normalize_scores(scores)
    probabilities = prior
    polygon_classes = np.unique(zones.class_indices[zones.core_mask])
    for _ in range(REESTIMATION_COUNT):
        updated = prior.copy()
        for class_index in polygon_classes:
            near_mask = zones.class_indices == class_index
            memberships = probabilities[:, class_index]
            core_mask = near_mask & zones.core_mask
            updated[core_mask, class_index] *= np.clip(_measure_ratio(memberships, core_mask), 1, MAX_INSIDE_FACTOR)
            updated[~near_mask, class_index] *= np.clip(_measure_ratio(memberships, ~near_mask), MIN_OUTSIDE_FACTOR, 1)
        probabilities = normalize_scores(updated)
    return probabilities


def select_zones(zones: Sequence[Zones], fine_indices: Mapping[int, np.ndarray]) -> Zones:
    """Concatenate the zones of some fine voxels, whose indices `fine_indices` lists by scene index."""
    selections = [[values[indices] for values in zones[index]] for index, indices in fine_indices.items()]
    return Zones(*map(np.concatenate, zip(*selections, strict=True)))


def _select_typical_classes(model_classes: np.ndarray, affinity: np.ndarray) -> np.ndarray:
    """Return which (K,) model classes a polygon class stands for, given the predictions (n,) inside its polygons."""
    counts = np.bincount(model_classes, minlength=len(affinity))
    matching_mask = affinity == 1
    # The model may fail on the class, as it can on water.
    if counts[matching_mask].sum() >= 0.2 * len(model_classes):
        return matching_mask
    return matching_mask | (counts >= 0.5 * counts.max())


def _measure_ratio(memberships: np.ndarray, zone_mask: np.ndarray) -> float:
    """Return the likelihood ratio P(zone | class) / P(zone | another class), given class probabilities (n,)."""
    class_total = memberships.sum(dtype=np.float64)
    class_count = memberships[zone_mask].sum(dtype=np.float64)
    class_fraction = (class_count + 1) / (class_total + 1)
    return float(class_fraction * (len(memberships) - class_total + 1) / (zone_mask.sum() - class_count + 1))
