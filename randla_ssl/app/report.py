"""The report of a labeling session: one self-contained HTML file with its classes, estimates and maps."""

import numpy as np
from matplotlib.colors import to_rgb

from randla_ssl.app.classification import Flag, has_flags
from randla_ssl.app.session import Session
from randla_ssl.app.statistics import Summary
from randla_ssl.app.web.messages import describe_classes
from randla_ssl.postprocessing.point_map import MAX_MAP_SIZE, PointMap
from randla_ssl.reporting.delivery_report import UNCLASSIFIED_COLOR
from randla_ssl.reporting.maps import render_class_map, render_flagged_map
from randla_ssl.reporting.rendering import create_data_url, write_page

# The map of uncertainty shows the points whose class has a lower probability.
LOW_CONFIDENCE = 0.6


def write_report(session: Session, summary: Summary, title: str) -> None:
    """Write the report into the labeling directory.

    Args:
        session: The session, whose learner is loaded.
        summary: Its current statistics.
        title: The name of the file or the directory.
    """
    state = session.state
    blocks = session.index.blocks
    extent = np.ptp(np.concatenate([block.bounds for block in blocks]), axis=0)[:2].max()
    point_map = PointMap()
    for node in session.index.find_nodes():
        # The levels of detail that are much finer than a cell of the map add nothing to it.
        if node.parent is None or node.parent.spacing > extent / MAX_MAP_SIZE / 2:
            results = session.classification.classify_node(state, node)
            xyz = node.read_points()["xyz"] / node.block.file.source.meters_per_unit
            predicted_mask = has_flags(results, Flag.PREDICTED)
            uncertain_mask = predicted_mask & (results["confidence"] < 255 * LOW_CONFIDENCE)
            point_map.add_points(xyz, results["code"], predicted_mask, uncertain_mask)
    point_map.coarsen_to_density()
    colors = dict.fromkeys(summary.totals.point_counts, UNCLASSIFIED_COLOR)
    colors |= {code: np.array(to_rgb(definition.color)) for code, definition in state.classes.items()}
    images = {
        "The class of the highest points": render_class_map(point_map, colors),
        f"Predicted points under {LOW_CONFIDENCE:.0%} confidence (red is most; blue has none predicted)": (
            render_flagged_map(point_map)
        ),
    }
    write_page(
        session.directory.report_path,
        "labeling_report.html.jinja",
        title=title,
        point_count=summary.totals.point_counts.total(),
        file_count=len(session.index.files),
        edit_count=len(session.log.applied),
        checked_count=len(state.checks),
        classified_percentage=100 * len(session.wait_for_learner().outputs) / len(blocks),
        rows=describe_classes(session, state, summary),
        colors=colors,
        images={caption: create_data_url(image, "image/png") for caption, image in images.items()},
    )
