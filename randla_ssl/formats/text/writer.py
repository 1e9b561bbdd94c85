"""Write a point cloud as delimited text."""

from typing import BinaryIO

import numpy as np
import polars as pl

from randla_ssl.formats.columns import UNAMBIGUOUS_LAYOUTS
from randla_ssl.formats.conversion import Conversion, sanitize_field_name
from randla_ssl.formats.edits import CloudEdits
from randla_ssl.formats.errors import wrap_iterator_errors
from randla_ssl.formats.fields import rename_label_field
from randla_ssl.formats.text.dialect import Dialect
from randla_ssl.formats.text.label_column import encode_labels
from randla_ssl.formats.text.reader import TextSource
from randla_ssl.formats.text.rows import write_rows

DELIMITERS_BY_SUFFIX = {".csv": ",", ".tsv": "\t"}


def write_text(edits: CloudEdits, file: BinaryIO, suffix: str) -> None:
    """Write a text table.

    A copy of a text file with the same suffix keeps its titles, its dialect and the formatting of its numbers.

    Args:
        edits: The source, and the labels and fields to change or add.
        file: The output file.
        suffix: The output's lowercase suffix, which selects the delimiter of a new table.
    """
    source = edits.source
    if isinstance(source, TextSource) and source.path and source.path.suffix.lower() == suffix:
        _write_copy(edits, source, file)
        return
    conversion = Conversion(edits)
    dialect = Dialect(DELIMITERS_BY_SUFFIX.get(suffix, " "))
    file.write(_format_header(list(conversion.dtypes), dialect) + b"\n")
    for fields in conversion:
        write_rows(fields, file, dialect)


def _format_header(column_names: list[str], dialect: Dialect) -> bytes:
    """Format a header line. It is a comment in a whitespace-delimited file, whose readers expect only numbers."""
    line = dialect.delimiter.join(map(sanitize_field_name, column_names))
    if dialect.is_whitespace_delimited:
        line = f"# {line}"
    return line.encode()


def _build_preamble(source: TextSource, column_names: list[str], added_names: list[str]) -> list[bytes]:
    """Return the source's lines above its first row, with `added_names` appended to the header."""
    preamble = list(source.preamble)
    if not added_names:
        return preamble
    dialect = source.layout.dialect
    header_index = source.layout.header_index
    if header_index is not None:
        header = preamble[header_index].rstrip(b"\r\n " + dialect.delimiter.encode())
        added_text = "".join(dialect.delimiter + sanitize_field_name(name) for name in added_names)
        preamble[header_index] = header + added_text.encode() + source.newline
        return preamble
    all_names = [*column_names, *added_names]
    # Without a header, a title with as many cells as the new rows would be rejected as an unrecognized header.
    has_ambiguous_title = any(len(dialect.split_line(line.decode().strip())) == len(all_names) for line in preamble)
    if has_ambiguous_title or added_names != ["label"] or tuple(column_names) not in UNAMBIGUOUS_LAYOUTS:
        preamble.append(_format_header(all_names, dialect) + source.newline)
    return preamble


def _write_copy(edits: CloudEdits, source: TextSource, file: BinaryIO) -> None:
    """Copy the source's cells unchanged, except for the columns that `edits` changes or adds."""
    preserved_column = None if edits.labels is None else source.guessed_label_column
    column_names = list(rename_label_field(source.dtypes, preserved_column))
    added_names = [name for name in edits.dtypes if name not in column_names]
    file.write(source.byte_order_mark)
    file.writelines(_build_preamble(source, column_names, added_names))

    class_names = source.class_names
    # `edits` needs the original labels. If there are none, it needs any one field, for the row count.
    decoded_name = source.roles.get("label", source.roles["x"])
    offset = 0
    for rows in wrap_iterator_errors(source.name, source.iterate_parsed_blocks(keep_cells=True)):
        columns: dict[str, np.ndarray | pl.Series] = {**rename_label_field(rows.cells, preserved_column)}
        changed_fields = edits.compute_changed_fields({decoded_name: source.decode_field(rows, decoded_name)}, offset)
        columns |= {name: values for name, values in changed_fields.items() if name != preserved_column}
        may_need_quotes = rows.has_quotes
        if source.has_text_labels and edits.labels is not None:
            class_codes = edits.labels[offset : offset + len(rows)]
            columns[decoded_name] = encode_labels(class_codes, rows.cells[decoded_name], class_names)
            may_need_quotes = may_need_quotes or bool(class_names)
        write_rows(columns, file, source.layout.dialect, source.newline, may_need_quotes=may_need_quotes)
        offset += len(rows)
