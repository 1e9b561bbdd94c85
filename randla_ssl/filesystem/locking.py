"""Exclude other commands from a directory."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from randla_ssl.errors import InputError


@contextlib.contextmanager
def lock_directory(directory: Path, busy_message: str, flag: str) -> Iterator[None]:
    """Create a directory and lock it. The operating system releases the lock if the process dies.

    Args:
        directory: The directory.
        busy_message: The cause to report if another process holds the lock.
        flag: The flag that names the directory, for the error message.

    Yields:
        Nothing. The lock is held for the duration of the `with` block.

    Raises:
        InputError: The directory is locked, or cannot be written to.
    """
    lock = filelock.FileLock(directory / ".lock", blocking=False)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"{directory}: {busy_message}") from None
    except OSError as error:
        raise InputError(f"{directory}: cannot be written to ({error.strerror}); name another with {flag}") from None
    try:
        yield
    finally:
        lock.release()
