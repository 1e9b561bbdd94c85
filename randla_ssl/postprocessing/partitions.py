"""Group records by a key on disk, so that one group at a time can be processed in memory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

READ_CHUNK_SIZE = 1_000_000


class PartitionedRecords:
    """An append-only file of records for each integer key.

    Args:
        directory: An existing directory for the files.
        name: The prefix of the files' names.
        dtype: The structured dtype of a record.

    Attributes:
        keys: The keys that have records.
    """

    def __init__(self, directory: Path, name: str, dtype: np.dtype) -> None:
        self._prefix = directory / name
        self._dtype = dtype
        self.keys: set[int] = set()

    def append_records(self, keys: np.ndarray, records: np.ndarray) -> None:
        """Append each of `records` (n,) to the partition of its key in `keys` (n,)."""
        order = np.argsort(keys, kind="stable")
        unique_keys, starts = np.unique(keys[order], return_index=True)
        partitions = np.split(records.take(order), starts)[1:]
        for key, partition in zip(unique_keys.tolist(), partitions, strict=True):
            self.keys.add(key)
            with self._get_path(key).open("ab") as file:
                file.write(partition.data)

    def iterate_records(self, key: int) -> Iterator[np.ndarray]:
        """Yield the records of a partition in chunks of at most `READ_CHUNK_SIZE`."""
        if key in self.keys:
            with self._get_path(key).open("rb") as file:
                while len(records := np.fromfile(file, self._dtype, READ_CHUNK_SIZE)):
                    yield records

    def read_records(self, key: int) -> np.ndarray:
        """Return all records (n,) of a partition."""
        return np.fromfile(self._get_path(key), self._dtype) if key in self.keys else np.empty(0, self._dtype)

    def _get_path(self, key: int) -> Path:
        return Path(f"{self._prefix}.{key}")
