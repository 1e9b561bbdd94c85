"""Count class votes within groups of points, such as voxels or superpoints."""

import numpy as np


def count_votes(group_indices: np.ndarray, class_indices: np.ndarray, group_count: int, class_count: int) -> np.ndarray:
    """Count the points of each class in each group.

    Args:
        group_indices: (n,) each point's group, from 0.
        class_indices: (n,) each point's class, from 0.
        group_count: Number of groups.
        class_count: Number of classes.

    Returns:
        (group_count, class_count) counts. The argmax of a row is that group's majority class.
    """
    pair_indices = group_indices.astype(np.int64) * class_count + class_indices
    return np.bincount(pair_indices, minlength=group_count * class_count).reshape(group_count, class_count)
