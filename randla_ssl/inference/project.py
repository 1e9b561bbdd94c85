"""The inputs of one command: which of them are neighbors, and the tasks that predict them."""

import functools
import logging
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from randla_ssl.errors import InputError
from randla_ssl.filesystem import create_temporary_directory
from randla_ssl.inference.file_summary import FileSummary, summarize_file
from randla_ssl.inference.job import PredictionJob
from randla_ssl.inference.output import PointClasses
from randla_ssl.inference.survey import OutputRequest, Survey
from randla_ssl.inference.survey_steps import ProjectFile
from randla_ssl.inference.task_graph import Task, run_tasks
from randla_ssl.labels.annotations import Annotations
from randla_ssl.preprocessing.footprints import group_footprints

if TYPE_CHECKING:
    import distributed

logger = logging.getLogger(__name__)


class Project:
    """Any number of clouds. Construction reads each of them once, and finds the surveys among them.

    Args:
        job: The run and the options.
        clouds: Paths, clouds in memory, or open sources, by index.
        annotations: Labels that override the predictions, by index.
        client: A Dask client whose workers read the clouds, or None.

    Attributes:
        summaries: The summary of each cloud that can be predicted, by index.
        errors: The error message for each of the others, by index.
    """

    def __init__(
        self,
        job: PredictionJob,
        clouds: Mapping[int, object],
        annotations: Mapping[int, Annotations] | None = None,
        client: distributed.Client | None = None,
    ):
        summarize = functools.partial(summarize_file, job, may_have_neighbors=len(clouds) > 1)
        tasks = {
            index: Task(str(cloud) if isinstance(cloud, Path) else "a cloud", functools.partial(summarize, cloud))
            for index, cloud in clouds.items()
        }
        results = sorted(run_tasks(tasks, client))
        self.summaries: dict[int, FileSummary] = {index: result.value for index, result in results if not result.error}
        self.errors: dict[int, str] = {index: result.error for index, result in results if result.error}
        self._files = {
            index: ProjectFile(index, clouds[index], (annotations or {}).get(index), summary.has_trusted_ground)
            for index, summary in self.summaries.items()
        }

        footprints = {index: summary.footprint for index, summary in self.summaries.items() if summary.footprint}
        file_indices = list(footprints)
        self._surveys: dict[int, Survey] = {}
        for group in group_footprints(list(footprints.values())):
            files = {file_indices[position]: self._files[file_indices[position]] for position in group}
            survey = Survey(job, files, {index: self.summaries[index] for index in files})
            self._surveys |= dict.fromkeys(files, survey)
            logger.info(
                "Predicting %s and %d more as the tiles of one survey.", footprints[min(files)].name, len(files) - 1
            )

    @property
    def has_surveys(self) -> bool:
        """Whether any files are predicted together."""
        return bool(self._surveys)

    def find_neighbors(self, file_index: int) -> list[FileSummary]:
        """Return the other files whose points can affect the output of one file."""
        survey = self._surveys.get(file_index)
        return [] if survey is None else [self.summaries[index] for index in sorted(survey.find_neighbors(file_index))]

    def create_tasks(self, requests: Mapping[int, OutputRequest], directory: Path) -> dict[Hashable, Task]:
        """Plan some outputs.

        Args:
            requests: The outputs, by file index.
            directory: A directory for temporary files, which all workers can reach.

        Returns:
            The argument of `run_tasks`. The key of an output's task is its file index, and its value is `PointClasses`.
        """
        tasks: dict[Hashable, Task] = {}
        requests_by_survey: dict[Survey, dict[int, OutputRequest]] = defaultdict(dict)
        for index, request in requests.items():
            if index in self._surveys:
                requests_by_survey[self._surveys[index]][index] = request
                continue
            file = self._files[index]
            function = functools.partial(request.job.predict_cloud, file.cloud, request.output_path, file.annotations)
            tasks[index] = Task(self.summaries[index].name, function)
        for survey_index, (survey, survey_requests) in enumerate(requests_by_survey.items()):
            tasks |= survey.create_tasks(survey_requests, directory / str(survey_index))
        return tasks


def iterate_results(job: PredictionJob, clouds: Sequence[object]) -> Iterator[tuple[int, PointClasses]]:
    """Classify clouds without writing them, and log their class changes.

    Args:
        job: The run and the options.
        clouds: Paths, clouds in memory, or open sources.

    Yields:
        The index and the result of each cloud, in any order.

    Raises:
        InputError: A cloud cannot be predicted.
    """
    project = Project(job, dict(enumerate(clouds)))
    if project.errors:
        raise InputError("\n".join(project.errors.values()))
    with create_temporary_directory("project-") as directory:
        tasks = project.create_tasks(dict.fromkeys(project.summaries, OutputRequest(job, None)), directory)
        for key, result in run_tasks(tasks):
            if result.error:
                raise InputError(result.error)
            if key in project.summaries:
                logger.info("%s: %s", tasks[key].name, result.value.changes)
                yield key, result.value
