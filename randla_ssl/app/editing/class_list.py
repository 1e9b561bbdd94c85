"""Validate the names, codes, colors and keys that the user gives to classes."""

import colorsys
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping

from randla_ssl.app.editing.edits import ClassDefinition
from randla_ssl.app.index.blocks import NO_CLASS
from randla_ssl.errors import InputError
from randla_ssl.formats.class_names import (
    FIRST_USER_CODE,
    STANDARD_CLASS_NAMES,
    assign_class_codes,
    get_class_key,
    is_class_code,
    normalize_class_name,
)
from randla_ssl.inference.palette import CONVENTIONAL_CLASS_COLORS

# Raises `InputError` for a code that the export cannot store.
type CodeValidator = Callable[[int], None]

MAX_NAME_LENGTH = 40
MAX_CLASS_COUNT = 255
# The other letters select tools.
CLASS_KEYS = "1234567890qwryuiopadghjkmz"
# By ASPRS code, for the standard classes that have no conventional color.
STANDARD_COLORS = {0: "#7c848e", 1: "#aab2bd", 7: "#ff4fd8", 14: "#ffe14d", 15: "#ff9a3d", 17: "#a88bf5"}
CUSTOM_COLORS = (
    *("#4f9df7", "#f59e42", "#c77dff", "#2dd4bf", "#f472b6", "#facc15"),
    *("#84cc16", "#fb7185", "#818cf8", "#b08968", "#67e8f9", "#e2e8f0"),
)
GOLDEN_RATIO = 0.618034


def parse_class_name(text: str) -> str:
    """Normalize a name that the user entered, so that it is unchanged by a round trip through a clicks file.

    Args:
        text: A class name or code.

    Returns:
        The text in NFKC form, with single spaces and no trailing period.

    Raises:
        InputError: The result is empty, too long, not printable, or a number that is not a class code.
    """
    name = " ".join(unicodedata.normalize("NFKC", text).split()).rstrip(". ")
    # Persian words and emoji contain the zero-width joiners, which do not count as printable.
    visible_name = re.sub("[\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}]", "", name)
    if not 0 < len(visible_name) <= MAX_NAME_LENGTH or not visible_name.isprintable():
        raise InputError(
            f"Expected a name of 1 to {MAX_NAME_LENGTH} printable characters, such as ground or wall; "
            f"received {text[: 2 * MAX_NAME_LENGTH]!r}."
        )
    if re.fullmatch(r"[-+−]?[0-9]*[.,]?[0-9]+", name) and not is_class_code(name):
        raise InputError(f"{name} is neither a name nor a class code, which is a whole number from 0.")
    return name


def define_new_class(
    classes: Mapping[int, ClassDefinition],
    name_text: str,
    code_text: str,
    reserved_codes: Collection[int],
    validate_code: CodeValidator,
) -> ClassDefinition:
    """Turn what the user typed into a class.

    Args:
        classes: The existing classes, by code.
        name_text: The name. It may be a code, or empty if `code_text` is not.
        code_text: The code. If it is empty, a standard name gets its ASPRS code, and another name an unused one.
        reserved_codes: Codes that a custom name does not get unless the user names them.
        validate_code: Checks a code against the export's format.

    Returns:
        The class, with an unused color and key.

    Raises:
        InputError: The name or the code is invalid or in use.
    """
    if len(classes) >= MAX_CLASS_COUNT:
        raise InputError(f"There can be at most {MAX_CLASS_COUNT} classes.")
    if code_text.strip() and not is_class_code(code_text):
        raise InputError(f"A class code is a whole number from 0; received {code_text[:MAX_NAME_LENGTH]!r}.")
    name = parse_class_name(name_text if name_text.strip() else code_text)
    if code_text.strip():
        code = int(normalize_class_name(code_text))
    else:
        needs_legacy_code = not is_storable(FIRST_USER_CODE, validate_code)
        code = assign_class_codes([name], None, {*classes, *reserved_codes}, prefer_legacy_codes=needs_legacy_code)[
            name
        ]
    if code in classes:
        raise InputError(f"The code {code} already belongs to the class {classes[code].name!r}.")
    validate_code(code)
    if code >= NO_CLASS:
        raise InputError(f"The code {code} is too large; the page takes codes up to {NO_CLASS - 1}.")
    if is_class_code(name) and get_class_key(name) == code:
        name = get_default_name(code, is_asprs=True)
    _validate_name(classes.values(), name, code)
    return create_definition(classes.values(), code, name)


def update_class(
    classes: Mapping[int, ClassDefinition], code: int, name_text: str, color: str, key_text: str
) -> ClassDefinition:
    """Give the class `code` another name, color and key, or raise `InputError` if one is invalid or in use."""
    others = [definition for definition in classes.values() if definition.code != code]
    name = classes[code].name if name_text == classes[code].name else parse_class_name(name_text)
    _validate_name(others, name, code)
    key = unicodedata.normalize("NFKC", key_text).strip().lower()
    if key not in {"", *CLASS_KEYS}:
        raise InputError(f"A class's key is one of {' '.join(CLASS_KEYS)}; received {key_text[:MAX_NAME_LENGTH]!r}.")
    for other in others:
        if key and other.key == key:
            raise InputError(f"The key {key} already selects the class {other.name!r}.")
    return ClassDefinition(code=code, name=name, color=color.lower(), key=key)


def create_definitions(names: Mapping[int, str]) -> tuple[ClassDefinition, ...]:
    """Choose a color and a key for each of the initial classes, whose `names` are by code and in display order."""
    definitions: dict[int, ClassDefinition] = {}
    # The codes 1 to 9 come first, so that each has its own digit as its key.
    for code in sorted(names, key=lambda code: not 1 <= code <= 9):
        definitions[code] = create_definition(definitions.values(), code, names[code])
    return tuple(definitions[code] for code in names)


def create_definition(others: Collection[ClassDefinition], code: int, name: str) -> ClassDefinition:
    """Choose a color and a key that none of `others` has. A standard class gets its usual color."""
    used_keys = {definition.key for definition in others}
    preferred_keys = [str(code)] if 1 <= code <= 9 else []
    key = next((key for key in [*preferred_keys, *CLASS_KEYS] if key not in used_keys), "")
    used_colors = {definition.color for definition in others}
    red, green, blue = colorsys.hsv_to_rgb(len(others) * GOLDEN_RATIO % 1, 0.55, 240)
    colors = [get_standard_color(get_class_key(name)), *CUSTOM_COLORS]
    fallback_color = f"#{int(red):02x}{int(green):02x}{int(blue):02x}"
    color = next((color for color in colors if color and color not in used_colors), fallback_color)
    return ClassDefinition(code=code, name=name, color=color, key=key)


def get_standard_color(class_key: int | str) -> str | None:
    """Return the usual color of an ASPRS code, or None if it has none."""
    if not isinstance(class_key, int) or class_key not in STANDARD_CLASS_NAMES:
        return None
    standard_name = normalize_class_name(STANDARD_CLASS_NAMES[class_key][0])
    return CONVENTIONAL_CLASS_COLORS.get(standard_name) or STANDARD_COLORS.get(class_key)


def get_default_name(code: int, *, is_asprs: bool) -> str:
    """Name a class of which only the code is known. `is_asprs` says whether that code has its LAS meaning."""
    return STANDARD_CLASS_NAMES[code][0] if is_asprs and code in STANDARD_CLASS_NAMES else f"class {code}"


def is_storable(code: int, validate_code: CodeValidator) -> bool:
    """Return whether the export can store `code`."""
    try:
        validate_code(code)
    except InputError:
        return False
    return True


def _validate_name(others: Iterable[ClassDefinition], name: str, code: int) -> None:
    if is_class_code(name) and get_class_key(name) != code:
        raise InputError(f"The name {name} would be read as a code, but this class has the code {code}.")
    for other in others:
        if get_class_key(other.name) == get_class_key(name):
            raise InputError(f"{name!r} denotes the class {other.name!r}, which already exists.")
