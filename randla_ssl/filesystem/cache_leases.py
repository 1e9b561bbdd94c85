"""Leases, which tell other processes what a running command uses in the cache.

A lease is a locked file and a list of names. It costs one file descriptor however long the list is, and the operating
system releases the lock when the process dies.
"""

import contextlib
import os
import re
import secrets
from pathlib import Path

import filelock

LOCK_NAME = ".randla-ssl.lock"
LEASE_PATTERN = re.compile(r"\.randla-ssl-[0-9a-f]{16}\.(lease|names)")
FILE_MODE = 0o600
DIRECTORY_MODE = 0o700


def lock_cache(cache_directory: Path) -> filelock.BaseFileLock:
    """Create the lock that makes eviction and additions to leases mutually exclusive.

    Args:
        cache_directory: The root of the cache.

    Returns:
        The lock, which a `with` block acquires.
    """
    return filelock.FileLock(cache_directory / LOCK_NAME, mode=FILE_MODE)


class Lease:
    """Protects paths in `cache_directory` from eviction until `release` is called or the process ends.

    Args:
        cache_directory: The root of the cache.

    Attributes:
        cache_directory: The root of the cache.
        names: The protected paths, relative to `cache_directory`.
    """

    def __init__(self, cache_directory: Path):
        self.cache_directory = cache_directory
        self.names: set[str] = set()
        self._path = cache_directory / f".randla-ssl-{secrets.token_hex(8)}.lease"
        self._lock = filelock.FileLock(self._path, mode=FILE_MODE, thread_local=False)

    def add_name(self, name: str) -> None:
        """Protect the path `name`, which need not exist yet.

        Args:
            name: A POSIX path relative to the cache directory.

        Raises:
            OSError: The lease cannot be written.
        """
        with lock_cache(self.cache_directory):
            if not self._lock.is_locked:
                self._lock.acquire()
            descriptor = os.open(self._path.with_suffix(".names"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, FILE_MODE)
            with os.fdopen(descriptor, "w") as file:
                # The leading newline terminates a name that a full disk truncated.
                file.write(f"\n{name}")
            self.names.add(name)

    def release(self) -> None:
        """End the protection. This takes no cache lock, because a generator's finalizer may call it at any time."""
        self._lock.release()
        with contextlib.suppress(OSError):
            _delete_lease(self._path)


def collect_leased_names(cache_directory: Path) -> set[str]:
    """Read the leases of running processes, and delete those of terminated ones.

    Args:
        cache_directory: The root of the cache. The caller must hold its `lock_cache`.

    Returns:
        The protected paths, relative to `cache_directory`.
    """
    names: set[str] = set()
    for path in cache_directory.glob(".randla-ssl-*.lease"):
        if not LEASE_PATTERN.fullmatch(path.name):
            continue
        try:
            with filelock.FileLock(path, mode=FILE_MODE, blocking=False):
                pass
        except filelock.Timeout:
            with contextlib.suppress(FileNotFoundError):
                names.update(path.with_suffix(".names").read_text().split("\n"))
        else:
            _delete_lease(path)
    return names


def _delete_lease(path: Path) -> None:
    path.with_suffix(".names").unlink(missing_ok=True)
    path.unlink(missing_ok=True)
