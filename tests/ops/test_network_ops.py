"""Compare each native network op and its gradient with automatic differentiation of its reference implementation."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st

from randla_ssl.ops.dense import batch_norm, dense
from randla_ssl.ops.library import get_kernels, plain_definitions
from randla_ssl.ops.pooling import attentive_pool, position_moments
from randla_ssl.ops.sampling import max_pool

pytestmark = pytest.mark.skipif(not get_kernels("network"), reason="the kernels are not built")
SEEDS = st.integers(0, 2**16)
BATCH_SIZES = st.integers(1, 3)
POINT_COUNTS = st.sampled_from([1, 7, 50, 700])
WIDTHS = st.sampled_from([1, 4, 5, 8, 16, 24, 72])
SLOPES = st.sampled_from([0.2, 1.0])


class TensorGenerator:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def draw_floats(self, *shape, scale=1.0):
        return tf.constant(self.rng.normal(0, scale, shape), tf.float32)

    def draw_indices(self, limit, *shape):
        return tf.constant(self.rng.integers(0, limit, shape), tf.int32)

    def draw_layers(self, layer_count, width):
        input_widths = [7, width][:layer_count]
        return [self.draw_floats(input_width + 1, width, scale=input_width**-0.5) for input_width in input_widths]


def assert_matches_reference(function, *inputs):
    def compute_outputs_and_gradients():
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = tf.nest.flatten(function(*inputs))
            loss = sum(tf.reduce_sum(y * TensorGenerator(0).draw_floats(*y.shape)) for y in outputs)
        return [*outputs, *map(tf.convert_to_tensor, tape.gradient(loss, inputs))]

    native_results = compute_outputs_and_gradients()
    with plain_definitions():
        reference_results = compute_outputs_and_gradients()
    for actual, expected in zip(native_results, reference_results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=5e-5 * max(1, np.abs(expected).max()), rtol=0)


@given(
    seed=SEEDS,
    batch_size=BATCH_SIZES,
    point_count=POINT_COUNTS,
    input_width=st.sampled_from([1, 6, 16, 260]),
    output_width=WIDTHS,
    slope=SLOPES,
    # None means no addend, and 0 means an addend with one row per point and no index.
    addend_count=st.sampled_from([None, 0, 3, 200]),
)
# With few rows, the kernel partitions the work by channel.
@example(seed=0, batch_size=2, point_count=9, input_width=320, output_width=192, slope=0.2, addend_count=3)
@example(seed=0, batch_size=1, point_count=250, input_width=128, output_width=128, slope=1.0, addend_count=0)
@example(seed=0, batch_size=1, point_count=7, input_width=128, output_width=13, slope=0.2, addend_count=None)
def test_dense_matches_reference(seed, batch_size, point_count, input_width, output_width, slope, addend_count):
    generator = TensorGenerator(seed)
    x = generator.draw_floats(batch_size, point_count, input_width)
    kernel = generator.draw_floats(input_width, output_width)
    bias = generator.draw_floats(output_width)
    inputs = [x, kernel, bias]
    if addend_count is not None:
        inputs.append(generator.draw_floats(batch_size, addend_count or point_count, output_width))
    index = generator.draw_indices(addend_count, batch_size, point_count) if addend_count else None
    assert_matches_reference(lambda *tensors: dense(*tensors, index=index, slope=slope), *inputs)
    scale = generator.draw_floats(output_width)
    assert_matches_reference(
        lambda scale, *tensors: dense(*tensors, index=index, slope=slope, scale=scale), scale, *inputs
    )


@given(SEEDS, BATCH_SIZES, st.sampled_from([7, 50, 3000]), WIDTHS, SLOPES, st.booleans())
def test_batch_norm_matches_reference(seed, batch_size, point_count, width, slope, has_residual):
    generator = TensorGenerator(seed)
    x = generator.draw_floats(batch_size, point_count, width) + 3
    residual = generator.draw_floats(batch_size, point_count, width)
    gamma = generator.draw_floats(width)
    beta = generator.draw_floats(width)
    inputs = [x, gamma, beta]
    if has_residual:
        inputs.append(residual)

    def apply_batch_norm(x, gamma, beta, residual=None):
        return batch_norm(x, gamma, beta, residual, epsilon=1e-6, slope=slope)

    assert_matches_reference(apply_batch_norm, *inputs)


def test_batch_norm_variance_is_accurate_with_large_mean():
    x = TensorGenerator(0).draw_floats(1, 5000, 8) + 10_000
    variance = batch_norm(x, tf.ones(8), tf.zeros(8), None, 1e-6, 1.0)[2]
    np.testing.assert_allclose(variance, x.numpy().astype(float).var((0, 1)), rtol=1e-4)


@given(SEEDS, BATCH_SIZES, POINT_COUNTS, WIDTHS, st.sampled_from([1, 5, 16]))
def test_max_pool_matches_reference_with_ties(seed, batch_size, point_count, width, k):
    generator = TensorGenerator(seed)
    neighbors = generator.draw_indices(point_count, batch_size, point_count, k)
    sampled_indices = generator.draw_indices(point_count, batch_size, point_count // 2 + 1)
    assert_matches_reference(
        lambda x: max_pool(x, neighbors, sampled_indices),
        tf.round(generator.draw_floats(batch_size, point_count, width) * 3),
    )


@given(SEEDS, BATCH_SIZES, POINT_COUNTS, WIDTHS, st.sampled_from([5, 16]), st.integers(0, 2))
def test_position_moments_match_reference(seed, batch_size, point_count, width, k, layer_count):
    generator = TensorGenerator(seed)
    xyz = generator.draw_floats(batch_size, point_count, 3)
    neighbors = generator.draw_indices(point_count, batch_size, point_count, k)
    assert_matches_reference(
        lambda *layers: position_moments(xyz, neighbors, layers, 0.2), *generator.draw_layers(layer_count, width)
    )


@given(SEEDS, BATCH_SIZES, POINT_COUNTS, WIDTHS, st.sampled_from([1, 5, 16, 16, 64]), st.integers(1, 2))
def test_attentive_pool_matches_reference(seed, batch_size, point_count, width, k, layer_count):
    generator = TensorGenerator(seed)
    point_count = min(point_count, 3000 // k)
    xyz = generator.draw_floats(batch_size, point_count, 3)
    neighbors = generator.draw_indices(point_count, batch_size, point_count, k)
    assert_matches_reference(
        lambda features, scores, *layers: attentive_pool(xyz, neighbors, layers, features, scores, 0.2),
        generator.draw_floats(batch_size, point_count, width),
        generator.draw_floats(2 * width, 2 * width, scale=width**-0.5),
        *generator.draw_layers(layer_count, width),
    )


def test_attentive_pool_with_large_scores_equals_max_pool():
    generator = TensorGenerator(0)
    features = tf.round(generator.draw_floats(1, 40, 8) * 9)
    neighbors = generator.draw_indices(40, 1, 40, 16)
    pooled = attentive_pool(
        generator.draw_floats(1, 40, 3), neighbors, generator.draw_layers(1, 8), features, 1e3 * tf.eye(16), 0.2
    )
    np.testing.assert_allclose(pooled[0, :, :8], features[0].numpy()[neighbors[0]].max(1), atol=1e-5)


X = tf.ones((1, 4, 8))
XYZ = tf.ones((1, 4, 3))
NEIGHBORS = tf.zeros((1, 4, 16), tf.int32)
LAYER = tf.ones((8, 8))
SCORES = tf.ones((16, 16))


@pytest.mark.parametrize(
    ("run_op", "message"),
    [
        (lambda: dense(X, tf.ones((7, 8))), "kernel has shape"),
        (lambda: dense(X[0], LAYER), "x has shape"),
        (lambda: dense(X[:, :0], LAYER), "x is empty"),
        (lambda: dense(X, LAYER, addend=X[:, :2]), "addend has shape"),
        (lambda: dense(X, LAYER, addend=X, index=[[0, 1, 2, 4]]), "index holds an index out of range"),
        (lambda: dense(X, LAYER, scale=tf.ones(3)), "scale has shape"),
        (lambda: dense(X, LAYER, slope=2.0), "slope"),
        (lambda: batch_norm(X, tf.ones(7), tf.ones(8), None, 1e-6, 1.0), "gamma has shape"),
        (lambda: max_pool(X, NEIGHBORS - 1, [[0]]), "neighbors holds an index out of range"),
        (lambda: max_pool(X, NEIGHBORS, [[4]]), "kept holds an index out of range"),
        (lambda: max_pool(X, tf.zeros((1, 4, 65), tf.int32), [[0]]), "at most 64"),
        (lambda: position_moments(XYZ, NEIGHBORS, [LAYER, LAYER], 0.2), "layer has shape"),
        (lambda: attentive_pool(XYZ, NEIGHBORS + 4, [LAYER], X, SCORES, 0.2), "out of range"),
        (lambda: attentive_pool(XYZ, NEIGHBORS, [LAYER], X[:, :3], SCORES, 0.2), "features has shape"),
    ],
)
def test_invalid_arguments_raise_errors(run_op, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        run_op()
