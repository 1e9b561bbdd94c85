"""The image of a pretraining run: the true and the predicted color of part of a scene."""

import dataclasses

import numpy as np

from randla_ssl.inference.predictor import Predictor
from randla_ssl.methods.colorization.color_space import convert_lab_to_rgb
from randla_ssl.methods.colorization.pretext import PretextTask
from randla_ssl.models.network import RandLANet
from randla_ssl.reporting.images import create_crop_mask, write_views
from randla_ssl.training.distribution import is_chief
from randla_ssl.training.plan import TrainingPlan

# The range of standardized intensity from black to white.
INTENSITY_DISPLAY_RANGE = 5


def write_colorization_image(plan: TrainingPlan, network: RandLANet) -> None:
    """Render part of a validation scene, or of a training scene if there is none. Only the chief does so.

    Args:
        plan: The pretraining run's plan.
        network: The pretrained network.
    """
    if not is_chief():
        return
    scene = (plan.validation_scenes or plan.scenes)[0]
    crop_mask = create_crop_mask(scene, scene.xyz[len(scene.xyz) // 2])
    pretext = PretextTask(plan.manifest.features)
    masked_features, target = pretext.split_features(scene.features)
    masked_scene = dataclasses.replace(scene, features=masked_features, interior_mask=crop_mask)
    outputs = Predictor(plan.manifest, network).predict_outputs(masked_scene)
    # The fine voxels of one voxel have the same outputs.
    first_fine_indices = scene.fine_voxel_offsets[:-1][crop_mask]
    values_by_title = {"true": target[crop_mask], "predicted": outputs[first_fine_indices, : pretext.target_width]}
    if pretext.has_color:
        lightness = 100 * masked_features[crop_mask, pretext.target_columns[0]]
        values_by_title = {"input": np.zeros_like(values_by_title["true"]), **values_by_title}
        colorings = {
            title: convert_lab_to_rgb(np.column_stack([lightness, chroma])) for title, chroma in values_by_title.items()
        }
    else:
        colorings = {f"{title} intensity": _convert_to_gray(values) for title, values in values_by_title.items()}
    write_views(plan.directory.colorization_path, scene.xyz[crop_mask], colorings)


def _convert_to_gray(standardized_intensity: np.ndarray) -> np.ndarray:
    """Map (N, 1) standardized intensities to (N, 3) colors in 0..1."""
    return np.repeat(0.5 + standardized_intensity / INTENSITY_DISPLAY_RANGE, 3, axis=1).clip(0, 1)
