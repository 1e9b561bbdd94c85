"""Read and write PCD files."""

import struct

import numpy as np
import pypcd4
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from randla_ssl import convert, info
from randla_ssl.errors import InputError
from randla_ssl.formats import open_cloud, write_cloud
from tests.formats.cloud_samples import PCD_ENCODINGS, RGB, XYZ, get_rgb, make_sample_points, write_pcd


def make_pcd_header(fields, sizes, types, counts, encoding, width=1, height=1):
    return (
        f"VERSION .7\nFIELDS {fields}\nSIZE {sizes}\nTYPE {types}\nCOUNT {counts}\nWIDTH {width}\nHEIGHT {height}\n"
        f"VIEWPOINT 1 2 3 1 0 0 0\nPOINTS {width * height}\nDATA {encoding}\n"
    ).encode()


@pytest.mark.parametrize("encoding", PCD_ENCODINGS)
def test_copy_preserves_the_encoding(tmp_path, encoding):
    write_pcd(tmp_path / "a.pcd", encoding, repeat_count=8)
    write_cloud(open_cloud(tmp_path / "a.pcd"), tmp_path / "b.pcd", np.tile([300, -1, 0], 8), {"id": np.arange(24)})
    original, copied = (pypcd4.PointCloud.from_path(tmp_path / name) for name in ("a.pcd", "b.pcd"))
    assert copied.metadata.data.value == encoding
    np.testing.assert_array_equal(copied.numpy(("x", "y", "z", "rgb")), original.numpy(("x", "y", "z", "rgb")))
    assert copied.pc_data["label"].tolist() == [300, 3, 0] * 8
    assert copied.pc_data["id"].tolist() == list(range(24))


@given(st.sampled_from(["i1", "u2", "i4", "u8", "f4", "f8"]), st.integers(2, 4), st.booleans(), st.data())
def test_vector_field_of_any_dtype_round_trips(tmp_path_factory, code, count, is_compressed, data):
    path = tmp_path_factory.mktemp("pcd") / "a.pcd"
    rows = data.draw(arrays(np.dtype([("xyz", "f4", 3), ("v", code, count)]), 6))
    body = rows.tobytes()
    if is_compressed:
        body = rows["xyz"].T.tobytes() + rows["v"].tobytes()
        literals = b"".join(b"\0" + bytes([byte]) for byte in body)
        body = struct.pack("<II", len(literals), len(body)) + literals
    layout = ("x y z v", f"4 4 4 {code[1]}", f"F F F {code[0].upper()}", f"1 1 1 {count}")
    header = make_pcd_header(*layout, "binary_compressed" if is_compressed else "binary", 3, 2)
    path.write_bytes(header + body)
    convert(path, path.with_name("b.pcd"))
    assert path.with_name("b.pcd").read_bytes().startswith(header.replace(b" .7", b" 0.7"))
    for file in (path, path.with_name("b.pcd")):
        fields = next(open_cloud(file).iterate_records())
        np.testing.assert_array_equal(fields["z"], rows["xyz"][:, 2])
        np.testing.assert_array_equal(fields[f"v_{count - 1}"], rows["v"][:, -1])


def test_padding_is_skipped_and_nan_points_are_not_counted(tmp_path):
    body = struct.pack("<3f4xH3f4xH", 1, 2, 3, 40, np.nan, np.nan, np.nan, 0)
    header = make_pcd_header("x y z _ intensity", "4 4 4 1 2", "F F F U U", "1 1 1 4 1", "binary", 2)
    (tmp_path / "a.pcd").write_bytes(header + body)
    summary = info(tmp_path / "a.pcd")
    cloud = open_cloud(tmp_path / "a.pcd").read()
    assert (summary["points"], summary["max"], summary["fields"]) == (1, [1, 2, 3], ["x", "y", "z", "intensity"])
    assert (cloud.usable.tolist(), cloud.channels["intensity"].tolist()) == ([True, False], [40, 0])


@pytest.mark.parametrize("text", [str(np.uint32(0x0A141E).view(np.float32)), str(0x0A141E), str(0xFF0A141E)])
def test_ascii_packed_color_is_read_as_float_or_integer(tmp_path, text):
    header = make_pcd_header("x y z rgb", "4 4 4 4", "F F F F", "1 1 1 1", "ascii")
    (tmp_path / "a.pcd").write_bytes(header + f"1 2 3 {text}\n".encode())
    convert(tmp_path / "a.pcd", tmp_path / "b.pcd")
    for name in ("a.pcd", "b.pcd"):
        assert get_rgb(open_cloud(tmp_path / name).read()).tolist() == [[10, 20, 30]]


def test_conversion_packs_the_color_as_pcl_does(tmp_path):
    convert(make_sample_points(), tmp_path / "a.pcd")
    cloud = pypcd4.PointCloud.from_path(tmp_path / "a.pcd")
    np.testing.assert_array_equal(cloud.decode_rgb(cloud.pc_data["rgb"]), RGB)
    np.testing.assert_array_equal(cloud.numpy(("x", "y", "z")), XYZ)


@pytest.mark.parametrize("encoding", PCD_ENCODINGS)
def test_overstated_point_count_is_rejected(tmp_path, encoding):
    write_pcd(tmp_path / "a.pcd", encoding, repeat_count=8)
    (tmp_path / "a.pcd").write_bytes((tmp_path / "a.pcd").read_bytes().replace(b" 24\n", b" 24000000000\n"))
    with pytest.raises(InputError, match="24,000,000,000 points"):
        info(tmp_path / "a.pcd")


@pytest.mark.parametrize("stated_count", [0, 5])
@pytest.mark.parametrize("encoding", PCD_ENCODINGS)
def test_stale_pcd_count_is_rejected(tmp_path, encoding, stated_count):
    path = tmp_path / "a.pcd"
    write_pcd(path, encoding, repeat_count=8)
    path.write_bytes(path.read_bytes().replace(b" 24\n", b" %d\n" % stated_count))
    with pytest.raises(InputError, match=f"states {stated_count} points, but it holds 24"):
        info(path)
