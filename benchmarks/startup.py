"""The `startup` benchmark: the latency of the command line."""

import functools
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.harness import CLI_COMMAND, BenchmarkOptions, BenchmarkResult, measure_min_time
from benchmarks.scans import make_sparsely_labeled_cloud
from randla_ssl.formats import open_cloud, write_cloud

REPEATS = 3


def benchmark_startup(options: BenchmarkOptions) -> BenchmarkResult:
    """Measure the time from the start of `train-weak` to the end of its first pretraining step.

    Args:
        options: Benchmark options. `scan` and `point_count` apply.

    Returns:
        The time with the scan already in the cache, which has no peer. The notes have the time of the first command,
        which prepares the scan, and the times of `--help` and `info`.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        scan_path = Path(temporary_directory) / "scan.laz"
        write_cloud(open_cloud(make_sparsely_labeled_cloud(options)), scan_path)
        uncached_seconds, *cached_seconds = [
            _measure_time_to_first_step(scan_path, Path(temporary_directory) / str(index)) for index in range(REPEATS)
        ]
        notes = {"unprepared_s": uncached_seconds}
        for note_name, arguments in {"help_s": ["--help"], "info_s": ["info", str(scan_path)]}.items():
            run_command = functools.partial(subprocess.check_output, [*CLI_COMMAND, *arguments])
            notes[note_name], _ = measure_min_time(run_command, REPEATS)
    return BenchmarkResult("startup", min(cached_seconds), "none", peer_s=None, notes=notes)


def _measure_time_to_first_step(scan_path: Path, run_directory: Path) -> float:
    """Start `train-weak` with one step per epoch, and return the seconds until it logs its first epoch."""
    flags = ["--data", str(scan_path), "--out", str(run_directory), "--set", "pretrain.steps=1"]
    start_time = time.perf_counter()
    with subprocess.Popen([*CLI_COMMAND, "train-weak", *flags], stderr=subprocess.PIPE, text=True) as process:
        has_finished_epoch = any(line.startswith("Epoch 1/") for line in process.stderr or ())
        seconds = time.perf_counter() - start_time
        assert has_finished_epoch, f"train-weak exited with code {process.wait()} before its first epoch ended"
        process.kill()
    return seconds


BENCHMARKS = {"startup": benchmark_startup}
