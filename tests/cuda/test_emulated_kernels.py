"""The .cu sources, run on the CPU, against the reference implementations and their autodiff gradients."""

import numpy as np
import pytest
import tensorflow as tf

from benchmarks.cuda.kernels import EPSILON, CudaKernels
from randla_ssl.ops.dense import batch_norm
from randla_ssl.ops.library import plain_definitions
from randla_ssl.ops.neighbors import knn
from randla_ssl.ops.pooling import _compute_position_features, attentive_pool, position_moments
from randla_ssl.ops.sampling import max_pool

GUARD_BYTES = 4096
# Batch size, point count, k and width. They cover idle threads, partial blocks, padding edges and several blocks.
SHAPES = [(2, 75, 16, 8), (3, 17, 5, 12), (1, 1, 1, 8), (2, 19, 16, 32), (1, 15, 13, 72), (1, 5, 16, 256)]
TENSOR_CORE_SHAPES = [(2, 19, 16, 32), (1, 15, 13, 64), (1, 9, 16, 96), (1, 5, 16, 256)]
PRECISION_CASES = [(shape, False) for shape in SHAPES] + [(shape, True) for shape in TENSOR_CORE_SHAPES]


@pytest.fixture
def kernels(emulated_library):
    """Outputs and scratch start as NaN, between margins that must stay so."""
    allocations = []

    def allocate(shape, dtype):
        allocations.append(np.full(2 * GUARD_BYTES + np.prod(shape) * np.dtype(dtype).itemsize, 255, np.uint8))
        return allocations[-1][GUARD_BYTES:-GUARD_BYTES].view(dtype).reshape(shape)

    with plain_definitions():
        yield CudaKernels(emulated_library, allocate, lambda array: array.ctypes.data)
    assert all((array[:GUARD_BYTES] == 255).all() and (array[-GUARD_BYTES:] == 255).all() for array in allocations)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def generate_floats(rng, *shape, scale=1.0):
    return rng.normal(0, scale, shape).astype(np.float32)


def generate_edges(rng, batch_size, point_count, k, width, depth):
    layers = [generate_floats(rng, inputs + 1, width, scale=inputs**-0.5) for inputs in [7, width][:depth]]
    return (
        generate_floats(rng, batch_size, point_count, 3),
        rng.integers(0, point_count, (batch_size, point_count, k), np.int32),
        layers,
    )


def compute_with_gradients(function, inputs, dy):
    inputs = [tf.constant(value) for value in inputs]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        y = function(*inputs)
    return [y, *map(tf.convert_to_tensor, tape.gradient(y, inputs, tf.constant(dy)))]


def assert_close(actual, expected, *, use_tf32=False):
    for a, b in zip(actual, expected, strict=True):
        # TF32 rounding moves some activations across zero, which changes their gradients.
        if use_tf32:
            assert np.linalg.norm(a - b) <= 0.03 * np.linalg.norm(b)
        else:
            np.testing.assert_allclose(a, b, atol=2e-5 * max(1, np.abs(b).max()), rtol=0, equal_nan=False)


@pytest.mark.parametrize(
    ("batch_size", "size", "count", "k"),
    [(1, 1, 3, 4), (2, 5, 5, 16), (3, 33, 20, 1), (2, 200, 30, 16), (1, 50, 6, 120), (2, 4100, 25, 33)],
)
@pytest.mark.parametrize("grid", [None, 2, 0])
def test_knn_with_ties_long_lists_and_few_points(kernels, rng, batch_size, size, count, k, grid):
    support = generate_floats(rng, batch_size, size, 3)
    queries = generate_floats(rng, batch_size, count, 3, scale=2)
    if grid is not None:
        support = np.round(support * grid)
        queries = np.round(queries * grid)
    np.testing.assert_array_equal(kernels.knn(support, queries, k), knn(support, queries, k))


def test_knn_in_a_deep_tree_with_an_outlier(kernels, rng):
    support = generate_floats(rng, 1, 33_000, 3)
    support[0, 7] = 1e3
    np.testing.assert_array_equal(kernels.knn(support, support[:, :40], 16), knn(support, support[:, :40], 16))


@pytest.mark.parametrize("value", [np.nan, -np.inf, 2e18])
def test_knn_refuses_bad_coordinates(kernels, rng, value):
    valid, invalid = generate_floats(rng, 2, 2, 90, 3)
    invalid[-1, -1, -1] = value
    for arguments in [(valid, invalid), (invalid, valid)]:
        with pytest.raises(RuntimeError, match="must be finite"):
            kernels.knn(*arguments, 4)


@pytest.mark.parametrize(("batch_size", "point_count", "k", "width"), [(1, 1, 1, 1), (3, 50, 16, 5), (2, 20, 64, 72)])
def test_max_pool_with_ties(kernels, rng, batch_size, point_count, k, width):
    x = np.round(generate_floats(rng, batch_size, point_count, width))
    neighbors = generate_edges(rng, batch_size, point_count, k, width, 0)[1]
    sampled_indices = rng.integers(0, point_count, (batch_size, point_count // 2 + 1), np.int32)
    y = kernels.max_pool(x, neighbors, sampled_indices)
    dy = generate_floats(rng, *sampled_indices.shape, width)
    expected = compute_with_gradients(lambda x: max_pool(x, neighbors, sampled_indices), [x], dy)
    assert_close([y, kernels.max_pool_grad(x, neighbors, sampled_indices, y, dy)], expected)


@pytest.mark.parametrize(("shape", "use_tf32"), PRECISION_CASES)
@pytest.mark.parametrize("depth", [0, 1, 2])
def test_position_moments(kernels, rng, shape, use_tf32, depth):
    kernels.is_tf32_allowed = lambda: use_tf32
    xyz, neighbors, layers = generate_edges(rng, *shape, depth)
    assert_close(
        kernels.position_moments(xyz, neighbors, layers),
        position_moments(xyz, neighbors, layers, 0.2),
        use_tf32=use_tf32,
    )
    if depth:
        affine = generate_floats(rng, shape[3] + 1, shape[3])
        dy = _compute_position_features(xyz, neighbors, layers, 0.2) @ affine[:-1] + affine[-1]
        expected = compute_with_gradients(
            lambda *layers: _compute_position_features(xyz, neighbors, layers, 0.2), layers, dy
        )
        assert_close(kernels.position_moments_grad(xyz, neighbors, layers, affine), expected[1:], use_tf32=use_tf32)


@pytest.mark.parametrize(("shape", "use_tf32"), PRECISION_CASES)
@pytest.mark.parametrize(("depth", "shared_kb"), [(1, 227), (2, 227), (2, 64)])
def test_attentive_pool(kernels, rng, request, shape, use_tf32, depth, shared_kb):
    kernels.is_tf32_allowed = lambda: use_tf32
    request.addfinalizer(lambda: kernels.library.set_shared_limit(227 * 1024))
    kernels.library.set_shared_limit(shared_kb * 1024)
    xyz, neighbors, layers = generate_edges(rng, *shape, depth)
    batch_size, point_count, _, width = shape
    features = generate_floats(rng, batch_size, point_count, width)
    dy = generate_floats(rng, batch_size, point_count, 2 * width)
    scores = generate_floats(rng, 2 * width, 2 * width, scale=width**-0.5)
    inputs = [features, features @ scores[:width], scores[width:]]
    y = kernels.attentive_pool(xyz, neighbors, layers, inputs)
    *dlayers, dfeatures, dscores, dkernel = kernels.attentive_pool_grad(xyz, neighbors, layers, inputs, y, dy)
    dkernel = np.concatenate([np.einsum("bni,bno->io", features, dscores), dkernel])
    expected = compute_with_gradients(
        lambda features, scores, *layers: attentive_pool(xyz, neighbors, layers, features, scores, 0.2),
        [features, scores, *layers],
        dy,
    )
    assert_close([y, dfeatures + dscores @ scores[:width].T, dkernel, *dlayers], expected, use_tf32=use_tf32)


def test_huge_scores_pick_one_neighbor(kernels, rng):
    xyz, neighbors, layers = generate_edges(rng, 1, 40, 16, 8, 1)
    features = np.round(generate_floats(rng, 1, 40, 8) * 9)
    y = kernels.attentive_pool(
        xyz, neighbors, layers, [features, np.tile(1e3 * features, 2), generate_floats(rng, 8, 16)]
    )
    np.testing.assert_allclose(y[0, :, :8], features[0][neighbors[0]].max(1), atol=1e-5)


def test_indices_out_of_range_are_clamped(kernels, rng):
    xyz, neighbors, layers = generate_edges(rng, 1, 9, 16, 8, 1)
    clamped = np.where(neighbors < 3, 8, neighbors)
    out_of_range = np.where(neighbors < 3, (neighbors - 1) * 10**9 - 1, neighbors)
    assert_close(kernels.position_moments(xyz, out_of_range, layers), kernels.position_moments(xyz, clamped, layers))
    assert_close(kernels.max_pool(xyz, out_of_range, out_of_range[:, 0]), kernels.max_pool(xyz, clamped, clamped[:, 0]))


@pytest.mark.parametrize(("capability_major", "expects_tf32"), [(7, False), (8, True)])
def test_tensor_cores_need_compute_capability_8(kernels, rng, request, capability_major, expects_tf32):
    request.addfinalizer(lambda: kernels.library.set_compute_capability_major(9))
    kernels.library.set_compute_capability_major(capability_major)
    arguments = generate_edges(rng, 1, 20, 16, 32, 1)
    _, expected = kernels.position_moments(*arguments)
    kernels.is_tf32_allowed = lambda: True
    _, actual = kernels.position_moments(*arguments)
    assert np.array_equal(actual, expected) != expects_tf32
    assert np.linalg.norm(actual - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("shape", [(1, 1, 4), (2, 700, 8), (3, 50, 5), (1, 300, 72), (1, 9, 35)])
@pytest.mark.parametrize(("has_residual", "slope"), [(False, 1.0), (False, 0.2), (True, 0.2)])
def test_batch_norm(kernels, rng, shape, has_residual, slope):
    def normalize(x, gamma, beta, residual=None):
        return batch_norm(x, gamma, beta, residual, EPSILON, slope)

    inputs = [generate_floats(rng, *shape) + 3, *generate_floats(rng, 2, shape[2])]
    if has_residual:
        inputs.append(generate_floats(rng, *shape))
    dy = generate_floats(rng, *shape)
    y, mean, variance = kernels.batch_norm(inputs, slope)
    assert_close([mean, variance], normalize(*inputs)[1:])
    expected = compute_with_gradients(lambda *inputs: normalize(*inputs)[0], inputs, dy)
    assert_close([y, *kernels.batch_norm_grad(inputs, slope, mean, variance, dy)], expected)


def test_batch_norm_variance_is_accurate_with_a_large_mean(kernels, rng):
    x = generate_floats(rng, 1, 500, 4) + 1e4
    _, _, variance = kernels.batch_norm([x, *generate_floats(rng, 2, 4)], 1.0)
    np.testing.assert_allclose(variance, x.astype(np.float64).var((0, 1)), rtol=1e-5)
