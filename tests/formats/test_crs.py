"""Coordinate reference systems, units and axes."""

import laspy
import numpy as np
import pyproj
import pytest

from randla_ssl.errors import InputError
from randla_ssl.formats import open_cloud, write_cloud
from tests.formats.cloud_samples import US_FOOT, XYZ, make_las_data, write_and_open_las


def open_las_with_crs(path, crs=None, keys=None, unit_size=None):
    las = make_las_data(crs=crs) if keys is None else make_las_data(3, "1.2")
    if keys is not None:
        entries = [(key, 0, 1, value) for key, value in keys.items()]
        if unit_size is not None:
            entries.append((3077, 34736, 1, 1))
            las.vlrs.append(laspy.VLR("LASF_Projection", 34736, "", np.array([9, unit_size], "<f8").tobytes()))
        directory = np.array([(1, 1, 0, len(entries)), *entries], "<u2")
        las.vlrs.append(laspy.VLR("LASF_Projection", 34735, "", directory.tobytes()))
    return write_and_open_las(las, path)


def open_las_in_feet(path):
    las = make_las_data(point_count=6, crs=2263)
    las.classification = [0, 1, 2, 7, 18, 6]
    return write_and_open_las(las, path)


@pytest.mark.parametrize(
    ("crs", "expected"),
    [("EPSG:2154", (1, 1, 1)), ("EPSG:2263", (US_FOOT,) * 3), ("EPSG:26910+6360", (1, 1, US_FOOT))],
)
def test_units_are_read_from_the_wkt(tmp_path, crs, expected):
    source = write_and_open_las(make_las_data(crs=crs), tmp_path / "a.las")
    source.validate_projected()
    assert source.meters_per_unit == pytest.approx(expected)


def test_units_are_read_from_the_geotiff_keys_of_a_custom_projection(tmp_path):
    source = open_las_with_crs(tmp_path / "a.las", keys={1024: 1, 2048: 4269, 3072: 32767, 3076: 9002, 4099: 9001})
    source.validate_projected()
    assert source.meters_per_unit == (0.3048, 0.3048, 1)


@pytest.mark.parametrize(("point_format", "version"), [(3, "1.2"), (6, "1.4")])
def test_geographic_coordinates_are_rejected_with_a_reprojection_command(tmp_path, point_format, version):
    source = write_and_open_las(make_las_data(point_format, version, crs=4326), tmp_path / "a.las")
    with pytest.raises(InputError, match=r"a.las: x and y are in degrees \(WGS 84.*pdal translate"):
        source.validate_projected()


@pytest.mark.parametrize("declaration", [{"crs": 4978}, {"keys": {1024: 3}}, {"keys": {2048: 4978}}])
def test_declared_geocentric_coordinates_are_rejected(tmp_path, declaration):
    with pytest.raises(InputError, match=r"a\.las: z is not vertical.*geocentric.*pdal translate"):
        open_las_with_crs(tmp_path / "a.las", **declaration).validate_projected()


@pytest.mark.parametrize(
    ("latitude", "longitude", "elevation"), [(45, 1, 100), (-33, 151, 0), (1, 104, 5), (89, 0, 4000)]
)
def test_undeclared_geocentric_coordinates_are_rejected(latitude, longitude, elevation):
    center = pyproj.Transformer.from_crs(4979, 4978).transform(latitude, longitude, elevation)
    xyz = np.concatenate([np.zeros((20, 3)), XYZ - XYZ[0] + center])
    with pytest.raises(InputError, match=r"geocentric \(inferred from their values\)"):
        open_cloud(xyz).validate_projected()


def test_northing_equal_to_the_earth_radius_is_accepted():
    open_cloud(XYZ - XYZ[0] + [500_000, 6_358_500, 2000]).validate_projected()


@pytest.mark.parametrize(
    ("declaration", "expected"),
    [
        ({"crs": "EPSG:32631+5715"}, (1, 1, -1)),
        ({"keys": {1024: 1, 3072: 32631, 4096: 5715}}, (1, 1, -1)),
        ({"keys": {1024: 1, 3072: 32767, 3076: 32767}, "unit_size": 0.25}, (0.25, 0.25, 0.25)),
        ({"keys": {1024: 1, 3072: 32767, 3076: 9005, 4099: 9014}}, (0.3047972654, 0.3047972654, 1.8288)),
    ],
)
def test_declared_axes_are_converted_to_meters_with_z_up(tmp_path, declaration, expected):
    source = open_las_with_crs(tmp_path / "a.las", **declaration)
    source.validate_projected()
    assert source.meters_per_unit == pytest.approx(expected)
    assert source.has_units


@pytest.mark.parametrize("keys", [{3076: 32767}, {3076: 1234}, {3076: 9002, 4099: 32767}])
def test_unit_of_unknown_length_requires_the_units_option(tmp_path, keys):
    source = open_las_with_crs(tmp_path / "a.las", keys={1024: 1, 3072: 32767} | keys)
    with pytest.raises(InputError, match="unknown length; name it with --units"):
        source.validate_projected()
    source.set_units("ft")
    source.validate_projected()
    assert source.meters_per_unit == (0.3048,) * 3


@pytest.mark.parametrize(
    ("units", "meters"), [("m", 1), ("ft", 0.3048), ("us-ft", US_FOOT), ("cm", 0.01), ("mm", 0.001)]
)
def test_units_option_changes_the_scale_and_the_digest(tmp_path, units, meters):
    for source in (open_las_with_crs(tmp_path / "a.las"), open_cloud(XYZ)):
        digest_without_units = source.compute_digest()
        assert not source.has_units
        source.set_units(units)
        assert source.has_units
        assert source.meters_per_unit == (meters,) * 3
        assert source.compute_digest() != digest_without_units


def test_units_option_must_match_the_declared_unit(tmp_path):
    source = open_las_with_crs(tmp_path / "a.las", crs="EPSG:26910+6360")
    with pytest.raises(InputError, match=r"a\.las: declares its unit as m, which contradicts --units ft"):
        source.set_units("ft")
    with pytest.raises(InputError, match="--units yd: must be one of"):
        source.set_units("yd")
    source.set_units("m")
    assert source.meters_per_unit == pytest.approx((1, 1, US_FOOT))


@pytest.mark.parametrize("suffixes", [(".ply",), (".pcd",), (".ply", ".ply", ".pcd", ".pcd", ".ply")])
def test_ply_and_pcd_preserve_units_and_asprs_codes(tmp_path, suffixes):
    source = open_las_in_feet(tmp_path / "a.las")
    for index, suffix in enumerate(suffixes):
        write_cloud(source, tmp_path / f"{index}{suffix}", np.array([-1, -1, 5, -1, -1, 5]))
        source = open_cloud(tmp_path / f"{index}{suffix}")
    assert source.meters_per_unit == pytest.approx((US_FOOT,) * 3)
    assert source.unlabeled_codes == (0, 1)
    assert source.read().labels.tolist() == [0, 1, 5, 7, 18, 5]
    assert source.read().usable.tolist() == [True, True, True, False, False, True]


@pytest.mark.parametrize("suffix", [".csv", ".npy"])
def test_other_formats_warn_about_lost_units_and_asprs_codes(tmp_path, suffix):
    source = open_las_in_feet(tmp_path / "a.las")
    warnings = "\n".join(write_cloud(source, tmp_path / f"b{suffix}"))
    assert "Pass --units us-ft" in warnings
    assert "the codes 0, 1, 7, 18 in 'classification'" in warnings
    assert "the codes" not in "\n".join(write_cloud(source, tmp_path / f"c{suffix}", np.full(6, 2)))


def test_malformed_unit_comment_is_rejected(tmp_path):
    write_cloud(open_las_in_feet(tmp_path / "a.las"), tmp_path / "a.ply")
    (tmp_path / "a.ply").write_bytes((tmp_path / "a.ply").read_bytes().replace(b"per_unit ", b"per_unit -"))
    with pytest.raises(InputError, match="meters_per_unit comment"):
        open_cloud(tmp_path / "a.ply")
