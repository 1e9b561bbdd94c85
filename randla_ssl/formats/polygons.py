"""Read labeled polygons from a GeoPackage, a shapefile or GeoJSON, and reproject them."""

import logging
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyogrio
import pyproj
import shapely

from randla_ssl.errors import InputError
from randla_ssl.formats.errors import wrap_read_errors
from randla_ssl.formats.polygon_classes import MissingClassError, read_labels
from randla_ssl.formats.polygon_files import GEOJSON_SUFFIXES, Layer, list_layers

logger = logging.getLogger(__name__)

# Some data sets count longitudes from 0 to 360.
MAX_DEGREES = (360, 90, 360, 90)


@dataclass(frozen=True, eq=False)
class Polygons:
    """The n polygons of a file. Each part of a multipolygon is a separate polygon.

    Attributes:
        name: The name of the file in messages.
        geometries: (n,) valid two-dimensional `shapely.Polygon`, with the easting or longitude first.
        labels: The class name or class code of each polygon, as text.
        feature_ids: (n,) the ID of each polygon's feature in its layer.
        crs: The horizontal coordinate reference system, or None if the file declares none.
    """

    name: str
    geometries: np.ndarray
    labels: list[str]
    feature_ids: np.ndarray
    crs: pyproj.CRS | None

    def __len__(self) -> int:
        return len(self.labels)

    def select_label(self, label: str) -> Polygons:
        """Return the polygons that have the class `label`."""
        mask = np.array(self.labels) == label
        return Polygons(self.name, self.geometries[mask], [label] * int(mask.sum()), self.feature_ids[mask], self.crs)


class _NoPolygonsError(InputError):
    """A layer has no polygon."""


def read_polygon_file(path: str | os.PathLike, field: str | None = None) -> Polygons:
    """Read all polygon layers of a file, in the coordinate reference system of the first.

    Features without a geometry or a class are skipped with a warning. So are layers without polygons or classes, if
    another layer has both.

    Args:
        path: A local GeoPackage, shapefile, zip archive of shapefiles, or GeoJSON file.
        field: The name of the class column. By default it is detected, or the layer or file name gives the class.

    Returns:
        At least one polygon.

    Raises:
        InputError: If the file cannot be read, has no labeled polygon, or has an invalid geometry.
    """
    path = Path(path)
    layer_polygons = []
    layer_errors: list[InputError] = []
    with wrap_read_errors(path), warnings.catch_warnings():
        # GDAL's warnings concern geometries, which are validated here, and M values, which are not used.
        warnings.simplefilter("ignore")
        layers = list_layers(path)
        for layer in layers:
            location = str(path) if len(layers) == 1 else f"{path}, layer '{layer.name}'"
            try:
                layer_polygons.append(_read_layer(path, layer, location, field))
            except (MissingClassError, _NoPolygonsError) as error:
                layer_errors.append(error)
        if not layer_polygons:
            raise InputError("\n".join(map(str, layer_errors)) or f"{path}: has no layer with geometries")
        for layer_error in layer_errors:
            logger.warning("Skipping %s.", layer_error)
        return _merge_layers(str(path), layer_polygons)


def parse_horizontal_crs(definition: str | None) -> pyproj.CRS | None:
    """Parse the horizontal part of a coordinate reference system.

    Args:
        definition: WKT or an `EPSG:` code, or None.

    Returns:
        The two-dimensional system, or None if `definition` is missing or a local system without a datum.
    """
    if not definition:
        return None
    crs = pyproj.CRS(definition).to_2d()
    # A GeoPackage layer without a system refers to one of two placeholders, whose names start with this word.
    is_defined = (crs.is_projected or crs.is_geographic) and not crs.name.startswith("Undefined")
    return crs if is_defined else None


def reproject_geometries(geometries: np.ndarray, source_crs: pyproj.CRS, target_crs: pyproj.CRS) -> np.ndarray:
    """Transform the vertices of geometries.

    Args:
        geometries: (n,) geometries with the easting or longitude first, whatever the axis order of `source_crs` is.
        source_crs: Their system.
        target_crs: The new system.

    Returns:
        (n,) geometries with the easting first, or None for those outside the domain of `target_crs`.
    """
    transformer = pyproj.Transformer.from_crs(source_crs, target_crs, always_xy=True)
    xy, geometry_indices = shapely.get_coordinates(geometries, return_index=True)
    xy = np.column_stack(transformer.transform(xy[:, 0], xy[:, 1]))
    finite_mask = np.isfinite(xy)
    transformed_geometries = shapely.set_coordinates(geometries.copy(), np.where(finite_mask, xy, 0))
    transformed_geometries[geometry_indices[~finite_mask.all(axis=1)]] = None
    return transformed_geometries


def _read_layer(path: Path, layer: Layer, location: str, field: str | None) -> Polygons:
    metadata, feature_ids, wkb, column_values = pyogrio.raw.read(
        layer.dataset, layer=layer.name, force_2d=True, return_fids=True, datetime_as_string=True
    )
    geometries = shapely.from_wkb(wkb, on_invalid="fix")
    parts, feature_indices = _extract_polygons(location, geometries, feature_ids)
    columns = dict(zip(metadata["fields"], column_values, strict=True))
    labels = read_labels(location, columns, field, (layer.name, path.stem), len(geometries))
    labeled_mask = np.array(list(map(bool, labels)))[feature_indices]
    if not labeled_mask.any():
        raise MissingClassError(f"{location}: no feature has both a polygon and a class")
    parts = parts[labeled_mask]
    feature_indices = feature_indices[labeled_mask]
    _validate_polygons(location, parts, feature_ids[feature_indices])
    skipped_ids = np.delete(feature_ids, feature_indices)
    if len(skipped_ids):
        logger.warning(
            "%s: skipped %d features with no readable geometry or no class; the first is feature %d.",
            location,
            len(skipped_ids),
            skipped_ids[0],
        )
    crs = parse_horizontal_crs(metadata["crs"])
    # GeoJSON without a `crs` member is in degrees by definition, but many programs write projected coordinates.
    is_geojson_in_degrees = path.suffix.lower() in GEOJSON_SUFFIXES and crs is not None and crs.is_geographic
    if is_geojson_in_degrees and (np.abs(shapely.total_bounds(parts)) > MAX_DEGREES).any():
        crs = None
    return Polygons(location, parts, [labels[index] for index in feature_indices], feature_ids[feature_indices], crs)


def _extract_polygons(location: str, geometries: np.ndarray, feature_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the non-empty polygons (m,) in `geometries` (n,), and the index (m,) of the feature of each."""
    parts, feature_indices = shapely.get_parts(geometries, return_index=True)
    # A collection may hold multipolygons.
    parts, part_indices = shapely.get_parts(parts, return_index=True)
    polygon_mask = (shapely.get_type_id(parts) == shapely.GeometryType.POLYGON) & ~shapely.is_empty(parts)
    feature_indices = feature_indices[part_indices[polygon_mask]]
    other_mask = ~shapely.is_missing(geometries) & ~shapely.is_empty(geometries)
    other_mask[feature_indices] = False
    if other_mask.any():
        index = other_mask.argmax()
        error_class = InputError if len(feature_indices) else _NoPolygonsError
        raise error_class(
            f"{location}: feature {feature_ids[index]} is a {geometries[index].geom_type}, not a polygon. "
            "Buffer it, convert it to a polygon, or delete it"
        )
    if not len(feature_indices):
        raise _NoPolygonsError(f"{location}: holds no polygons")
    return parts[polygon_mask], feature_indices


def _validate_polygons(location: str, polygons: np.ndarray, feature_ids: np.ndarray) -> None:
    invalid_indices = np.flatnonzero(~shapely.is_valid(polygons))
    if not len(invalid_indices):
        return
    first_index = invalid_indices[0]
    reason = shapely.is_valid_reason(polygons[first_index]).replace("[", " at (").replace("]", ")")
    other_count = len(np.unique(feature_ids[invalid_indices])) - 1
    others = f", and {other_count:,} more are invalid" if other_count else ""
    raise InputError(
        f"{location}: feature {feature_ids[first_index]} is not a valid polygon: {reason}{others}. "
        "Repair the file, for example with Fix Geometries in QGIS or `ogr2ogr -makevalid`"
    )


def _merge_layers(name: str, layers: list[Polygons]) -> Polygons:
    """Concatenate `layers` in the coordinate reference system of the first."""
    crs = layers[0].crs
    geometries = []
    for layer in layers:
        if layer.crs == crs:
            geometries.append(layer.geometries)
        elif layer.crs is None or crs is None:
            undeclared_layer = layer if layer.crs is None else layers[0]
            raise InputError(f"{undeclared_layer.name}: declares no coordinate system, but another layer does")
        else:
            geometries.append(reproject_geometries(layer.geometries, layer.crs, crs))
            if shapely.is_missing(geometries[-1]).any():
                raise InputError(f"{layer.name}: cannot be transformed from {layer.crs.name} to {crs.name}")
    labels = [label for layer in layers for label in layer.labels]
    feature_ids = np.concatenate([layer.feature_ids for layer in layers])
    return Polygons(name, np.concatenate(geometries), labels, feature_ids, crs)
