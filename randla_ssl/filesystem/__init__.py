"""Atomic writes, directory locks and the cache directory."""

from randla_ssl.filesystem.atomic import write_atomically, write_json
from randla_ssl.filesystem.cache_directory import create_temporary_directory, get_cache_directory, write_to_cache
from randla_ssl.filesystem.fingerprint import compute_fingerprint
from randla_ssl.filesystem.locking import lock_directory

__all__ = [
    "compute_fingerprint",
    "create_temporary_directory",
    "get_cache_directory",
    "lock_directory",
    "write_atomically",
    "write_json",
    "write_to_cache",
]
