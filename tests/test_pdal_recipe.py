"""Run the pipelines and commands of docs/pdal.md as written."""

import re
import shlex
from pathlib import Path

import laspy
import numpy as np
import pytest
import rasterio
from numpy.lib.recfunctions import drop_fields

from randla_ssl import convert
from randla_ssl.cli import main
from randla_ssl.simulation.outdoor import generate_landscape
from tests.formats.pdal import require_pdal, run_pdal
from tests.test_docs import PROJECT_ROOT, read_code_blocks

pytestmark = pytest.mark.slow


def get_sorted_xyz(las, class_code):
    return np.unique(las.xyz[las.classification == class_code], axis=0)


def test_recipe_keeps_ground_and_noise_and_finds_buildings(tmp_path, monkeypatch):
    require_pdal()
    monkeypatch.chdir(tmp_path)
    landscape = generate_landscape(0, theme="village", density=3, extent=90, sensor="lidar", returns="all")
    landscape["z"][0] += 80
    convert(drop_fields(landscape, "label"), "scan.laz")
    file_names = re.findall(r"Save this pipeline as `(.*?)`", (PROJECT_ROOT / "docs/pdal.md").read_text())
    for file_name, pipeline in zip(file_names, read_code_blocks("docs/pdal.md", "json"), strict=True):
        Path(file_name).write_text(pipeline)
    for command_line in read_code_blocks("docs/pdal.md", "sh"):
        program, *arguments = shlex.split(command_line)
        if program == "pdal":
            run_pdal(*arguments)
        else:
            main(arguments)

    ground = laspy.read("ground.laz")
    classified = laspy.read("classified.copc.laz")
    assert len(classified) == len(landscape)
    assert ground.classification[ground.xyz[:, 2].argmax()] == 7
    for class_code in (2, 7):
        np.testing.assert_array_equal(get_sorted_xyz(classified, class_code), get_sorted_xyz(ground, class_code))
    expected_buildings = set(map(tuple, laspy.read("scan.laz").xyz[landscape["label"] == 6]))
    buildings = set(map(tuple, get_sorted_xyz(classified, 6)))
    assert len(buildings & expected_buildings) / len(buildings | expected_buildings) > 0.7
    with rasterio.open("building-heights.tif") as raster:
        assert 2 < np.ma.median(raster.read(1, masked=True)) < 20
    box_mask = (np.abs(ground.xyz[:, :2] - 20) <= 10).all(axis=1)
    assert len(laspy.read("detail.laz")) == np.count_nonzero(box_mask) > 0
