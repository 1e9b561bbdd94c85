"""The commands that the page sends. Each is validated against the current state, and most become one edit."""

import functools
from typing import Annotated, Literal

import numpy as np
import pydantic

from randla_ssl.app.editing import edits
from randla_ssl.app.editing.class_list import define_new_class, update_class
from randla_ssl.app.editing.clicks_file import write_clicks_file
from randla_ssl.app.editing.edit_log import EditLog
from randla_ssl.app.editing.edits import Edit, Question, ReviewKind, Stroke
from randla_ssl.app.editing.point_sets import Record
from randla_ssl.app.editing.state import Review
from randla_ssl.app.estimates import sample_questions
from randla_ssl.app.index.blocks import Node
from randla_ssl.app.session import Session
from randla_ssl.app.statistics import StatisticsUpdater
from randla_ssl.app.strokes import StrokeBuilder, StrokeRequest
from randla_ssl.errors import InputError

SUGGESTION_COUNT = 15


class DrawStroke(StrokeRequest, frozen=True):
    """Use a tool."""

    type: Literal["stroke"]


class AddClass(Record, frozen=True):
    """Add a class, whose `name` and `code` are as typed."""

    type: Literal["add_class"]
    name: str
    code: str = ""


class UpdateClass(Record, frozen=True):
    """Give the class `code` another name, color and key."""

    type: Literal["update_class"]
    code: int
    name: str
    color: Annotated[str, pydantic.Field(pattern=r"^#[0-9a-fA-F]{6}$")]
    key: str


class BeginReview(Record, frozen=True):
    """Choose the questions of a review, and start it."""

    type: Literal["begin_review"]
    kind: ReviewKind


class AnswerQuestion(Record, frozen=True):
    """Answer the question at `index` with the class `code`, or skip it with None."""

    type: Literal["answer"]
    index: int
    code: int | None


class SimpleCommand(Record, frozen=True):
    """A command without arguments."""

    type: Literal["undo", "redo", "export", "save_model"]


type Command = Annotated[
    DrawStroke
    | AddClass
    | UpdateClass
    | BeginReview
    | AnswerQuestion
    | SimpleCommand
    | edits.RemoveClass
    | edits.LockClass
    | edits.UseFileClasses
    | edits.WithdrawAnswer
    | edits.EndReview,
    pydantic.Field(discriminator="type"),
]


class CommandRunner:
    """Applies commands to `session`, one at a time."""

    def __init__(self, session: Session, statistics: StatisticsUpdater):
        self._session = session
        self._statistics = statistics

    def run_command(self, command: Command) -> None:
        """Apply a command. It waits for the files to be indexed, and returns once its edit is on disk.

        Raises:
            InputError: The command is refused, and nothing has changed.
        """
        session = self._session
        session.wait_for_learner()
        with session.edit_lock:
            match command.type:
                case "undo":
                    session.commit_change(EditLog.undo_edit)
                case "redo":
                    session.commit_change(EditLog.redo_edit)
                case "export":
                    self._start_export()
                case "save_model":
                    self._start_saving()
                case _:
                    edit = self._create_edit(command)
                    session.commit_change(lambda log: log.append_edit(edit))

    def _create_edit(self, command: Command) -> Edit:
        session = self._session
        state = session.state
        match command:
            case DrawStroke():
                return StrokeBuilder(session, command).build_stroke()
            case AddClass():
                file_codes = {code for file in session.index.files for code in file.code_counts}
                learner = session.wait_for_learner()
                model_codes = learner.model.manifest.classes if learner.shows_model_classes else ()
                validate_code = session.exporter.validate_code
                reserved_codes = {*file_codes, *model_codes}
                definition = define_new_class(state.classes, command.name, command.code, reserved_codes, validate_code)
                return edits.SetClass(definition=definition)
            case UpdateClass():
                self._validate_class(command.code)
                definition = update_class(state.classes, command.code, command.name, command.color, command.key)
                return edits.SetClass(definition=definition)
            case edits.RemoveClass():
                self._validate_class(command.code, is_locked=False)
            case edits.LockClass():
                self._validate_class(command.code, is_locked=not command.is_locked)
            case edits.UseFileClasses():
                for code in command.kept_codes:
                    self._validate_class(code)
            case BeginReview():
                return edits.StartReview(kind=command.kind, questions=tuple(self._choose_questions(command.kind)))
            case AnswerQuestion():
                return self._create_answer(command)
            case edits.WithdrawAnswer():
                if not self._get_review().answer_ids:
                    raise InputError("This is the first question.")
            case edits.EndReview():
                self._get_review()
        assert not isinstance(command, SimpleCommand)
        return command

    def _validate_class(self, code: int, *, is_locked: bool | None = None) -> None:
        """Check that the class exists, and unless `is_locked` is None, that it is or is not locked."""
        state = self._session.state
        if code not in state.classes:
            raise InputError(f"There is no class with the code {code}.")
        if is_locked is not None and is_locked != (code in state.class_locks):
            raise InputError(f"The class {state.classes[code].name!r} is {'not locked' if is_locked else 'locked'}.")

    def _get_review(self) -> Review:
        if self._session.state.review is None:
            raise InputError("No review is in progress.")
        return self._session.state.review

    def _classify_node(self, node: Node) -> np.ndarray:
        return self._session.classification.classify_node(self._session.state, node)

    def _choose_questions(self, kind: ReviewKind) -> list[Question]:
        # The learner has already loaded this package, and with it TensorFlow.
        from randla_ssl.app.learning.suggestions import suggest_questions

        session = self._session
        state = session.state
        learner = session.wait_for_learner()
        # Each review gets other points, so that those which the user skipped do not come back.
        rng = np.random.default_rng(len(session.log.applied))
        if kind == "check":
            # The sample must come from the whole project, or else the estimates would be biased.
            if len(learner.outputs) < len(session.index.blocks):
                raise InputError("A check samples the whole project. Wait until it is classified.")
            summary = self._statistics.wait_for_summary()
            questions = sample_questions(state, summary.node_totals, self._classify_node, rng)
        elif learner.can_predict(state):
            blocks = list(learner.outputs) or session.index.blocks[:1]
            session.wait_for_nodes(state, [block.nodes[-1] for block in blocks])
            questions = suggest_questions(learner, session.index, state, self._classify_node, SUGGESTION_COUNT, rng)
        else:
            raise InputError("Teach two classes everywhere first, so that there is a prediction to improve.")
        if not questions:
            cause = "no point has a class" if kind == "check" else "every point is kept, edited or locked"
            raise InputError(f"There is nothing to ask about, because {cause}.")
        return questions

    def _create_answer(self, command: AnswerQuestion) -> edits.Answer:
        review = self._get_review()
        if command.index != len(review.answer_ids) or command.index >= len(review.questions):
            raise InputError("That question has already been answered.")
        if command.code is None:
            return edits.Answer(code=None)
        if review.kind == "check":
            self._validate_class(command.code)
            return edits.Answer(code=command.code)
        self._validate_class(command.code, is_locked=False)
        return edits.Answer(
            code=command.code, stroke=Stroke.from_label(review.questions[command.index].point, command.code)
        )

    def _start_export(self) -> None:
        session = self._session
        state = session.state
        learner = session.wait_for_learner()
        has_edited_points = any(stroke.action in ("fix", "teach_nearby") for stroke in state.strokes.values())
        # Without a prediction, the export is meaningful only if the user has classified points directly.
        if not learner.can_predict(state) and (state.global_labels or not has_edited_points):
            raise InputError(
                "Nothing was exported, because the prediction needs at least two classes. "
                "Add classes, and teach each of them everywhere."
            )
        session.exporter.validate_outputs(state.classes)

        def classify_node(node: Node) -> np.ndarray:
            session.wait_for_nodes(state, [node])
            return session.classification.classify_node(state, node)

        export_files = functools.partial(
            session.exporter.export_files, state, session.index.find_nodes(), classify_node
        )
        session.start_job("Exporting", export_files)

    def _start_saving(self) -> None:
        from randla_ssl.app.learning.saving import save_model

        session = self._session
        labels = session.state.labels.values()
        if len({label.code for label in labels}) < 2:
            raise InputError("A model learns from teaching strokes, and needs them in at least two classes.")
        write_clicks_file(session.directory.clicks_path, session.state, session.index.files)
        file_ids = {label.point.file_id for label in labels}
        sources = [file.source for file in session.index.files if file.id in file_ids]
        session.start_job(
            "Training a model", functools.partial(save_model, sources, session.directory, session.options)
        )
