"""Copy LAS files, and create them from other formats."""

import laspy
import numpy as np
import pytest

from randla_ssl import convert, info
from randla_ssl.errors import InputError
from randla_ssl.formats import open_cloud, validate_output, write_cloud
from tests.formats.cloud_samples import (
    LABELS,
    RGB,
    XYZ,
    get_rgb,
    make_las_data,
    make_sample_points,
    make_structured_array,
    write_and_open_las,
)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize(("point_format", "version"), [(0, "1.2"), (3, "1.2"), (5, "1.3"), (6, "1.4"), (8, "1.4")])
def test_copy_changes_only_the_class_codes(tmp_path, suffix, point_format, version):
    las = make_las_data(point_format, version, point_count=300, crs=2154)
    source = write_and_open_las(las, tmp_path / f"in{suffix}")
    labels = np.tile([31, -1, 0], 100)
    assert write_cloud(source, tmp_path / f"out{suffix}", labels) == []

    las.classification = np.tile([31, 3, 0], 100)
    output_las = laspy.read(tmp_path / f"out{suffix}")
    assert output_las.points.array.tobytes() == las.points.array.tobytes()
    assert output_las.header.parse_crs().to_epsg() == 2154
    assert output_las.vlrs.get_by_id("someone")[0].record_data == b"keep me"
    assert version != "1.4" or output_las.evlrs[0].record_data == b"me too"


def test_las_to_laz_round_trip_is_byte_identical(tmp_path):
    make_las_data(point_count=300, crs=2154).write(tmp_path / "a.las")
    convert(tmp_path / "a.las", tmp_path / "b.laz")
    convert(tmp_path / "b.laz", tmp_path / "c.las")
    assert (tmp_path / "c.las").read_bytes() == (tmp_path / "a.las").read_bytes()


def test_extra_fields_are_added_then_replaced(tmp_path):
    las = make_las_data()
    write_cloud(
        write_and_open_las(las, tmp_path / "a.laz"),
        tmp_path / "b.laz",
        extra_fields={"score": np.float32([0.25, 0.5, 1])},
    )
    write_cloud(open_cloud(tmp_path / "b.laz"), tmp_path / "c.laz", extra_fields={"score": np.float32([1, 2, 3])})
    output_las = laspy.read(tmp_path / "c.laz")
    assert list(output_las.point_format.extra_dimension_names) == ["depth", "score"]
    assert output_las.score.tolist() == [1, 2, 3]
    np.testing.assert_array_equal(output_las.depth, las.depth)
    with pytest.raises(InputError, match="'user_data', which cannot hold"):
        write_cloud(
            open_cloud(tmp_path / "a.laz"), tmp_path / "d.laz", extra_fields={"user_data": np.array([1, 2, 300])}
        )


def test_new_field_is_appended_after_undescribed_extra_bytes(tmp_path):
    make_las_data().write(tmp_path / "a.las")
    (tmp_path / "a.las").write_bytes((tmp_path / "a.las").read_bytes().replace(b"LASF_Spec", b"Unrelated"))
    write_cloud(open_cloud(tmp_path / "a.las"), tmp_path / "b.las", extra_fields={"score": np.float32([1, 2, 3])})
    assert laspy.read(tmp_path / "b.las").score.tolist() == [1, 2, 3]


def test_class_code_out_of_range_is_rejected(tmp_path):
    old = write_and_open_las(make_las_data(3, "1.2"), tmp_path / "a.las")
    validate_output(old, tmp_path / "b.las", class_codes=[2, 31])
    with pytest.raises(InputError, match=r"class code 64 does not fit .* point format 3"):
        write_cloud(old, tmp_path / "b.las", np.array([2, 64, 2]))
    with pytest.raises(InputError, match="class code 256 does not fit"):
        validate_output(open_cloud(XYZ), tmp_path / "b.laz", class_codes=[256])
    with pytest.raises(InputError, match="class code 300 does not fit"):
        convert(
            make_structured_array(x=XYZ[:, 0], y=XYZ[:, 1], z=XYZ[:, 2], label=np.array([1, 2, 300])),
            tmp_path / "b.laz",
        )
    assert [path.name for path in tmp_path.iterdir()] == ["a.las"]


def test_conversion_to_las_preserves_the_points(tmp_path):
    assert convert(make_sample_points(), tmp_path / "a.laz") == []
    las = laspy.read(tmp_path / "a.laz")
    assert las.header.scales.tolist() == [0.01] * 3
    np.testing.assert_allclose([*las.xyz, las.header.mins], [*XYZ, XYZ.min(0)], rtol=0, atol=1e-9)
    assert las.red.tolist() == (RGB[:, 0].astype(int) * 257).tolist()
    assert las.classification.tolist() == LABELS.tolist()
    np.testing.assert_array_equal(get_rgb(open_cloud(tmp_path / "a.laz").read()), RGB)


def test_conversion_to_las_warns_about_losses(tmp_path):
    x = np.array([0, np.pi * 1e4, np.nan])
    cloud = make_structured_array(x=x, y=x, z=x, intensity=np.array([-0.5, 0.25, 0]), label=np.array([-1, 2, 2]))
    assert convert(cloud, tmp_path / "a.las") == [
        "not kept: 1 points that are not finite, which LAS cannot hold",
        "'intensity' does not fit LAS as it is, so it is kept in the extra field 'source_intensity'",
        "coordinates are rounded to multiples of 1e-05",
        "points without a label now have class 0",
    ]
    assert open_cloud(tmp_path / "a.las").read().channels["intensity"].tolist() == [-0.5, 0.25]


@pytest.mark.parametrize(("dtype", "no_data"), [("u1", 255), ("u1", 0), ("i2", 9999), ("f4", 1e30)])
def test_no_data_value_reads_as_unlabeled(tmp_path, dtype, no_data):
    las = make_las_data()
    las.add_extra_dim(laspy.ExtraBytesParams("species", dtype, no_data=[no_data]))
    las.species = np.array([4, no_data, 5], dtype)
    las.write(tmp_path / "a.las")
    source = open_cloud(tmp_path / "a.las", "species")
    assert source.read().labels.tolist() == [4, -1, 5]
    assert write_cloud(source, tmp_path / "b.las", np.array([6, -1, 6])) == []
    assert info(tmp_path / "b.las", "species")["classes"] == {6: 2}
    assert "the no_data value of 'species'" in "".join(write_cloud(source, tmp_path / "b.ply"))
    if dtype != "f4":
        assert "reads as unlabeled" in write_cloud(source, tmp_path / "c.las", np.full(3, no_data))[0]


@pytest.fixture
def waveform_path(tmp_path):
    las = make_las_data(9)
    las.header.global_encoding.waveform_data_packets_external = True
    las.write(tmp_path / "a.las")
    (tmp_path / "a.wdp").write_bytes(b"waveforms")
    return tmp_path / "a.las"


@pytest.mark.parametrize("name", ["b.las", "directory/b.laz", "a.laz"])
def test_external_waveforms_are_copied(waveform_path, tmp_path, name):
    assert convert(waveform_path, tmp_path / name) == []
    assert (tmp_path / name).with_suffix(".wdp").read_bytes() == b"waveforms"


def test_existing_waveform_file_is_not_replaced_without_overwrite(waveform_path, tmp_path):
    (tmp_path / "b.wdp").write_bytes(b"other")
    with pytest.raises(InputError, match=r"b\.wdp: already exists"):
        convert(waveform_path, tmp_path / "b.las")
    convert(waveform_path, tmp_path / "b.las", overwrite=True)
    assert (tmp_path / "b.wdp").read_bytes() == b"waveforms"


def test_lost_waveforms_are_reported(waveform_path, tmp_path):
    assert "not kept: the waveforms in a.wdp" in convert(waveform_path, tmp_path / "b.ply")
    (tmp_path / "a.wdp").unlink()
    assert "has no .wdp file" in convert(waveform_path, tmp_path / "b.las")[0]
