"""What the codes and names of the user's classes suggest about a built-in model's classes, before any label."""

from collections.abc import Mapping, Sequence

import numpy as np

from randla_ssl.formats.class_names import FIRST_UNDEFINED_CODE, normalize_class_name

# The affinity of a model class that is not the user's class, but is often grouped or confused with it.
RELATED_AFFINITY = 0.2
_VEGETATION = ("low vegetation", "medium vegetation", "high vegetation")
# The model classes, by name, that are related to each model class.
_RELATED_NAMES: Mapping[str, Sequence[str]] = {
    "ground": ("low vegetation",),
    "low vegetation": ("medium vegetation",),
    "medium vegetation": ("low vegetation", "high vegetation"),
    "high vegetation": ("medium vegetation",),
    "wall": ("door", "window"),
    "cabinet": ("shelf",),
    "chair": ("sofa",),
}
# The model classes, by name, that some common names stand for. A name also matches in the plural.
_SYNONYMS: Mapping[tuple[str, ...], Sequence[str]] = {
    ("floor", "terrain", "bare earth", "soil", "road", "road surface", "street", "pavement", "sidewalk"): ("ground",),
    ("grass", "lawn", "field"): ("ground", "low vegetation"),
    ("vegetation", "veg", "plant"): (*_VEGETATION, "leaf", "wood"),
    ("shrub", "bush", "hedge"): ("medium vegetation", "leaf"),
    ("tree", "forest", "high vegetation"): ("high vegetation", "leaf", "wood"),
    ("leaves", "foliage", "canopy", "crown"): ("high vegetation", "leaf"),
    ("trunk", "branch", "stem", "stalk"): ("wood",),
    ("building", "house", "roof", "facade"): ("building", "wall"),
    ("car", "vehicle", "truck"): ("other", "car"),
    ("fence",): ("other",),
    ("river", "lake", "pond", "sea", "canal"): ("water",),
    ("cable", "power line", "conductor"): ("wire",),
    ("tower", "pylon"): ("transmission tower",),
    ("seat", "stool"): ("chair",),
    ("desk",): ("table",),
    ("cupboard", "wardrobe", "dresser"): ("cabinet",),
    ("shelves", "bookcase", "bookshelf"): ("shelf",),
    ("couch",): ("sofa",),
    ("monitor", "tv"): ("screen",),
    ("pedestrian", "people"): ("person",),
    ("traffic sign",): ("sign",),
}


def compute_class_affinity(
    model_names: Mapping[int, str], class_codes: Sequence[int], class_names: Mapping[int, str]
) -> np.ndarray:
    """Match the user's C classes with a model's K classes, by ASPRS code and by name.

    Args:
        model_names: The name of each of the model's classes, by code in the order of its outputs.
        class_codes: The user's class codes.
        class_names: The name of each of those that has one.

    Returns:
        (K, C) values: 1 for a match, `RELATED_AFFINITY` for a related class, and otherwise 0.
    """
    affinity = np.zeros((len(model_names), len(class_codes)))
    names = list(model_names.values())
    for class_index, code in enumerate(class_codes):
        if code < FIRST_UNDEFINED_CODE and code in model_names:
            matching_names = {model_names[code]}
        else:
            matching_names = _find_matching_names(class_names.get(code, ""), names)
        related_names = [related for name in matching_names for related in _RELATED_NAMES.get(name, ())]
        affinity[np.isin(names, related_names), class_index] = RELATED_AFFINITY
        affinity[np.isin(names, list(matching_names)), class_index] = 1
    # A model class that the user has needs no substitute.
    return np.where((affinity == 1).any(axis=1, keepdims=True), affinity == 1, affinity)


def _find_matching_names(class_name: str, model_names: Sequence[str]) -> set[str]:
    key = normalize_class_name(class_name)
    keys = {key, key.removesuffix("s"), key.removesuffix("es")}
    matching_names = {name for name in model_names if normalize_class_name(name) in keys}
    for synonyms, names in _SYNONYMS.items():
        if keys.intersection(map(normalize_class_name, synonyms)):
            matching_names.update(names)
    return matching_names.intersection(model_names)
