"""Training batches, read from the prepared scenes through `tf.data`."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from randla_ssl.config.schema import ResolvedConfig
from randla_ssl.pipeline.augmentation import augment_coordinates
from randla_ssl.pipeline.crops import Crop
from randla_ssl.pipeline.sampler import CoverageSampler
from randla_ssl.pipeline.transforms import Arrays, Batch, add_pyramid, compute_crop_coordinates
from randla_ssl.preprocessing.scene import Scene

# (epoch, step), each crop's scene index, and each crop's center.
_PLAN_SIGNATURE = (tf.TensorSpec([2], tf.int64), tf.TensorSpec([None], tf.int64), tf.TensorSpec([None, 3], tf.float64))


class BatchStream:
    """An endless stream of batches, each of which depends only on the seed, the stream, the epoch and the step.

    A batch holds the neighbor pyramid, `valid_mask` (B, N), a dropout `seed` (B, 2), and the stacked results of
    `build_arrays`.

    Args:
        scenes: The scenes to crop.
        config: The run's settings.
        build_arrays: Returns a method's arrays for one crop.
        labeled_masks: For each scene, (P,) which fine voxels are labeled. If given, every crop holds a label.
        stream_index: A number that distinguishes the streams of one run.

    Attributes:
        sampler: The source of the crop centers.
    """

    def __init__(
        self,
        scenes: Sequence[Scene],
        config: ResolvedConfig,
        build_arrays: Callable[[Crop], Arrays],
        labeled_masks: Sequence[np.ndarray] | None = None,
        stream_index: int = 0,
    ):
        self.sampler = CoverageSampler(scenes, config.data.points, config.data.jitter, labeled_masks)
        self._scenes = scenes
        self._config = config
        self._build_arrays = build_arrays
        self._labeled_masks = labeled_masks
        self._seed = [config.seed, stream_index]
        self._epoch = 0
        self._dataset = self._create_dataset(lambda: self._plan_batches(self._epoch))

    def iterate_epoch(self, epoch: int) -> Iterator[Batch]:
        """Start the stream of one epoch.

        Args:
            epoch: The epoch's index.

        Returns:
            An endless iterator of batches.
        """
        self._epoch = epoch
        return iter(self._dataset)

    def create_finite_dataset(self, step_count: int, *, advance_epoch: bool) -> tf.data.Dataset:
        """Create a dataset of the first batches of an epoch.

        Args:
            step_count: Number of batches.
            advance_epoch: Whether each iteration reads the next epoch. Otherwise every one reads epoch 0.

        Returns:
            The dataset.
        """
        epochs = itertools.count(step=int(advance_epoch))
        dataset = self._create_dataset(lambda: itertools.islice(self._plan_batches(next(epochs)), step_count))
        return dataset.apply(tf.data.experimental.assert_cardinality(step_count))

    def build_batch(self, position: np.ndarray, scene_indices: np.ndarray, centers: np.ndarray) -> Arrays:
        """Read and augment the crops of one step.

        Args:
            position: (2,) the epoch and the step.
            scene_indices: (B,) each crop's scene.
            centers: (B, 3) each crop's center.

        Returns:
            The batch, with `xyz` and `priority` in place of the pyramid.
        """
        rng = np.random.default_rng([*self._seed, *position, 1])
        crops = [self._build_crop(index, center, rng) for index, center in zip(scene_indices, centers, strict=True)]
        return {name: np.stack([crop[name] for crop in crops]) for name in crops[0]}

    def _plan_batches(self, epoch: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield the arguments of `build_batch` for each step of `epoch`."""
        centers = self.sampler.iterate_centers(np.random.default_rng([*self._seed, epoch]))
        for step in itertools.count():
            scene_indices, positions = zip(*itertools.islice(centers, self._config.data.batch), strict=True)
            yield np.array([epoch, step]), np.array(scene_indices), np.array(positions)

    def _create_dataset(self, plan_batches: Callable[[], Iterator[tuple]]) -> tf.data.Dataset:
        example = self.build_batch(*next(self._plan_batches(0)))
        dtypes = [tf.as_dtype(array.dtype) for array in example.values()]

        def list_arrays(*plan: np.ndarray) -> list[np.ndarray]:
            return list(self.build_batch(*plan).values())

        @tf.autograph.experimental.do_not_convert
        def load_batch(*plan: tf.Tensor) -> Batch:
            tensors = zip(example, tf.numpy_function(list_arrays, plan, dtypes, stateful=False), strict=True)
            batch = {name: tf.ensure_shape(tensor, example[name].shape) for name, tensor in tensors}
            return add_pyramid(batch, self._config.network)

        options = tf.data.Options()
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        worker_count = max(1, (os.cpu_count() or 1) // 4)
        plans = tf.data.Dataset.from_generator(plan_batches, output_signature=_PLAN_SIGNATURE)
        return plans.map(load_batch, worker_count).with_options(options)

    def _build_crop(self, scene_index: int, center: np.ndarray, rng: np.random.Generator) -> Arrays:
        scene = self._scenes[scene_index]
        size = self._config.data.points
        voxel_indices = scene.find_crop(center, size)
        if self._labeled_masks is not None:
            fine_indices, _ = scene.find_fine_voxels(voxel_indices)
            if not self._labeled_masks[scene_index][fine_indices].any():
                center = self.sampler.find_nearest_label(scene_index, center)
                voxel_indices = scene.find_crop(center, size)
        offsets = compute_crop_coordinates(scene, voxel_indices, center, self._config.data)
        crop = Crop(scene_index, scene, voxel_indices, augment_coordinates(offsets, self._config.augment, rng), rng)
        priority = rng.integers(0, 2**31, size, np.int32)
        arrays = {"xyz": crop.xyz, "priority": priority, "seed": priority[:2], "valid_mask": crop.valid_mask}
        return arrays | self._build_arrays(crop)
