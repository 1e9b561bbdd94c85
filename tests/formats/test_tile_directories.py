"""Listing a directory of tiles that also contains empty tiles and clicks files."""

import laspy
import numpy as np
import pytest

from randla_ssl.commands.convert import convert
from randla_ssl.errors import InputError
from randla_ssl.formats import find_clouds
from tests.samples import get_xyz, make_outdoor_scene, write_clicks_table, write_las

CLOUD = make_outdoor_scene(count=2000)
XYZ = get_xyz(CLOUD)


def write_empty_tile(path):
    if path.suffix in (".las", ".laz"):
        laspy.create(point_format=6, file_version="1.4").write(path)
    elif path.suffix == ".npy":
        np.save(path, np.empty((0, 3)))
    elif path.suffix == ".ply":
        properties = "".join(f"property float {axis}\n" for axis in "xyz")
        path.write_text(f"ply\nformat ascii 1.0\nelement vertex 0\n{properties}end_header\n")
    else:
        path.write_text("x,y,z\n")


@pytest.mark.parametrize("suffix", [".las", ".laz", ".npy", ".ply", ".csv"])
def test_empty_tile_is_skipped(tmp_path, caplog, suffix):
    write_empty_tile(tmp_path / f"b{suffix}")
    with pytest.raises(InputError, match="holds no point clouds"):
        find_clouds(tmp_path)
    tile_path = write_las(tmp_path / "a.laz", CLOUD)
    assert find_clouds(tmp_path) == [tile_path]
    assert f"b{suffix}: it holds no points" in caplog.text


@pytest.mark.parametrize("tile_name", ["a.laz", "a.csv"])
@pytest.mark.parametrize("clicks_name", ["my_clicks.csv", "picked.csv"])
@pytest.mark.parametrize("labels", [[2, 6], ["ground", "shed"]])
def test_clicks_file_is_skipped(tmp_path, caplog, tile_name, clicks_name, labels):
    convert(CLOUD, tmp_path / tile_name)
    clicks_path = write_clicks_table(tmp_path / clicks_name, XYZ[:2], labels)
    assert find_clouds(tmp_path) == [tmp_path / tile_name]
    assert f"Skipping {clicks_path}" in caplog.text
    assert find_clouds(clicks_path) == [clicks_path]


def test_small_and_damaged_tiles_are_listed(tmp_path):
    write_clicks_table(tmp_path / "a.csv", XYZ, CLOUD["label"])
    write_clicks_table(tmp_path / "corner.csv", XYZ[:2], [2, 6])
    (tmp_path / "damaged.las").write_bytes(b"LASF")
    assert find_clouds(tmp_path) == sorted(tmp_path.iterdir())
