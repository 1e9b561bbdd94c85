"""Convert a table of clicks to annotations, by snapping each click to the nearest point."""

import logging
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats import Clicks, CloudSource, describe_sources, read_clicks
from randla_ssl.formats.class_names import format_class_names, get_class_key
from randla_ssl.labels.annotations import Annotations, Origin
from randla_ssl.labels.click_codes import assign_click_codes
from randla_ssl.labels.nearest_points import NearestPoints, find_nearest_points
from randla_ssl.labels.reading import MAX_CLASSES
from randla_ssl.preprocessing.statistics import get_statistics

logger = logging.getLogger(__name__)

# The path of a clicks file, or an (n, 4) array of x, y, z and class code.
type ClickTable = str | os.PathLike | np.ndarray

# The maximum distance from a click to its point is this many point spacings, and at least `MIN_SNAP_RADIUS_METERS`.
SNAP_RADIUS_SPACINGS = 10
MIN_SNAP_RADIUS_METERS = 1e-3
NUMBER_PATTERN = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+")


class SnappedClicks(NamedTuple):
    """The result of `snap_clicks`.

    Attributes:
        annotations: The clicked points of each source.
        class_names: The names of the classes that the clicks name, by code.
    """

    annotations: list[Annotations]
    class_names: dict[int, str]


def snap_clicks(
    table: ClickTable,
    sources: Sequence[CloudSource],
    class_filter: Sequence[int] | None,
    reserved_codes: Sequence[int] = (),
) -> SnappedClicks:
    """Label the point nearest to each click.

    A click on a withheld or noise point is skipped with a warning.

    Args:
        table: The clicks, in the coordinates of the sources.
        sources: The clicked files.
        class_filter: The class codes whose clicks are used. By default, all clicks are used.
        reserved_codes: Codes that no custom name may get, in addition to those that the sources use for other classes.

    Returns:
        The annotations of each source, and the class names.

    Raises:
        InputError: A click is invalid or too far from every point, two clicks give one point different classes, or
            fewer than two classes remain.
    """
    if isinstance(table, str | os.PathLike):
        table_name = os.fspath(table)
        clicks = read_clicks(table)
    else:
        table_name = "the clicks"
        clicks = _convert_array_to_clicks(table)
    validate_labels(table_name, clicks.labels, clicks.line_numbers)
    nearest = find_nearest_points(clicks.xyz, sources)
    class_codes, class_names = assign_click_codes(table_name, clicks.labels, sources, nearest, reserved_codes)
    validate_distances(table_name, clicks, sources, nearest)

    for click_index in np.flatnonzero(~nearest.usable_mask).tolist():
        line_number = clicks.line_numbers[click_index]
        logger.warning("%s: skipped line %d, whose point is withheld or marked as noise.", table_name, line_number)
    selected_mask = nearest.usable_mask & np.isin(class_codes, class_filter or class_codes)
    click_indices = _deduplicate_clicks(table_name, clicks, class_codes, nearest, selected_mask)
    _validate_class_count(table_name, clicks, class_codes, click_indices)
    if class_names:
        logger.info("Class codes: %s.", format_class_names(class_names))

    annotations = []
    for source_index in range(len(sources)):
        indices = click_indices[nearest.source_indices[click_indices] == source_index]
        annotations.append(Annotations.create(nearest.point_indices[indices], class_codes[indices], Origin.CLICK))
    return SnappedClicks(annotations, class_names)


def validate_labels(table_name: str, labels: Sequence[str], line_numbers: Sequence[int]) -> None:
    """Check that each label is a class name or a valid class code.

    Args:
        table_name: The name of the table, for error messages.
        labels: The labels, as typed.
        line_numbers: The line number of each label.

    Raises:
        InputError: A label is a negative or fractional number, or there are more than `MAX_CLASSES` classes.
    """
    class_keys = {label: get_class_key(label) for label in set(labels)}
    for label, line_number in zip(labels, line_numbers, strict=True):
        class_key = class_keys[label]
        if isinstance(class_key, str) and NUMBER_PATTERN.fullmatch(class_key):
            raise InputError(
                f"{table_name}: line {line_number} has the label {label}; a class code is a non-negative integer"
            )
    class_count = len(set(class_keys.values()))
    if class_count > MAX_CLASSES:
        raise InputError(f"{table_name}: has {class_count:,} classes, and the limit is {MAX_CLASSES}")


def _convert_array_to_clicks(table: np.ndarray) -> Clicks:
    """Convert (n, 4) rows of x, y, z and class code. The 1-based row numbers serve as line numbers."""
    rows = np.asarray(table, np.float64)
    if rows.shape[1:] != (4,) or not len(rows) or not np.isfinite(rows).all():
        raise InputError(f"the clicks need finite rows of x, y, z and class code, and have shape {rows.shape}")
    labels = [f"{code:.12g}" for code in rows[:, 3]]
    return Clicks(rows[:, :3], labels, list(range(1, len(rows) + 1)))


def validate_distances(table_name: str, clicks: Clicks, sources: Sequence[CloudSource], nearest: NearestPoints) -> None:
    """Reject clicks that are outside the snap radius of their nearest point."""
    source_radii = np.array([SNAP_RADIUS_SPACINGS * get_statistics(source).spacing for source in sources])
    click_radii = np.maximum(source_radii[nearest.source_indices], MIN_SNAP_RADIUS_METERS)
    distant_indices = np.flatnonzero(nearest.distances > click_radii)
    if not len(distant_indices):
        return
    first_index = distant_indices[0]
    message = (
        f"{table_name}: line {clicks.line_numbers[first_index]} is {nearest.distances[first_index]:,.2f} m "
        f"from the nearest point of {describe_sources(sources)}"
    )
    if len(distant_indices) > 1:
        message += f", and {len(distant_indices) - 1} more are too far"
    if 2 * len(distant_indices) > len(clicks):
        message += "; are the clicks in the scan's coordinates and units?"
    raise InputError(message)


def _deduplicate_clicks(
    table_name: str, clicks: Clicks, class_codes: np.ndarray, nearest: NearestPoints, selected_mask: np.ndarray
) -> np.ndarray:
    """Return the index of the first selected click on each point, sorted by source index and point index."""
    first_click_by_point: dict[tuple[int, int], int] = {}
    for click_index in np.flatnonzero(selected_mask).tolist():
        point_key = (nearest.source_indices[click_index], nearest.point_indices[click_index])
        first_index = first_click_by_point.setdefault(point_key, click_index)
        if class_codes[first_index] != class_codes[click_index]:
            raise InputError(
                f"{table_name}: lines {clicks.line_numbers[first_index]} and {clicks.line_numbers[click_index]} give "
                f"the same point different classes ({clicks.labels[first_index]!r} and {clicks.labels[click_index]!r})"
            )
    return np.array([first_click_by_point[point_key] for point_key in sorted(first_click_by_point)], int)


def _validate_class_count(table_name: str, clicks: Clicks, class_codes: np.ndarray, click_indices: np.ndarray) -> None:
    """Reject the clicks at `click_indices` if they have fewer than two classes."""
    if len(set(class_codes[click_indices])) >= 2:
        return
    if len(click_indices):
        cause = f"every click, from line {clicks.line_numbers[click_indices.min()]} on, has the same class"
    else:
        cause = "no click is on a usable point and has one of the selected classes"
    raise InputError(f"{table_name}: {cause}; click two classes or more")
