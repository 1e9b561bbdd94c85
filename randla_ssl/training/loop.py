"""What the training loops share: the schedule, checkpoints and resuming."""

import itertools
import logging
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NoReturn

import keras
import numpy as np
import tensorflow as tf

from randla_ssl.config.schema import Config, ScheduleConfig
from randla_ssl.errors import InputError
from randla_ssl.inference.metrics import Scores
from randla_ssl.models.network import RandLANet
from randla_ssl.models.weights import NamedVariables, assign_variables, get_named_weights, read_variables
from randla_ssl.runs.directory import History, RunDirectory
from randla_ssl.training.budget import TrainingClock
from randla_ssl.training.distribution import distribute_batches, is_chief, is_true_on_any_worker, wait_for_workers
from randla_ssl.training.monitoring import Monitor
from randla_ssl.training.optimizer import Adam

logger = logging.getLogger(__name__)


class TrainingLoop:
    """Drives a method's loop, and resumes it from the run's checkpoint if there is one.

    The learning rate is constant within an epoch. So under a time budget, an epoch runs until its part of the time
    is used, and the recorded step counts repeat the run exactly.

    Args:
        directory: The run's directory.
        config: The run's settings.
        section: The section of `config` that holds this loop's schedule.
        network: The network to train.
        clock: The time budget.
        extra_weights: Further weights to train, by name.
        extra_state: Further variables to store in checkpoints, by name.
        callbacks: The user's callbacks. Their model is `network`, whose `stop_training` ends the run after an epoch.

    Attributes:
        optimizer: The optimizer of the network's weights and of `extra_weights`.
        schedule: The epochs, steps and learning rate.
        clock: The time budget.
        history: A row for each complete epoch.

    Example:
        >>> for epoch in loop.iterate_epochs():
        ...     for batch in loop.iterate_steps(stream.iterate_epoch(epoch)):
        ...         loop.record_losses(run_step(batch))
        >>> loop.finish_run()
    """

    def __init__(
        self,
        directory: RunDirectory,
        config: Config,
        section: Literal["train", "pretrain"],
        network: RandLANet,
        clock: TrainingClock,
        extra_weights: NamedVariables | None = None,
        extra_state: NamedVariables | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
    ):
        self.schedule: ScheduleConfig = getattr(config, section)
        self.clock = clock
        self.history: History = []
        self._directory = directory
        self._config = config
        self._section = section
        self._network_weights = get_named_weights(network)
        weights = {**self._network_weights, **(extra_weights or {})}
        self.optimizer = Adam(weights, self.schedule.weight_decay, orthogonalize=self.schedule.orthogonalize)
        self._variables = {**weights, **(extra_state or {}), **self.optimizer.variables}
        self._step_losses: list[dict[str, float]] = []
        self._epoch_metrics: dict[str, float] = {}
        self._epoch_scores: Scores | None = None
        self._monitor = Monitor(directory.log_directory, self.schedule.epochs)
        self._network = network
        self._callbacks = keras.callbacks.CallbackList(list(callbacks), model=network, epochs=self.schedule.epochs)
        if directory.has_checkpoint:
            self._restore_checkpoint()

    @property
    def epoch(self) -> int:
        """The number of complete epochs, which is the index of the current one."""
        return len(self.history)

    @property
    def progress(self) -> float:
        """The fraction of the epochs that are complete."""
        return self.epoch / self.schedule.epochs

    def iterate_epochs(self) -> Iterator[int]:
        """Set each remaining epoch's learning rate, and write a checkpoint after it.

        Yields:
            The epoch's index.
        """
        self._network.stop_training = False
        self._callbacks.on_train_begin()
        with self._monitor.open():
            while self.epoch < self.schedule.epochs and not self._is_stop_requested():
                self.optimizer.learning_rate.assign(self._compute_learning_rate())
                self._step_losses = []
                self._epoch_metrics = {}
                self._epoch_scores = None
                start_time = time.monotonic()
                self._callbacks.on_epoch_begin(self.epoch)
                yield self.epoch
                self._finish_epoch(time.monotonic() - start_time)
        self._callbacks.on_train_end()

    def iterate_steps[T](self, batches: Iterable[T]) -> Iterator[T]:
        """Take the current epoch's batches.

        Args:
            batches: An endless stream.

        Yields:
            One batch for each device, until the epoch's steps or time are used.
        """
        steps = self.schedule.steps
        step_count = steps[self.epoch] if isinstance(steps, list) else steps
        self.clock.start_epoch()
        for completed_steps, batch in enumerate(itertools.islice(distribute_batches(batches), step_count), 1):
            self._callbacks.on_train_batch_begin(completed_steps - 1)
            yield batch
            self.clock.end_step()
            if step_count:
                fraction = completed_steps / step_count
            else:
                fraction = self.clock.measure_epoch_progress(self.schedule.epochs - self.epoch)
            self._monitor.show_progress(self.epoch + min(fraction, 1))
            if not step_count and is_true_on_any_worker(
                fraction >= 1 and self.clock.has_min_steps(self.schedule.epochs)
            ):
                return

    def record_losses(self, terms: Mapping[str, tf.Tensor]) -> None:
        """Record a step's losses, and stop the run if one is not finite.

        Args:
            terms: Each scalar loss term by name.
        """
        losses = {name: float(term.numpy()) for name, term in terms.items()}
        self._step_losses.append(losses)
        for name, value in losses.items():
            if not math.isfinite(value):
                self._raise_divergence(f"loss term '{name}' is {value}")
        self._callbacks.on_train_batch_end(len(self._step_losses) - 1, dict(losses))

    def record_metrics(self, **metrics: float) -> None:
        """Add figures to the current epoch's row of the history.

        Args:
            **metrics: Each figure by name.
        """
        self._epoch_metrics |= metrics

    def record_scores(self, scores: Scores) -> None:
        """Add the mIoU of the current epoch's validation `scores` to its history, and all of them to TensorBoard."""
        self._epoch_scores = scores
        self.record_metrics(val_miou=scores["miou"])

    def finish_run(self) -> None:
        """Write the final weights, and a config that repeats the run step for step."""
        if is_chief():
            histories = {"pretrain": self._directory.pretraining.read_history(), self._section: self.history}
            step_counts = {
                f"{section}.steps": [row["steps"] for row in history]
                for section, history in histories.items()
                if history
            }
            settings = {"minutes": None, f"{self._section}.epochs": self.epoch, **step_counts}
            self._directory.write_config(self._config.replace_settings(settings))
            self._directory.write_weights(read_variables(self._network_weights))
        wait_for_workers()  # The others may go on to read the weights.

    def _is_stop_requested(self) -> bool:
        return bool(self._callbacks.callbacks and self.epoch) and is_true_on_any_worker(self._network.stop_training)

    def _compute_learning_rate(self) -> float:
        schedule = self.schedule
        if schedule.decay == "cosine":
            factor = (1 + math.cos(math.pi * (self.epoch + 0.5) / schedule.epochs)) / 2
        else:
            factor = schedule.decay**self.epoch
        return schedule.learning_rate * factor

    def _raise_divergence(self, cause: str) -> NoReturn:
        key = f"{self._section}.learning_rate"
        checkpoint = f"The checkpoint of epoch {self.epoch} is unchanged" if self.epoch else "There is no checkpoint"
        raise InputError(
            f"{self._directory}: {cause} at epoch {self.epoch + 1}, step {len(self._step_losses)} "
            f"({key}={self.schedule.learning_rate:g}). {checkpoint}. Reduce {key}."
        )

    def _finish_epoch(self, epoch_seconds: float) -> None:
        step_count = len(self._step_losses)
        metrics = {name: float(np.mean([row[name] for row in self._step_losses])) for name in self._step_losses[0]}
        metrics |= self._epoch_metrics
        # A callback may change the weights, so they are read after it.
        self._callbacks.on_epoch_end(self.epoch, metrics)
        values = read_variables(self._variables)
        for name, value in values.items():
            if not np.isfinite(value).all():
                self._raise_divergence(f"variable '{name}' is not finite")
        learning_rate = float(self.optimizer.learning_rate.numpy())
        self.history.append(
            {"steps": step_count, "seconds": self.clock.elapsed_seconds, **metrics, "learning_rate": learning_rate}
        )
        if not is_chief():
            return
        self._directory.write_checkpoint(values, self.history)
        if self.epoch == 1 and step_count > 1:
            epoch_seconds = self.clock.step_seconds * step_count  # The first epoch includes tracing.
        remaining_seconds = self.clock.remaining_seconds
        if remaining_seconds is None:
            remaining_seconds = epoch_seconds * (self.schedule.epochs - self.epoch)
        self._monitor.log_epoch(self.history, metrics, remaining_seconds, self._epoch_scores)

    def _restore_checkpoint(self) -> None:
        shapes = {name: tuple(variable.shape) for name, variable in self._variables.items()}
        values, self.history = self._directory.read_checkpoint(shapes)
        assign_variables(self._variables, values, f"{self._directory}: its checkpoint")
        self.clock.add_elapsed_seconds(self.history[-1]["seconds"])
        logger.info("Resuming %s after epoch %d.", self._directory, self.epoch)
