"""The `predict` command: apply a run to any number of clouds."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from randla_ssl.datasets.dataset import Clouds, is_directory, list_clouds
from randla_ssl.errors import InputError
from randla_ssl.formats import ReadOptions
from randla_ssl.inference.constraints import OutputOptions, Reclassify
from randla_ssl.inference.directories import predict_into_directory
from randla_ssl.inference.job import PredictionJob
from randla_ssl.inference.output import PointClasses
from randla_ssl.inference.project import iterate_results
from randla_ssl.inference.viewer import import_open3d
from randla_ssl.ops.device import Choice
from randla_ssl.preprocessing.cache import use_cache
from randla_ssl.runs.registry import find_run

logger = logging.getLogger(__name__)


@use_cache()
def predict(
    run: str | os.PathLike,
    paths: Clouds,
    out: str | os.PathLike | None = None,
    *,
    split: str | None = None,
    votes: int | None = None,
    keep_classes: Sequence[int] = (),
    reclassify: Reclassify = None,
    min_confidence: float = 0.0,
    confidence: bool = False,
    height: bool = False,
    overwrite: bool = False,
    view: bool = False,
    label_field: str | None = None,
    units: str | None = None,
    columns: Sequence[str] | None = None,
    device: Choice = "auto",
    scheduler: str | None = None,
) -> list[Path] | list[np.ndarray] | list[tuple[np.ndarray, np.ndarray]]:
    """Classify every point of each cloud, and log how many points changed, by class.

    An existing class that the model does not predict is kept, unless its training clicks lay on that class.
    Files that are tiles of one survey get the same classes as if they were merged.

    Args:
        run: The directory of a finished run.
        paths: Files, directories or clouds in memory, or a benchmark's directory.
        out: Where to write the classified copies: a file for one input, or a directory for several. In a directory,
            finished outputs are skipped, and an input that fails does not stop the others. For ScanNet and Semantic3D,
            the outputs are submissions.
        split: The benchmark's split to predict. By default, it is the test split.
        votes: Number of passes over each crop. By default, it is the run's `predict.votes`.
        keep_classes: Classes that neither lose nor gain points in a file that holds them. If 2 is among them,
            heights are measured from that ground.
        reclassify: The existing classes that may change, or "all".
        min_confidence: Points whose class has a lower probability are left unclassified.
        confidence: Whether to write or return the probability of each point's class.
        height: Whether to write each point's height above the output's class 2, as `HeightAboveGround`.
        overwrite: Whether an output may replace an existing file.
        view: Whether to show each result in an Open3D window.
        label_field: Name of the field that holds the class codes, if it is not a standard one.
        units: Length unit of files that declare none.
        columns: Names of the columns of tables or arrays that have no header.
        device: The device to predict on.
        scheduler: The address of a Dask scheduler whose workers predict the files.

    Returns:
        With `out`, the path of each output. Otherwise each cloud's class codes (N,), which are -1 for points that are
        not finite, withheld, noise or outliers; with `confidence`, a pair of those codes and their probabilities (N,).

    Raises:
        InputError: `scheduler` is given without `out`, or with `view`. Or `height` is given without `out`.
    """
    output_options = OutputOptions(keep_classes, min_confidence, confidence, overwrite, reclassify, height=height)
    read_options = ReadOptions(label_field, units, columns)
    job = PredictionJob(find_run(run), votes, read_options, device, output_options, view)
    clouds = list_clouds(paths, split, default_split="test")
    if scheduler and (view or out is None):
        raise InputError("--scheduler needs --out, and cannot be combined with --view")
    if height and out is None:
        raise InputError("--height adds a field to the output, so it needs --out")
    if view:
        import_open3d()
    job = job.adapt_grid(clouds[0])
    if out is None:
        indexed_results = (
            [(0, _predict_cloud(job, clouds[0], None))] if len(clouds) == 1 else iterate_results(job, clouds)
        )
        if confidence:
            pairs = {index: (np.array(result.codes), np.array(result.confidence)) for index, result in indexed_results}
            return [pairs[index] for index in sorted(pairs)]
        codes = {index: np.array(result.codes) for index, result in indexed_results}
        return [codes[index] for index in sorted(codes)]
    output_path = Path(out)
    if len(clouds) > 1 or scheduler or output_path.is_dir() or (is_directory(paths) and not output_path.suffix):
        return predict_into_directory(job, clouds, output_path, scheduler)
    _predict_cloud(job, clouds[0], output_path)
    return [output_path]


def _predict_cloud(job: PredictionJob, cloud: object, output_path: Path | None) -> PointClasses:
    """Classify one cloud, and log its class changes."""
    source = job.read_options.open(cloud)
    result = job.predict_cloud(source, output_path)
    logger.info("%s: %s", output_path or source.name, result.changes)
    return result
