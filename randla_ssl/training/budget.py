"""The time budget of `--minutes`: the one cost model, and the clock that ends each epoch."""

import math
import time
from collections.abc import Callable, Iterable
from typing import Any

from randla_ssl.config.schema import ResolvedConfig, ScheduleConfig
from randla_ssl.inference.coverage import CROP_INTERIOR_FRACTION

# Training speed of the default network on two cores of an old laptop. It stands in before a step has been timed.
NOMINAL_VOXELS_PER_SECOND = 70_000
# Predicting a crop takes about this fraction of the time of training on it.
PREDICTION_COST = 0.5
# Each epoch pays for a checkpoint and a restart of the input pipeline.
MIN_EPOCH_SECONDS = 3
MIN_EPOCH_COUNT = 4
# Refreshing pseudo-labels may take at most this fraction of an epoch.
MAX_REFRESH_FRACTION = 0.2
# A run whose budget is spent may take this much longer to reach its minimum number of steps.
MAX_OVERRUN_SECONDS = 20


def estimate_prediction_steps(config: ResolvedConfig, voxel_counts: Iterable[int]) -> float:
    """Estimate the cost of predicting some scenes.

    Args:
        config: The run's settings.
        voxel_counts: Number of voxels in each scene.

    Returns:
        The number of training steps that take as long.
    """
    crop_count = sum(count / (config.data.points * CROP_INTERIOR_FRACTION) + 2 for count in voxel_counts)
    return PREDICTION_COST * config.predict.votes * crop_count / config.data.batch


def shorten_epochs(schedule: ScheduleConfig, seconds: float, refresh_seconds: float = 0.0) -> dict[str, Any]:
    """Reduce a schedule's number of epochs to fit a budget, keeping its final learning rate.

    Args:
        schedule: The full schedule.
        seconds: The budget.
        refresh_seconds: Mean time that an epoch spends before its steps.

    Returns:
        New values for `epochs` and `decay`.
    """
    epoch_seconds = max(MIN_EPOCH_SECONDS, refresh_seconds / MAX_REFRESH_FRACTION)
    epochs = min(schedule.epochs, max(MIN_EPOCH_COUNT, int(seconds / epoch_seconds)))
    decay = schedule.decay if schedule.decay == "cosine" else schedule.decay ** (schedule.epochs / epochs)
    return {"epochs": epochs, "decay": decay}


class TrainingClock:
    """Times the steps of a loop, and divides the time until a deadline among the remaining epochs.

    Args:
        start_time: The `time.monotonic()` at which the budget started.
        minutes: The budget, or None.
        estimate_reserve: Maps the seconds of one step to the seconds that must remain after the last epoch.
        min_step_count: Number of steps that a run takes even if its budget is spent.

    Attributes:
        step_seconds: Mean duration of a step in the latest epoch.
    """

    def __init__(
        self,
        start_time: float,
        minutes: float | None,
        estimate_reserve: Callable[[float], float] = lambda step_seconds: 0.0,
        min_step_count: int = 0,
    ):
        self.step_seconds = 0.0
        self._start_time = start_time
        self._budget_seconds = 60 * minutes if minutes else None
        self._estimate_reserve = estimate_reserve
        self._min_step_count = min_step_count
        self._epoch_start_time = start_time
        self._first_step_end_time = start_time
        self._last_step_end_time = math.inf
        self._pause_seconds = 0.0
        self._step_count = 0

    @property
    def elapsed_seconds(self) -> float:
        """The time that the run has used, including before it was resumed."""
        return time.monotonic() - self._start_time

    @property
    def remaining_seconds(self) -> float | None:
        """The time until the deadline, or None without a budget."""
        return None if self._budget_seconds is None else self._budget_seconds - self.elapsed_seconds

    def add_elapsed_seconds(self, seconds: float) -> None:
        """Count time that the run used before it was resumed.

        Args:
            seconds: That time.
        """
        self._start_time -= seconds

    def start_epoch(self) -> None:
        """Mark the start of an epoch's steps."""
        self._epoch_start_time = time.monotonic()
        self._pause_seconds = max(self._epoch_start_time - self._last_step_end_time, 0)
        self._step_count = 0

    def end_step(self) -> None:
        """Mark the end of a step. The first step of an epoch may include tracing, so it is not in `step_seconds`."""
        self._last_step_end_time = time.monotonic()
        self._step_count += 1
        if self._step_count == 1:
            self._first_step_end_time = self._last_step_end_time
        else:
            self.step_seconds = (self._last_step_end_time - self._first_step_end_time) / (self._step_count - 1)

    def measure_epoch_progress(self, remaining_epochs: int) -> float:
        """Compare the current epoch's steps so far with their part of the budget.

        Each later epoch is assumed to follow as long a pause as this one did.

        Args:
            remaining_epochs: Number of epochs that are not complete, including the current one.

        Returns:
            The fraction of the epoch's time that is used. From 1, the epoch should end.
        """
        assert self._budget_seconds is not None
        end_time = self._start_time + self._budget_seconds - self._estimate_reserve(self.step_seconds)
        available_seconds = end_time - self._epoch_start_time - self._pause_seconds * (remaining_epochs - 1)
        return (self._last_step_end_time - self._epoch_start_time) / max(available_seconds / remaining_epochs, 1e-9)

    def has_min_steps(self, epoch_count: int) -> bool:
        """Decide whether the current epoch has taken its part of the minimum number of steps.

        Args:
            epoch_count: Number of epochs in the schedule.

        Returns:
            True if it has, or if more steps would overrun the budget by more than `MAX_OVERRUN_SECONDS`.
        """
        timed_seconds = self._last_step_end_time - self._first_step_end_time
        return self._step_count > 1 and (
            self._step_count * epoch_count >= self._min_step_count or timed_seconds * epoch_count > MAX_OVERRUN_SECONDS
        )
