"""Validate the path of an input file before it is parsed."""

from pathlib import Path

from randla_ssl.errors import InputError
from randla_ssl.formats.errors import wrap_read_errors


def validate_file(path: Path) -> None:
    """Check that a path is a non-empty regular file.

    Args:
        path: The input path.

    Raises:
        InputError: `path` does not exist, is not a regular file, or has a size of zero.
    """
    with wrap_read_errors(path):
        if not path.exists():
            raise InputError(f"{path}: no such file")
        if not path.is_file():
            raise InputError(f"{path}: is not a file")
        if path.stat().st_size == 0:
            raise InputError(f"{path}: is empty")
