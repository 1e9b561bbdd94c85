"""The weak paper's label settings. Labels are sampled once, on the original points; nothing then reads the others."""

import re
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from randla_ssl.config.schema import WeakConfig
from randla_ssl.errors import InputError
from randla_ssl.labels.annotations import Annotations
from randla_ssl.ops.neighbors import knn
from randla_ssl.preprocessing.scene import Scene

PATCH_NEIGHBOR_COUNT = 16


def parse_label_setting(setting: str) -> str:
    """Normalize and check the value of `--setting`.

    Args:
        setting: The value received.

    Returns:
        `given`, `1pt`, `spt`, or a percentage such as `1%`.

    Raises:
        InputError: It is none of these.
    """
    setting = setting.strip().lower()
    percentage = re.fullmatch(r"(\d+\.?\d*|\.\d+)%", setting)
    if setting not in ("given", "1pt", "spt") and not (percentage and 0 < float(percentage[1]) <= 100):
        raise InputError(f"--setting {setting}: expected given, 1pt, spt, or a percentage up to 100% such as 0.2%")
    return setting


def sample_annotations(
    annotations: Annotations, setting: str, scenes: Sequence[Scene], settings: WeakConfig, rng: np.random.Generator
) -> Annotations:
    """Sample the labels of each class of one file.

    Args:
        annotations: All labels of the file.
        setting: The result of `parse_label_setting`.
        scenes: The file's prepared scenes.
        settings: The patch size in voxels, and whether `1pt` and `N%` are drawn from voxels instead of points.
        rng: The source of randomness.

    Returns:
        The labels that the run may see.
    """
    if setting == "given" or not len(annotations) or not scenes:
        return annotations
    if setting == "spt" or settings.count_cells:
        candidate_indices, xyz = _sample_voxel_labels(annotations, scenes, rng)
    else:
        # Outliers belong to no scene, so a label on one would be lost.
        matches = [annotations.match_point_indices(scene.point_indices)[0] for scene in scenes]
        candidate_indices = np.sort(np.concatenate(matches))
    class_codes = annotations.class_codes[candidate_indices]
    sampled_indices = [np.empty(0, np.int64)]
    for code in np.unique(class_codes):
        member_indices = np.flatnonzero(class_codes == code)
        if setting == "spt":
            sampled_indices.append(member_indices[_grow_patch(xyz[member_indices], settings.patch, rng)])
            continue
        sample_size = 1 if setting == "1pt" else max(1, round(len(member_indices) * float(setting[:-1]) / 100))
        sampled_indices.append(rng.choice(member_indices, sample_size, replace=False))
    return annotations[np.sort(candidate_indices[np.concatenate(sampled_indices)])]


def _sample_voxel_labels(
    annotations: Annotations, scenes: Sequence[Scene], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Thin the labels as the published figures do: each voxel keeps a random label of its most frequent class.

    A class that is the most frequent one in no voxel keeps a label in each voxel that it occurs in.

    Returns:
        The indices (m,) of those labels in `annotations`, and the world coordinates (m, 3) of their voxels.
    """
    chunks = []
    for scene in scenes:
        label_indices, scene_indices = annotations.match_point_indices(scene.point_indices)
        order = rng.permutation(len(label_indices))
        label_indices = label_indices[order]
        voxel_indices = scene.find_parent_voxels(scene.point_to_fine_voxel[scene_indices[order]])
        pair_ids = (voxel_indices << 32) + annotations.class_codes[label_indices]
        _, first_indices, counts = np.unique(pair_ids, return_index=True, return_counts=True)
        # By descending count, with ties in random order, so that a voxel's first pair is its most frequent class.
        pair_indices = first_indices[np.lexsort((first_indices, -counts))]
        majority_mask = np.zeros(len(pair_indices), bool)
        majority_mask[np.unique(voxel_indices[pair_indices], return_index=True)[1]] = True
        voxel_xyz = scene.origin + scene.xyz[voxel_indices[pair_indices]]
        chunks.append((label_indices[pair_indices], voxel_xyz, majority_mask))
    label_indices, xyz, majority_mask = map(np.concatenate, zip(*chunks, strict=True))
    class_codes = annotations.class_codes[label_indices]
    retained_mask = majority_mask | ~np.isin(class_codes, class_codes[majority_mask])
    return label_indices[retained_mask], xyz[retained_mask]


def _grow_patch(xyz: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of up to `size` points that are nearest to a random one and connected to it."""
    offsets = (xyz - xyz[rng.integers(len(xyz))]).astype(np.float32)
    candidate_indices = np.argsort(np.einsum("ij,ij->i", offsets, offsets), kind="stable")[: 4 * size]
    candidate_count = len(candidate_indices)
    neighbor_indices = np.asarray(knn(offsets[candidate_indices], None, PATCH_NEIGHBOR_COUNT))
    row_offsets = np.arange(candidate_count + 1) * PATCH_NEIGHBOR_COUNT
    graph = csr_array(
        (np.ones(neighbor_indices.size), neighbor_indices.ravel(), row_offsets),
        shape=(candidate_count, candidate_count),
    )
    hop_counts = dijkstra(graph, indices=0, unweighted=True)
    return candidate_indices[np.isfinite(hop_counts)][:size]
