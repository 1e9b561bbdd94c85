"""The report of `compare`: one self-contained HTML file with a delivery's scores, maps and ranked files."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from randla_ssl.formats import CloudSource, describe_sources
from randla_ssl.inference.palette import choose_class_palette
from randla_ssl.postprocessing.inspection import Inspection
from randla_ssl.postprocessing.point_map import PointMap
from randla_ssl.reporting.maps import FLAGGED_COLORS, UNCHECKED_COLOR, Bounds, render_class_map, render_flagged_map
from randla_ssl.reporting.rendering import create_data_url, write_page

# The overview outlines this many of the worst files.
MAX_OUTLINES = 10
UNCLASSIFIED_COLOR = np.full(3, 0.62)


def write_delivery_report(
    path: Path,
    result: Mapping[str, Any],
    inspection: Inspection,
    predicted_sources: Sequence[CloudSource],
    reference_sources: Sequence[CloudSource],
    find_class_name: Callable[[int], str],
) -> None:
    """Write the report.

    Args:
        path: The HTML file.
        result: The `ComparisonScores`, or the `ConfidenceSummary` if there are no `reference_sources`.
        inspection: The ranked files, with their maps.
        predicted_sources: The delivered files.
        reference_sources: The reference files.
        find_class_name: Returns the name of a class code, or an empty string.
    """
    overview = inspection.overview
    assert overview is not None
    codes = sorted({*result["classes"], *overview.cells["code"].unique()})
    names = {code: find_class_name(code) for code in codes}
    colors = dict(zip(codes, choose_class_palette(list(names.values())), strict=True))
    colors |= {code: UNCLASSIFIED_COLOR for code in (-1, *predicted_sources[0].unlabeled_codes) if code in colors}

    def render_maps(point_map: PointMap, outlines: Sequence[tuple[str, Bounds]] = ()) -> list[str]:
        point_map.coarsen_to_density()
        images = [render_class_map(point_map, colors), render_flagged_map(point_map, outlines)]
        return [create_data_url(image, "image/png") for image in images]

    outlines = []
    file_maps = {}
    worst_files = inspection.files[:MAX_OUTLINES] if len(inspection.files) > 1 else []
    for rank, file in enumerate(worst_files, 1):
        if file.summary["flagged"] and file.bounds:
            outlines.append((str(rank), file.bounds))
            if file.point_map is not None:
                file_maps[f"{rank}. {file.summary['file']}"] = render_maps(file.point_map)
    write_page(
        path,
        "delivery_report.html.jinja",
        title=describe_sources(predicted_sources),
        reference_name=describe_sources(reference_sources) if reference_sources else None,
        crs=predicted_sources[0].crs,
        result=result,
        names=names,
        colors=colors,
        overview_maps=render_maps(overview, outlines),
        file_maps=file_maps,
        flagged_colors=FLAGGED_COLORS,
        unchecked_color=UNCHECKED_COLOR,
    )
