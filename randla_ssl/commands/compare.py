"""The `compare` command: check a delivery against a reference, or by its confidence."""

import os
from collections.abc import Sequence
from pathlib import Path

from randla_ssl.errors import InputError
from randla_ssl.formats import ReadOptions
from randla_ssl.formats.labeled_chunks import open_labeled_clouds
from randla_ssl.formats.registry import TEXT_SUFFIXES
from randla_ssl.formats.writing import validate_overwrite
from randla_ssl.inference.palette import get_class_name
from randla_ssl.postprocessing.comparison import ComparisonScores, compare_files
from randla_ssl.postprocessing.confidence import ConfidenceSummary, summarize_confidence
from randla_ssl.postprocessing.file_matching import match_files
from randla_ssl.postprocessing.inspection import Inspection


def compare(
    predicted: object,
    reference: object = None,
    *,
    classes: Sequence[int] | None = None,
    report: str | os.PathLike | None = None,
    overwrite: bool = False,
    label_field: str | None = None,
    units: str | None = None,
    columns: Sequence[str] | None = None,
) -> ComparisonScores | ConfidenceSummary:
    """Score classified clouds against a reference, or summarize their confidence, in bounded memory.

    Args:
        predicted: The delivery: a file, a directory or a cloud in memory, or a list of them.
        reference: The same points with their true classes, in any order and with any scale and offset. Several files
            are paired by name. Without it, the `confidence` field of `predicted` is summarized.
        classes: The class codes to score. By default, all that the reference holds, except LAS's 0, 1 and noise.
        report: Where to write an HTML report, which maps the errors or the low confidence.
        overwrite: Whether `report` may replace an existing file.
        label_field: Name of the field that holds the class codes, if it is not a standard one.
        units: Length unit of files that declare none.
        columns: Names of the columns of tables or arrays that have no header.

    Returns:
        The scores, or the summary of the confidence if there is no `reference`.

    Raises:
        InputError: The files or their points do not correspond, the reference has no classes, or there is neither a
            reference nor a confidence field.
    """
    if classes is not None:
        classes = [int(code) for code in classes]
        if min(classes, default=0) < 0:
            raise InputError(f"--classes: a class code cannot be negative. Received: classes={classes}")
    if report is not None:
        if Path(report).suffix.lower() not in (".html", ".htm"):
            raise InputError(f"{report}: the name of a report must end in .html")
        validate_overwrite(Path(report), overwrite)
    read_options = ReadOptions(label_field, units, columns)
    predicted_sources = open_labeled_clouds(predicted, read_options)
    reference_sources = [] if reference is None else open_labeled_clouds(reference, read_options)
    sources = [*reference_sources, *predicted_sources]
    label_names = {}
    if any(source.path and source.path.suffix.lower() in TEXT_SUFFIXES for source in sources):
        # The text reader imports Polars, which the other formats do not need.
        from randla_ssl.formats.text.reader import merge_class_names

        label_names = merge_class_names(sources)

    inspection = Inspection(has_maps=report is not None)
    result: ComparisonScores | ConfidenceSummary
    if reference is None:
        result = summarize_confidence(predicted_sources, classes, inspection)
    else:
        is_directory = isinstance(predicted, str | os.PathLike) and Path(predicted).is_dir()
        is_single_file = len(predicted_sources) == 1 and not is_directory
        pairs = match_files(predicted_sources, reference_sources, is_single_file=is_single_file)
        result = compare_files(pairs, classes, inspection)

    def find_class_name(code: int) -> str:
        return label_names.get(code) or get_class_name(code, sources[0]) or get_class_name(code, sources[-1])

    result["names"] = {code: name for code in result["classes"] if (name := find_class_name(code))}
    if report is not None:
        # Only a report needs matplotlib, which is slow to import.
        from randla_ssl.reporting.delivery_report import write_delivery_report

        write_delivery_report(Path(report), result, inspection, predicted_sources, reference_sources, find_class_name)
    return result
