"""Isolate the panics and crashes of the native LAZ decoder on corrupt data."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator

from randla_ssl.errors import InputError
from randla_ssl.formats.binary import read_blocks
from randla_ssl.formats.errors import is_rust_panic
from randla_ssl.formats.las.header import LASZIP_KEY, LasHeader

STDERR_DESCRIPTOR = 2
# On a run of 0xFF bytes, such as erased flash memory, the decoder of GPS times can recurse until its stack overflows.
# Runs of 500 bytes do so, and runs of 64 did not in tests. Valid data can contain such a run, so a subprocess tests it.
CRASH_PATTERN = b"\xff" * 32
DECODE_SCRIPT = """
import sys, lazrs
path, points_start, point_count, point_size, settings = sys.argv[1:]
with open(path, "rb") as file:
    file.seek(int(points_start))
    decoder = lazrs.LasZipDecompressor(file, bytes.fromhex(settings))
    for remaining_count in range(int(point_count), 0, -1000):
        decoder.decompress_many(bytearray(min(remaining_count, 1000) * int(point_size)))
"""
DECODE_CHUNK_SCRIPT = """
import sys, lazrs
point_count, point_size, settings = sys.argv[1:]
data = sys.stdin.buffer.read()
records = bytearray(int(point_count) * int(point_size))
lazrs.decompress_points_with_chunk_table(data, bytes.fromhex(settings), records, [(int(point_count), len(data))])
"""

_stderr_lock = threading.RLock()


@contextlib.contextmanager
def suppress_panic_output() -> Iterator[None]:
    """Buffer the standard error of the process during the block, and discard it if the block ends in a Rust panic."""
    # Rust prints a panic to the file descriptor before Python receives the exception, and no setting prevents that.
    with _stderr_lock, contextlib.ExitStack() as stack:
        try:
            original_stderr = stack.enter_context(os.fdopen(os.dup(STDERR_DESCRIPTOR), "wb"))
            buffer = stack.enter_context(tempfile.TemporaryFile())
        except OSError:  # The process has no standard error or no temporary directory.
            buffer = None
        if buffer is None:
            yield
            return
        os.dup2(buffer.fileno(), STDERR_DESCRIPTOR)
        try:
            yield
        except BaseException as error:
            if is_rust_panic(error):
                buffer.truncate(0)
            raise
        finally:
            os.dup2(original_stderr.fileno(), STDERR_DESCRIPTOR)
            buffer.seek(0)
            shutil.copyfileobj(buffer, original_stderr)


def validate_decodable(header: LasHeader, start: int = 0) -> None:
    """Decode a LAZ file in a subprocess if it contains `CRASH_PATTERN`.

    Args:
        header: The header of the file.
        start: The byte offset at which the search for the pattern starts.

    Raises:
        InputError: If the subprocess crashes.
    """
    blocks = read_blocks(header.path, max(start, header["points_start"]), header.find_points_end())
    if not any(CRASH_PATTERN in block for block in blocks):
        return
    _run_decoder(header, DECODE_SCRIPT, [header.path, header["points_start"], header.point_count])


def validate_chunk_decodable(header: LasHeader, start: int, byte_count: int, point_count: int) -> None:
    """Do what `validate_decodable` does, for the one chunk of `byte_count` bytes at the byte offset `start`."""
    data = b"".join(read_blocks(header.path, start, start + byte_count))
    if CRASH_PATTERN in data:
        _run_decoder(header, DECODE_CHUNK_SCRIPT, [point_count], data)


def _run_decoder(header: LasHeader, script: str, arguments: list[object], data: bytes = b"") -> None:
    """Run `script` with `arguments`, the point size and the settings, and with `data` as its standard input."""
    settings = header.read_payloads(LASZIP_KEY)[0]
    command = [sys.executable, "-P", "-c", script, *map(str, [*arguments, header["point_size"], settings.hex()])]
    exit_code = subprocess.run(command, input=data, capture_output=True, check=False).returncode
    if exit_code not in (0, 1):  # 1 is a Python exception, which decoding in this process raises too.
        raise InputError(f"{header.path}: is damaged: its compressed points cannot be decoded")
