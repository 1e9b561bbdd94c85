"""Crops in the form that `keras.Model.fit` reads."""

import functools
import math
from collections.abc import Sequence

import tensorflow as tf

from randla_ssl.config.schema import AugmentConfig, ResolvedConfig
from randla_ssl.labels.annotations import Annotations
from randla_ssl.labels.targets import Targets
from randla_ssl.pipeline.batches import BatchStream
from randla_ssl.pipeline.crops import build_segmentation_arrays
from randla_ssl.pipeline.transforms import Batch
from randla_ssl.preprocessing.features.standardization import FeatureStatistics
from randla_ssl.preprocessing.scene import Scene

# The tensors of a training batch that a network must not read, or that prediction does not have.
NON_INPUT_NAMES = ("weighted_targets", "labeled_mask", "fine_indices", "valid_mask", "seed")


def create_crop_dataset(
    labeled_scenes: Sequence[tuple[Scene, Annotations]],
    class_codes: Sequence[int],
    statistics: FeatureStatistics,
    config: ResolvedConfig,
    step_count: int | None,
    *,
    training: bool,
) -> tf.data.Dataset:
    """Create a finite dataset of batches of crops. If there is any label, every crop holds one.

    Args:
        labeled_scenes: Each scene with the labels of its file, all of which are among `class_codes`.
        class_codes: The class code of each network output.
        statistics: The run's features.
        config: The run's settings.
        step_count: Number of batches. By default, they hold as many voxels as the scenes.
        training: Whether the crops are augmented, and differ on each iteration.

    Returns:
        Tuples of the network's inputs, the class indices (B, N) int32, and the sample weights (B, N) float32, which
        are 0 for an unlabeled voxel and otherwise 1.
    """
    scenes = [scene for scene, _ in labeled_scenes]
    targets = Targets(scenes, class_codes)
    for scene_index, (_, annotations) in enumerate(labeled_scenes):
        targets.assign_labels(scene_index, annotations, majority=True)
    if not training:
        no_augmentation = AugmentConfig(turn=False, mirror=False, scale=0)
        config = config.replace_settings({"data.color_dropout": 0}).model_copy(update={"augment": no_augmentation})
    if step_count is None:
        voxel_count = sum(int(scene.interior_mask.sum()) for scene in scenes)
        step_count = math.ceil(voxel_count / (config.data.batch * config.data.points))
    build_arrays = functools.partial(build_segmentation_arrays, statistics=statistics, targets=targets, config=config)
    has_labels = any(labeled_mask.any() for labeled_mask in targets.labeled_masks)
    stream = BatchStream(scenes, config, build_arrays, targets.labeled_masks if has_labels else None)
    return stream.create_finite_dataset(step_count, advance_epoch=training).map(_split_batch)


@tf.autograph.experimental.do_not_convert
def _split_batch(batch: Batch) -> tuple[Batch, tf.Tensor, tf.Tensor]:
    inputs = {name: tensor for name, tensor in batch.items() if name not in NON_INPUT_NAMES}
    class_indices = tf.argmax(batch["weighted_targets"], axis=-1, output_type=tf.int32)
    return inputs, class_indices, tf.cast(batch["labeled_mask"], tf.float32)
