"""The `large` benchmark: the `predict` command on a file that contains many copies of the village scan."""

import dataclasses
import functools
import math
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import laspy
import numpy as np

from benchmarks.harness import CLI_COMMAND, BenchmarkOptions, BenchmarkResult, measure_command, run_in_subprocess
from benchmarks.validation_scans import find_scan_path, get_scan_path

DEFAULT_POINT_COUNT = 5_300_000
BORDER_WIDTH_VOXELS = 8


def benchmark_large_file(options: BenchmarkOptions, scan_path: Path) -> BenchmarkResult:
    """Measure one `predict` process, with a run from 100 clicks, against PDAL's ground filter.

    Up to `DEFAULT_POINT_COUNT` points, the labels are also compared with a prediction that uses a single tile.

    Args:
        options: Benchmark options. Only `point_count` applies.
        scan_path: The scan, in a temporary directory.

    Returns:
        The measurement.
    """
    run_directory = scan_path.with_name("run")
    output_path = scan_path.with_name("classified.laz")
    training_flags: list[str | Path] = ["--save", run_directory, "--clicks", get_village_clicks_path()]
    measure_command([*CLI_COMMAND, "classify", get_scan_path("village"), "--out", output_path, *training_flags])
    # Preserved classes would agree with the single-tile prediction whatever the network predicts.
    output_flags: list[str | Path] = ["--out", output_path, "--overwrite", "--reclassify", "all"]
    ours = measure_command([*CLI_COMMAND, "predict", run_directory, scan_path, *output_flags])
    result = BenchmarkResult("large", ours.seconds, "PDAL SMRF (missing)", peer_s=None, ours_peak_gb=ours.peak_gb)
    if shutil.which("pdal"):
        peer = measure_command(["pdal", "translate", scan_path, scan_path.with_name("ground.laz"), "smrf"])
        result = dataclasses.replace(result, peer="PDAL SMRF", peer_s=peer.seconds, peer_peak_gb=peer.peak_gb)
    if (options.point_count or 0) <= DEFAULT_POINT_COUNT:
        result.notes |= run_in_subprocess(_compare_with_single_tile, run_directory, scan_path, output_path)
    return result


def get_village_clicks_path() -> Path:
    """Return the file of 100 clicks in the village. They also lie in the first copy of a tiled scan."""
    return get_scan_path("village").with_name("clicks") / "20-per-class-a.csv"


def run_on_tiled_scan(
    name: str,
    benchmark: Callable[[BenchmarkOptions, Path], BenchmarkResult],
    default_point_count: int,
    options: BenchmarkOptions,
) -> BenchmarkResult:
    """Call a benchmark with a temporary file that holds adjacent copies of the village.

    Args:
        name: The benchmark's name.
        benchmark: Its function.
        default_point_count: The file's approximate size, unless `options.point_count` is set.
        options: Benchmark options.

    Returns:
        The benchmark's result. Its time is NaN if `RANDLA_SSL_DATA` is not set.
    """
    village_path = find_scan_path("village")
    if not village_path:
        return BenchmarkResult(name, math.nan, "none (RANDLA_SSL_DATA is missing)", peer_s=None)
    with tempfile.TemporaryDirectory() as directory:
        scan_path = Path(directory) / "scan.laz"
        point_count = write_tiled_scan(village_path, scan_path, options.point_count or default_point_count)
        result = benchmark(options, scan_path)
    result.notes["points"] = point_count
    return result


def write_tiled_scan(scan_path: Path, output_path: Path, target_point_count: int) -> int:
    """Write adjacent copies of a scan in an approximately square grid.

    Args:
        scan_path: LAS or LAZ file to copy.
        output_path: LAS or LAZ file to write.
        target_point_count: Approximate output size. It is rounded to a whole number of copies, and to at least one.

    Returns:
        The number of points written.
    """
    las = laspy.read(scan_path)
    copy_count = max(1, round(target_point_count / len(las)))
    column_count = math.isqrt(copy_count)
    x = las.X.copy()
    y = las.Y.copy()
    with laspy.open(output_path, "w", header=las.header) as writer:
        for copy_index in range(copy_count):
            row, column = divmod(copy_index, column_count)
            las.X = x + column * (np.ptp(x) + 1)
            las.Y = y + row * (np.ptp(y) + 1)
            writer.write_points(las.points)
    return copy_count * len(las)


def _compare_with_single_tile(run_directory: Path, input_path: Path, prediction_path: Path) -> dict[str, float]:
    """Return the percentage of labels in `prediction_path` that equal a prediction without tiling or downsampling.

    One percentage covers all points, and the other covers those within `BORDER_WIDTH_VOXELS` of a tile border.
    """
    import randla_ssl
    from randla_ssl.preprocessing import tiling
    from randla_ssl.runs.directory import RunDirectory

    voxel_size = RunDirectory(run_directory).read_manifest().config.data.grid
    prediction = laspy.read(prediction_path)
    tile_size_voxels = tiling.BLOCK_SIZE_VOXELS * tiling.TILE_SIZE_BLOCKS
    with (
        mock.patch.object(tiling, "TILE_SIZE_BLOCKS", 2**16),
        mock.patch.object(tiling, "MAX_TILE_POINT_COUNT", len(prediction)),
    ):
        expected_codes = np.asarray(randla_ssl.predict(run_directory, input_path, reclassify="all")[0])
    match_mask = (expected_codes == prediction.classification) | (expected_codes < 0)
    shifted_tile_xy = (prediction.xyz[:, :2] / voxel_size + BORDER_WIDTH_VOXELS) % tile_size_voxels
    border_mask = (shifted_tile_xy < 2 * BORDER_WIDTH_VOXELS).any(axis=1)
    return {
        "same_percent": float(100 * match_mask.mean()),
        "same_near_borders_percent": float(100 * match_mask[border_mask].mean()),
    }


BENCHMARKS = {"large": functools.partial(run_on_tiled_scan, "large", benchmark_large_file, DEFAULT_POINT_COUNT)}
