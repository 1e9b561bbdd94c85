"""Run a network over a whole scene: cover it with crops, blend their overlaps, and predict every fine voxel."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from randla_ssl.inference.coverage import group_voxels_by_block, iterate_covering_crops
from randla_ssl.models.network import RandLANet
from randla_ssl.ops.dense import dense
from randla_ssl.pipeline.augmentation import augment_coordinates
from randla_ssl.pipeline.transforms import (
    Arrays,
    Batch,
    add_pyramid,
    assemble_backbone_features,
    compute_crop_coordinates,
)
from randla_ssl.preprocessing.cache import create_scratch_array
from randla_ssl.preprocessing.scene import Scene
from randla_ssl.preprocessing.threads import map_in_threads, run_in_threads, split_range
from randla_ssl.runs.manifest import Manifest

MAX_VOTES = 64
# Number of fine voxels in one call of the head. It is small enough for the activations to stay in the CPU cache.
HEAD_CHUNK_SIZE = 16_384
# Blending weight of the voxel that is farthest from its crop's center.
MIN_BLEND_WEIGHT = np.float32(1e-3)
# Knuth's constant for multiplicative hashing.
HASH_MULTIPLIER = 0x9E3779B1


class Vote(NamedTuple):
    """One pass of the backbone over a crop of N voxels.

    Attributes:
        voxel_indices: (N,) the crop's voxels, ascending.
        blend_weights: (N,) the weight of each voxel's output in the average over crops.
        arrays: The backbone's `xyz`, `priority` and `features`, without a batch axis.
    """

    voxel_indices: np.ndarray
    blend_weights: np.ndarray
    arrays: Arrays


class _HeadChunk(NamedTuple):
    """The input of one call of the head: n fine voxels, and for each its row of `backbone_features` (m, D)."""

    fine_indices: np.ndarray
    parent_indices: np.ndarray
    backbone_features: np.ndarray


class Predictor:
    """Predicts whole scenes. It reads the network's current weights, so one instance serves a whole training run.

    Args:
        manifest: The run's manifest.
        network: The run's network.

    Attributes:
        manifest: The run's manifest.
        config: The run's settings.
        network: The run's network.
    """

    def __init__(self, manifest: Manifest, network: RandLANet):
        self.manifest = manifest
        self.config = manifest.config
        self.network = network
        self._stored_features: dict[Scene, np.ndarray] = {}
        head = network.point_head

        def run_backbone(batch: Batch) -> tf.Tensor:
            return network.compute_backbone_features(add_pyramid(batch, manifest.config.network))

        def run_head(features: tf.Tensor, point_features: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
            return dense(head.compute_embedding(features[None], point_features[None]), kernel, bias)[0]

        crop_size = self.config.data.points
        batch_spec = {
            "xyz": tf.TensorSpec([None, crop_size, 3]),
            "priority": tf.TensorSpec([None, crop_size], tf.int32),
            "features": tf.TensorSpec([None, crop_size, network.feature_count]),
        }
        head_specs = [
            tf.TensorSpec([None, network.backbone.output_width]),
            tf.TensorSpec([None, head.point_feature_count]),
            tf.TensorSpec([network.last.kernel.shape[0], None]),
            tf.TensorSpec([None]),
        ]
        self._run_backbone = tf.function(run_backbone, input_signature=[batch_spec], autograph=False)
        self._run_head = tf.function(run_head, input_signature=head_specs, autograph=False)

    def predict_probabilities(self, scene: Scene) -> np.ndarray:
        """Predict the class probabilities of every fine voxel.

        Args:
            scene: A scene that was prepared with the run's settings.

        Returns:
            (P, classes) probabilities. They are uniform in the tile's margin.
        """
        return tf.nn.softmax(self.predict_outputs(scene)).numpy()

    def predict_outputs(self, scene: Scene) -> np.ndarray:
        """Compute the last layer's values for every fine voxel.

        Args:
            scene: A scene that was prepared with the run's settings.

        Returns:
            (P, outputs) logits or regression values, which are zero in the tile's margin. If the head reads no point
            features, all fine voxels of a voxel have the same values.
        """
        return self.project_embeddings(scene, self.network.last.kernel.numpy(), self.network.last.bias.numpy())

    def project_embeddings(self, scene: Scene, kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """Apply the network to every fine voxel, with another last layer.

        Args:
            scene: A scene that was prepared with the run's settings.
            kernel: (E, outputs) float32, for an embedding of width E. The identity gives the embedding itself.
            bias: (outputs,) float32.

        Returns:
            (P, outputs) values, which are zero in the tile's margin.
        """
        outputs = np.zeros((len(scene.fine_xyz), len(bias)), np.float32)
        point_feature_count = self.network.point_head.point_feature_count

        def run_head(chunk: _HeadChunk) -> None:
            raw_features = scene.fine_features.take(chunk.fine_indices, axis=0)
            point_features = self.manifest.features.standardize(raw_features)[:, :point_feature_count]
            parent_features = chunk.backbone_features.take(chunk.parent_indices, axis=0)
            outputs[chunk.fine_indices] = self._run_head(parent_features, point_features, kernel, bias)

        run_in_threads(run_head, self._iterate_head_chunks(scene))
        if self.manifest.uses_aggregation:
            aggregate_superpoints(outputs, scene)
        return outputs

    def store_backbone_features(self, scene: Scene) -> np.ndarray:
        """Run the backbone on a scene once, for all later predictions. Its weights must not change afterwards.

        Args:
            scene: A scene that was prepared with the run's settings.

        Returns:
            (M, D) the backbone's output for each voxel, backed by a temporary file. It is zero in the tile's margin.
        """
        if scene not in self._stored_features:
            features = create_scratch_array((len(scene.xyz), self.network.backbone.output_width), np.float32)
            for voxel_indices in group_voxels_by_block(scene, self.config.data.grid):
                features[voxel_indices] = self._blend_backbone_features(scene, voxel_indices)
            self._stored_features[scene] = features
        return self._stored_features[scene]

    def _iterate_head_chunks(self, scene: Scene) -> Iterator[_HeadChunk]:
        for voxel_indices in group_voxels_by_block(scene, self.config.data.grid):
            if scene in self._stored_features:
                backbone_features = self._stored_features[scene][voxel_indices]
            else:
                backbone_features = self._blend_backbone_features(scene, voxel_indices)
            fine_indices, fine_counts = scene.find_fine_voxels(voxel_indices)
            parent_indices = np.repeat(np.arange(len(voxel_indices)), fine_counts)
            for chunk in split_range(len(fine_indices), HEAD_CHUNK_SIZE):
                yield _HeadChunk(fine_indices[chunk], parent_indices[chunk], backbone_features)

    def _blend_backbone_features(self, scene: Scene, voxel_indices: np.ndarray) -> np.ndarray:
        """Return the backbone's output (m, D) for a block's voxels, as a weighted mean over their crops."""
        # One extra row accumulates the voxels outside the block, and the repetitions that pad a small scene.
        discard_row = len(voxel_indices)
        voxel_to_row = np.full(len(scene.xyz), discard_row)
        voxel_to_row[voxel_indices] = np.arange(len(voxel_indices))
        feature_sums = np.zeros((discard_row + 1, self.network.backbone.output_width), np.float32)
        weight_sums = np.zeros(discard_row + 1, np.float32)

        def run_batch(votes: Sequence[Vote]) -> Iterable[tuple[Vote, np.ndarray]]:
            batch = {name: np.stack([vote.arrays[name] for vote in votes]) for name in votes[0].arrays}
            return zip(votes, np.asarray(self._run_backbone(batch)), strict=True)

        # While a batch runs, this thread prepares the next ones and accumulates the previous one.
        batches = itertools.batched(self.iterate_votes(scene, voxel_indices), self.config.data.batch, strict=False)
        for vote, features in itertools.chain.from_iterable(map_in_threads(run_batch, batches, max_thread_count=1)):
            valid_mask = np.diff(vote.voxel_indices, prepend=-1) != 0
            row_indices = np.where(valid_mask, voxel_to_row[vote.voxel_indices], discard_row)
            feature_sums[row_indices] += features * vote.blend_weights[:, None]
            weight_sums[row_indices] += vote.blend_weights
        return feature_sums[:discard_row] / weight_sums[:discard_row, None]

    def iterate_votes(self, scene: Scene, voxel_indices: np.ndarray) -> Iterator[Vote]:
        """Yield `predict.votes` votes for each crop of a block. All but a crop's first vote are augmented."""
        config = self.config
        statistics = self.manifest.features
        for center, crop_indices in iterate_covering_crops(scene, voxel_indices, config.data.points):
            offsets = compute_crop_coordinates(scene, crop_indices, center, config.data)
            blend_weights = _compute_blend_weights(scene.xyz.take(crop_indices, axis=0) - center.astype(np.float32))
            standardized = statistics.standardize(scene.features.take(crop_indices, axis=0))
            for vote_index in range(config.predict.votes):
                xyz = offsets
                if vote_index > 0:
                    xyz = augment_coordinates(offsets, config.augment, np.random.default_rng(vote_index))
                arrays = {
                    "xyz": xyz,
                    "priority": _compute_priorities(scene, crop_indices, vote_index),
                    "features": assemble_backbone_features(xyz, standardized, statistics, config.network),
                }
                yield Vote(crop_indices, blend_weights, arrays)


def _compute_blend_weights(offsets: np.ndarray) -> np.ndarray:
    """Return weights (N,) that decrease with the length of `offsets` (N, 3) from a crop's center."""
    squared_distances = np.einsum("ij,ij->i", offsets, offsets)
    return np.square(1 - squared_distances / max(squared_distances.max(), 1e-12)) + MIN_BLEND_WEIGHT


def _compute_priorities(scene: Scene, crop_indices: np.ndarray, vote_index: int) -> np.ndarray:
    """Return the deterministic subsampling priorities (N,) int32 of a crop's voxels in one vote."""
    repetition_indices: np.ndarray | int = 0
    if len(scene.xyz) < len(crop_indices):
        repetition_indices = np.arange(len(crop_indices)) - np.searchsorted(crop_indices, crop_indices)
    # An odd multiplier permutes the hashes, so each vote and each repetition of a voxel is sampled independently.
    multiplier = HASH_MULTIPLIER * (2 * (vote_index + MAX_VOTES * repetition_indices) + 1) % 2**31
    return (scene.hashes[crop_indices].astype(np.int64) * multiplier % 2**31).astype(np.int32)


def aggregate_superpoints(outputs: np.ndarray, scene: Scene) -> None:
    """Average each row of `outputs` (P, outputs) with the mean of its superpoint, in place.

    The last layer is linear, so this equals the aggregation of the embeddings with the whole superpoint as the sample.
    """
    clustered_indices = np.flatnonzero((scene.superpoint_ids >= 0) & scene.fine_interior_mask)
    superpoint_ids = scene.superpoint_ids[clustered_indices]
    clustered_outputs = outputs[clustered_indices]
    superpoint_sums = np.column_stack([np.bincount(superpoint_ids, column) for column in clustered_outputs.T])
    superpoint_sizes = np.bincount(superpoint_ids)
    superpoint_means = superpoint_sums[superpoint_ids] / superpoint_sizes[superpoint_ids, None]
    outputs[clustered_indices] = (clustered_outputs + superpoint_means) / 2
