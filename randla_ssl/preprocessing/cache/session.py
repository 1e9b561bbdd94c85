"""The cache entries that this process uses, from the start of its first running command to the end of its last."""

import atexit
import contextlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from randla_ssl.filesystem import get_cache_directory, write_to_cache
from randla_ssl.filesystem.cache_eviction import clean_cache, get_size_limit
from randla_ssl.filesystem.cache_layout import INDEX_NAME
from randla_ssl.filesystem.cache_leases import Lease

# Enforcing the limit lists the whole cache, so a data set of many small files does not do it after each one.
EVICTION_INTERVAL_BYTES = 256 * 10**6


class CacheSession:
    """One process's use of one cache directory. Creating it deletes the stale files of killed commands.

    Args:
        directory: The root of the cache.

    Attributes:
        directory: The root of the cache.
    """

    def __init__(self, directory: Path):
        self.directory = directory
        self._max_bytes = get_size_limit(directory)
        self._lease = Lease(directory)
        self._bytes_until_eviction = 0
        # The size limit is not enforced yet, because a resumed command is about to use the entries that exceed it.
        write_to_cache(lambda: clean_cache(directory))

    def lease_entry(self, name: str) -> Path:
        """Protect an entry from eviction until the session closes.

        Args:
            name: The entry's path relative to the cache directory.

        Returns:
            The entry's directory, which need not exist.
        """
        if name not in self._lease.names:
            write_to_cache(lambda: self._lease.add_name(name))
        self._update_access_time(name)
        return self.directory / name

    def record_write(self, size_bytes: int) -> None:
        """Account for a new entry, and enforce the size limit once every `EVICTION_INTERVAL_BYTES`.

        Args:
            size_bytes: The size of the new entry.
        """
        self._bytes_until_eviction -= size_bytes
        if self._bytes_until_eviction < 0:
            self._bytes_until_eviction = EVICTION_INTERVAL_BYTES
            clean_cache(self.directory, max_bytes=self._max_bytes)

    def close(self) -> None:
        """Release the entries, and evict down to the size limit."""
        for name in self._lease.names:
            self._update_access_time(name)
        self._lease.release()
        # The command's result is valid even if the cache was deleted or became read-only meanwhile.
        with contextlib.suppress(OSError):
            if self.directory.exists():
                clean_cache(self.directory, max_bytes=self._max_bytes)

    def _update_access_time(self, name: str) -> None:
        now_ns = time.time_ns()
        with contextlib.suppress(OSError):
            os.utime(self.directory / name / INDEX_NAME, ns=(now_ns, now_ns))


_lock = threading.RLock()
_sessions: dict[Path, CacheSession] = {}
_command_count = 0


def get_cache_session() -> CacheSession:
    """Return the session for the current cache directory, starting it if necessary.

    Returns:
        The session, which all threads share.

    Raises:
        InputError: The cache cannot be written to, or RANDLA_SSL_CACHE_SIZE is not a size.
    """
    directory = write_to_cache(get_cache_directory)
    with _lock:
        if directory not in _sessions:
            _sessions[directory] = CacheSession(directory)
        return _sessions[directory]


@contextlib.contextmanager
def use_cache() -> Iterator[None]:
    """Mark a command, as a decorator or a `with` block. Commands may be nested, or overlap in threads.

    When the last one ends, this process's entries are released and the size limit is enforced. Without a marked
    command, that happens when the process exits.

    Yields:
        Nothing. The entries stay leased for the duration of the `with` block.
    """
    global _command_count
    with _lock:
        _command_count += 1
    try:
        yield
    finally:
        with _lock:
            _command_count -= 1
            if _command_count == 0:
                _close_sessions()


@atexit.register
def _close_sessions() -> None:
    while _sessions:
        _sessions.popitem()[1].close()
