"""Record what each output in a directory was computed from, so that a repeated command can skip it."""

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path

from randla_ssl.filesystem import write_atomically

# The subdirectory that holds a completion marker for each output, under the output's name.
MARKER_DIRECTORY_NAME = ".randla-ssl"


def get_marker_path(output_path: Path) -> Path:
    """Return the path of the completion marker of `output_path`."""
    return output_path.parent / MARKER_DIRECTORY_NAME / output_path.name


class CompletionMarker:
    """A file that records the job, the input and the neighbors from which an output was computed.

    The first line of a pending marker is the fingerprint. In a complete one, the output's size and modification time
    follow it. A second line lists the neighbors, if there are any.

    Args:
        output_path: The output.
        fingerprint: A hash of the job and the input.
        neighbors: The file name of each neighbor, by its content hash.

    Attributes:
        neighbors: The argument.
    """

    def __init__(self, output_path: Path, fingerprint: str, neighbors: Mapping[str, str]):
        self.neighbors = neighbors
        self._output_path = output_path
        self._fingerprint = fingerprint
        self._path = get_marker_path(output_path)

    def read_previous_neighbors(self, *, accept_pending: bool) -> dict[str, str] | None:
        """Return the neighbors of the existing output, or None unless it was written for this fingerprint."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            first_line, _, neighbor_line = self._path.read_text().partition("\n")
            if first_line == self._format_complete_line() or (accept_pending and first_line == self._fingerprint):
                return json.loads(neighbor_line or "{}")
        return None

    def mark_pending(self) -> None:
        """Record that the output is about to be written."""
        self._write_lines(self._fingerprint)

    def mark_complete(self) -> None:
        """Record that the output has been written."""
        self._write_lines(self._format_complete_line())

    def _format_complete_line(self) -> str:
        status = self._output_path.stat()
        return f"{self._fingerprint} {status.st_size} {status.st_mtime_ns}"

    def _write_lines(self, first_line: str) -> None:
        with write_atomically(self._path) as temporary_path:
            temporary_path.write_text(f"{first_line}\n{json.dumps(self.neighbors)}" if self.neighbors else first_line)
