"""Parse YAML text into settings under dotted keys."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from randla_ssl.errors import InputError


def parse_settings(text: bytes | str, origin: str, prefix: str = "") -> dict[str, Any]:
    """Parse a YAML document, in any letter case.

    Scalars stay text for the typed config to convert, because YAML would read 010 as 8 and 1:30 as 90.

    Args:
        text: The document.
        origin: The file or flag that it came from, for error messages.
        prefix: The key of the document's root.

    Returns:
        A string, a list or None for each dotted key.

    Raises:
        InputError: The document is invalid, uses an alias, or gives one key two values.
    """
    settings: dict[str, Any] = {}
    try:
        # Aliases can expand a few lines into gigabytes.
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text)):
            raise InputError(f"{origin}: YAML aliases are not allowed")
        for key, value in _iterate_leaves(yaml.compose(text, yaml.BaseLoader), prefix):
            if settings.setdefault(key, value) != value:
                raise InputError(f"{origin}: {key} is given twice, as {settings[key]} and as {value}")
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(re.sub(r'in "<\w+ string>",', "at", str(error)).split())
        raise InputError(f"{origin}: not valid YAML: {cause[:300]}") from None
    return settings


def _iterate_leaves(node: yaml.Node | None, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(node, yaml.MappingNode):
        for name_node, value_node in node.value:
            child_key = f"{key}.{str(name_node.value).lower()}".removeprefix(".")
            yield from _iterate_leaves(value_node, child_key)
    elif isinstance(node, yaml.SequenceNode):
        yield key, [value for item in node.value for _, value in _iterate_leaves(item, key)]
    else:
        text = node.value.lower() if node else ""
        yield key, None if text in ("", "~", "null") else text
