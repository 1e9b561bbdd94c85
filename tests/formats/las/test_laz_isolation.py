"""Corrupt compressed data."""

import subprocess
import sys

import laspy
import pytest

from randla_ssl import info
from randla_ssl.formats import open_cloud
from randla_ssl.formats.las.laz_isolation import suppress_panic_output
from tests.formats.cloud_samples import make_las_data


# The first case makes the decoder panic, and the others overflow its stack.
@pytest.mark.parametrize(
    ("point_format", "version", "offset", "size"), [(7, "1.4", 8588, 64), (7, "1.4", 4297, 500), (3, "1.2", 2421, 500)]
)
@pytest.mark.slow
def test_corrupt_laz_prints_one_error_message(tmp_path, point_format, version, offset, size):
    path = tmp_path / "a.laz"
    make_las_data(point_format, version, point_count=300).write(path)
    start = open_cloud(path).header["points_start"] + offset
    data = bytearray(path.read_bytes())
    data[start : start + size] = b"\xff" * size
    path.write_bytes(data)
    result = subprocess.run([sys.executable, "-m", "randla_ssl", "info", path], capture_output=True, text=True)
    assert result.returncode == 2
    (message,) = result.stderr.splitlines()
    assert "a.laz: is damaged: its" in message
    assert message.endswith("cannot be decoded")


@pytest.mark.slow
def test_valid_laz_with_a_run_of_ff_bytes_is_read(tmp_path):
    las = make_las_data(6)
    las.add_extra_dims([laspy.ExtraBytesParams(f"field_{index}", "i8") for index in range(5)])
    for index in range(5):
        las[f"field_{index}"] = [-1] * 3
    las.write(tmp_path / "a.laz")
    assert b"\xff" * 40 in (tmp_path / "a.laz").read_bytes()
    assert info(tmp_path / "a.laz")["points"] == 3


@pytest.mark.slow
def test_stderr_is_forwarded_without_a_panic(capfd):
    with suppress_panic_output():
        subprocess.run(["sh", "-c", "echo progress >&2"], check=True)
    assert capfd.readouterr().err == "progress\n"
