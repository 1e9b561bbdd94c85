"""From a table's cells to the trials that fill them, and from finished trials to scores."""

from collections.abc import Sequence

from randla_ssl.datasets.dataset import Dataset
from randla_ssl.reproduction.folds import aggregate_fold_scores
from randla_ssl.reproduction.report import Cell
from randla_ssl.reproduction.tables import Overrides
from randla_ssl.reproduction.timing import Timing
from randla_ssl.reproduction.trials import Trial

# A whole table's budget is divided among at least as many runs as the larger ablation has, so that tables get the
# same schedule and can share runs.
MIN_BUDGET_DIVISOR = 13


def plan_trials(
    cell_overrides: Sequence[Overrides],
    folds: Sequence[Dataset],
    base: Trial,
    external_encoder: Trial | None,
    timing: Timing,
    *,
    minutes: float | None,
    is_whole_table: bool,
) -> list[list[Trial]]:
    """List the trials of each cell. Under a budget, every run gets the same number of steps, whatever its method.

    Args:
        cell_overrides: What each cell changes in `base`.
        folds: The data of each fold.
        base: The trial that the user's options describe.
        external_encoder: Pretraining on other data. Without it, each fold pretrains on its own training scenes.
        timing: The measured durations.
        minutes: The budget of the whole table, or None.
        is_whole_table: Whether the user selected no subset of the cells.

    Returns:
        For each cell, one trial for each fold.
    """
    encoder = external_encoder or base.apply_overrides({}, command="pretrain")

    def list_trials(training_schedule: Overrides, pretraining_schedule: Overrides) -> list[list[Trial]]:
        encoders = [
            encoder.apply_overrides(pretraining_schedule, dataset=encoder.dataset if external_encoder else fold)
            for fold in folds
        ]
        return [
            [
                create_cell_trial(base, {**overrides, **training_schedule}, fold, fold_encoder)
                for fold, fold_encoder in zip(folds, encoders, strict=True)
            ]
            for overrides in cell_overrides
        ]

    cell_trials = list_trials({}, {})
    if not minutes:
        return cell_trials
    run_count = max(len(list_distinct_trials(cell_trials)), MIN_BUDGET_DIVISOR if is_whole_table else 0)
    run_seconds = (60 * minutes - timing.measurement_seconds) / run_count
    return list_trials(timing.fit_schedule(base, run_seconds), timing.fit_schedule(encoder, run_seconds))


def list_distinct_trials(cell_trials: Sequence[Sequence[Trial]]) -> list[Trial]:
    """List the runs that some cells need.

    Args:
        cell_trials: The trials of each cell.

    Returns:
        Each trial once, after the pretraining that it starts from.
    """
    distinct_trials = {}
    for trials in cell_trials:
        for trial in trials:
            if trial.encoder is not None:
                distinct_trials[trial.encoder.key] = trial.encoder
            distinct_trials[trial.key] = trial
    return list(distinct_trials.values())


def create_cell_trial(base: Trial, overrides: Overrides, fold: Dataset, encoder: Trial | None) -> Trial:
    """Derive the trial of one cell.

    Args:
        base: The trial that the user's options describe.
        overrides: What the cell changes in `base`.
        fold: The training and validation clouds.
        encoder: The pretraining to start from, if `overrides` asks for it.

    Returns:
        The trial.
    """
    other_overrides = {key: value for key, value in overrides.items() if key != "pretrained"}
    return base.apply_overrides(other_overrides, dataset=fold, encoder=encoder if overrides.get("pretrained") else None)


def score_cell(row: str, column: str, published_miou: float | None, trials: Sequence[Trial]) -> Cell:
    """Collect the result of a cell.

    Args:
        row: Title of its row.
        column: Title of its column.
        published_miou: The paper's figure, if it has one.
        trials: Its trial for each fold.

    Returns:
        The cell, with scores if all its trials are finished.
    """
    results = [result for result in map(Trial.find_result, trials) if result is not None]
    cell = Cell(row, column, published_miou, runs=[result.path for result in results])
    if len(results) == len(trials):
        scores = aggregate_fold_scores([result.scores for result in results if result.scores])
        cell.miou = scores["miou"]
        cell.macc = scores["macc"]
        cell.oa = scores["oa"]
    return cell
