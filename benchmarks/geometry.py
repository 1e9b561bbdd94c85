"""The `neighbors` and `subsample` benchmarks: nearest-neighbor search and voxel subsampling."""

import functools
import importlib.util
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import BenchmarkOptions, BenchmarkResult, measure_min_time
from benchmarks.scans import load_resized_scan, sample_crops

SUBSAMPLING_RATIOS = (4, 4, 4, 4, 2)
NEIGHBOR_COUNT = 16
# The voxel size for each scan, in meters.
VOXEL_SIZES = {"village": 0.4, "rooms": 0.04, "terrestrial": 0.06}


class _KnnSearch(NamedTuple):
    """A search for the `k` nearest `support_points` (S, 3) to each of the `query_points` (Q, 3)."""

    support_points: np.ndarray
    query_points: np.ndarray
    k: int

    def compute_distances(self, neighbor_indices: np.ndarray) -> np.ndarray:
        """Return the distances (Q, k) from each query point to its `neighbor_indices`."""
        neighbor_points = self.support_points[neighbor_indices.reshape(-1, self.k)]
        return np.linalg.norm(neighbor_points - self.query_points[:, None], axis=2)


def benchmark_neighbors(options: BenchmarkOptions) -> BenchmarkResult:
    """Benchmark computing the neighbor and upsampling indices of every pyramid level.

    This project's time includes the random subsampling. The peers receive the subsampled points as input.

    Args:
        options: Benchmark options. `scan`, `batch_size`, `point_count` and `repeats` apply.

    Returns:
        The comparison with the fastest installed peer. The other peers' times are in `notes`.
    """
    import tensorflow as tf

    from randla_ssl.ops.pyramid import build_pyramid

    xyz = sample_crops(options, batch_size=options.batch_size or 6, point_count=options.point_count or 40_960)
    xyz_tensor = tf.constant(xyz)
    priorities = tf.constant(np.random.default_rng(0).integers(0, 2**31, xyz.shape[:2], np.int32))
    seconds, pyramid = measure_min_time(
        lambda: build_pyramid(xyz_tensor, priorities, SUBSAMPLING_RATIOS, NEIGHBOR_COUNT), options.repeats
    )
    searches, neighbor_indices = _extract_searches(pyramid)

    def run_searches(find_neighbors: Callable[[_KnnSearch], np.ndarray]) -> list[np.ndarray]:
        return [find_neighbors(search) for search in searches]

    peers = {"pykdtree": _search_with_pykdtree, "scipy": _search_with_scipy, "open3d": _search_with_open3d}
    peer_seconds = {}
    for peer_name, find_neighbors in peers.items():
        if not importlib.util.find_spec(peer_name):
            continue
        run_peer = functools.partial(run_searches, find_neighbors)
        peer_seconds[peer_name], peer_indices = measure_min_time(run_peer, options.repeats)
        # The libraries break ties differently, so the check compares distances instead of indices.
        for search, actual, expected in zip(searches, neighbor_indices, peer_indices, strict=True):
            np.testing.assert_allclose(search.compute_distances(actual), search.compute_distances(expected), rtol=1e-5)
    fastest_peer = min(peer_seconds, key=peer_seconds.__getitem__)
    notes = {f"{name}_s": peer_seconds.get(name, "missing") for name in peers if name != fastest_peer}
    return BenchmarkResult("neighbors", seconds, fastest_peer, peer_seconds[fastest_peer], notes=notes)


def benchmark_subsample(options: BenchmarkOptions) -> BenchmarkResult:
    """Benchmark voxel subsampling of coordinates and colors against Open3D.

    The input is NumPy arrays for this project and a `PointCloud` for Open3D. The conversion is not timed.

    Args:
        options: Benchmark options. `scan`, `point_count` and `repeats` apply.

    Returns:
        The comparison with Open3D, if it is installed.
    """
    from randla_ssl.ops.subsample import grid_subsample

    xyz, colors = load_resized_scan(options)
    voxel_size = VOXEL_SIZES[options.scan]
    seconds, voxels = measure_min_time(lambda: grid_subsample(xyz, colors, voxel_size), options.repeats)
    notes = {"points": len(xyz), "cell": voxel_size, "cells": len(voxels.xyz)}
    if not importlib.util.find_spec("open3d"):
        return BenchmarkResult("subsample", seconds, "open3d (missing)", peer_s=None, notes=notes)
    import open3d
    from scipy.spatial import cKDTree

    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(xyz))
    cloud.colors = open3d.utility.Vector3dVector(colors.astype(np.float64))
    peer_seconds, peer_cloud = measure_min_time(lambda: cloud.voxel_down_sample(voxel_size), options.repeats)

    # Open3D's grid origin is half a voxel below the minimum coordinate. Translating the input aligns the two grids.
    grid_origin = xyz.min(axis=0) - voxel_size / 2
    aligned_voxels = grid_subsample(xyz - grid_origin, colors, voxel_size)
    centroids = aligned_voxels.xyz + aligned_voxels.origin + grid_origin
    distances, voxel_indices = cKDTree(centroids).query(np.asarray(peer_cloud.points))
    assert len(voxel_indices) == len(centroids), f"got {len(centroids)} voxels, but Open3D has {len(voxel_indices)}"
    assert distances.max() < voxel_size / 100, f"voxel centroids differ from Open3D's by up to {distances.max():g} m"
    np.testing.assert_allclose(aligned_voxels.values[voxel_indices], np.asarray(peer_cloud.colors), atol=1e-5)
    return BenchmarkResult("subsample", seconds, "open3d", peer_seconds, notes=notes)


def _extract_searches(pyramid: Mapping[str, Any]) -> tuple[list[_KnnSearch], list[np.ndarray]]:
    """Return the searches that `pyramid` required, and the neighbor indices that it contains for each."""
    searches = []
    results = []
    for level in range(len(SUBSAMPLING_RATIOS)):
        arrays = (pyramid[f"{name}_{level}"].numpy() for name in ("xyz", "neighbors", "kept", "upsample"))
        for points, neighbor_indices, sampled_indices, upsample_indices in zip(*arrays, strict=True):
            searches.append(_KnnSearch(points, points, k=min(NEIGHBOR_COUNT, len(points))))
            results.append(neighbor_indices[:, : len(points)])
            searches.append(_KnnSearch(points[sampled_indices], points, k=1))
            results.append(upsample_indices)
    return searches, results


def _search_with_pykdtree(search: _KnnSearch) -> np.ndarray:
    from pykdtree.kdtree import KDTree

    _, neighbor_indices = KDTree(search.support_points).query(search.query_points, search.k)
    return neighbor_indices


def _search_with_scipy(search: _KnnSearch) -> np.ndarray:
    from scipy.spatial import cKDTree

    tree = cKDTree(search.support_points, balanced_tree=False)
    _, neighbor_indices = tree.query(search.query_points, search.k, workers=-1)
    return neighbor_indices


def _search_with_open3d(search: _KnnSearch) -> np.ndarray:
    from open3d import core

    search_index = core.nns.NearestNeighborSearch(core.Tensor.from_numpy(search.support_points))
    search_index.knn_index()
    neighbor_indices, _ = search_index.knn_search(core.Tensor.from_numpy(search.query_points), search.k)
    return neighbor_indices.numpy()


BENCHMARKS = {"neighbors": benchmark_neighbors, "subsample": benchmark_subsample}
