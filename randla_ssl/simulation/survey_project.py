"""Write a simulated landscape as the files with which a survey project starts."""

import json
from pathlib import Path

import laspy
import numpy as np
import pyproj
import shapely

from randla_ssl.filesystem import write_atomically
from randla_ssl.formats.class_names import STANDARD_CLASS_NAMES
from randla_ssl.formats.source import UNCLASSIFIED
from randla_ssl.formats.writing import validate_overwrite

CRS = "EPSG:32632"
# The landscape's center in `CRS`, which is the corner that the four tiles share.
ORIGIN = np.array([500_000.0, 5_400_000.0, 300.0])
GROUND = 2
BUILDING = 6
CLICKED_CODES = (3, 4, 5, BUILDING)
CLICKS_PER_CLASS = 15
# Footprints are the union of the cells of this side, in meters, that hold a building point.
FOOTPRINT_CELL_SIZE = 0.5


def write_survey_project(points: np.ndarray, directory: Path, *, overwrite: bool = False) -> None:
    """Write `tiles/`, in which only the ground is classified, `reference/`, `footprints.geojson` and `clicks.csv`.

    Args:
        points: (N,) the result of `generate_landscape`.
        directory: The project's directory.
        overwrite: Whether `directory` may exist.

    Raises:
        InputError: `directory` exists, and `overwrite` is False.
    """
    validate_overwrite(directory, overwrite)
    xyz = (np.column_stack([points[axis] for axis in "xyz"]) + ORIGIN).round(2)
    codes = points["label"]
    raw_codes = np.where(codes == GROUND, GROUND, UNCLASSIFIED)
    tile_indices = 2 * (points["y"] >= 0) + (points["x"] >= 0)
    for tile_index, name in enumerate(["southwest", "southeast", "northwest", "northeast"]):
        mask = tile_indices == tile_index
        _write_tile(directory / "tiles" / f"{name}.laz", points[mask], xyz[mask], raw_codes[mask])
        _write_tile(directory / "reference" / f"{name}.laz", points[mask], xyz[mask], codes[mask])
    _write_text(directory / "footprints.geojson", _format_footprints(xyz[codes == BUILDING, :2]))
    _write_text(directory / "clicks.csv", _format_clicks(xyz, codes))


def _write_tile(path: Path, points: np.ndarray, xyz: np.ndarray, codes: np.ndarray) -> None:
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.offsets = ORIGIN
    header.add_crs(pyproj.CRS(CRS))
    las = laspy.LasData(header)
    las.xyz = xyz
    las.return_number = points["return_number"]
    las.number_of_returns = points["number_of_returns"]
    las.classification = codes
    with write_atomically(path) as temporary_path:
        las.write(temporary_path)


def _format_footprints(xy: np.ndarray) -> str:
    """Trace the outlines of the building points `xy` (n, 2), as GeoJSON in longitude and latitude."""
    size = FOOTPRINT_CELL_SIZE
    corners = np.unique(xy // size, axis=0) * size
    outlines = shapely.union_all(shapely.box(*corners.T, *(corners + size).T))
    outlines = outlines.buffer(size).buffer(-1.5 * size).simplify(size)
    transformer = pyproj.Transformer.from_crs(CRS, "EPSG:4326", always_xy=True)
    polygons = shapely.get_parts(shapely.transform(outlines, transformer.transform, interleaved=False))
    features = [
        {"type": "Feature", "properties": {"class": "building"}, "geometry": polygon.__geo_interface__}
        for polygon in polygons
    ]
    return json.dumps({"type": "FeatureCollection", "features": features})


def _format_clicks(xyz: np.ndarray, codes: np.ndarray) -> str:
    rng = np.random.default_rng(0)
    lines = ["x,y,z,label"]
    for code in CLICKED_CODES:
        for x, y, z in rng.permutation(xyz[codes == code])[:CLICKS_PER_CLASS]:
            lines.append(f"{x:.2f},{y:.2f},{z:.2f},{STANDARD_CLASS_NAMES[code][0]}")
    return "\n".join(lines) + "\n"


def _write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text)
