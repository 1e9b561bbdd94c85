"""A run's report: one self-contained HTML file with its scores, images, curves and settings."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image

from randla_ssl.inference.estimates import MIN_CLICK_COUNT, format_pooled_interval
from randla_ssl.inference.metrics import Scores
from randla_ssl.reporting.charts import extract_curves, render_charts
from randla_ssl.reporting.class_table import ClassRow, create_class_rows
from randla_ssl.reporting.rendering import create_data_url, write_page
from randla_ssl.reporting.segmentation import predict_preview
from randla_ssl.runs.directory import RunDirectory
from randla_ssl.training.distribution import is_chief
from randla_ssl.training.plan import TrainingPlan
from randla_ssl.training.segmentation import SegmentationTrainer

JPEG_QUALITY = 88


def write_segmentation_report(trainer: SegmentationTrainer, scores: Scores | None) -> None:
    """Write the report of a finished segmentation run. Only the chief does so.

    Args:
        trainer: The run's trainer.
        scores: The scores on the validation data. If there are none, an existing report is kept.
    """
    plan = trainer.plan
    if not is_chief() or (plan.directory.report_path.exists() and not scores):
        return
    preview = predict_preview(plan, trainer.predictor)
    class_rows = create_class_rows(plan, scores or trainer.oob_scores, preview.estimated_precision)
    _write_report(
        plan,
        images={title: _encode_jpeg(image) for title, image in preview.images.items()},
        image_description=preview.description,
        class_rows=class_rows,
        scores=scores,
    )


def write_pretraining_report(plan: TrainingPlan) -> None:
    """Write the report of a finished pretraining run, unless it has one. Only the chief does so.

    Args:
        plan: The run's plan.
    """
    directory = plan.directory
    if not is_chief() or directory.report_path.exists():
        return
    images = {}
    if directory.colorization_path.exists():
        images["Colorization"] = create_data_url(directory.colorization_path.read_bytes(), "image/png")
    _write_report(plan, images=images)


def _write_report(
    plan: TrainingPlan,
    *,
    images: Mapping[str, str],
    image_description: str = "",
    class_rows: Sequence[ClassRow] = (),
    scores: Scores | None = None,
) -> None:
    """Add the summary, the curves and the settings, and write the file. `images` holds data URLs by title."""
    directory = plan.directory
    history = directory.read_history()
    if scores:
        history[-1]["val_miou"] = scores["miou"]
    curves = extract_curves(directory.pretraining.read_history(), "Pretraining loss") | extract_curves(history, "Loss")
    write_page(
        directory.report_path,
        "run_report.html.jinja",
        title=directory.path.resolve().name,
        command=plan.manifest.command,
        file_names=plan.manifest.arguments["files"],
        step_count=sum(epoch["steps"] for epoch in history),
        seconds=history[-1]["seconds"],
        class_rows=class_rows,
        scores=scores,
        overall_interval=format_pooled_interval((row.correct_count, row.scored_count) for row in class_rows),
        min_click_count=MIN_CLICK_COUNT,
        images=images,
        image_description=image_description,
        charts={title: create_data_url(svg, "image/svg+xml") for title, svg in render_charts(curves).items()},
        settings=_read_settings(directory),
    )


def _read_settings(directory: RunDirectory) -> dict[str, dict[str, Any]]:
    """Return the run's settings by section, with the top-level ones under `general`."""
    config = directory.read_config_sections()
    sections = {name: value for name, value in config.items() if isinstance(value, dict)}
    return {"general": {key: value for key, value in config.items() if key not in sections}, **sections}


def _encode_jpeg(image: Image.Image) -> str:
    stream = io.BytesIO()
    image.save(stream, "jpeg", quality=JPEG_QUALITY, subsampling=0)
    return create_data_url(stream.getvalue(), "image/jpeg")
