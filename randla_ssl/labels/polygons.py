"""Label the points of a cloud with the classes of the GIS polygons that contain them.

A command calls `read_polygons`, `validate_overlap` and `assign_polygon_codes` once, and then `label_points` for each
source. One tile of a project may lie outside every polygon, so only `validate_overlap` treats that as an error.
"""

import functools
import logging
import os
from collections.abc import Mapping, Sequence

import numpy as np
import shapely

from randla_ssl.errors import InputError
from randla_ssl.formats import CloudSource, describe_sources
from randla_ssl.formats.class_names import FIRST_UNDEFINED_CODE, get_class_key
from randla_ssl.formats.polygons import Polygons, parse_horizontal_crs, read_polygon_file, reproject_geometries
from randla_ssl.formats.source import SMALL_CHUNK_SIZE
from randla_ssl.formats.text.reader import merge_class_names
from randla_ssl.labels.click_codes import assign_label_codes
from randla_ssl.labels.clicks import NUMBER_PATTERN
from randla_ssl.labels.polygon_index import PolygonIndex
from randla_ssl.labels.reading import MAX_CLASSES

logger = logging.getLogger(__name__)


def read_polygons(path: str | os.PathLike, field: str | None = None) -> Polygons:
    """Call `read_polygon_file`, and check that the labels are valid classes.

    Args:
        path: The file.
        field: The value of `--polygon-field`.

    Returns:
        At least one polygon.

    Raises:
        InputError: The file is invalid, a code is negative or fractional, or there are over `MAX_CLASSES` classes.
    """
    polygons = read_polygon_file(path, field)
    class_keys = {label: get_class_key(label) for label in dict.fromkeys(polygons.labels)}
    for label, class_key in class_keys.items():
        if isinstance(class_key, str) and NUMBER_PATTERN.fullmatch(class_key):
            feature_id = polygons.feature_ids[polygons.labels.index(label)]
            raise InputError(f"{path}: feature {feature_id} has the class {label}; a code is a non-negative integer")
    class_count = len(set(class_keys.values()))
    if class_count > MAX_CLASSES:
        raise InputError(
            f"{path}: has {class_count:,} classes, and the limit is {MAX_CLASSES}. "
            "Name the class column with --polygon-field"
        )
    return polygons


def assign_polygon_codes(
    polygons: Polygons,
    sources: Sequence[CloudSource],
    class_names: Mapping[int, str] | None = None,
    reserved_codes: Sequence[int] = (),
) -> tuple[dict[str, int], dict[int, str]]:
    """Assign a class code to each label of the polygons, by the rules for clicks.

    Args:
        polygons: The polygons.
        sources: The files to label. They are read only if a new custom name needs a code that they do not use.
        class_names: Names that already have a code, by code, such as those of the clicks.
        reserved_codes: Codes that no custom name may get, such as the codes of the clicks.

    Returns:
        The class code of each distinct label, and the names of the polygons' named classes by code.
    """
    labels = list(dict.fromkeys(polygons.labels))
    known_names = merge_class_names(sources, class_names)
    new_keys = set(map(get_class_key, labels)) - set(map(get_class_key, known_names.values()))
    unavailable_codes = set(reserved_codes)
    if any(isinstance(key, str) for key in new_keys):
        for source in sources:
            for cloud in source.iterate_chunks() if "label" in source.roles else ():
                assert cloud.labels is not None
                unavailable_codes.update(np.unique(cloud.labels[cloud.labels >= FIRST_UNDEFINED_CODE]).tolist())
    return assign_label_codes(polygons.name, labels, sources, known_names, unavailable_codes)


def overlaps_source(polygons: Polygons, source: CloudSource) -> bool:
    """Test whether any polygon intersects the horizontal bounding box of a cloud.

    Args:
        polygons: The polygons.
        source: The cloud. Of a LAS file, only the header and the first chunk are read.

    Returns:
        False if `label_points` would find no point.
    """
    return _get_index(polygons, source).intersects_box(*source.bounds[:, :2])


def validate_overlap(polygons: Polygons, sources: Sequence[CloudSource]) -> None:
    """Check that the polygons overlap at least one cloud, and warn if that rests on an undeclared coordinate system.

    Args:
        polygons: The polygons.
        sources: At least one cloud.

    Raises:
        InputError: No polygon intersects the bounding box of any cloud. The message has both extents.
    """
    source = next((source for source in sources if overlaps_source(polygons, source)), None)
    undeclared_name = _find_undeclared_crs(polygons, source or sources[0])
    if source is not None:
        if undeclared_name:
            logger.warning("%s declares no coordinate system, so the polygons are not reprojected.", undeclared_name)
        return
    corners = np.concatenate([source.bounds[:, :2] for source in sources])
    cloud_extent = _format_extent([*corners.min(axis=0), *corners.max(axis=0)], sources[0].crs)
    crs_name = polygons.crs.name if polygons.crs else None
    polygon_extent = _format_extent(shapely.total_bounds(polygons.geometries), crs_name)
    if undeclared_name:
        advice = f"Declare the coordinate system of {undeclared_name}, or save both files in the same coordinates"
    else:
        projected_bounds = shapely.total_bounds(_get_index(polygons, sources[0]).geometries)
        if np.isfinite(projected_bounds).all() and polygons.crs != parse_horizontal_crs(sources[0].complete_wkt):
            polygon_extent += f", which is {_format_extent(projected_bounds, sources[0].crs)}"
        advice = "Check that both files cover the same site and declare the right coordinate system"
    raise InputError(
        f"{polygons.name}: no polygon overlaps {describe_sources(sources)}. The polygons span {polygon_extent}. "
        f"The points span {cloud_extent}. {advice}"
    )


def label_points(
    polygons: Polygons, source: CloudSource, code_by_label: Mapping[str, int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the usable points that lie inside a polygon or on its boundary, in one pass over the cloud.

    A point in several polygons belongs to the one with the smallest area.

    Args:
        polygons: The polygons. They are reprojected if both they and `source` declare a coordinate system.
        source: The cloud.
        code_by_label: The class code of each label. The points of a polygon whose label is absent are not returned.

    Returns:
        The (m,) ascending int64 indices of the points, their (m,) int32 class codes, and the (m,) float32 horizontal
        distance in meters from each to the boundary of its polygon, which includes the holes. m may be 0.

    Raises:
        InputError: `source` cannot be read, or its coordinates are not projected.
    """
    source.validate_projected()
    index = _get_index(polygons, source)
    polygon_codes = np.array([code_by_label.get(label, -1) for label in polygons.labels], np.int32)
    point_indices = []
    class_codes = []
    distances = []
    for offset, cloud in source.iterate_indexed_chunks(SMALL_CHUNK_SIZE):
        usable_indices = np.flatnonzero(cloud.usable)
        inside_indices, polygon_indices, chunk_distances = index.locate_points(cloud.xyz[usable_indices, :2])
        chunk_codes = polygon_codes[polygon_indices]
        selected_mask = chunk_codes >= 0
        point_indices.append(offset + usable_indices[inside_indices[selected_mask]])
        class_codes.append(chunk_codes[selected_mask])
        distances.append((chunk_distances[selected_mask] * source.meters_per_unit[0]).astype(np.float32))
    return np.concatenate(point_indices), np.concatenate(class_codes), np.concatenate(distances)


def _get_index(polygons: Polygons, source: CloudSource) -> PolygonIndex:
    """Return the index of `polygons` in the coordinates of `source`. The tiles of a project share one."""
    return _build_index(polygons, source.complete_wkt, source.meters_per_unit[0])


@functools.lru_cache(maxsize=2)
def _build_index(polygons: Polygons, wkt: str | None, meters_per_unit: float) -> PolygonIndex:
    cloud_crs = parse_horizontal_crs(wkt)
    if cloud_crs is None or polygons.crs is None:
        return PolygonIndex(polygons.geometries)
    geometries = reproject_geometries(polygons.geometries, polygons.crs, cloud_crs)
    # The GeoTIFF keys of a LAS file may override the unit of the system that they name.
    scale = cloud_crs.axis_info[0].unit_conversion_factor / meters_per_unit
    if cloud_crs.is_projected and scale != 1:
        geometries = shapely.transform(geometries, lambda xy: xy * scale)
    return PolygonIndex(geometries)


def _find_undeclared_crs(polygons: Polygons, source: CloudSource) -> str | None:
    """Return the name of the file whose missing coordinate system prevents reprojection, if there is one."""
    if parse_horizontal_crs(source.complete_wkt) is None:
        return source.name
    return polygons.name if polygons.crs is None else None


def _format_extent(bounds: Sequence[float], crs_name: str | None) -> str:
    min_x, min_y, max_x, max_y = (f"{value:.9g}" for value in bounds)
    return f"x {min_x} to {max_x} and y {min_y} to {max_y} in {crs_name or 'an undeclared coordinate system'}"
