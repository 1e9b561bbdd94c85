"""Cache entries: directories of files with a checksum, which are built when they are missing or damaged."""

import json
import logging
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from randla_ssl.filesystem import write_atomically, write_to_cache
from randla_ssl.filesystem.cache_layout import INDEX_NAME, set_mode
from randla_ssl.filesystem.cache_leases import DIRECTORY_MODE, FILE_MODE
from randla_ssl.preprocessing.cache.session import get_cache_session

logger = logging.getLogger(__name__)

CHUNK_BYTES = 2**20


def prepare_entry(name: str, build: Callable[[Path], list[Path]]) -> list[Path]:
    """Load a cache entry, or build it if it is missing or damaged.

    Args:
        name: The entry's directory, relative to the cache. It must be one that `cache_layout` recognizes.
        build: Writes the files into the directory that it is given, each through `write_to_cache`, and returns them.

    Returns:
        The entry's files, which are protected from eviction until the command ends.

    Raises:
        InputError: The cache cannot be written to, or its disk is full.
    """
    session = get_cache_session()
    directory = session.lease_entry(name)
    paths = _read_index(directory)
    if paths is None:
        write_to_cache(lambda: directory.parent.mkdir(DIRECTORY_MODE, exist_ok=True))
        write_to_cache(lambda: directory.mkdir(DIRECTORY_MODE, exist_ok=True))
        paths = build(directory)
        index = {"files": [path.name for path in paths], "crc32": _compute_checksum(paths)}
        write_to_cache(lambda: _write_index(directory, json.dumps(index)))
        for path in [*paths, directory / INDEX_NAME]:
            set_mode(path, FILE_MODE)
        session.record_write(sum(path.stat().st_size for path in paths))
    return paths


def _read_index(directory: Path) -> list[Path] | None:
    """Return the entry's files, or None if it is missing or damaged."""
    if not (directory / INDEX_NAME).exists():
        return None
    try:
        index = json.loads((directory / INDEX_NAME).read_bytes())
        paths = [directory / name for name in index["files"]]
        if _compute_checksum(paths) == index["crc32"]:
            return paths
    except OSError, ValueError, TypeError, KeyError:
        pass
    logger.warning("The cache entry %s is damaged; rebuilding it.", directory)
    return None


def _write_index(directory: Path, text: str) -> None:
    with write_atomically(directory / INDEX_NAME) as temporary_path:
        temporary_path.write_text(text)


def _compute_checksum(paths: Sequence[Path]) -> int:
    checksum = 0
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                checksum = zlib.crc32(chunk, checksum)
    return checksum
