"""Test `terrain` on surfaces whose elevation is known."""

import subprocess
import sys

import numpy as np
import pytest
import rasterio

from randla_ssl import InputError, terrain
from randla_ssl.formats import open_cloud
from randla_ssl.postprocessing import ground_cells, terrain_raster
from tests.cli.helpers import run_command, run_failing_command
from tests.postprocessing.samples import ORIGIN, write_points


def compute_elevation(x, y, wave_height=0.0):
    return 0.3 * x - 0.1 * y + wave_height * np.sin(x / 6) * np.cos(y / 9)


def make_site(seed=0, density=5, wave_height=0.0):
    """Return the points and codes of an L-shaped site of 80 m, with a 20 m building and a hole without points."""
    x, y = np.random.default_rng(seed).uniform(0, 80, (2, int(density * 80**2)))
    building_mask = (np.abs(x - 30) < 10) & (np.abs(y - 35) < 10)
    z = np.where(building_mask, 30, compute_elevation(x, y, wave_height))
    scanned_mask = ((x < 50) | (y < 50)) & (np.hypot(x - 62, y - 20) > 9)
    return (np.column_stack([x, y, z]).round(2) + ORIGIN)[scanned_mask], np.where(building_mask, 6, 2)[scanned_mask]


def read_raster(path):
    """Return the elevations with NaN for nodata, and the x and y of the cells' centers, all relative to `ORIGIN`."""
    with rasterio.open(path) as dataset:
        rows, columns = np.indices(dataset.shape) + 0.5
        transform = dataset.transform
        elevations = dataset.read(1, masked=True).filled(np.nan)
    x = transform.c + transform.a * columns
    y = transform.f + transform.e * rows
    return elevations - ORIGIN[2], x - ORIGIN[0], y - ORIGIN[1]


@pytest.mark.parametrize("density", [0.5, 5])
def test_plane_is_reproduced_under_buildings_and_nodata_is_outside(tmp_path, density):
    scan_path = write_points(tmp_path / "scan.las", *make_site(density=density))
    run_command("terrain", scan_path, "--out", tmp_path / "dtm.tif", "--resolution", 1)
    elevations, x, y = read_raster(tmp_path / "dtm.tif")
    interior_mask = (np.minimum(x, y) > 5) & (np.minimum(x, y) < 45) & (np.maximum(x, y) < 75)
    errors = np.abs(elevations - compute_elevation(x, y))[interior_mask]
    assert errors.max() < 0.02
    assert np.isnan(elevations[(x > 51) & (y > 51)]).all()


def test_raster_is_tiled_and_has_the_crs_and_units_of_the_scan(tmp_path):
    scan_path = write_points(tmp_path / "scan.las", *make_site(), crs="EPSG:2263+6360")
    with rasterio.open(terrain(scan_path, tmp_path / "dtm.TIF")) as dataset:
        assert dataset.crs == rasterio.CRS.from_string("EPSG:2263+6360")
        assert dataset.res == pytest.approx((0.5 * 3937 / 1200,) * 2)
        assert dataset.units == ("us-ft",)
        assert (dataset.profile["tiled"], dataset.profile["compress"], dataset.nodata) == (True, "deflate", -9999)
    elevations, x, y = read_raster(tmp_path / "dtm.TIF")
    assert np.nanmedian(np.abs(elevations - compute_elevation(x, y))) < 0.01


@pytest.mark.parametrize("seed", range(2))
def test_tiles_give_the_raster_of_the_merged_file(tmp_path, seed):
    xyz, codes = make_site(seed, wave_height=2)
    expected, _, _ = read_raster(terrain(write_points(tmp_path / "all.las", xyz, codes), tmp_path / "all.tif"))
    tile_indices = ((xyz - ORIGIN)[:, :2] // 33.3 @ [1, 3]).astype(int)
    for index in np.unique(tile_indices):
        point_indices = np.flatnonzero(tile_indices == index)[::-1]
        tile_path = tmp_path / "tiles" / f"{index}.las"
        write_points(tile_path, xyz[point_indices], codes[point_indices], scale=0.01, offset=ORIGIN - 100 * index)
    np.testing.assert_array_equal(read_raster(terrain(tmp_path / "tiles", tmp_path / "tiles.tif"))[0], expected)


@pytest.mark.parametrize("density", [0.3, 5])
def test_block_borders_do_not_show(tmp_path, monkeypatch, density):
    scan_path = write_points(tmp_path / "scan.las", *make_site(density=density, wave_height=2))
    expected, _, _ = read_raster(terrain(scan_path, tmp_path / "one.tif"))
    monkeypatch.setattr(terrain_raster, "BLOCK_SIZE", 64)
    monkeypatch.setattr(ground_cells, "PARTITION_SIZE_CELLS", 50)
    np.testing.assert_allclose(read_raster(terrain(scan_path, tmp_path / "many.tif"))[0], expected, atol=1e-4)


def test_area_between_distant_tiles_is_nodata(tmp_path):
    xyz, codes = make_site(density=1)
    paths = [write_points(tmp_path / f"{shift}.las", xyz + np.array([shift, 0, 0]), codes) for shift in (0, 3000)]
    elevations, x, _ = read_raster(terrain(paths, tmp_path / "dtm.tif"))
    assert np.isnan(elevations[(x > 81) & (x < 2999)]).all()
    np.testing.assert_allclose(elevations[(x > 0) & (x < 79)], elevations[(x > 3000) & (x < 3079)], atol=1e-4)


@pytest.mark.parametrize("ground_count", [1, 2, 5])
def test_collinear_ground_points_in_an_array_are_enough(tmp_path, ground_count):
    x = np.arange(6.0) + 500
    points = np.rec.fromarrays([x, x, np.full(6, 3.0), np.where(x - 500 < ground_count, 2, 6)], names="x,y,z,label")
    elevations, _, _ = read_raster(terrain(points, tmp_path / "dtm.tif", resolution=1))
    np.testing.assert_array_equal(np.diag(elevations[::-1]) + ORIGIN[2], 3)


@pytest.mark.parametrize(
    ("codes", "crs", "shift", "flags", "message"),
    [
        (1, "EPSG:2154", 0, [], "no ground points (class 2). Run `randla-ssl classify` first"),
        (2, "EPSG:32631", 0, [], "EPSG:32631"),
        (2, None, 0, [], "is undeclared"),
        (2, "EPSG:2154", 500_000, [], "remove the points or files that lie far away"),
        (2, "EPSG:2154", 0, ["--resolution", "0.001"], "Increase --resolution, which is 0.001 m"),
        (2, "EPSG:2154", 0, ["--resolution", "nan"], "--resolution nan"),
    ],
)
def test_invalid_input_is_refused_and_keeps_the_existing_raster(tmp_path, capsys, codes, crs, shift, flags, message):
    xyz, _ = make_site(density=0.1)
    paths = write_points(tmp_path / "a.las", xyz, codes), write_points(tmp_path / "b.las", xyz + shift, codes, crs=crs)
    output_path = tmp_path / "dtm.tif"
    output_path.write_text("previous")
    assert message in run_failing_command(capsys, "terrain", *paths, "--out", output_path, "--overwrite", *flags)
    assert output_path.read_text() == "previous"


def test_existing_raster_is_replaced_only_with_overwrite(tmp_path):
    scan_path = write_points(tmp_path / "scan.las", *make_site(density=0.1))
    output_path = terrain(scan_path, tmp_path / "dtm.tif", resolution=4)
    with pytest.raises(InputError, match="already exists"):
        terrain(scan_path, output_path)
    assert read_raster(terrain(scan_path, output_path, resolution=8, overwrite=True))[0].shape == (10, 10)


@pytest.mark.parametrize("name", ["town", "village"])
def test_real_terrain_is_within_5_cm_of_the_ground_points(real_data, tmp_path, name):
    scan_path = real_data / name / f"{name}.laz"
    cloud = open_cloud(scan_path).read()
    x, y, z = cloud.xyz[cloud.labels == 2][::50].T
    with rasterio.open(terrain(scan_path, tmp_path / "dtm.tif")) as dataset:
        rows, columns = np.minimum(rasterio.transform.rowcol(dataset.transform, x, y), np.c_[[*dataset.shape]] - 1)
        assert np.median(np.abs(dataset.read(1)[rows, columns] - z)) < 0.05


@pytest.mark.slow
def test_terrain_and_compare_do_not_import_tensorflow(tmp_path):
    write_points(tmp_path / "scan.las", *make_site(density=0.1))
    program = (
        "import sys; from randla_ssl.cli import main; main('terrain scan.las --out dtm.tif'.split());"
        "main('compare scan.las scan.las --report report.html'.split()); sys.exit('tensorflow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=False).returncode == 0
