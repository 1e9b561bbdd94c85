"""The state that a sequence of edits adds up to."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from randla_ssl.app.editing import edits
from randla_ssl.app.editing.edits import ClassDefinition, Edit, Layer, Question, ReviewKind, Setup, Stroke
from randla_ssl.app.editing.point_sets import PointReference
from randla_ssl.app.index.blocks import Node, compute_overlap_mask


class Label(NamedTuple):
    """A point that the stroke of the edit `edit_id` teaches as the class `code`."""

    point: PointReference
    code: int
    edit_id: int


class Review(NamedTuple):
    """A series of questions, and the id of the edit that answered or skipped each one so far."""

    kind: ReviewKind
    questions: Sequence[Question]
    answer_ids: tuple[int, ...] = ()


class ClassLock(NamedTuple):
    """The edit that locked a class, and the state whose points of that class it preserves."""

    edit_id: int
    state: State


@dataclasses.dataclass(eq=False)
class State:
    """The result of some edits. Only `replay_edits` modifies it, so threads can share it afterwards.

    Attributes:
        classes: The classes by code, in display order.
        kept_codes: The classes in the files that the prediction does not replace.
        is_learning_from_files: Whether the classifier learns from those classes.
        strokes: The strokes by edit id, oldest first.
        class_locks: The lock of each locked class, by code.
        checks: The question and the true class of each checked point, by edit id.
        review: The review in progress, if there is one.
        last_edit_id: The id of the last edit that can affect an export, or 0.
    """

    classes: dict[int, ClassDefinition] = dataclasses.field(default_factory=dict)
    kept_codes: frozenset[int] = frozenset()
    is_learning_from_files: bool = False
    strokes: dict[int, Stroke] = dataclasses.field(default_factory=dict)
    class_locks: dict[int, ClassLock] = dataclasses.field(default_factory=dict)
    checks: dict[int, tuple[Question, int]] = dataclasses.field(default_factory=dict)
    review: Review | None = None
    last_edit_id: int = 0

    @functools.cached_property
    def labels(self) -> Mapping[tuple[int, int], Label]:
        """The labels of all teaching strokes that no later stroke supersedes, by file id and point index."""
        labels: dict[tuple[int, int], Label] = {}
        for edit_id, stroke in self.strokes.items():
            for point in stroke.removed_labels:
                labels.pop((point.file_id, point.point_index), None)
            for point in stroke.labels:
                assert stroke.code is not None
                labels[point.file_id, point.point_index] = Label(point, stroke.code, edit_id)
        return labels

    @functools.cached_property
    def global_labels(self) -> tuple[Label, ...]:
        """The labels that teach everywhere. There are none while the base run has been trained on all of them."""
        labels = [label for label in self.labels.values() if self.strokes[label.edit_id].action == "teach_everywhere"]
        return () if all(self.strokes[label.edit_id].is_learned for label in labels) else tuple(labels)

    @functools.cached_property
    def learning_key(self) -> int:
        """A hash of everything that the classifier depends on."""
        learned_codes = self.kept_codes if self.is_learning_from_files else frozenset()
        if not self.global_labels and not learned_codes:
            return hash(tuple(self.classes))
        names = tuple((code, definition.name) for code, definition in self.classes.items())
        return hash((names, self.global_labels, learned_codes))

    def find_layers(self, node: Node) -> list[tuple[int, Layer]]:
        """Return the layers that may hold points of `node`, in order, each with the id of its edit."""
        layers, boxes = self._layer_table
        candidates = (layers[index] for index in np.flatnonzero(compute_overlap_mask(boxes, node.bounds)))
        return [(edit_id, layer) for edit_id, layer in candidates if node.block.file.id in layer.points.indices]

    @functools.cached_property
    def _layer_table(self) -> tuple[list[tuple[int, Layer]], np.ndarray]:
        layers = [(edit_id, layer) for edit_id, stroke in self.strokes.items() for layer in stroke.layers]
        return layers, np.array([layer.points.bounds for _, layer in layers]).reshape(-1, 2, 3)


def replay_edits(setup: Setup | None, applied_edits: Sequence[tuple[int, Edit]]) -> State:
    """Apply edits, each with its id, to `setup`. Without a setup, the state is empty."""
    state = State()
    if setup is not None:
        state.classes = {definition.code: definition for definition in setup.classes}
        state.kept_codes = setup.kept_codes
    for edit_id, edit in applied_edits:
        _apply_edit(state, edit_id, edit)
        is_checking = state.review is not None and state.review.kind == "check"
        is_answer = isinstance(edit, edits.Answer | edits.WithdrawAnswer)
        if not isinstance(edit, edits.StartReview | edits.EndReview) and not (is_checking and is_answer):
            state.last_edit_id = edit_id
    return state


def _apply_edit(state: State, edit_id: int, edit: Edit) -> None:
    review = state.review
    match edit:
        case Stroke():
            if edit.replaced_id is not None:
                del state.strokes[edit.replaced_id]
            state.strokes[edit_id] = edit
        case edits.SetClass():
            state.classes[edit.definition.code] = edit.definition
        case edits.RemoveClass():
            _remove_class(state, edit.code)
        case edits.LockClass(is_locked=True):
            dictionaries = {name: dict(value) for name, value in vars(state).items() if isinstance(value, dict)}
            state.class_locks[edit.code] = ClassLock(edit_id, dataclasses.replace(state, **dictionaries))  # type: ignore[arg-type]
        case edits.LockClass():
            del state.class_locks[edit.code]
        case edits.UseFileClasses():
            state.kept_codes = edit.kept_codes
            state.is_learning_from_files = edit.is_learning
        case edits.StartReview():
            state.review = Review(edit.kind, edit.questions)
        case edits.Answer():
            assert review is not None
            if edit.stroke is not None:
                state.strokes[edit_id] = edit.stroke
            elif edit.code is not None:
                state.checks[edit_id] = (review.questions[len(review.answer_ids)], edit.code)
            state.review = review._replace(answer_ids=(*review.answer_ids, edit_id))
        case edits.WithdrawAnswer():
            assert review is not None
            state.strokes.pop(review.answer_ids[-1], None)
            state.checks.pop(review.answer_ids[-1], None)
            state.review = review._replace(answer_ids=review.answer_ids[:-1])
        case edits.EndReview():
            state.review = None


def _remove_class(state: State, code: int) -> None:
    del state.classes[code]
    state.kept_codes -= {code}
    state.checks = {edit_id: check for edit_id, check in state.checks.items() if check[1] != code}
    for edit_id, stroke in list(state.strokes.items()):
        if stroke.code == code:
            del state.strokes[edit_id]
        elif stroke.action == "lock":
            layers = tuple(layer for layer in stroke.layers if layer.code != code)
            state.strokes[edit_id] = stroke.model_copy(update={"layers": layers})
