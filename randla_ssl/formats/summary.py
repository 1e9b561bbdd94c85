"""Summary statistics of a point cloud."""

from collections import Counter
from typing import Any

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.cloud import COLORS, compute_finite_mask
from randla_ssl.formats.source import CloudSource

MAX_CLASS_COUNT = 65_536


def summarize_cloud(source: CloudSource) -> dict[str, Any]:
    """Compute the statistics of the finite points of a cloud, in one pass and in bounded memory.

    Args:
        source: The cloud.

    Returns:
        The dictionary that `randla_ssl.info` documents.

    Raises:
        InputError: If the label field has more than `MAX_CLASS_COUNT` distinct values.
    """
    point_count = 0
    has_color = False
    min_xyz = np.full(3, np.inf)
    max_xyz = np.full(3, -np.inf)
    class_counts: Counter[int] = Counter()
    for chunk in source.iterate_chunks():
        finite_mask = compute_finite_mask(chunk.xyz)
        if not finite_mask.all():
            chunk = chunk[finite_mask]
        point_count += len(chunk)

        placeholder_indices = source.find_placeholder_indices(chunk.xyz)
        xyz = np.delete(chunk.xyz, placeholder_indices, axis=0) if len(placeholder_indices) else chunk.xyz
        min_xyz = np.minimum(min_xyz, [column.min(initial=np.inf) for column in xyz.T])
        max_xyz = np.maximum(max_xyz, [column.max(initial=-np.inf) for column in xyz.T])
        has_color = has_color or any(chunk.channels[color].any() for color in COLORS if color in chunk.channels)

        if chunk.labels is not None:
            class_codes, counts = np.unique(chunk.labels[chunk.labels >= 0], return_counts=True)
            class_counts.update(dict(zip(class_codes.tolist(), counts.tolist(), strict=True)))
        if len(class_counts) > MAX_CLASS_COUNT:
            raise InputError(
                f"{source.name}: '{source.roles['label']}' has over {MAX_CLASS_COUNT:,} different values, "
                "too many for classes; name the label field with --label-field"
            )
    has_bounds = np.isfinite(min_xyz).all()
    return {
        "points": point_count,
        "min": min_xyz.tolist() if has_bounds else None,
        "max": max_xyz.tolist() if has_bounds else None,
        "has_color": has_color,
        "fields": list(source.dtypes),
        "classes": dict(sorted(class_counts.items())),
        "crs": source.crs,
    }
