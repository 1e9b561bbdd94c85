"""Find the point of a set of files that is nearest to each click."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from randla_ssl.formats import CloudSource
from randla_ssl.formats.class_names import FIRST_UNDEFINED_CODE
from randla_ssl.formats.cloud import compute_finite_mask
from randla_ssl.preprocessing.statistics import convert_to_meters

# Each tree serves only a few queries, so large leaves and an unbalanced tree minimize the total time.
KD_TREE_LEAF_SIZE = 256


@dataclass
class NearestPoints:
    """The point nearest to each of n clicks.

    Attributes:
        source_indices: (n,) index of the point's source.
        point_indices: (n,) index of the point in its source.
        distances: (n,) distance from the click, in meters.
        usable_mask: (n,) False where the point is withheld or marked as noise.
        existing_codes: (n,) the point's class code in its source, or -1.
        used_codes: The class codes from `FIRST_UNDEFINED_CODE` up that occur anywhere in the sources.
    """

    source_indices: np.ndarray
    point_indices: np.ndarray
    distances: np.ndarray
    usable_mask: np.ndarray
    existing_codes: np.ndarray
    used_codes: set[int]


def find_nearest_points(click_xyz: np.ndarray, sources: Sequence[CloudSource]) -> NearestPoints:
    """Find the point nearest to each click, in one pass over the sources.

    Args:
        click_xyz: (n, 3) coordinates in the units of the sources.
        sources: The files to search.

    Returns:
        The nearest finite point of each click.
    """
    click_count = len(click_xyz)
    nearest = NearestPoints(
        source_indices=np.zeros(click_count, np.int64),
        point_indices=np.zeros(click_count, np.int64),
        distances=np.full(click_count, np.inf),
        usable_mask=np.zeros(click_count, bool),
        existing_codes=np.full(click_count, -1),
        used_codes=set(),
    )
    for source_index, source in enumerate(sources):
        for offset, cloud in source.iterate_indexed_chunks():
            if cloud.labels is not None:
                nearest.used_codes.update(np.unique(cloud.labels[cloud.labels >= FIRST_UNDEFINED_CODE]).tolist())
            unusable_mask = compute_finite_mask(cloud.xyz) & ~cloud.usable
            # Usable points are searched first, so that they take precedence over withheld duplicates.
            for candidate_mask in (cloud.usable, unusable_mask):
                candidate_indices = np.flatnonzero(candidate_mask)
                if not len(candidate_indices):
                    continue
                candidate_xyz = convert_to_meters(source, cloud)[candidate_indices]
                tree = KDTree(candidate_xyz, KD_TREE_LEAF_SIZE, compact_nodes=False, balanced_tree=False)
                distances, neighbor_indices = tree.query(click_xyz * source.meters_per_unit)
                closer_mask = distances < nearest.distances
                chunk_indices = candidate_indices[neighbor_indices[closer_mask]]
                nearest.source_indices[closer_mask] = source_index
                nearest.point_indices[closer_mask] = offset + chunk_indices
                nearest.distances[closer_mask] = distances[closer_mask]
                nearest.usable_mask[closer_mask] = cloud.usable[chunk_indices]
                nearest.existing_codes[closer_mask] = -1 if cloud.labels is None else cloud.labels[chunk_indices]
    return nearest
