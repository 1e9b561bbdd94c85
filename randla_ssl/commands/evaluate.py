"""The `evaluate` command: score a run on labeled clouds."""

import os
from collections.abc import Sequence

from randla_ssl.datasets.benchmark import get_held_out_split
from randla_ssl.datasets.dataset import Clouds, list_clouds
from randla_ssl.formats import ReadOptions
from randla_ssl.inference.evaluation import score_files, validate_shared_class
from randla_ssl.inference.job import PredictionJob
from randla_ssl.inference.metrics import Scores
from randla_ssl.labels.reading import read_ground_truth
from randla_ssl.ops.device import Choice
from randla_ssl.preprocessing.cache import use_cache
from randla_ssl.runs.registry import find_run


@use_cache()
def evaluate(
    run: str | os.PathLike,
    paths: Clouds,
    *,
    split: str | None = None,
    votes: int | None = None,
    label_field: str | None = None,
    units: str | None = None,
    columns: Sequence[str] | None = None,
    device: Choice = "auto",
) -> Scores:
    """Score a run on labeled clouds.

    Args:
        run: The directory of a finished run.
        paths: Files, directories or clouds in memory, or a benchmark's directory.
        split: The benchmark's split to score. By default, it is the split that the run held out.
        votes: Number of passes over each crop. By default, it is the run's `predict.votes`.
        label_field: Name of the field that holds the class codes, if it is not a standard one.
        units: Length unit of files that declare none.
        columns: Names of the columns of tables or arrays that have no header.
        device: The device to predict on.

    Returns:
        The scores over the original points of all clouds. Outliers are not scored.
    """
    job = PredictionJob(find_run(run), votes, ReadOptions(label_field, units, columns), device)
    manifest = job.run.read_classifier_manifest()
    clouds = list_clouds(paths, split, default_split=get_held_out_split(manifest.split))
    job = job.adapt_grid(clouds[0])
    sources = [job.open_cloud(cloud) for cloud in clouds]
    class_filter = manifest.classes if manifest.has_class_filter else None
    ground_truths = read_ground_truth(sources, class_filter, manifest.labeled_classes)
    validate_shared_class(manifest.labeled_classes, ground_truths, sources)
    return score_files(job.predictor, zip(map(job.iterate_scenes, sources), ground_truths, strict=True))
