"""The user's output options, and which classes of a file they allow a prediction to change."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats import CloudSource
from randla_ssl.formats.class_names import GROUND_CODE
from randla_ssl.inference.class_flags import Reclassify, normalize_class_flags
from randla_ssl.inference.existing_classes import NO_LABEL, ExistingClasses, format_codes, read_existing_classes
from randla_ssl.labels.annotations import Annotations
from randla_ssl.runs.manifest import Manifest
from randla_ssl.runs.registry import AIRBORNE_MODEL

logger = logging.getLogger(__name__)

# Ground on a smaller fraction of the points is a set of sparse labels, not the result of a ground filter.
MIN_FILTERED_GROUND_FRACTION = 0.01


@dataclass(frozen=True)
class OutputOptions:
    """The options that determine how predictions are written to a file. Construction validates them.

    Attributes:
        keep_classes: Classes that neither lose nor gain points, apart from clicks, in a file that holds them.
        min_confidence: Points whose class has a lower probability get a code that means "no class".
        confidence: Whether to write the confidence field.
        overwrite: Whether to replace an existing output.
        reclassify: The existing classes that may change, or "all". With None, they are the classes that the model
            predicts and those under its training clicks. Unlabeled points change in every case.
        height: Whether to write each point's height above the output's class 2.
    """

    keep_classes: Sequence[int] = ()
    min_confidence: float = 0.0
    confidence: bool = False
    overwrite: bool = False
    reclassify: Reclassify = None
    height: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.min_confidence <= 1:
            raise InputError(f"--min-confidence {self.min_confidence}: must be between 0 and 1")
        keep_classes, reclassify = normalize_class_flags(self.keep_classes, self.reclassify)
        object.__setattr__(self, "keep_classes", keep_classes)
        object.__setattr__(self, "reclassify", reclassify)


@dataclass(frozen=True)
class ClassConstraints:
    """The limits on a prediction for one file.

    Attributes:
        existing: The classes in the file.
        preserved_codes: Existing classes whose points keep their class, apart from clicks.
        assignable_indices: Indices of the model's classes that the other points may be assigned.
        has_trusted_ground: The result of `is_ground_trusted`.
    """

    existing: ExistingClasses
    preserved_codes: list[int]
    assignable_indices: list[int]
    has_trusted_ground: bool


def resolve_constraints(
    source: CloudSource, manifest: Manifest, options: OutputOptions, annotations: Annotations | None = None
) -> ClassConstraints:
    """Decide which of a file's classes may lose points, and which of the model's classes may gain points.

    Args:
        source: The file to classify.
        manifest: The manifest of the model.
        options: The user's options.
        annotations: The training labels that lie in `source`. The existing classes under them may change by default.

    Returns:
        The constraints for this file.

    Raises:
        InputError: Some points are to be classified, but none of the model's classes may gain points. Or heights
            are requested, but the output cannot have class 2.
    """
    if source.guessed_label_column and (options.keep_classes or options.reclassify not in (None, "all")):
        logger.warning(
            "%s: the role of %s is guessed, so --keep-classes and --reclassify preserve none of its values. "
            "If it holds classes, pass --label-field %s.",
            source.name,
            source.guessed_label_column,
            source.guessed_label_column,
        )
    existing = read_existing_classes(source, manifest.classes)
    existing_codes = existing.point_counts.keys() - {NO_LABEL}
    mutable_codes = _find_mutable_codes(existing, manifest, options.reclassify, annotations)

    # A preserved class loses no points. A frozen class also gains none.
    frozen_codes = existing_codes & set(options.keep_classes)
    preserved_codes = (existing_codes - mutable_codes - existing.unlabeled_codes) | frozen_codes

    assignable_indices = [index for index, code in enumerate(manifest.classes) if code not in frozen_codes]
    if not assignable_indices:
        if existing.point_counts.keys() - preserved_codes:
            raise InputError(
                f"{source.name}: holds every class of the model ({format_codes(manifest.classes)}) and all are "
                "kept, so its other points have no class to take. Remove a class from --keep-classes."
            )
        # Every point is preserved, so the predictions are discarded.
        assignable_indices = list(range(len(manifest.classes)))
    if options.height and GROUND_CODE not in {*manifest.classes, *preserved_codes}:
        cause = (
            "the file's is not kept; pass --keep-classes 2" if GROUND_CODE in existing_codes else "the file has none"
        )
        raise InputError(
            f"{source.name}: --height needs ground (class 2), but the model predicts only "
            f"{format_codes(manifest.classes)}, and {cause}"
        )
    has_asprs_classes = manifest.base_model == AIRBORNE_MODEL or manifest.config.predict.vegetation_bands is not None
    has_trusted_ground = is_ground_trusted(existing, options, has_asprs_classes=has_asprs_classes)
    return ClassConstraints(existing, sorted(preserved_codes), assignable_indices, has_trusted_ground)


def is_ground_trusted(existing: ExistingClasses, options: OutputOptions, *, has_asprs_classes: bool) -> bool:
    """Decide whether heights are measured from a file's own class 2.

    Args:
        existing: The classes in the file.
        options: The user's options.
        has_asprs_classes: Whether the model's codes are ASPRS codes, which shows that 2 means ground in any format.

    Returns:
        True if class 2 is kept, means ground, and has too many points to be a set of sparse labels.
    """
    means_ground = existing.has_las_codes or has_asprs_classes
    return GROUND_CODE in options.keep_classes and means_ground and _has_filtered_ground(existing)


def _has_filtered_ground(existing: ExistingClasses) -> bool:
    return existing.point_counts[GROUND_CODE] >= MIN_FILTERED_GROUND_FRACTION * len(existing.codes)


def _find_mutable_codes(
    existing: ExistingClasses, manifest: Manifest, reclassify: Reclassify, annotations: Annotations | None
) -> set[int]:
    """Return the class codes that `reclassify` allows to lose points."""
    if reclassify == "all":
        return set(existing.point_counts)
    if reclassify is not None:
        return set(reclassify)
    mutable_codes = {*manifest.classes, *manifest.relabeled_codes}
    if annotations is not None:
        mutable_codes.update(np.unique(existing.codes[annotations.point_indices]).tolist())
    return mutable_codes
