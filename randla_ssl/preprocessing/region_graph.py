"""A scene's superpoints as a graph of adjacent regions, and label propagation over that graph."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from randla_ssl.ops.neighbors import knn
from randla_ssl.preprocessing.scene import Scene

# Weight of one edge between two points, relative to one point's own evidence.
EDGE_WEIGHT = 10.0
# A region's own probabilities count as this many times the scene's mean density of labels.
PROBABILITY_DENSITY = 0.3
ADJACENCY_NEIGHBOR_COUNT = 8
# A graph takes about 20 bytes for each fine voxel. These bound how many stay in memory.
MAX_CACHED_FINE_VOXELS = 10_000_000
MAX_CACHED_SCENES = 64


def cache_by_scene[T](compute: Callable[[Scene], T], scenes: Iterable[Scene]) -> Callable[[Scene], T]:
    """Memoize a function that builds a scene's graph, within a bound on memory.

    Args:
        compute: The function.
        scenes: The scenes that it will be called on.

    Returns:
        The function with a least-recently-used cache.
    """
    largest_size = max(len(scene.fine_xyz) for scene in scenes)
    return functools.lru_cache(int(np.clip(MAX_CACHED_FINE_VOXELS // largest_size, 1, MAX_CACHED_SCENES)))(compute)


@dataclass(frozen=True)
class RegionGraph:
    """R regions: a scene's superpoints, with each unclustered fine voxel joined to the nearest one.

    Attributes:
        scene: The scene, with P fine voxels.
        region_indices: (P,) each fine voxel's region.
        sizes: (R,) number of fine voxels in each region.
    """

    scene: Scene
    region_indices: np.ndarray
    sizes: np.ndarray

    @classmethod
    def from_scene(cls, scene: Scene) -> Self:
        """Partition a scene. If it has no superpoint, each fine voxel is a region.

        Args:
            scene: A scene that was prepared with superpoints.

        Returns:
            The graph.
        """
        region_indices = np.array(scene.superpoint_ids)
        clustered_mask = region_indices >= 0
        if not clustered_mask.any():
            region_indices = np.arange(len(region_indices), dtype=np.int32)
        elif not clustered_mask.all():
            nearest_indices = np.asarray(knn(scene.fine_xyz[clustered_mask], scene.fine_xyz[~clustered_mask], 1))[:, 0]
            region_indices[~clustered_mask] = region_indices[clustered_mask][nearest_indices]
        return cls(scene, region_indices, np.bincount(region_indices))

    @functools.cached_property
    def adjacency(self) -> sparse.coo_array:
        """(R, R) symmetric counts of how often a fine voxel of one region is a near neighbor of one of the other."""
        neighbor_regions = self.region_indices[np.asarray(knn(self.scene.fine_xyz, None, ADJACENCY_NEIGHBOR_COUNT))]
        fine_indices, ranks = np.nonzero(neighbor_regions != self.region_indices[:, None])
        edges = (self.region_indices[fine_indices], neighbor_regions[fine_indices, ranks])
        directed = sparse.csr_array((np.ones(len(fine_indices)), edges), shape=(len(self.sizes), len(self.sizes)))
        return (directed + directed.T).tocoo()

    def compute_means(self, values: np.ndarray) -> np.ndarray:
        """Average over each region.

        Args:
            values: (P, C) values of the fine voxels.

        Returns:
            (R, C) means.
        """
        weights = (1 / self.sizes).astype(np.float32)[self.region_indices]
        return sparse.csc_array((weights, self.region_indices, np.arange(len(weights) + 1))) @ values

    def compute_features(self, origin: np.ndarray | None) -> np.ndarray:
        """Describe each region by its mean features, its size and its shape.

        Args:
            origin: (3,) world coordinates. If given, each region's position relative to them is a feature too.

        Returns:
            (R, F) float32 features.
        """
        centroids = self.compute_means(self.scene.fine_xyz)
        offsets = self.scene.fine_xyz - centroids[self.region_indices]
        covariances = np.stack([self.compute_means(offsets * offsets[:, [axis]]) for axis in range(3)], axis=1)
        eigenvalues, eigenvectors = np.linalg.eigh(covariances)
        log_variances = np.log(np.column_stack([eigenvalues, covariances[:, 2, 2]]).clip(min=1e-8))
        normal_z = np.abs(eigenvectors[:, 2, 0])
        columns = [self.compute_means(self.scene.fine_features), self.sizes, log_variances, normal_z]
        if origin is not None:
            x, y, z = (centroids + (self.scene.origin - origin)).T
            columns += [x, y, z, x + y, x - y]
        return np.column_stack(columns).astype(np.float32)

    def propagate_labels(self, probabilities: np.ndarray, label_counts: np.ndarray | float = 0.0) -> np.ndarray:
        """Diffuse probabilities and labels between adjacent regions whose probabilities are similar.

        It solves (diag(sizes) + `EDGE_WEIGHT` · Laplacian) x = b, where b holds both kinds of evidence.

        Args:
            probabilities: (R, C) each region's class probabilities.
            label_counts: (R, C) number of labels of each class in each region.

        Returns:
            (R, C) float32 class probabilities.
        """
        return propagate_region_labels(self.adjacency, self.sizes, probabilities, label_counts)


def propagate_region_labels(
    adjacency: sparse.coo_array, sizes: np.ndarray, probabilities: np.ndarray, label_counts: np.ndarray | float
) -> np.ndarray:
    """Do what `RegionGraph.propagate_labels` does, for a graph's `adjacency` and `sizes` without its scene."""
    affinity = adjacency.copy()
    if affinity.nnz:
        roots = np.sqrt(probabilities)
        hellinger_distances = np.square(roots[affinity.row] - roots[affinity.col]).sum(axis=1)
        affinity.data *= EDGE_WEIGHT * np.exp(-hellinger_distances / max(np.median(hellinger_distances), 1e-3))
    system = sparse.csc_array(sparse.diags_array(sizes + affinity.sum(axis=1)) - affinity)
    label_density = label_counts * (sizes.sum() / max(np.sum(label_counts), 1))
    factors = splu(system, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
    scores = factors.solve(label_density + PROBABILITY_DENSITY * sizes[:, None] * probabilities).clip(min=1e-9)
    return (scores / scores.sum(axis=1, keepdims=True)).astype(np.float32)
