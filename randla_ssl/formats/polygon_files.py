"""Open the layers of a local GeoPackage, shapefile, zip archive of shapefiles, or GeoJSON file.

GDAL selects its driver by content, and some drivers and GeoJSON members refer to other files or to URLs. This module
therefore checks the content before GDAL reads it.
"""

import json
import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import pyogrio

from randla_ssl.errors import InputError
from randla_ssl.formats.errors import make_truncation_error, make_wrong_format_error
from randla_ssl.formats.input_files import validate_file

GEOJSON_SUFFIXES = (".geojson", ".json")
POLYGON_SUFFIXES = (".gpkg", ".shp", ".zip", *GEOJSON_SUFFIXES)
GEOPACKAGE_SIGNATURE = b"SQLite format 3\0"
# The fields are: file code, size of the file in 16-bit words.
SHAPEFILE_HEADER = struct.Struct(">I20xI")
SHAPEFILE_CODE = 9994


class Layer(NamedTuple):
    """A table of features.

    Attributes:
        dataset: The GDAL connection string.
        name: The name of the layer in the dataset.
    """

    dataset: str
    name: str


def list_layers(path: Path) -> list[Layer]:
    """List the layers that have a geometry column.

    Args:
        path: A file whose suffix is in `POLYGON_SUFFIXES`, in any letter case.

    Returns:
        The layers, in file order.

    Raises:
        InputError: If the file is missing, has another suffix, or is not of the format that its suffix names.
    """
    validate_file(path)
    return [
        Layer(dataset, name)
        for dataset in _iterate_datasets(path)
        for name, geometry_type in pyogrio.list_layers(dataset)
        if geometry_type is not None
    ]


def _iterate_datasets(path: Path) -> Iterator[str]:
    suffix = path.suffix.lower()
    if suffix in GEOJSON_SUFFIXES:
        _validate_geojson(path)
        yield f"GeoJSON:{path.absolute()}"
    elif suffix == ".zip":
        yield from _iterate_zipped_shapefiles(path)
    elif suffix in (".gpkg", ".shp"):
        if "!" in str(path.absolute()):  # pyogrio would open the part of the path after it.
            raise InputError(f"{path.absolute()}: cannot be read from a path that contains '!'; rename or move it")
        with path.open("rb") as file:
            if suffix == ".shp":
                _validate_shapefile(str(path), file, path.stat().st_size)
            elif file.read(len(GEOPACKAGE_SIGNATURE)) != GEOPACKAGE_SIGNATURE:
                raise make_wrong_format_error(path, "a GeoPackage")
        if suffix == ".shp" and not any(path.with_suffix(name).exists() for name in (".shx", ".SHX")):
            raise InputError(f"{path}: its index {path.stem}.shx is missing; a shapefile is several files of one stem")
        yield str(path.absolute())
    else:
        raise InputError(f"{path}: unknown format; polygons are read from {', '.join(POLYGON_SUFFIXES)}")


def _validate_shapefile(name: str, file: IO[bytes], file_size: int) -> None:
    """Check the signature and the size. GDAL reads the features of a truncated file as having no geometry."""
    header = file.read(SHAPEFILE_HEADER.size).ljust(SHAPEFILE_HEADER.size, b"\0")
    file_code, word_count = SHAPEFILE_HEADER.unpack(header)
    if file_code != SHAPEFILE_CODE:
        raise InputError(f"{name}: is not a shapefile")
    if file_size < 2 * word_count:
        raise make_truncation_error(Path(name), 2 * word_count, file_size, "bytes")


def _iterate_zipped_shapefiles(path: Path) -> Iterator[str]:
    """Yield the connection string of each shapefile in any directory of the archive."""
    with zipfile.ZipFile(path) as archive:
        # macOS adds a hidden file with the same suffix for each member.
        member_paths = [PurePosixPath(name) for name in archive.namelist()]
        shapefile_paths = [
            member for member in member_paths if member.suffix.lower() == ".shp" and not member.name.startswith(".")
        ]
        if not shapefile_paths:
            raise InputError(f"{path}: holds no shapefile (.shp); extract any other format first")
        for member_path in shapefile_paths:
            with archive.open(str(member_path)) as file:
                _validate_shapefile(f"{path}, {member_path}", file, archive.getinfo(str(member_path)).file_size)
            yield f"/vsizip/{{{path.absolute()}}}/{member_path}"


def _validate_geojson(path: Path) -> None:
    """Reject invalid JSON, and a `crs` member of the type `link`, which GDAL would download."""

    def validate_object(members: list[tuple[str, Any]]) -> None:
        has_link_type = any(
            name.lower() == "type" and str(value).lower().startswith(("link", "url")) for name, value in members
        )
        if has_link_type and any(name.lower() == "properties" for name, _ in members):
            raise InputError(f"{path}: its 'crs' is a link, which is not followed. Name the system by its EPSG code")

    try:
        # The hook returns None, so the features are not retained.
        json.loads(path.read_bytes(), object_pairs_hook=validate_object)
    except UnicodeDecodeError as error:
        raise make_wrong_format_error(path, "GeoJSON in UTF-8") from error
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: is not valid JSON: {error}") from error
