"""Degenerate point distributions and the brute-force neighbor search that the geometry tests share."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf

from randla_ssl.ops.library import plain_definitions

parametrize_implementations = pytest.mark.parametrize(
    "use_implementation", [contextlib.nullcontext, plain_definitions], ids=["native", "reference"]
)
INVALID_INPUT_ERRORS = (ValueError, tf.errors.InvalidArgumentError)

_POINT_GENERATORS = {
    "uniform": lambda rng, count: rng.uniform(-1, 1, (count, 3)),
    # The lattice has exact distance ties, near ties and duplicate points.
    "lattice": lambda rng, count: rng.integers(0, 7, (count, 3)) * 0.1,
    "repeated": lambda rng, count: np.resize(rng.normal(size=(count // 5 + 1, 3)), (count, 3)),
    "coincident": lambda rng, count: np.full((count, 3), 2.5),
    "collinear": lambda rng, count: rng.normal(size=(count, 1)) * [1, 2, -1],
    "multiscale": lambda rng, count: rng.normal(size=(count, 3)) * 10 ** rng.uniform(-3, 4, (count, 1)),
    # At 4e6, the float32 resolution is 0.25.
    "large_offset": lambda rng, count: rng.normal(size=(count, 3)) + 4e6,
}
DISTRIBUTIONS = list(_POINT_GENERATORS)


def generate_points(distribution, point_count, seed=0):
    rng = np.random.default_rng(seed)
    return _POINT_GENERATORS[distribution](rng, point_count).astype(np.float32)


def find_neighbors_brute_force(support, queries, k):
    x_squared, y_squared, z_squared = (np.square(queries[:, None, axis] - support[None, :, axis]) for axis in range(3))
    sorted_indices = np.argsort(x_squared + y_squared + z_squared, axis=1, kind="stable")
    return sorted_indices[:, np.arange(k) % len(support)]
