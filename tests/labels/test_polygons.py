import numpy as np
import pyproj
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from randla_ssl.errors import InputError
from randla_ssl.formats import Cloud, open_cloud
from randla_ssl.formats.polygons import Polygons
from randla_ssl.labels import polygons as polygons_module
from randla_ssl.labels.polygons import (
    assign_polygon_codes,
    label_points,
    overlaps_source,
    read_polygons,
    validate_overlap,
)
from tests.formats.cloud_samples import US_FOOT, XYZ, make_las_data, write_and_open_las
from tests.formats.polygon_samples import write_polygons
from tests.formats.test_crs import open_las_with_crs

# It contains the first sample point, at a distance of 2 units from its boundary.
SQUARE = shapely.box(*(XYZ[0, :2] - 2), *(XYZ[0, :2] + 3))


@given(st.integers(0, 2**32))
def test_labels_equal_a_brute_force_search(seed):
    rng = np.random.default_rng(seed)
    centers = shapely.points(rng.uniform(0, 20, (6, 2)))
    # The discs have 9 to 161 vertices, and every second one has a hole.
    discs = [center.buffer(rng.uniform(2, 8), quad_segs=int(rng.integers(2, 41))) for center in centers]
    geometries = shapely.difference(discs, shapely.buffer(centers, [0, 1] * 3))
    polygons = Polygons("a", geometries, list("abcdef"), np.arange(6), None)
    code_by_label = {"a": 2, "b": 2, "c": 6, "d": 9, "e": 64}
    cloud = Cloud(rng.uniform(0, 20, (200, 3)), usable=rng.random(200) < 0.9)
    expected_rows = []
    for index in np.flatnonzero(cloud.usable):
        point = shapely.Point(cloud.xyz[index, :2])
        matches = [(polygon.area, label, polygon) for polygon, label in zip(geometries, "abcdef", strict=True)]
        _, label, polygon = min((match for match in matches if match[2].covers(point)), default=(0, None, None))
        if label in code_by_label:
            expected_rows.append((index, code_by_label[label], polygon.boundary.distance(point)))
    source = open_cloud(cloud)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(polygons_module, "SMALL_CHUNK_SIZE", 64)
        rows = np.column_stack(label_points(polygons, source, code_by_label))
    np.testing.assert_allclose(rows, np.reshape(expected_rows, (-1, 3)), atol=1e-5)


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".geojson"])
@pytest.mark.parametrize(
    ("cloud_crs", "meters_per_unit"),
    [("EPSG:2154", 1), ("EPSG:2154+5720", 1), ("EPSG:3006", 1), ("EPSG:2263+6360", US_FOOT)],
)
def test_polygons_are_reprojected(tmp_path, suffix, cloud_crs, meters_per_unit):
    # EPSG:4326 and EPSG:3006 define the northing as their first axis.
    transformer = pyproj.Transformer.from_crs(cloud_crs, 4326, always_xy=True)
    geographic_square = shapely.transform(SQUARE, transformer.transform, interleaved=False)
    polygons = read_polygons(write_polygons(tmp_path / f"water{suffix}", [geographic_square], "EPSG:4326"))
    source = write_and_open_las(make_las_data(crs=cloud_crs), tmp_path / "a.las")
    validate_overlap(polygons, [source])
    point_indices, class_codes, distances = label_points(polygons, source, {"water": 9})
    assert (point_indices.tolist(), class_codes.tolist()) == ([0], [9])
    assert distances == pytest.approx([2 * meters_per_unit], abs=0.01)


def test_unit_key_overrides_the_unit_of_the_crs(tmp_path):
    source = open_las_with_crs(tmp_path / "a.las", keys={1024: 1, 3072: 2154, 3076: 9002})
    path = write_polygons(tmp_path / "water.gpkg", [shapely.transform(SQUARE, lambda xy: xy * 0.3048)])
    assert label_points(read_polygons(path), source, {"water": 9})[2] == pytest.approx([2 * 0.3048])


def test_polygons_are_reprojected_to_a_user_defined_projection(tmp_path):
    # This is UTM zone 10 on NAD83, in feet.
    source = open_las_with_crs(tmp_path / "a.las", keys={1024: 1, 2048: 4269, 3072: 32767, 3074: 16010, 3076: 9002})
    path = write_polygons(tmp_path / "water.gpkg", [shapely.transform(SQUARE, lambda xy: xy * 0.3048)], "EPSG:26910")
    assert label_points(read_polygons(path), source, {"water": 9})[2] == pytest.approx([2 * 0.3048])


@pytest.mark.parametrize(("polygon_crs", "cloud_crs"), [(None, 2154), ("EPSG:2154", None)])
def test_undeclared_crs_requires_overlap(tmp_path, caplog, polygon_crs, cloud_crs):
    source = write_and_open_las(make_las_data(crs=cloud_crs), tmp_path / "a.las")
    polygons = read_polygons(write_polygons(tmp_path / "water.shp", [SQUARE], polygon_crs))
    validate_overlap(polygons, [source])
    assert "declares no coordinate system" in caplog.text
    assert label_points(polygons, source, {"water": 9})[0].tolist() == [0]
    polygons = read_polygons(write_polygons(tmp_path / "lakes.shp", [shapely.box(1, 2, 3, 4)], polygon_crs))
    with pytest.raises(InputError, match=r"no polygon overlaps.*Declare the coordinate system of"):
        validate_overlap(polygons, [source])


@pytest.mark.parametrize("south", [45, -90])
def test_distant_polygons_name_both_extents(tmp_path, south):
    source = write_and_open_las(make_las_data(crs=2154), tmp_path / "a.las")
    polygons = read_polygons(write_polygons(tmp_path / "water.gpkg", [shapely.box(1, south, 2, 46)], "EPSG:4326"))
    assert not overlaps_source(polygons, source)
    assert [len(values) for values in label_points(polygons, source, {"water": 9})] == [0, 0, 0]
    expected = rf"water\.gpkg: no polygon overlaps .*a\.las.*x 1 to 2 and y {south} to 46.*x 770614\.04 to 770627\.46"
    with pytest.raises(InputError, match=expected):
        validate_overlap(polygons, [source])


def test_one_overlapping_tile_suffices(tmp_path):
    polygons = read_polygons(write_polygons(tmp_path / "water.gpkg", [SQUARE]))
    sources = [open_cloud(XYZ + 1000), open_cloud(XYZ), open_cloud(XYZ[:1])]
    assert [overlaps_source(polygons, source) for source in sources] == [False, True, True]
    validate_overlap(polygons, sources)


def test_stale_header_bounds_are_ignored(tmp_path):
    path = write_and_open_las(make_las_data(crs=2154), tmp_path / "a.las").path
    content = bytearray(path.read_bytes())
    content[179:227] = bytes(48)
    path.write_bytes(content)
    assert overlaps_source(read_polygons(write_polygons(tmp_path / "water.gpkg", [SQUARE])), open_cloud(path))


def test_custom_names_avoid_the_codes_of_the_file_and_of_the_clicks(tmp_path):
    las = make_las_data()
    las.classification = [2, 64, 2]
    source = write_and_open_las(las, tmp_path / "a.las")
    polygons = read_polygons(write_polygons(tmp_path / "a.gpkg", [SQUARE] * 4, label=["Buildings", "9", "OAK", "car"]))
    code_by_label, class_names = assign_polygon_codes(polygons, [source], {70: "oak"}, reserved_codes=[65])
    assert code_by_label == {"Buildings": 6, "9": 9, "OAK": 70, "car": 66}
    assert class_names == {6: "Buildings", 70: "OAK", 66: "car"}


@pytest.mark.parametrize("code", [-1, 2.5])
def test_invalid_code_names_its_feature(tmp_path, code):
    with pytest.raises(InputError, match=f"feature 2 has the class {code}"):
        read_polygons(write_polygons(tmp_path / "a.gpkg", [SQUARE] * 2, code=[6, code]))
