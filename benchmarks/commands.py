"""The benchmarks of `classify` and `suggest`, through the command line and through Python, with an empty cache."""

import functools
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import randla_ssl
from benchmarks.desktop_forest import classify_with_desktop_forest
from benchmarks.harness import CLI_COMMAND, BenchmarkOptions, BenchmarkResult, measure_command, run_in_subprocess
from benchmarks.large import get_village_clicks_path, run_on_tiled_scan
from benchmarks.validation_scans import hide_labels
from randla_ssl.formats import Cloud, open_cloud, write_cloud

VILLAGE_POINT_COUNT = 530_000
PEER_NAME = "desktop forest"
# The peer reads the scan and predicts, and writes no output.
PEER_SCRIPT = """
import sys, laspy, numpy as np
from benchmarks.desktop_forest import SENSOR_CHANNELS, classify_with_desktop_forest
from randla_ssl.formats.cloud import Cloud
las = laspy.read(sys.argv[1])
channels = {name: np.asarray(las[name], float) for name in SENSOR_CHANNELS}
classify_with_desktop_forest(Cloud(las.xyz, channels), np.loadtxt(sys.argv[2], delimiter=",", skiprows=1))
"""


def benchmark_classify(options: BenchmarkOptions, scan_path: Path) -> BenchmarkResult:
    """Time `classify` with 100 clicks from process start to exit, against the desktop forest.

    Args:
        options: Benchmark options. `repeats` applies.
        scan_path: The scan, in a temporary directory.

    Returns:
        The measurement. Its notes have the time without clicks, and the size of the cache after a run with clicks.
    """
    source = open_cloud(scan_path)
    unlabeled_path = scan_path.with_name("unlabeled.laz")
    write_cloud(source, unlabeled_path, np.ones(source.count, np.int32))
    clicks_path = get_village_clicks_path()
    command: list[str | Path] = [*CLI_COMMAND, "classify", unlabeled_path, "--out", scan_path.with_name("out.laz")]
    ours = measure_command([*command, "--overwrite", "--clicks", clicks_path], options.repeats)
    without_clicks = measure_command([*command, "--overwrite"], options.repeats)
    peer = measure_command([sys.executable, "-c", PEER_SCRIPT, unlabeled_path, clicks_path], options.repeats)
    notes = {"no_clicks_s": without_clicks.seconds, "cache_bytes_per_point": ours.cache_bytes / source.count}
    return BenchmarkResult("classify", ours.seconds, PEER_NAME, peer.seconds, ours.peak_gb, peer.peak_gb, notes)


def benchmark_suggest(options: BenchmarkOptions, scan_path: Path) -> BenchmarkResult:
    """Time `suggest` with the airborne model from process start to exit. It has no peer."""
    output_flags: list[str | Path] = ["--out", scan_path.with_name("next.csv"), "--overwrite"]
    ours = measure_command([*CLI_COMMAND, "suggest", "airborne", scan_path, *output_flags], options.repeats)
    return BenchmarkResult("suggest", ours.seconds, "none", peer_s=None, ours_peak_gb=ours.peak_gb)


def benchmark_python_calls(options: BenchmarkOptions, scan_path: Path) -> BenchmarkResult:
    """Time `randla_ssl.classify` on a cloud in memory, after the imports, against the desktop forest.

    Args:
        options: Benchmark options. `repeats` applies.
        scan_path: The scan, in a temporary directory.

    Returns:
        The measurement with 100 clicks. Its notes have the time of `randla_ssl.predict` with the airborne model.
    """
    seconds = run_in_subprocess(_measure_python_calls, scan_path, options.repeats)
    return BenchmarkResult(
        "python", seconds["classify"], PEER_NAME, seconds["peer"], notes={"predict_s": seconds["predict"]}
    )


def _measure_python_calls(scan_path: Path, repeats: int) -> dict[str, float]:
    cloud: Cloud = hide_labels(open_cloud(scan_path).read(), ()).cloud
    clicks = np.loadtxt(get_village_clicks_path(), delimiter=",", skiprows=1)
    calls: dict[str, Callable[[], object]] = {
        "classify": functools.partial(randla_ssl.classify, cloud, clicks),
        "predict": functools.partial(randla_ssl.predict, "airborne", cloud),
        "peer": functools.partial(classify_with_desktop_forest, cloud, clicks),
    }
    seconds = dict.fromkeys(calls, np.inf)
    for repeat_index in range(repeats):
        os.environ["RANDLA_SSL_CACHE"] = str(scan_path.with_name(f"cache-{repeat_index}"))
        for name, call in calls.items():
            start_time = time.perf_counter()
            call()
            seconds[name] = min(seconds[name], time.perf_counter() - start_time)
    return seconds


BENCHMARKS = {
    name: functools.partial(run_on_tiled_scan, name, benchmark, VILLAGE_POINT_COUNT)
    for name, benchmark in {
        "classify": benchmark_classify,
        "suggest": benchmark_suggest,
        "python": benchmark_python_calls,
    }.items()
}
