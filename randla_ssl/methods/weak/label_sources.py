"""Combine the sources of a weakly supervised run's labels: clicks, polygons and the files' own classes."""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.filesystem import compute_fingerprint
from randla_ssl.formats import CloudSource
from randla_ssl.formats.class_names import format_class_names
from randla_ssl.labels.annotations import Annotations, Origin, PolygonLabels
from randla_ssl.labels.clicks import ClickTable, snap_clicks
from randla_ssl.labels.reading import read_annotations, read_ground_truth
from randla_ssl.training.request import TrainingRequest

logger = logging.getLogger(__name__)

# Beside clicks or polygons, a class of the files gives about this many labels. Each weighs as much as a click.
FILE_LABELS_PER_CLASS = 40


@dataclasses.dataclass(frozen=True)
class LabelRequest:
    """Where a run's labels come from. Without clicks and polygons, they are all of the files' own labels.

    Attributes:
        clicks: The clicks.
        polygons: The path of a file of polygons.
        polygon_field: The name of its class column, or None to detect it.
        trusted_codes: Classes of the files that give labels beside the clicks and polygons.
        reserved_codes: Existing classes that the output will keep, so that no class name may take their codes.
    """

    clicks: ClickTable | None = None
    polygons: str | os.PathLike | None = None
    polygon_field: str | None = None
    trusted_codes: Sequence[int] = ()
    reserved_codes: Sequence[int] = ()


class CollectedLabels(NamedTuple):
    """The labels of each training file.

    Attributes:
        annotations: The labels that are exact: clicks, and points with a class in the file.
        polygon_labels: The points inside the polygons. The list is empty if there are no polygons.
        class_names: The name of each class code that has one.
        fingerprints: A hash of the labels from each source that is not a training file, for the run's identity.
    """

    annotations: list[Annotations]
    polygon_labels: list[PolygonLabels]
    class_names: Mapping[int, str]
    fingerprints: dict[str, str]


def collect_labels(request: TrainingRequest, label_request: LabelRequest) -> CollectedLabels:
    """Read the labels from all their sources.

    Args:
        request: What the user asked for.
        label_request: The sources.

    Returns:
        The labels. A click overrides the file's class of its point.

    Raises:
        InputError: A source is invalid or labels no point.
    """
    sources = request.dataset.train
    if label_request.clicks is None and label_request.polygons is None:
        class_names = request.dataset.label_names | request.dataset.class_names
        return CollectedLabels(read_ground_truth(sources, request.class_filter), [], class_names, {})

    labels = CollectedLabels([Annotations.create_empty()] * len(sources), [], {}, {})
    if label_request.clicks is not None:
        annotations, class_names = snap_clicks(
            label_request.clicks, sources, request.class_filter, label_request.reserved_codes
        )
        labels = CollectedLabels(annotations, [], class_names, {"clicks": _hash_labels(class_names, annotations)})
    if label_request.polygons is not None:
        labels = _add_polygon_labels(labels, request, label_request)
    trusted_codes = [code for code in label_request.trusted_codes if code in (request.class_filter or [code])]
    file_labels = _sample_file_labels(sources, trusted_codes, np.random.default_rng(request.config.seed))
    if not any(map(len, file_labels)):
        return labels
    return labels._replace(
        annotations=[clicks.merge(sampled) for clicks, sampled in zip(labels.annotations, file_labels, strict=True)],
        fingerprints=labels.fingerprints | {"file_labels": _hash_labels({}, file_labels)},
    )


def _add_polygon_labels(
    labels: CollectedLabels, request: TrainingRequest, label_request: LabelRequest
) -> CollectedLabels:
    # Imported here, so that a run without polygons does not wait for GDAL.
    from randla_ssl.labels.polygons import assign_polygon_codes, label_points, read_polygons, validate_overlap

    assert label_request.polygons is not None
    sources = request.dataset.train
    polygons = read_polygons(label_request.polygons, label_request.polygon_field)
    validate_overlap(polygons, sources)
    clicked_codes = np.concatenate([annotations.class_codes for annotations in labels.annotations]).tolist()
    reserved_codes = sorted({*label_request.reserved_codes, *clicked_codes})
    code_by_label, names = assign_polygon_codes(polygons, sources, labels.class_names, reserved_codes)
    code_by_label = {label: code for label, code in code_by_label.items() if code in (request.class_filter or [code])}
    polygon_labels = []
    for source in sources:
        point_indices, class_codes, distances = label_points(polygons, source, code_by_label)
        polygon_labels.append(PolygonLabels(Annotations.create(point_indices, class_codes, Origin.POLYGON), distances))
    annotations = [file_labels.annotations for file_labels in polygon_labels]
    if not any(map(len, annotations)):
        raise InputError(f"{polygons.name}: no usable point lies inside a polygon of one of the selected classes")
    if names:
        logger.info("Class codes of the polygons: %s.", format_class_names(names))
    fingerprints = labels.fingerprints | {"polygons": _hash_labels(names, annotations)}
    return CollectedLabels(labels.annotations, polygon_labels, names | dict(labels.class_names), fingerprints)


def _sample_file_labels(
    sources: Sequence[CloudSource], class_codes: Sequence[int], rng: np.random.Generator
) -> list[Annotations]:
    """Return for each source a random sample of its points of `class_codes`, leaving out codes that mean no class."""
    label_count = max(FILE_LABELS_PER_CLASS // len(sources), 1)
    samples = []
    for source in sources:
        labeled_codes = [code for code in class_codes if code not in source.unlabeled_codes]
        labels = read_annotations(source, labeled_codes) if labeled_codes else Annotations.create_empty()
        sampled_mask = np.zeros(len(labels), bool)
        for code in labeled_codes:
            indices = np.flatnonzero(labels.class_codes == code)
            sampled_mask[rng.choice(indices, min(label_count, len(indices)), replace=False)] = True
        samples.append(labels[sampled_mask])
    return samples


def _hash_labels(class_names: Mapping[int, str], annotations: Sequence[Annotations]) -> str:
    rows = [[labels.point_indices.tolist(), labels.class_codes.tolist()] for labels in annotations]
    return compute_fingerprint([class_names, *rows])
