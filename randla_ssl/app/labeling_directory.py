"""The directory in which the labeling page stores its work. docs/labeling.md describes its files."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from randla_ssl.runs.directory import RunDirectory


class LabelingDirectory:
    """Names the files of a labeling session, and replaces its run so that an interruption loses no model.

    Args:
        path: The directory, which need not exist.

    Attributes:
        path: The directory.
        log_path: The edit log.
        clicks_path: The teaching labels, in the format that `classify --clicks` reads.
        classes_path: The class list of release 0.1.0, which is only read.
        imported_clicks_path: A copy of the clicks file that was there before the log.
        report_path: The last report.
        base_run: A copy of the run that the prediction starts from, unless that is a built-in model.
        run: The last saved model, which need not exist.
    """

    def __init__(self, path: Path):
        self.path = path
        self.log_path = path / "edits.sqlite"
        self.clicks_path = path / "clicks.csv"
        self.classes_path = path / "classes.json"
        self.imported_clicks_path = path / "imported-clicks.csv"
        self.report_path = path / "report.html"
        self.base_run = RunDirectory(path / "base-run")
        self.run = RunDirectory(path / "run")
        self._backup_path = path / ".replaced-run"
        self._staging_path = path / ".training"

    def recover_run(self) -> RunDirectory | None:
        """Complete or roll back an interrupted replacement of the run.

        Returns:
            The last saved model, or None if there is none.
        """
        if self._backup_path.exists() and not self.run.path.exists():
            self._backup_path.rename(self.run.path)
        shutil.rmtree(self._backup_path, ignore_errors=True)
        return self.run if self.run.path.exists() else None

    @contextlib.contextmanager
    def stage_run(self) -> Iterator[tuple[RunDirectory, Path]]:
        """Stage a training round. Its run replaces `run` only if the `with` block raises no exception.

        Yields:
            The directory to train in, and a snapshot of the clicks file, which later edits do not change. The
            snapshot becomes the run's own clicks file.
        """
        shutil.rmtree(self._staging_path, ignore_errors=True)
        self._staging_path.mkdir()
        try:
            staged = LabelingDirectory(self._staging_path)
            shutil.copy(self.clicks_path, staged.clicks_path)
            yield staged.run, staged.clicks_path
            staged.clicks_path.rename(staged.run.clicks_path)
            if self.run.path.exists():
                self.run.path.rename(self._backup_path)
            staged.run.path.rename(self.run.path)
        finally:
            self.recover_run()
            shutil.rmtree(self._staging_path, ignore_errors=True)
