"""Stream the corresponding points of two files, whose order, scale and offset may differ, in bounded memory."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.filesystem import create_temporary_directory
from randla_ssl.formats import CloudSource
from randla_ssl.formats.cloud import AXES, compute_finite_mask
from randla_ssl.formats.fields import index_by_normalized_name
from randla_ssl.formats.labeled_chunks import iterate_labeled_chunks
from randla_ssl.formats.las.reader import LasSource
from randla_ssl.postprocessing.partitions import PartitionedRecords
from randla_ssl.postprocessing.point_join import POINT_DTYPE, UNMATCHED, CoordinateGrid, hash_columns, match_points

# Normalized names of the fields that distinguish points with equal coordinates.
SIGNATURE_FIELDS = ("gpstime", "returnnumber", "intensity")
# Only LAS declares its precision. These values, in meters, apply to the other formats and to finer LAS scales.
MIN_SCALE = 1e-4
MIN_TOLERANCE = 0.01
METERS_PER_DEGREE = 111_000
# The factor that covers floating-point error in the tolerance.
TOLERANCE_FACTOR = 1.01
PARTITION_POINT_COUNT = 1_000_000
# Partitions are interleaved diagonal slabs of this thickness, in tolerances. They need no bounds, and are balanced.
SLAB_THICKNESS = 128


def iterate_matched_points(predicted: CloudSource, reference: CloudSource) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pair the finite points of two clouds.

    While both have the same order, they are streamed. The remaining points are partitioned in the cache directory.

    Args:
        predicted: The delivered cloud.
        reference: The reference cloud.

    Yields:
        `(reference_points, predicted_codes)`: (n,) points of `POINT_DTYPE`, and (n,) their classes in `predicted`.

    Raises:
        InputError: The clouds have different points.
    """
    if predicted.count != reference.count:
        raise InputError(
            f"{predicted.name}: has {predicted.count:,} points, but {reference.name} has {reference.count:,}. "
            "The files must hold the same points"
        )
    grid = _choose_grid(predicted, reference)
    predicted_names = index_by_normalized_name(predicted.dtypes)
    reference_names = index_by_normalized_name(reference.dtypes)
    shared_fields = [field for field in SIGNATURE_FIELDS if field in predicted_names and field in reference_names]
    predicted_chunks = _iterate_points(predicted, [predicted_names[field] for field in shared_fields])
    reference_chunks = _iterate_points(reference, [reference_names[field] for field in shared_fields])

    no_points = np.empty(0, POINT_DTYPE)
    predicted_points = next(predicted_chunks, no_points)
    reference_points = next(reference_chunks, no_points)
    while count := min(len(predicted_points), len(reference_points)):
        if not _have_same_order(predicted_points[:count], reference_points[:count], grid):
            break
        yield reference_points[:count], predicted_points["code"][:count]
        predicted_points = _skip_points(predicted_points, count, predicted_chunks)
        reference_points = _skip_points(reference_points, count, reference_chunks)
    if not len(reference_points):
        return

    predicted_chunks = itertools.chain([predicted_points], predicted_chunks)
    reference_chunks = itertools.chain([reference_points], reference_chunks)
    unmatched_count = 0
    for reference_points, predicted_points in _partition(reference_chunks, predicted_chunks, grid, reference.count):
        matches = match_points(reference_points, predicted_points, grid)
        unmatched_mask = matches == UNMATCHED
        if unmatched_mask.any():
            unmatched_count += int(np.count_nonzero(unmatched_mask))
            unmatched_point = reference_points[unmatched_mask.argmax()]
        else:
            yield reference_points, predicted_points["code"][matches]
    if unmatched_count:
        position = ", ".join(f"{unmatched_point[axis]:.3f}" for axis in AXES)
        crs_hint = ""
        if predicted.crs and reference.crs and predicted.crs != reference.crs:
            crs_hint = f", in one coordinate system: they declare {predicted.crs} and {reference.crs}"
        raise InputError(
            f"{predicted.name}: lacks {unmatched_count:,} of the {reference.count:,} points of {reference.name}, such "
            f"as the one at ({position}). The files must hold the same points{crs_hint}"
        )


def _choose_grid(predicted: CloudSource, reference: CloudSource) -> CoordinateGrid:
    """Return, for each axis, the grid of the file with the coarser scale."""
    meters_per_unit = np.abs(reference.meters_per_unit)
    if reference.georeference.is_geographic:
        meters_per_unit[:2] = METERS_PER_DEGREE
    scales = MIN_SCALE / meters_per_unit
    offsets = np.zeros(3)
    for source in (predicted, reference):
        if isinstance(source, LasSource):
            source_scales = np.abs(source.header["scales"])
            offsets = np.where(source_scales >= scales, source.header["offsets"], offsets)
            scales = np.maximum(source_scales, scales)
    return CoordinateGrid(scales, offsets, TOLERANCE_FACTOR * np.maximum(scales, MIN_TOLERANCE / meters_per_unit))


def _iterate_points(source: CloudSource, signature_names: Sequence[str]) -> Iterator[np.ndarray]:
    """Yield the finite points as non-empty arrays of `POINT_DTYPE`."""
    for cloud, fields in iterate_labeled_chunks(source):
        points = np.empty(len(cloud), POINT_DTYPE)
        for axis, values in zip(AXES, cloud.xyz.T, strict=True):
            points[axis] = values
        signature_columns = (fields[name] for name in signature_names if source.dtypes[name].kind in "iuf")
        signature_bits = (column.astype(np.float64).view(np.uint64) for column in signature_columns)
        points["signature"] = hash_columns(signature_bits, len(cloud))
        points["code"] = cloud.labels
        points["usable"] = cloud.usable
        finite_mask = compute_finite_mask(cloud.xyz)
        if finite_mask.any():
            yield points if finite_mask.all() else points[finite_mask]


def _skip_points(points: np.ndarray, count: int, chunks: Iterator[np.ndarray]) -> np.ndarray:
    """Return `points` without the first `count`, or the next of `chunks` if none remain."""
    return points[count:] if count < len(points) else next(chunks, points[:0])


def _have_same_order(predicted: np.ndarray, reference: np.ndarray, grid: CoordinateGrid) -> bool:
    axes = zip(AXES, grid.tolerances, strict=True)
    return all(np.abs(predicted[axis] - reference[axis]).max() <= tolerance for axis, tolerance in axes)


def _partition(
    reference_chunks: Iterable[np.ndarray],
    predicted_chunks: Iterable[np.ndarray],
    grid: CoordinateGrid,
    point_count: int,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield groups of reference points, each with all predicted points that may be within the tolerance of one."""
    partition_count = math.ceil(point_count / PARTITION_POINT_COUNT)

    def compute_keys(points: np.ndarray, shift: int = 0) -> np.ndarray:
        diagonal = sum(points[axis] / tolerance for axis, tolerance in zip(AXES, grid.tolerances, strict=True))
        slab_indices = np.floor((diagonal + shift) / SLAB_THICKNESS).astype(np.int64)
        return (slab_indices % partition_count).astype(np.uint16)

    with create_temporary_directory("compare-", 2 * point_count * POINT_DTYPE.itemsize) as directory:
        reference_partitions = PartitionedRecords(directory, "reference", POINT_DTYPE)
        predicted_partitions = PartitionedRecords(directory, "predicted", POINT_DTYPE)
        for points in reference_chunks:
            reference_partitions.append_records(compute_keys(points), points)
        for points in predicted_chunks:
            # A point near the boundary between two slabs is stored in both.
            lower_keys = compute_keys(points, -len(AXES))
            upper_keys = compute_keys(points, len(AXES))
            boundary_mask = lower_keys != upper_keys
            predicted_partitions.append_records(lower_keys, points)
            predicted_partitions.append_records(upper_keys[boundary_mask], points[boundary_mask])
        for key in sorted(reference_partitions.keys):
            yield reference_partitions.read_records(key), predicted_partitions.read_records(key)
