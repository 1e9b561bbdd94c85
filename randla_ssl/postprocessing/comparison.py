"""Score delivered files against reference files."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats import CloudSource, describe_sources
from randla_ssl.formats.cloud import AXES
from randla_ssl.formats.source import HIGH_NOISE, LOW_NOISE
from randla_ssl.inference.metrics import Scores, compute_scores
from randla_ssl.labels.reading import MAX_CLASSES
from randla_ssl.postprocessing.inspection import FileSummary, Inspection
from randla_ssl.postprocessing.point_matching import iterate_matched_points


class ComparisonScores(Scores):
    """The scores of a delivery, in percent. A point that was delivered with an unscored class is an error.

    Attributes:
        precision: By code, the percentage of the points delivered as the class that have it in the reference.
        recall: By code, the percentage of the class's reference points that were delivered as that class.
        f1: By code, the harmonic mean of the two. Each of the three is None where its denominator is 0.
        points: By code, the number of reference points.
        other_predictions: The number of scored points that were delivered with each code outside `classes`. These
            points are not in `confusion`.
        unlabeled_points: Number of reference points that are unlabeled, noise or withheld, and therefore not scored.
        files: The files, in descending order of their percentage of wrong points.
    """

    precision: dict[int, float | None]
    recall: dict[int, float | None]
    f1: dict[int, float | None]
    points: dict[int, int]
    other_predictions: dict[int, int]
    unlabeled_points: int
    files: list[FileSummary]


def compare_files(
    pairs: Sequence[tuple[CloudSource, CloudSource]], class_filter: Sequence[int] | None, inspection: Inspection
) -> ComparisonScores:
    """Score pairs of files in one confusion matrix.

    Args:
        pairs: `(predicted, reference)` pairs.
        class_filter: The class codes to score. By default, all that the references hold and that mean a class.
        inspection: Receives the wrong points of each file.

    Returns:
        The scores, without class names.

    Raises:
        InputError: Some pairs have different points or cannot be read, or no reference point has a class to score.
    """
    pair_counts: Counter[tuple[int, int]] = Counter()
    errors = []
    for predicted, reference in pairs:
        try:
            pair_counts += _count_code_pairs(predicted, reference, class_filter, inspection)
        except InputError as error:
            if len(pairs) == 1:
                raise
            errors.append(str(error))
    if errors:
        raise InputError("\n  ".join([f"{len(errors)} of {len(pairs)} files cannot be compared", *errors]))

    reference_codes = {reference_code for reference_code, _ in pair_counts if reference_code >= 0}
    class_codes = sorted(set(class_filter or reference_codes))
    if reference_codes.isdisjoint(class_codes):
        references = [reference for _, reference in pairs]
        if class_filter:
            cause = f"has none of the classes {class_codes} of --classes; it has {sorted(reference_codes)}"
        else:
            cause = "has no classes to score against (in LAS, codes 0 and 1 mean unlabeled unless --classes lists them)"
        raise InputError(f"{describe_sources(references)}: the reference {cause}")
    return _score_code_pairs(pair_counts, class_codes, [file.summary for file in inspection.files])


def _count_code_pairs(
    predicted: CloudSource, reference: CloudSource, class_filter: Sequence[int] | None, inspection: Inspection
) -> Counter[tuple[int, int]]:
    """Count the points of each (reference code, predicted code). An unlabeled or unusable point has the code -1."""
    listed_codes = set(class_filter or ())
    unlabeled_codes = list({-1, *reference.unlabeled_codes} - listed_codes)
    listed_noise_codes = list({LOW_NOISE, HIGH_NOISE} & listed_codes) if reference.asprs_field else []
    pair_counts: Counter[tuple[int, int]] = Counter()
    file = inspection.start_file(predicted)
    for points, predicted_codes in iterate_matched_points(predicted, reference):
        reference_codes = np.ascontiguousarray(points["code"])
        valid_mask = points["usable"] | np.isin(reference_codes, listed_noise_codes)
        reference_codes = np.where(valid_mask & ~np.isin(reference_codes, unlabeled_codes), reference_codes, -1)
        # Each pair of int32 codes is counted as one int64.
        packed_pairs = np.column_stack([reference_codes, predicted_codes]).view(np.int64)
        unique_pairs, counts = np.unique_counts(packed_pairs)
        code_pairs = unique_pairs.view("i4,i4").tolist()
        pair_counts.update(dict(zip(code_pairs, counts.tolist(), strict=True)))
        for source, codes in zip((reference, predicted), zip(*pair_counts, strict=True), strict=True):
            validate_class_count(source, len(set(codes) - {-1}))

        scored_mask = np.isin(reference_codes, class_filter) if class_filter else reference_codes >= 0
        error_mask = scored_mask & (predicted_codes != reference_codes)
        xyz = np.column_stack([points[axis][valid_mask] for axis in AXES])
        file.add_points(xyz, predicted_codes[valid_mask], scored_mask[valid_mask], error_mask[valid_mask])
    inspection.finish_file(file)
    return pair_counts


def validate_class_count(source: CloudSource, class_count: int) -> None:
    """Check that the label field of a file holds classes, and not identifiers or measurements.

    Args:
        source: The file.
        class_count: Number of distinct codes that have been read from it.

    Raises:
        InputError: `class_count` exceeds the number of codes that a LAS file can hold.
    """
    if class_count > MAX_CLASSES + 1:
        raise InputError(
            f"{source.name}: '{source.roles['label']}' has over {MAX_CLASSES + 1} different values, too many for "
            "classes; name the label field with --label-field"
        )


def _score_code_pairs(
    pair_counts: Mapping[tuple[int, int], int], class_codes: list[int], files: list[FileSummary]
) -> ComparisonScores:
    class_indices = {code: index for index, code in enumerate(class_codes)}
    # The last column counts the points that were delivered with any other code.
    confusion = np.zeros((len(class_codes), len(class_codes) + 1), np.int64)
    unscored_counts: Counter[int] = Counter()
    other_predictions: Counter[int] = Counter()
    for (reference_code, predicted_code), count in pair_counts.items():
        if reference_code not in class_indices:
            unscored_counts[reference_code] += count
            continue
        confusion[class_indices[reference_code], class_indices.get(predicted_code, -1)] += count
        if predicted_code not in class_indices:
            other_predictions[predicted_code] += count

    def compute_percentages(numerators: np.ndarray, denominators: np.ndarray) -> dict[int, float | None]:
        rows = zip(class_codes, numerators.tolist(), denominators.tolist(), strict=True)
        return {code: 100 * numerator / denominator if denominator else None for code, numerator, denominator in rows}

    correct_counts = np.diag(confusion)
    true_counts = confusion.sum(axis=1)
    predicted_counts = confusion.sum(axis=0)[:-1]
    scores = compute_scores(confusion, class_codes)
    unlabeled_count = unscored_counts.pop(-1, 0)
    scores["unknown_classes"] = dict(sorted(unscored_counts.items()))
    return ComparisonScores(
        **scores,
        precision=compute_percentages(correct_counts, predicted_counts),
        recall=compute_percentages(correct_counts, true_counts),
        f1=compute_percentages(2 * correct_counts, true_counts + predicted_counts),
        points=dict(zip(class_codes, true_counts.tolist(), strict=True)),
        other_predictions=dict(sorted(other_predictions.items())),
        unlabeled_points=unlabeled_count,
        files=files,
    )
