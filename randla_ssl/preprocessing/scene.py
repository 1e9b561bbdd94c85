"""A prepared scene: a tile's geometry and features on a voxel grid. It holds no labels."""

from dataclasses import dataclass

import numpy as np

# Number of consecutive voxels under each bounding box of the crop search.
VOXELS_PER_BOX = 128


@dataclass(frozen=True, eq=False)
class Scene:
    """M voxels, which the backbone reads, and in them P fine voxels, which carry labels and predictions.

    The fine grid is `data.detail` times finer, so a fine voxel is often a single point. At detail 1, the two grids are
    the same. Scenes compare and hash by identity.

    Attributes:
        origin: (3,) float64 world coordinates, from which `xyz` and `fine_xyz` are measured.
        xyz: (M, 3) float32 voxel centroids, in Morton order.
        features: (M, C) float32 raw features.
        hashes: (M,) int32, a function of each voxel's world coordinates alone.
        bounding_boxes: (2, ⌈M / VOXELS_PER_BOX⌉, 3) minimum and maximum of each run of consecutive voxels.
        interior_mask: (M,) bool, False in the tile's margin.
        fine_voxel_offsets: (M + 1,). Voxel m holds the fine voxels from offset m up to offset m + 1.
        fine_xyz: (P, 3) float32 fine voxel centroids.
        fine_features: (P, C) float32 raw features.
        superpoint_ids: (P,) int32, -1 where unclustered. It is empty if `data.superpoints` is `none`.
        edge_labels: (P, 2) bool: "is unclustered", and "has a neighbor in another color region".
        point_indices: (n,) the points of the file that this scene predicts, ascending.
        point_to_fine_voxel: (n,) the fine voxel that contains each of them.
        nearest_fine_voxel: (n,) the fine voxel whose prediction each of them takes.
    """

    origin: np.ndarray
    xyz: np.ndarray
    features: np.ndarray
    hashes: np.ndarray
    bounding_boxes: np.ndarray
    interior_mask: np.ndarray
    fine_voxel_offsets: np.ndarray
    fine_xyz: np.ndarray
    fine_features: np.ndarray
    superpoint_ids: np.ndarray
    edge_labels: np.ndarray
    point_indices: np.ndarray
    point_to_fine_voxel: np.ndarray
    nearest_fine_voxel: np.ndarray

    @property
    def fine_interior_mask(self) -> np.ndarray:
        """(P,) bool, False in the tile's margin."""
        return np.repeat(self.interior_mask, np.diff(self.fine_voxel_offsets))

    def find_crop(self, center: np.ndarray, size: int) -> np.ndarray:
        """Find the voxels nearest to a position.

        Args:
            center: (3,) position relative to `origin`.
            size: Number of voxels.

        Returns:
            (size,) voxel indices, ascending. A scene with fewer voxels repeats them evenly.
        """
        voxel_count = len(self.xyz)
        if voxel_count <= size:
            return np.arange(size) * voxel_count // size
        center = center.astype(np.float32)
        low, high = self.bounding_boxes - center
        min_distances = _compute_squared_norms(np.maximum(np.maximum(low, -high), 0))
        max_distances = _compute_squared_norms(np.maximum(-low, high))
        # Enough whole boxes lie within the radius, so no box beyond it can hold one of the nearest voxels.
        rank = min(size // VOXELS_PER_BOX + 1, len(max_distances) - 1)
        squared_radius = np.partition(max_distances, rank)[rank]
        box_indices = np.flatnonzero(min_distances <= squared_radius)
        candidate_indices = (box_indices[:, None] * VOXELS_PER_BOX + np.arange(VOXELS_PER_BOX)).ravel()
        candidate_indices = candidate_indices[: np.searchsorted(candidate_indices, voxel_count)]
        distances = _compute_squared_norms(self.xyz.take(candidate_indices, axis=0) - center)
        nearest_mask = np.zeros(len(candidate_indices), bool)
        nearest_mask[np.argpartition(distances, size - 1)[:size]] = True
        return candidate_indices[nearest_mask]

    def find_fine_voxels(self, voxel_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find the fine voxels inside some voxels.

        Args:
            voxel_indices: (m,) voxel indices, not empty.

        Returns:
            The fine voxel indices (p,), grouped in the order of `voxel_indices`, and the size (m,) of each group.
        """
        starts = self.fine_voxel_offsets[voxel_indices]
        counts = self.fine_voxel_offsets[voxel_indices + 1] - starts
        ends = np.cumsum(counts)
        return np.arange(ends[-1]) + np.repeat(starts - (ends - counts), counts), counts

    def find_parent_voxels(self, fine_indices: np.ndarray) -> np.ndarray:
        """Find the voxel that contains each of some fine voxels.

        Args:
            fine_indices: (p,) fine voxel indices.

        Returns:
            (p,) voxel indices.
        """
        return np.searchsorted(self.fine_voxel_offsets, fine_indices, side="right") - 1


def _compute_squared_norms(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors)
