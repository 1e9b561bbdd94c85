"""The `pretrain` command."""

import os
from typing import Unpack

from randla_ssl.datasets.dataset import Clouds, Dataset
from randla_ssl.errors import InputError
from randla_ssl.formats import describe_sources
from randla_ssl.methods.colorization.pretext import NO_TARGET_MESSAGE, PretextTask
from randla_ssl.methods.colorization.training import RUN_NAME, train_colorization
from randla_ssl.preprocessing.cache import use_cache
from randla_ssl.reporting.colorization import write_colorization_image
from randla_ssl.reporting.run_report import write_pretraining_report
from randla_ssl.training.budget import TrainingClock
from randla_ssl.training.plan import TrainingTask, create_plan
from randla_ssl.training.request import TrainingOptions, create_request
from randla_ssl.training.results import RunResult

# Time to reserve for the image and the report.
REPORT_SECONDS = 5.0


@use_cache()
def pretrain(
    data: Clouds | Dataset | None = None, out: str | os.PathLike | None = None, **options: Unpack[TrainingOptions]
) -> RunResult:
    """Pretrain an encoder by colorization, without labels.

    Args:
        data: The training clouds. By default, generated rooms.
        out: The run's directory. By default, one under `runs/`. Repeating the call resumes the run.
        **options: The keywords of `TrainingOptions`.

    Returns:
        The run. It also holds an image of the true and the predicted color.

    Raises:
        InputError: The clouds have neither color nor intensity.
    """
    request = create_request("pretrain", data, options)
    plan = create_plan(request, TrainingTask(RUN_NAME, request.dataset.train, pretraining_fraction=1), out)
    if not PretextTask(plan.manifest.features).target_width:
        raise InputError(f"{describe_sources(plan.sources)}: {NO_TARGET_MESSAGE}")
    with plan.lock_run():
        if not plan.directory.is_finished:
            clock = TrainingClock(plan.start_time, plan.config.minutes, lambda step_seconds: REPORT_SECONDS)
            train_colorization(plan, plan.directory, clock, lambda network: write_colorization_image(plan, network))
    write_pretraining_report(plan)
    return RunResult(plan.directory.path)
