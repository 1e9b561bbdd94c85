"""The images of a segmentation run: the input, the prediction, and the errors or the confidence."""

import dataclasses
from pathlib import Path

import numpy as np
from PIL import Image

from randla_ssl.inference.estimates import ConfidenceTotals
from randla_ssl.inference.palette import compute_confidence_colors, compute_input_colorings
from randla_ssl.inference.predictor import Predictor
from randla_ssl.labels.annotations import Annotations
from randla_ssl.preprocessing.scene import Scene
from randla_ssl.reporting.class_table import choose_class_colors
from randla_ssl.reporting.images import create_crop_mask, render_views
from randla_ssl.training.plan import TrainingPlan

CORRECT_COLOR = (0.75, 0.78, 0.8)
ERROR_COLOR = (0.9, 0.1, 0.1)
UNSCORED_COLOR = (0.3, 0.3, 0.35)


@dataclasses.dataclass(frozen=True)
class Preview:
    """A run's prediction for part of one scene.

    Attributes:
        images: The images, by title.
        description: A sentence that names the file that they show.
        estimated_precision: The mean confidence of each predicted class in percent, by code.
    """

    images: dict[str, Image.Image]
    description: str
    estimated_precision: dict[int, float]


def predict_preview(plan: TrainingPlan, predictor: Predictor) -> Preview:
    """Predict and render the central part of a validation scene, or of a training scene if there is none.

    Args:
        plan: The run's plan.
        predictor: Predicts with the run's final weights.

    Returns:
        The images, and the confidence of the points in them.
    """
    file = next(file for file in [*plan.validation_files, *plan.training_files] if file.scenes)
    scene = file.scenes[0]
    crop_mask = create_crop_mask(scene, _find_central_position(scene))
    scene = dataclasses.replace(scene, interior_mask=crop_mask & scene.interior_mask)
    fine_indices = np.flatnonzero(scene.fine_interior_mask)
    xyz = scene.fine_xyz[fine_indices]
    probabilities = predictor.predict_probabilities(scene)[fine_indices]
    class_indices = probabilities.argmax(axis=1)

    features = dict(zip(plan.manifest.features.names, scene.fine_features[fine_indices].T, strict=True))
    input_name, input_colors = next(iter(compute_input_colorings(xyz[:, 2], features).items()))
    colorings = {f"Input ({input_name})": input_colors, "Prediction": choose_class_colors(plan)[class_indices]}
    if plan.validation_scenes:
        true_codes = _assign_ground_truth(scene, file.ground_truth)[fine_indices]
        error_colors = _compute_error_colors(true_codes, class_indices, plan.manifest.classes)
        colorings["Errors (red; dark is not scored)"] = error_colors
    else:
        colorings["Confidence (red is low)"] = compute_confidence_colors(probabilities.max(axis=1))
    description = f"{'All' if crop_mask.all() else 'Part'} of {Path(file.source.name).name}."
    totals = ConfidenceTotals()
    totals.add_points(np.take(plan.manifest.classes, class_indices), probabilities.max(axis=1))
    return Preview(render_views(xyz, colorings), description, totals.estimate_precision())


def _find_central_position(scene: Scene) -> np.ndarray:
    """Return the coordinates (3,) of the interior voxel that is nearest to the median of the interior."""
    interior_xyz = scene.xyz[scene.interior_mask]
    squared_distances = np.square(interior_xyz - np.median(interior_xyz, axis=0)).sum(axis=1)
    return interior_xyz[squared_distances.argmin()]


def _assign_ground_truth(scene: Scene, ground_truth: Annotations) -> np.ndarray:
    """Return the class code (P,) of one labeled point in each fine voxel, or -1 if it has none."""
    label_indices, scene_indices = ground_truth.match_point_indices(scene.point_indices)
    class_codes = np.full(len(scene.fine_xyz), -1)
    class_codes[scene.point_to_fine_voxel[scene_indices]] = ground_truth.class_codes[label_indices]
    return class_codes


def _compute_error_colors(true_codes: np.ndarray, class_indices: np.ndarray, class_codes: list[int]) -> np.ndarray:
    """Return colors (n, 3) that compare the predicted `class_indices` (n,) with `true_codes` (n,)."""
    correct_mask = true_codes == np.take(class_codes, class_indices)
    colors = np.where(correct_mask[:, None], CORRECT_COLOR, ERROR_COLOR)
    colors[~np.isin(true_codes, class_codes)] = UNSCORED_COLOR
    return colors
