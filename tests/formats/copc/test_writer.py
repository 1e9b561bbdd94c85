"""COPC output, read back with laspy's and PDAL's COPC readers."""

import errno
import json

import laspy
import numpy as np
import pyproj
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from laspy.copc import Bounds, load_octree_for_query

from randla_ssl import convert
from randla_ssl.errors import InputError
from randla_ssl.formats import open_cloud, write_cloud
from randla_ssl.formats.copc import octree
from tests.formats.cloud_samples import XYZ, make_las_data, write_and_open_las
from tests.formats.pdal import require_pdal, run_pdal
from tests.formats.test_crs import open_las_with_crs

POINT_COUNT = 20_000


@pytest.fixture(scope="module", autouse=True)
def small_nodes():
    """A few thousand points fill several levels."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(octree, "MAX_LEAF_POINTS", 300)
        yield


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """A LAS file with a dense center and ascending GPS times, and its COPC copy."""
    directory = tmp_path_factory.mktemp("survey")
    las = make_las_data(8, point_count=POINT_COUNT, crs="EPSG:2154+5720")
    las.xyz = XYZ[0] + np.random.default_rng(0).laplace(size=(POINT_COUNT, 3)) * [5, 5, 0.2]
    las.write(directory / "a.las")
    assert convert(directory / "a.las", directory / "a.copc.laz") == []
    return las, directory / "a.copc.laz"


def query_points(path, **query):
    with laspy.CopcReader.open(path) as reader:
        return reader.query(**query)


def sort_by_time(points):
    return points[np.argsort(points.gps_time)]


@pytest.mark.parametrize("point_format", range(11))
def test_every_point_format_keeps_its_fields_records_and_crs(tmp_path, point_format):
    version = "1.4" if point_format > 5 else "1.3" if point_format > 3 else "1.2"
    las = make_las_data(point_format, version, point_count=30, crs=2154)
    source = write_and_open_las(las, tmp_path / "a.las")
    labels = np.resize([200, -1], 30)
    write_cloud(source, tmp_path / "a.copc.laz", labels, {"index": np.arange(30)})
    points = query_points(tmp_path / "a.copc.laz")
    points = points[np.argsort(points["index"])]
    assert points.point_format.id in (6, 7, 8)
    np.testing.assert_array_equal(points.classification, np.where(labels < 0, las.classification, labels))
    for name in set(las.point_format.dimension_names) - {"classification", "scan_angle_rank"}:
        np.testing.assert_array_equal(np.asarray(points[name]), np.asarray(las[name]), name)
    if point_format < 6:
        np.testing.assert_allclose(points.scan_angle * 0.006, las.scan_angle_rank, atol=0.003)
    header = laspy.read(tmp_path / "a.copc.laz").header
    assert header.global_encoding.wkt
    assert pyproj.CRS(header.vlrs.get("WktCoordinateSystemVlr")[0].string).to_epsg() == 2154
    user_payloads = [record.record_data for record in [*header.vlrs, *header.evlrs] if record.user_id == "someone"]
    assert user_payloads == [b"keep me", b"me too"][: 2 if version == "1.4" else 1]


def test_every_input_format_gives_the_points_of_an_ordinary_laz_copy(tmp_path, sample_paths):
    for path in sample_paths:
        convert(path, tmp_path / "a.laz", overwrite=True)
        convert(path, tmp_path / "a.copc.laz", overwrite=True)
        expected = laspy.read(tmp_path / "a.laz")
        points = query_points(tmp_path / "a.copc.laz")
        for name in set(expected.point_format.dimension_names) - {"scan_angle_rank"}:
            np.testing.assert_array_equal(np.asarray(points[name]), np.asarray(expected[name]), f"{path}: {name}")


def test_header_and_info_describe_the_points(survey):
    las, path = survey
    with laspy.CopcReader.open(path) as reader:
        np.testing.assert_array_equal([reader.header.mins, reader.header.maxs], [las.xyz.min(0), las.xyz.max(0)])
        expected_counts = np.bincount(las.return_number, minlength=16)[1:]
        np.testing.assert_array_equal(reader.header.number_of_points_by_return, expected_counts)
        assert (reader.copc_info.gps_min, reader.copc_info.gps_max) == (0, las.gps_time[-1])
    assert sort_by_time(laspy.read(path).points).array.tobytes() == las.points.array.tobytes()


@settings(max_examples=12)
@given(st.integers(0, 2**32))
def test_spatial_query_returns_exactly_the_points_in_its_box(survey, seed):
    las, path = survey
    xyz = las.xyz
    corners = xyz[np.random.default_rng(seed).choice(POINT_COUNT, 3)]
    bounds = Bounds(corners.min(axis=0), corners.max(axis=0))
    inside_mask = ((bounds.mins <= xyz) & (xyz <= bounds.maxs)).all(axis=1)
    assert sort_by_time(query_points(path, bounds=bounds)).array.tobytes() == las.points[inside_mask].array.tobytes()


def test_root_holds_one_point_of_each_occupied_cell(survey):
    las, path = survey
    with laspy.CopcReader.open(path) as reader:
        info = reader.copc_info
        root_points = reader.query(level=0)
        nodes = load_octree_for_query(reader.source, info, reader.root_page)
    assert max(node.key.level for node in nodes) >= 3
    corner = info.center - info.halfsize
    root_cells = (np.column_stack([root_points[axis] for axis in "xyz"]) - corner) // info.spacing
    assert sorted(root_cells.tolist()) == np.unique((las.xyz - corner) // info.spacing, axis=0).tolist()


def test_streaming_gives_the_same_file_and_leaves_no_other(survey, tmp_path, monkeypatch):
    _, path = survey
    monkeypatch.setattr(octree, "MAX_IN_MEMORY_BYTES", 50_000)
    monkeypatch.setattr(octree, "BATCH_BYTES", 30_000)
    monkeypatch.setattr("randla_ssl.formats.copc.writer.COMPRESSION_BATCH_BYTES", 30_000)
    convert(path.with_name("a.las"), tmp_path / "a.copc.laz")
    assert [output_path.read_bytes() for output_path in tmp_path.iterdir()] == [path.read_bytes()]


def test_copc_input_gets_one_new_index(survey, tmp_path):
    las, path = survey
    assert convert(path, tmp_path / "b.copc.laz") == []
    assert sort_by_time(query_points(tmp_path / "b.copc.laz")).array.tobytes() == las.points.array.tobytes()
    header = open_cloud(tmp_path / "b.copc.laz").header
    assert [record.key[1] for record in header.vlrs + header.evlrs if record.key.user_id == b"copc"] == [1, 1000]


@pytest.mark.parametrize("xyz", [XYZ[:1], XYZ[[0] * 1000], np.concatenate([np.zeros((1000, 3)), XYZ])])
def test_coincident_and_distant_points_are_kept(tmp_path, xyz):
    convert(xyz, tmp_path / "a.copc.laz")
    points = query_points(tmp_path / "a.copc.laz")
    np.testing.assert_allclose(np.sort(points.x), np.sort(xyz[:, 0]), rtol=0, atol=1e-6)


def test_extra_field_with_the_name_of_a_new_dimension_is_renamed(tmp_path):
    las = make_las_data(0, "1.2")
    las.add_extra_dim(laspy.ExtraBytesParams("scan_angle", "f4"))
    las["scan_angle"] = [1, 2, 3]
    warnings = write_cloud(write_and_open_las(las, tmp_path / "a.las"), tmp_path / "a.copc.laz")
    assert warnings == ["the extra field 'scan_angle' is now 'source_scan_angle'"]
    assert query_points(tmp_path / "a.copc.laz").source_scan_angle.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("keys", "expected_name"),
    [
        ({1024: 1, 3072: 26910, 4096: 5703, 4099: 9001}, "NAD83 / UTM zone 10N + NAVD88 height"),
        ({1024: 1, 3072: 26910, 4096: 5703, 4099: 9003}, "NAD83 / UTM zone 10N"),
        ({1024: 1, 3072: 26910, 4099: 9002}, "NAD83 / UTM zone 10N"),
        ({1024: 1, 3072: 26910, 3076: 9003}, "NAD83 / UTM zone 10N"),
        ({1024: 1, 2048: 4269, 3072: 32767, 3074: 16010, 3076: 9002}, ""),
    ],
)
def test_geotiff_keys_become_wkt_with_the_same_units(tmp_path, keys, expected_name):
    source = open_las_with_crs(tmp_path / "a.las", keys=keys)
    assert write_cloud(source, tmp_path / "a.copc.laz") == []
    assert open_cloud(tmp_path / "a.copc.laz").meters_per_unit == pytest.approx(source.meters_per_unit, rel=1e-9)
    crs = laspy.read(tmp_path / "a.copc.laz").header.parse_crs()
    assert crs.name.startswith(expected_name)
    assert crs.to_2d().coordinate_operation.params[1].value == -123
    assert ("North American Vertical Datum 1988" in crs.to_wkt()) == (4096 in keys)


def test_geotiff_keys_without_an_equivalent_are_kept(tmp_path):
    source = open_las_with_crs(tmp_path / "a.las", keys={1024: 1, 3072: 32767, 3076: 32767, 4099: 32767}, unit_size=0.5)
    assert "have no equivalent in WKT" in write_cloud(source, tmp_path / "a.copc.laz")[0]
    assert open_cloud(tmp_path / "a.copc.laz").meters_per_unit == (0.5, 0.5, 0.5)


def test_full_disk_leaves_no_file(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(octree.RecordFile, "append_records", raise_disk_full)
    with pytest.raises(InputError, match=r"a\.copc\.laz: cannot be written: No space left"):
        convert(XYZ, tmp_path / "a.copc.laz")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_pdal_reads_every_field_and_the_points_in_a_box(survey, tmp_path):
    require_pdal()
    las, path = survey
    metadata = json.loads(run_pdal("info", "--metadata", path))["metadata"]
    assert metadata["copc"]
    assert pyproj.CRS(metadata["srs"]["compoundwkt"]).name == las.header.parse_crs().name
    min_x, min_y = XYZ[0, :2] - 3.005
    max_x, max_y = XYZ[0, :2] + 1.005
    inside_mask = (([min_x, min_y] < las.xyz[:, :2]) & (las.xyz[:, :2] < [max_x, max_y])).all(axis=1)
    output_options = ["--writers.las.forward=all", "--writers.las.extra_dims=all"]
    box_option = f"--readers.copc.bounds=([{min_x},{max_x}],[{min_y},{max_y}])"
    for input_options, expected in (([], las.points), ([box_option], las.points[inside_mask])):
        run_pdal("translate", path, tmp_path / "b.las", "--reader=readers.copc", *input_options, *output_options)
        points = sort_by_time(laspy.read(tmp_path / "b.las").points)
        for name in las.point_format.dimension_names:
            np.testing.assert_array_equal(np.asarray(points[name]), np.asarray(expected[name]), name)
