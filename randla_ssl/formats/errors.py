"""Convert failures to read or write a file into an `InputError` that names the file."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.filesystem import write_atomically

# Descriptions of file types, by their first bytes.
FILE_SIGNATURES = {
    b"LASF": "a LAS or LAZ file",
    b"ply": "a PLY file",
    b"# .PCD": "a PCD file",
    b"ASTM-E57": "an E57 file",
    b"\x93NUMPY": "a .npy file",
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\x1f\x8b": "a gzip archive",
    b"version https://git-lfs": "a Git LFS pointer",
    b"<!DOCTYPE": "a web page",
}
MAX_CAUSE_LENGTH = 200


class EmptyCloudError(InputError):
    """A cloud has no points. As with any `InputError`, the only argument is the message."""


def make_wrong_format_error(path: Path, expected: str) -> InputError:
    """Build the error for a file whose content does not match its suffix.

    Args:
        path: The file.
        expected: Description of the expected format, such as "a PLY file".

    Returns:
        An error that also names the actual format, if its signature is in `FILE_SIGNATURES`.
    """
    with path.open("rb") as file:
        first_bytes = file.read(max(map(len, FILE_SIGNATURES)))
    for signature, description in FILE_SIGNATURES.items():
        if first_bytes.startswith(signature):
            return InputError(f"{path}: is not {expected}; it looks like {description}")
    return InputError(f"{path}: is not {expected}")


def make_truncation_error(path: Path, stated_count: int, actual_count: int, item_name: str = "points") -> InputError:
    """Build the error for a file that holds fewer items than its header states.

    Args:
        path: The file.
        stated_count: The count in the header.
        actual_count: The count in the file.
        item_name: Plural noun for the items that are counted.

    Returns:
        The error.
    """
    return InputError(
        f"{path}: is truncated: its header states {stated_count:,} {item_name}, but it holds {actual_count:,}"
    )


def make_stale_count_error(
    path: Path, stated_count: int, actual_count: int, item_name: str = "points", *, is_exact: bool = True
) -> InputError:
    """Build the error for a file that holds more items than its header states.

    Args:
        path: The file.
        stated_count: The count in the header.
        actual_count: The count in the file.
        item_name: Plural noun for the items that are counted.
        is_exact: Whether `actual_count` is exact rather than an estimate.

    Returns:
        The error.
    """
    actual_text = f"{actual_count:,}" if is_exact else f"about {actual_count:,} or is damaged"
    return InputError(
        f"{path}: its header states {stated_count:,} {item_name}, but it holds {actual_text}. "
        "Correct the count in the header, or export the file again"
    )


def is_rust_panic(error: BaseException) -> bool:
    """Return whether `error` is a panic. Each Rust extension defines its own class for it, and exports none."""
    return type(error).__name__ == "PanicException"


@contextlib.contextmanager
def wrap_read_errors(name: str | Path) -> Iterator[None]:
    """Convert any exception in the block, except `MemoryError`, into an `InputError` about a file.

    On corrupt input, the decoders raise anything from `KeyError` to a Rust panic, so no narrower type can be caught.

    Args:
        name: The name of the file, which starts the message.

    Raises:
        InputError: If the block fails.
    """
    try:
        with np.errstate(all="ignore"):
            yield
    except InputError, MemoryError:
        raise
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror or error}") from error
    except BaseException as error:
        if is_rust_panic(error):
            raise InputError(f"{name}: is damaged: its data cannot be decoded") from error
        if not isinstance(error, Exception):
            raise
        first_line = str(error).strip().partition("\n")[0]
        cause = first_line[:MAX_CAUSE_LENGTH] or type(error).__name__
        raise InputError(f"{name}: is damaged or truncated ({cause})") from error


def wrap_iterator_errors[Item](name: str, items: Iterator[Item]) -> Iterator[Item]:
    """Advance an iterator under `wrap_read_errors`, without wrapping the exceptions of its consumer.

    Args:
        name: The name of the file that `items` reads.
        items: An iterator that never yields None.

    Yields:
        Each of `items`.
    """
    while True:
        with wrap_read_errors(name):
            item = next(items, None)
        if item is None:
            return
        yield item


@contextlib.contextmanager
def write_output_atomically(path: Path) -> Iterator[Path]:
    """Call `write_atomically`, and report a full disk or a denied permission as an `InputError`.

    Args:
        path: The output file.

    Yields:
        A temporary path that replaces `path` when the block succeeds.

    Raises:
        InputError: If writing raises an `OSError`.
    """
    try:
        with write_atomically(path) as temporary_path:
            yield temporary_path
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error
