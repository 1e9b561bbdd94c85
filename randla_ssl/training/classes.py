"""Choose the classes that a run learns."""

import logging
from collections.abc import Mapping, Sequence

from randla_ssl.errors import InputError
from randla_ssl.formats import CloudSource, describe_sources
from randla_ssl.labels.annotations import Annotations
from randla_ssl.labels.reading import list_class_codes

logger = logging.getLogger(__name__)


def choose_class_codes(
    annotations: Sequence[Annotations],
    sources: Sequence[CloudSource],
    class_filter: list[int] | None,
    class_names: Mapping[int, str],
) -> list[int]:
    """Choose the network's classes from the labels that the run may see.

    Args:
        annotations: The labels of each file.
        sources: The files, for messages.
        class_filter: The classes that the user listed, if any.
        class_names: The name of each code that has one, for messages.

    Returns:
        `class_filter`, or else the codes that have a label, ascending.

    Raises:
        InputError: All labels have the same class.
    """
    labeled_codes = list_class_codes(annotations, sources)
    validate_class_count(labeled_codes, sources)
    warn_about_unlabeled_classes([code for code in class_filter or () if code not in labeled_codes], class_names)
    return class_filter or labeled_codes


def validate_class_count(labeled_codes: Sequence[int], sources: Sequence[CloudSource]) -> None:
    """Raise `InputError` if the labels of `sources` have only one class, which is `labeled_codes[0]`."""
    if len(labeled_codes) < 2:
        raise InputError(
            f"{describe_sources(sources)}: every label is class {labeled_codes[0]}; training needs two classes or more"
        )


def warn_about_unlabeled_classes(class_codes: Sequence[int], class_names: Mapping[int, str]) -> None:
    """Log the classes that cannot be learned, if there are any.

    Args:
        class_codes: The classes without a training label.
        class_names: The name of each code that has one.
    """
    if class_codes:
        titles = [f"{code} {class_names.get(code, '')}".strip() for code in class_codes]
        logger.warning("No training label has class %s, so it cannot be learned.", ", ".join(titles))
