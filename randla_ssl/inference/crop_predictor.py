"""Predict whole scenes with any function that classifies one crop, such as an exported model or a user's network."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, override

import keras
import numpy as np
import tensorflow as tf

from randla_ssl.errors import InputError
from randla_ssl.inference.coverage import group_voxels_by_block
from randla_ssl.inference.predictor import Predictor, Vote, aggregate_superpoints
from randla_ssl.pipeline.transforms import Batch, add_pyramid
from randla_ssl.preprocessing.scene import Scene
from randla_ssl.runs.manifest import Manifest


class SceneCrop(NamedTuple):
    """A crop of N voxels, and the P fine voxels that it predicts.

    Attributes:
        scene: The scene.
        vote: The crop's voxels, and the backbone's input.
        fine_indices: (P,) the fine voxels' indices in the scene.
        parent_indices: (P,) the index in the crop of the voxel that contains each of them.
    """

    scene: Scene
    vote: Vote
    fine_indices: np.ndarray
    parent_indices: np.ndarray

    @property
    def blend_weights(self) -> np.ndarray:
        """(P,) the weight of each fine voxel's logits in the mean over crops."""
        return self.vote.blend_weights[self.parent_indices]

    def create_batch(self) -> Batch:
        """Return the argument of `add_pyramid`, for a batch of this crop alone."""
        return {name: tf.constant(array[None]) for name, array in self.vote.arrays.items()}


def iterate_scene_crops(predictor: Predictor, scene: Scene) -> Iterator[SceneCrop]:
    """Yield the crops with which `predictor` covers `scene`."""
    for block_indices in group_voxels_by_block(scene, predictor.config.data.grid):
        block_mask = np.zeros(len(scene.xyz), bool)
        block_mask[block_indices] = True
        for vote in predictor.iterate_votes(scene, block_indices):
            valid_mask = np.diff(vote.voxel_indices, prepend=-1) != 0
            row_indices = np.flatnonzero(valid_mask & block_mask[vote.voxel_indices])
            if len(row_indices):
                fine_indices, fine_counts = scene.find_fine_voxels(vote.voxel_indices[row_indices])
                yield SceneCrop(scene, vote, fine_indices, np.repeat(row_indices, fine_counts))


class CropPredictor(Predictor):
    """Blends the logits of overlapping crops, where `Predictor` blends the backbone's features.

    Args:
        predictor: The predictor whose crops to use.
        classify_crop: Returns the logits (P, classes) of a crop's fine voxels.
    """

    def __init__(self, predictor: Predictor, classify_crop: Callable[[SceneCrop], np.ndarray]):
        super().__init__(predictor.manifest, predictor.network)
        self._classify_crop = classify_crop

    @override
    def predict_outputs(self, scene: Scene) -> np.ndarray:
        class_count = len(self.manifest.classes)
        logits = np.zeros((len(scene.fine_xyz), class_count), np.float32)
        weight_sums = np.zeros((len(logits), 1), np.float32)
        for crop in iterate_scene_crops(self, scene):
            crop_logits = np.asarray(self._classify_crop(crop))
            expected_shape = (len(crop.fine_indices), class_count)
            if crop_logits.shape != expected_shape:
                raise InputError(
                    f"a crop's logits have shape {crop_logits.shape}; expected {expected_shape}, "
                    f"with a column for each of the classes {self.manifest.classes}"
                )
            weights = crop.blend_weights[:, None]
            logits[crop.fine_indices] += weights * crop_logits
            weight_sums[crop.fine_indices] += weights
        np.divide(logits, weight_sums, out=logits, where=weight_sums > 0)
        if self.manifest.uses_aggregation:
            aggregate_superpoints(logits, scene)
        return logits


def wrap_network(network: keras.Layer, manifest: Manifest) -> Callable[[SceneCrop], np.ndarray]:
    """Adapt a user's network to `CropPredictor`.

    Args:
        network: Maps the inputs of `create_crop_dataset` to (B, N, classes) logits.
        manifest: The settings and features of those inputs.

    Returns:
        A function that gives each fine voxel the logits of its voxel.
    """

    @tf.function(autograph=False)
    def run_network(batch: Batch) -> tf.Tensor:
        inputs = add_pyramid(batch, manifest.config.network)
        if manifest.config.data.detail > 1:
            # The voxel's own features are the last columns of the backbone's.
            coordinate_count = inputs["features"].shape[-1] - len(manifest.features.names)
            inputs["detail"] = inputs["features"][..., coordinate_count:]
        return network(inputs, training=False)

    return lambda crop: np.asarray(run_network(crop.create_batch()))[0][crop.parent_indices]
