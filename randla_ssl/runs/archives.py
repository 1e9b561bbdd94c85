"""NumPy archives without pickles, so that loading someone else's run executes no code."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.filesystem import write_atomically


def write_archive(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write an archive atomically.

    Args:
        path: The `.npz` file.
        arrays: The arrays by name.
    """
    with write_atomically(path) as temporary_path:
        np.savez(temporary_path, allow_pickle=False, **arrays)


def read_archive(path: Path) -> dict[str, np.ndarray]:
    """Read a whole archive.

    Args:
        path: The `.npz` file.

    Returns:
        The arrays by name.

    Raises:
        InputError: The file is missing or damaged, or holds pickles.
    """
    try:
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: cannot be read: {error}") from None
