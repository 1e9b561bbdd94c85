"""Write LAS and LAZ. A copy of a LAS file preserves every byte that the edits do not affect."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.binary import copy_bytes
from randla_ssl.formats.edits import CloudEdits
from randla_ssl.formats.fields import Dtypes
from randla_ssl.formats.las import laz
from randla_ssl.formats.las.creation import MAX_CLASS_CODE, LasBuilder
from randla_ssl.formats.las.header import (
    COMPRESSED_BIT,
    COPC_USER_ID,
    LASZIP_KEY,
    LasHeader,
    VariableLengthRecord,
    create_vlr,
)
from randla_ssl.formats.las.points import MAX_NAME_BYTES, LasPoints, PointLayout, create_descriptor, replace_descriptors
from randla_ssl.formats.las.reader import LasSource
from randla_ssl.formats.las.upgrade import convert_points, upgrade_header
from randla_ssl.formats.registry import is_copc_path
from randla_ssl.formats.source import CloudSource


def validate_class_code(source: CloudSource, output_path: Path, class_code: int) -> None:
    """Check that a LAS copy of a cloud can store a class code.

    Args:
        source: The cloud to copy. If it is a LAS file, the copy has its point format, or for COPC an upgrade.
        output_path: The file to write.
        class_code: The highest class code that will be written.

    Raises:
        InputError: If the label field cannot store `class_code`.
    """
    if not isinstance(source, LasSource) or (is_copc_path(output_path) and source.roles["label"] == "classification"):
        if class_code > MAX_CLASS_CODE:
            raise InputError(
                f"{output_path}: class code {class_code} does not fit LAS, which holds 0 to {MAX_CLASS_CODE}; "
                "write a .ply"
            )
    elif not source.layout.can_store_values(source.roles["label"], np.array([max(class_code, 0)])):
        raise InputError(
            f"{output_path}: class code {class_code} does not fit '{source.roles['label']}' in LAS point format "
            f"{source.header.point_format}, which {source.name} has. Classification holds 0 to 31 in formats 0 to 5 "
            "and 0 to 255 from format 6 on. Use smaller codes, or write a .ply"
        )


def write_las(edits: CloudEdits, file: BinaryIO, suffix: str) -> None:
    """Write an edited cloud as LAS or LAZ.

    Args:
        edits: The source and its new fields.
        file: The output file, which must be seekable.
        suffix: `.las` or `.laz`.
    """
    header, chunks = encode_records(edits)
    if any(record.key.user_id == COPC_USER_ID for record in header.vlrs):
        edits.warnings.append("not kept: the COPC index, because the name of the copy does not end in .copc.laz")
    vlrs = drop_stale_records(header.vlrs)
    header = replace(header, block=header.block.copy(), vlrs=vlrs, evlrs=drop_stale_records(header.evlrs))
    settings = laz.create_compression_settings(PointLayout(header))
    if suffix == ".laz":
        header.vlrs.append(create_vlr(LASZIP_KEY, settings))
        write_file_start(header, file)
        with laz.open_compressor(file, settings) as compressor:
            for records in chunks:
                compressor.compress_many(records.reshape(-1).data)
    else:
        write_file_start(header, file)
        file.writelines(records.reshape(-1).data for records in chunks)
    write_file_end(header, file)


def encode_records(edits: CloudEdits, *, upgrade: bool = False) -> tuple[LasHeader, Iterator[np.ndarray]]:
    """Encode an edited cloud as LAS point records.

    Args:
        edits: The source and its new fields.
        upgrade: Whether to convert a LAS source to version 1.4 and point format 6, 7 or 8, which a new file has.

    Returns:
        The header, which may be that of the source, and the (N, point size) uint8 records of each chunk.
    """
    source = edits.source
    if not isinstance(source, LasSource):
        builder = LasBuilder(edits)
        header = _add_extra_fields(builder.header, builder.extra_dtypes, source.name)
        return header, builder.iterate_records(PointLayout(header))
    if source.has_external_waveforms and not source.find_sidecar_paths():
        edits.warnings.append(f"not kept: the external waveforms, because {source.name} has no .wdp file beside it")
    header = upgrade_header(source.header, edits.warnings) if upgrade else source.header
    new_dtypes = {name: dtype for name, dtype in edits.dtypes.items() if name not in source.dtypes}
    header = _add_extra_fields(header, new_dtypes, source.name)
    return header, _iterate_edited_records(edits, PointLayout(header))


def drop_stale_records(records: list[VariableLengthRecord]) -> list[VariableLengthRecord]:
    """Return `records` without the LASzip settings and the COPC index, which describe the bytes of the source."""
    return [record for record in records if record.key != LASZIP_KEY and record.key.user_id != COPC_USER_ID]


def write_file_start(header: LasHeader, file: BinaryIO) -> None:
    """Write everything before the points, and update the fields of `header` that describe it."""
    file.write(b"".join([header.block, *(record.raw_bytes for record in header.vlrs), header.padding]))
    is_compressed = any(record.key == LASZIP_KEY for record in header.vlrs)
    header["format_byte"] = header.point_format | (COMPRESSED_BIT if is_compressed else 0)
    header["vlr_count"] = len(header.vlrs)
    header["points_start"] = file.tell()


def write_file_end(header: LasHeader, file: BinaryIO) -> None:
    """Append the EVLRs, update their offsets in `header`, and write the header block again."""
    points_end = file.seek(0, os.SEEK_END)
    if header.evlrs or header["evlr_count"]:
        header["evlr_count"] = len(header.evlrs)
        header["evlr_start"] = points_end if header.evlrs else 0
    source_waveform_start = header["waveform_start"]
    for record in header.evlrs:
        if record.raw_bytes:
            file.write(record.raw_bytes)
            continue
        if record.start == source_waveform_start:
            header["waveform_start"] = file.tell()
        copy_bytes(header.path, record.start, record.start + record.size, file)
    file.seek(0)
    file.write(header.block)


def _add_extra_fields(header: LasHeader, new_dtypes: Dtypes, source_name: str) -> LasHeader:
    """Return a header whose point records end with the fields in `new_dtypes`. `header` is not modified."""
    if not new_dtypes:
        return header
    descriptors = PointLayout(header).descriptors
    for name, dtype in new_dtypes.items():
        if len(name.encode()) > MAX_NAME_BYTES:
            raise InputError(f"{source_name}: the field name '{name}' exceeds the LAS limit of {MAX_NAME_BYTES} bytes")
        descriptors.append(create_descriptor(name, dtype))
    new_header = replace_descriptors(header, descriptors)
    new_header["point_size"] += sum(dtype.itemsize for dtype in new_dtypes.values())
    return new_header


def _iterate_edited_records(edits: CloudEdits, layout: PointLayout) -> Iterator[np.ndarray]:
    """Yield the raw records (N, point size) of a LAS source, converted to `layout` and with the edits applied."""
    source = edits.source
    offset = 0
    for points, changed_fields in edits.iterate_changed_fields(source.iterate_records(laz.PARALLEL_BATCH_SIZE)):
        assert isinstance(points, LasPoints)
        points = convert_points(points, layout)
        for name, values in changed_fields.items():
            if name in edits.extra_fields and name in source.dtypes and not layout.can_store_values(name, values):
                raise InputError(f"{source.name}: already has a field '{name}', which cannot hold the new values")
            points[name] = values
        _warn_about_no_data_code(edits, points, offset)
        offset += len(points.records)
        yield points.records


def _warn_about_no_data_code(edits: CloudEdits, points: LasPoints, offset: int) -> None:
    """Add a warning if a new class code in the chunk at `offset` equals the `no_data` value of the label field."""
    if edits.labels is None or not edits.label_field:
        return
    no_data_mask = points.compute_no_data_mask(edits.label_field)
    if no_data_mask is None:
        return
    class_code = edits.labels[offset : offset + len(no_data_mask)][no_data_mask].max(initial=-1)
    if class_code >= 0:
        edits.warnings.append(
            f"class code {class_code} is the no_data value of '{edits.label_field}', so it reads as unlabeled"
        )
