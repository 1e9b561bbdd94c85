"""Benchmark reading and writing each file format against its fastest Python library.

A `read-*` benchmark decodes a file to the same arrays in both implementations. A `write-*` benchmark creates a
classified copy of a file: it reads the file, replaces the labels, writes the copy and flushes it to disk.
"""

import functools
import importlib.util
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from benchmarks.format_peers import (
    E57_COLOR_FIELDS,
    E57_COORDINATE_FIELDS,
    LEICA_HEADER_TEMPLATES,
    PEER_READERS,
    PEER_WRITERS,
    PeerReader,
    PeerWriter,
)
from benchmarks.harness import BenchmarkOptions, BenchmarkResult, measure_min_time
from benchmarks.scans import load_scan
from randla_ssl.formats import Cloud, open_cloud, write_cloud
from randla_ssl.formats.cloud import AXES, COLORS

DEFAULT_POINT_COUNT = 2_000_000


def benchmark_read(format_name: str, options: BenchmarkOptions) -> BenchmarkResult:
    """Benchmark reading a file into a `Cloud`.

    Args:
        format_name: A key of `PEER_READERS`.
        options: Benchmark options. `scan`, `point_count` and `repeats` apply.

    Returns:
        The comparison with the fastest installed peer.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        input_path = Path(temporary_directory) / f"in.{format_name}"
        _write_input_file(options, input_path)

        def measure_peer(read_fields: PeerReader) -> tuple[float, Cloud]:
            return measure_min_time(lambda: _convert_to_cloud(read_fields(input_path)), options.repeats)

        seconds, cloud = measure_min_time(lambda: open_cloud(input_path).read(), options.repeats)
        return _compare_with_peers(f"read-{format_name}", seconds, cloud, PEER_READERS[format_name], measure_peer)


def benchmark_write(format_name: str, options: BenchmarkOptions) -> BenchmarkResult:
    """Benchmark writing a copy of a file with new labels.

    Args:
        format_name: A key of `PEER_WRITERS`.
        options: Benchmark options. `scan`, `point_count` and `repeats` apply.

    Returns:
        The comparison with the fastest installed peer.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        input_path = Path(temporary_directory) / f"in.{format_name}"
        output_path = Path(temporary_directory) / f"out.{format_name}"
        point_count = _write_input_file(options, input_path)
        labels = _make_labels(point_count, run_length=700).astype(np.int32)

        def write_with_peer(write_copy: PeerWriter) -> None:
            write_copy(input_path, output_path, labels)
            with output_path.open("rb+") as file:
                os.fsync(file.fileno())

        def measure_write(write_output: Callable[[], object]) -> tuple[float, Cloud]:
            min_seconds, _ = measure_min_time(write_output, options.repeats)
            return min_seconds, open_cloud(output_path).read()

        def measure_peer(write_copy: PeerWriter) -> tuple[float, Cloud]:
            return measure_write(functools.partial(write_with_peer, write_copy))

        seconds, cloud = measure_write(lambda: write_cloud(open_cloud(input_path), output_path, labels, overwrite=True))
        return _compare_with_peers(f"write-{format_name}", seconds, cloud, PEER_WRITERS[format_name], measure_peer)


def _compare_with_peers[Peer](
    benchmark_name: str,
    seconds: float,
    cloud: Cloud,
    peers: Mapping[str, Peer],
    measure_peer: Callable[[Peer], tuple[float, Cloud]],
) -> BenchmarkResult:
    """Return the result against the fastest installed peer, after checking that every peer's output equals `cloud`."""
    peer_seconds = {}
    for peer_name, peer in peers.items():
        if importlib.util.find_spec(peer_name):
            peer_seconds[peer_name], expected_cloud = measure_peer(peer)
            np.testing.assert_allclose(cloud.xyz, expected_cloud.xyz, rtol=0, atol=1e-6)
            np.testing.assert_allclose(cloud.channels["red"], expected_cloud.channels["red"], atol=1e-6)
            np.testing.assert_array_equal(cloud.labels, expected_cloud.labels)
    fastest_peer = min(peer_seconds, key=peer_seconds.__getitem__, default=f"{' or '.join(peers)} (not installed)")
    return BenchmarkResult(
        benchmark_name, seconds, fastest_peer, peer_seconds.get(fastest_peer), notes={"points": len(cloud)}
    )


def _convert_to_cloud(fields: Mapping[str, np.ndarray]) -> Cloud:
    """Return a peer's `fields` as a `Cloud`, with the colors scaled to [0, 1]."""
    channels = {name: fields[name] for name in ("intensity", "return_number", "number_of_returns") if name in fields}
    color_scale = np.float32(65535 if fields["red"].max() > 255 else 255)
    channels |= {name: np.divide(fields[name], color_scale, dtype=np.float32) for name in COLORS}
    labels = np.array(fields["label"], np.int32) if "label" in fields else None
    return Cloud(np.column_stack([fields[axis] for axis in AXES]), channels, labels)


def _make_labels(point_count: int, run_length: int) -> np.ndarray:
    """Return `point_count` labels that cycle through the class codes 2 to 6 in runs of `run_length`."""
    return np.arange(point_count) // run_length % 5 + 2


def _write_input_file(options: BenchmarkOptions, path: Path) -> int:
    """Write the scan to `path`, repeated or truncated to `options.point_count` points.

    Returns:
        The number of points in the file.
    """
    point_count = options.point_count or DEFAULT_POINT_COUNT
    scan_xyz, scan_colors = load_scan(options)
    point_indices = np.arange(point_count) % len(scan_xyz)
    xyz = scan_xyz[point_indices]
    rgb = np.rint(scan_colors[point_indices] * 255)
    if path.suffix == ".e57":
        _write_e57_file(path, xyz, rgb.astype(np.uint8))
    elif path.suffix in LEICA_HEADER_TEMPLATES:
        _write_leica_file(path, xyz.round(3), rgb.astype(np.uint8))
    else:
        channels = dict(zip(COLORS, rgb.T / 255, strict=True))
        cloud = Cloud(xyz.round(3), channels, _make_labels(point_count, run_length=1000))
        write_cloud(open_cloud(cloud), path)
    return point_count


def _write_e57_file(path: Path, xyz: np.ndarray, rgb: np.ndarray) -> None:
    import pye57

    field_names = [*E57_COORDINATE_FIELDS.values(), *E57_COLOR_FIELDS.values()]
    fields = {name: column.copy() for name, column in zip(field_names, [*xyz.T, *rgb.T], strict=True)}
    with pye57.E57(str(path), "w") as file:
        file.write_scan_raw(fields)


def _write_leica_file(path: Path, xyz: np.ndarray, rgb: np.ndarray) -> None:
    import polars

    intensity = np.arange(len(xyz)) % 2048
    table = polars.DataFrame([*xyz.T, intensity, *rgb.T])
    header = LEICA_HEADER_TEMPLATES[path.suffix].format(point_count=len(xyz))
    path.write_text(header + table.write_csv(separator=" ", include_header=False))


def _build_benchmark_registry() -> dict[str, Callable[[BenchmarkOptions], BenchmarkResult]]:
    registry: dict[str, Callable[[BenchmarkOptions], BenchmarkResult]] = {}
    for format_name in PEER_READERS:
        registry[f"read-{format_name}"] = functools.partial(benchmark_read, format_name)
        if format_name in PEER_WRITERS:
            registry[f"write-{format_name}"] = functools.partial(benchmark_write, format_name)
    return registry


BENCHMARKS = _build_benchmark_registry()
