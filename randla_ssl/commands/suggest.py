"""The `suggest` command: list the points to label next."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from randla_ssl.active_learning.suggestions import Suggestions, suggest_for_run
from randla_ssl.datasets.dataset import Clouds, list_clouds
from randla_ssl.errors import InputError
from randla_ssl.formats import ReadOptions, write_clicks
from randla_ssl.formats.writing import validate_overwrite
from randla_ssl.inference.job import PredictionJob
from randla_ssl.ops.device import Choice
from randla_ssl.preprocessing.cache import use_cache
from randla_ssl.runs.registry import find_run

logger = logging.getLogger(__name__)

MAX_SUGGESTION_COUNT = 1000


@use_cache()
def suggest(
    run: str | os.PathLike,
    paths: Clouds,
    count: int = 15,
    out: str | os.PathLike | None = None,
    *,
    overwrite: bool = False,
    seed: int = 0,
    votes: int | None = None,
    label_field: str | None = None,
    units: str | None = None,
    columns: Sequence[str] | None = None,
    device: Choice = "auto",
) -> Suggestions:
    """Find the points that are most informative to label, given a run and its training labels.

    Args:
        run: A finished run.
        paths: The clouds. Their own labels do not affect the result.
        count: Number of points to suggest, from 1 to 1000.
        out: Where to write a CSV file with the columns x, y, z and predicted.
        overwrite: Whether `out` may replace an existing file.
        seed: The random seed, which cannot be negative.
        votes: Number of augmented predictions to average. By default, the run's `predict.votes`.
        label_field: Name of the field that holds the class codes.
        units: Length unit of a file that declares none.
        columns: Names of the columns of a table that has no header.
        device: `auto`, `cpu` or `gpu`.

    Returns:
        The suggestions. There are fewer than `count` if no other points are left.

    Raises:
        InputError: `count` or `seed` is out of range, or `out` is not the name of a CSV file.
    """
    if not 1 <= count <= MAX_SUGGESTION_COUNT:
        raise InputError(f"--count {count}: must be between 1 and {MAX_SUGGESTION_COUNT}")
    if seed < 0:
        raise InputError(f"--seed {seed}: cannot be negative")
    output_path = None if out is None else Path(out)
    if output_path is not None:
        if output_path.suffix.lower() not in (".csv", ".txt"):
            raise InputError(f"--out {out}: suggestions are written as CSV, so the name must end in .csv or .txt")
        validate_overwrite(output_path, overwrite=overwrite)

    directory = find_run(run)
    job = PredictionJob(directory, votes, ReadOptions(label_field, units, columns), device)
    clouds = list_clouds(paths)
    job = job.adapt_grid(clouds[0])
    sources = [job.open_cloud(cloud) for cloud in clouds]
    suggestions = suggest_for_run(directory, job.predictor, sources, count, seed)
    if len(suggestions.xyz) < count:
        logger.warning("--count %d: only %d points are left to suggest.", count, len(suggestions.xyz))
    if output_path is not None:
        write_clicks(output_path, suggestions.xyz, suggestions.predicted, "predicted")
    return dataclasses.replace(suggestions, path=output_path)
