"""Import a clicks file, and the class list and the run that release 0.1.0 kept beside it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from randla_ssl.app.editing.class_list import get_default_name
from randla_ssl.app.editing.edits import Stroke
from randla_ssl.app.editing.point_sets import PointReference
from randla_ssl.app.index.blocks import NO_CLASS
from randla_ssl.app.index.point_index import PointIndex
from randla_ssl.app.labeling_directory import LabelingDirectory
from randla_ssl.errors import InputError
from randla_ssl.formats import Clicks, read_clicks
from randla_ssl.formats.class_names import get_class_key, is_class_code
from randla_ssl.labels.click_codes import assign_click_codes, assign_label_codes
from randla_ssl.labels.clicks import validate_distances, validate_labels
from randla_ssl.labels.nearest_points import NearestPoints, find_nearest_points
from randla_ssl.runs.directory import RunDirectory

# Covers the rounding of the distance from a click to its point, in meters.
DISTANCE_TOLERANCE = 1e-6


class ImportedWork(NamedTuple):
    """The name of each imported class by code, in display order, and a stroke for each click."""

    class_names: dict[int, str]
    strokes: list[Stroke]


def import_work(
    directory: LabelingDirectory, index: PointIndex, run: RunDirectory | None, file_codes: set[int]
) -> ImportedWork:
    """Read the directory's clicks and classes, if it has any. The files are not changed.

    Args:
        directory: The labeling directory.
        index: The complete index.
        run: The base run, if it is not a built-in model. Its classes keep their codes.
        file_codes: The classes in the files.

    Returns:
        The classes and the clicks. Synonyms are merged into the first of them.

    Raises:
        InputError: A file is invalid, or a click is far from every point.
    """
    table_name = str(directory.clicks_path)
    sources = [file.source for file in index.files]
    listed_labels = _read_class_list(directory.classes_path)
    clicks = read_clicks(directory.clicks_path) if directory.clicks_path.exists() else Clicks(np.empty((0, 3)), [], [])
    validate_labels(table_name, clicks.labels, clicks.line_numbers)
    known_names: dict[int, str] = {}
    nearest = None
    if len(clicks):
        nearest = find_nearest_points(clicks.xyz, sources)
        validate_distances(table_name, clicks, sources, nearest)
        _, known_names = assign_click_codes(table_name, clicks.labels, sources, nearest, ())
    reserved_codes = set(file_codes)
    if run is not None:
        manifest = run.read_classifier_manifest()
        known_names = manifest.class_names
        reserved_codes.update(manifest.classes)

    labels = [*listed_labels, *clicks.labels]
    codes, _ = assign_label_codes(table_name, labels, sources, known_names, reserved_codes)
    # A name that has since become a standard one, such as `wire`, keeps the code that the run gave it.
    known_codes = {get_class_key(name): code for code, name in known_names.items()}
    codes |= {
        label: known_codes[key]
        for label in codes
        if (key := get_class_key(label)) in known_codes and not is_class_code(label)
    }
    class_names: dict[int, str] = {}
    for label in labels:
        if codes[label] >= NO_CLASS:
            raise InputError(f"{table_name}: has the class {label}, but the page takes codes up to {NO_CLASS - 1}")
        name = get_default_name(codes[label], is_asprs=True) if is_class_code(label) else label
        class_names.setdefault(codes[label], name)
    if nearest is None:
        return ImportedWork(class_names, [])
    return ImportedWork(
        class_names, _create_strokes(index, clicks, [codes[label] for label in clicks.labels], nearest, run)
    )


def _read_class_list(path: Path) -> list[str]:
    try:
        labels = json.loads(path.read_bytes()) if path.exists() else []
    except ValueError, RecursionError:
        labels = None
    if not isinstance(labels, list) or not all(isinstance(label, str) for label in labels):
        raise InputError(f"{path}: is not a JSON list of class names; correct or delete it")
    validate_labels(str(path), labels, range(1, len(labels) + 1))
    return labels


def _create_strokes(
    index: PointIndex, clicks: Clicks, codes: Sequence[int], nearest: NearestPoints, run: RunDirectory | None
) -> list[Stroke]:
    learned_clicks = set()
    for source_index, file in enumerate(index.files if run is not None else ()):
        assert run is not None
        annotations = run.read_annotations(file.source.compute_digest())
        pairs = zip(annotations.point_indices.tolist(), annotations.class_codes.tolist(), strict=True)
        learned_clicks |= {(source_index, point_index, code) for point_index, code in pairs}
    strokes = []
    for click_index, code in enumerate(codes):
        source_index = int(nearest.source_indices[click_index])
        point_index = int(nearest.point_indices[click_index])
        file = index.files[source_index]
        xyz = clicks.xyz[click_index] * file.source.meters_per_unit
        location = index.locate_point(file.id, point_index, xyz, nearest.distances[click_index] + DISTANCE_TOLERANCE)
        if location is None:
            continue  # The click is on a missed ray.
        (point,) = PointReference.list_from_node(location[0], np.array([location[1]]))
        strokes.append(Stroke.from_label(point, code, is_learned=(source_index, point_index, code) in learned_clicks))
    return strokes
