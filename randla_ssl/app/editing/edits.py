"""The edits, as the log stores them. docs/labeling.md describes the format, and `edit_log` has its version."""

from typing import Annotated, Literal, Self

import pydantic

from randla_ssl.app.editing.point_sets import PointReference, PointSet, Record

type Action = Literal["teach_nearby", "teach_everywhere", "fix", "erase", "lock", "unlock"]
type Effect = Literal["assign", "spread", "erase", "lock", "unlock"]
type ReviewKind = Literal["suggestions", "check"]


class ClassDefinition(Record, frozen=True):
    """One of the user's classes.

    Attributes:
        code: The code that the export gives its points. It never changes.
        name: Its name.
        color: Its color, as `#rrggbb`.
        key: The key that selects it, or an empty string.
    """

    code: int
    name: str
    color: str
    key: str


class Setup(Record, frozen=True):
    """What the first edit applies to. It is chosen when a labeling directory is first opened.

    Attributes:
        model: The name of a built-in model, or None for the run in the directory's `base-run`.
        shows_model_classes: Whether the model's class codes are the user's, so that it predicts without any label.
        classes: The initial classes.
        kept_codes: The classes in the files that the prediction initially does not replace.
    """

    model: str | None
    shows_model_classes: bool
    classes: tuple[ClassDefinition, ...]
    kept_codes: frozenset[int]


class Layer(Record, frozen=True):
    """What a stroke does to some points.

    Attributes:
        effect: `assign` gives the points the class `code`, and so does `spread` for the points that a correction was
            extended to. `erase` reverts both. `lock` holds the points at `code` until `unlock`.
        code: The class code, or None for `erase` and `unlock`.
        points: The points.
    """

    effect: Effect
    code: int | None
    points: PointSet


class Stroke(Record, frozen=True):
    """One use of a tool. It names its points, so it does not depend on the view or the model that it was made with.

    Attributes:
        action: What the user chose to do.
        code: The class that was selected, if `action` uses one.
        layers: Its effects, in order.
        labels: A sample of its points for a classifier to learn from, if it teaches. The first one has its marker.
        removed_labels: The labels of earlier strokes among its points, which it supersedes.
        replaced_id: The id of the edit whose stroke it deletes, if it was made on a marker.
        is_learned: Whether the base run was trained on its labels.
    """

    type: Literal["stroke"] = "stroke"
    action: Action
    code: int | None = None
    layers: tuple[Layer, ...] = ()
    labels: tuple[PointReference, ...] = ()
    removed_labels: tuple[PointReference, ...] = ()
    replaced_id: int | None = None
    is_learned: bool = False

    @classmethod
    def from_label(cls, point: PointReference, code: int, *, is_learned: bool = False) -> Self:
        """Create the stroke that teaches everywhere that `point` has the class `code`."""
        layer = Layer(effect="assign", code=code, points=PointSet.from_point(point))
        return cls(action="teach_everywhere", code=code, layers=(layer,), labels=(point,), is_learned=is_learned)


class SetClass(Record, frozen=True):
    """Add a class, or replace the one with the same code."""

    type: Literal["set_class"] = "set_class"
    definition: ClassDefinition


class RemoveClass(Record, frozen=True):
    """Remove a class, with its strokes and its checked points."""

    type: Literal["remove_class"] = "remove_class"
    code: int


class LockClass(Record, frozen=True):
    """Stop a class from losing and gaining points, or allow it again."""

    type: Literal["lock_class"] = "lock_class"
    code: int
    is_locked: bool


class UseFileClasses(Record, frozen=True):
    """Choose which classes in the files the prediction does not replace, and whether it learns from those."""

    type: Literal["use_file_classes"] = "use_file_classes"
    kept_codes: frozenset[int]
    is_learning: bool


class Question(Record, frozen=True):
    """A point whose class the user is asked for.

    Attributes:
        point: The point.
        code: In a check, the class that the point had when it was sampled.
        weight: In a check, the number of points of that class, per sampled point.
    """

    point: PointReference
    code: int | None = None
    weight: float = 1.0


class StartReview(Record, frozen=True):
    """Start asking for the classes of some points: suggestions to learn from, or a random sample to check."""

    type: Literal["start_review"] = "start_review"
    kind: ReviewKind
    questions: tuple[Question, ...]


class Answer(Record, frozen=True):
    """Answer the next question with the class `code`, or skip it with None. A suggestion's answer has a `stroke`."""

    type: Literal["answer"] = "answer"
    code: int | None
    stroke: Stroke | None = None


class WithdrawAnswer(Record, frozen=True):
    """Go back one question, and discard its answer."""

    type: Literal["withdraw_answer"] = "withdraw_answer"


class EndReview(Record, frozen=True):
    """Stop asking, and keep the answers so far."""

    type: Literal["end_review"] = "end_review"


type Edit = Annotated[
    Stroke | SetClass | RemoveClass | LockClass | UseFileClasses | StartReview | Answer | WithdrawAnswer | EndReview,
    pydantic.Field(discriminator="type"),
]
