"""Which files are tiles of one survey."""

import numpy as np
import pyproj
import pytest
import shapely

from randla_ssl.formats import open_cloud
from randla_ssl.preprocessing.footprints import Footprint, create_footprint, group_footprints, identify_crs
from tests.samples import make_outdoor_scene, write_las

LAMBERT = ("EPSG", "2154")


def make_footprint(x, y, width=100, crs=LAMBERT, meters_per_unit=1.0):
    return Footprint(f"{x}_{y}.laz", shapely.box(x, y, x + width, y + width), crs, (meters_per_unit,) * 3)


@pytest.mark.parametrize(
    ("other", "expected_groups"),
    [
        (make_footprint(200, 0), [[0, 1, 2]]),
        (make_footprint(195, 0), [[0, 1, 2]]),
        (make_footprint(900, 0), [[0, 1, 2]]),
        (make_footprint(200, 0, crs=("EPSG", "28992")), [[0, 1]]),
        (make_footprint(200, 0, crs=None), [[0, 1]]),
        (make_footprint(200, 0, meters_per_unit=0.3048), [[0, 1]]),
        (make_footprint(110, 10, width=20), [[0, 1]]),
        (make_footprint(100, 0), []),
    ],
    ids=["adjacent", "buffered", "distant", "other CRS", "no CRS", "other unit", "excerpt", "second epoch"],
)
def test_third_file_joins_two_tiles_only_if_it_is_another_tile(other, expected_groups):
    assert group_footprints([make_footprint(0, 0), make_footprint(100, 0), other]) == expected_groups


def test_files_without_crs_must_touch():
    footprints = [make_footprint(x, 0, crs=None) for x in (0, 500, 101, 600, 900)]
    assert group_footprints(footprints) == [[0, 2], [1, 3]]


def test_rooms_at_the_origin_are_not_neighbors(caplog):
    assert group_footprints([make_footprint(0, 0, width, crs=None) for width in np.linspace(3, 30, 200)]) == []
    assert "classified without neighbors" in caplog.text


def test_only_a_grid_with_a_missing_tile_is_reported(caplog):
    footprints = [make_footprint(100 * x, 100 * y) for x, y in np.ndindex(3, 3)]
    group_footprints(footprints)
    assert not caplog.text
    group_footprints(footprints[:4] + footprints[5:])
    assert "No tile covers x=150, y=150" in caplog.text


def test_stray_point_does_not_extend_a_footprint():
    xy = np.random.default_rng(0).uniform(1000, 1100, (500, 2))
    xy[0] = 0
    assert create_footprint(open_cloud(make_outdoor_scene()), xy).hull.area < 100**2


def test_crs_is_identified_in_any_spelling(tmp_path):
    spellings = ["EPSG:2154", pyproj.CRS(2154).to_wkt("WKT1_ESRI"), "EPSG:28992"]
    paths = [write_las(tmp_path / f"{index}.las", make_outdoor_scene(), crs) for index, crs in enumerate(spellings)]
    first_crs, second_crs, other_crs = (identify_crs(open_cloud(path)) for path in paths)
    assert first_crs == second_crs != other_crs
