"""The tables of docs/accuracy.md. Each result is stored under runs/accuracy, so processes can share the work."""

import argparse
import contextlib
import itertools
import json
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from benchmarks.accuracy_cases import (
    COORDINATES_ONLY,
    LABEL_NOISE,
    SUBSAMPLED,
    UNDECLARED_FEET,
    Classifier,
    measure_click_miou,
    measure_semi_miou,
    measure_weak_miou,
)
from benchmarks.scoring import format_scores
from benchmarks.survey_accuracy import SURVEY_FIGURES, measure_survey_figure
from benchmarks.unlabeled_scans import measure_unlabeled_miou
from benchmarks.validation_scans import CLICKED_SCANS
from benchmarks.zero_click import AIRBORNE_METRICS, TRANSFER_METRICS, measure_metric
from randla_ssl.filesystem import write_json

# The keyword arguments of a table's `measure_score`, by row name.
type Rows = dict[str, dict[str, Any]]

RESULTS_DIRECTORY = Path("runs/accuracy")
REAL_SCAN_NAMES = ("village", "town")
SEMI_METHODS = ("supervised", "superpoint", "pseudo-labels", "pi-model", "mean-teacher")
INPUT_PERTURBATIONS = (SUBSAMPLED, UNDECLARED_FEET, COORDINATES_ONLY)
SHORT_SCHEDULE = {"train.epochs": 10, "train.steps": 30}


@dataclass(frozen=True)
class AccuracyTable:
    """The definition of a table, whose cells are scores, usually mIoU, averaged over random draws.

    Attributes:
        measure_score: Returns the score for a column name, a draw index and a row's keyword arguments.
        column_names: The scan or the metric of each column.
        draw_count: Number of random draws in each cell.
        rows: The keyword arguments of `measure_score`, by row name.
    """

    measure_score: Callable[..., float]
    column_names: Sequence[str]
    draw_count: int
    rows: Rows


def _add_baselines(rows: Rows, baselines: Sequence[Classifier] = ("forest",), **training_options: Any) -> Rows:
    """Expand each row into one for each baseline, and one for this project that also has `training_options`."""
    expanded_rows = {}
    for row_name, arguments in rows.items():
        for baseline in baselines:
            expanded_rows[f"{row_name}: {baseline}"] = arguments | {"classifier": baseline}
        expanded_rows[f"{row_name}: ours"] = arguments | training_options
    return expanded_rows


def _make_ablation(settings: Mapping[str, Any], **options: Any) -> dict[str, Any]:
    return {"set": {**SHORT_SCHEDULE, **settings}, "pretrained": "none", **options}


TABLES = {
    "no-clicks": AccuracyTable(
        measure_metric,
        list(AIRBORNE_METRICS),
        draw_count=1,
        rows={"airborne": {"model": "airborne"}, "desktop forest, 20 per class": {"model": "desktop forest"}},
    ),
    "transfer": AccuracyTable(
        measure_metric,
        list(TRANSFER_METRICS),
        draw_count=1,
        rows={model: {"model": model} for model in ("airborne", "town run")},
    ),
    "unlabeled": AccuracyTable(
        measure_unlabeled_miou,
        REAL_SCAN_NAMES,
        draw_count=1,
        rows={method: {"method": method} for method in ("simulation", "colorization", "superpoint")},
    ),
    "survey": AccuracyTable(
        measure_survey_figure,
        REAL_SCAN_NAMES,
        draw_count=1,
        rows={name: {"figure_name": name} for name in SURVEY_FIGURES},
    ),
    "clicks": AccuracyTable(
        measure_click_miou,
        list(CLICKED_SCANS),
        draw_count=3,
        rows=_add_baselines(
            {f"{count} per class": {"clicks_per_class": count} for count in (1, 5, 20)}, ["desktop forest"]
        ),
    ),
    "noise": AccuracyTable(
        measure_click_miou,
        REAL_SCAN_NAMES,
        draw_count=2,
        rows=_add_baselines({"wrong clicks": {"perturbation": LABEL_NOISE}}),
    ),
    "changes": AccuracyTable(
        measure_click_miou,
        REAL_SCAN_NAMES,
        draw_count=1,
        rows=_add_baselines({name: {"perturbation": name} for name in INPUT_PERTURBATIONS}),
    ),
    "weak": AccuracyTable(
        measure_weak_miou,
        REAL_SCAN_NAMES,
        draw_count=1,
        rows=_add_baselines({setting: {"setting": setting} for setting in ("1pt", "1%")}, minutes=5),
    ),
    "ingredients": AccuracyTable(
        measure_click_miou,
        REAL_SCAN_NAMES,
        draw_count=1,
        rows={
            "the default": _make_ablation({}),
            "no teacher": _make_ablation({"teacher.trees": 0}),
            "no shape and height inputs": _make_ablation({"data.derived": False}),
            "no superpoints in the teacher": _make_ablation({"teacher.regions": False}),
            "no teacher.prior": _make_ablation({"teacher.prior": 0}),
            "no detail finer than the grid": _make_ablation({"data.detail": 1}),
            "no ramps on the heights": _make_ablation({"network.ramps": False}),
            "no frozen batch norm": _make_ablation({"train.frozen_batch_norm_fraction": 0}),
            "with colorization": _make_ablation({"pretrain.steps": 10}, pretrained=None),
            "with label propagation": _make_ablation({"weak.propagation": 1}),
        },
    ),
    "semi": AccuracyTable(
        measure_semi_miou,
        ("village", "rooms"),
        draw_count=3,
        rows={method: {"method": method, "minutes": 8} for method in SEMI_METHODS},
    ),
}


def main() -> None:
    """Measure the missing results of the tables that the command line selects, and print the tables."""
    parser = argparse.ArgumentParser(description="Measure accuracy, and print means with their standard deviations.")
    parser.add_argument("names", nargs="+", choices=TABLES, metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--only", default="", metavar="TEXT", help="measure only the rows or scans with this text")
    arguments = parser.parse_args()
    for table_name in arguments.names:
        _measure_missing_results(table_name, arguments.only)
        _print_table(table_name)


def _get_result_path(table_name: str, row_name: str, column_name: str, draw_index: int) -> Path:
    return RESULTS_DIRECTORY / table_name / f"{row_name.replace(':', '')} {column_name} {draw_index}.json"


def _measure_missing_results(table_name: str, name_filter: str) -> None:
    """Measure each result whose name contains `name_filter`, unless it exists or another process has locked it."""
    table = TABLES[table_name]
    for draw_index, column_name, row_name in itertools.product(range(table.draw_count), table.column_names, table.rows):
        result_path = _get_result_path(table_name, row_name, column_name, draw_index)
        result_path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(filelock.Timeout), filelock.FileLock(result_path.with_suffix(".lock"), blocking=False):
            if name_filter in result_path.stem and not result_path.exists():
                start_time = time.monotonic()
                score = table.measure_score(column_name, draw_index, **table.rows[row_name])
                seconds = time.monotonic() - start_time
                print(f"{table_name}: {result_path.stem}: {score:.2f} in {seconds:.0f} s", file=sys.stderr)
                write_json(result_path, score)


def _print_table(table_name: str) -> None:
    table = TABLES[table_name]
    print(f"\n| {table_name} | {' | '.join(table.column_names)} |")
    print(f"|{'---|' * (len(table.column_names) + 1)}")
    for row_name in table.rows:
        cells = [_format_cell(table_name, row_name, column_name) for column_name in table.column_names]
        print(f"| {row_name} | {' | '.join(cells)} |")


def _format_cell(table_name: str, row_name: str, column_name: str) -> str:
    """Return the mean and standard deviation of the stored results, and their count if some draws are missing."""
    draw_count = TABLES[table_name].draw_count
    result_paths = [_get_result_path(table_name, row_name, column_name, index) for index in range(draw_count)]
    scores = [json.loads(path.read_bytes()) for path in result_paths if path.exists()]
    return format_scores(scores, draw_count)
