"""What a run records about its model and about the command that trained it."""

from typing import Any

import pydantic

from randla_ssl.config.schema import ResolvedConfig
from randla_ssl.preprocessing.features.standardization import FeatureStatistics

FORMAT_VERSION = 2


class Manifest(pydantic.BaseModel, extra="forbid", frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The contents of a run's manifest file, in the current format.

    Attributes:
        format: Version of the run format.
        command: Name of the command that trained the run.
        identity: Hash of the command, its data, its arguments and the settings that the user gave.
        encoder_identity: Hash of what a pretraining run must share with a run that reuses its encoder by default.
        config: The settings, with every choice made.
        features: The names of the input features, with their means and standard deviations.
        spacing: Distance between neighboring fine voxels of the training data, in meters. It is None for a
            built-in model, which is trained on many densities.
        classes: The class code of each network output, ascending. It is empty for a pretraining run.
        class_names: The name of each class code that has one.
        has_class_filter: Whether codes outside `classes` count as unlabeled.
        relabeled_codes: Existing class codes of the points under the training clicks, which prediction may change.
        split: The held-out split of a benchmark, if the user named one.
        uses_aggregation: Whether prediction averages each point with its superpoint.
        base_model: Name of the built-in model that the run's weights descend from, if any.
        unclassified_code: The one of `classes` that has no labels and stands for "none of the others", if any.
        arguments: The command's own arguments and the names of its files, for people to read.
    """

    format: int = FORMAT_VERSION
    command: str
    identity: str
    encoder_identity: str
    config: ResolvedConfig
    features: FeatureStatistics = pydantic.Field(validation_alias="inputs", serialization_alias="inputs")
    spacing: float | None
    classes: list[int] = []
    class_names: dict[int, str] = {}
    has_class_filter: bool = False
    relabeled_codes: list[int] = []
    split: str | None = None
    uses_aggregation: bool = False
    base_model: str | None = None
    unclassified_code: int | None = None
    arguments: dict[str, Any] = {}

    @property
    def labeled_classes(self) -> list[int]:
        """`classes` without `unclassified_code`."""
        return [code for code in self.classes if code != self.unclassified_code]
