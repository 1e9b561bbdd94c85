"""Parse and format rows of delimited numbers with Polars."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from randla_ssl.errors import InputError
from randla_ssl.formats.errors import make_truncation_error
from randla_ssl.formats.fields import Dtypes, Fields, is_integer_in_range, split_fields
from randla_ssl.formats.text.dialect import WHITESPACE_DIALECT, Dialect
from randla_ssl.formats.text.lines import Block, iterate_counted_blocks
from randla_ssl.formats.text.normalization import has_valid_quoting, normalize_rows, normalize_separators

# Other integer types are parsed as floats, because some programs write "255.0" for a byte.
POLARS_TYPES = {"O": pl.String, "f4": pl.Float32, "i8": pl.Int64, "u8": pl.UInt64}
TYPE_INFERENCE_BYTES = 4096
# Polars leaves cores idle at the start and the end of a block, so this many blocks are parsed concurrently.
PREFETCH_BLOCK_COUNT = 2
WRITE_BATCH_ROWS = 16_384
MAX_EXACT_FLOAT32_INTEGER = 2**24

type ColumnTypes = list[type[pl.DataType]]


@dataclass(frozen=True)
class ParsedBlock:
    """The n rows of a block, by column.

    Attributes:
        block: The unparsed lines.
        dtypes: The declared type of each column.
        cells: The original text of each column if `keep_cells` was set. Otherwise, it may equal `values`.
        values: The parsed values of each column.
        has_quotes: Whether the block contains a quotation mark. If not, no cell needs quotes when it is written.
    """

    block: Block
    dtypes: Dtypes
    cells: dict[str, pl.Series]
    values: dict[str, pl.Series]
    has_quotes: bool

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))

    def get_field(self, name: str) -> np.ndarray:
        """Convert a column to its declared type.

        Args:
            name: The column's name.

        Returns:
            The (n,) values.

        Raises:
            InputError: The declared type is an integer type that cannot represent a value.
        """
        values = self.values[name].to_numpy()
        dtype = self.dtypes[name]
        if dtype.kind in "iu" and not is_integer_in_range(values, np.iinfo(dtype).min, np.iinfo(dtype).max):
            raise InputError(f"{self.block.path}: '{name}' holds values that do not fit its declared type, {dtype}")
        return values.astype(dtype, copy=False)


def parse_block(
    block: Block, dialect: Dialect, dtypes: Dtypes, *, allow_missing: bool = False, keep_cells: bool = False
) -> ParsedBlock:
    """Parse the rows of one block. Empty lines and comments are skipped.

    Args:
        block: The lines.
        dialect: The table's dialect.
        dtypes: The name and type of each column. The type `object` denotes text.
        allow_missing: Whether a missing value is parsed as NaN. Otherwise, it is an error.
        keep_cells: Whether to keep the original text of each cell.

    Returns:
        The parsed rows.

    Raises:
        InputError: A row is invalid. The message names its line.
    """
    column_types = [POLARS_TYPES.get(dtype.str[1:], pl.Float64) for dtype in dtypes.values()]
    for data, candidate_types in _iterate_fast_path_inputs(block.data, dialect, column_types):
        if not has_valid_quoting(data, dialect):
            continue
        with contextlib.suppress(pl.exceptions.PolarsError):
            cells, values = _parse_with_polars(data, dialect, candidate_types, keep_cells=keep_cells)
            if _has_complete_rows(values, data, dialect, allow_missing=allow_missing):
                break
    else:
        data = normalize_rows(block, dialect, dtypes, allow_missing=allow_missing)
        cells, values = _parse_with_polars(data, dialect, column_types, keep_cells=keep_cells)
    return ParsedBlock(
        block=block,
        dtypes=dtypes,
        cells=dict(zip(dtypes, cells, strict=True)),
        values=dict(zip(dtypes, values, strict=True)),
        has_quotes=b'"' in data,
    )


def parse_blocks(
    blocks: Iterable[Block], dialect: Dialect, dtypes: Dtypes, *, allow_missing: bool = False, keep_cells: bool = False
) -> Iterator[ParsedBlock]:
    """Parse blocks on background threads, ahead of the consumer.

    Args:
        blocks: The blocks.
        dialect: As for `parse_block`.
        dtypes: As for `parse_block`.
        allow_missing: As for `parse_block`.
        keep_cells: As for `parse_block`.

    Yields:
        The parsed rows of each block, in order.
    """
    futures: deque[Future[ParsedBlock]] = deque()
    with ThreadPoolExecutor(PREFETCH_BLOCK_COUNT) as executor:
        for block in blocks:
            futures.append(
                executor.submit(parse_block, block, dialect, dtypes, allow_missing=allow_missing, keep_cells=keep_cells)
            )
            if len(futures) > PREFETCH_BLOCK_COUNT:
                yield futures.popleft().result()
        for future in futures:
            yield future.result()


def read_rows(
    file: BinaryIO,
    path: Path,
    dtypes: Dtypes,
    row_count: int,
    chunk_size: int,
    preprocess: Callable[[Block], Block] | None = None,
) -> Iterator[Fields]:
    """Read a given number of whitespace-delimited rows.

    Args:
        file: The open file, positioned at the first row.
        path: Its path.
        dtypes: The name and type of each column.
        row_count: The number of rows to read.
        chunk_size: The maximum number of rows in a chunk.
        preprocess: A function that is applied to each block before it is parsed.

    Yields:
        The fields of each chunk.

    Raises:
        InputError: A row is invalid, or the file has fewer than `row_count` rows.
    """
    blocks = iterate_counted_blocks(file, path, row_count)
    if preprocess is not None:
        blocks = map(preprocess, blocks)
    parsed_count = 0
    for rows in parse_blocks(blocks, WHITESPACE_DIALECT, dtypes):
        parsed_count += len(rows)
        yield from split_fields({name: rows.get_field(name) for name in dtypes}, chunk_size)
    if parsed_count != row_count:
        raise make_truncation_error(path, row_count, parsed_count)


def write_rows(
    fields: Mapping[str, np.ndarray | pl.Series],
    file: BinaryIO,
    dialect: Dialect = WHITESPACE_DIALECT,
    newline: bytes = b"\n",
    *,
    may_need_quotes: bool = False,
) -> None:
    """Write rows without a header.

    Args:
        fields: The (n,) values of each column. A Polars series is written unchanged. A number is written with the
            fewest digits that parse back to the same value.
        file: The output file.
        dialect: The separators.
        newline: The line terminator.
        may_need_quotes: Whether to search for cells that need quotes, which is slow.
    """
    table = pl.DataFrame({str(index): _convert_to_series(values) for index, values in enumerate(fields.values())})
    numbers_contain_delimiter = dialect.delimiter == dialect.decimal_separator
    table.write_csv(
        file,
        include_header=False,
        separator=dialect.delimiter,
        decimal_comma=dialect.decimal_separator == ",",
        line_terminator=newline.decode(),
        quote_style="necessary" if may_need_quotes or numbers_contain_delimiter else "never",
        batch_size=WRITE_BATCH_ROWS,
    )


def _iterate_fast_path_inputs(
    data: bytes, dialect: Dialect, column_types: ColumnTypes
) -> Iterator[tuple[bytes, ColumnTypes]]:
    """Yield the inputs to try with Polars before the line-by-line `normalize_rows`, fastest first."""
    # Polars would include a CR without an LF in a text cell.
    if pl.String not in column_types or data.count(b"\r") == data.count(b"\r\n"):
        yield data, _infer_integer_types(data, dialect, column_types)
    yield normalize_separators(data, dialect), column_types


def _infer_integer_types(data: bytes, dialect: Dialect, column_types: ColumnTypes) -> ColumnTypes:
    """Replace Float64 with Int32, which parses faster, for each column whose first rows are unsigned integers."""
    complete_lines = data[:TYPE_INFERENCE_BYTES].splitlines()[:-1]
    rows = [line.split(dialect.delimiter.encode()) for line in complete_lines]
    columns = zip(*rows, strict=False)
    integer_indices = {index for index, cells in enumerate(columns) if all(map(bytes.isdigit, cells))}
    return [
        pl.Int32 if index in integer_indices and column_type == pl.Float64 else column_type
        for index, column_type in enumerate(column_types)
    ]


def _parse_with_polars(
    data: bytes, dialect: Dialect, column_types: ColumnTypes, *, keep_cells: bool
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the cells and the parsed values of the non-empty rows."""
    # Polars' `decimal_comma` option also accepts periods, so it would parse the German integer 1.234 as a fraction.
    read_as_text = keep_cells or dialect.decimal_separator != "."
    # Columns are named by index, because Polars interprets some names as regular expressions.
    schema = {str(index): column_type for index, column_type in enumerate(column_types)}
    # A header prevents Polars from interpreting the first bytes as a compression signature, but requires a copy.
    needs_header = not data[:2].lstrip(b"-")[:1].isdigit()
    header = dialect.delimiter.join(schema).encode()
    cells = pl.read_csv(
        b"\n".join([header, data]) if needs_header else data,
        has_header=needs_header,
        schema=dict.fromkeys(schema, pl.String) if read_as_text else schema,
        separator=dialect.delimiter,
    )
    if cells["0"].has_nulls():
        cells = cells.filter(pl.any_horizontal(pl.all().is_not_null()))
    if not read_as_text:
        return cells, cells
    numeric_columns = pl.col([name for name, column_type in schema.items() if column_type != pl.String])
    if not dialect.is_whitespace_delimited and b" " in data:
        numeric_columns = numeric_columns.str.strip_chars(" ")
    if dialect.decimal_separator == ",":
        # Swapping the two characters makes the cast fail on a cell with a period.
        numeric_columns = numeric_columns.str.replace_many([".", ","], [",", "."])
    return cells, cells.with_columns(numeric_columns).cast(pl.Schema(schema))


def _has_complete_rows(table: pl.DataFrame, data: bytes, dialect: Dialect, *, allow_missing: bool) -> bool:
    """Check that no row is truncated. Polars returns null both for an empty cell and for an absent one."""
    if not any(column.has_nulls() for column in table):
        return True
    first_numeric_column = next(column for column in table if column.dtype != pl.String)
    if not allow_missing or dialect.is_whitespace_delimited or b'"' in data or first_numeric_column.has_nulls():
        return False
    return data.count(dialect.delimiter.encode()) == table.height * (table.width - 1)


def _convert_to_series(values: np.ndarray | pl.Series) -> pl.Series:
    """Convert a column for writing. Floats that are all integral become integers, so class 2 is not written as 2.0."""
    if isinstance(values, pl.Series):
        return values
    series = pl.Series(values.astype(values.dtype.newbyteorder("="), copy=False))
    if values.dtype.kind != "f":
        return series
    if not is_integer_in_range(values[~np.isnan(values)], -MAX_EXACT_FLOAT32_INTEGER, MAX_EXACT_FLOAT32_INTEGER):
        return series
    integers = series.cast(pl.Int32, strict=False)
    return integers.cast(pl.String).fill_null("NaN") if integers.has_nulls() else integers
