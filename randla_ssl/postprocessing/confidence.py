"""Summarize the `confidence` field of delivered files, for which there is no reference."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats import CloudSource, describe_sources
from randla_ssl.formats.fields import index_by_normalized_name
from randla_ssl.formats.labeled_chunks import iterate_labeled_chunks
from randla_ssl.inference.estimates import ConfidenceTotals
from randla_ssl.postprocessing.comparison import validate_class_count
from randla_ssl.postprocessing.inspection import FileSummary, Inspection

LOW_CONFIDENCE = 0.7


class ConfidenceSummary(TypedDict):
    """The model's own view of a delivery.

    Attributes:
        classes: The codes of the points that have a confidence, ascending.
        names: The name of each code that has one.
        points: By code, the number of those points.
        mean_confidence: By code, their mean confidence in percent, which estimates the class's precision. It is None
            for a class that was kept, and for a code that means unlabeled.
        threshold: A confidence below this value is low.
        files: The files, in descending order of their percentage of points with a low confidence.
    """

    classes: list[int]
    names: dict[int, str]
    points: dict[int, int]
    mean_confidence: dict[int, float | None]
    threshold: float
    files: list[FileSummary]


def summarize_confidence(
    sources: Sequence[CloudSource], class_filter: Sequence[int] | None, inspection: Inspection
) -> ConfidenceSummary:
    """Read the confidence of every usable point. A confidence of 0 or NaN means that the point has no prediction.

    Args:
        sources: The delivered files.
        class_filter: The class codes to consider. By default, all.
        inspection: Receives the points of each file whose confidence is below `LOW_CONFIDENCE`.

    Returns:
        The summary, without class names.

    Raises:
        InputError: A file has no confidence field or one that is not in 0..1, or no point has a confidence.
    """
    field_names = [_find_confidence_field(source) for source in sources]
    totals = ConfidenceTotals()
    for source, field_name in zip(sources, field_names, strict=True):
        file = inspection.start_file(source)
        for cloud, fields in iterate_labeled_chunks(source):
            confidence = fields[field_name][cloud.usable]
            cloud = cloud[cloud.usable]
            assert cloud.labels is not None
            invalid_mask = (confidence < 0) | (confidence > 1)
            if invalid_mask.any():
                raise InputError(
                    f"{source.name}: '{field_name}' holds {confidence[invalid_mask][0]:g}, but a confidence must be "
                    "between 0 and 1"
                )
            checked_mask = confidence > 0
            if class_filter:
                checked_mask &= np.isin(cloud.labels, class_filter)
            totals.add_points(cloud.labels[checked_mask], confidence[checked_mask])
            validate_class_count(source, len(totals.point_counts))
            file.add_points(cloud.xyz, cloud.labels, checked_mask, checked_mask & (confidence < LOW_CONFIDENCE))
        inspection.finish_file(file)
    if not totals.point_counts:
        selection = f" of the classes {list(class_filter)}" if class_filter else ""
        raise InputError(f"{describe_sources(sources)}: no point{selection} has a confidence above 0")

    class_codes = sorted(totals.point_counts)
    unlabeled_codes = set(sources[0].unlabeled_codes) - set(class_filter or ())
    precision = totals.estimate_precision()
    return ConfidenceSummary(
        classes=class_codes,
        names={},
        points={code: totals.point_counts[code] for code in class_codes},
        mean_confidence={code: None if code in unlabeled_codes else precision.get(code) for code in class_codes},
        threshold=LOW_CONFIDENCE,
        files=[file.summary for file in inspection.files],
    )


def _find_confidence_field(source: CloudSource) -> str:
    field_name = index_by_normalized_name(source.dtypes).get("confidence")
    if field_name is None or source.dtypes[field_name].kind not in "iuf":
        raise InputError(
            f"{source.name}: has no confidence field. Give a REFERENCE, or write the file with `classify --confidence` "
            "or `predict --confidence`"
        )
    return field_name
