"""Keep the cache within its size limit, and delete the stale files of killed commands."""

import contextlib
import math
import os
import re
import shutil
from pathlib import Path

from randla_ssl.errors import InputError
from randla_ssl.filesystem.cache_layout import Entry, list_entries, list_temporary_directories, restrict_permissions
from randla_ssl.filesystem.cache_leases import collect_leased_names, lock_cache

SIZE_VARIABLE = "RANDLA_SSL_CACHE_SIZE"
MAX_DEFAULT_BYTES = 4 * 10**9
MAX_DEFAULT_DISK_FRACTION = 0.1


def get_size_limit(cache_directory: Path) -> int:
    """Return the cache's size limit.

    Args:
        cache_directory: The root of the cache. The default limit depends on the size of its disk.

    Returns:
        The number of bytes that the entries may occupy when no command is running.

    Raises:
        InputError: RANDLA_SSL_CACHE_SIZE is not a size.
    """
    value = os.environ.get(SIZE_VARIABLE, "").strip()
    if not value:
        return min(MAX_DEFAULT_BYTES, int(MAX_DEFAULT_DISK_FRACTION * shutil.disk_usage(cache_directory).total))
    # Imported here, so that `info` and `convert` do not wait for it.
    import pydantic

    # Pydantic ignores what follows the unit, and reads "1,5GB" as one byte.
    if re.fullmatch(pydantic.ByteSize.byte_string_pattern, value):
        with contextlib.suppress(pydantic.ValidationError):
            return int(pydantic.TypeAdapter(pydantic.ByteSize).validate_python(value))
    raise InputError(f"{SIZE_VARIABLE}={value}: expected a size such as 500MB, 20GB or 0")


def clean_cache(cache_directory: Path, *, max_bytes: float = math.inf, min_evicted_bytes: int = 0) -> bool:
    """Delete stale files, make the cache private, and evict the least recently used entries. Leased paths are kept.

    Args:
        cache_directory: The root of the cache.
        max_bytes: Evict until all entries, including the leased ones, take at most this many bytes.
        min_evicted_bytes: Evict at least this many bytes, if there are enough.

    Returns:
        Whether any entry or temporary directory was deleted.
    """
    with lock_cache(cache_directory):
        leased_paths = {cache_directory / name for name in collect_leased_names(cache_directory)}
        deleted_paths = [path for path in list_temporary_directories(cache_directory) if path not in leased_paths]
        for path in deleted_paths:
            shutil.rmtree(path, ignore_errors=True)

        entries = list(list_entries(cache_directory))
        restrict_permissions(cache_directory, entries)
        excess_bytes = max(sum(entry.size_bytes for entry in entries) - max_bytes, min_evicted_bytes)
        for entry in sorted(entries, key=lambda entry: (entry.is_complete, entry.last_used_ns)):
            if entry.directory in leased_paths:
                continue
            if excess_bytes > 0 or not entry.is_complete:
                shutil.rmtree(entry.directory, ignore_errors=True)
                deleted_paths.append(entry.directory)
                excess_bytes -= entry.size_bytes
            else:
                _delete_partial_files(entry)
        return any(not path.exists() for path in deleted_paths)


def _delete_partial_files(entry: Entry) -> None:
    for name in entry.partial_names:
        (entry.directory / name).unlink(missing_ok=True)
