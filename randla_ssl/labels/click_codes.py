"""Assign class codes to the labels of clicks and polygons, consistently with the codes in the labeled files."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats import CloudSource, describe_sources
from randla_ssl.formats.class_names import (
    FIRST_UNDEFINED_CODE,
    LAST_LEGACY_CODE,
    LAST_USER_CODE,
    assign_class_codes,
    collect_class_names,
    get_class_key,
)
from randla_ssl.formats.las.writer import validate_class_code
from randla_ssl.formats.text.reader import merge_class_names
from randla_ssl.labels.nearest_points import NearestPoints

logger = logging.getLogger(__name__)


def assign_click_codes(
    table_name: str,
    labels: Sequence[str],
    sources: Sequence[CloudSource],
    nearest: NearestPoints,
    reserved_codes: Sequence[int],
) -> tuple[np.ndarray, dict[int, str]]:
    """Assign a class code to each click.

    Args:
        table_name: The name of the clicks table, for messages.
        labels: The class name or class code of each of n clicks.
        sources: The clicked files. Those whose label column contains names receive the new names too.
        nearest: The point nearest to each click.
        reserved_codes: Codes that no custom name may get.

    Returns:
        The (n,) int32 class codes, and the names of the named classes by code.
    """
    known_names = merge_class_names(sources)
    explicit_codes = {key for key in map(get_class_key, set(labels)) if isinstance(key, int)}
    excluded_codes = {*reserved_codes, *explicit_codes, *known_names}
    known_names = _match_existing_codes(labels, nearest.existing_codes, excluded_codes) | known_names
    unavailable_codes = {*reserved_codes, *nearest.used_codes}
    codes_by_label, class_names = assign_label_codes(table_name, labels, sources, known_names, unavailable_codes)
    return np.array([codes_by_label[label] for label in labels], np.int32), class_names


def assign_label_codes(
    table_name: str,
    labels: Sequence[str],
    sources: Sequence[CloudSource],
    known_names: Mapping[int, str],
    unavailable_codes: Collection[int],
) -> tuple[dict[str, int], dict[int, str]]:
    """Assign each label a class code, preferring codes that the formats of the sources can store.

    Args:
        table_name: The name of the file of the labels, for messages.
        labels: Class names and class codes.
        sources: The labeled files. Those whose label column contains names receive the new names too.
        known_names: Names that already have a code, by code.
        unavailable_codes: Codes that no other custom name may get.

    Returns:
        The class code of each distinct label, and the names of the named classes by code.
    """
    has_legacy_format = not all(map(_can_store_user_codes, sources))
    codes_by_label = assign_class_codes(labels, known_names, unavailable_codes, prefer_legacy_codes=has_legacy_format)
    class_names = collect_class_names(codes_by_label)
    merge_class_names(sources, class_names)
    overflow_names = [name for code, name in class_names.items() if code > LAST_LEGACY_CODE]
    if has_legacy_format and overflow_names:
        logger.warning(
            "%s: no code from %d to %d is left for %s, so the classes do not fit the LAS point format of %s. "
            "Use standard names or class codes, or write a .ply.",
            table_name,
            FIRST_UNDEFINED_CODE,
            LAST_LEGACY_CODE,
            ", ".join(map(repr, overflow_names)),
            describe_sources(sources),
        )
    return codes_by_label, class_names


def _match_existing_codes(
    labels: Sequence[str], existing_codes: np.ndarray, excluded_codes: set[int]
) -> dict[int, str]:
    """Match each custom name with the non-standard code that the majority of its clicked points already have."""
    # As a result, a file that is classified a second time keeps its codes.
    code_counts_by_key: defaultdict[int | str, Counter[int]] = defaultdict(Counter)
    for label, code in zip(labels, existing_codes.tolist(), strict=True):
        code_counts_by_key[get_class_key(label)][code] += 1
    class_names: dict[int, str] = {}
    for class_key, code_counts in code_counts_by_key.items():
        [(code, count)] = code_counts.most_common(1)
        is_available = code >= FIRST_UNDEFINED_CODE and code not in excluded_codes
        is_majority = 2 * count > code_counts.total()
        if isinstance(class_key, str) and is_available and is_majority:
            class_names.setdefault(code, class_key)
    return class_names


def _can_store_user_codes(source: CloudSource) -> bool:
    """Return False for a LAS file in the point formats 0 to 5, whose class field has five bits."""
    try:
        validate_class_code(source, Path(), LAST_USER_CODE)
    except InputError:
        return False
    return True
