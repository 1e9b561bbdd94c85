"""The `terrain` and `compare` benchmarks, on a file that contains many copies of the village scan."""

import functools
import json
import resource
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import laspy
import numpy as np

import randla_ssl
from benchmarks.harness import (
    EVALUATED_CLASS_CODES,
    BenchmarkOptions,
    BenchmarkResult,
    get_peak_memory_gb,
    measure_min_time,
    run_in_subprocess,
)
from benchmarks.large import run_on_tiled_scan

DEFAULT_POINT_COUNT = 2_100_000
RESOLUTION = 0.5
MAX_MEDIAN_DIFFERENCE_METERS = 0.05
RELABELED_FRACTION = 0.1


def benchmark_terrain(options: BenchmarkOptions, scan_path: Path) -> BenchmarkResult:
    """Time a terrain raster against PDAL's triangulation of the ground, which also fills gaps.

    Args:
        options: Benchmark options. `repeats` applies.
        scan_path: The classified scan, in a temporary directory.

    Returns:
        The measurement. Its notes have the median difference between the two rasters.
    """
    import rasterio

    output_path = scan_path.with_name("ours.tif")
    seconds, peak_gb, _ = _measure(options, _write_terrain, scan_path, output_path)
    result = BenchmarkResult("terrain", seconds, "PDAL (missing)", peer_s=None, ours_peak_gb=peak_gb)
    if not shutil.which("pdal"):
        return result
    peer_path = scan_path.with_name("peer.tif")
    with rasterio.open(output_path) as dataset:
        elevations = dataset.read(1, masked=True)
        grid = {"origin_x": dataset.bounds.left, "origin_y": dataset.bounds.bottom, "resolution": RESOLUTION}
        grid |= {"width": dataset.width, "height": dataset.height}
    stages = [
        str(scan_path),
        {"type": "filters.expression", "expression": "Classification == 2"},
        {"type": "filters.delaunay"},
        {"type": "filters.faceraster", **grid},
        {"type": "writers.raster", "filename": str(peer_path), "data_type": "float32", "nodata": -9999},
    ]
    result.peer = "PDAL"
    result.peer_s, _, result.peer_peak_gb = _measure(options, _run_pdal, stages)
    with rasterio.open(peer_path) as dataset:
        difference = float(np.ma.median(np.abs(dataset.read(1, masked=True) - elevations)))
    assert difference < MAX_MEDIAN_DIFFERENCE_METERS, f"the rasters differ by a median of {difference} m"
    result.notes["median_difference_m"] = difference
    return result


def benchmark_compare(options: BenchmarkOptions, scan_path: Path) -> BenchmarkResult:
    """Time the scores of a delivery against laspy with scikit-learn.

    Args:
        options: Benchmark options. `repeats` applies.
        scan_path: The reference, in a temporary directory.

    Returns:
        The measurement for points in the same order. Its notes have the times for a reordered delivery.
    """
    las = laspy.read(scan_path)
    rng = np.random.default_rng(0)
    random_codes = rng.choice(EVALUATED_CLASS_CODES, len(las))
    las.classification = np.where(rng.random(len(las)) < RELABELED_FRACTION, random_codes, las.classification)
    ordered_path = scan_path.with_name("ordered.laz")
    reordered_path = scan_path.with_name("reordered.laz")
    las.write(ordered_path)
    las[np.argsort(las.Y, kind="stable")].write(reordered_path)

    seconds, peak_gb, confusion = _measure(options, _compare_files, ordered_path, scan_path)
    peer_seconds, peer_peak_gb, expected = _measure(options, _compare_with_scikit_learn, ordered_path, scan_path)
    assert confusion == expected, f"the confusion matrices differ: {confusion} and {expected}"
    notes = {}
    for prefix, function in {"reordered": _compare_files, "peer_reordered": _compare_with_scikit_learn}.items():
        notes[f"{prefix}_s"], notes[f"{prefix}_gb"], confusion = _measure(options, function, reordered_path, scan_path)
        assert confusion == expected, f"{prefix}: the confusion matrices differ: {confusion} and {expected}"
    return BenchmarkResult("compare", seconds, "laspy + scikit-learn", peer_seconds, peak_gb, peer_peak_gb, notes)


def _measure[T](options: BenchmarkOptions, function: Callable[..., T], *arguments: Any) -> tuple[float, float, T]:
    """Return the minimum seconds, the peak memory in GB and the result of a call in a new process."""
    return run_in_subprocess(_measure_in_process, functools.partial(function, *arguments), options.repeats)


def _measure_in_process[T](function: Callable[[], T], repeats: int) -> tuple[float, float, T]:
    seconds, result = measure_min_time(function, repeats)
    return seconds, get_peak_memory_gb(), result


def _write_terrain(scan_path: Path, output_path: Path) -> None:
    randla_ssl.terrain(scan_path, output_path, resolution=RESOLUTION, overwrite=True)


def _run_pdal(stages: list[Any]) -> float:
    """Run a pipeline, and return its peak memory in GB."""
    subprocess.run(["pdal", "pipeline", "--stdin"], input=json.dumps(stages), text=True, check=True)
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9


def _compare_files(predicted_path: Path, reference_path: Path) -> list[list[int]]:
    scores: Any = randla_ssl.compare(predicted_path, reference_path, classes=EVALUATED_CLASS_CODES)
    return scores["confusion"]


def _compare_with_scikit_learn(predicted_path: Path, reference_path: Path) -> list[list[int]]:
    """Return the confusion matrix. Files in different orders are sorted, which needs equal scales and offsets."""
    from sklearn.metrics import confusion_matrix

    files = [laspy.read(reference_path), laspy.read(predicted_path)]
    codes = [np.asarray(las.classification) for las in files]
    if not all(np.array_equal(files[0][axis], files[1][axis]) for axis in "XYZ"):
        orders = [np.lexsort([las.gps_time, las.Z, las.Y, las.X]) for las in files]
        codes = [file_codes[order] for file_codes, order in zip(codes, orders, strict=True)]
    return confusion_matrix(*codes, labels=EVALUATED_CLASS_CODES).tolist()


BENCHMARKS = {
    name: functools.partial(run_on_tiled_scan, name, benchmark, DEFAULT_POINT_COUNT)
    for name, benchmark in {"terrain": benchmark_terrain, "compare": benchmark_compare}.items()
}
