"""Format the measured and published scores of a table as Markdown and CSV."""

import csv
import dataclasses
import io
from collections.abc import Sequence
from pathlib import Path

from randla_ssl.formats.errors import write_output_atomically

CSV_HEADER = ("row", "column", "measured_miou", "published_miou", "macc", "oa", "runs", "notes")


@dataclasses.dataclass
class Cell:
    """The scores of one table cell, in percent. The measured scores are None until all of its runs have finished.

    Attributes:
        row: Title of the row.
        column: Title of the column.
        published_miou: Mean intersection over union in the paper, or None if the paper reports none.
        miou: Measured mean intersection over union.
        macc: Measured mean class accuracy.
        oa: Measured overall accuracy.
        runs: Directories of the cell's finished runs.
    """

    row: str
    column: str
    published_miou: float | None
    miou: float | None = None
    macc: float | None = None
    oa: float | None = None
    runs: Sequence[Path] = ()


@dataclasses.dataclass
class Report:
    """The result of reproducing one table.

    Attributes:
        title: Title of the table.
        cells: Cells in row-major order.
        notes: Footnotes that describe the runs and any reason why they are not comparable to the published scores.
        files: Paths of the written files. It is empty until the report is written.
    """

    title: str
    cells: list[Cell]
    notes: list[str]
    files: list[Path] = dataclasses.field(default_factory=list)

    def format_markdown(self) -> str:
        """Format the report as Markdown.

        Returns:
            A heading, a table of the measured and published mIoU of each cell, and a list of the notes.
        """
        header = [""]
        for column_title in dict.fromkeys(cell.column for cell in self.cells):
            header += [f"{column_title}, measured", f"{column_title}, published"]
        alignments = ["---"] + ["---:"] * (len(header) - 1)
        rows_by_title: dict[str, list[str]] = {}
        for cell in self.cells:
            row = rows_by_title.setdefault(cell.row, [cell.row])
            row += [_format_score(cell.miou), _format_score(cell.published_miou)]
        table_lines = [f"| {' | '.join(row)} |" for row in (header, alignments, *rows_by_title.values())]
        note_lines = [f"- {note}" for note in self.notes]
        return "\n".join([f"## {self.title}", "", *table_lines, "", *note_lines, ""])

    def format_csv(self) -> str:
        """Format the report as CSV.

        Returns:
            A header and one row per cell. Every row includes the notes, so that a copied score keeps its caveats.
        """
        buffer = io.StringIO()
        writer = csv.writer(buffer, lineterminator="\n")
        writer.writerow(CSV_HEADER)
        for cell in self.cells:
            # Spreadsheet programs parse a value that starts with + as a formula.
            row_title = cell.row.replace("+ ", "with ")
            scores = (cell.miou, cell.published_miou, cell.macc, cell.oa)
            formatted_scores = [_format_score(score, placeholder="") for score in scores]
            run_directories = " ".join(map(str, cell.runs))
            writer.writerow([row_title, cell.column, *formatted_scores, run_directories, " ".join(self.notes)])
        return buffer.getvalue()

    def write_files(self, base_path: Path) -> None:
        """Write the Markdown and CSV files, and record their paths in `files`.

        Args:
            base_path: Output path. Its suffix is set to `.md` and to `.csv`.
        """
        contents_by_path = {
            base_path.with_suffix(".md"): self.format_markdown(),
            base_path.with_suffix(".csv"): self.format_csv(),
        }
        self.files = list(contents_by_path)
        for path, contents in contents_by_path.items():
            with write_output_atomically(path) as temporary_path:
                temporary_path.write_text(contents, encoding="utf-8")


def _format_score(score: float | None, placeholder: str = "-") -> str:
    return placeholder if score is None else f"{score:.2f}"
