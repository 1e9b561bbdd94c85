"""A temporary copy of a LAZ file's decoded records, which later passes read many times faster than the file."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np


class RecordCache:
    """Holds the records of the first pass that reaches the end of its file.

    Args:
        path: The file to create, in a temporary directory.

    Attributes:
        path: That file.
    """

    def __init__(self, path: Path):
        self.path = path

    @property
    def is_complete(self) -> bool:
        """Whether `path` holds every record."""
        return self.path.exists()

    def store_batches(self, batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield each of `batches` (n, point size), after storing it. A full disk only leaves the cache incomplete."""
        batches = iter(batches)
        with tempfile.NamedTemporaryFile(dir=self.path.parent, buffering=0, delete_on_close=False) as file:
            for records in batches:
                byte_count = 0
                with contextlib.suppress(OSError):
                    byte_count = file.write(records.data)
                yield records
                if byte_count < records.size:
                    break
            else:
                file.close()
                Path(file.name).replace(self.path)
        yield from batches
