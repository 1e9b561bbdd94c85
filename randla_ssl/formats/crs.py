"""The units and axes that a coordinate reference system (CRS) defines."""

import math
from dataclasses import dataclass

METERS_PER_UNIT = {"m": 1.0, "ft": 0.3048, "us-ft": 1200 / 3937, "cm": 0.01, "mm": 0.001}
VERTICAL_DIRECTIONS = ("up", "down")


@dataclass(frozen=True)
class Georeference:
    """The metadata that a file declares about its coordinates.

    Attributes:
        name: Name of the coordinate reference system.
        wkt: Its definition as well-known text.
        horizontal_unit: Meters per unit of x and y, or None if the file does not declare it.
        vertical_unit: Meters per unit of z, or None if the file does not declare it.
        is_z_down: Whether z is a depth.
        is_geographic: Whether x and y are longitude and latitude.
        is_geocentric: Whether the origin is the center of the Earth, so that z is not vertical.
        has_unknown_unit: Whether the file declares a unit without its length.
    """

    name: str | None = None
    wkt: str | None = None
    horizontal_unit: float | None = None
    vertical_unit: float | None = None
    is_z_down: bool = False
    is_geographic: bool = False
    is_geocentric: bool = False
    has_unknown_unit: bool = False


def get_unit_name(meters: float) -> str | None:
    """Return the key of `METERS_PER_UNIT` for a unit that is `meters` long, or None if there is none."""
    for name, unit_length in METERS_PER_UNIT.items():
        if math.isclose(unit_length, meters, rel_tol=1e-7):
            return name
    return None


def parse_crs_definition(definition: str) -> Georeference:
    """Parse the definition of a coordinate reference system.

    Args:
        definition: WKT, an `EPSG:` code or a PROJ string.

    Returns:
        The georeference. It is empty if `definition` is blank or invalid.
    """
    if not definition.strip():
        return Georeference()
    import pyproj

    try:
        crs = pyproj.CRS.from_user_input(definition)
    except pyproj.exceptions.CRSError:
        return Georeference()
    if not all(0 < axis.unit_conversion_factor < math.inf for axis in crs.axis_info):
        return Georeference()
    # GDAL writes UNIT["unknown",1] for an axis without a unit.
    axes = [axis for axis in crs.axis_info if (axis.unit_name.lower(), axis.unit_conversion_factor) != ("unknown", 1)]
    vertical_units = [axis.unit_conversion_factor for axis in axes if axis.direction in VERTICAL_DIRECTIONS]
    horizontal_units = [axis.unit_conversion_factor for axis in axes if axis.direction not in VERTICAL_DIRECTIONS]
    identifier = crs.to_json_dict().get("id")
    # LAS requires version 1 of WKT, which cannot express every system.
    try:
        wkt = crs.to_wkt("WKT1_GDAL")
    except pyproj.exceptions.CRSError:
        wkt = crs.to_wkt()
    return Georeference(
        name=f"{crs.name} ({identifier['authority']}:{identifier['code']})" if identifier else crs.name,
        wkt=wkt,
        horizontal_unit=horizontal_units[0] if horizontal_units and not crs.is_geographic else None,
        vertical_unit=vertical_units[0] if vertical_units else None,
        is_z_down=any(axis.direction == "down" for axis in crs.axis_info),
        is_geographic=crs.is_geographic,
        is_geocentric=crs.is_geocentric,
    )
