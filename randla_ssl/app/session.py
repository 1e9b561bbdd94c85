"""A labeling session: the state that the server's threads share, and its background work."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from randla_ssl.app.classification import Classification
from randla_ssl.app.editing.clicks_file import write_clicks_file
from randla_ssl.app.editing.edit_log import EditLog
from randla_ssl.app.editing.state import State, replay_edits
from randla_ssl.app.exporting import Exporter
from randla_ssl.app.index.blocks import Block, IndexedFile, Node
from randla_ssl.app.index.point_index import PointIndex
from randla_ssl.app.labeling_directory import LabelingDirectory
from randla_ssl.app.options import SessionOptions
from randla_ssl.errors import InputError
from randla_ssl.formats import describe_sources

if TYPE_CHECKING:
    from randla_ssl.app.learning.learner import Learner

logger = logging.getLogger(__name__)

# How long closing waits for each background thread, which ends at its next report of progress.
STOP_TIMEOUT_SECONDS = 20
MIN_PROGRESS_INTERVAL_SECONDS = 0.2


class SessionClosedError(Exception):
    """Raised in a thread that waits or reports progress, once the session is closing or has failed."""


class States(NamedTuple):
    """The current state, and the one before the last edit, undo or redo."""

    current: State
    previous: State


class Session:
    """Holds everything that the page displays. Each change increments `version`, and wakes the waiting threads.

    Args:
        files: The files.
        directory: The labeling directory, which is locked.
        log: Its edit log.
        exporter: The outputs.
        options: The user's options.
        index_directory: An empty directory for the index.

    Attributes:
        index: The index, which grows until `is_indexed`.
        classification: Computes the classes of the points.
        states: The current and the previous state.
        version: Increases with every change.
        revision: Increases with every change that can affect the class of a point.
        activities: The fraction that is done of each running task, by its description.
        failure: The error that ended the background work, if there is one.
        job_error: The message of the last job, if it failed.
        focus: (3,) the position that the user looks at. The blocks nearest to it are processed first.
        edit_lock: Held from reading the state for an edit until that edit is committed.
    """

    def __init__(
        self,
        files: Sequence[IndexedFile],
        directory: LabelingDirectory,
        log: EditLog,
        exporter: Exporter,
        options: SessionOptions,
        index_directory: Path,
    ):
        self.directory = directory
        self.log = log
        self.exporter = exporter
        self.options = options
        self.index = PointIndex(files, index_directory, self._report_indexing)
        self.classification = Classification(options.keep_classes)
        state = replay_edits(log.setup, log.applied)
        self.states = States(state, state)
        self.version = 0
        self.revision = 0
        self.activities: dict[str, float] = {}
        self.failure: Exception | None = None
        self.job_error = ""
        self.focus = np.zeros(3)
        self.is_indexed = False
        self.is_closing = False
        self.edit_lock = threading.Lock()
        self._condition = threading.Condition()
        self._threads: list[threading.Thread] = []
        self._urgent_blocks: list[Block] = []
        self._interactive_count = 0
        self._last_progress_time = 0.0

    @property
    def state(self) -> State:
        """The current state."""
        return self.states.current

    def start(self) -> None:
        """Start indexing the files, after which the model is loaded and applied to each block."""
        self.start_thread(self._prepare_project)

    def close(self) -> None:
        """Wake every waiting thread with `SessionClosedError`, and wait for the background threads."""
        self.is_closing = True
        if self.activities and self.failure is None:
            logger.info("Stopping after the current step. Every edit is saved.")
        self.publish_change()
        for thread in self._threads:
            thread.join(STOP_TIMEOUT_SECONDS)

    def start_thread(self, function: Callable[[], None]) -> None:
        """Call `function` in the background. An exception that it raises ends the session."""

        def run_function() -> None:
            try:
                function()
            except SessionClosedError:
                pass
            except Exception as error:
                self.failure = self.failure or error
                self.publish_change()

        self._threads.append(threading.Thread(target=run_function, daemon=True))
        self._threads[-1].start()

    def start_job(self, description: str, function: Callable[[Callable[[float], None]], None]) -> None:
        """Call `function` in the background, with a function that reports its progress. Its error is displayed.

        Raises:
            InputError: The same job is still running.
        """
        if description in self.activities:
            raise InputError(f"{description} is still in progress.")

        def run_job() -> None:
            try:
                function(lambda fraction: self.report_progress(description, fraction))
            except SessionClosedError:
                raise
            except Exception as error:  # The edits are unaffected, so the page stays usable.
                logger.error("%s", error, exc_info=not isinstance(error, InputError | OSError))
                self.job_error = str(error)
            self._finish_activity(description)

        self.job_error = ""
        self.report_progress(description, 0)
        self.start_thread(run_job)

    def publish_change(self, *, affects_classes: bool = False) -> None:
        """Tell the pages and the waiting threads that something has changed."""
        with self._condition:
            self.version += 1
            self.revision += affects_classes
            self._condition.notify_all()

    def report_progress(self, description: str, fraction: float) -> None:
        """Publish the progress of a task. This is also the point at which closing cancels it."""
        if self.is_closing:
            raise SessionClosedError
        is_new = description not in self.activities
        self.activities[description] = fraction
        if is_new or time.monotonic() - self._last_progress_time > MIN_PROGRESS_INTERVAL_SECONDS:
            self._last_progress_time = time.monotonic()
            self.publish_change()

    def wait_until(self, predicate: Callable[[], object], timeout: float | None = None) -> None:
        """Block until `predicate` holds or `timeout` seconds pass. Raise `SessionClosedError` if the session ends."""
        with self._condition:
            self._condition.wait_for(lambda: self.is_closing or self.failure or predicate(), timeout)
        if self.is_closing or self.failure:
            raise SessionClosedError

    def wait_for_learner(self) -> Learner:
        """Block until the files are indexed and the classes are known, and return the learner."""
        self.wait_until(lambda: self.classification.learner)
        assert self.classification.learner is not None
        return self.classification.learner

    def wait_for_nodes(self, state: State, nodes: Iterable[Node]) -> None:
        """Block until the classes of `nodes` in `state` are final. Their blocks are processed before any other."""
        learner = self.wait_for_learner()
        blocks = {node.block for node in nodes}
        missing_blocks = [
            missing for block in blocks for missing in self.classification.list_missing_blocks(state, block)
        ]
        if missing_blocks:
            self._urgent_blocks = missing_blocks
            self.wait_until(lambda: all(block in learner.outputs for block in missing_blocks))

    @contextlib.contextmanager
    def mark_interactive(self) -> Iterator[None]:
        """Mark work that the user is waiting for, as a `with` block.

        Yields:
            Nothing. `yield_to_user` blocks for the duration of the `with` block.
        """
        with self._condition:
            self._interactive_count += 1
        try:
            yield
        finally:
            with self._condition:
                self._interactive_count -= 1
                self._condition.notify_all()

    def yield_to_user(self) -> None:
        """Block a background thread while there is interactive work."""
        self.wait_until(lambda: not self._interactive_count)

    def commit_change(self, change_log: Callable[[EditLog], None]) -> None:
        """Call `change_log`, which writes to disk, and only then publish the new state. Hold `edit_lock` for it."""
        change_log(self.log)
        previous_state = self.state
        state = replay_edits(self.log.setup, self.log.applied)
        self.states = States(state, previous_state)
        self.publish_change(affects_classes=True)
        if state.labels != previous_state.labels or (state.labels and state.classes != previous_state.classes):
            try:
                write_clicks_file(self.directory.clicks_path, state, self.index.files)
            except (InputError, OSError) as error:
                logger.warning("The edit is saved, but %s is out of date: %s", self.directory.clicks_path, error)

    def _report_indexing(self, fraction: float) -> None:
        # Each step adds nodes, which the page should show at once.
        self._last_progress_time = 0
        self.report_progress("Reading the points", fraction)

    def _finish_activity(self, description: str) -> None:
        self.activities.pop(description, None)
        self.publish_change()

    def _prepare_project(self) -> None:
        self._report_indexing(0)
        for file in self.index.files:
            self.log.validate_digest(file.id, self.index.add_file(file))
        if not self.index.blocks:
            raise InputError(f"{describe_sources([file.source for file in self.index.files])}: holds no usable point")
        self.is_indexed = True
        self.report_progress("Loading the model", 0)
        self._finish_activity("Reading the points")
        # TensorFlow takes seconds to load, so it is imported once there is something to look at.
        from randla_ssl.app.learning.startup import create_learner
        from randla_ssl.preprocessing.cache import use_cache

        with use_cache():
            learner = create_learner(self.index, self.log, self.directory, self.options)
            state = replay_edits(self.log.setup, self.log.applied)
            self.states = States(state, state)
            self.classification.learner = learner
            self.report_progress("Classifying", 0)
            self._finish_activity("Loading the model")
            self._process_blocks(learner)
            self._finish_activity("Classifying")
            # The outputs stay protected from eviction for as long as they are read.
            self.wait_until(lambda: False)

    def _process_blocks(self, learner: Learner) -> None:
        blocks = self.index.blocks
        while pending_blocks := [block for block in blocks if block not in learner.outputs]:
            self.report_progress("Classifying", 1 - len(pending_blocks) / len(blocks))
            self.yield_to_user()
            nearest_block = min(
                pending_blocks, key=lambda block: np.linalg.norm(self.focus - self.focus.clip(*block.bounds))
            )
            candidates = [*self._urgent_blocks, *learner.list_missing_blocks(self.state, nearest_block)]
            learner.process_block(next(block for block in candidates if block not in learner.outputs))
            self.publish_change(affects_classes=True)
