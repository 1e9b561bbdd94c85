"""The delimiter and decimal separator of a text table, and the syntax of its lines and cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from randla_ssl.formats.cloud import AXES

# The value of a spreadsheet cell whose formula failed. It starts like a comment, but its row is data.
SPREADSHEET_ERROR_PATTERN = re.compile(r"#(N/A|[A-Z/0]+[!?])")
COMMENT_PATTERN = re.compile(rf'[ \t"]*(?!{SPREADSHEET_ERROR_PATTERN.pattern})(#|//)')
DOS_END_OF_FILE = "\x1a"


@dataclass(frozen=True)
class Dialect:
    """The separators of a text table.

    Attributes:
        delimiter: The character between cells. A space matches any sequence of spaces and tabs.
        decimal_separator: A period or a comma.
    """

    delimiter: str = " "
    decimal_separator: str = "."

    @property
    def is_whitespace_delimited(self) -> bool:
        """Whether spaces and tabs separate the cells."""
        return self.delimiter == " "

    def iterate_rows(self, lines: Iterable[str], *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Split lines into rows of cells. A quoted cell may span several lines.

        Args:
            lines: The lines, without line terminators.
            strict: Whether a misplaced quotation mark raises `csv.Error`.

        Yields:
            For each row, the number of lines consumed so far, and the row's cells. Each cell is stripped of
            whitespace, and trailing empty cells are removed.
        """
        if self.is_whitespace_delimited:
            lines = (line.replace("\t", " ").strip() for line in lines)
        terminated_lines = (line + "\n" for line in lines)
        reader = csv.reader(terminated_lines, delimiter=self.delimiter, skipinitialspace=True, strict=strict)
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            yield reader.line_num, cells

    def split_line(self, line: str) -> list[str]:
        """Split one line into cells.

        Args:
            line: A line without its terminator.

        Returns:
            The cells, as in `iterate_rows`.
        """
        [(_, cells)] = self.iterate_rows([line])
        return cells

    def parse_number(self, cell: str) -> float | None:
        """Parse a cell as a number.

        Args:
            cell: The cell's text.

        Returns:
            The value, or None if `cell` is not a number in this dialect.
        """
        cell = cell.replace("\N{MINUS SIGN}", "-")
        # Python's `float` accepts underscores and non-ASCII digits, which other parsers reject.
        if "_" in cell or not cell.isascii():
            return None
        if self.decimal_separator != "." and "." in cell:
            return None
        try:
            return float(cell.replace(self.decimal_separator, "."))
        except ValueError:
            return None

    def count_numbers(self, cells: Iterable[str]) -> int:
        """Count the cells that are numbers.

        Args:
            cells: The cells of a row.

        Returns:
            The number of cells that `parse_number` accepts.
        """
        return sum(self.parse_number(cell) is not None for cell in cells)

    def describe_invalid_number(self, cell: str, column_name: str) -> str:
        """Explain why a cell is not a number.

        Args:
            cell: The cell's text.
            column_name: The name of its column.

        Returns:
            The part of an error message that follows the line number.
        """
        return (
            f"has '{cell[:40]}' for {column_name}, which is not a number. "
            f"Write it like 1234{self.decimal_separator}5, with no unit and no thousands separator"
        )


WHITESPACE_DIALECT = Dialect()
# In order of preference, for ties in `detect_dialect`.
DIALECTS = [Dialect(delimiter, decimal_separator) for decimal_separator in ".," for delimiter in "\t;,| "]


def is_comment(line: str) -> bool:
    """Check whether a line is a comment.

    Args:
        line: A line of a table.

    Returns:
        Whether it starts with `#` or `//`, and not with a spreadsheet error such as `#N/A`.
    """
    return COMMENT_PATTERN.match(line) is not None


def strip_non_data(line: str) -> str:
    """Remove the text of a line that belongs to no cell.

    Args:
        line: A line below the header, without its terminator.

    Returns:
        An empty string for a comment. Otherwise, `line` without trailing spaces and end-of-file markers.
    """
    return "" if is_comment(line) else line.rstrip(" " + DOS_END_OF_FILE)


def detect_dialect(lines: list[str]) -> Dialect:
    """Detect the dialect of a table of coordinates.

    `csv.Sniffer` does not parse numbers, so it treats the decimal commas in `1,5;2,5;3,5` as delimiters.

    Args:
        lines: A sample of the table's lines, without comments.

    Returns:
        The dialect that finds three or more numbers in the most lines. A tie goes to the dialect with the highest
        fraction of numeric cells.
    """

    def score_dialect(dialect: Dialect) -> tuple[int, float]:
        numeric_fractions = []
        for cells in map(dialect.split_line, lines):
            number_count = dialect.count_numbers(cells)
            if number_count >= len(AXES):
                numeric_fractions.append(number_count / len(cells))
        return len(numeric_fractions), sum(numeric_fractions)

    return max(DIALECTS, key=score_dialect)
