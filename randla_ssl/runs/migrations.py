"""Convert the files of earlier run formats in memory. Reading a run never changes it on disk."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from randla_ssl.config import format_1
from randla_ssl.config.schema import flatten_sections, nest_sections
from randla_ssl.labels.annotations import Origin

_RENAMED_MANIFEST_KEYS = {
    "encoder": "encoder_identity",
    "only_these_classes": "has_class_filter",
    "aggregate": "uses_aggregation",
    "details": "arguments",
}


def migrate_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert a manifest to the current format.

    Args:
        stored: The parsed JSON of a manifest in the current or an earlier format.

    Returns:
        The same manifest in the current format.
    """
    if stored["format"] != 1:
        return stored
    migrated = {_RENAMED_MANIFEST_KEYS.get(key, key): value for key, value in stored.items()}
    migrated["config"] = nest_sections(format_1.migrate_settings(flatten_sections(stored["config"])))
    migrated["format"] = 2
    return migrated


def migrate_annotations(arrays: dict[str, np.ndarray], *, has_clicks: bool) -> dict[str, np.ndarray]:
    """Add the origin of each label, which format 1 does not store.

    Args:
        arrays: The arrays of a run's label file, each (n,).
        has_clicks: Whether the run was trained on clicks.

    Returns:
        The arrays, including `origin`.
    """
    origin = Origin.CLICK if has_clicks else Origin.FILE
    return {"origin": np.full(len(arrays["row"]), origin, np.uint8)} | arrays


def migrate_checkpoint(arrays: dict[str, np.ndarray], shapes: Mapping[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    """Name the variables of a format 1 checkpoint, which concatenates them into one array `float32`.

    Args:
        arrays: The arrays of a checkpoint file.
        shapes: The shape of each variable in format 1's order: the network's weights, the method's own variables,
            Adam's step count, and then both of Adam's moments for each trainable weight.

    Returns:
        The value of each variable by name. It is empty if the concatenated array has another size than `shapes` needs.
    """
    if "float32" not in arrays:
        return arrays
    ends = np.cumsum([np.prod(shape, dtype=np.int64) for shape in shapes.values()])
    if ends[-1] != arrays["float32"].size:
        return {}
    chunks = np.split(arrays["float32"], ends[:-1])
    return {name: chunk.reshape(shape) for (name, shape), chunk in zip(shapes.items(), chunks, strict=True)}
