"""Read the S3DIS, ScanNet v2, Semantic3D and SemanticKITTI benchmarks in their published directory layouts."""

import os
from pathlib import Path

from randla_ssl.datasets import s3dis, scannet, semantic3d, semantic_kitti
from randla_ssl.datasets.benchmark import Benchmark
from randla_ssl.datasets.source import BenchmarkScene
from randla_ssl.formats.errors import wrap_read_errors

__all__ = ["Benchmark", "BenchmarkScene", "detect_benchmark"]


def detect_benchmark(item: object) -> Benchmark | None:
    """Detect the benchmark at a path from its directory layout, without reading any scene.

    Args:
        item: Any point cloud input. A path may be a benchmark's root or a subset of it, such as one area or scene.

    Returns:
        The benchmark, or None if `item` is not a path or matches no benchmark's layout.

    Raises:
        InputError: If the path cannot be read, or if its split lists include none of its scenes.
    """
    if not isinstance(item, str | os.PathLike):
        return None
    path = Path(item)
    with wrap_read_errors(path):
        benchmarks = (module.find_benchmark(path) for module in (s3dis, scannet, semantic3d, semantic_kitti))
        return next(filter(None, benchmarks), None)
