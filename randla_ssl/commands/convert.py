"""The `convert` command."""

import os
from collections.abc import Sequence

from randla_ssl.formats import open_cloud, write_cloud


def convert(
    file: object,
    out: str | os.PathLike,
    overwrite: bool = False,
    label_field: str | None = None,
    *,
    units: str | None = None,
    columns: Sequence[str] | None = None,
) -> list[str]:
    """Write a point cloud in another format.

    Args:
        file: A path or an in-memory point cloud.
        out: Path of the output file. Its suffix selects the format.
        overwrite: Whether to replace an existing file at `out`.
        label_field: Name of the field that holds the class codes, if it is not a standard one.
        units: Length unit of a file that declares none: `m`, `ft`, `us-ft`, `cm` or `mm`.
        columns: Names of the columns of a table or array that has no header.

    Returns:
        One warning for each piece of information that the output format does not preserve.

    Raises:
        InputError: If `file` cannot be read or `out` cannot be written.
    """
    source = open_cloud(file, label_field, units=units, columns=columns)
    return write_cloud(source, out, overwrite=overwrite)
