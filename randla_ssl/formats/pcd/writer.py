"""Write PCD. A copy of a PCD file preserves its encoding, its grid and its viewpoint."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import BinaryIO

import lzf
import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.cloud import COLORS
from randla_ssl.formats.conversion import Conversion, sanitize_field_name
from randla_ssl.formats.edits import CloudEdits
from randla_ssl.formats.errors import wrap_iterator_errors
from randla_ssl.formats.fields import Fields, pack_records
from randla_ssl.formats.pcd.header import PcdField, PcdHeader
from randla_ssl.formats.pcd.reader import LZF_SIZES, PcdSource
from randla_ssl.formats.source import SMALL_CHUNK_SIZE

MAX_LZF_INPUT_BYTES = 2**31 - 1


def write_pcd(edits: CloudEdits, file: BinaryIO, suffix: str) -> None:
    """Write an edited cloud as PCD.

    Args:
        edits: The source and its new fields.
        file: The output file.
        suffix: Unused. All writers have the same signature.
    """
    source = edits.source
    header, chunks = _prepare_copy(edits, source) if isinstance(source, PcdSource) else _prepare_conversion(edits)
    column_dtypes = header.get_column_dtypes()
    record_dtype = np.dtype(list(column_dtypes.items()))
    if header.encoding == "binary_compressed" and source.count * record_dtype.itemsize > MAX_LZF_INPUT_BYTES:
        header = replace(header, encoding="binary")
        edits.warnings.append("not kept: the compression, which PCD supports only below 2 GiB")
    file.write(bytes(header))
    # The chunks have the column order of the header, but the header may have sanitized the names.
    chunks = (dict(zip(column_dtypes, fields.values(), strict=True)) for fields in chunks)
    if header.encoding == "ascii":
        from randla_ssl.formats.text.rows import write_rows

        for fields in chunks:
            write_rows(fields, file)
    elif header.encoding == "binary":
        file.writelines(pack_records(fields, record_dtype).data for fields in chunks)
    else:
        _write_compressed(header, list(chunks), file)


def _write_compressed(header: PcdHeader, chunks: list[Fields], file: BinaryIO) -> None:
    """Write one LZF block in which each field is contiguous."""
    data = b"".join(
        np.column_stack([fields[name] for name in names]).astype(field.dtype, copy=False).data
        for field, names in header.list_field_columns()
        for fields in chunks
    )
    # LZF expands incompressible data slightly.
    max_compressed_size = len(data) + len(data) // 16 + 64
    compressed_data = lzf.compress(data, max_compressed_size)
    file.writelines([LZF_SIZES.pack(len(compressed_data), len(data)), compressed_data])


def _prepare_copy(edits: CloudEdits, source: PcdSource) -> tuple[PcdHeader, Iterable[Fields]]:
    """Return the header and the chunks for a copy of a PCD file."""
    for name in edits.dtypes:
        if name in source.dtypes and name not in source.stored_dtypes:
            raise InputError(f"{source.name}: '{name}' is part of its packed color, and cannot be replaced")
    # In ASCII, a packed color is written as an integer, because an opaque color can have the bits of a NaN.
    is_ascii = source.header.encoding == "ascii"
    integer_color_names = [name for name in source.stored_dtypes if is_ascii and source.is_packed_color(name)]
    changed_dtypes = edits.find_changed_dtypes() | dict.fromkeys(integer_color_names, np.dtype(np.uint32))
    header_fields = [
        replace(field, dtype=np.result_type(*(changed_dtypes.get(name, field.dtype) for name in names)))
        for field, names in source.header.list_field_columns()
    ]
    for name, dtype in changed_dtypes.items():
        if name not in source.stored_dtypes:
            header_fields.append(PcdField(sanitize_field_name(name), dtype))
    stored_chunks = wrap_iterator_errors(source.name, source.read_stored_records(SMALL_CHUNK_SIZE))
    chunks = (
        {**fields, **{name: fields[name].view(np.uint32) for name in integer_color_names}}
        for fields in edits.apply_to_chunks(stored_chunks)
    )
    return replace(source.header, fields=header_fields), chunks


def _prepare_conversion(edits: CloudEdits) -> tuple[PcdHeader, Iterable[Fields]]:
    """Return the header and the chunks for a cloud in another format."""
    conversion = Conversion(edits, keeps_comments=True)
    dtypes = conversion.dtypes
    chunks: Iterable[Fields] = conversion
    if all(dtypes.get(color) == np.uint8 for color in COLORS) and "rgb" not in dtypes:
        dtypes = {name: dtype for name, dtype in dtypes.items() if name not in COLORS} | {"rgb": np.dtype(np.float32)}
        chunks = _pack_colors(conversion)
    header = PcdHeader([PcdField(name, dtype) for name, dtype in dtypes.items()], width=edits.source.count)
    return replace(header, comments=(*header.comments, *conversion.comments.format_lines("#"))), chunks


def _pack_colors(chunks: Iterable[Fields]) -> Iterator[Fields]:
    """Replace the color channels with the float32 field `rgb`, the only form of color that PCL supports."""
    for fields in chunks:
        red, green, blue = (fields[color].astype(np.uint32) for color in COLORS)
        other_fields = {name: values for name, values in fields.items() if name not in COLORS}
        yield other_fields | {"rgb": (red << 16 | green << 8 | blue).view(np.float32)}
