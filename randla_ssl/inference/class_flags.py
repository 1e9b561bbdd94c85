"""Validate `--keep-classes` and `--reclassify`, without loading TensorFlow."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Literal

from randla_ssl.errors import InputError

type Reclassify = Sequence[int] | Literal["all"] | None


def normalize_class_flags(keep_classes: Sequence[int], reclassify: Reclassify) -> tuple[Sequence[int], Reclassify]:
    """Return both flags with their codes sorted and unique, or raise `InputError` if they are invalid or conflict."""
    keep_codes = _normalize_codes("--keep-classes", keep_classes)
    if reclassify is None or (isinstance(reclassify, str) and reclassify == "all"):
        return keep_codes, reclassify
    reclassify_codes = _normalize_codes("--reclassify", reclassify)
    conflicting_codes = set(reclassify_codes).intersection(keep_codes)
    if conflicting_codes:
        raise InputError(f"class {min(conflicting_codes)} is in both --keep-classes and --reclassify")
    return keep_codes, reclassify_codes


def _normalize_codes(flag: str, codes: Iterable[object]) -> tuple[int, ...]:
    """Validate the class codes that were passed to `flag`, and return them sorted and without duplicates."""
    values = list(codes) if isinstance(codes, Iterable) else [None]
    valid_codes = [int(value) for value in values if isinstance(value, numbers.Integral) and int(value) >= 0]
    if len(valid_codes) < len(values):
        raise InputError(f"{flag}: expected a sequence of class codes from 0, such as 2,9; received {codes!r}")
    return tuple(sorted(set(valid_codes)))
