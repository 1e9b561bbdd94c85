"""The path from a model's predictions to a class for every original point, and to the output file."""

import itertools
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from randla_ssl.datasets.submission import is_submission, write_submission
from randla_ssl.formats import CloudSource, write_cloud
from randla_ssl.formats.class_names import FIRST_UNDEFINED_CODE
from randla_ssl.inference.constraints import ClassConstraints, OutputOptions, resolve_constraints
from randla_ssl.inference.existing_classes import ClassChanges, count_changes, iterate_slices
from randla_ssl.inference.heights import HEIGHT_FIELD, compute_cloud_heights
from randla_ssl.inference.predictor import Predictor
from randla_ssl.inference.vegetation import VEGETATION_CODES, classify_vegetation
from randla_ssl.labels.annotations import Annotations
from randla_ssl.preprocessing.cache import create_scratch_array
from randla_ssl.preprocessing.scene import Scene
from randla_ssl.runs.manifest import Manifest

logger = logging.getLogger(__name__)

NO_PREDICTION = -1


@dataclass(frozen=True)
class PointClasses:
    """The result for the N points of one file.

    Attributes:
        codes: (N,) class codes. A point with -1 is not finite, withheld, noise or an outlier, and keeps its class.
        confidence: (N,) the probability of each code among the classes that the point could be assigned. It is 1 for
            a click or a preserved class.
        changes: How `codes` differ from the classes in the file.
        heights: (N,) float32 heights above the ground in the file's vertical unit, if they were requested.
    """

    codes: np.ndarray
    confidence: np.ndarray
    changes: ClassChanges
    heights: np.ndarray | None = None


class TilePrediction(NamedTuple):
    """The model's output for the n points that one file has in one tile.

    Attributes:
        logits: (P, classes) the output for each fine voxel.
        point_indices: (n,) the indices of the points in the file.
        fine_indices: (n,) the row of `logits` for each point.
    """

    logits: np.ndarray
    point_indices: np.ndarray
    fine_indices: np.ndarray


class ClassAssignment(NamedTuple):
    """The classes of a file's N points, before vegetation is split by height.

    Attributes:
        codes: (N,) as in `PointClasses`.
        confidence: (N,) as in `PointClasses`.
        restored_codes: The preserved classes whose points replaced a prediction.
    """

    codes: np.ndarray
    confidence: np.ndarray
    restored_codes: list[int]


@dataclass(frozen=True)
class CloudOutput:
    """Turns the predictions for one file into its result.

    Attributes:
        source: The file.
        manifest: The model's manifest.
        options: The user's options.
        constraints: The result of `resolve_constraints`.
        output_path: Where to write a classified copy of `source`, or a benchmark's submission. With None, nothing is
            written.
        annotations: The user's labels in `source`, which override the predictions and the existing classes.
    """

    source: CloudSource
    manifest: Manifest
    options: OutputOptions
    constraints: ClassConstraints
    output_path: Path | None = None
    annotations: Annotations | None = None

    @property
    def vegetation_bands(self) -> tuple[float, float] | None:
        """The heights that split the vegetation, or None if the model's own choice stands."""
        is_applicable = self.constraints.has_trusted_ground and set(VEGETATION_CODES) <= set(self._assignable_codes)
        return self.manifest.config.predict.vegetation_bands if is_applicable else None

    @property
    def needs_heights(self) -> bool:
        """Whether `finish_result` reads the heights above the ground."""
        return self.options.height or self.vegetation_bands is not None

    def classify_scenes(self, predictor: Predictor, scenes: Iterable[Scene]) -> PointClasses:
        """Run every step for a file that has no neighbors. `scenes` are its tiles, and are iterated once."""
        assignment = self.assign_classes(_iterate_predictions(predictor, scenes))
        heights = compute_cloud_heights(self.source, assignment.codes) if self.needs_heights else None
        return self.finish_result(assignment, heights)

    def assign_classes(self, predictions: Iterable[TilePrediction]) -> ClassAssignment:
        """Give each point its label, else its preserved class, else the most probable assignable class."""
        codes = create_scratch_array((self.source.count,), np.int32)
        confidence = create_scratch_array((self.source.count,), np.float32)
        codes[:] = NO_PREDICTION
        for prediction in predictions:
            fine_codes, fine_confidence = self._choose_classes(prediction.logits)
            codes[prediction.point_indices] = fine_codes[prediction.fine_indices]
            confidence[prediction.point_indices] = fine_confidence[prediction.fine_indices]
            # Release this tile before the iterator builds the next one.
            del prediction
        assignment = ClassAssignment(codes, confidence, _restore_preserved_classes(codes, confidence, self.constraints))
        self._apply_annotations(assignment)
        return assignment

    def finish_result(self, assignment: ClassAssignment, heights: np.ndarray | None) -> PointClasses:
        """Split the vegetation by height, count the changes, and write the output.

        Args:
            assignment: The result of `assign_classes`. Its codes are modified in place.
            heights: (N,) heights above the ground in meters, or None unless `needs_heights`. They are modified too.

        Returns:
            The result for every point.
        """
        codes, confidence, restored_codes = assignment
        existing = self.constraints.existing
        if self.options.min_confidence:
            logger.info(
                "Points under %g confidence get the code %d.", self.options.min_confidence, self._uncertain_code
            )
        outlier_count = _count_outliers(self.source, codes, existing.usable_count)
        if outlier_count:
            logger.info(
                "%s: outliers get no prediction and keep their class: %s.", self.source.name, f"{outlier_count:,}"
            )
        if heights is not None:
            self._split_vegetation(assignment, heights)
            heights /= abs(self.source.meters_per_unit[2])
        changes = count_changes(existing.codes, codes, restored_codes)
        result = PointClasses(codes, confidence, changes, heights if self.options.height else None)
        if self.output_path is not None:
            _write_result(self.source, result, self.output_path, self.options)
        return result

    @property
    def _assignable_codes(self) -> np.ndarray:
        return np.take(self.manifest.classes, self.constraints.assignable_indices)

    @property
    def _uncertain_code(self) -> int:
        used_codes = {*self.manifest.labeled_classes, *self.options.keep_classes, *self.constraints.preserved_codes}
        return _choose_uncertain_code(self.source, used_codes)

    def _choose_classes(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the most probable assignable class code (P,) for each row of `logits`, and its probability (P,)."""
        probabilities = tf.nn.softmax(logits.take(self.constraints.assignable_indices, axis=1)).numpy()
        if self.vegetation_bands:
            # The most probable band takes the probability of all three. It stands where the height is unknown.
            band_indices = np.flatnonzero(np.isin(self._assignable_codes, VEGETATION_CODES))
            band_probabilities = probabilities[:, band_indices]
            best_indices = band_indices[band_probabilities.argmax(axis=1)]
            probabilities[np.arange(len(logits)), best_indices] = np.minimum(band_probabilities.sum(axis=1), 1)
        class_indices = probabilities.argmax(axis=1)
        confidence = probabilities[np.arange(len(logits)), class_indices]
        uncertain_mask = confidence < self.options.min_confidence
        return np.where(uncertain_mask, self._uncertain_code, self._assignable_codes[class_indices]), confidence

    def _split_vegetation(self, assignment: ClassAssignment, heights: np.ndarray) -> None:
        bands = self.vegetation_bands
        if bands is None:
            return
        for chunk in iterate_slices(len(heights)):
            codes = assignment.codes[chunk]
            preserved_mask = np.isin(self.constraints.existing.codes[chunk], self.constraints.preserved_codes)
            vegetation_mask = np.isin(codes, VEGETATION_CODES) & ~preserved_mask & ~np.isnan(heights[chunk])
            codes[vegetation_mask] = classify_vegetation(heights[chunk][vegetation_mask], bands)
        self._apply_annotations(assignment)

    def _apply_annotations(self, assignment: ClassAssignment) -> None:
        if self.annotations is not None:
            assignment.codes[self.annotations.point_indices] = self.annotations.class_codes
            assignment.confidence[self.annotations.point_indices] = 1


def classify_cloud(
    predictor: Predictor,
    source: CloudSource,
    scenes: Iterable[Scene],
    options: OutputOptions,
    *,
    output_path: Path | None = None,
    annotations: Annotations | None = None,
    constraints: ClassConstraints | None = None,
) -> PointClasses:
    """Classify every point of a file within the constraints of its existing classes, and write the result.

    Args:
        predictor: The model.
        source: The file.
        scenes: The prepared tiles of `source`. They are iterated once.
        options: The user's options.
        output_path: Where to write a classified copy of `source`, or a benchmark's submission. With None, nothing is
            written.
        annotations: The user's labels in `source`, which override the predictions and the existing classes.
        constraints: The result of `resolve_constraints`. By default, it is computed from the other arguments.

    Returns:
        The class and confidence of every point.
    """
    if constraints is None:
        constraints = resolve_constraints(source, predictor.manifest, options, annotations)
    output = CloudOutput(source, predictor.manifest, options, constraints, output_path, annotations)
    return output.classify_scenes(predictor, scenes)


def _iterate_predictions(predictor: Predictor, scenes: Iterable[Scene]) -> Iterator[TilePrediction]:
    for scene in scenes:
        yield TilePrediction(predictor.predict_outputs(scene), scene.point_indices, scene.nearest_fine_voxel)
        del scene


def _choose_uncertain_code(source: CloudSource, used_codes: set[int]) -> int:
    """Return the code for points below `min_confidence`: one that means "no class", and is not in `used_codes`."""
    # LAS has 1 for "unclassified" and 0 for "never classified", but the user may have made either a class.
    fallback_codes = itertools.count(FIRST_UNDEFINED_CODE if source.unlabeled_codes else 0)
    candidate_codes = itertools.chain(reversed(source.unlabeled_codes), fallback_codes)
    return next(code for code in candidate_codes if code not in used_codes)


def _count_outliers(source: CloudSource, codes: np.ndarray, usable_count: int | None) -> int:
    """Count the usable points without a prediction. If `usable_count` is None and matters, the file is read."""
    predicted_count = sum(np.count_nonzero(codes[chunk] != NO_PREDICTION) for chunk in iterate_slices(len(codes)))
    if predicted_count == len(codes):
        return 0
    if usable_count is None:
        usable_count = sum(int(np.count_nonzero(cloud.usable)) for cloud in source.iterate_chunks())
    return int(usable_count - predicted_count)


def _restore_preserved_classes(codes: np.ndarray, confidence: np.ndarray, constraints: ClassConstraints) -> list[int]:
    """Replace the predictions for points of preserved classes in place, and return the classes that were restored."""
    restored_codes: set[int] = set()
    for chunk in iterate_slices(len(codes)):
        existing_codes = constraints.existing.codes[chunk]
        preserved_mask = np.isin(existing_codes, constraints.preserved_codes) & (codes[chunk] != NO_PREDICTION)
        preserved_point_codes = existing_codes[preserved_mask]
        codes[chunk][preserved_mask] = preserved_point_codes
        confidence[chunk][preserved_mask] = 1
        restored_codes.update(np.unique(preserved_point_codes).tolist())
    return sorted(restored_codes)


def _write_result(source: CloudSource, result: PointClasses, output_path: Path, options: OutputOptions) -> None:
    """Write a submission or a classified copy of `source`, and log the data that the copy's format cannot hold."""
    if is_submission(source, output_path):
        write_submission(source, output_path, result.codes)
        return
    extra_fields = {"confidence": result.confidence} if options.confidence else {}
    if result.heights is not None:
        extra_fields[HEIGHT_FIELD] = result.heights
    for warning in write_cloud(source, output_path, result.codes, extra_fields, overwrite=options.overwrite):
        logger.warning("%s: %s", output_path, warning)
