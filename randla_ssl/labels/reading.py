"""Read the labels that a file holds."""

from collections.abc import Iterable, Sequence

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats import CloudSource, describe_sources
from randla_ssl.labels.annotations import Annotations

MAX_CLASSES = 255


def read_annotations(
    source: CloudSource, class_filter: Sequence[int] | None, learned_codes: Sequence[int] = ()
) -> Annotations:
    """Read the labels of a file's usable points.

    Args:
        source: The file.
        class_filter: The class codes to read. By default, all that the format does not define as "no class".
        learned_codes: Codes to read even if the format defines them as "no class".

    Returns:
        The labels. There are none if the file has no label field.
    """
    if "label" not in source.roles:
        return Annotations.create_empty()
    unlabeled_codes = [-1, *(code for code in source.unlabeled_codes if code not in learned_codes)]
    point_indices = []
    class_codes = []
    offset = 0
    for cloud in source.iterate_chunks():
        assert cloud.labels is not None
        labeled_mask = np.isin(cloud.labels, class_filter or unlabeled_codes, invert=not class_filter)
        labeled_indices = np.flatnonzero(labeled_mask & cloud.usable)
        point_indices.append(offset + labeled_indices)
        class_codes.append(cloud.labels[labeled_indices])
        offset += len(cloud)
    return Annotations.create(np.concatenate(point_indices), np.concatenate(class_codes))


def read_ground_truth(
    sources: Sequence[CloudSource], class_filter: Sequence[int] | None, learned_codes: Sequence[int] = ()
) -> list[Annotations]:
    """Read the labels of files that must have some.

    Args:
        sources: The files.
        class_filter: As for `read_annotations`.
        learned_codes: As for `read_annotations`.

    Returns:
        The labels of each file.

    Raises:
        InputError: No file has a label.
    """
    annotations = [read_annotations(source, class_filter, learned_codes) for source in sources]
    if list_class_codes(annotations, sources):
        return annotations
    if class_filter:
        cause = f"no point has one of the classes {', '.join(map(str, class_filter))}"
    elif any(source.unlabeled_codes for source in sources):
        cause = "in LAS, codes 0 and 1 mean unlabeled unless --classes lists them"
    else:
        cause = "name the field that holds them with --label-field"
    raise InputError(f"{describe_sources(sources)}: no labels were found ({cause})")


def list_class_codes(annotations: Iterable[Annotations], sources: Sequence[CloudSource]) -> list[int]:
    """List the classes that have a label.

    Args:
        annotations: The labels of each file.
        sources: The files, for the error message.

    Returns:
        The distinct class codes, ascending.

    Raises:
        InputError: There are more than `MAX_CLASSES`.
    """
    codes = np.unique(np.concatenate([np.unique(labels.class_codes) for labels in annotations])).tolist()
    if len(codes) > MAX_CLASSES:
        raise InputError(f"{describe_sources(sources)}: has {len(codes):,} classes, and the limit is {MAX_CLASSES}")
    return codes
