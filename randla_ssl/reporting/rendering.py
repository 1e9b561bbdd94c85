"""Render self-contained HTML from the package's templates."""

import base64
from pathlib import Path

import jinja2

from randla_ssl.formats.errors import write_output_atomically
from randla_ssl.inference.palette import format_swatch

MISSING_VALUE = "–"
# A longer list of equal values is displayed as a count and one value.
MAX_REPEATED_VALUES = 3


def write_page(path: Path, template_name: str, **variables: object) -> None:
    """Render a template, and write it atomically. Every string is escaped, because names come from the user's files.

    Args:
        path: The HTML file.
        template_name: The file's name in the `templates` directory.
        **variables: The template's variables.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("randla_ssl.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "thousands": "{:,.0f}".format,
        "decimal": lambda value: MISSING_VALUE if value is None else f"{value:.1f}",
        "percent": lambda value: MISSING_VALUE if value is None else f"{value:.0f}%",
        "setting": _format_setting,
        "swatch": format_swatch,
    }
    html = environment.get_template(template_name).render(variables)
    with write_output_atomically(path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8", errors="replace")


def create_data_url(content: bytes, media_type: str) -> str:
    """Embed a file in a URL.

    Args:
        content: The file's bytes.
        media_type: Its media type, such as `image/png`.

    Returns:
        A `data:` URL.
    """
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _format_setting(value: object) -> str:
    match value:
        case None:
            return MISSING_VALUE
        case float():
            return f"{value:g}"
        case list() if len(value) > MAX_REPEATED_VALUES and len(set(value)) == 1:
            return f"{len(value)} × {value[0]}"
        case list():
            return ", ".join(map(str, value))
        case _:
            return str(value)
