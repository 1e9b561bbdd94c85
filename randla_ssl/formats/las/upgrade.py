"""Convert any LAS header and point records to LAS 1.4 with point format 6, 7 or 8, which COPC requires."""

from dataclasses import replace

import laspy
import numpy as np

from randla_ssl.formats.fields import DISPLACED_FIELD_PREFIX
from randla_ssl.formats.las.geotiff_conversion import convert_geotiff_keys
from randla_ssl.formats.las.header import (
    EXTERNAL_WAVEFORM_BIT,
    GEOTIFF_KEYS,
    HEADER_SIZES,
    INTERNAL_WAVEFORM_BIT,
    MIN_HEADER_SIZE,
    TIME_OFFSET_BIT,
    WKT_BIT,
    WKT_KEY,
    LasHeader,
    create_vlr,
)
from randla_ssl.formats.las.points import (
    MAX_NAME_BYTES,
    LasPoints,
    PointLayout,
    create_descriptor,
    replace_descriptors,
)

# The new point format, by the ID of the old one.
UPGRADED_POINT_FORMATS = (6, 6, 7, 7, 6, 7, 6, 7, 8, 6, 8)
# The formats 4, 5, 9 and 10 end with these fields.
WAVE_PACKET_DIMENSIONS = laspy.PointFormat(4).dimensions[len(laspy.PointFormat(1).dimensions) :]
DEGREES_PER_SCAN_ANGLE_UNIT = 0.006
DESCRIPTOR_NAME_SLICE = slice(4, 4 + MAX_NAME_BYTES)


def upgrade_header(header: LasHeader, warnings: list[str]) -> LasHeader:
    """Build the header of the upgraded file. Wave packets become extra fields, and GeoTIFF keys become WKT.

    Args:
        header: The header of the source, which is not modified.
        warnings: Receives a description of each change that is not lossless.

    Returns:
        A header whose counts and offsets the writer must set.
    """
    layout = PointLayout(header)
    point_format = laspy.PointFormat(UPGRADED_POINT_FORMATS[header.point_format])
    new_header = replace(header, block=header.block[:MIN_HEADER_SIZE].ljust(HEADER_SIZES[4], b"\0"))
    new_header["minor_version"] = 4
    new_header["header_size"] = HEADER_SIZES[4]
    new_header["format_byte"] = point_format.id
    new_header["legacy_point_count"] = 0
    new_header["legacy_return_counts"] = [0] * 5
    new_header["global_encoding"] &= ~(INTERNAL_WAVEFORM_BIT | EXTERNAL_WAVEFORM_BIT | TIME_OFFSET_BIT)
    new_header["global_encoding"] |= WKT_BIT
    new_header["point_size"] += point_format.size - layout.point_format.size
    if header["minor_version"] > 4 and header["global_encoding"] & TIME_OFFSET_BIT:
        warnings.append("not kept: the offset of the GPS times, which LAS 1.4 cannot hold")

    descriptors = [_rename_descriptor(descriptor, point_format, warnings) for descriptor in layout.descriptors]
    if layout.point_format.has_waveform_packet:
        descriptors += [create_descriptor(dimension.name, dimension.dtype) for dimension in WAVE_PACKET_DIMENSIONS]
        new_header["point_size"] += sum(dimension.num_bytes for dimension in WAVE_PACKET_DIMENSIONS)
        warnings.append("COPC has no waveforms, so the wave packet fields are now extra fields")
    if descriptors:
        new_header = replace_descriptors(new_header, descriptors)
    return _replace_geotiff_keys(new_header, warnings)


def convert_points(points: LasPoints, layout: PointLayout) -> LasPoints:
    """Copy points to records that have the same or the upgraded point format, and perhaps further extra fields.

    Args:
        points: N points.
        layout: The new layout. Its extra bytes start with those of `points`.

    Returns:
        N points whose new fields are zero. If nothing changes, this is `points` itself.
    """
    old_layout = points.layout
    added_byte_count = layout.point_size - old_layout.point_size
    if layout.point_format.id == old_layout.point_format.id:
        if not added_byte_count:
            return points
        return LasPoints(np.pad(points.records, ((0, 0), (0, added_byte_count))), layout)
    new_points = LasPoints(np.zeros((len(points.records), layout.point_size), np.uint8), layout)
    for axis in "xyz":
        encoding = layout.encodings[axis]
        encoding.get_view(new_points.records)[:] = encoding.get_view(points.records)
    extra_bytes = points.records[:, old_layout.point_format.size :]
    new_points.records[:, layout.point_format.size :][:, : extra_bytes.shape[1]] = extra_bytes
    for name in old_layout.standard_dimensions:
        if name == "scan_angle_rank":
            new_points["scan_angle"] = np.rint(points[name] / DEGREES_PER_SCAN_ANGLE_UNIT)
        else:
            new_points[name] = points[name]
    return new_points


def _rename_descriptor(descriptor: bytes, point_format: laspy.PointFormat, warnings: list[str]) -> bytes:
    """Add a prefix to the name of an extra field if `point_format` has a standard dimension of that name."""
    name = descriptor[DESCRIPTOR_NAME_SLICE].partition(b"\0")[0].decode(errors="replace")
    if name not in point_format.dimension_names:
        return descriptor
    new_name = DISPLACED_FIELD_PREFIX + name
    warnings.append(f"the extra field '{name}' is now '{new_name}'")
    new_descriptor = bytearray(descriptor)
    new_descriptor[DESCRIPTOR_NAME_SLICE] = new_name.encode().ljust(MAX_NAME_BYTES, b"\0")
    return bytes(new_descriptor)


def _replace_geotiff_keys(header: LasHeader, warnings: list[str]) -> LasHeader:
    """Return a header with a WKT record in place of its GeoTIFF records, unless it has WKT already."""
    if not header.uses_geotiff_keys:
        return header
    wkt = convert_geotiff_keys(header)
    if wkt is None:
        warnings.append("the GeoTIFF keys have no equivalent in WKT. They are kept, but COPC readers may ignore them")
        return header
    old_keys = (WKT_KEY, *GEOTIFF_KEYS)
    vlrs = [record for record in header.vlrs if record.key not in old_keys]
    evlrs = [record for record in header.evlrs if record.key not in old_keys]
    return replace(header, vlrs=[*vlrs, create_vlr(WKT_KEY, wkt.encode() + b"\0")], evlrs=evlrs)
