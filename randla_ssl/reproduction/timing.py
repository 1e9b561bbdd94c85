"""Time a few steps, to estimate how long a table's runs take and to give them all one schedule within a budget."""

import dataclasses
import logging
import time
from pathlib import Path
from typing import Any, NamedTuple, Self

import pydantic

from randla_ssl.config.schema import PretrainConfig, ScheduleConfig, TrainConfig
from randla_ssl.filesystem import create_temporary_directory, write_json
from randla_ssl.reproduction.tables import Overrides
from randla_ssl.reproduction.trials import TABLE_DIRECTORY, Commands, Trial
from randla_ssl.runs.directory import RunDirectory
from randla_ssl.training.budget import estimate_prediction_steps, shorten_epochs
from randla_ssl.training.plan import TrainingTask, create_plan
from randla_ssl.training.request import TrainingRequest

logger = logging.getLogger(__name__)

TIMED_STEP_COUNT = 8
# The first epoch pays for tracing. No unlabeled batch joins, so each step is one forward and backward pass.
PROBE_SETTINGS = {"train.epochs": 2, "train.steps": [2, TIMED_STEP_COUNT], "semi.start": 0.99}
PROBE_ARGUMENTS: dict[str, Overrides] = {"train-weak": {"setting": "1%"}, "train-semi": {"ratio": 0.1}}
# The cost of an unlabeled batch relative to a labeled one, for the methods without pseudo-labels.
UNLABELED_BATCH_COSTS = {"supervised": 0, "pi-model": 2, "mean-teacher": 1.4}


class _RunCosts(NamedTuple):
    fixed_seconds: float
    epoch_seconds: float
    step_seconds: float


class Timing(pydantic.BaseModel, frozen=True):
    """Measured durations. They are stored, so that a repeated command chooses the same schedule and resumes.

    Attributes:
        measurement_seconds: The time that preparing the scenes and measuring took.
        startup_seconds: The start of each run: reading labels, fitting the teacher and tracing.
        step_seconds: One training step.
        scoring_seconds: One prediction of the held-out scenes.
        refresh_seconds: One prediction of the training scenes.
        train: The full training schedule, with its steps chosen.
        pretrain: The full pretraining schedule, with its steps chosen.
    """

    measurement_seconds: float
    startup_seconds: float
    step_seconds: float
    scoring_seconds: float
    refresh_seconds: float
    train: TrainConfig
    pretrain: PretrainConfig

    @classmethod
    def load_or_measure(cls, request: TrainingRequest, trial: Trial, commands: Commands) -> Self:
        """Read the stored timing of a table's base trial, measuring it the first time.

        Args:
            request: What the user asked for.
            trial: The same request as a trial.
            commands: The training functions.

        Returns:
            The timing.
        """
        path = TABLE_DIRECTORY / "timings" / f"{trial.key}.json"
        if not path.exists():
            with create_temporary_directory("run-") as directory:
                write_json(path, cls._measure_durations(request, trial, commands, directory).model_dump())
        return cls.model_validate_json(path.read_bytes())

    def get_schedule(self, trial: Trial) -> ScheduleConfig:
        """Look up the schedule that a trial will follow.

        Args:
            trial: The trial.

        Returns:
            Its own schedule if that has step counts, and otherwise the full one.
        """
        schedule = getattr(trial.config, _get_section(trial))
        return schedule if schedule.steps else getattr(self, _get_section(trial))

    def estimate_seconds(self, trial: Trial) -> float:
        """Estimate the duration of a trial.

        Args:
            trial: The trial.

        Returns:
            Seconds.
        """
        schedule = self.get_schedule(trial)
        costs = self._estimate_costs(trial)
        return costs.fixed_seconds + schedule.epochs * costs.epoch_seconds + count_steps(schedule) * costs.step_seconds

    def fit_schedule(self, trial: Trial, seconds: float) -> dict[str, Any]:
        """Shorten a trial's schedule to a budget, or as near to it as possible.

        Args:
            trial: The trial.
            seconds: The budget.

        Returns:
            New settings under dotted keys. There are none if the trial already fits.
        """
        if self.estimate_seconds(trial) <= seconds:
            return {}
        section = _get_section(trial)
        full_schedule = getattr(self, section)
        costs = self._estimate_costs(trial)
        training_seconds = seconds - costs.fixed_seconds
        schedule = shorten_epochs(full_schedule, training_seconds, costs.epoch_seconds)
        affordable_steps = int((training_seconds - schedule["epochs"] * costs.epoch_seconds) / costs.step_seconds)
        schedule["steps"] = max(1, min(affordable_steps, count_steps(full_schedule)) // schedule["epochs"])
        return {f"{section}.{name}": value for name, value in schedule.items()}

    @classmethod
    def _measure_durations(cls, request: TrainingRequest, trial: Trial, commands: Commands, directory: Path) -> Self:
        logger.info("Preparing the scenes and timing a few steps.")
        untimed_request = dataclasses.replace(request, config=trial.config)
        plan = create_plan(untimed_request, TrainingTask("unused", request.dataset.train), directory / "unused")
        probe = trial.apply_overrides(
            {**PROBE_SETTINGS, **PROBE_ARGUMENTS[trial.command]}, dataset=dataclasses.replace(trial.dataset, val=[])
        )
        first_epoch, second_epoch = RunDirectory(probe.run_command(commands, directory / "probe")).read_history()
        step_seconds = (second_epoch["seconds"] - first_epoch["seconds"]) / TIMED_STEP_COUNT
        scoring_steps = estimate_prediction_steps(plan.config, [len(scene.xyz) for scene in plan.validation_scenes])
        refresh_steps = estimate_prediction_steps(plan.config, [len(scene.xyz) for scene in plan.scenes])
        return cls(
            measurement_seconds=time.monotonic() - request.start_time,
            startup_seconds=first_epoch["seconds"],
            step_seconds=step_seconds,
            scoring_seconds=step_seconds * scoring_steps,
            refresh_seconds=step_seconds * refresh_steps,
            train=plan.config.train,
            pretrain=plan.config.pretrain,
        )

    def _estimate_costs(self, trial: Trial) -> _RunCosts:
        if trial.command != "train-semi":
            return _RunCosts(self.startup_seconds + self.scoring_seconds, 0, self.step_seconds)
        method = trial.arguments.get("method", "superpoint")
        settings = trial.config.semi
        has_pseudo_labels = method == "pseudo-labels" or (method == "superpoint" and settings.pseudo_labels)
        unlabeled_cost = UNLABELED_BATCH_COSTS.get(method, float(has_pseudo_labels))
        unlabeled_fraction = 1 - settings.start
        # The step is traced again when the unlabeled batch joins.
        trace_count = 2 if unlabeled_cost else 1
        return _RunCosts(
            fixed_seconds=trace_count * self.startup_seconds + self.scoring_seconds,
            epoch_seconds=self.refresh_seconds * unlabeled_fraction if has_pseudo_labels else 0,
            step_seconds=self.step_seconds * (1 + unlabeled_fraction * unlabeled_cost),
        )


def count_steps(schedule: ScheduleConfig) -> int:
    """Count the steps of all epochs.

    Args:
        schedule: A schedule whose `steps` is set.

    Returns:
        The total.
    """
    assert schedule.steps
    return sum(schedule.steps) if isinstance(schedule.steps, list) else schedule.epochs * schedule.steps


def _get_section(trial: Trial) -> str:
    return "pretrain" if trial.command == "pretrain" else "train"
