"""Train a network on the teaching labels, so that `predict` can apply it to other scans."""

import dataclasses
from collections.abc import Callable, Sequence

from randla_ssl.app.labeling_directory import LabelingDirectory
from randla_ssl.app.options import SessionOptions
from randla_ssl.formats import CloudSource
from randla_ssl.methods.weak.planning import plan_weak_training
from randla_ssl.methods.weak.training import train_weak_model
from randla_ssl.reporting.run_report import write_segmentation_report
from randla_ssl.training.fine_tuning import choose_initialization
from randla_ssl.training.request import create_request


def save_model(
    sources: Sequence[CloudSource],
    directory: LabelingDirectory,
    options: SessionOptions,
    report_progress: Callable[[float], None],
) -> None:
    """Do what `classify --clicks --save` does with the directory's clicks file, and make the result its run.

    Args:
        sources: The files that hold labels.
        directory: The labeling directory.
        options: The session's options.
        report_progress: Called before each epoch with the fraction of the training that is done.
    """
    request = create_request("classify", sources, options.training_options)
    first_dataset = dataclasses.replace(request.dataset, train=list(sources[:1]))
    initialization = choose_initialization(dataclasses.replace(request, dataset=first_dataset), None)
    with directory.stage_run() as (staged_run, clicks_path):
        plan, annotations = plan_weak_training(
            request, staged_run, initialization, clicks=clicks_path, keep_classes=sorted(options.keep_classes)
        )
        trainer = train_weak_model(
            plan, annotations, initialization, on_epoch_start=lambda trainer, _: report_progress(trainer.loop.progress)
        )
        write_segmentation_report(trainer, trainer.record_final_scores())
