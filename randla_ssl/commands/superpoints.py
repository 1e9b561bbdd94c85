"""The `superpoints` command."""

import logging
import os
from collections.abc import Sequence

import numpy as np

from randla_ssl.config.schema import Recipe, validate_recipe
from randla_ssl.datasets.dataset import Clouds
from randla_ssl.formats import open_cloud, validate_output, write_cloud
from randla_ssl.labels.reading import read_annotations
from randla_ssl.preprocessing.cache import use_cache
from randla_ssl.preprocessing.cloud_superpoints import compute_cloud_superpoints
from randla_ssl.preprocessing.superpoints import Superpoints, summarize_superpoints

logger = logging.getLogger(__name__)

PERCENTAGE_KEYS = ("coverage", "purity")


@use_cache()
def superpoints(
    file: Clouds,
    out: str | os.PathLike,
    *,
    recipe: Recipe = "default",
    classes: Sequence[int] | None = None,
    label_field: str | None = None,
    units: str | None = None,
    columns: Sequence[str] | None = None,
    overwrite: bool = False,
) -> dict[str, float]:
    """Write a copy of a cloud with the fields `superpoint` and `edge`.

    `superpoint` is -1 for an unclustered point. `edge` is the sum of 1 for "is unclustered" and 2 for "has a neighbor
    in another color region".

    Args:
        file: The cloud.
        out: The file to write.
        recipe: `default` or `paper`.
        classes: The class codes that count toward the purity. Other codes count as unlabeled.
        label_field: Name of the field that holds the class codes.
        units: Length unit of a file that declares none.
        columns: Names of the columns of a table that has no header.
        overwrite: Whether `out` may replace an existing file.

    Returns:
        `count` and `mean_size`, and in percent `coverage` and, if the cloud has labels, `purity`.
    """
    validate_recipe(recipe)
    source = open_cloud(file, label_field, units=units, columns=columns)
    validate_output(source, out, overwrite=overwrite)
    ids, edge_flags = compute_cloud_superpoints(source, recipe)
    for warning in write_cloud(source, out, extra_fields={"superpoint": ids, "edge": edge_flags}, overwrite=overwrite):
        logger.warning("%s: %s", out, warning)

    annotations = read_annotations(source, classes)
    labels = np.full(source.count, -1, np.int32)
    labels[annotations.point_indices] = annotations.class_codes
    summary = summarize_superpoints(Superpoints.create_empty()._replace(ids=ids), labels)
    return {key: round(100 * value if key in PERCENTAGE_KEYS else value, 1) for key, value in summary.items()}
