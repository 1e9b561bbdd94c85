"""The options, result type and measurement functions that all benchmarks share.

A module in this package registers its benchmarks in `BENCHMARKS`, a dict from the benchmark's name to a function that
takes `BenchmarkOptions` and returns a `BenchmarkResult`. A benchmark compares this project with a peer library on the
same input, and raises an exception if their outputs differ. It imports large dependencies only when it is called.
"""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
CLI_COMMAND = (sys.executable, "-m", "randla_ssl")
# The evaluated class codes of the real scans: ground, low, medium and high vegetation, and building.
EVALUATED_CLASS_CODES = (2, 3, 4, 5, 6)


@dataclass(frozen=True)
class BenchmarkOptions:
    """The input options of a benchmark. Each benchmark uses only those that apply, and its own default for None.

    Attributes:
        batch_size: Batch size.
        point_count: Number of points, per batch element if the benchmark uses batches.
        widths: Channel count of each encoder level.
        scan: Name of the input point cloud.
        repeats: Number of timed calls.
    """

    batch_size: int | None = None
    point_count: int | None = None
    widths: tuple[int, ...] | None = None
    scan: Literal["village", "rooms", "terrestrial"] = "village"
    repeats: int = 5


@dataclass
class BenchmarkResult:
    """The result of one benchmark. The attribute names are the keys of the `--json` output.

    Attributes:
        name: Name of the benchmark.
        ours_s: This project's minimum time over the repeats, in seconds.
        peer: Name of the peer library. It also states whether the peer is unavailable.
        peer_s: The peer's minimum time in seconds, or None if the peer is unavailable.
        ours_peak_gb: This project's peak resident memory in GB, if it was measured.
        peer_peak_gb: The peer's peak resident memory in GB, if it was measured.
        notes: Additional measurements, by name.
    """

    name: str
    ours_s: float
    peer: str
    peer_s: float | None
    ours_peak_gb: float | None = None
    peer_peak_gb: float | None = None
    notes: dict[str, Any] = field(default_factory=dict)


class CommandMeasurement(NamedTuple):
    """A process's wall-clock seconds, its peak resident memory in GB, and the bytes that it left in the cache."""

    seconds: float
    peak_gb: float
    cache_bytes: int


def measure_min_time[T](function: Callable[[], T], repeats: int) -> tuple[float, T]:
    """Measure the minimum wall-clock time of a function after one untimed warm-up call.

    Args:
        function: Function to call.
        repeats: Number of timed calls.

    Returns:
        The minimum time in seconds, and the return value of the warm-up call.
    """
    result = function()
    durations = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return min(durations), result


def get_peak_memory_gb(process_id: int | str = "self") -> float:
    """Read the peak resident memory of the current process or, on Linux, of another one.

    Returns:
        The peak resident set size in GB.
    """
    status_path = Path(f"/proc/{process_id}/status")
    # On Linux, a child process inherits its parent's ru_maxrss, but not its VmHWM.
    if status_path.exists():
        peak_kibibytes = int(status_path.read_text().split("VmHWM:")[1].split()[0])
        return peak_kibibytes * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def run_in_subprocess[T](function: Callable[..., T], *arguments: Any) -> T:
    """Call a function in a new process, which isolates its imports and its peak memory.

    Args:
        function: Picklable function to call.
        *arguments: Picklable positional arguments of `function`.

    Returns:
        The return value of `function`.
    """
    with ProcessPoolExecutor(max_workers=1, mp_context=multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def measure_command(command: Sequence[str | Path], repeats: int = 1) -> CommandMeasurement:
    """Run a command from process start to exit, each time with an empty cache.

    Args:
        command: The program and its arguments.
        repeats: Number of runs.

    Returns:
        The measurement of the fastest run.
    """
    # A process inherits its parent's peak memory, so a new, small process is the parent.
    return min(run_in_subprocess(_run_command, command) for _ in range(repeats))


def _run_command(command: Sequence[str | Path]) -> CommandMeasurement:
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = os.environ | {"RANDLA_SSL_CACHE": cache_directory}
        start_time = time.perf_counter()
        process = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - start_time
        assert process.returncode == 0, f"{command} exited with code {process.returncode}: {process.stderr}"
        cache_bytes = sum(path.stat().st_size for path in Path(cache_directory).rglob("*") if path.is_file())
    return CommandMeasurement(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9, cache_bytes)
