"""Write a terrain model as a tiled GeoTIFF, one block at a time."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyproj
import rasterio
from rasterio.windows import Window

from randla_ssl.errors import InputError
from randla_ssl.formats import CloudSource
from randla_ssl.formats.crs import get_unit_name
from randla_ssl.formats.errors import write_output_atomically
from randla_ssl.postprocessing.ground_cells import GroundCells
from randla_ssl.postprocessing.terrain_surface import interpolate_terrain

NODATA = -9999.0
TILE_SIZE = 256
# A multiple of `TILE_SIZE`, so that each compressed tile is written once.
BLOCK_SIZE = 3 * TILE_SIZE
CLOSING_METERS = 10.0
MAX_GAP_METERS = 100.0
# The limits, in cells, of the margin around a block. The upper one bounds the memory at fine resolutions.
MIN_MARGIN = 4
MAX_MARGIN = 500
GDAL_CACHE_MEGABYTES = 64


def validate_same_crs(sources: Sequence[CloudSource]) -> None:
    """Check that files can be merged into one raster.

    Args:
        sources: The files.

    Raises:
        InputError: A file is not in projected coordinates, or differs from the first in its system or its units.
    """
    first_source = sources[0]
    first_wkt = first_source.georeference.wkt
    for source in sources:
        source.validate_projected()
        wkt = source.georeference.wkt
        is_same_crs = wkt == first_wkt or (wkt and first_wkt and pyproj.CRS(wkt).equals(first_wkt))
        if not is_same_crs or not np.allclose(source.meters_per_unit, first_source.meters_per_unit, 1e-7, 0):
            raise InputError(
                f"{source.name}: its coordinate system (CRS) is {_describe_crs(source)}, but that of "
                f"{first_source.name} is {_describe_crs(first_source)}. One raster needs one system"
            )


def write_terrain_raster(cells: GroundCells, source: CloudSource, output_path: Path) -> None:
    """Interpolate the terrain, and write it atomically.

    Args:
        cells: The ground of all files.
        source: One of the files, whose coordinate system and units the raster gets.
        output_path: The GeoTIFF file.
    """
    size = cells.cell_size
    cell_meters = size * source.meters_per_unit[0]
    margin = min(max(math.ceil(MAX_GAP_METERS / cell_meters), MIN_MARGIN), MAX_MARGIN)
    closing_size = min(math.ceil(CLOSING_METERS / cell_meters), margin // 2)
    width = len(cells.columns)
    height = len(cells.rows)
    with (
        write_output_atomically(output_path) as temporary_path,
        rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_MEGABYTES * 2**20),
        rasterio.open(
            temporary_path,
            "w",
            driver="GTiff",
            width=width,
            height=height,
            count=1,
            dtype="float32",
            nodata=NODATA,
            crs=source.georeference.wkt,
            transform=rasterio.Affine(size, 0, cells.columns.start * size, 0, -size, cells.rows.stop * size),
            tiled=True,
            blockxsize=TILE_SIZE,
            blockysize=TILE_SIZE,
            compress="deflate",
            predictor=3,
            bigtiff="if_safer",
        ) as dataset,
    ):
        if source.has_units:
            dataset.units = [_describe_unit(source.meters_per_unit[2])]
        for top, left in itertools.product(range(0, height, BLOCK_SIZE), range(0, width, BLOCK_SIZE)):
            # The raster's first row is the northernmost one.
            rows = cells.rows[max(height - top - BLOCK_SIZE, 0) : height - top]
            columns = cells.columns[left : left + BLOCK_SIZE]
            window_rows, row_slice = _add_margin(rows, cells.rows, margin, closing_size)
            window_columns, column_slice = _add_margin(columns, cells.columns, margin, closing_size)
            window = cells.read_window(window_columns, window_rows)
            if window is not None:
                elevations = interpolate_terrain(window, (row_slice, column_slice), closing_size, margin)
                pixels = np.nan_to_num(elevations[::-1].astype(np.float32), nan=NODATA)
                dataset.write(pixels, 1, window=Window(left, top, len(columns), len(rows)))


def _add_margin(span: range, bounds: range, margin: int, padding: int) -> tuple[range, slice]:
    """Extend `span` by `margin`, up to `padding` beyond `bounds`. Returns the new range, and `span`'s slice of it."""
    start = max(span.start - margin, bounds.start - padding)
    stop = min(span.stop + margin, bounds.stop + padding)
    return range(start, stop), slice(span.start - start, span.stop - start)


def _describe_unit(meters: float) -> str:
    return get_unit_name(abs(meters)) or f"{abs(meters):g} m"


def _describe_crs(source: CloudSource) -> str:
    horizontal_unit, _, vertical_unit = map(_describe_unit, source.meters_per_unit)
    return f"{source.crs or 'undeclared'} with x and y in {horizontal_unit} and z in {vertical_unit}"
