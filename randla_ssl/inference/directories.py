"""Predict many files into a directory, locally or on a Dask cluster.

Finished outputs are skipped, and a file that fails does not stop the others.
"""

import contextlib
import dataclasses
import functools
import logging
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from randla_ssl.datasets.submission import get_prediction_name, validate_prediction_path
from randla_ssl.errors import InputError
from randla_ssl.filesystem import compute_fingerprint, create_temporary_directory, lock_directory
from randla_ssl.formats import ReadOptions
from randla_ssl.formats.writing import validate_overwrite
from randla_ssl.inference.completion_markers import MARKER_DIRECTORY_NAME, CompletionMarker, get_marker_path
from randla_ssl.inference.existing_classes import ClassChanges
from randla_ssl.inference.job import PredictionJob
from randla_ssl.inference.output import PointClasses
from randla_ssl.inference.project import Project
from randla_ssl.inference.survey import OutputRequest
from randla_ssl.inference.task_graph import connect_to_cluster, run_tasks
from randla_ssl.labels.annotations import Annotations
from randla_ssl.runs.directory import RunDirectory

logger = logging.getLogger(__name__)


def predict_into_directory(
    job: PredictionJob,
    clouds: Sequence[object],
    output_directory: Path,
    scheduler_address: str | None = None,
    annotations: Mapping[int, Annotations] | None = None,
) -> list[Path]:
    """Classify each cloud whose output is not finished, with the points of its neighbors.

    Args:
        job: The run and the options.
        clouds: Paths, clouds in memory, or open sources.
        output_directory: The directory of the outputs, which are named after their inputs.
        scheduler_address: The address of a Dask scheduler, or None to predict in this process.
        annotations: Labels that override the predictions, by index in `clouds`.

    Returns:
        The output path of each cloud.

    Raises:
        InputError: `output_directory` is a file, or some clouds failed. The other clouds have then been written.
    """
    returned_paths, errors = _name_outputs(clouds, job.read_options, output_directory)
    output_paths = returned_paths
    if scheduler_address:
        # Paths are made absolute, because the workers have other working directories.
        job = dataclasses.replace(job, run=RunDirectory(job.run.path.absolute()))
        clouds = [cloud.absolute() if isinstance(cloud, Path) else cloud for cloud in clouds]
        output_paths = {index: path.absolute() for index, path in output_paths.items()}
    with connect_to_cluster(scheduler_address) as client:
        project = Project(job, {index: clouds[index] for index in output_paths}, annotations, client)
        errors |= project.errors
        if project.has_surveys:
            for error in errors.values():
                logger.warning("%s. Its neighbors get no buffer from it until it can be read.", error.rstrip("."))
        planner = _OutputPlanner(job, project, annotations or {})
        for index in project.summaries:
            try:
                planner.add_output(index, clouds[index], output_paths[index])
            except (InputError, OSError) as error:
                errors[index] = str(error)

        with _create_workspace(output_directory, is_shared=client is not None and project.has_surveys) as directory:
            tasks = project.create_tasks(planner.requests, directory)
            for index, marker in planner.markers.items():
                function = functools.partial(_write_output, tasks[index].function, marker, output_paths[index])
                tasks[index] = tasks[index]._replace(function=function)
            for key, result in run_tasks(tasks, client):
                if key in planner.requests and result.error:
                    is_own_error = output_paths[key].stem in result.error
                    errors[key] = result.error if is_own_error else f"{output_paths[key]}: not written: {result.error}"
                elif key in planner.requests:
                    logger.info("%s: %s", output_paths[key], result.value)
    if errors:
        summary = f"{len(errors)} of {len(clouds)} files failed; {len(clouds) - len(errors)} are in {output_directory}"
        raise InputError("\n  ".join([summary, *(errors[index] for index in sorted(errors))]))
    return list(returned_paths.values())


def validate_output_directory(
    clouds: Sequence[object], read_options: ReadOptions, output_directory: Path, *, overwrite: bool
) -> None:
    """Check what can be checked before there is a run for `predict_into_directory`.

    Args:
        clouds: Paths, clouds in memory, or open sources.
        read_options: How to read them.
        output_directory: The directory of the outputs.
        overwrite: Whether existing outputs may be replaced.

    Raises:
        InputError: `output_directory` is a file, two outputs have one name, or an output exists without a marker.
    """
    output_paths, _ = _name_outputs(clouds, read_options, output_directory)
    for output_path in output_paths.values():
        if not get_marker_path(output_path).exists():
            validate_overwrite(output_path, overwrite)


class _OutputPlanner:
    """Decides which outputs are written, and collects a request and a completion marker for each."""

    def __init__(self, job: PredictionJob, project: Project, annotations: Mapping[int, Annotations]):
        self.requests: dict[int, OutputRequest] = {}
        self.markers: dict[int, CompletionMarker] = {}
        self._job = job
        self._overwriting_job = dataclasses.replace(
            job, output_options=dataclasses.replace(job.output_options, overwrite=True)
        )
        self._class_codes = job.run.read_classifier_manifest().classes
        self._project = project
        self._annotations = annotations

    def add_output(self, index: int, cloud: object, output_path: Path) -> None:
        """Request an output unless it is finished. Raise `InputError` if it cannot be written."""
        overwrite = self._job.output_options.overwrite
        marker = self._create_marker(index, output_path)
        previous_neighbors = marker.read_previous_neighbors(accept_pending=not overwrite)
        if previous_neighbors is None:
            source = self._job.read_options.open(cloud)
            validate_prediction_path(source, output_path, self._class_codes, overwrite=overwrite)
        elif previous_neighbors.keys() == marker.neighbors.keys():
            logger.info("Skipping %s: it is finished.", output_path)
            return
        elif previous_neighbors.keys() > marker.neighbors.keys() and not overwrite:
            logger.warning(
                "Keeping %s, although its neighbor %s is now missing or unusable. --overwrite replaces it.",
                output_path,
                min(previous_neighbors[digest] for digest in previous_neighbors.keys() - marker.neighbors.keys()),
            )
            return
        else:
            logger.info("Replacing %s: its neighbors have changed.", output_path)
        self.requests[index] = OutputRequest(
            self._job if previous_neighbors is None else self._overwriting_job, output_path
        )
        self.markers[index] = marker

    def _create_marker(self, index: int, output_path: Path) -> CompletionMarker:
        identity = [self._job.identity, self._project.summaries[index].digest]
        if self._annotations.get(index):
            # The run's identity covers the labels themselves.
            identity.append("labels override")
        neighbors = {summary.digest: Path(summary.name).name for summary in self._project.find_neighbors(index)}
        return CompletionMarker(output_path, compute_fingerprint(identity), neighbors)


def _name_outputs(
    clouds: Sequence[object], read_options: ReadOptions, output_directory: Path
) -> tuple[dict[int, Path], dict[int, str]]:
    """Return the output path of each cloud that can be opened, and an error message for each other one, by index."""
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"{output_directory}: is a file, but several inputs need a directory as --out")
    # The keys are lowercase, because the file system may be case-insensitive.
    indices_by_name: dict[str, int] = {}
    output_paths = {}
    errors = {}
    for index, cloud in enumerate(clouds):
        try:
            name = get_prediction_name(read_options.open(cloud))
        except InputError as error:
            errors[index] = str(error)
            continue
        output_paths[index] = output_directory / name
        first_index = indices_by_name.setdefault(name.lower(), index)
        if first_index != index:
            inputs = f"{clouds[first_index]} and {cloud}" if isinstance(cloud, Path) else "two clouds in memory"
            raise InputError(f"{inputs} would be written to the same {output_paths[index]}")
    return output_paths, errors


@contextlib.contextmanager
def _create_workspace(output_directory: Path, *, is_shared: bool) -> Iterator[Path]:
    """Provide a temporary directory: in the cache, or in `output_directory` if workers must share it."""
    if not is_shared:
        with create_temporary_directory("project-") as directory:
            yield directory
        return
    marker_directory = output_directory.absolute() / MARKER_DIRECTORY_NAME
    directory = marker_directory / "workspace"
    with lock_directory(marker_directory, "another command is writing to this directory", "--out"):
        # A killed command leaves its files behind.
        shutil.rmtree(directory, ignore_errors=True)
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)


def _write_output(function: Callable[[], PointClasses], marker: CompletionMarker, output_path: Path) -> ClassChanges:
    """Call `function`, which writes `output_path`, and complete its marker."""
    if not output_path.exists():
        # If the process is killed between writing the output and completing the marker, this one identifies it.
        marker.mark_pending()
    changes = function().changes
    marker.mark_complete()
    return changes
