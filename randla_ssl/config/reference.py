"""Generate the table of settings in docs/config.md. `python -m randla_ssl.config.reference` prints it."""

from typing import Any

from randla_ssl.config.schema import Config


def format_settings_table() -> str:
    """Describe every setting.

    Returns:
        A Markdown table with each setting's key, default and docstring.
    """
    lines = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key, default in Config().flatten().items():
        section_name, _, name = key.rpartition(".")
        section: Any = Config.model_fields[section_name].annotation if section_name else Config
        description = " ".join(section.model_fields[name].description.split())
        lines.append(f"| `{key}` | {_format_default(key, default)} | {description} |")
    return "\n".join(lines)


def _format_default(key: str, default: object) -> str:
    if default is None:
        return "none" if key == "minutes" else "chosen"
    return f"`{str(default).lower()}`"


if __name__ == "__main__":
    print(format_settings_table())
