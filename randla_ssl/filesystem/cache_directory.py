"""The cache directory, which commands share."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import platformdirs

from randla_ssl.errors import InputError
from randla_ssl.filesystem.cache_eviction import clean_cache
from randla_ssl.filesystem.cache_layout import TEMPORARY_SUFFIX
from randla_ssl.filesystem.cache_leases import DIRECTORY_MODE, Lease

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# A temporary directory starts with this much free space beyond its estimate, if eviction can provide it.
MIN_FREE_BYTES = 256 * 10**6


def get_cache_directory() -> Path:
    """Return the cache directory, creating it if necessary.

    Returns:
        The absolute path of RANDLA_SSL_CACHE, or else of the platform's cache directory for this package.
    """
    directory = _get_cache_path()
    # It is private, because it holds copies of the user's scans.
    directory.mkdir(mode=DIRECTORY_MODE, parents=True, exist_ok=True)
    return directory


def _get_cache_path() -> Path:
    return Path(os.environ.get("RANDLA_SSL_CACHE") or platformdirs.user_cache_dir("randla-ssl")).absolute()


def write_to_cache[T](write: Callable[[], T], size_bytes: int = 1) -> T:
    """Call `write`, and while it fails for lack of disk space, evict entries and call it again.

    Args:
        write: Writes to the cache, and can be repeated.
        size_bytes: Number of bytes that it writes. At least as many are evicted before each retry.

    Returns:
        The result of `write`.

    Raises:
        InputError: The cache cannot be written to, or its disk is full and nothing more can be evicted.
    """
    try:
        while True:
            try:
                return write()
            except OSError as error:
                if error.errno not in DISK_FULL_ERRNOS:
                    raise
                if not clean_cache(get_cache_directory(), min_evicted_bytes=max(size_bytes, 1)):
                    raise
    except OSError as error:
        raise _create_write_error(error) from error


@contextlib.contextmanager
def create_temporary_directory(prefix: str, expected_bytes: int = 0) -> Iterator[Path]:
    """Create a private directory in the cache, and delete it afterwards. After a kill, the next command deletes it.

    Args:
        prefix: The start of the directory's name.
        expected_bytes: An estimate of what will be written. Entries are evicted first if the disk lacks the space.

    Yields:
        The empty directory.

    Raises:
        InputError: The cache cannot be written to, or its disk fills up inside the `with` block.
    """
    cache_directory = write_to_cache(get_cache_directory)
    directory = cache_directory / f"{prefix}{secrets.token_hex(8)}{TEMPORARY_SUFFIX}"
    missing_bytes = expected_bytes + MIN_FREE_BYTES - shutil.disk_usage(cache_directory).free
    write_to_cache(lambda: clean_cache(cache_directory, min_evicted_bytes=missing_bytes))
    lease = Lease(cache_directory)
    try:
        write_to_cache(lambda: lease.add_name(directory.name))
        write_to_cache(lambda: directory.mkdir(DIRECTORY_MODE))
        yield directory
    except OSError as error:
        # A failed `write` names no file.
        if error.errno in DISK_FULL_ERRNOS and Path(str(error.filename or directory)).is_relative_to(directory):
            raise _create_write_error(error) from error
        raise
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        lease.release()


def _create_write_error(error: OSError) -> InputError:
    advice = "free some disk space or set" if error.errno in DISK_FULL_ERRNOS else "set"
    return InputError(
        f"{_get_cache_path()}: cannot write to the cache directory ({error.strerror or error}); "
        f"{advice} RANDLA_SSL_CACHE to another directory"
    )
