"""Benchmark converting LAZ to COPC against PDAL's `writers.copc`. Both are timed as whole commands."""

import math
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import (
    CLI_COMMAND,
    BenchmarkOptions,
    BenchmarkResult,
    measure_min_time,
    run_in_subprocess,
)
from benchmarks.validation_scans import find_scan_path

DEFAULT_POINT_COUNT = 5_000_000
COMPARED_FIELDS = ("X", "Y", "Z", "gps_time", "intensity", "red", "classification", "return_number")
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def benchmark_write_copc(options: BenchmarkOptions) -> BenchmarkResult:
    """Benchmark writing a COPC copy of a LAZ file.

    Args:
        options: Benchmark options. `scan`, `point_count` and `repeats` apply.

    Returns:
        The comparison with PDAL, if `pdal` is on the PATH. The notes have the sizes of the outputs.
    """
    point_count = options.point_count or DEFAULT_POINT_COUNT
    with tempfile.TemporaryDirectory() as temporary_directory:
        input_path = Path(temporary_directory) / "in.laz"
        output_path = Path(temporary_directory) / "out.copc.laz"
        # A child process inherits the peak memory of this one, so the points are handled in other processes.
        expected_digest = run_in_subprocess(_write_input_file, options, point_count, input_path)

        def measure_command(*command: str | Path) -> tuple[float, float, float]:
            seconds, peak_gb = measure_min_time(lambda: _run_command(command), options.repeats)
            if run_in_subprocess(_compute_copc_digest, output_path) != expected_digest:
                raise AssertionError(f"the output of {command[0]} differs from its input")
            return seconds, peak_gb, output_path.stat().st_size / 1e6

        seconds, peak_gb, size_mb = measure_command(*CLI_COMMAND, "convert", input_path, output_path, "--overwrite")
        notes = {"points": point_count, "size_mb": size_mb}
        if not shutil.which("pdal"):
            return BenchmarkResult("write-copc", seconds, "PDAL (not installed)", None, peak_gb, notes=notes)
        peer_options = ["--writers.copc.forward=all", "--writers.copc.extra_dims=all"]
        peer_seconds, peer_peak_gb, notes["peer_size_mb"] = measure_command(
            "pdal", "translate", input_path, output_path, *peer_options
        )
        return BenchmarkResult("write-copc", seconds, "PDAL", peer_seconds, peak_gb, peer_peak_gb, notes)


def _run_command(command: Sequence[str | Path]) -> float:
    """Run a command, and return its peak resident memory in GB."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return usage.ru_maxrss * 1024 / 1e9


def _write_input_file(options: BenchmarkOptions, point_count: int, path: Path) -> int:
    """Write `point_count` points as a square grid of copies of the scan, and return their digest."""
    import laspy

    from benchmarks.scans import load_scan
    from randla_ssl.formats import Cloud, open_cloud, write_cloud
    from randla_ssl.formats.cloud import COLORS

    scan_path = find_scan_path(options.scan) if options.scan == "village" else None
    if scan_path is None:
        xyz, colors = load_scan(options)
        write_cloud(open_cloud(Cloud(xyz.round(3), dict(zip(COLORS, colors.T, strict=True)))), path)
    las = laspy.read(scan_path or path)
    copy_indices, point_indices = np.divmod(np.arange(point_count), len(las))
    column_count = math.ceil(math.sqrt(copy_indices[-1] + 1))
    las.points = las.points[point_indices]
    for name, grid_indices in zip("XY", np.divmod(copy_indices, column_count), strict=True):
        las[name] = las[name] + grid_indices * np.ptp(las[name])
    las.write(path)
    return _compute_digest(las.points)


def _compute_copc_digest(path: Path) -> int:
    import laspy

    with laspy.CopcReader.open(path) as reader:
        return _compute_digest(reader.query())


def _compute_digest(points: Any) -> int:
    """Hash the `COMPARED_FIELDS` of laspy's `points`, independently of their order."""
    point_hashes = np.zeros(len(points), np.uint64)
    for name in COMPARED_FIELDS:
        point_hashes ^= np.asarray(points[name], np.float64).view(np.uint64)
        point_hashes *= HASH_MULTIPLIER
        point_hashes ^= point_hashes >> 32
    return int(point_hashes.sum())


BENCHMARKS = {"write-copc": benchmark_write_copc}
