"""Read LAS and LAZ files."""

import struct

import laspy
import numpy as np
import pytest

from randla_ssl import convert, info
from randla_ssl.errors import InputError
from randla_ssl.formats import open_cloud
from tests.formats.cloud_samples import make_las_data, write_and_open_las


def test_fields_match_laspy(tmp_path):
    las = make_las_data(8, point_count=30)
    source = write_and_open_las(las, tmp_path / "a.laz")
    fields = next(source.iterate_records())
    cloud = source.read()
    for name in ("gps_time", "scan_angle", "overlap", "depth"):
        np.testing.assert_array_equal(fields[name], las[name])
    for name in ("nir", "intensity", "return_number", "number_of_returns"):
        np.testing.assert_array_equal(cloud.channels[name], np.asarray(las[name]))
    np.testing.assert_array_equal(cloud.xyz, las.xyz)
    assert source.unlabeled_codes == (0, 1)


def test_withheld_and_noise_points_are_not_usable(tmp_path):
    las = make_las_data(point_count=5)
    las.classification = [2, 7, 18, 2, 1]
    las.withheld = [0, 0, 0, 1, 0]
    assert write_and_open_las(las, tmp_path / "a.las").read().usable.tolist() == [True, False, False, False, True]


def test_color_scale_is_detected_from_the_entire_file(tmp_path):
    las = make_las_data()
    las.red = [200, 200, 65535]
    las.green = [0, 0, 0]
    las.blue = [0, 0, 0]
    red_values = [chunk.channels["red"][0] for chunk in write_and_open_las(las, tmp_path / "a.las").iterate_chunks(1)]
    assert red_values == [0, 0, 1]


def set_las_count(path, count):
    data = bytearray(path.read_bytes())
    offset, struct_format = (247, "<Q") if data[25] == 4 else (107, "<I")
    struct.pack_into(struct_format, data, offset, count)
    path.write_bytes(data)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize(
    ("offset", "struct_format", "message"),
    [(247, "<Q", "states 4,000,000,000 points"), (100, "<I", "variable-length"), (243, "<I", "variable-length")],
)
def test_overstated_header_count_is_rejected(tmp_path, suffix, offset, struct_format, message):
    path = tmp_path / f"a{suffix}"
    make_las_data().write(path)
    data = bytearray(path.read_bytes())
    struct.pack_into(struct_format, data, offset, 4_000_000_000)
    path.write_bytes(data)
    with pytest.raises(InputError, match=message):
        info(path)


@pytest.mark.parametrize("stated_count", [0, 1, 100, 399])
@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize(("point_format", "version"), [(0, "1.2"), (3, "1.2"), (3, "1.4"), (7, "1.4")])
def test_stale_count_is_rejected_without_changing_the_file(tmp_path, point_format, version, suffix, stated_count):
    path = tmp_path / f"a{suffix}"
    make_las_data(point_format, version, point_count=400).write(path)
    set_las_count(path, stated_count)
    original = path.read_bytes()
    with pytest.raises(InputError, match=rf"a\{suffix}: its header states {stated_count} points, .* (about )?400\b"):
        convert(path, path, overwrite=True)
    assert path.read_bytes() == original


@pytest.mark.parametrize("trailer", [bytes(4096), struct.pack("<H16sHQ32s", 0, b"LAStools", 30, 5, b"") + b"index"])
def test_padding_and_unlisted_records_are_not_points(tmp_path, trailer):
    path = tmp_path / "a.las"
    make_las_data(3, "1.2").write(path)
    path.write_bytes(path.read_bytes() + trailer)
    assert info(path)["points"] == 3


@pytest.mark.parametrize("stated_count", [1000, 50_000, 50_100])
@pytest.mark.parametrize(("point_format", "version"), [(0, "1.2"), (6, "1.4")])
def test_stale_count_is_detected_across_laz_chunks(tmp_path, point_format, version, stated_count):
    make_las_data(point_format, version, point_count=50_400).write(tmp_path / "a.laz")
    set_las_count(tmp_path / "a.laz", stated_count)
    with pytest.raises(InputError, match=rf"states {stated_count:,} points, but it holds (about )?50,400"):
        open_cloud(tmp_path / "a.laz")


@pytest.mark.parametrize("backend", [laspy.LazBackend.Lazrs, laspy.LazBackend.LazrsParallel, laspy.LazBackend.Laszip])
@pytest.mark.parametrize(("point_format", "version"), [(1, "1.2"), (6, "1.4")])
@pytest.mark.slow
def test_correct_laz_counts_are_accepted(tmp_path, backend, point_format, version):
    for count in (0, 1, 2, 3, 17, 1000, 50_000, 50_001):
        for step in (0, 1):
            las = laspy.create(point_format=point_format, file_version=version)
            las.x = las.y = las.z = 1 + step * np.arange(float(count))
            with (tmp_path / "a.laz").open("wb+") as file:
                las.write(file, do_compress=True, laz_backend=backend)
            if count:
                assert len(open_cloud(tmp_path / "a.laz").read()) == count
            else:
                with pytest.raises(InputError, match="holds no points"):
                    open_cloud(tmp_path / "a.laz")


@pytest.mark.parametrize(("point_format", "layer_count"), [(6, 9), (7, 10), (8, 11), (9, 10), (10, 12)])
def test_layer_larger_than_its_chunk_is_rejected(tmp_path, point_format, layer_count):
    las = laspy.create(point_format=point_format)
    las.add_extra_dim(laspy.ExtraBytesParams("two_more_layers", "u2"))
    las.x = las.y = las.z = np.arange(50_001.0)
    path = tmp_path / "a.laz"
    assert len(write_and_open_las(las, path).read()) == 50_001
    data = bytearray(path.read_bytes())
    last_size_offset = laspy.open(path).header.offset_to_point_data + 8 + las.point_format.size + 4 * (layer_count + 2)
    struct.pack_into("<I", data, last_size_offset, struct.unpack_from("<I", data, last_size_offset)[0] + 1)
    path.write_bytes(data)
    with pytest.raises(InputError, match="declares more data than it holds"):
        open_cloud(path)
