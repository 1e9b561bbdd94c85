"""The base class of benchmark scenes, and the reader of their text files."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, ClassVar, override

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.cloud import AXES, COLORS
from randla_ssl.formats.crs import Georeference
from randla_ssl.formats.errors import wrap_read_errors
from randla_ssl.formats.fields import Dtypes, Fields, count_points, is_integer_in_range
from randla_ssl.formats.source import CloudSource
from randla_ssl.formats.text.dialect import WHITESPACE_DIALECT, is_comment
from randla_ssl.formats.text.lines import Block, iterate_blocks

XYZ_DTYPES: Dtypes = dict.fromkeys(AXES, np.dtype("f8"))
RGB_DTYPES: Dtypes = dict.fromkeys(COLORS, np.dtype("u1"))


class BenchmarkScene(CloudSource):
    """A point cloud of a benchmark, stored in one or more files.

    The constructor reads no file, because a data set can have thousands of scenes.

    Args:
        display_path: Path that identifies the scene in messages.
        files: Files that the scene is read from.
        dtypes: Type of each field. It includes `label` if the scene has labels.
        output_name: Path of the scene's prediction, relative to an output directory.

    Attributes:
        class_names: Name of each evaluated class, by class code.
        submission_suffix: File suffix that selects the evaluation server's format, or None if there is no server.
        files: Absolute paths of the scene's files. Cluster workers may have a different working directory.
        output_name: Path of the scene's prediction, relative to an output directory.
    """

    class_names: ClassVar[dict[int, str]]
    submission_suffix: ClassVar[str | None] = None

    def __init__(self, display_path: Path, files: Sequence[Path], dtypes: Dtypes, output_name: str) -> None:
        super().__init__(str(display_path), dtypes, count=None, label_field=None)
        self.files = [path.absolute() for path in files]
        self.output_name = output_name
        self.georeference = Georeference(horizontal_unit=1.0)

    @property
    def has_labels(self) -> bool:
        """Whether the scene has ground-truth labels."""
        return "label" in self.roles

    @override
    def validate_projected(self) -> None:
        """Skip the check for geographic coordinates, because all supported benchmarks are in meters."""

    @override
    def compute_digest(self) -> str:
        """Hash the names and contents of the scene's files. The names are included because S3DIS labels by file name.

        Returns:
            The first 32 hexadecimal digits of a SHA-256 hash.
        """
        if self._digest is None:
            hasher = hashlib.sha256()
            for path in self.files:
                with wrap_read_errors(path), path.open("rb") as file:
                    hasher.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
            self._digest = hasher.hexdigest()[:32]
        return self._digest

    def write_submission_codes(self, codes: np.ndarray, file: BinaryIO) -> None:
        """Append class `codes` (n,) to `file` in the evaluation server's format, by default one on each line."""
        # The text formats load their parser library on import.
        from randla_ssl.formats.text.rows import write_rows

        write_rows({"label": codes}, file)

    def _join_labels(self, point_chunks: Iterator[Fields], label_chunks: Iterator[Fields]) -> Iterator[Fields]:
        """Yield the points from `files[0]` with the labels from `files[1]`. Their chunk sizes may differ."""
        points_path, labels_path = self.files
        buffered_labels = np.empty(0, self.dtypes["label"])
        point_count = 0
        for point_chunk in point_chunks:
            chunk_size = count_points(point_chunk)
            while len(buffered_labels) < chunk_size:
                label_chunk = next(label_chunks, None)
                if label_chunk is None:
                    label_count = point_count + len(buffered_labels)
                    raise InputError(
                        f"{labels_path}: has {label_count:,} labels, but {points_path.name} has more points"
                    )
                buffered_labels = np.concatenate([buffered_labels, label_chunk["label"]])
            yield {**point_chunk, "label": buffered_labels[:chunk_size]}
            buffered_labels = buffered_labels[chunk_size:]
            point_count += chunk_size
        if len(buffered_labels) or any(map(count_points, label_chunks)):
            raise InputError(f"{labels_path}: has more labels than the {point_count:,} points of {points_path.name}")


def read_text_table(path: Path, dtypes: Dtypes, preprocess: Callable[[Block], Block] | None = None) -> Iterator[Fields]:
    """Read a whitespace-delimited text file that has no header.

    Args:
        path: File to read.
        dtypes: Name and type of each column, in file order.
        preprocess: Optional function that is applied to each block of lines before it is parsed.

    Yields:
        The columns of one block of lines.

    Raises:
        InputError: If the file cannot be read or a row is invalid. The message includes the row's line number.
    """
    from randla_ssl.formats.text.rows import parse_blocks

    with wrap_read_errors(path), path.open("rb") as file:
        line_blocks = iterate_blocks(file, path)
        if preprocess:
            line_blocks = map(preprocess, line_blocks)
        for rows in parse_blocks(line_blocks, WHITESPACE_DIALECT, dict.fromkeys(dtypes, np.dtype("f8"))):
            yield {name: _cast_column(rows.get_field(name), dtype, name, rows.block) for name, dtype in dtypes.items()}


def _cast_column(values: np.ndarray, dtype: np.dtype, column_name: str, block: Block) -> np.ndarray:
    """Return `values` as `dtype`, or raise `InputError` if `dtype` is unsigned and cannot represent one of them."""
    if dtype.kind == "u":
        max_value = np.iinfo(dtype).max
        if not is_integer_in_range(values, 0, max_value):
            row_index = int(np.argmax(values != np.clip(np.rint(values), 0, max_value)))
            raise InputError(
                f"{block.path}: line {_find_line_number(block, row_index)} has {values[row_index]:g} "
                f"for {column_name}; expected an integer from 0 to {max_value}"
            )
    return values.astype(dtype, copy=False)


def _find_line_number(block: Block, row_index: int) -> int:
    """Return the file's line number for data row `row_index` of `block`. Blank lines and comments are not rows."""
    lines = (line.decode(errors="replace") for line in block.data.splitlines())
    data_line_offsets = [offset for offset, line in enumerate(lines) if line.strip() and not is_comment(line)]
    return block.find_first_line_number() + data_line_offsets[row_index]
