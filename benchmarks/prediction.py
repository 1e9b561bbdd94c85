"""The `predict` benchmark, which compares with Open3D-ML, and the `votes` benchmark."""

import functools
import importlib.util
import math
import tempfile
import time
from typing import NamedTuple

import numpy as np

import randla_ssl
from benchmarks.geometry import VOXEL_SIZES
from benchmarks.harness import (
    EVALUATED_CLASS_CODES,
    BenchmarkOptions,
    BenchmarkResult,
    get_peak_memory_gb,
    measure_min_time,
    run_in_subprocess,
)
from benchmarks.network import S3DIS_CLASS_COUNT, S3DIS_OPTIONS, get_subsampling_ratios
from benchmarks.scans import load_resized_scan, make_sparsely_labeled_cloud
from benchmarks.scoring import compute_miou
from benchmarks.validation_scans import find_scan_path
from randla_ssl.formats import open_cloud

DEFAULT_BATCH_SIZE = 2
MAX_REPEATS = 3
OPEN3D_ML_MODULES = ("open3d", "torch", "addict")
VOTE_COUNTS = (1, 4)


class _Measurement(NamedTuple):
    """The time and memory of one prediction, and its class codes (N,)."""

    seconds: float
    peak_memory_gb: float
    class_codes: np.ndarray


def benchmark_prediction(options: BenchmarkOptions) -> BenchmarkResult:
    """Benchmark the prediction of a whole scan against Open3D-ML, with the S3DIS network.

    The two networks have different weights, so the only check is that both assign a valid class to every point.

    Args:
        options: Benchmark options. All of them apply.

    Returns:
        The comparison with Open3D-ML, if it is installed.
    """
    with tempfile.TemporaryDirectory() as run_directory:
        run_in_subprocess(_train_one_step, options, run_directory)
        measurement = run_in_subprocess(_measure_prediction, options, run_directory)
    create_result = functools.partial(
        BenchmarkResult, "predict", measurement.seconds, ours_peak_gb=measurement.peak_memory_gb
    )
    if not all(map(importlib.util.find_spec, OPEN3D_ML_MODULES)):
        return create_result("Open3D-ML (missing)", peer_s=None)
    try:
        peer = run_in_subprocess(_measure_open3d_ml, options)
    except OSError:
        # Open3D-ML's ops link against the CUDA build of PyTorch, even when they run on a CPU.
        return create_result("Open3D-ML (missing: its PyTorch ops do not load)", peer_s=None)
    point_count = len(measurement.class_codes)
    for class_codes in (measurement.class_codes, peer.class_codes):
        assert class_codes.shape == (point_count,), f"expected {point_count} class codes, got {class_codes.shape}"
        invalid_count = np.isin(class_codes, range(S3DIS_CLASS_COUNT), invert=True).sum()
        assert invalid_count == 0, f"{invalid_count} points have no class code in range({S3DIS_CLASS_COUNT})"
    return create_result("Open3D-ML", peer.seconds, peer_peak_gb=peer.peak_memory_gb, notes={"points": point_count})


def benchmark_votes(options: BenchmarkOptions) -> BenchmarkResult:
    """Measure the mIoU and the time of `predict` on the village for each of `VOTE_COUNTS`, after a short training run.

    Args:
        options: Benchmark options. None of them applies.

    Returns:
        The time with one vote, which has no peer. It is NaN if `RANDLA_SSL_DATA` is not set.
    """
    scan_path = find_scan_path("village")
    if not scan_path:
        return BenchmarkResult("votes", math.nan, "none (RANDLA_SSL_DATA is missing)", peer_s=None)
    ground_truth = open_cloud(scan_path).read().labels
    assert ground_truth is not None
    durations = []
    notes = {}
    with tempfile.TemporaryDirectory() as run_directory:
        randla_ssl.train_weak(
            scan_path, run_directory, "1%", pretrained="none", classes=EVALUATED_CLASS_CODES, set={"train.steps": 15}
        )
        for vote_count in VOTE_COUNTS:
            predict = functools.partial(
                randla_ssl.predict, run_directory, scan_path, votes=vote_count, reclassify="all"
            )
            seconds, predictions = measure_min_time(predict, repeats=1)
            miou = compute_miou(ground_truth, np.asarray(predictions[0]), EVALUATED_CLASS_CODES)
            durations.append(seconds)
            notes[f"votes {vote_count}"] = f"{miou:.2f} in {seconds:.2f} s"
    return BenchmarkResult("votes", durations[0], "none", peer_s=None, notes=notes)


def _get_widths(options: BenchmarkOptions) -> list[int]:
    return list(options.widths or S3DIS_OPTIONS.widths or ())


def _train_one_step(options: BenchmarkOptions, run_directory: str) -> None:
    """Write a finished run with the S3DIS network to `run_directory`."""
    widths = _get_widths(options)
    settings = {
        "data.grid": VOXEL_SIZES[options.scan],
        "data.points": S3DIS_OPTIONS.point_count,
        "data.batch": options.batch_size or DEFAULT_BATCH_SIZE,
        "network.widths": widths,
        "network.ratios": get_subsampling_ratios(widths),
        "train.epochs": 1,
        "train.steps": 1,
    }
    cloud = make_sparsely_labeled_cloud(options, S3DIS_CLASS_COUNT)
    randla_ssl.train_weak(cloud, run_directory, pretrained="none", recipe="paper", set=settings)


def _measure_prediction(options: BenchmarkOptions, run_directory: str) -> _Measurement:
    predict = functools.partial(randla_ssl.predict, run_directory, make_sparsely_labeled_cloud(options))
    seconds, predictions = measure_min_time(predict, min(options.repeats, MAX_REPEATS))
    return _Measurement(seconds, get_peak_memory_gb(), np.asarray(predictions[0]))


def _measure_open3d_ml(options: BenchmarkOptions) -> _Measurement:
    """Measure Open3D-ML with its own S3DIS settings. It is called once, because a call takes minutes."""
    import open3d.ml.torch as ml

    xyz, colors = load_resized_scan(options)
    widths = _get_widths(options)
    model = ml.models.RandLANet(
        num_layers=len(widths),
        num_points=S3DIS_OPTIONS.point_count,
        num_classes=S3DIS_CLASS_COUNT,
        ignored_label_inds=[],
        sub_sampling_ratio=get_subsampling_ratios(widths),
        in_channels=6,
        dim_output=widths,
        grid_size=VOXEL_SIZES[options.scan],
        augment={"recenter": {"dim": [0, 1]}},
    )
    inputs = {"point": (xyz - xyz.min(0)).astype(np.float32), "feat": colors, "label": np.zeros(len(xyz), np.int32)}
    with tempfile.TemporaryDirectory() as log_directory:
        pipeline = ml.pipelines.SemanticSegmentation(
            model, batch_size=options.batch_size or DEFAULT_BATCH_SIZE, device="cpu", main_log_dir=log_directory
        )
        start_time = time.perf_counter()
        class_codes = pipeline.run_inference(inputs)["predict_labels"]
        return _Measurement(time.perf_counter() - start_time, get_peak_memory_gb(), class_codes)


BENCHMARKS = {"predict": benchmark_prediction, "votes": functools.partial(run_in_subprocess, benchmark_votes)}
