"""What the server sends to the page. The client's `protocol.ts` declares the same messages."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from randla_ssl.app.editing.class_list import get_standard_color
from randla_ssl.app.editing.edits import Edit, Stroke
from randla_ssl.app.editing.state import Label, State
from randla_ssl.app.estimates import ClassEstimate
from randla_ssl.app.index.blocks import Node
from randla_ssl.app.session import Session, States
from randla_ssl.app.statistics import Summary
from randla_ssl.app.strokes import DEFAULT_RADIUS_VOXELS
from randla_ssl.formats.class_names import STANDARD_CLASS_NAMES
from randla_ssl.formats.cloud import COLORS
from randla_ssl.formats.crs import get_unit_name

# Keys are sent as unsigned 32-bit integers.
KEY_MODULUS = 2**32
EDIT_DESCRIPTIONS = {
    "teach_nearby": "teach nearby",
    "teach_everywhere": "teach everywhere",
    "set_class": "add or change a class",
    "remove_class": "remove a class",
    "lock_class": "lock or unlock a class",
    "use_file_classes": "change the use of the file's classes",
    "start_review": "start a review",
    "withdraw_answer": "go back",
    "end_review": "end a review",
}


def describe_project(session: Session, title: str) -> dict[str, Any]:
    """Describe what does not change during a session."""
    source = session.index.files[0].source
    return {
        "title": title,
        "file_count": len(session.index.files),
        "point_count": sum(file.source.count for file in session.index.files),
        "crs": source.crs,
        "meters_per_unit": source.meters_per_unit,
        "unit": get_unit_name(source.meters_per_unit[0]) or "units",
        "directory": str(session.directory.path),
        "destination": str(session.exporter.destination),
        "standard_classes": [
            {"code": code, "name": names[0], "color": get_standard_color(code)}
            for code, names in STANDARD_CLASS_NAMES.items()
        ],
    }


def describe_status(session: Session, summary: Summary) -> dict[str, Any]:
    """Describe everything that the page displays, apart from the points."""
    # The counters are read first, so that a change during this call leads to another one.
    version = session.version
    revision = session.revision
    node_count = len(session.index.nodes)
    state = session.state
    learner = session.classification.learner
    previewed_file = session.index.previewed_file
    exported_edit_id = session.exporter.exported_edit_id
    totals = summary.totals
    review = state.review
    return {
        "version": version,
        "revision": revision,
        "node_count": node_count,
        "previewed_file_id": None if previewed_file is None else previewed_file.id,
        "is_indexed": session.is_indexed,
        "activities": [{"name": name, "progress": progress} for name, progress in list(session.activities.items())],
        "error": session.job_error,
        "model": None
        if learner is None
        else {
            "is_airborne": learner.is_airborne,
            "shows_classes": learner.shows_model_classes,
            "can_predict": learner.can_predict(state),
            "radius": DEFAULT_RADIUS_VOXELS * learner.model.grid,
        },
        "classes": describe_classes(session, state, summary),
        "is_counting": summary.revision != revision,
        "unlisted_count": sum(count for code, count in totals.point_counts.items() if code not in state.classes),
        "changed_count": totals.changed_counts.total(),
        "is_learning_from_files": state.is_learning_from_files,
        "markers": _list_markers(state),
        "review": None
        if review is None
        else {
            "kind": review.kind,
            "index": len(review.answer_ids),
            "points": [question.point.xyz for question in review.questions],
        },
        "undo": _describe_last_edit(session.log.applied),
        "redo": _describe_last_edit(session.log.undone),
        "export": {
            "state": "none"
            if exported_edit_id is None
            else "current"
            if exported_edit_id == state.last_edit_id
            else "stale",
            "summary": session.exporter.summary,
        },
        "has_saved_model": session.directory.run.report_path.exists(),
    }


def describe_classes(session: Session, state: State, summary: Summary) -> list[dict[str, Any]]:
    """Describe each class, with its statistics."""
    totals = summary.totals
    label_counts = Counter(label.code for label in state.labels.values())
    stroke_counts = Counter(stroke.code for stroke in state.strokes.values())
    descriptions = []
    for code, definition in state.classes.items():
        estimate = summary.estimates.get(code, ClassEstimate(None, None))
        description = {
            "point_count": totals.point_counts[code],
            "predicted_count": totals.predicted_counts[code],
            "edited_count": totals.edited_counts[code],
            "file_count": sum(file.code_counts[code] for file in session.index.files),
            "label_count": label_counts[code],
            "stroke_count": stroke_counts[code],
            "confidence": totals.compute_mean_confidence(code),
            "is_locked": code in state.class_locks,
            # The airborne model's class 1 is listed too, but in a LAS file that code means "no class".
            "can_keep": any(
                file.code_counts[code] and (code > 1 or not file.has_las_codes) for file in session.index.files
            ),
            "is_kept": code in state.kept_codes,
            **{name: proportion and proportion._asdict() for name, proportion in estimate._asdict().items()},
        }
        descriptions.append(definition.model_dump() | description)
    return descriptions


def describe_node(node: Node) -> dict[str, Any]:
    """Describe a node's position in the octree."""
    return {
        "id": node.id,
        "parent_id": None if node.parent is None else node.parent.id,
        "file_id": node.block.file.id,
        "is_preview": node.block.is_preview,
        "count": len(node),
        "bounds": node.bounds.tolist(),
        "spacing": node.spacing,
        "point_spacing": node.block.point_spacing,
    }


def encode_points(node: Node, intensity_range: tuple[float, float]) -> bytes:
    """Encode what never changes about a node's n points.

    Args:
        node: The node.
        intensity_range: The intensities that become 0 and 255.

    Returns:
        Three arrays: (n, 3) float32 offsets from the node's minimum, (n, 4) bytes of red, green, blue and intensity,
        and (n,) uint32 class codes in the file.
    """
    points = node.read_points()
    colors = np.zeros((len(node), 4), np.uint8)
    ranges = {**dict.fromkeys(COLORS, (0, 1)), "intensity": intensity_range}
    for column, (name, (low, high)) in zip(colors.T, ranges.items(), strict=True):
        if name in (points.dtype.names or ()):
            column[:] = ((points[name] - low) * (255 / ((high - low) or 1)) + 0.5).clip(0, 255)
    offsets = (points["xyz"] - node.bounds[0]).astype("<f4")
    return offsets.tobytes() + colors.tobytes() + node.read_identities()["code"].astype("<u4").tobytes()


def encode_classes(session: Session, states: States, node: Node, known_key: int | None) -> bytes:
    """Encode a node's id and key as uint32, followed by its results, or nothing if its key is `known_key`."""
    classification = session.classification
    # The key is computed first. If a block is finished meanwhile, the page asks again.
    keys = {classification.compute_key(state, node): None for state in states}
    key = hash(tuple(keys)) % KEY_MODULUS
    if key == known_key:
        return b""
    return np.array([node.id, key], "<u4").tobytes() + classification.compare_node(*states, node).tobytes()


def _list_markers(state: State) -> list[dict[str, Any]]:
    """Return one marker for each stroke that still has a label."""
    first_labels: dict[int, Label] = {}
    for label in state.labels.values():
        first_labels.setdefault(label.edit_id, label)
    return [
        {
            "edit_id": edit_id,
            "code": label.code,
            "xyz": label.point.xyz,
            "is_global": state.strokes[edit_id].action == "teach_everywhere",
        }
        for edit_id, label in first_labels.items()
    ]


def _describe_last_edit(entries: Sequence[tuple[int, Edit]]) -> str | None:
    for _, edit in entries[-1:]:
        kind = edit.action if isinstance(edit, Stroke) else edit.type
        return EDIT_DESCRIPTIONS.get(kind, kind)
    return None
