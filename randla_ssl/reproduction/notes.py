"""Build the footnotes of a reproduced table."""

from collections.abc import Mapping, Sequence

from randla_ssl.datasets.dataset import Dataset
from randla_ssl.reproduction.tables import Table
from randla_ssl.reproduction.timing import Timing, count_steps
from randla_ssl.reproduction.trials import Trial
from randla_ssl.training.request import TrainingOptions

TEST_SERVER_SPLIT = "the test server"


def select_reference_benchmark(table: Table, dataset: Dataset) -> str:
    """Select the benchmark whose published scores are shown next to the measured ones.

    Args:
        table: Table that is reproduced.
        dataset: Data set that the runs use.

    Returns:
        The name of the data set's benchmark if `table` has published scores for it, and otherwise `S3DIS`.
    """
    if dataset.benchmark and dataset.benchmark.name in table.published_mious:
        return dataset.benchmark.name
    return "S3DIS"


def build_data_notes(
    table: Table, dataset: Dataset, dataset_name: str, folds: Sequence[Dataset], options: TrainingOptions
) -> list[str]:
    """Describe the data behind the measured and the published scores, and any difference between them.

    Args:
        table: Table that is reproduced.
        dataset: Data set that the runs use.
        dataset_name: Display name of `dataset`.
        folds: Cross-validation folds of `dataset`. They are used only if the table is cross-validated.
        options: Options that the user specified.

    Returns:
        The footnotes.
    """
    if table.is_cross_validated:
        split_description = f"{len(folds)} folds over {len(folds[0].train) + len(folds[0].val)} scenes"
    else:
        split_description = f"{len(dataset.train)} scenes for training and {len(dataset.val)} held out"
    reference_name = select_reference_benchmark(table, dataset)
    reference_split = _describe_published_split(table, reference_name)
    notes = [
        f"Measured: mIoU of the last checkpoint on {dataset_name}, {split_description}; "
        "one run for each figure or fold.",
        f"Published: mIoU on {reference_name}, {reference_split}.",
    ]
    benchmark = dataset.benchmark
    has_custom_split = not table.is_cross_validated and (options.get("val") or options.get("split"))
    if not benchmark or benchmark.name != reference_name:
        notes.append("The two are on different data, and cannot be compared.")
    elif reference_split == TEST_SERVER_SPLIT or has_custom_split:
        notes.append("The two may be on different held-out scenes.")
    if benchmark and benchmark.missing_data_message:
        notes.append(f"The data set is incomplete. {benchmark.missing_data_message}.")
    return notes


def build_settings_notes(
    trials: Sequence[Trial], timing: Timing, minutes: float | None, options: TrainingOptions
) -> list[str]:
    """Describe the settings and the training schedules of a table's runs.

    Args:
        trials: All runs of the table, including pretraining runs. There must be at least one.
        timing: Timing estimate, which provides the full-length schedules.
        minutes: Time budget of the table, or None if it has none.
        options: Options that the user specified, with the default `recipe` and `config` filled in.

    Returns:
        One footnote for the settings, and one each for training and pretraining if `trials` has such a run.
    """
    notes = [f"Settings: `{_format_flags(options, trials[0].config.seed)}`."]
    stages = (
        ("Training", "train", [trial for trial in trials if trial.command != "pretrain"]),
        ("Pretraining", "pretrain", [trial for trial in trials if trial.command == "pretrain"]),
    )
    for stage_title, section_name, stage_trials in stages:
        if not stage_trials:
            continue
        full_schedule = getattr(timing, section_name)
        schedule = timing.get_schedule(stage_trials[0])
        step_count = count_steps(schedule)
        full_step_count = count_steps(full_schedule)
        note = f"{stage_title}: {step_count:,} steps in {schedule.epochs} epochs"
        if step_count < full_step_count or schedule.epochs < full_schedule.epochs:
            note += f", **scaled down** by `--minutes {minutes:g}` from {full_step_count:,} in {full_schedule.epochs}"
        notes.append(f"{note}.")
    return notes


def _describe_published_split(table: Table, benchmark_name: str) -> str:
    """Return the evaluation split of the scores that were published for `benchmark_name`."""
    if benchmark_name == "S3DIS":
        return "all six areas" if table.is_cross_validated else "Area 5"
    return TEST_SERVER_SPLIT if table.command == "train-weak" else "the validation scenes"


def _format_flags(options: TrainingOptions, seed: int) -> str:
    """Return the recipe, `seed`, the configuration file and the setting overrides as command-line flags."""
    overrides = options.get("set") or ()
    if isinstance(overrides, Mapping):
        overrides = [f"{key}={value}" for key, value in overrides.items()]
    elif isinstance(overrides, str):
        overrides = [overrides]
    flags = [f"--recipe {options['recipe']}", f"--seed {seed}"]
    if options.get("config"):
        flags.append(f"--config {options['config']}")
    flags += [f"--set {override}" for override in overrides]
    return " ".join(flags)
