"""Format the stored scores as Markdown, with their spread over the seeds."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.ablations.experiments import Job
from benchmarks.scoring import format_scores

# The score of each seed, by row and column. An unfinished job has None.
type Scores = dict[tuple[str, str], list[float | None]]


def format_tables(jobs: Sequence[Job]) -> str:
    """Format the scores of each table and site, and the differences between its rows.

    Args:
        jobs: The jobs in the order of `list_jobs`.

    Returns:
        For each table and site, a heading, the mIoU of each cell, and the gains.
    """
    lines = []
    for (table, site_name), group in itertools.groupby(jobs, lambda job: (job.table, job.site_name)):
        lines += [f"## {table}: {site_name}", "", *_iterate_table_lines(list(group)), ""]
    return "\n".join(lines)


def _iterate_table_lines(jobs: Sequence[Job]) -> Iterator[str]:
    rows = list(dict.fromkeys(job.row for job in jobs))
    columns = list(dict.fromkeys(job.column for job in jobs))
    published_mious = {(job.row, job.column): job.published_miou for job in jobs}
    scores: Scores = {}
    for job in jobs:
        scores.setdefault((job.row, job.column), []).append(job.read_miou())

    def format_cell(row: str, column: str) -> str:
        cell_scores = scores[row, column]
        text = format_scores([score for score in cell_scores if score is not None], len(cell_scores))
        published_miou = published_mious[row, column]
        return text if published_miou is None else f"{text} [{published_miou:g}]"

    yield from _iterate_header_lines("mIoU [published on S3DIS]" if any(published_mious.values()) else "mIoU", columns)
    for row in rows:
        yield _format_line(row, [format_cell(row, column) for column in columns])
    yield ""
    yield from _iterate_header_lines("Gain at equal seeds", columns)
    # Each row is compared with the previous one, and the last row also with the first.
    for baseline_row, row in dict.fromkeys([*itertools.pairwise(rows), (rows[0], rows[-1])]):
        gains = [_format_gains(scores[row, column], scores[baseline_row, column]) for column in columns]
        yield _format_line(f"*{row}* over *{baseline_row}*", gains)


def _format_gains(scores: Sequence[float | None], baseline_scores: Sequence[float | None]) -> str:
    """A seed determines the labels, so the spread of its differences is smaller than that of the scores."""
    pairs = zip(scores, baseline_scores, strict=True)
    gains = [score - baseline for score, baseline in pairs if score is not None and baseline is not None]
    text = format_scores(gains, len(scores))
    return f"{text}, median {np.median(gains):.1f}" if len(gains) > 2 else text


def _iterate_header_lines(title: str, columns: Sequence[str]) -> Iterator[str]:
    yield _format_line(title, columns)
    yield _format_line("---", ["---" for _ in columns])


def _format_line(title: str, cells: Sequence[str]) -> str:
    return f"| {' | '.join([title, *cells])} |"
