"""Read and write PLY files."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from randla_ssl import convert, info
from randla_ssl.errors import InputError
from randla_ssl.formats import open_cloud, write_cloud
from tests.formats.cloud_samples import (
    LABELS,
    PLY_BYTE_ORDERS,
    PLY_TYPES,
    RGB,
    XYZ,
    get_rgb,
    make_ply_bytes,
    make_ply_bytes_with_lists,
    make_sample_points,
    make_structured_array,
)

FACES = st.lists(st.lists(st.integers(0, 9), max_size=5), max_size=6)


@st.composite
def draw_vertices(draw):
    codes = draw(st.lists(st.sampled_from(list(PLY_TYPES)), max_size=4))
    dtype = [(axis, "f8") for axis in "xyz"] + [(f"field{index}", code) for index, code in enumerate(codes)]
    return draw(arrays(np.dtype(dtype), st.integers(1, 6)))


@given(draw_vertices(), st.sampled_from(list(PLY_BYTE_ORDERS)), FACES, st.booleans(), st.integers(1, 4))
def test_vertices_of_any_dtype_round_trip(tmp_path_factory, expected, encoding, faces, faces_first, size):
    path = tmp_path_factory.mktemp("ply") / "a.ply"
    path.write_bytes(make_ply_bytes(expected, encoding, faces, faces_first=faces_first))
    convert(path, path.with_name("b.ply"))
    for file in (path, path.with_name("b.ply")):
        chunks = list(open_cloud(file).iterate_records(size))
        for name in expected.dtype.names:
            np.testing.assert_array_equal(np.concatenate([chunk[name] for chunk in chunks]), expected[name])


@given(st.sampled_from(["binary_little_endian", "binary_big_endian"]), FACES, st.booleans(), st.data())
def test_binary_file_truncated_at_any_offset_is_rejected(tmp_path_factory, encoding, faces, faces_first, data):
    path = tmp_path_factory.mktemp("ply") / "a.ply"
    file_bytes = make_ply_bytes(make_sample_points(), encoding, faces, faces_first=faces_first)
    path.write_bytes(file_bytes[: -data.draw(st.integers(1, len(file_bytes)))])
    with pytest.raises(InputError, match=r"a\.ply"):
        info(path)


@pytest.mark.parametrize("faces_first", [False, True])
@pytest.mark.parametrize("encoding", PLY_BYTE_ORDERS)
def test_copy_preserves_the_mesh(tmp_path, encoding, faces_first):
    original = make_sample_points()
    faces = [(0, 1, 2), (0, 1, 2, 0)]
    (tmp_path / "a.ply").write_bytes(make_ply_bytes(original, encoding, faces, faces_first=faces_first))
    write_cloud(open_cloud(tmp_path / "a.ply"), tmp_path / "b.ply", np.array([9, -1, 300]), {"id": np.int16([5, 6, 7])})
    copied = {name: original[name] for name in original.dtype.names} | {"label": np.int32([9, 3, 300])}
    expected = make_ply_bytes(
        make_structured_array(**copied, id=np.int16([5, 6, 7])), encoding, faces, faces_first=faces_first
    )
    assert (tmp_path / "b.ply").read_bytes() == expected.replace(b"int16", b"short")


@given(
    st.lists(st.lists(st.integers(0, 9), max_size=3), min_size=3, max_size=3), st.sampled_from(list(PLY_BYTE_ORDERS))
)
def test_list_properties_of_vertices_are_skipped(tmp_path_factory, view_lists, encoding):
    path = tmp_path_factory.mktemp("ply") / "a.ply"
    path.write_bytes(make_ply_bytes_with_lists(view_lists, encoding))
    assert "not kept: the list property 'views'" in convert(path, path.with_name("b.ply"))
    for file in (path, path.with_name("b.ply")):
        chunks = list(open_cloud(file).iterate_records(2))
        np.testing.assert_array_equal(
            np.concatenate([make_structured_array(**chunk) for chunk in chunks]), make_sample_points()
        )


def test_cloudcompare_scalar_fields_are_recognized(tmp_path):
    columns = dict(zip("xyz", XYZ.T, strict=True))
    columns |= {"scalar_Intensity": np.float32([1, 2, 3]), "scalar_Classification": np.float32([2, np.nan, 6])}
    (tmp_path / "a.ply").write_bytes(make_ply_bytes(make_structured_array(**columns)))
    cloud = open_cloud(tmp_path / "a.ply").read()
    assert (cloud.labels.tolist(), cloud.channels["intensity"].tolist()) == ([2, -1, 6], [1, 2, 3])


@pytest.mark.parametrize("newline", [b"\r\n", b"\r"])
def test_ascii_precision_is_independent_of_declared_type_and_whitespace(tmp_path, newline):
    header, body = make_ply_bytes(make_sample_points(), "ascii").replace(b"double", b"float").split(b"end_header")
    body = body.replace(b" ", b" \t ").replace(b"\n", b" \n\n")
    (tmp_path / "a.ply").write_bytes((header + b"end_header" + body).replace(b"\n", newline))
    convert(tmp_path / "a.ply", tmp_path / "b.ply")
    cloud = open_cloud(tmp_path / "b.ply").read()
    np.testing.assert_array_equal(np.column_stack([cloud.xyz, get_rgb(cloud)]), np.column_stack([XYZ, RGB]))
    np.testing.assert_array_equal(cloud.labels, LABELS)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"vertex 3", b"vertex 30", "states 30 points, but it holds 3"),
        (b"face 0", b"face 2", "states 2 'face' elements"),
        (b"-1.17", b"oops", "line 16 has 'oops' for z"),
        (b" 200 ", b" 300 ", "'red' holds values that do not fit"),
        (b"double z", b"triple z", "line 7 of the PLY header"),
        (b"double z", b"double w", "has no z among its fields"),
    ],
)
def test_error_message_names_the_cause(tmp_path, old, new, message):
    (tmp_path / "a.ply").write_bytes(make_ply_bytes(make_sample_points(), "ascii").replace(old, new))
    with pytest.raises(InputError, match=message):
        info(tmp_path / "a.ply")


def test_conversion_warns_about_losses(tmp_path):
    (tmp_path / "a.ply").write_bytes(make_ply_bytes(make_sample_points(), faces=[(0, 1, 2)] * 2))
    assert convert(tmp_path / "a.ply", tmp_path / "b.npy") == [
        "not kept: 2 'face' elements",
        "not kept: the PLY comments",
    ]
    times = make_structured_array(x=XYZ[:, 0], y=XYZ[:, 1], z=XYZ[:, 2], time=np.uint64([1, 2, 2**60 + 1]))
    assert convert(times, tmp_path / "c.ply") == ["'time' is rounded to 53 bits, because PLY has no 64-bit integers"]


@pytest.mark.parametrize("stated_count", [0, 2])
@pytest.mark.parametrize("encoding", PLY_BYTE_ORDERS)
def test_stale_ply_count_is_rejected(tmp_path, encoding, stated_count):
    (tmp_path / "a.ply").write_bytes(
        make_ply_bytes(make_sample_points(), encoding).replace(b"vertex 3", b"vertex %d" % stated_count)
    )
    with pytest.raises(InputError, match=f"states {stated_count} points, but it holds 3"):
        info(tmp_path / "a.ply")


@pytest.mark.parametrize("encoding", PLY_BYTE_ORDERS)
def test_stale_vertex_count_of_a_mesh_is_rejected(tmp_path, encoding):
    (tmp_path / "a.ply").write_bytes(
        make_ply_bytes(make_sample_points(), encoding, [(0, 1, 2)]).replace(b"vertex 3", b"vertex 1")
    )
    with pytest.raises(InputError, match=r"a\.ply: .*but it holds"):
        info(tmp_path / "a.ply")
