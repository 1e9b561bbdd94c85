"""The papers' result tables: the overrides of each row and column, and the published mIoU of each cell."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from randla_ssl.errors import InputError

# A key that contains a dot is a setting, and any other key is an argument of the training command. The exception is
# `pretrained`, a boolean that selects whether the encoder is pretrained.
type Overrides = Mapping[str, Any]
# Scores in percent, indexed by row and then by column. None means that the paper reports no score.
type ScoreMatrix = Sequence[Sequence[float | None]]


@dataclass(frozen=True)
class Table:
    """The specification of a result table. Each cell is trained with the overrides of its row and its column.

    Attributes:
        title: Title of the table.
        command: Name of the training command that every cell runs.
        rows: Overrides of each row, by title. They take precedence over the overrides of a column.
        columns: Overrides of each column, by title.
        published_mious: Published mIoU of each cell, by benchmark name.
        is_cross_validated: Whether each cell is cross-validated, with one run per fold, instead of having a single run.
    """

    title: str
    command: str
    rows: Mapping[str, Overrides]
    columns: Mapping[str, Overrides]
    published_mious: Mapping[str, ScoreMatrix]
    is_cross_validated: bool = False

    def iterate_cells(self, keywords: Sequence[str] = ()) -> Iterator[tuple[str, str, Overrides]]:
        """Iterate over the cells in row-major order.

        Args:
            keywords: Case-insensitive words that select the rows and the columns whose titles contain one of them.
                If no row matches, all rows are selected, and likewise for the columns.

        Returns:
            An iterator over the row title, the column title and the merged overrides of each selected cell.

        Raises:
            InputError: If a keyword is in no row title and in no column title.
        """
        keyword_set = {keyword.lower() for keyword in keywords}
        titles = [*self.rows, *self.columns]
        unknown_keywords = keyword_set.difference(*map(_tokenize_title, titles))
        if unknown_keywords:
            raise InputError(
                f"--only {min(unknown_keywords)}: matches no word in a row or column title ({'; '.join(titles)})"
            )
        rows = _filter_titles(self.rows, keyword_set)
        columns = _filter_titles(self.columns, keyword_set)
        return ((row, column, {**self.columns[column], **self.rows[row]}) for row in rows for column in columns)

    def get_published_miou(self, benchmark_name: str, row: str, column: str) -> float | None:
        """Look up the published mIoU of a cell.

        Args:
            benchmark_name: A key of `published_mious`.
            row: Title of the row.
            column: Title of the column.

        Returns:
            The mIoU in percent, or None if the paper reports none.
        """
        row_index = list(self.rows).index(row)
        column_index = list(self.columns).index(column)
        return self.published_mious[benchmark_name][row_index][column_index]


def _tokenize_title(title: str) -> set[str]:
    return set(title.lower().split())


def _filter_titles(titles: Iterable[str], keywords: set[str]) -> list[str]:
    """Return the `titles` that contain one of the lower-case `keywords`, or all `titles` if none does."""
    all_titles = list(titles)
    return [title for title in all_titles if keywords & _tokenize_title(title)] or all_titles


WEAK_SUPERVISION_OVERRIDES = {"pretrained": True, "weak.propagation": 1}
# The published fully supervised scores are from the original RandLA-Net, which uses class weights.
FULL_SUPERVISION_OVERRIDES = {"setting": "given", "pretrained": False, "weak.propagation": 0, "train.balance": 1}
SINGLE_MIOU_COLUMN: Mapping[str, Overrides] = {"mIoU": {}}
LABELED_RATIO_COLUMNS = {"10%": {"ratio": 0.1}, "20%": {"ratio": 0.2}}
# The components of the semi-supervised method, in the order in which the ablation study enables them.
SEMI_COMPONENTS = ("aggregate", "pseudo_labels", "optimize", "edges", "consistency")


def _make_weak_overrides(*label_settings: str) -> dict[str, Overrides]:
    """Return the overrides of the weakly supervised method for each of the `label_settings`."""
    return {setting: WEAK_SUPERVISION_OVERRIDES | {"setting": setting} for setting in label_settings}


def _make_semi_overrides(component_count: int = len(SEMI_COMPONENTS), threshold: float = 0.8) -> Overrides:
    """Return the overrides that enable the first `component_count` components, with `threshold` as t_plo."""
    overrides: dict[str, Any] = {"method": "superpoint", "semi.threshold": threshold}
    for index, component in enumerate(SEMI_COMPONENTS):
        overrides[f"semi.{component}"] = int(index < component_count)
    # The default recipe's additional refinements of pseudo-labels count as part of the `optimize` component.
    if not overrides["semi.optimize"]:
        overrides |= {"semi.smooth": 0, "semi.forest_exponent": 0}
    return overrides


def _make_score_column(*scores: float | None) -> ScoreMatrix:
    return [[score] for score in scores]


TABLES = {
    "weak": Table(
        title="Weak supervision, by label setting",
        command="train-weak",
        rows={**_make_weak_overrides("1pt", "spt", "0.2%", "1%", "10%"), "all labels": FULL_SUPERVISION_OVERRIDES},
        columns=SINGLE_MIOU_COLUMN,
        published_mious={
            "S3DIS": _make_score_column(45.8, 58.2, 56.4, 61.8, 64.0, 62.8),
            "ScanNet": _make_score_column(None, 49.0, None, 51.1, 52.0, None),
            "Semantic3D": _make_score_column(None, None, None, 72.6, 73.3, 77.4),
        },
    ),
    "weak-ablation": Table(
        title="Weak supervision: pretraining and label propagation",
        command="train-weak",
        rows={
            "From scratch": {"pretrained": False, "weak.propagation": 0},
            "Pretrained": {"weak.propagation": 0},
            "+ propagation": {},
        },
        columns=_make_weak_overrides("1pt", "spt", "1%", "10%"),
        published_mious={"S3DIS": [[40.4, 55.8, 58.6, 60.6], [45.4, 57.5, 60.1, 61.3], [45.8, 58.2, 61.8, 64.0]]},
    ),
    "six-fold": Table(
        title="Weak supervision, six-fold",
        command="train-weak",
        rows={**_make_weak_overrides("1%", "10%"), "all labels": FULL_SUPERVISION_OVERRIDES},
        columns=SINGLE_MIOU_COLUMN,
        published_mious={"S3DIS": _make_score_column(65.9, 68.1, 70.0)},
        is_cross_validated=True,
    ),
    "semi": Table(
        title="Semi-supervision and its baselines",
        command="train-semi",
        rows={
            "Supervised": {"method": "supervised"},
            "Pi-model": {"method": "pi-model"},
            "Mean teacher": {"method": "mean-teacher"},
            "Pseudo-labels": {"method": "pseudo-labels"},
            "Superpoint guidance": _make_semi_overrides(),
        },
        columns=LABELED_RATIO_COLUMNS,
        published_mious={
            "S3DIS": [[45.64, 50.90], [46.05, 51.58], [46.72, 51.44], [47.78, 52.21], [51.14, 55.49]],
            "ScanNet": [[49.34, 52.86], [49.52, 53.07], [49.41, 52.98], [50.25, 53.23], [52.38, 55.12]],
        },
    ),
    "semi-ablation": Table(
        title="Semi-supervision, part by part",
        command="train-semi",
        rows={
            "Supervised": {"method": "supervised"},
            "+ aggregation": _make_semi_overrides(component_count=1),
            "+ plain pseudo-labels": _make_semi_overrides(component_count=2),
            "+ their optimization": _make_semi_overrides(component_count=3),
            "+ edges": _make_semi_overrides(component_count=4),
            "+ consistency": _make_semi_overrides(),
        },
        columns=LABELED_RATIO_COLUMNS,
        published_mious={
            "S3DIS": [[45.64, 50.90], [46.05, 51.32], [47.86, 52.75], [49.78, 53.95], [50.45, 54.77], [51.14, 55.49]],
            "ScanNet": [[49.34, 52.86], [None, None], [None, None], [None, None], [None, None], [52.38, 55.12]],
        },
    ),
    "t-plo": Table(
        title="Semi-supervision, by the threshold t_plo",
        command="train-semi",
        rows={
            f"{threshold:.2f}": _make_semi_overrides(threshold=threshold) for threshold in (0.7, 0.75, 0.8, 0.85, 0.9)
        },
        columns=LABELED_RATIO_COLUMNS,
        published_mious={"S3DIS": [[50.59, 53.93], [50.97, 54.48], [51.14, 55.49], [50.67, 54.13], [49.57, 53.38]]},
    ),
}
