"""The command-line interface of `tools/benchmark.py`."""

import argparse
import dataclasses
import importlib
import json
import os
import pkgutil
import sys
from collections.abc import Callable, Collection

from rich.console import Console
from rich.table import Table

import benchmarks
from benchmarks.harness import BenchmarkOptions, BenchmarkResult

# These modules import TensorFlow, which only the processes that run a benchmark should load.
SKIPPED_MODULES = {"literal"}


def discover_benchmarks() -> dict[str, Callable[[BenchmarkOptions], BenchmarkResult]]:
    """Import the modules of the `benchmarks` package and merge their `BENCHMARKS`.

    Returns:
        The benchmark functions, by name.
    """
    benchmark_functions: dict[str, Callable[[BenchmarkOptions], BenchmarkResult]] = {}
    for module_info in pkgutil.iter_modules(benchmarks.__path__):
        if module_info.name not in SKIPPED_MODULES:
            module = importlib.import_module(f"benchmarks.{module_info.name}")
            benchmark_functions |= getattr(module, "BENCHMARKS", {})
    return benchmark_functions


def main() -> None:
    """Run the benchmarks that the command line selects, and print their results."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    benchmark_functions = discover_benchmarks()
    arguments = _parse_arguments(benchmark_functions)
    options = BenchmarkOptions(arguments.batch, arguments.points, arguments.widths, arguments.scan, arguments.repeats)

    results = []
    for name in arguments.names or benchmark_functions:
        print(f"Timing {name}", file=sys.stderr)
        results.append(benchmark_functions[name](options))
    if arguments.json:
        print(json.dumps([dataclasses.asdict(result) for result in results], indent=2))
    else:
        Console(width=160).print(_build_table(results))


def _parse_arguments(benchmark_names: Collection[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Benchmark each processing step against a peer library.")
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"benchmarks to run (default: all): {', '.join(benchmark_names)}"
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--batch", type=int, help="batch size")
    parser.add_argument("--points", type=int, help="number of points")
    parser.add_argument("--widths", type=_parse_widths, help="channel count of each encoder level, such as 16,32,64")
    parser.add_argument(
        "--scan", choices=["village", "rooms", "terrestrial"], default="village", help="input point cloud"
    )
    parser.add_argument("--repeats", type=int, default=5, help="number of timed calls")
    arguments = parser.parse_args()
    unknown_names = set(arguments.names) - set(benchmark_names)
    if unknown_names:
        parser.error(f"unknown benchmark NAME: {', '.join(sorted(unknown_names))}")
    return arguments


def _parse_widths(text: str) -> tuple[int, ...]:
    return tuple(int(width) for width in text.split(","))


def _build_table(results: list[BenchmarkResult]) -> Table:
    table = Table("row", "ours s", "peer", "peer s", "speed-up", "ours GB", "peer GB", "notes", box=None)
    for result in results:
        speedup = None if result.peer_s is None else result.peer_s / result.ours_s
        notes = ", ".join(f"{key} {_format_value(value)}" for key, value in result.notes.items())
        timing_values = (result.ours_s, result.peer, result.peer_s, speedup)
        memory_values = (result.ours_peak_gb, result.peer_peak_gb)
        table.add_row(result.name, *map(_format_value, timing_values + memory_values), notes)
    return table


def _format_value(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.3g}" if isinstance(value, float) else str(value)
