"""Sample the candidate points, from which the suggestions are selected."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from randla_ssl.ops.neighbors import knn
from randla_ssl.preprocessing.region_graph import RegionGraph
from randla_ssl.preprocessing.scene import Scene

# Approximate number of points to sample from all scenes together.
SAMPLE_SIZE = 60_000
# At most this many queried points are compared with the candidates.
MAX_QUERIED_COUNT = 2000
NEIGHBOR_COUNT = 8
# A neighborhood's radius is the distance to its last neighbor. These two are multiples of the median radius.
MAX_RELATIVE_RADIUS = 3
MIN_RELATIVE_QUERY_DISTANCE = 3
# An eligible point has at least this many of its neighbors in its own region.
MIN_SAME_REGION_NEIGHBOR_COUNT = 3


class ScenePrediction(NamedTuple):
    """A model's prediction for a scene of P fine voxels and C classes.

    Attributes:
        source_index: Index of the scene's file among the inputs.
        scene: The scene.
        probabilities: (P, C) class probabilities.
        queried_indices: (q,) the fine voxels that the user has already labeled or skipped.
    """

    source_index: int
    scene: Scene
    probabilities: np.ndarray
    queried_indices: np.ndarray


@dataclasses.dataclass(frozen=True)
class Candidates:
    """A sample of n points from one or more files.

    Attributes:
        source_indices: (n,) index of each point's file among the inputs.
        point_indices: (n,) index of each point in its file.
        probabilities: (n, C) class probabilities.
        features: (n, F) the point's features, followed by those of its region.
        region_ids: (n,) the point's region, unique across scenes.
        eligible_mask: (n,) bool, True where a point is neither isolated nor close to a queried point.
        queried_mask: (n,) bool, True where the user has already labeled or skipped the point.
    """

    source_indices: np.ndarray
    point_indices: np.ndarray
    probabilities: np.ndarray
    features: np.ndarray
    region_ids: np.ndarray
    eligible_mask: np.ndarray
    queried_mask: np.ndarray

    def __len__(self) -> int:
        return len(self.point_indices)

    def __getitem__(self, selection: np.ndarray) -> Self:
        return type(self)(**{name: values[selection] for name, values in vars(self).items()})


def sample_candidates(predictions: Iterable[ScenePrediction], point_count: int, rng: np.random.Generator) -> Candidates:
    """Sample about `SAMPLE_SIZE` points uniformly, and add the queried points.

    Args:
        predictions: The prediction for each scene. There must be at least one. They are read one at a time.
        point_count: Total number of points in the scenes' files.
        rng: The random generator.

    Returns:
        The candidates, with at most one point for each fine voxel.
    """
    fraction = SAMPLE_SIZE / point_count
    samples = [_sample_scene(prediction, index, fraction, rng) for index, prediction in enumerate(predictions)]
    names = [field.name for field in dataclasses.fields(Candidates)]
    return Candidates(**{name: np.concatenate([getattr(sample, name) for sample in samples]) for name in names})


def _sample_scene(
    prediction: ScenePrediction, scene_index: int, fraction: float, rng: np.random.Generator
) -> Candidates:
    scene = prediction.scene
    queried_mask = np.zeros(len(scene.fine_xyz), bool)
    queried_mask[prediction.queried_indices] = True
    point_count = len(scene.point_indices)
    random_indices = rng.choice(point_count, min(point_count, 1 + int(fraction * point_count)), replace=False)
    queried_point_indices = rng.permutation(np.flatnonzero(queried_mask[scene.point_to_fine_voxel]))
    sampled_indices = np.r_[random_indices, queried_point_indices[:MAX_QUERIED_COUNT]]
    fine_indices, first_indices = np.unique(scene.point_to_fine_voxel[sampled_indices], return_index=True)
    xyz = scene.fine_xyz[fine_indices]
    features = scene.fine_features[fine_indices]

    neighbor_indices = np.asarray(knn(scene.fine_xyz, xyz, NEIGHBOR_COUNT))
    radii = np.linalg.norm(scene.fine_xyz[neighbor_indices[:, -1]] - xyz, axis=1)
    median_radius = np.median(radii)
    eligible_mask = radii <= MAX_RELATIVE_RADIUS * median_radius
    if len(prediction.queried_indices):
        queried_xyz = scene.fine_xyz[prediction.queried_indices]
        nearest_indices = np.asarray(knn(queried_xyz, xyz, 1))[:, 0]
        query_distances = np.linalg.norm(queried_xyz[nearest_indices] - xyz, axis=1)
        eligible_mask &= query_distances > MIN_RELATIVE_QUERY_DISTANCE * median_radius

    region_indices = fine_indices
    if len(scene.superpoint_ids):
        graph = RegionGraph.from_scene(scene)
        region_indices = graph.region_indices[fine_indices]
        features = np.hstack([features, graph.compute_features(None)[region_indices]])
        # The user cannot identify an unclustered point, or one whose neighbors mostly lie on other surfaces.
        same_region_counts = (graph.region_indices[neighbor_indices] == region_indices[:, None]).sum(axis=1)
        eligible_mask &= scene.superpoint_ids[fine_indices] >= 0
        eligible_mask &= same_region_counts >= MIN_SAME_REGION_NEIGHBOR_COUNT
    return Candidates(
        source_indices=np.full(len(fine_indices), prediction.source_index),
        point_indices=scene.point_indices[sampled_indices[first_indices]],
        probabilities=prediction.probabilities[fine_indices].astype(np.float32),
        features=features,
        region_ids=region_indices.astype(np.int64) + (scene_index << 32),
        eligible_mask=eligible_mask,
        queried_mask=queried_mask[fine_indices],
    )
