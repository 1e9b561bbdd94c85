"""Compare class names, and map them to class codes."""

import itertools
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping

# The ASPRS LAS 1.4 classes. The first name is for display, and the others are synonyms.
# "tree", "grass" and "roof" are not synonyms: users define them as classes next to the standard ones.
STANDARD_CLASS_NAMES = {
    0: ("never classified", "created, never classified"),
    1: ("unclassified", "other", "unassigned"),
    2: ("ground", "terrain", "bare earth"),
    3: ("low vegetation", "low veg"),
    4: ("medium vegetation", "medium veg", "med veg", "med vegetation"),
    5: ("high vegetation", "high veg"),
    6: ("building", "buildings"),
    7: ("low point", "low noise", "noise", "low points", "low point (noise)", "low point (low noise)"),
    8: ("model key-point", "model key-points", "model key-point (mass point)", "key-point", "key-points"),
    9: ("water",),
    10: ("rail", "rails", "railway", "railroad"),
    11: ("road surface", "road", "roads"),
    12: ("overlap", "overlap points"),
    13: ("wire guard", "wire - guard (shield)", "guard wire", "shield wire"),
    14: (
        *("wire conductor", "wire - conductor (phase)", "conductor", "conductors"),
        *("wire", "wires", "power line", "power lines"),
    ),
    15: ("transmission tower", "transmission towers", "pylon", "pylons"),
    16: (
        *("wire structure connector", "wire-structure connector (insulator)"),
        *("wire-structure connector (e.g. insulator)", "insulator", "insulators"),
    ),
    17: ("bridge deck", "bridge", "bridges"),
    18: ("high noise", "high point (noise)"),
    19: ("overhead structure", "overhead structures"),
    20: ("ignored ground",),
    21: ("snow",),
    22: ("temporal exclusion",),
}
# Point formats 0 to 5 end at class 31, and the codes from 23 have no defined meaning.
FIRST_UNDEFINED_CODE = 23
LAST_LEGACY_CODE = 31
# LAS 1.4 reserves the codes from 64 for users.
FIRST_USER_CODE = 64
GROUND_CODE = 2
LAST_USER_CODE = 255

_SEPARATOR_PATTERN = re.compile(r"[\s_().,\-\N{HYPHEN}-\N{HORIZONTAL BAR}]+")


def normalize_class_name(name: str) -> str:
    """Remove the differences between spellings of one class name.

    These are letter case, Unicode form, spaces, underscores, dashes, parentheses, commas and periods. Separators
    are kept between two digits, so that `pipe 1.5` differs from `pipe 15`, and in a name without letters.

    Args:
        name: A class name or class code, as typed.

    Returns:
        A string that is equal for all spellings of `name`.
    """
    words = unicodedata.normalize("NFKC", name).casefold().split()
    text = " ".join(words).rstrip(". ")
    if not any(map(str.isalpha, text)):
        return text

    def replace_separator(match: re.Match[str]) -> str:
        previous_character = text[: match.start()][-1:]
        next_character = text[match.end() :][:1]
        is_between_digits = previous_character.isdigit() and next_character.isdigit()
        return re.sub(r"[ _-]+", "-", match[0]) if is_between_digits else ""

    return _SEPARATOR_PATTERN.sub(replace_separator, text)


# Legends often put the code before the name, as in "2 - Ground".
_STANDARD_CODES = {
    normalize_class_name(spelling): code
    for code, names in STANDARD_CLASS_NAMES.items()
    for name in names
    for spelling in (name, f"{code} {name}")
}


def get_class_key(label: str) -> int | str:
    """Identify the class that a label denotes.

    Args:
        label: A class name or class code, as typed.

    Returns:
        The class code if `label` is a code or a standard name, and otherwise the normalized name.
    """
    name = normalize_class_name(label)
    return int(name) if is_class_code(name) else _STANDARD_CODES.get(name, name)


def is_class_code(label: str) -> bool:
    """Distinguish a class code from a class name.

    Args:
        label: A class name or class code, as typed.

    Returns:
        Whether `label` is an unsigned integer of at most nine digits.
    """
    return re.fullmatch(r"[0-9]{1,9}", normalize_class_name(label)) is not None


def assign_class_codes(
    labels: Iterable[str],
    known_names: Mapping[int, str] | None = None,
    reserved_codes: Collection[int] = (),
    *,
    prefer_legacy_codes: bool = False,
) -> dict[str, int]:
    """Map labels to class codes. Custom names get unused codes, in order of first occurrence.

    Args:
        labels: Class names and class codes, as typed.
        known_names: Names that already have a code, by code. A custom name among them keeps its code.
        reserved_codes: Codes that no other custom name may get.
        prefer_legacy_codes: Whether to use the codes 23 to 31, which fit every LAS point format, before those from 64.

    Returns:
        The class code of each distinct label.
    """
    known_names = known_names or {}
    class_keys = {label: get_class_key(label) for label in dict.fromkeys(labels)}
    codes_by_key = {get_class_key(name): code for code, name in known_names.items()}
    codes_by_key |= {key: key for key in class_keys.values() if isinstance(key, int)}
    used_codes = {*codes_by_key.values(), *known_names, *reserved_codes}
    legacy_codes = range(FIRST_UNDEFINED_CODE, LAST_LEGACY_CODE + 1) if prefer_legacy_codes else ()
    candidates = itertools.chain(legacy_codes, itertools.count(FIRST_USER_CODE))
    unused_codes = (code for code in candidates if code not in used_codes)
    for key in class_keys.values():
        if key not in codes_by_key:
            codes_by_key[key] = next(unused_codes)
    return {label: codes_by_key[key] for label, key in class_keys.items()}


def collect_class_names(codes_by_label: Mapping[str, int]) -> dict[int, str]:
    """Invert the result of `assign_class_codes`.

    Args:
        codes_by_label: The class code of each label.

    Returns:
        The first name of each class that has a name, by code.
    """
    names: dict[int, str] = {}
    for label, code in codes_by_label.items():
        if not is_class_code(label):
            names.setdefault(code, label)
    return names


def format_class_names(class_names: Mapping[int, str]) -> str:
    """Format class names and their codes for a message.

    Args:
        class_names: Class names by code.

    Returns:
        Text such as `'ground' = 2, 'oak' = 64`, in ascending order of code.
    """
    return ", ".join(f"{name!r} = {code}" for code, name in sorted(class_names.items()))
