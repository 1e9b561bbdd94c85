"""Convert the GeoTIFF keys of a LAS file to WKT with GDAL, which also handles user-defined projections."""

import io
import re
import warnings

import numpy as np

from randla_ssl.formats.crs import Georeference, parse_crs_definition
from randla_ssl.formats.las.georeference import (
    USER_DEFINED,
    VERTICAL_CRS,
    VERTICAL_DATUM,
    read_georeference,
    read_geotiff_entries,
)
from randla_ssl.formats.las.header import GEOTIFF_DIRECTORY_KEY, GEOTIFF_DOUBLES_KEY, GEOTIFF_TEXT_KEY, LasHeader

# GDAL reads the vertical system only from a directory of version 1.1, unless it is configured otherwise.
GDAL_OPTIONS = {"GTIFF_REPORT_COMPD_CS": True}


def convert_geotiff_keys(header: LasHeader) -> str | None:
    """Express the horizontal and vertical systems of the GeoTIFF keys as WKT.

    Args:
        header: The header of a LAS file.

    Returns:
        The WKT, or None if the file uses no keys, they define no system, or WKT would change their units.
    """
    if not header.uses_geotiff_keys:
        return None
    import rasterio

    georeference = read_georeference(header)
    entries, doubles = read_geotiff_entries(header)
    # Some programs end the directory with a row of zeros, which GDAL rejects.
    entries_by_key = {key: values for key, *values in entries if key}
    if VERTICAL_CRS in entries_by_key:
        entries_by_key |= _override_vertical_unit(entries_by_key[VERTICAL_CRS][-1], georeference)
    text = b"".join(header.read_payloads(GEOTIFF_TEXT_KEY)[:1]).rstrip(b"\0").replace(b"\0", b"|")
    # The names may be in any code page, and rasterio decodes them as UTF-8. The entries refer to byte offsets.
    text = re.sub(rb"[^ -~]", b"?", text)
    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.Env(**GDAL_OPTIONS),
        rasterio.open(_create_tiff(entries_by_key, doubles, text)) as dataset,
    ):
        converted = parse_crs_definition(dataset.crs.to_wkt() if dataset.crs else "")
    has_same_units = np.allclose(_get_unit_lengths(converted), _get_unit_lengths(georeference), rtol=1e-7, atol=0)
    return converted.wkt if has_same_units and converted.is_z_down == georeference.is_z_down else None


def _override_vertical_unit(epsg_code: int, georeference: Georeference) -> dict[int, list[int]]:
    """Return entries that name only the datum of the vertical system `epsg_code`, if the unit key contradicts it."""
    # Files from the US often name NAVD88 in meters, and then declare feet. GDAL would ignore the feet.
    import pyproj

    epsg_unit = parse_crs_definition(f"EPSG:{epsg_code}").vertical_unit
    if epsg_unit is None or np.isclose(epsg_unit, georeference.vertical_unit or 0, rtol=1e-7):
        return {}
    datum = pyproj.CRS.from_epsg(epsg_code).datum
    if datum is None:
        return {}
    return {VERTICAL_CRS: [0, 1, USER_DEFINED], VERTICAL_DATUM: [0, 1, datum.to_json_dict()["id"]["code"]]}


def _create_tiff(entries_by_key: dict[int, list[int]], doubles: list[float], text: bytes) -> io.BytesIO:
    """Create a GeoTIFF of one pixel. The IDs of the three LAS records are its tags."""
    from PIL import Image, TiffImagePlugin, TiffTags

    rows = [(1, 1, 0, len(entries_by_key)), *((key, *values) for key, values in sorted(entries_by_key.items()))]
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    for record_key, tag_type, values in (
        (GEOTIFF_DIRECTORY_KEY, TiffTags.SHORT, tuple(np.ravel(rows).tolist())),
        (GEOTIFF_DOUBLES_KEY, TiffTags.DOUBLE, tuple(doubles)),
        (GEOTIFF_TEXT_KEY, TiffTags.ASCII, text),
    ):
        if values:
            tags.tagtype[record_key.record_id] = tag_type
            tags[record_key.record_id] = values
    file = io.BytesIO()
    Image.new("L", (1, 1)).save(file, "TIFF", tiffinfo=tags)
    file.seek(0)
    return file


def _get_unit_lengths(georeference: Georeference) -> tuple[float, float]:
    """Return the meters per horizontal and per vertical unit, with the defaults for undeclared units."""
    horizontal_unit = georeference.horizontal_unit or 1.0
    return horizontal_unit, georeference.vertical_unit or horizontal_unit
