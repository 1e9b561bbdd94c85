"""Show a training loop's progress: a bar, a log line for each epoch, and TensorBoard scalars."""

import contextlib
import datetime
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

import tensorflow as tf
from rich.console import Console
from rich.progress import Progress

from randla_ssl.inference.metrics import Scores
from randla_ssl.runs.directory import History

logger = logging.getLogger(__name__)


class Monitor:
    """The callbacks of a training loop that only display.

    Args:
        log_directory: The directory for TensorBoard's files.
        epoch_count: Number of epochs in the schedule.
    """

    def __init__(self, log_directory: Path, epoch_count: int):
        self._log_directory = log_directory
        self._epoch_count = epoch_count
        self._writer: tf.summary.SummaryWriter | None = None
        console = Console(stderr=True)
        self._bar = Progress(console=console, transient=True, disable=not console.is_terminal)
        self._task = self._bar.add_task("Training", total=epoch_count)

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        """Start the display.

        Yields:
            Nothing. The bar is shown for the duration of the `with` block.
        """
        try:
            with self._bar:
                yield
        finally:
            if self._writer is not None:
                self._writer.close()

    def show_progress(self, completed_epochs: float) -> None:
        """Move the bar.

        Args:
            completed_epochs: Number of epochs so far, with a fraction for the current one.
        """
        self._bar.update(self._task, completed=completed_epochs)

    def log_epoch(
        self, history: History, metrics: Mapping[str, float], remaining_seconds: float, scores: Scores | None = None
    ) -> None:
        """Report the epoch that has just ended.

        Args:
            history: The rows of all epochs, ending with this one.
            metrics: Its mean losses and further figures.
            remaining_seconds: An estimate of the time until the last epoch ends.
            scores: Its scores on the validation data, if they were computed.
        """
        if self._writer is None:
            self._writer = tf.summary.create_file_writer(str(self._log_directory))
        with self._writer.as_default(step=_count_steps(history)):
            scalars = {name: history[-1][name] for name in [*metrics, "learning_rate"]}
            _write_scalars(scalars | (_flatten_scores(scores) if scores else {}))
        self._writer.flush()
        logger.info(
            "Epoch %d/%d  %d steps  %s  (%s left)",
            len(history),
            self._epoch_count,
            history[-1]["steps"],
            "  ".join(f"{name} {value:.3g}" for name, value in metrics.items()),
            datetime.timedelta(seconds=round(max(remaining_seconds, 0))),
        )


def log_final_scores(log_directory: Path, history: History, scores: Scores) -> None:
    """Add the scores of a finished run to its TensorBoard scalars, at the step of the last epoch.

    Args:
        log_directory: The directory of TensorBoard's files.
        history: The rows of all epochs.
        scores: The scores of the final weights on the validation data.
    """
    with (
        contextlib.closing(tf.summary.create_file_writer(str(log_directory))) as writer,
        writer.as_default(step=_count_steps(history)),
    ):
        _write_scalars(_flatten_scores(scores))


def _count_steps(history: History) -> int:
    return sum(int(row["steps"]) for row in history)


def _write_scalars(scalars: Mapping[str, float]) -> None:
    for name, value in scalars.items():
        tf.summary.scalar(name, value)


def _flatten_scores(scores: Scores) -> dict[str, float]:
    """Return the overall scores, and the IoU of each class that has one, by TensorBoard tag."""
    scalars = {"val_miou": scores["miou"], "val_macc": scores["macc"], "val_oa": scores["oa"]}
    for code, iou in scores["iou"].items():
        if iou is not None:
            scalars[f"val_iou/{code} {scores['names'].get(code, '')}".strip()] = iou
    return scalars
