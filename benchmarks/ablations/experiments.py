"""The runs of each table, at a given scale."""

import functools
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.ablations.measurement import OUTPUT_DIRECTORY, measure_cell_miou
from benchmarks.accuracy_cases import measure_semi_miou, measure_weak_miou
from randla_ssl.filesystem import compute_fingerprint
from randla_ssl.reproduction.tables import TABLES

SEED_COUNT = 3
SEMI_COMPARISON_SEED_COUNT = 5
# The default recipe's sizes. On crops this small, the published network's widest levels would have only a few points.
SIZE_SETTINGS = {"data.points": 4096, "data.batch": 4, "network.widths": [16, 32, 64, 128], "network.ratios": [4] * 4}
CHANNELS = {"rooms": ["red", "green", "blue"], "village": ["red", "green", "blue"], "town": ["intensity"]}
# `1pt` needs crops that cover much of a scene, as the published ones do. Superpoints need a finer grid.
GRIDS = {
    "weak-ablation": {"rooms": 0.08, "village": 0.6, "town": 0.6},
    "semi-ablation": {"rooms": 0.05, "village": 0.4, "town": 0.4},
}
# Epochs, and steps in each at scale 1. Propagation starts after 6 of 16 epochs, which is the paper's 30 of 80.
SCHEDULES = {"train-weak": (16, 50), "train-semi": (10, 60), "pretrain": (16, 250)}
# The final factor on the learning rate. The published 0.017 and 0.006 would leave a short run few useful steps.
TOTAL_DECAY = 0.1
# The time budget of each run of the default recipe's comparisons, at scale 1.
COMPARISON_MINUTES = 4


@dataclass(frozen=True)
class Job:
    """One seed of one cell.

    Attributes:
        table: The table's name.
        site_name: The data.
        row: The title of the row.
        column: The title of the column.
        seed: The seed.
        measure_miou: Trains, and returns the score. Its arguments determine where the score is stored.
        published_miou: The paper's score on S3DIS, if the table is one of the papers'.
        priority: Jobs with a lower value run first.
    """

    table: str
    site_name: str
    row: str
    column: str
    seed: int
    measure_miou: functools.partial[float]
    published_miou: float | None = None
    priority: int = 0

    def __str__(self) -> str:
        """Name the job in logs."""
        return f"{self.table}, {self.site_name}, {self.column}, {self.row}, seed {self.seed}"

    @property
    def result_path(self) -> Path:
        """The JSON file of the score."""
        call = self.measure_miou
        return (
            OUTPUT_DIRECTORY / "scores" / f"{compute_fingerprint([call.func.__name__, call.args, call.keywords])}.json"
        )

    def read_miou(self) -> float | None:
        """Return the stored score, or None if the job is unfinished."""
        return json.loads(self.result_path.read_bytes()) if self.result_path.exists() else None


def list_jobs(scale: float, paper_settings: Mapping[str, Any]) -> list[Job]:
    """List the jobs of all tables.

    Args:
        scale: The factor on every step count and time budget.
        paper_settings: Further settings of every run under the paper recipe, under dotted keys.

    Returns:
        The jobs, table by table and in the order of the rows and columns.
    """
    return [
        *_iterate_ablation_jobs("weak-ablation", scale, paper_settings),
        *_iterate_ablation_jobs("semi-ablation", scale, paper_settings),
        *_iterate_comparison_jobs(scale, paper_settings),
    ]


def scale_schedule(command: str, scale: float) -> dict[str, Any]:
    """Return a command's shortened schedule under dotted keys."""
    section = "pretrain" if command == "pretrain" else "train"
    epochs, steps = SCHEDULES[command]
    decay = round(TOTAL_DECAY ** (1 / epochs), 4)
    return {f"{section}.epochs": epochs, f"{section}.steps": max(1, round(steps * scale)), f"{section}.decay": decay}


def _iterate_ablation_jobs(table_name: str, scale: float, paper_settings: Mapping[str, Any]) -> Iterator[Job]:
    table = TABLES[table_name]
    for site_name, grid in GRIDS[table_name].items():
        site_settings = {"data.grid": grid, "data.channels": CHANNELS[site_name]}
        settings, pretraining_settings = (
            {**site_settings, **SIZE_SETTINGS, **scale_schedule(command, scale), **paper_settings}
            for command in (table.command, "pretrain")
        )
        for row, column, overrides in table.iterate_cells():
            # The town has four training tiles, so 20% labels the same one as 10%.
            if (site_name, column) == ("town", "20%"):
                continue
            arguments = (
                table.command,
                overrides,
                settings,
                pretraining_settings if overrides.get("pretrained") else None,
            )
            published_miou = table.get_published_miou("S3DIS", row, column)
            # The first column has the fewest labels, where a method has the most to gain.
            priority = 0 if column == next(iter(table.columns)) else 2
            for seed in range(SEED_COUNT):
                measure_miou = functools.partial(measure_cell_miou, site_name, seed, *arguments)
                yield Job(table_name, site_name, row, column, seed, measure_miou, published_miou, priority)


def _iterate_comparison_jobs(scale: float, paper_settings: Mapping[str, Any]) -> Iterator[Job]:
    def create_job(
        table: str, site_name: str, row: str, column: str, seed: int, measure: Callable[..., float], **options: Any
    ) -> Job:
        return Job(
            table, site_name, row, column, seed, functools.partial(measure, site_name, seed, **options), priority=1
        )

    minutes = COMPARISON_MINUTES * scale
    # Both recipes draw 1% of the points, and have the same sizes.
    paper_options = {"recipe": "paper", "set": {**SIZE_SETTINGS, "weak.count_cells": False, **paper_settings}}
    recipe_rows: dict[str, dict[str, Any]] = {
        "Paper recipe": {"minutes": minutes, **paper_options},
        "Our forest": {"classifier": "forest"},
        "Default recipe": {"minutes": minutes},
    }
    for site_name in ("village", "town"):
        for row, options in recipe_rows.items():
            for seed in range(SEED_COUNT):
                yield create_job("recipes", site_name, row, "1%", seed, measure_weak_miou, setting="1%", **options)
    for row, method in {"Supervised": "supervised", "Superpoint": "superpoint"}.items():
        for seed in range(SEMI_COMPARISON_SEED_COUNT):
            yield create_job(
                "default-semi", "village", row, "10%", seed, measure_semi_miou, method=method, minutes=minutes
            )
