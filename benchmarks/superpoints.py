"""Measure the speed and the quality of superpoint segmentation.

The `superpoints` benchmark compares the speed with PCL. `python -m benchmarks.superpoints` prints the coverage and
purity of both recipes.
"""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from benchmarks.harness import (
    EVALUATED_CLASS_CODES,
    BenchmarkOptions,
    BenchmarkResult,
    measure_min_time,
)
from benchmarks.scans import load_resized_scan
from benchmarks.validation_scans import find_scan_path
from randla_ssl.formats import open_cloud
from randla_ssl.formats.cloud import AXES, COLORS, Cloud

PCL_SOURCE_PATH = Path(__file__).with_name("pcl_superpoints.cc")
RAND_INDEX_TOLERANCE = 0.02


def benchmark_superpoints(options: BenchmarkOptions) -> BenchmarkResult:
    """Benchmark the `paper` recipe against the same algorithm in PCL.

    PCL's result depends on the point order, so it runs on the original and on a shuffled order, and the lower time is
    reported. This project's result must agree with PCL about as well as those two results agree with each other.

    Args:
        options: Benchmark options. `scan`, `point_count` and `repeats` apply.

    Returns:
        The comparison with PCL, if it is installed.
    """
    from randla_ssl.preprocessing.superpoints import compute_superpoints

    world_xyz, colors = load_resized_scan(options)
    xyz = _convert_to_local_coordinates(world_xyz)
    channels = dict(zip(COLORS, colors.T, strict=True))
    seconds, superpoints = measure_min_time(lambda: compute_superpoints(xyz, channels, "paper"), options.repeats)
    default_recipe_seconds, _ = measure_min_time(lambda: compute_superpoints(xyz, channels), options.repeats)
    notes = {"default_recipe_s": default_recipe_seconds}
    with tempfile.TemporaryDirectory() as temporary_directory:
        executable = _compile_pcl_peer(Path(temporary_directory))
        if not executable:
            return BenchmarkResult("superpoints", seconds, "PCL (missing)", peer_s=None, notes=notes)
        points = np.column_stack([xyz, np.round(255 * colors)]).astype(np.float32)
        pcl_seconds, pcl_ids = _run_pcl_peer(executable, points, np.arange(len(points)))
        shuffled_order = np.random.default_rng(0).permutation(len(points))
        shuffled_seconds, shuffled_ids = _run_pcl_peer(executable, points, shuffled_order)
    rand_index = _compute_adjusted_rand_index(pcl_ids, superpoints.ids)
    shuffled_rand_index = _compute_adjusted_rand_index(pcl_ids, shuffled_ids)
    assert rand_index > shuffled_rand_index - RAND_INDEX_TOLERANCE, (
        f"the adjusted Rand index with PCL is {rand_index:.3f}, but PCL's two runs reach {shuffled_rand_index:.3f}"
    )
    notes |= {"agreement": rand_index, "peer_with_itself": shuffled_rand_index}
    return BenchmarkResult("superpoints", seconds, "PCL", min(pcl_seconds, shuffled_seconds), notes=notes)


def print_quality_table() -> None:
    """Print a Markdown table of each recipe's quality metrics, averaged over the scenes of each data set."""
    print("| Scan | Recipe | Mean size | Coverage | Least covered class | Purity |")
    print("|---|---|---|---|---|---|")
    for dataset_name, clouds in _load_quality_datasets():
        for recipe in ("default", "paper"):
            scene_metrics = [_compute_quality_metrics(cloud, recipe) for cloud in clouds]
            # A metric that is NaN for every scene becomes None.
            mean_size, *fractions = np.ma.masked_invalid(scene_metrics).mean(axis=0).tolist()
            percentages = ["" if fraction is None else f"{fraction:.1%}" for fraction in fractions]
            print(f"| {dataset_name} | `{recipe}` | {mean_size:.0f} | {' | '.join(percentages)} |", flush=True)


def _convert_to_local_coordinates(xyz: np.ndarray) -> np.ndarray:
    return (xyz - xyz.min(axis=0)).astype(np.float32)


def _compile_pcl_peer(output_directory: Path) -> Path | None:
    """Return the executable compiled from `PCL_SOURCE_PATH`, or None without a compiler, pkg-config or PCL."""
    compiler_command = shlex.split(os.environ.get("CXX", "c++"))
    if not shutil.which(compiler_command[0]) or not shutil.which("pkg-config"):
        return None
    pkg_config_command = ["pkg-config", "--cflags", "--libs", "pcl_segmentation", "pcl_features"]
    pkg_config_result = subprocess.run(pkg_config_command, capture_output=True, text=True)
    if pkg_config_result.returncode != 0:
        return None
    executable = output_directory / "peer"
    flags = ["-std=c++17", "-O3", "-fopenmp", "-w", *shlex.split(pkg_config_result.stdout)]
    subprocess.run([*compiler_command, PCL_SOURCE_PATH, *flags, "-o", executable], check=True)
    return executable


def _run_pcl_peer(executable: Path, points: np.ndarray, order: np.ndarray) -> tuple[float, np.ndarray]:
    """Return PCL's time in seconds on `points[order]`, and the superpoint ID (N,) of each of `point_count`, or -1."""
    output = subprocess.run([executable], input=points[order].tobytes(), stdout=subprocess.PIPE, check=True).stdout
    seconds = float(np.frombuffer(output, np.float64, count=1)[0])
    region_ids = np.frombuffer(output, np.int32, offset=8).reshape(2, -1)
    geometry_ids, color_ids = region_ids[:, np.argsort(order)].astype(np.int64)
    # A superpoint is the intersection of a geometric region and a color region.
    superpoint_ids = geometry_ids * (len(points) + 1) + color_ids + 1
    return seconds, np.where(geometry_ids < 0, -1, superpoint_ids)


def _compute_adjusted_rand_index(first_ids: np.ndarray, second_ids: np.ndarray) -> float:
    """Return the adjusted Rand index of two partitions. Each point with a negative ID is a singleton cluster."""
    from sklearn.metrics import adjusted_rand_score

    singleton_ids = -1 - np.arange(len(first_ids))
    first_ids = np.where(first_ids < 0, singleton_ids, first_ids)
    second_ids = np.where(second_ids < 0, singleton_ids, second_ids)
    return float(adjusted_rand_score(first_ids, second_ids))


def _load_quality_datasets() -> Iterator[tuple[str, list[Cloud]]]:
    """Yield the name and the scenes of each data set. The real scans require `RANDLA_SSL_DATA`."""
    for scan_name in ("village", "town"):
        scan_path = find_scan_path(scan_name)
        if scan_path:
            cloud = open_cloud(scan_path).read()
            assert cloud.labels is not None
            cloud.labels = np.where(np.isin(cloud.labels, EVALUATED_CLASS_CODES), cloud.labels, -1)
            yield scan_name, [cloud]
    for noise in (0.01, 0.02):
        yield f"10 rooms, {100 * noise:.0f} cm noise", [_generate_room_cloud(seed, noise) for seed in range(100, 110)]
    village_path = find_scan_path("village")
    if village_path:
        data_directory = village_path.parents[1]
        cloud = open_cloud(data_directory / "formats" / "pcl_table_scene_mug_stereo_textured.pcd").read()
        yield "stereo table scene", [cloud[cloud.usable]]


def _generate_room_cloud(seed: int, noise: float) -> Cloud:
    from randla_ssl.simulation.rooms import generate_room

    room = generate_room(seed, noise)
    xyz = np.stack([room[axis] for axis in AXES], axis=1)
    return Cloud(xyz, {name: room[name] / 255 for name in COLORS}, room["label"])


def _compute_quality_metrics(cloud: Cloud, recipe: Literal["default", "paper"]) -> list[float]:
    """Return the mean size, coverage, minimum class coverage and purity. The last two are NaN without labels."""
    from randla_ssl.preprocessing.superpoints import compute_superpoints, summarize_superpoints

    superpoints = compute_superpoints(_convert_to_local_coordinates(cloud.xyz), cloud.channels, recipe)
    summary = summarize_superpoints(superpoints, cloud.labels)
    class_codes = np.unique([] if cloud.labels is None else cloud.labels[cloud.labels >= 0])
    class_coverages = [(superpoints.ids[cloud.labels == code] >= 0).mean() for code in class_codes]
    min_class_coverage = min(class_coverages, default=np.nan)
    return [summary["mean_size"], summary["coverage"], min_class_coverage, summary.get("purity", np.nan)]


BENCHMARKS = {"superpoints": benchmark_superpoints}

if __name__ == "__main__":
    print_quality_table()
