"""Read PTS and PTX, the text formats of terrestrial scanners. A file contains any number of consecutive scans."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, override

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.cloud import AXES, COLORS
from randla_ssl.formats.columns import (
    MAX_SAMPLE_ROWS,
    MAX_TEXT_CLASS_COUNT,
    NORMALS,
    add_columns_to_digest,
    find_guessed_label_column,
    infer_column_names,
    make_positional_names,
    validate_column_names,
)
from randla_ssl.formats.errors import EmptyCloudError, make_wrong_format_error
from randla_ssl.formats.fields import Fields, validate_field_count
from randla_ssl.formats.source import CloudSource
from randla_ssl.formats.text.lines import Block, iterate_header_lines, validate_text_prefix
from randla_ssl.formats.text.reader import TextSource
from randla_ssl.formats.text.rows import read_rows
from randla_ssl.formats.text.surplus_rows import validate_no_surplus_rows

# Leica's layouts, by column count. The roles in any other layout are inferred from the values.
STANDARD_LAYOUTS = {
    4: (*AXES, "intensity"),
    7: (*AXES, "intensity", *COLORS),
    10: (*AXES, "intensity", *COLORS, *NORMALS),
}
LOOKAHEAD_BYTES = 4096
# The value count of each line of a PTX pose: the scanner's position, its three axes, and a 4 × 4 matrix.
POSE_LINE_WIDTHS = [3, 3, 3, 3, 4, 4, 4, 4]


class ScanHeader(NamedTuple):
    """The header of one scan.

    Attributes:
        point_count: The number of rows below the header.
        pose: The (4, 4) matrix that maps row vectors from the scanner's frame to the common frame, or None.
    """

    point_count: int
    pose: np.ndarray | None


class PtsSource(CloudSource):
    """A PTS file, in which each scan is a line with its point count, followed by one line per point.

    Args:
        path: The file.
        label_field: The name of the label column, such as `column_5`.
        columns: The column names, if the layout is not a standard one.

    Attributes:
        format_name: The name of the format in error messages.

    Raises:
        InputError: The file has another format, has no points, or has columns whose roles are ambiguous.
    """

    format_name = "PTS"

    def __init__(self, path: Path, label_field: str | None, columns: Sequence[str] | None = None) -> None:
        self._path = path
        self._user_column_names = columns
        with path.open("rb") as file:
            validate_text_prefix(path, file.read(LOOKAHEAD_BYTES), f"a {self.format_name} file")
            file.seek(0)
            first_scan = next((scan for scan in self._iterate_scan_headers(file) if scan.point_count), None)
            if first_scan is None:
                raise EmptyCloudError(f"{path}: holds no points")
            column_names = self._read_column_names(file, first_scan.point_count, label_field)
        if label_field is None and not columns:
            self.guessed_label_column = find_guessed_label_column(column_names)
        super().__init__(path, dict.fromkeys(column_names, np.dtype(np.float64)), None, label_field)

    @override
    def compute_digest(self) -> str:
        return add_columns_to_digest(super().compute_digest(), self._user_column_names)

    @override
    def _read_records(self, size: int) -> Iterator[Fields]:
        with self._path.open("rb") as file:
            for scan in self._iterate_scan_headers(file):
                for fields in read_rows(file, self._path, self.dtypes, scan.point_count, size):
                    yield fields if scan.pose is None else _apply_pose(fields, scan.pose)

    def _read_column_names(self, file: BinaryIO, point_count: int, label_field: str | None) -> Iterable[str]:
        """Name the columns from the rows of the scan at the current position of `file`."""
        first_row_offset = file.tell()
        column_count = len(next(self._iterate_tokenized_lines(file)))
        if self._user_column_names:
            return validate_column_names(str(self._path), self._user_column_names, column_count)
        if column_count in STANDARD_LAYOUTS:
            return STANDARD_LAYOUTS[column_count]
        validate_field_count(self._path, column_count)
        file.seek(first_row_offset)
        dtypes = dict.fromkeys(make_positional_names(column_count), np.dtype(np.float64))
        sample = next(read_rows(file, self._path, dtypes, point_count, MAX_SAMPLE_ROWS))
        return infer_column_names(str(self._path), sample, label_field, MAX_TEXT_CLASS_COUNT).values()

    def _iterate_tokenized_lines(self, file: BinaryIO) -> Iterator[list[str]]:
        """Yield the whitespace-separated tokens of each non-blank line."""
        for encoded_line in iterate_header_lines(file, self._path):
            line_offset = file.tell() - len(encoded_line)
            for line in Block(self._path, line_offset, encoded_line).decode_lines():
                if line.strip():
                    yield line.split()

    def _read_count(self, file: BinaryIO) -> int:
        """Read a line that consists of one unsigned integer."""
        is_first_line = file.tell() == 0
        tokens = next(self._iterate_tokenized_lines(file))
        if len(tokens) == 1 and tokens[0].isdecimal():
            return int(tokens[0])
        if is_first_line:
            raise make_wrong_format_error(self._path, f"a {self.format_name} file")
        raise InputError(
            f"{self._path}: has '{' '.join(tokens)[:60]}' where a scan's size should be; is a count too low?"
        )

    def _read_scan_header(self, file: BinaryIO) -> ScanHeader:
        return ScanHeader(self._read_count(file), pose=None)

    def _iterate_scan_headers(self, file: BinaryIO) -> Iterator[ScanHeader]:
        """Yield the header of each scan. The caller must read the scan's rows before it requests the next header."""
        while not _is_at_end(file):
            scan = self._read_scan_header(file)
            yield scan
            validate_no_surplus_rows(self._path, file.tell(), scan.point_count, "points for a scan")


class PtxSource(PtsSource):
    """A PTX file, in which each scan is its grid size and its pose, followed by points in the scanner's frame."""

    format_name = "PTX"

    @override
    def list_conversion_losses(self) -> list[str]:
        return ["the scans' grids and poses; the points are in their common frame"]

    @override
    def _read_scan_header(self, file: BinaryIO) -> ScanHeader:
        grid_width = self._read_count(file)
        grid_height = self._read_count(file)
        pose_lines = list(itertools.islice(self._iterate_tokenized_lines(file), len(POSE_LINE_WIDTHS)))
        if [len(tokens) for tokens in pose_lines] != POSE_LINE_WIDTHS:
            raise InputError(f"{self._path}: is damaged: a scan's header lacks its position, axes or 4 × 4 matrix")
        # The position and the axes are redundant with the matrix.
        return ScanHeader(grid_width * grid_height, pose=np.array(pose_lines[-4:], np.float64))


def open_pts(path: Path, label_field: str | None, columns: Sequence[str] | None = None) -> CloudSource:
    """Open a `.pts` file. Some data sets use this suffix for plain tables, without a point count or with commas.

    Args:
        path: The file.
        label_field: The name of the label column, if it is not a standard one.
        columns: The column names of a file without a recognized header.

    Returns:
        A `PtsSource` if the file has Leica's format, and otherwise a `TextSource`.
    """
    with path.open("rb") as file:
        lines = file.read(LOOKAHEAD_BYTES).splitlines()
    first_line, second_line, *_ = [*lines, b"", b""]
    if len(first_line.split()) <= 1 and not re.search(rb"[,;]", second_line):
        return PtsSource(path, label_field, columns)
    return TextSource(path, label_field, columns)


def _is_at_end(file: BinaryIO) -> bool:
    """Check whether only whitespace remains in `file`, without changing its position."""
    offset = file.tell()
    is_at_end = not file.read(LOOKAHEAD_BYTES).strip() and not file.read(1)
    file.seek(offset)
    return is_at_end


def _apply_pose(fields: Fields, pose: np.ndarray) -> Fields:
    """Transform the coordinates to the common frame. A ray without a return, stored as 0 0 0, becomes NaN."""
    local_xyz = np.stack([fields[axis] for axis in AXES])  # (3, n)
    world_xyz = pose[:3, :3].T @ local_xyz
    world_xyz += pose[3, :3, None]
    candidate_indices = np.flatnonzero(local_xyz[0] == 0)
    no_return_indices = candidate_indices[~local_xyz[:, candidate_indices].any(axis=0)]
    world_xyz[:, no_return_indices] = np.nan
    return {**fields, **dict(zip(AXES, world_xyz, strict=True))}
