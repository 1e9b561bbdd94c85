"""The `terrain` command: from classified clouds to one digital terrain model."""

import logging
import math
import os
from collections.abc import Sequence
from pathlib import Path

from randla_ssl.errors import InputError
from randla_ssl.filesystem import create_temporary_directory
from randla_ssl.formats import ReadOptions, describe_sources
from randla_ssl.formats.labeled_chunks import open_labeled_clouds
from randla_ssl.formats.writing import validate_overwrite
from randla_ssl.postprocessing.ground_cells import GroundCells
from randla_ssl.postprocessing.terrain_raster import validate_same_crs, write_terrain_raster

logger = logging.getLogger(__name__)

MIN_RESOLUTION = 1e-4


def terrain(
    paths: object,
    out: str | os.PathLike,
    *,
    resolution: float = 0.5,
    overwrite: bool = False,
    label_field: str | None = None,
    units: str | None = None,
    columns: Sequence[str] | None = None,
) -> Path:
    """Write the ground points (class 2) of classified clouds as one GeoTIFF, in bounded memory.

    The raster has the clouds' coordinate system and units, and does not depend on how they are divided into files.

    Args:
        paths: A file, a directory or a cloud in memory, or a list of them.
        out: Path of the GeoTIFF file.
        resolution: The side of a cell in meters, whatever the unit of the clouds.
        overwrite: Whether to replace an existing file at `out`.
        label_field: Name of the field that holds the class codes, if it is not a standard one.
        units: Length unit of files that declare none.
        columns: Names of the columns of tables or arrays that have no header.

    Returns:
        The path of the raster.

    Raises:
        InputError: There is no ground point, the coordinate systems differ, or the raster would be far larger than
            the points can fill.
    """
    output_path = Path(out)
    if not MIN_RESOLUTION <= resolution < math.inf:
        raise InputError(f"--resolution {resolution:g}: must be a length in meters, at least {MIN_RESOLUTION:g}")
    if output_path.suffix.lower() not in (".tif", ".tiff"):
        raise InputError(f"{output_path}: the name of a GeoTIFF file must end in .tif or .tiff")
    validate_overwrite(output_path, overwrite)
    sources = open_labeled_clouds(paths, ReadOptions(label_field, units, columns))
    validate_same_crs(sources)
    with create_temporary_directory("terrain-") as directory:
        cells = GroundCells(sources, resolution / sources[0].meters_per_unit[0], directory)
        if len(cells.sources_without_ground) == len(sources):
            raise InputError(
                f"{describe_sources(sources)}: has no ground points (class 2). Run `randla-ssl classify` first"
            )
        for source in cells.sources_without_ground:
            logger.warning("%s: has no ground points (class 2).", source.name)
        write_terrain_raster(cells, sources[0], output_path)
    if sources[0].georeference.wkt is None:
        logger.warning("%s: has no coordinate system, because %s defines none.", output_path, sources[0].name)
    return output_path
