"""Read the coordinate reference system of a LAS file from its WKT record or its GeoTIFF keys."""

import math
from collections.abc import Mapping

import numpy as np

from randla_ssl.formats.crs import METERS_PER_UNIT, Georeference, parse_crs_definition
from randla_ssl.formats.las.header import (
    GEOTIFF_DIRECTORY_KEY,
    GEOTIFF_DOUBLES_KEY,
    WKT_KEY,
    LasHeader,
)

# The IDs of GeoTIFF keys.
MODEL_TYPE = 1024
GEODETIC_CRS = 2048
PROJECTED_CRS = 3072
LINEAR_UNIT = 3076
LINEAR_UNIT_SIZE = 3077
VERTICAL_CRS = 4096
VERTICAL_DATUM = 4098
VERTICAL_UNIT = 4099

# The values of GeoTIFF keys.
MODEL_GEOGRAPHIC = 2
MODEL_GEOCENTRIC = 3
MIN_EPSG_CODE = 1024
USER_DEFINED = 32767

# The common EPSG unit codes, which need no database query.
EPSG_UNITS = {9001: "m", 9002: "ft", 9003: "us-ft"}

type GeoKeys = Mapping[int, float]


def read_georeference(header: LasHeader) -> Georeference:
    """Return the first valid WKT definition in `header`, or else the georeference that its GeoTIFF keys define."""
    for payload in header.read_payloads(WKT_KEY):
        georeference = parse_crs_definition(payload.partition(b"\0")[0].decode(errors="replace"))
        if georeference.name:
            return georeference
    return _parse_geotiff_keys(_read_geotiff_keys(header))


def read_geotiff_entries(header: LasHeader) -> tuple[list[list[int]], list[float]]:
    """Return the rows (key ID, location, count, value or index) of the first key directory, and the double values."""
    directory_bytes = b"".join(header.read_payloads(GEOTIFF_DIRECTORY_KEY)[:1])
    directory = np.frombuffer(directory_bytes, "<u2", len(directory_bytes) // 8 * 4)
    double_bytes = b"".join(header.read_payloads(GEOTIFF_DOUBLES_KEY)[:1])
    doubles = np.frombuffer(double_bytes, "<f8", len(double_bytes) // 8)
    # The first row is the header of the directory.
    return directory.reshape(-1, 4)[1:].tolist(), doubles.tolist()


def _read_geotiff_keys(header: LasHeader) -> GeoKeys:
    """Return the numeric values of the first GeoTIFF key directory, by key ID."""
    entries, doubles = read_geotiff_entries(header)
    keys: dict[int, float] = {key: value for key, location, _, value in entries if location == 0}
    for key, location, _, index in entries:
        if location == GEOTIFF_DOUBLES_KEY.record_id and index < len(doubles):
            keys[key] = doubles[index]
    return keys


def _parse_geotiff_keys(keys: GeoKeys) -> Georeference:
    """Interpret GeoTIFF keys. The unit keys override the units of the systems that the other keys name."""
    # A user-defined projection also names its geodetic base system, which does not make it geographic.
    is_geodetic = keys.get(MODEL_TYPE) in (MODEL_GEOGRAPHIC, MODEL_GEOCENTRIC) or (
        GEODETIC_CRS in keys and not keys.keys() & {MODEL_TYPE, PROJECTED_CRS}
    )
    horizontal_crs = _parse_crs_key(keys, GEODETIC_CRS if is_geodetic else PROJECTED_CRS)
    vertical_crs = _parse_crs_key(keys, VERTICAL_CRS)
    is_geocentric = horizontal_crs.is_geocentric or keys.get(MODEL_TYPE) == MODEL_GEOCENTRIC
    horizontal_unit = _parse_unit_key(keys, LINEAR_UNIT) or horizontal_crs.horizontal_unit
    vertical_unit = _parse_unit_key(keys, VERTICAL_UNIT) or vertical_crs.vertical_unit or horizontal_crs.vertical_unit
    units = {LINEAR_UNIT: horizontal_unit, VERTICAL_UNIT: vertical_unit}
    has_horizontal_keys = keys.keys() & {PROJECTED_CRS, GEODETIC_CRS, LINEAR_UNIT}
    return Georeference(
        name=horizontal_crs.name or ("user-defined" if has_horizontal_keys else None),
        wkt=horizontal_crs.wkt,
        horizontal_unit=horizontal_unit,
        vertical_unit=vertical_unit,
        is_z_down=vertical_crs.is_z_down or horizontal_crs.is_z_down,
        is_geographic=is_geodetic and not is_geocentric,
        is_geocentric=is_geocentric,
        has_unknown_unit=any(keys.get(key) and unit is None for key, unit in units.items()),
    )


def _parse_crs_key(keys: GeoKeys, key: int) -> Georeference:
    """Return the system whose EPSG code is the value of `key`, or an empty georeference."""
    code = keys.get(key, 0)
    return parse_crs_definition(f"EPSG:{code}") if MIN_EPSG_CODE <= code < USER_DEFINED else Georeference()


def _parse_unit_key(keys: GeoKeys, key: int) -> float | None:
    """Return the length in meters of the unit that `key` names, or None if it is absent or unknown."""
    code = keys.get(key)
    if not code:
        return None
    if code in EPSG_UNITS:
        return METERS_PER_UNIT[EPSG_UNITS[int(code)]]
    if code == USER_DEFINED:
        # GeoTIFF has no size key for the vertical unit, so both axes use the horizontal one.
        unit_length = keys.get(LINEAR_UNIT_SIZE, 0)
        return unit_length if 0 < unit_length < math.inf else None
    from pyproj.database import get_units_map

    units = get_units_map(auth_name="EPSG", category="linear", allow_deprecated=True).values()
    return next((unit.conv_factor for unit in units if unit.code == str(code)), None)
