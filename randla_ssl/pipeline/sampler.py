"""Crop centers that cover the scenes evenly."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from randla_ssl.preprocessing.scene import Scene

# Coverage is scored on a regular subsample of the voxels, the probes, with about this many in a crop.
PROBES_PER_CROP = 64


@dataclass(frozen=True)
class _SceneProbes:
    scene_index: int
    tree: KDTree
    crop_radii: np.ndarray  # (n,) radius of a crop centered on each probe
    center_mask: np.ndarray  # (n,) whether each probe may be a center
    label_tree: KDTree | None  # a subsample of the labeled voxels


class CoverageSampler:
    """Takes the least covered point, jitters it, and adds (1 − d² / d²max)² to the coverage of its crop's points.

    Args:
        scenes: The scenes to cover.
        crop_size: Number of voxels in a crop.
        jitter: Standard deviation of the noise on a center, in meters. None stands for a sixth of the crop's radius.
        labeled_masks: For each scene, (P,) which fine voxels are labeled. If given, centers lie near labels.
    """

    def __init__(
        self, scenes: Sequence[Scene], crop_size: int, jitter: float | None, labeled_masks: Sequence[np.ndarray] | None
    ):
        self._crop_size = crop_size
        self._jitter = jitter
        self._probes = []
        # A tile of a few stray points would take as many crops as a large one, each of them mostly repetitions.
        min_voxel_count = min(crop_size // 16, max(scene.interior_mask.sum() for scene in scenes))
        for scene_index, scene in enumerate(scenes):
            labeled_mask = None if labeled_masks is None else labeled_masks[scene_index]
            is_eligible = scene.interior_mask.sum() >= min_voxel_count if labeled_mask is None else labeled_mask.any()
            if is_eligible:
                probes = self._create_probes(scene_index, scene, labeled_mask)
                if probes.center_mask.any():
                    self._probes.append(probes)

    def iterate_centers(self, rng: np.random.Generator) -> Iterator[tuple[int, np.ndarray]]:
        """Generate crop centers without end, starting from zero coverage.

        Args:
            rng: The only source of randomness.

        Yields:
            A scene index, and a center (3,) relative to that scene's origin.
        """
        coverages = [np.where(probes.center_mask, rng.random(probes.tree.n) * 1e-3, np.inf) for probes in self._probes]
        min_coverages = np.array([coverage.min() for coverage in coverages])
        while True:
            index = int(min_coverages.argmin())
            probes = self._probes[index]
            coverage = coverages[index]
            probe_index = coverage.argmin()
            jitter = probes.crop_radii[probe_index] / 6 if self._jitter is None else self._jitter
            center = probes.tree.data[probe_index] + rng.normal(0, jitter, 3)
            distances, neighbor_indices = probes.tree.query(center, range(1, self._count_crop_probes(probes.tree) + 1))
            coverage[neighbor_indices] += np.square(1 - np.square(distances / max(distances[-1], 1e-9)))
            # A stray point that lies outside its own jittered crop would otherwise be chosen indefinitely.
            coverage[probe_index] += 0.1
            min_coverages[index] = coverage.min()
            yield probes.scene_index, center

    def find_nearest_label(self, scene_index: int, center: np.ndarray) -> np.ndarray:
        """Find a replacement center for a crop that holds no label.

        Args:
            scene_index: The crop's scene.
            center: (3,) the crop's center.

        Returns:
            (3,) position of a labeled voxel near `center`.
        """
        label_tree = next(probes.label_tree for probes in self._probes if probes.scene_index == scene_index)
        assert label_tree is not None
        return label_tree.data[label_tree.query(center)[1]]

    def _count_crop_probes(self, tree: KDTree) -> int:
        return min(PROBES_PER_CROP, self._crop_size, tree.n)

    def _create_probes(self, scene_index: int, scene: Scene, labeled_mask: np.ndarray | None) -> _SceneProbes:
        stride = max(1, self._crop_size // PROBES_PER_CROP)
        tree = KDTree(scene.xyz[::stride].astype(np.float64))
        crop_radii = tree.query(tree.data, [self._count_crop_probes(tree)])[0][:, 0]
        if labeled_mask is None:
            return _SceneProbes(scene_index, tree, crop_radii, scene.interior_mask[::stride].copy(), None)
        voxel_indices = np.unique(scene.find_parent_voxels(np.flatnonzero(labeled_mask)))
        # One labeled voxel for each probe is enough, and lets thousands of densely labeled scenes fit in memory.
        _, first_indices = np.unique(voxel_indices // stride, return_index=True)
        label_tree = KDTree(scene.xyz[voxel_indices[first_indices]])
        center_mask = label_tree.query(tree.data)[0] < 0.8 * crop_radii
        center_mask[tree.query(label_tree.data)[1]] = True
        return _SceneProbes(scene_index, tree, crop_radii, center_mask, label_tree)
