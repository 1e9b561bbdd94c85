"""Turn a shape that the user drew into a stroke, which names the points that it changes."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pydantic

from randla_ssl.app.classification import Flag, has_flags
from randla_ssl.app.editing.edits import Action, Effect, Layer, Stroke
from randla_ssl.app.editing.point_sets import PointReference, PointSet, Record
from randla_ssl.app.editing.state import State
from randla_ssl.app.index.blocks import Node
from randla_ssl.app.selection import MarkerShape, NodePoints, PointShape, Shape, Visibility, compute_editable_mask
from randla_ssl.app.session import Session
from randla_ssl.errors import InputError

CLASS_ACTIONS = ("teach_nearby", "teach_everywhere", "fix")
# A teaching stroke gives one label for this many of its points, and at most this many labels.
POINTS_PER_LABEL = 10
MAX_LABEL_COUNT = 12
# A correction spreads over this many voxels of the model, unless the user sets another radius.
DEFAULT_RADIUS_VOXELS = 15


class StrokeRequest(Record, frozen=True):
    """What the user did.

    Attributes:
        action: What to do with the points.
        shape: The shape that selects them.
        code: The selected class, which only `CLASS_ACTIONS` use.
        visibility: What the user saw. No other point is selected.
        radius: How far `teach_nearby` may spread, in meters.
    """

    action: Action
    shape: Shape
    code: int | None = None
    visibility: Visibility = Visibility()
    radius: pydantic.PositiveFloat | None = None


class StrokeBuilder:
    """Resolves one request in the session's current state. It blocks while it needs the model's classes."""

    def __init__(self, session: Session, request: StrokeRequest):
        self._session = session
        self._request = request
        self._learner = session.wait_for_learner()
        self._state = session.state
        self._code = request.code if request.action in CLASS_ACTIONS else None

    def build_stroke(self) -> Stroke:
        """Select the points, and compute the stroke's effects.

        Returns:
            The stroke.

        Raises:
            InputError: The class is missing or locked, or the shape holds no point that the action can change.
        """
        request = self._request
        state = self._state
        if request.action in CLASS_ACTIONS and self._code not in state.classes:
            raise InputError("Select a class first.")
        if self._code in state.class_locks:
            raise InputError(f"The class {state.classes[self._code].name!r} is locked, so it can gain no points.")
        replaced_id = request.shape.edit_id if isinstance(request.shape, MarkerShape) else None
        if replaced_id is not None:
            if replaced_id not in state.strokes or request.action in ("lock", "unlock"):
                raise InputError("That marker no longer exists.")
            if request.action == "erase":
                return Stroke(action="erase", replaced_id=replaced_id)
            # The new stroke corrects what there would be without the one that it replaces.
            strokes = {edit_id: stroke for edit_id, stroke in state.strokes.items() if edit_id != replaced_id}
            self._state = dataclasses.replace(state, strokes=strokes)

        parts = [part for part in map(self._filter_points, self._find_points()) if len(part.offsets)]
        if not parts:
            kind = "locked" if request.action == "unlock" else "visible and unlocked"
            raise InputError(f"Nothing changed, because no {kind} point was selected.")
        if request.action == "lock":
            return Stroke(action="lock", layers=tuple(self._create_lock_layers(parts)))
        if request.action == "unlock":
            return Stroke(action="unlock", layers=(_create_layer("unlock", None, parts),))
        layers = [_create_layer("erase" if request.action == "erase" else "assign", self._code, parts)]
        samples = [] if request.action in ("fix", "erase") else _sample_points(parts)
        labels = [point for part in samples for point in PointReference.list_from_node(*part)]
        if replaced_id is not None and labels:
            labels = list(state.strokes[replaced_id].labels)
        if request.action == "teach_nearby" and (spread_parts := self._spread_correction(samples)):
            layers.insert(0, _create_layer("spread", self._code, spread_parts))
        return Stroke(
            action=request.action,
            code=self._code,
            layers=tuple(layers),
            labels=tuple(point for point in labels if point in layers[-1].points),
            removed_labels=tuple(_find_labels(self._state, layers[-1].points)),
            replaced_id=replaced_id,
        )

    def _classify_node(self, node: Node) -> np.ndarray:
        return self._session.classification.classify_node(self._state, node)

    def _find_points(self) -> Iterable[NodePoints]:
        shape = self._request.shape
        index = self._session.index
        if isinstance(shape, MarkerShape):
            points = self._session.state.strokes[shape.edit_id].layers[-1].points
            return [
                NodePoints(node, points.find_members(node.block.file.id, node.read_identities()["point_index"]))
                for node in index.find_nodes(np.array(points.bounds))
            ]
        if not isinstance(shape, PointShape):
            return shape.find_points(index)
        node = index.nodes[shape.node_id] if shape.node_id < len(index.nodes) else None
        if node is None or node.block.is_preview or shape.offset >= len(node):
            raise InputError("That point was part of the preview. Click it again.")
        clicked_points = [NodePoints(node, np.array([shape.offset]))]
        if shape.type == "point":
            return clicked_points
        self._session.wait_for_nodes(self._state, [node])
        regions = self._learner.outputs[node.block].read_points(range(len(node.block)))["region"]
        region_mask = regions == regions[node.rows[shape.offset]]
        if regions[node.rows[shape.offset]] < 0:
            return clicked_points
        return [
            NodePoints(other, np.flatnonzero(region_mask[other.rows.start : other.rows.stop]))
            for other in node.block.nodes
        ]

    def _filter_points(self, part: NodePoints) -> NodePoints:
        """Keep the visible points that the action applies to."""
        node, offsets = part
        if not len(offsets):
            return part
        request = self._request
        if request.visibility.hides_classes or self._state.class_locks or request.action == "lock":
            self._session.wait_for_nodes(self._state, [node])
        xyz = node.read_points()["xyz"][offsets]
        results = self._classify_node(node)[offsets]
        listed_codes = list(self._state.classes)
        # A marker stands for its whole stroke, of which a part may be hidden.
        visibility = Visibility() if isinstance(request.shape, MarkerShape) else request.visibility
        if request.action == "unlock":
            mask = visibility.compute_mask(xyz, results["code"], listed_codes) & has_flags(results, Flag.LOCKED)
        elif request.action == "lock":
            mask = visibility.compute_mask(xyz, results["code"], listed_codes)
        else:
            mask = compute_editable_mask(xyz, results, visibility, listed_codes)
        return NodePoints(node, offsets[mask])

    def _create_lock_layers(self, parts: Sequence[NodePoints]) -> Iterator[Layer]:
        codes = [self._classify_node(node)["code"][offsets] for node, offsets in parts]
        for code in np.unique(np.concatenate([np.unique(part_codes) for part_codes in codes])).tolist():
            pairs = zip(parts, codes, strict=True)
            yield _create_layer(
                "lock", code, [NodePoints(node, offsets[values == code]) for (node, offsets), values in pairs]
            )

    def _spread_correction(self, samples: Sequence[NodePoints]) -> list[NodePoints]:
        # The learner has already loaded this package, and with it TensorFlow.
        from randla_ssl.app.learning.spreading import Correction, list_context_nodes

        assert self._code is not None
        radius = self._request.radius or DEFAULT_RADIUS_VOXELS * self._learner.model.grid
        nodes = list_context_nodes(self._session.index, samples, radius)
        self._session.wait_for_nodes(self._state, nodes)
        is_editable = functools.partial(
            compute_editable_mask, visibility=self._request.visibility, listed_codes=list(self._state.classes)
        )
        with self._session.mark_interactive():
            correction = Correction(self._learner, nodes, samples, self._code, radius, self._classify_node, is_editable)
            return correction.find_corrected_points()


def _create_layer(effect: Effect, code: int | None, parts: Iterable[NodePoints]) -> Layer:
    points = PointSet.create(
        (node.block.file.id, node.read_identities()["point_index"][offsets], node.read_points()["xyz"][offsets])
        for node, offsets in parts
        if len(offsets)
    )
    return Layer(effect=effect, code=code, points=points)


def _sample_points(parts: Sequence[NodePoints]) -> list[NodePoints]:
    """Draw the labels of a stroke uniformly from its points."""
    starts = np.cumulative_sum([len(part.offsets) for part in parts], include_initial=True)
    count = min(1 + (starts[-1] - 1) // POINTS_PER_LABEL, MAX_LABEL_COUNT)
    ranks = np.sort(np.random.default_rng(0).choice(starts[-1], count, replace=False))
    part_indices = np.searchsorted(starts, ranks, side="right") - 1
    return [
        NodePoints(parts[index].node, parts[index].offsets[ranks[part_indices == index] - starts[index]])
        for index in np.unique(part_indices)
    ]


def _find_labels(state: State, points: PointSet) -> list[PointReference]:
    """Return the labels of `state` that are among `points`."""
    labels = [label.point for label in state.labels.values()]
    xyz = np.array([point.xyz for point in labels]).reshape(-1, 3)
    low, high = points.bounds
    return [
        labels[index] for index in np.flatnonzero(((xyz >= low) & (xyz <= high)).all(axis=1)) if labels[index] in points
    ]
