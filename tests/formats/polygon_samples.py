"""Polygon files, written by GDAL."""

import warnings

import numpy as np
import pyogrio
import shapely


def write_polygons(path, geometries, crs="EPSG:2154", layer=None, **columns):
    """Write a layer with one keyword for each column, and return `path`. A GeoPackage keeps its other layers."""
    values = [np.array(column, object if isinstance(column[0], str) else None) for column in columns.values()]
    wkb = shapely.to_wkb(np.array(geometries, object))
    geometry_type = "Polygon" if path.suffix == ".shp" else "Unknown"
    with warnings.catch_warnings(action="ignore"):  # GDAL warns about a missing CRS and truncated column names.
        pyogrio.raw.write(path, wkb, values, list(columns), layer=layer, crs=crs, geometry_type=geometry_type)
    return path
