"""Find each point of one array in another, in memory, allowing for rounded and duplicate coordinates."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from randla_ssl.formats.cloud import AXES

# `signature` is a hash of the fields that distinguish points with equal coordinates.
POINT_DTYPE = np.dtype(
    [*((axis, "f8") for axis in AXES), ("signature", "u8"), ("code", "i4"), ("usable", "?")], align=True
)
UNMATCHED = -1
# An odd constant with well-mixed bits: 2**64 divided by the golden ratio.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class CoordinateGrid:
    """The precision at which two files are compared, in the files' units.

    Attributes:
        scales: (3,) the step of each coordinate.
        offsets: (3,) a position on the grid.
        tolerances: (3,) the largest difference between two coordinates of the same point.
    """

    scales: np.ndarray
    offsets: np.ndarray
    tolerances: np.ndarray

    def hash_positions(self, points: np.ndarray) -> np.ndarray:
        """Return a hash (n,) of the grid node that is nearest to each of `points` (n,)."""
        axes = zip(AXES, self.scales, self.offsets, strict=True)
        nodes = (np.rint((points[axis] - offset) / scale).astype(np.int64) for axis, scale, offset in axes)
        return hash_columns(nodes, len(points))

    def normalize_coordinates(self, points: np.ndarray) -> np.ndarray:
        """Return the coordinates (n, 3) of `points` (n,) in units of `tolerances`."""
        return np.column_stack([points[axis] for axis in AXES]) / self.tolerances


def hash_columns(columns: Iterable[np.ndarray], row_count: int) -> np.ndarray:
    """Hash the rows of a table.

    Args:
        columns: (row_count,) integer arrays.
        row_count: Number of rows.

    Returns:
        (row_count,) uint64 hashes.
    """
    hashes = np.ones(row_count, np.uint64)
    for column in columns:
        hashes *= HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
        hashes += column.astype(np.uint64)
        hashes *= HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(29)
    return hashes


def match_points(reference: np.ndarray, predicted: np.ndarray, grid: CoordinateGrid) -> np.ndarray:
    """Find the predicted point that corresponds to each reference point.

    Points at one grid node are paired one to one: by signature, and those with equal signatures by class, so that the
    result does not depend on the order of the points.

    Args:
        reference: (n,) points of `POINT_DTYPE`.
        predicted: (m,) points of `POINT_DTYPE`.
        grid: The precision of the coordinates.

    Returns:
        (n,) indices into `predicted`, or `UNMATCHED` where no point is within the tolerance.
    """
    matches = np.full(len(reference), UNMATCHED)
    available_mask = np.ones(len(predicted), bool)
    reference_positions = grid.hash_positions(reference)
    predicted_positions = grid.hash_positions(predicted)

    def join_unmatched_points() -> None:
        for names in (("signature", "code"), ("signature",), ("code",), ()):
            reference_indices = np.flatnonzero(matches == UNMATCHED)
            predicted_indices = np.flatnonzero(available_mask)
            left_indices, right_indices = _join_keys(
                _compute_keys(reference, reference_positions, names, reference_indices),
                _compute_keys(predicted, predicted_positions, names, predicted_indices),
            )
            matches[reference_indices[left_indices]] = predicted_indices[right_indices]
            available_mask[predicted_indices[right_indices]] = False

    join_unmatched_points()
    # A coordinate that was truncated, or that lay halfway between two nodes, is at an adjacent node.
    unmatched_indices = np.flatnonzero(matches == UNMATCHED)
    available_indices = np.flatnonzero(available_mask)
    nearest_indices = _find_nearest_points(reference[unmatched_indices], predicted[available_indices], grid)
    found_mask = nearest_indices != UNMATCHED
    adjacent_positions = predicted_positions[available_indices[nearest_indices[found_mask]]]
    reference_positions[unmatched_indices[found_mask]] = adjacent_positions
    join_unmatched_points()
    # Where points are closer together than the tolerance, a neighbor may have taken a point's counterpart.
    unmatched_indices = np.flatnonzero(matches == UNMATCHED)
    matches[unmatched_indices] = _find_nearest_points(reference[unmatched_indices], predicted, grid)
    return matches


def _compute_keys(points: np.ndarray, positions: np.ndarray, names: Iterable[str], indices: np.ndarray) -> np.ndarray:
    """Hash the position and the fields `names` of the points at `indices`."""
    return hash_columns([positions[indices], *(points[name][indices] for name in names)], len(indices))


def _join_keys(left_keys: np.ndarray, right_keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair the i-th occurrence of each key on the left with its i-th occurrence on the right. Returns both indices."""
    left_order = np.argsort(left_keys)
    right_order = np.argsort(right_keys)
    left_keys = left_keys[left_order]
    right_keys = right_keys[right_order]
    occurrence_indices = np.arange(len(left_keys)) - np.searchsorted(left_keys, left_keys)
    right_indices = np.searchsorted(right_keys, left_keys) + occurrence_indices
    matched_mask = right_indices < len(right_keys)
    matched_mask[matched_mask] = right_keys[right_indices[matched_mask]] == left_keys[matched_mask]
    return left_order[matched_mask], right_order[right_indices[matched_mask]]


def _find_nearest_points(queries: np.ndarray, points: np.ndarray, grid: CoordinateGrid) -> np.ndarray:
    """Return the index (n,) of the nearest of `points` within the tolerance of each query, or `UNMATCHED`."""
    if not len(queries) or not len(points):
        return np.full(len(queries), UNMATCHED)
    # Importing SciPy takes longer than comparing a typical tile, and files with equal scales do not need it.
    from scipy.spatial import KDTree

    tree = KDTree(grid.normalize_coordinates(points), balanced_tree=False, compact_nodes=False)
    distances, indices = tree.query(grid.normalize_coordinates(queries), p=np.inf, distance_upper_bound=1)
    return np.where(np.isfinite(distances), indices, UNMATCHED)
