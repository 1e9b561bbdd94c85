"""The options of a labeling session."""

import dataclasses
from typing import TYPE_CHECKING, Literal

from randla_ssl.formats import ReadOptions
from randla_ssl.runs.directory import RunDirectory

if TYPE_CHECKING:
    from randla_ssl.training.request import TrainingOptions


@dataclasses.dataclass(frozen=True)
class SessionOptions:
    """What the user asked for, after validation.

    Attributes:
        run: The run to start from, unless the labeling directory has its own.
        keep_classes: Existing classes that neither lose nor gain predicted points.
        reclassify: The existing classes that the prediction may replace, or "all". With None, it replaces none.
        read_options: How to read the files.
        training_options: The settings of the classifier, and of a saved model.
    """

    run: RunDirectory | None = None
    keep_classes: frozenset[int] = frozenset()
    reclassify: frozenset[int] | Literal["all"] | None = None
    read_options: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    training_options: TrainingOptions = dataclasses.field(default_factory=dict)  # type: ignore[assignment]

    @property
    def class_flags(self) -> list[object]:
        """`keep_classes` and `reclassify` as a JSON value."""
        reclassify = sorted(self.reclassify) if isinstance(self.reclassify, frozenset) else self.reclassify
        return [sorted(self.keep_classes), reclassify]

    def select_kept_codes(self, file_codes: set[int]) -> frozenset[int]:
        """Return those of the classes in the files that the prediction does not replace."""
        reclassified_codes = file_codes if self.reclassify == "all" else self.reclassify or set()
        return frozenset((file_codes - set(reclassified_codes)) | (file_codes & self.keep_classes))
