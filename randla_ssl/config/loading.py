"""Merge settings into a `Config`. Later sources win: the defaults, the recipe, `--config`, `--set`, then flags."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pydantic

from randla_ssl.config import format_1
from randla_ssl.config.parsing import parse_settings
from randla_ssl.config.schema import Config, nest_sections
from randla_ssl.errors import InputError

type Assignments = Iterable[str] | Mapping[str, Any]

MAX_CONFIG_BYTES = 1_000_000
_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# A wheel holds the presets inside the package, and a checkout beside it.
PRESET_DIRECTORY = next(
    path for path in (_PACKAGE_DIRECTORY / "configs", _PACKAGE_DIRECTORY.parent / "configs") if path.is_dir()
)
SECTION_NAMES = sorted(
    name for name, field in Config.model_fields.items() if isinstance(field.default, pydantic.BaseModel)
)


class SettingsSource(NamedTuple):
    """The unvalidated settings of one preset, file or flag.

    Attributes:
        origin: Its name in error messages.
        settings: Values under dotted keys.
    """

    origin: str
    settings: Mapping[str, Any]


def build_config(files: Iterable[str | Path] = (), assignments: Assignments = (), **flags: Any) -> Config:
    """Read and merge settings.

    Args:
        files: Paths of YAML files, or names of presets.
        assignments: Strings such as "train.epochs=5", or values under dotted keys.
        **flags: Top-level settings. A value of None is ignored.

    Returns:
        The validated config.
    """
    return merge_sources(read_sources(files, assignments, **flags))


def read_sources(files: Iterable[str | Path] = (), assignments: Assignments = (), **flags: Any) -> list[SettingsSource]:
    """Read settings without validating them.

    Args:
        files: Paths of YAML files, or names of presets.
        assignments: Strings such as "train.epochs=5", or values under dotted keys.
        **flags: Top-level settings. A value of None is ignored.

    Returns:
        The sources in ascending order of precedence.
    """
    sources = [_read_file(name) for name in files]
    if isinstance(assignments, Mapping):
        sources += [SettingsSource(f"--set {key}", {key: value}) for key, value in assignments.items()]
    else:
        sources += map(_parse_assignment, [assignments] if isinstance(assignments, str) else assignments)
    sources += [SettingsSource(f"--{key}", {key: value}) for key, value in flags.items() if value is not None]
    return sources


def merge_sources(sources: Sequence[SettingsSource]) -> Config:
    """Merge settings over the defaults, and validate them.

    Args:
        sources: The sources in ascending order of precedence.

    Returns:
        The validated config.

    Raises:
        InputError: A key is unknown or a value is invalid. The message names the source.
    """
    merged: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for origin, settings in sources:
        for key, value in settings.items():
            if key in SECTION_NAMES and value is None:
                continue
            _validate_key(key, origin)
            merged[key] = value
            origins[key] = origin
            origins[key.rpartition(".")[0]] = origin
    try:
        return Config.model_validate(nest_sections(merged))
    except pydantic.ValidationError as error:
        raise InputError(_describe_error(error, origins)) from None


def _read_file(name: str | Path) -> SettingsSource:
    presets = {path.stem: path for path in PRESET_DIRECTORY.glob("*.yaml")}
    path = Path(name) if Path(name).is_file() else presets.get(str(name).lower())
    if path is None:
        raise InputError(f"{name}: no such file, and no such preset ({', '.join(sorted(presets))})")
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise InputError(f"{path}: a config may have at most {MAX_CONFIG_BYTES:,} bytes")
    settings = parse_settings(path.read_bytes(), str(path))
    if "" in settings:
        raise InputError(f"{path}: a config must be `key: value` lines, and has none")
    if format_1.is_stored_config(settings):
        settings = format_1.migrate_settings(settings)
    return SettingsSource(str(name), settings)


def _parse_assignment(text: str) -> SettingsSource:
    key, separator, value = text.partition("=")
    if not separator:
        raise InputError(f"--set {text}: expected key=value, such as train.epochs=5")
    origin = f"--set {key}"
    return SettingsSource(origin, parse_settings(value, origin, key.strip().lower()))


def _validate_key(key: str, origin: str) -> None:
    section = key.rpartition(".")[0]
    if key in format_1.RENAMED_KEYS:
        raise InputError(f"{origin}: {key} has been renamed to {format_1.RENAMED_KEYS[key]}")
    if key in format_1.REMOVED_KEYS:
        raise InputError(f"{origin}: {key} has been removed; delete it")
    if section and section not in SECTION_NAMES:
        raise InputError(f"{origin}: unknown key {key}; the sections are {', '.join(SECTION_NAMES)}")
    if key in SECTION_NAMES:
        raise InputError(f"{origin}: {key} is a section; give its keys, as in {key}.KEY")


def _describe_error(error: pydantic.ValidationError, origins: Mapping[str, str]) -> str:
    first_error = error.errors()[0]
    location = first_error["loc"][:2]
    if not location:
        return f"config: {first_error['msg']}"
    key = ".".join(map(str, location))
    if key not in origins:
        key = str(location[0])
    origin = origins.get(key, "config")
    if first_error["type"] == "extra_forbidden":
        section: Any = Config.model_fields[str(location[0])].annotation if len(location) > 1 else Config
        return f"{origin}: unknown key {key}; the keys there are {', '.join(section.model_fields)}"
    received = "" if isinstance(first_error["input"], dict) else f" is {first_error['input']!r}"
    # A setting with a union type has an error for each member of the union.
    causes = dict.fromkeys(item["msg"] for item in error.errors() if item["loc"][:2] == location)
    return f"{origin}: {key}{received}: {'; or: '.join(causes)}"
