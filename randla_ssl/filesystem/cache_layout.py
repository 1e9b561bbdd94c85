"""Recognize what this package created in the cache directory, which may also hold the user's own files."""

import contextlib
import os
import re
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from randla_ssl.filesystem.cache_leases import DIRECTORY_MODE, FILE_MODE, LEASE_PATTERN, LOCK_NAME

INDEX_NAME = "index.json"
TEMPORARY_SUFFIX = ".randla-ssl"
# Release 0.1.0 takes no leases, so only age shows that one of its temporary directories is stale.
MIN_LEGACY_AGE_SECONDS = 24 * 3600

# For each subdirectory of the cache: the names of its entries, and of the data files in an entry.
_ENTRY_PATTERNS = {
    "scenes": (r"[0-9a-f]{24}", r"\d+\.h5"),
    "blocks": (r"[0-9a-f]{24}", r"points\.npy|regions\.npz"),
    "rooms": (r"v\d+(-\d+)?", r"room-\d+\.ply"),
}
# The names of release 0.1.0's temporary directories, and of their children. A run that the user saved has a report.
_LEGACY_TEMPORARY_PATTERNS = {
    r"tiles-[a-z0-9_]{8}": r"-?\d+_-?\d+\.(core|margin)",
    r"run-[a-z0-9_]{8}": (
        r"\.lock|(run|history|sources|scores)\.json|config\.yaml|(labels|checkpoint|weights)\.npz|logs|pretrain"
    ),
}
_TEMPORARY_PATTERN = re.compile(rf".*[0-9a-f]{{16}}{re.escape(TEMPORARY_SUFFIX)}")
_CUDA_FILE_PATTERN = re.compile(r"cuda-(self-test-|kernels-)?[0-9a-f]{32}(\.json|\.so)?")
# What `write_atomically` names a file until it is complete.
_PARTIAL_PATTERN = re.compile(r"\.(.+)\.[0-9a-f]{8}\.part(\.\w+)")


@dataclass(frozen=True)
class Entry:
    """A directory of cached files, which is evicted as a whole.

    Attributes:
        directory: Its path.
        files: The status of each file in it, by name.
    """

    directory: Path
    files: dict[str, os.stat_result]

    @property
    def size_bytes(self) -> int:
        """The total size of the files."""
        return sum(status.st_size for status in self.files.values())

    @property
    def last_used_ns(self) -> int:
        """The latest modification time of a file, which each use of the entry updates."""
        return max((status.st_mtime_ns for status in self.files.values()), default=0)

    @property
    def partial_names(self) -> list[str]:
        """The names of the files that `write_atomically` has not completed."""
        return [name for name in self.files if _PARTIAL_PATTERN.fullmatch(name)]

    @property
    def is_complete(self) -> bool:
        """Whether the entry was built to the end."""
        # Release 0.1.0 wrote rooms without an index.
        return INDEX_NAME in self.files or (bool(self.files) and bool(re.fullmatch(r"v\d+", self.directory.name)))


def list_entries(cache_directory: Path) -> Iterator[Entry]:
    """Find the entries of every release. A directory that holds any other file, or a link, is not an entry.

    Args:
        cache_directory: The root of the cache.

    Yields:
        Each entry, complete or not.
    """
    for kind, (directory_pattern, file_pattern) in _ENTRY_PATTERNS.items():
        for name, status in _list_children(cache_directory / kind).items():
            if not (stat.S_ISDIR(status.st_mode) and re.fullmatch(directory_pattern, name)):
                continue
            directory = cache_directory / kind / name
            files = _list_children(directory)
            has_only_files = all(stat.S_ISREG(file_status.st_mode) for file_status in files.values())
            if has_only_files and _has_only_matching_names(f"{re.escape(INDEX_NAME)}|{file_pattern}", files):
                yield Entry(directory, files)


def list_temporary_directories(cache_directory: Path) -> Iterator[Path]:
    """Find the temporary directories in the cache.

    Args:
        cache_directory: The root of the cache.

    Yields:
        This release's temporary directories, leased or not, and the stale ones of release 0.1.0.
    """
    for name, status in _list_children(cache_directory).items():
        path = cache_directory / name
        is_stale = time.time() - status.st_mtime > MIN_LEGACY_AGE_SECONDS and _is_legacy_temporary(path, status)
        if is_stale or (stat.S_ISDIR(status.st_mode) and _TEMPORARY_PATTERN.fullmatch(name)):
            yield path


def restrict_permissions(cache_directory: Path, entries: list[Entry]) -> None:
    """Make what this package created private. A directory that also holds other files keeps its mode.

    Args:
        cache_directory: The root of the cache.
        entries: The result of `list_entries`.
    """
    for entry in entries:
        set_mode(entry.directory, DIRECTORY_MODE)
        for name, status in entry.files.items():
            if stat.S_IMODE(status.st_mode) != FILE_MODE:
                set_mode(entry.directory / name, FILE_MODE)
    entry_directories = {entry.directory for entry in entries}
    has_other_files = False
    for name, status in _list_children(cache_directory).items():
        path = cache_directory / name
        if stat.S_ISREG(status.st_mode) and _CUDA_FILE_PATTERN.fullmatch(name):
            set_mode(path, FILE_MODE)
        elif name in _ENTRY_PATTERNS and stat.S_ISDIR(status.st_mode):
            if all(path / child in entry_directories for child in _list_children(path)):
                set_mode(path, DIRECTORY_MODE)
            else:
                has_other_files = True
        elif not (name == LOCK_NAME or LEASE_PATTERN.fullmatch(name) or _TEMPORARY_PATTERN.fullmatch(name)):
            has_other_files |= not _is_legacy_temporary(path, status)
    # The sticky bit marks a directory that all accounts share, such as /tmp.
    if not has_other_files and not cache_directory.stat().st_mode & stat.S_ISVTX:
        set_mode(cache_directory, DIRECTORY_MODE)


def _is_legacy_temporary(path: Path, status: os.stat_result) -> bool:
    """Check the mode and the contents as well as the name, which a user's `run-baseline` also matches."""
    if not stat.S_ISDIR(status.st_mode) or stat.S_IMODE(status.st_mode) != DIRECTORY_MODE:
        return False
    for directory_pattern, child_pattern in _LEGACY_TEMPORARY_PATTERNS.items():
        if re.fullmatch(directory_pattern, path.name):
            children = _list_children(path)
            is_recognized = path.name.startswith("tiles-") or {".lock", "run.json"} <= children.keys()
            return bool(children) and is_recognized and _has_only_matching_names(child_pattern, children)
    return False


def _has_only_matching_names(pattern: str, children: dict[str, os.stat_result]) -> bool:
    """Whether every name matches `pattern`, or is that of a partial file whose final name does."""
    return all(re.fullmatch(pattern, _PARTIAL_PATTERN.sub(r"\1\2", name)) for name in children)


def _list_children(directory: Path) -> dict[str, os.stat_result]:
    """Return each child's status without following links. Other processes may be renaming or deleting them."""
    children = {}
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(directory) as items:
        for item in items:
            with contextlib.suppress(FileNotFoundError):
                children[item.name] = item.stat(follow_symlinks=False)
    return children


def set_mode(path: Path, mode: int) -> None:
    """Change a path's mode, unless it is missing, belongs to another account, or its file system has no modes.

    Args:
        path: The file or directory.
        mode: The permission bits.
    """
    with contextlib.suppress(OSError):
        path.chmod(mode)
