"""The `info` command."""

from collections.abc import Sequence
from typing import Any

from randla_ssl.formats import open_cloud
from randla_ssl.formats.summary import summarize_cloud


def info(
    file: object, label_field: str | None = None, *, units: str | None = None, columns: Sequence[str] | None = None
) -> dict[str, Any]:
    """Describe the finite points of a cloud, in one pass and in bounded memory.

    Args:
        file: A path or an in-memory point cloud.
        label_field: Name of the field that holds the class codes, if it is not a standard one.
        units: Length unit of a file that declares none: `m`, `ft`, `us-ft`, `cm` or `mm`.
        columns: Names of the columns of a table or array that has no header.

    Returns:
        A dictionary with the keys `points`, `min`, `max` (None without points), `has_color`, `fields`, `classes`
        (point count by class code) and `crs`. A file whose color fields are all zero has no color. `min` and `max`
        exclude the placeholder points of missed rays.

    Raises:
        InputError: If `file` cannot be read.
    """
    return summarize_cloud(open_cloud(file, label_field, units=units, columns=columns))
