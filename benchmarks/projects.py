"""Measure projects of many tiles, and the use of an existing ground: `python -m benchmarks.projects`.

The `tiles` benchmark compares the time and the memory of ten tiles with those of a hundred.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import laspy
import numpy as np

import randla_ssl
from benchmarks.harness import BenchmarkOptions, BenchmarkResult, get_peak_memory_gb, run_in_subprocess
from benchmarks.scoring import compute_miou
from randla_ssl.formats.class_names import GROUND_CODE
from randla_ssl.formats.source import UNCLASSIFIED

NON_GROUND_CODES = (3, 4, 5, 6)
TILE_SIZE_METERS = 50.0
BORDER_WIDTH_METERS = 1.0
# Each tile of the `tiles` benchmark is a simulated landscape of this width and, by default, about this many points.
LANDSCAPE_WIDTH_METERS = 250
LANDSCAPE_POINT_COUNT = 20_000


def measure_border_disagreement(scan_path: Path, run: str | Path = "airborne") -> dict[str, float]:
    """Cut a scan into tiles, and compare their classes with those of the whole scan. Its own classes are wiped.

    Args:
        scan_path: A LAS or LAZ file in meters, whose class 2 is the true ground.
        run: The run to predict with.

    Returns:
        The percentage of the non-ground points within `BORDER_WIDTH_METERS` of an inner border whose class differs:
        `together` if one command predicts all the tiles, and `separately` if each has its own command.
    """
    las = laspy.read(scan_path)
    non_ground_mask = np.array(las.classification) != GROUND_CODE
    las.classification[:] = UNCLASSIFIED
    xy = las.xyz[:, :2] - las.xyz[:, :2].min(axis=0)
    last_tile = np.ceil(xy.max(axis=0) / TILE_SIZE_METERS) - 1
    tile_coordinates = np.minimum(xy // TILE_SIZE_METERS, last_tile)
    nearest_borders = np.clip(np.rint(xy / TILE_SIZE_METERS), 1, last_tile) * TILE_SIZE_METERS
    scored_mask = non_ground_mask & (np.abs(xy - nearest_borders) <= BORDER_WIDTH_METERS).any(axis=1)
    tile_ids = tile_coordinates @ [last_tile[1] + 1, 1]
    index_groups = [np.flatnonzero(tile_ids == tile_id) for tile_id in np.unique(tile_ids)]
    with tempfile.TemporaryDirectory() as directory:
        merged_path = Path(directory) / "merged.las"
        las.write(merged_path)
        tile_paths = [Path(directory) / f"{index}.las" for index in range(len(index_groups))]
        for tile_path, indices in zip(tile_paths, index_groups, strict=True):
            las[indices].write(tile_path)
        (expected_codes,) = randla_ssl.predict(run, merged_path)
        tile_codes: dict[str, list] = {
            "together": randla_ssl.predict(run, tile_paths),
            "separately": [randla_ssl.predict(run, tile_path)[0] for tile_path in tile_paths],
        }
    order = np.concatenate(index_groups)
    return {
        name: float(100 * np.mean((np.concatenate(codes) != np.asarray(expected_codes)[order])[scored_mask[order]]))
        for name, codes in tile_codes.items()
    }


def measure_kept_ground(scan_path: Path, clicks_path: Path | None = None) -> dict[str, float]:
    """Wipe every class of a scan but the ground, and classify it with `--keep-classes 2`.

    Args:
        scan_path: A LAS or LAZ file with IGN's classes.
        clicks_path: A clicks file, or None to use the built-in model.

    Returns:
        `miou`, in percent, of `NON_GROUND_CODES`, and `changed_ground_points`, which left or joined class 2.
    """
    las = laspy.read(scan_path)
    ground_truth = np.array(las.classification)
    las.classification = np.where(ground_truth == GROUND_CODE, GROUND_CODE, UNCLASSIFIED)
    with tempfile.TemporaryDirectory() as directory:
        input_path = Path(directory) / "ground.las"
        output_path = Path(directory) / "classified.las"
        las.write(input_path)
        randla_ssl.classify(input_path, clicks_path, output_path, keep_classes=[GROUND_CODE])
        codes = np.array(laspy.read(output_path).classification)
    return {
        "miou": compute_miou(ground_truth, codes, NON_GROUND_CODES),
        "changed_ground_points": int(np.count_nonzero((codes == GROUND_CODE) != (ground_truth == GROUND_CODE))),
    }


def benchmark_tiles(options: BenchmarkOptions) -> BenchmarkResult:
    """Predict 2 × 5 and 10 × 10 adjacent tiles with the built-in model, each in a new process.

    Args:
        options: Benchmark options. `point_count` is the approximate size of a tile.

    Returns:
        The measurement for a hundred tiles, with that for ten in place of a peer's.
    """
    from randla_ssl.simulation.outdoor import generate_landscape

    density = (options.point_count or LANDSCAPE_POINT_COUNT) / LANDSCAPE_WIDTH_METERS**2
    landscape = generate_landscape(0, density=density, extent=LANDSCAPE_WIDTH_METERS, theme="village", relief="flat")
    landscape["label"] = UNCLASSIFIED
    with tempfile.TemporaryDirectory() as directory:
        paths = {}
        for row, column in np.ndindex(10, 10):
            tile = landscape.copy()
            tile["x"] += column * np.ptp(landscape["x"])
            tile["y"] += row * np.ptp(landscape["y"])
            paths[row, column] = Path(directory) / f"{row}-{column}.laz"
            randla_ssl.convert(tile, paths[row, column])
        ten_paths = [paths[key] for key in np.ndindex(2, 5)]
        ten_seconds, ten_gb = run_in_subprocess(_time_prediction, ten_paths, Path(directory) / "ten")
        seconds, gb = run_in_subprocess(_time_prediction, list(paths.values()), Path(directory) / "hundred")
    notes = {"points_per_tile": len(landscape), "time_ratio": seconds / ten_seconds, "memory_ratio": gb / ten_gb}
    return BenchmarkResult("tiles", seconds, "ten tiles", ten_seconds, gb, ten_gb, notes)


def _time_prediction(paths: Sequence[Path], output_directory: Path) -> tuple[float, float]:
    """Return the seconds that `predict` takes, including the import of TensorFlow, and the peak memory in GB."""
    start_time = time.perf_counter()
    randla_ssl.predict("airborne", paths, output_directory)
    return time.perf_counter() - start_time, get_peak_memory_gb()


def main() -> None:
    """Parse the command line and print the measurements."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=os.environ.get("RANDLA_SSL_DATA"), help="default: RANDLA_SSL_DATA")
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.error("pass --data or set RANDLA_SSL_DATA")
    for name in ("town", "village"):
        scan_path = arguments.data / name / f"{name}.laz"
        print(f"{name}, percent of border points that differ: {measure_border_disagreement(scan_path)}")
        print(f"{name}, ground kept: {measure_kept_ground(scan_path)}")


BENCHMARKS = {"tiles": benchmark_tiles}

if __name__ == "__main__":
    main()
