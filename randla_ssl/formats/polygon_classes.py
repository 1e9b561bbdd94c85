"""Determine the class of each feature of a polygon layer, from a column or from the name of the layer or file."""

import logging
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.class_names import LAST_USER_CODE, STANDARD_CLASS_NAMES, get_class_key
from randla_ssl.formats.fields import ALIASES, index_by_normalized_name, normalize_field_name

logger = logging.getLogger(__name__)

# In order of preference. A shapefile truncates column names to 10 characters. In GIS data, `name` and `type`
# describe the object and not its class.
CLASS_COLUMN_NAMES = (*ALIASES["label"], "classifica", "classname", "labelname", "code")
# Words of layer names that are not class names.
CLASSES_BY_LAYER_WORD = {
    **dict.fromkeys(("footprint", "footprints"), "building"),
    **dict.fromkeys(("lake", "lakes", "pond", "ponds", "river", "rivers", "waterbody", "waterbodies"), "water"),
}
NEGATIONS = {"no", "non", "not", "without"}
WORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


class MissingClassError(InputError):
    """Neither a column nor a name gives the classes of a layer."""


def read_labels(
    location: str, columns: Mapping[str, np.ndarray], field: str | None, names: Sequence[str], feature_count: int
) -> list[str]:
    """Read the class of each feature.

    Args:
        location: The file and the layer, for messages.
        columns: The (n,) values of each column of the layer.
        field: The name of the class column, or None to detect it.
        names: The names of the layer and of the file, in order of precedence.
        feature_count: n.

    Returns:
        The class name or class code of each feature. It is empty where the column has no value.

    Raises:
        MissingClassError: If the layer has no class column, and `names` imply no class.
    """
    column_names = index_by_normalized_name(columns)
    accepted_names = CLASS_COLUMN_NAMES if field is None else [normalize_field_name(field)]
    candidates = [column_names[name] for name in accepted_names if name in column_names]
    implied_class = next(filter(None, map(infer_class_from_name, names)), None) if field is None else None
    if field is not None and field in columns:
        candidates = [field]
    for column in candidates:
        labels = list(map(_format_label, columns[column].tolist()))
        if not any(labels):
            continue
        if implied_class is None or _are_standard_classes(labels):
            logger.info("%s: reading the classes from the column '%s'.", location, column)
            return labels
        # Published footprints have such columns, with values like "residential" or 1500.
        logger.warning(
            "%s: ignored the column '%s', whose values are not LAS classes. To use it, pass --polygon-field %s.",
            location,
            column,
            column,
        )
    if implied_class is not None:
        logger.info("%s: its name gives every polygon the class '%s'.", location, implied_class)
        return [implied_class] * feature_count
    column_list = f"its columns are {', '.join(columns)}" if columns else "it has no columns"
    if field is not None:
        raise MissingClassError(f"{location}: has no values in a column '{field}' (--polygon-field); {column_list}")
    raise MissingClassError(
        f"{location}: has no class column with values; {column_list}. Name the column with --polygon-field, or name "
        "the file or layer after its class, such as buildings or water"
    )


def infer_class_from_name(name: str) -> str | None:
    """Find the ASPRS class that a layer name or file stem implies.

    Args:
        name: A name such as `BuildingFootprints_2024` or `site-high-vegetation`.

    Returns:
        The standard name of the class, or None if `name` has a negation or does not imply exactly one class.
    """
    words = [word.lower() for word in WORD_PATTERN.findall(name)]
    if NEGATIONS.intersection(words):
        return None
    # Longer phrases take precedence, so that "high noise" is not also "noise".
    phrases_by_length = [
        [" ".join(words[start : start + length]) for start in range(len(words) - length + 1)] for length in (3, 2, 1)
    ]
    synonyms = [CLASSES_BY_LAYER_WORD[word] for word in words if word in CLASSES_BY_LAYER_WORD]
    for phrases in (*phrases_by_length, synonyms):
        class_codes = {key for key in map(get_class_key, phrases) if isinstance(key, int)}
        if class_codes:
            return STANDARD_CLASS_NAMES[class_codes.pop()][0] if len(class_codes) == 1 else None
    return None


def _format_label(value: object) -> str:
    """Convert a cell to text. pyogrio returns an integer column that has nulls as floats with NaN."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", str(value).strip())


def _are_standard_classes(labels: Sequence[str]) -> bool:
    """Return whether at least half of the non-empty `labels` are ASPRS names or codes that LAS can store."""
    label_counts = Counter(filter(None, labels))
    class_keys = {label: get_class_key(label) for label in label_counts}
    standard_labels = [label for label, key in class_keys.items() if isinstance(key, int) and key <= LAST_USER_CODE]
    return 2 * sum(label_counts[label] for label in standard_labels) >= label_counts.total()
