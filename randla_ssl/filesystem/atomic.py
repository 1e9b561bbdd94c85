"""Write a file so that it is either complete or absent."""

import contextlib
import json
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path

ACL_ATTRIBUTE = "system.posix_acl_access"


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Provide a temporary file, and rename it to `path` if the `with` block succeeds.

    If `path` exists, the temporary file is private while it is written, and then takes the permissions of `path`.

    Args:
        path: The final file. Its directory is created if necessary.

    Yields:
        The path to write to: a hidden sibling of `path` with the same suffix.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.stem[:100]}.{secrets.token_hex(4)}.part{path.suffix}")
    try:
        previous_status = None
        with contextlib.suppress(FileNotFoundError):
            previous_status = path.stat()
        if previous_status is not None:
            temporary_path.touch(0o600, exist_ok=False)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            if previous_status is not None:
                _copy_permissions(path, previous_status, file.fileno())
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    """Write a JSON file atomically.

    Args:
        path: The file.
        value: Anything that `json.dumps` accepts.
    """
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(value, indent=1))


def _copy_permissions(path: Path, status: os.stat_result, descriptor: int) -> None:
    """Copy the owner, group, access control list and mode of `path`, as far as the user and the file system allow."""
    with contextlib.suppress(OSError):
        os.fchown(descriptor, -1, status.st_gid)
        os.fchown(descriptor, status.st_uid, -1)
    mode = status.st_mode & 0o777
    if os.fstat(descriptor).st_gid != status.st_gid:
        mode &= ~stat.S_IRWXG  # These bits would grant access to a different group.
    elif hasattr(os, "getxattr"):
        with contextlib.suppress(OSError):
            os.setxattr(descriptor, ACL_ATTRIBUTE, os.getxattr(path, ACL_ATTRIBUTE))
    with contextlib.suppress(OSError):
        os.fchmod(descriptor, mode)
