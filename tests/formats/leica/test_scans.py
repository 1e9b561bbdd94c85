"""Read PTS and PTX files."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from randla_ssl import info
from randla_ssl.errors import InputError
from randla_ssl.formats import open_cloud
from tests.formats.cloud_samples import format_ptx_scan

POINT = st.tuples(*[st.integers(1, 999)] * 3)


@given(st.lists(st.lists(POINT, min_size=1, max_size=4), min_size=1, max_size=3), st.sampled_from(["\n", "\r\n", "\r"]))
def test_multiple_scans_are_concatenated(tmp_path_factory, scans, newline):
    directory = tmp_path_factory.mktemp("scans")
    rows = [[f"{x} {y} {z} -7" for x, y, z in scan] for scan in scans]
    (directory / "a.pts").write_text("".join("\n".join([str(len(scan)), *scan, ""]) for scan in rows), newline=newline)
    (directory / "a.ptx").write_text("".join(map(format_ptx_scan, rows)) + "\n", newline=newline)
    for path in directory.iterdir():
        cloud = open_cloud(path).read()
        np.testing.assert_array_equal(cloud.xyz, np.concatenate(scans))
        assert set(cloud.channels["intensity"]) == {-7}


def test_ptx_applies_the_pose_and_marks_missed_rays(tmp_path):
    rotated_pose = "0 1 0 0\n-1 0 0 0\n0 0 1 0\n10 20 30 1"
    (tmp_path / "a.ptx").write_text(format_ptx_scan(["1 2 3 0.5", "0 0 0 0.5"], rotated_pose))
    cloud = open_cloud(tmp_path / "a.ptx").read()
    assert (cloud.xyz[0].tolist(), cloud.usable.tolist()) == ([8, 21, 33], [True, False])


@pytest.mark.parametrize("text", ["1 2 3\n4 5 6\n", "2\n1,2,3\n4,5,6\n"])
def test_pts_without_a_count_or_with_commas_is_plain_text(tmp_path, text):
    (tmp_path / "a.pts").write_text(text)
    assert info(tmp_path / "a.pts")["max"] == [4, 5, 6]


@pytest.mark.parametrize(
    ("trailing_values", "fields"),
    [("10 20 30", "red green blue"), ("0.6 0.8 0", "nx ny nz"), ("-7 10 20 30 2", "intensity red green blue label")],
)
def test_pts_column_roles_are_detected(tmp_path, trailing_values, fields):
    (tmp_path / "a.pts").write_text(f"1\n1 2 3 {trailing_values}\n")
    assert info(tmp_path / "a.pts")["fields"] == ["x", "y", "z", *fields.split()]


@pytest.mark.parametrize(
    ("count", "message"), [(3, "states 3 points, but it holds 2"), (1, "states 1 points for a scan, but it holds 2")]
)
def test_wrong_count_is_rejected(tmp_path, count, message):
    (tmp_path / "a.pts").write_text(f"{count}\n1 2 3\n4 5 6\n")
    with pytest.raises(InputError, match=message):
        info(tmp_path / "a.pts")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\n\n"])
def test_scans_are_counted_across_block_boundaries(tmp_path, monkeypatch, newline):
    monkeypatch.setattr("randla_ssl.formats.text.lines.BLOCK_BYTES", 100)
    monkeypatch.setattr("randla_ssl.formats.text.lines.SLICE_BYTES", 7)
    rows = [f"{x} 0.5 1 9" for x in range(-20, 130)]
    (tmp_path / "a.pts").write_bytes(newline.join(["90", *rows[:90], "60", *rows[90:]]).encode())
    assert open_cloud(tmp_path / "a.pts").read().xyz[:, 0].tolist() == list(range(-20, 130))
