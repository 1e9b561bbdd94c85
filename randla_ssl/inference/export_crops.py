"""The inputs of an exported model's `from_crop` signature."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from randla_ssl.inference.crop_predictor import SceneCrop, iterate_scene_crops
from randla_ssl.inference.predictor import Predictor
from randla_ssl.pipeline.transforms import Arrays, add_pyramid
from randla_ssl.preprocessing.scene import Scene
from randla_ssl.runs.manifest import Manifest


class ExportCrop(NamedTuple):
    """One call of an exported model, and the n points of the cloud that its result applies to.

    Attributes:
        inputs: The arguments of `from_crop`.
        point_indices: (n,) the points' indices in the cloud.
        row_indices: (n,) each point's row in the outputs.
        weights: (n,) the weight of those logits in the point's mean over crops.
    """

    inputs: Arrays
    point_indices: np.ndarray
    row_indices: np.ndarray
    weights: np.ndarray


def build_export_inputs(crop: SceneCrop, manifest: Manifest) -> Arrays:
    """Return the arguments of `from_crop` for a `crop` of a run with `manifest`."""
    batch = add_pyramid(crop.create_batch(), manifest.config.network)
    inputs = {name: tensor.numpy()[0] for name, tensor in batch.items() if name != "features"}
    inputs["inputs"] = np.asarray(crop.scene.features[crop.vote.voxel_indices], np.float32)
    inputs["parents"] = crop.parent_indices.astype(np.int32)
    if manifest.config.data.detail > 1 and manifest.features.names:
        inputs["detail"] = np.asarray(crop.scene.fine_features[crop.fine_indices], np.float32)
    return inputs


def iterate_export_crops(predictor: Predictor, scene: Scene) -> Iterator[ExportCrop]:
    """Yield the crops with which `predictor` covers `scene`."""
    point_count = len(scene.point_indices)
    membership = sparse.csr_array(
        (np.ones(point_count, bool), (scene.nearest_fine_voxel, np.arange(point_count))),
        shape=(len(scene.fine_xyz), point_count),
    )
    for crop in iterate_scene_crops(predictor, scene):
        row_indices, scene_indices = membership[crop.fine_indices].nonzero()
        inputs = build_export_inputs(crop, predictor.manifest)
        yield ExportCrop(inputs, scene.point_indices[scene_indices], row_indices, crop.blend_weights[row_indices])
