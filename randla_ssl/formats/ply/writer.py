"""Write PLY. A copy of a PLY file preserves its encoding, its header and its other elements."""

from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

from randla_ssl.formats.binary import copy_bytes
from randla_ssl.formats.conversion import Conversion, sanitize_field_name
from randla_ssl.formats.edits import CloudEdits
from randla_ssl.formats.fields import Dtypes, Fields, is_integer_in_range, pack_records
from randla_ssl.formats.ply.header import BYTE_ORDERS, TYPE_NAMES
from randla_ssl.formats.ply.reader import PlySource
from randla_ssl.formats.source import SMALL_CHUNK_SIZE


def write_ply(edits: CloudEdits, file: BinaryIO, suffix: str) -> None:
    """Write an edited cloud as PLY.

    Args:
        edits: The source and its new fields.
        file: The output file.
        suffix: Unused. All writers have the same signature.
    """
    if isinstance(edits.source, PlySource) and not edits.source.vertex_element.list_properties:
        _write_copy(edits, edits.source, file)
    else:
        _write_conversion(edits, file)


def _write_conversion(edits: CloudEdits, file: BinaryIO) -> None:
    conversion = Conversion(edits, keeps_comments=True)
    dtypes = _replace_64_bit_integers(conversion.dtypes)
    header_lines = [
        b"ply",
        b"format binary_little_endian 1.0",
        *conversion.comments.format_lines("comment"),
        f"element vertex {edits.source.count}".encode(),
        *(_format_property(name, dtype) for name, dtype in dtypes.items()),
        b"end_header",
    ]
    file.writelines(line + b"\n" for line in header_lines)
    _write_vertices(conversion, dtypes, "binary_little_endian", file, edits.warnings)


def _write_copy(edits: CloudEdits, source: PlySource, file: BinaryIO) -> None:
    header = source.header
    header_lines = list(header.lines)
    newline = header_lines[0].removeprefix(header_lines[0].rstrip(b"\r\n"))
    line_indices = {
        name: prop.line_index for name, prop in zip(source.dtypes, source.vertex_element.properties, strict=True)
    }
    changed_dtypes = _replace_64_bit_integers(edits.find_changed_dtypes())
    for name, dtype in changed_dtypes.items():
        if name in line_indices:
            header_lines[line_indices[name]] = _format_property(name, dtype) + newline
    for name, dtype in changed_dtypes.items():
        if name not in line_indices:
            header_lines[max(line_indices.values())] += _format_property(name, dtype) + newline
    file.writelines(header_lines)

    copy_bytes(header.path, header.size, source.vertex_start, file)
    chunks = edits.apply_to_chunks(source.iterate_records(SMALL_CHUNK_SIZE))
    _write_vertices(chunks, source.dtypes | changed_dtypes, header.encoding, file, edits.warnings, newline)
    copy_bytes(header.path, source.vertex_end, header.path.stat().st_size, file)


def _replace_64_bit_integers(dtypes: Dtypes) -> Dtypes:
    """Return `dtypes` with float64 in place of the 64-bit integers, which standard PLY lacks."""
    return {name: dtype if dtype.str[1:] in TYPE_NAMES else np.dtype("f8") for name, dtype in dtypes.items()}


def _format_property(name: str, dtype: np.dtype) -> bytes:
    return f"property {TYPE_NAMES[dtype.str[1:]]} {sanitize_field_name(name)}".encode()


def _write_vertices(
    chunks: Iterable[Fields], dtypes: Dtypes, encoding: str, file: BinaryIO, warnings: list[str], newline: bytes = b"\n"
) -> None:
    record_dtype = np.dtype(list(dtypes.items())).newbyteorder(BYTE_ORDERS[encoding])
    for fields in chunks:
        for name, values in fields.items():
            if values.dtype.kind != dtypes[name].kind and not is_integer_in_range(values, -(2**53), 2**53):
                warnings.append(f"'{name}' is rounded to 53 bits, because PLY has no 64-bit integers")
        if encoding == "ascii":
            from randla_ssl.formats.text.rows import write_rows

            write_rows(fields, file, newline=newline)
        else:
            file.write(pack_records(fields, record_dtype).data)
