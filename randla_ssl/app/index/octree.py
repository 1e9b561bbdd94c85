"""Arrange points that fit in memory into a level-of-detail octree.

An inner node keeps one point from each cell of its sampling grid, and passes the others to its children. Every point
is therefore in exactly one node, and a node together with its ancestors samples its cube evenly.
"""

import itertools
from typing import NamedTuple

import numpy as np

# A position in the root cube is an unsigned integer of this size on each axis.
POSITION_BITS = 21
# The sampling grid of a node has 2 ** GRID_BITS cells on each axis.
GRID_BITS = 7
# The root has a coarser grid and a single child with the same cube, so that the roots of a large project stay few.
ROOT_GRID_BITS = 5
MAX_LEAF_POINTS = 40_000
# The point spacing is measured on the coarsest grid that has fewer than this many points in an occupied cell.
SPACING_CELL_OCCUPANCY = 6

_TABLE_BITS = 11
# Entry i is i with two zero bits inserted after each of its bits.
_SPREAD_TABLE = np.sum([(np.arange(1 << _TABLE_BITS) >> bit & 1) << 3 * bit for bit in range(_TABLE_BITS)], axis=0)


class OctreeNode(NamedTuple):
    """One node of an octree.

    Attributes:
        indices: (n,) its own points, ascending. There may be none.
        parent_index: The position of its parent in the list of nodes, or None for the root.
        bounds: (2, 3) minimum and maximum of its points and those of its descendants.
        spacing: The side of a cell of its sampling grid.
    """

    indices: np.ndarray
    parent_index: int | None
    bounds: np.ndarray
    spacing: float


class Octree(NamedTuple):
    """The result of `build_octree`.

    Attributes:
        nodes: The nodes, each after its parent.
        point_spacing: The typical distance between neighboring points on a surface.
    """

    nodes: list[OctreeNode]
    point_spacing: float


def build_octree(xyz: np.ndarray) -> Octree:
    """Build the octree of `xyz` (N, 3), which is finite and not empty, in O(N log N) time."""
    columns = np.ascontiguousarray(xyz.T)
    side = float(np.ptp(columns, axis=1).max()) or 1.0
    codes = _compute_morton_codes(columns, side)
    order = np.argsort(codes, kind="stable")
    codes = codes[order]
    columns = columns.take(order, axis=1)
    # A point's level is that of the coarsest grid on which it is the first of its cell.
    _, bit_lengths = np.frexp(codes[1:] ^ codes[:-1])
    levels = np.r_[0, POSITION_BITS - (bit_lengths - 1) // 3].astype(np.int8)

    nodes: list[OctreeNode] = []

    def add_subtree(positions: np.ndarray, grid_level: int, parent_index: int | None) -> None:
        subtree_columns = columns.take(positions, axis=1)
        bounds = np.array([subtree_columns.min(axis=1), subtree_columns.max(axis=1)])
        is_leaf = parent_index is not None and (len(positions) <= MAX_LEAF_POINTS or grid_level >= POSITION_BITS)
        sampled_mask = is_leaf | (levels[positions] <= grid_level)
        node_index = len(nodes)
        nodes.append(OctreeNode(np.sort(order[positions[sampled_mask]]), parent_index, bounds, side / 2**grid_level))
        remaining = positions[~sampled_mask]
        child_level = GRID_BITS if parent_index is None else grid_level + 1
        cubes = codes[remaining] >> 3 * (POSITION_BITS - child_level + GRID_BITS)
        starts = np.flatnonzero(np.diff(cubes, prepend=-1, append=-1))
        for start, stop in itertools.pairwise(starts):
            add_subtree(remaining[start:stop], child_level, node_index)

    add_subtree(np.arange(len(codes)), ROOT_GRID_BITS, None)
    return Octree(nodes, _estimate_point_spacing(levels, side))


def _compute_morton_codes(columns: np.ndarray, side: float) -> np.ndarray:
    """Return the int64 Morton code (N,) of each point of `columns` (3, N), in a cube of the given `side`."""
    codes = np.zeros(columns.shape[1], np.int64)
    for axis, values in enumerate(columns):
        # With z reversed, the first point of a cell is a high one, which is the one that is seen from above.
        offsets = values.max() - values if axis == 2 else values - values.min()
        cells = (offsets * ((2**POSITION_BITS - 1) / side)).astype(np.int64)
        low_bits = _SPREAD_TABLE[cells & (1 << _TABLE_BITS) - 1]
        high_bits = _SPREAD_TABLE[cells >> _TABLE_BITS] << 3 * _TABLE_BITS
        codes |= (low_bits | high_bits) << axis
    return codes


def _estimate_point_spacing(levels: np.ndarray, side: float) -> float:
    """Return the square root of the surface area per distinct point, taking each occupied cell as a flat square."""
    cell_counts = np.bincount(levels, minlength=POSITION_BITS + 1)[: POSITION_BITS + 1].cumsum()
    level = int(np.argmax(cell_counts * SPACING_CELL_OCCUPANCY > cell_counts[-1]))
    return side / 2**level * float(np.sqrt(cell_counts[level] / cell_counts[-1]))
