"""The `reproduce` command."""

import datetime
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from randla_ssl.commands.pretrain import pretrain
from randla_ssl.commands.train_semi import train_semi
from randla_ssl.commands.train_weak import train_weak
from randla_ssl.datasets.dataset import Clouds, Dataset, open_dataset
from randla_ssl.errors import InputError
from randla_ssl.filesystem import compute_fingerprint
from randla_ssl.formats import describe_sources
from randla_ssl.methods.semi.planning import PRESET_VARIANT
from randla_ssl.preprocessing.cache import use_cache
from randla_ssl.reproduction.folds import make_folds
from randla_ssl.reproduction.notes import build_data_notes, build_settings_notes, select_reference_benchmark
from randla_ssl.reproduction.planning import list_distinct_trials, plan_trials, score_cell
from randla_ssl.reproduction.report import Report
from randla_ssl.reproduction.tables import TABLES
from randla_ssl.reproduction.timing import Timing
from randla_ssl.reproduction.trials import TABLE_DIRECTORY, Commands, Trial
from randla_ssl.training.distribution import get_worker
from randla_ssl.training.request import TrainingOptions, TrainingRequest, create_request, get_read_options

logger = logging.getLogger(__name__)

COMMANDS: Commands = {"pretrain": pretrain, "train-weak": train_weak, "train-semi": train_semi}


@use_cache()
def reproduce(
    table: str,
    data: Clouds | None = None,
    out: str | os.PathLike | None = None,
    *,
    pretrain_data: Clouds | None = None,
    only: Sequence[str] = (),
    estimate: bool = False,
    **options: Unpack[TrainingOptions],
) -> Report:
    """Train the runs that one of the papers' tables lacks, and write the table as Markdown and CSV.

    Args:
        table: The table's name: `weak`, `weak-ablation`, `six-fold`, `semi`, `semi-ablation` or `t-plo`.
        data: The clouds, or a benchmark's directory. By default, generated rooms.
        out: The directory for the table. By default, `runs/tables`.
        pretrain_data: The clouds to pretrain on. By default, the training scenes.
        only: Words that select rows and columns by their titles.
        estimate: Whether to stop after estimating the time, and report only the runs that are finished.
        **options: The keywords of `TrainingOptions`. `recipe` defaults to `paper`, `config` to the benchmark's
            preset, and `minutes` is the budget of the whole table.

    Returns:
        The table.

    Raises:
        InputError: The table is unknown, or does not fit the arguments or the data.
    """
    name = table.lower().replace("_", "-")
    if name not in TABLES:
        raise InputError(f"{table}: no such table; there are {', '.join(TABLES)}")
    specification = TABLES[name]
    cells = list(specification.iterate_cells([only] if isinstance(only, str) else only))
    if pretrain_data is not None and specification.command != "train-weak":
        raise InputError(f"--pretrain-data: the table {name} has no pretraining")
    if out is not None and Path(out).exists() and not Path(out).is_dir():
        raise InputError(f"{out}: is a file, but --out needs a directory")
    dataset = open_dataset(data, options.get("val"), get_read_options(options), options.get("split"))
    folds = make_folds(dataset) if specification.is_cross_validated else [dataset]
    if not folds[0].val:
        raise InputError(f"{describe_sources(dataset.train)}: has no held-out scenes to score on; name some with --val")
    request, base = create_base_trial(specification.command, dataset, options)
    if get_worker().total > 1:
        raise InputError("reproduce runs on one machine; unset TF_CONFIG")
    encoder = None
    if pretrain_data is not None:
        _, encoder = create_base_trial(
            "pretrain", open_dataset(pretrain_data, None, get_read_options(options)), options
        )

    minutes = request.config.minutes
    timing = Timing.load_or_measure(request, base, COMMANDS)
    overrides = [cell_overrides for _, _, cell_overrides in cells]
    cell_trials = plan_trials(overrides, folds, base, encoder, timing, minutes=minutes, is_whole_table=not only)
    trials = list_distinct_trials(cell_trials)
    forecast = _complete_trials(trials, timing, minutes, estimate=estimate)

    notes = build_data_notes(specification, dataset, _describe_dataset(dataset, data), folds, options)
    notes += build_settings_notes(trials, timing, minutes, _add_defaults(dataset, options))
    if any(trial.encoder for trial in trials):
        source = "the training scenes" if encoder is None else _describe_dataset(encoder.dataset, pretrain_data)
        notes.append(f"The encoder is pretrained on {source}; the paper's is on ScanNet.")
    if estimate:
        notes.append(forecast)
    benchmark_name = select_reference_benchmark(specification, dataset)
    scored_cells = [
        score_cell(row, column, specification.get_published_miou(benchmark_name, row, column), fold_trials)
        for (row, column, _), fold_trials in zip(cells, cell_trials, strict=True)
    ]
    report = Report(specification.title, scored_cells, notes)
    if not estimate:
        identity = compute_fingerprint([trial.key for trial in trials])
        report.write_files(TABLE_DIRECTORY / f"{name}-{identity[:8]}" if out is None else Path(out) / name)
    return report


def _add_defaults(dataset: Dataset, options: TrainingOptions) -> TrainingOptions:
    preset = dataset.benchmark.name.lower() if dataset.benchmark else None
    defaults: TrainingOptions = {"recipe": "paper", "config": preset}
    return defaults | options


def create_base_trial(command: str, dataset: Dataset, options: TrainingOptions) -> tuple[TrainingRequest, Trial]:
    """Create the trial that a table's rows and columns modify.

    Args:
        command: Name of the training command.
        dataset: The training and validation clouds.
        options: The user's keywords. `recipe` defaults to `paper`, and `config` to the benchmark's preset.

    Returns:
        The request, and the same as a trial.
    """
    options = _add_defaults(dataset, options)
    request = create_request(command, dataset, options, PRESET_VARIANT if command == "train-semi" else None)
    return request, Trial.from_request(request, options["recipe"], options.get("device", "auto"))


def _complete_trials(trials: Sequence[Trial], timing: Timing, minutes: float | None, *, estimate: bool) -> str:
    """Log how long the unfinished trials will take and, unless `estimate`, run them. Return that forecast."""
    pending_trials = [trial for trial in trials if trial.find_result() is None]
    seconds = sum(map(timing.estimate_seconds, pending_trials))
    duration = datetime.timedelta(seconds=round(seconds))
    forecast = f"{len(pending_trials)} of {len(trials)} runs are left: about {duration}."
    logger.info("%s", forecast)
    if minutes and seconds > 60 * minutes:
        logger.warning("Even the shortest runs will take longer than --minutes %g; --only selects fewer.", minutes)
    for number, trial in enumerate([] if estimate else pending_trials, 1):
        words = [str(trial.arguments[key]) for key in ("setting", "method", "ratio") if key in trial.arguments]
        logger.info("Run %d of %d: %s.", number, len(pending_trials), " ".join([trial.command, *words]))
        trial.complete_run(COMMANDS)
    return forecast


def _describe_dataset(dataset: Dataset, data: Clouds | None) -> str:
    if data is None:
        return "generated rooms"
    return dataset.benchmark.name if dataset.benchmark else describe_sources(dataset.train)
