"""Read a point cloud from delimited text."""

import codecs
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import override

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.class_names import assign_class_codes, collect_class_names, format_class_names
from randla_ssl.formats.columns import (
    MAX_TEXT_CLASS_COUNT,
    add_columns_to_digest,
    find_guessed_label_column,
    has_leading_integer_column,
    infer_column_names,
    make_positional_names,
    validate_column_names,
)
from randla_ssl.formats.errors import EmptyCloudError, wrap_iterator_errors
from randla_ssl.formats.fields import (
    Dtypes,
    Fields,
    find_roles,
    normalize_field_name,
    split_fields,
    validate_field_count,
)
from randla_ssl.formats.source import CloudSource
from randla_ssl.formats.text.dialect import Dialect, strip_non_data
from randla_ssl.formats.text.label_column import collect_labels, decode_labels
from randla_ssl.formats.text.lines import Block, iterate_blocks, validate_text_prefix
from randla_ssl.formats.text.normalization import MISSING_VALUE_PATTERN
from randla_ssl.formats.text.rows import ParsedBlock, parse_block, parse_blocks
from randla_ssl.formats.text.table import detect_layout

logger = logging.getLogger(__name__)

# The layout and the column roles are detected from a prefix of this size.
PREFIX_BYTES = 1 << 18
TYPE_INFERENCE_LINES = 50


class TextSource(CloudSource):
    """A point cloud in a delimited text file.

    Numeric columns have the type float64. Text columns have the type `object`, and only text outputs keep them.

    Args:
        path: The file.
        label_field: The name of the label column, if it is not a standard one.
        columns: The column names of a file without a recognized header.

    Attributes:
        layout: The dialect and the positions of the header and the first row.
        byte_order_mark: The file's UTF-8 byte-order mark, or empty bytes. A copy starts with it too.
        preamble: The lines above the first row, with their terminators.
        newline: The line terminator for a copy.
        has_text_labels: Whether the label column is parsed as text, because it may contain class names.

    Raises:
        InputError: The file is not a text table, has no rows, or has columns whose roles are ambiguous.
    """

    def __init__(self, path: Path, label_field: str | None, columns: Sequence[str] | None = None) -> None:
        self._path = path
        with path.open("rb") as file:
            validate_text_prefix(path, file.read(PREFIX_BYTES))
            file.seek(0)
            prefix = next(iterate_blocks(file, path, PREFIX_BYTES))
        lines = prefix.decode_lines()
        self.layout = detect_layout(path, lines, has_column_names=bool(columns))
        self.byte_order_mark = codecs.BOM_UTF8 if prefix.data.startswith(codecs.BOM_UTF8) else b""
        encoded_lines = prefix.data.removeprefix(self.byte_order_mark).splitlines(keepends=True)
        self.preamble = encoded_lines[: self.layout.first_row_index]
        self.newline = b"\r\n" if encoded_lines[0].endswith(b"\r\n") else b"\n"
        self._data_offset = len(self.byte_order_mark) + sum(map(len, self.preamble))

        sample_rows = self._split_sample_rows(lines)
        column_names = self.layout.column_names
        self._user_column_names = None
        if columns and not column_names:
            column_names = validate_column_names(str(path), columns, max(map(len, sample_rows)))
            self._user_column_names = column_names
        validate_field_count(path, len(column_names or sample_rows[0]))
        dtypes = _infer_dtypes(sample_rows, self.layout.dialect, column_names, label_field)
        if not column_names:
            first_block = Block(path, self._data_offset, prefix.data[self._data_offset :])
            dtypes = self._rename_columns_by_role(dtypes, first_block, label_field)
            logger.info("%s has no header; reading its columns as %s", path, ", ".join(dtypes))
            if label_field is None:
                self.guessed_label_column = find_guessed_label_column(dtypes)
        super().__init__(path, dtypes, None, label_field)

        self._parser_dtypes = dtypes
        self._known_class_names: dict[int, str] = {}
        self.has_text_labels = "label" in self.roles and dtypes[self.roles["label"]].kind == "O"
        if self.has_text_labels:
            self.dtypes = dtypes | {self.roles["label"]: np.dtype(np.float64)}

    @property
    def class_names(self) -> dict[int, str]:
        """The class names by code, including those from `merge_class_names`. Empty if the labels have no names."""
        class_names = collect_class_names(self._assign_class_codes())
        return self._known_class_names | class_names if class_names else {}

    def iterate_parsed_blocks(self, *, keep_cells: bool = False) -> Iterator[ParsedBlock]:
        """Parse all data rows.

        Args:
            keep_cells: Whether to keep the original text of each cell.

        Yields:
            The rows of each block, in file order.

        Raises:
            EmptyCloudError: The file has no rows.
        """
        row_count = 0
        with self._path.open("rb") as file:
            file.seek(self._data_offset)
            blocks = iterate_blocks(file, self._path)
            dialect = self.layout.dialect
            for rows in parse_blocks(blocks, dialect, self._parser_dtypes, allow_missing=True, keep_cells=keep_cells):
                row_count += len(rows)
                yield rows
        if not row_count:
            raise EmptyCloudError(f"{self._path}: holds no points")
        self._count = row_count

    def decode_field(self, rows: ParsedBlock, name: str) -> np.ndarray:
        """Convert a column to an array, replacing class names with their codes.

        Args:
            rows: A block of n rows from `iterate_parsed_blocks`.
            name: The column's name.

        Returns:
            The (n,) values.
        """
        if self.has_text_labels and name == self.roles["label"]:
            return decode_labels(rows.values[name], self.layout.dialect, self._assign_class_codes)
        return rows.get_field(name)

    @override
    def compute_digest(self) -> str:
        return add_columns_to_digest(super().compute_digest(), self._user_column_names)

    @override
    def list_conversion_losses(self) -> list[str]:
        class_names = self.class_names
        return [f"the class names, which become codes: {format_class_names(class_names)}"] if class_names else []

    @override
    def _read_records(self, size: int) -> Iterator[Fields]:
        for rows in self.iterate_parsed_blocks():
            yield from split_fields({name: self.decode_field(rows, name) for name in self.dtypes}, size)

    @cached_property
    def _distinct_labels(self) -> list[str]:
        """The distinct values of a label column that is parsed as text. The first access reads the whole file."""
        if not self.has_text_labels:
            return []
        column_name = self.roles["label"]
        parsed_blocks = wrap_iterator_errors(self.name, self.iterate_parsed_blocks())
        cell_blocks = (rows.values[column_name] for rows in parsed_blocks)
        return collect_labels(f"{self.name}: '{column_name}'", cell_blocks, self.layout.dialect)

    def _assign_class_codes(self) -> dict[str, int]:
        return assign_class_codes(self._distinct_labels, self._known_class_names)

    def _split_sample_rows(self, lines: list[str]) -> list[list[str]]:
        """Return the cells of the non-empty rows among the first `TYPE_INFERENCE_LINES` data lines."""
        start = self.layout.first_row_index
        sample_lines = map(strip_non_data, lines[start : start + TYPE_INFERENCE_LINES])
        rows = [cells for cells in map(self.layout.dialect.split_line, sample_lines) if cells]
        if not rows:
            raise EmptyCloudError(f"{self._path}: holds no points")
        return rows

    def _rename_columns_by_role(self, dtypes: Dtypes, first_block: Block, label_field: str | None) -> Dtypes:
        """Replace the positional names in `dtypes` with the roles that the values in `first_block` indicate."""
        rows = parse_block(first_block, self.layout.dialect, dtypes, allow_missing=True)
        sample = {name: rows.get_field(name) for name, dtype in dtypes.items() if dtype.kind == "f"}
        if label_field is None and has_leading_integer_column(sample):
            raise InputError(
                f"{self._path}: has no header, and its first column of numbers could be x, a point number or a class. "
                "Add a header line that names the columns, or name them with --columns, such as --columns id,x,y,z"
            )
        new_names = infer_column_names(str(self._path), sample, label_field, MAX_TEXT_CLASS_COUNT)
        return {new_names.get(name, name): dtype for name, dtype in dtypes.items()}


def merge_class_names(sources: Iterable[object], known_names: Mapping[int, str] | None = None) -> dict[int, str]:
    """Give each class name the same class code in all sources whose label column contains names.

    Args:
        sources: Opened point clouds, which are updated in place. Those without class names are ignored.
        known_names: Names that already have a code, by code, such as those of a trained run.

    Returns:
        `known_names` and the sources' class names, by code.
    """
    text_sources = [source for source in sources if isinstance(source, TextSource)]
    class_names = dict(known_names or {})
    for source in text_sources:
        class_names = source._known_class_names | class_names
    labels = [label for source in text_sources for label in source._distinct_labels]
    class_names = collect_class_names(assign_class_codes(labels, class_names)) | class_names
    for source in text_sources:
        source._known_class_names = class_names
    return class_names


def _infer_dtypes(rows: list[list[str]], dialect: Dialect, column_names: list[str], label_field: str | None) -> Dtypes:
    """Choose float64 or `object` for each column of the sample `rows`. `column_names` is empty without a header."""
    names = column_names or make_positional_names(len(rows[0]))
    roles_by_name = {name: role for role, name in find_roles(names).items()}
    dtypes: Dtypes = {}
    for index, name in enumerate(names):
        role = roles_by_name.get(name)
        if label_field is not None and normalize_field_name(name) == normalize_field_name(label_field):
            role = "label"
        cells = [row[index] for row in rows if index < len(row)]
        present_cells = [cell for cell in cells if not MISSING_VALUE_PATTERN.fullmatch(cell)]
        text_cells = [cell for cell in present_cells if dialect.parse_number(cell) is None]
        if not column_names:
            # If a malformed coordinate made its column text, the next column would be read as that coordinate.
            is_all_text = len(text_cells) == len(present_cells) > 0
            is_text = not any(cells) or (is_all_text and all(cell[0].isalpha() for cell in text_cells))
        elif role in (None, "label"):
            # The values of a sparse column may start after the sample, and may be text.
            is_text = bool(text_cells) or not present_cells
        else:
            is_text = False
        dtypes[name] = np.dtype(object if is_text else np.float64)
    return dtypes
