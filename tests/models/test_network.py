import contextlib

import keras
import numpy as np
import pytest
import tensorflow as tf

from benchmarks.literal import ReferenceNetwork
from randla_ssl.models.backbone import Backbone
from randla_ssl.models.layers import FeaturePropagation, Linear, LocalSpatialEncoding, ResidualBlock, SharedMLP
from randla_ssl.models.network import RandLANet
from randla_ssl.ops.library import plain_definitions
from randla_ssl.ops.pyramid import build_pyramid


def make_batch(point_count, ratios, channels=6):
    rng = np.random.default_rng(0)
    xyz = rng.uniform(-1, 1, (2, point_count, 3)).astype(np.float32)
    pyramid = build_pyramid(xyz, rng.integers(0, 2**31, (2, point_count), np.int32), ratios)
    return {**pyramid, "features": tf.constant(rng.normal(size=(2, point_count, channels)), tf.float32)}


def test_the_s3dis_network_has_the_published_size():
    assert sum(np.prod(weight.shape) for weight in RandLANet(6, 13).trainable_weights) == 4_993_141


@pytest.fixture(scope="module")
def s3dis():
    keras.utils.set_random_seed(0)
    model = RandLANet(6, 13, dropout=0.0)
    batch = make_batch(4096, [4, 4, 4, 4, 2])
    rng = np.random.default_rng(1)
    for weight in model.trainable_weights:
        if weight.name in ("bias", "beta", "gamma"):
            weight.assign(weight + rng.normal(0, 0.1, weight.shape))
    model(batch, training=True)  # Gives the moving statistics sensible values.
    return model, batch


def compute_logits_and_gradients(network, batch, training):
    with tf.GradientTape() as tape:
        logits = network(batch, training=training)
        loss = tf.reduce_mean(tf.nn.log_softmax(logits)[..., 0] * tf.cast(batch["features"][..., 0], logits.dtype))
    gradients = tape.gradient(
        loss, [weight.value for weight in network.trainable_variables], unconnected_gradients="zero"
    )
    return logits.numpy(), [gradient.numpy() for gradient in gradients]


@pytest.mark.slow
@pytest.mark.parametrize("training", [False, True])
def test_kernels_and_reference_ops_match_the_stock_keras_network_in_float64(s3dis, training):
    """Logits must match on every input, and all gradients on at least one.

    Gradients jump by several percent whenever float32 rounding changes the sign of a deep activation, in stock ops
    too. That happens on some inputs, whereas a defect would show on all of them.
    """
    model, batch = s3dis
    reference = ReferenceNetwork(model, "float64")
    unmatched = [contextlib.nullcontext, plain_definitions]
    for seed in range(1, 12):
        batch = batch | {"features": tf.constant(np.random.default_rng(seed).normal(size=(2, 4096, 6)), tf.float32)}
        expected_logits, expected_gradients = compute_logits_and_gradients(reference, batch, training)
        norms = np.array([np.linalg.norm(gradient) for gradient in expected_gradients])
        for implementation in list(unmatched):
            with implementation():
                logits, gradients = compute_logits_and_gradients(model, batch, training)
            assert np.abs(logits - expected_logits).max() < 5e-4 * np.abs(expected_logits).max()
            errors = np.array([np.linalg.norm(a - b) for a, b in zip(gradients, expected_gradients, strict=True)])
            if (errors <= 0.01 * norms + 1e-6 * norms.max()).all():
                unmatched.remove(implementation)
        if not unmatched:
            break
    assert not unmatched


def test_moving_statistics_converge_in_a_few_steps():
    layer = SharedMLP(4)
    x = tf.random.stateless_normal((1, 500, 3), [0, 0], mean=5.0)
    for _ in range(3):
        trained = layer(x, training=True)
    np.testing.assert_allclose(layer(x), trained, atol=1e-4)


def test_momentum_reaches_its_set_value():
    layer = SharedMLP(1)
    x = tf.ones((1, 8, 1))
    layer.build(x.shape)
    layer.update_count.assign(5000)
    layer(x, training=True)
    np.testing.assert_allclose(layer.moving_statistics[:, 0], [0.01 * layer.kernel[0, 0], 0.99], rtol=1e-5)


def test_ramps_cover_consecutive_intervals_after_loading(tmp_path):
    RandLANet(6, 2, (4,), detail=3, ramps=[(1, 2.0, 10.0)]).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    model.point_head.hidden_layers = []
    detail = tf.constant([[[9.0, 1.0, 9.0], [0.0, 3.125, 0.0], [0.0, 11.0, 0.0]]])
    ramps = model.point_head.compute_embedding(tf.zeros((1, 3, 8)), detail)[0, :, 8 + 3 :]
    np.testing.assert_allclose(ramps, [[-1] * 16, [1, 1, -0.5] + [-1] * 13, [1] * 16], atol=1e-5)


@pytest.mark.parametrize(("widths", "channels", "classes"), [((6,), 1, 2), ((8, 12, 20), 11, 7)])
def test_networks_of_any_size_load_from_a_keras_file(tmp_path, widths, channels, classes):
    model = RandLANet(channels, classes, widths)
    batch = make_batch(50, [3] * len(widths), channels)
    model(batch, training=True)
    model.save(tmp_path / "model.keras")
    logits = keras.saving.load_model(tmp_path / "model.keras")(batch)
    assert logits.shape == (2, 50, classes)
    np.testing.assert_array_equal(logits, model(batch))


@pytest.mark.parametrize(
    ("layer", "arguments", "shape"),
    [
        (Linear(5), lambda batch: [batch["features"]], (2, 40, 5)),
        (SharedMLP(5, slope=1.0, momentum=0.9), lambda batch: [batch["features"]], (2, 40, 5)),
        (
            FeaturePropagation(5),
            lambda batch: [batch["features"], batch["features"][:, :10], batch["upsample_0"]],
            (2, 40, 5),
        ),
        (LocalSpatialEncoding(4), lambda batch: [batch["xyz_0"], batch["neighbors_0"], []], (8, 4)),
        (
            LocalSpatialEncoding(4, first=False),
            lambda batch: [batch["xyz_0"], batch["neighbors_0"], [tf.ones((8, 4))]],
            (5, 4),
        ),
        (ResidualBlock(8), lambda batch: [batch["features"], batch["xyz_0"], batch["neighbors_0"]], (2, 40, 16)),
        (Backbone([8], stem=4), lambda batch: [batch], (2, 40, 16)),
    ],
)
def test_every_layer_is_rebuilt_from_its_config(layer, arguments, shape):
    inputs = arguments(make_batch(40, [4]))
    restored_layer = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
    output = layer(*inputs)
    restored_layer(*inputs)
    restored_layer.set_weights(layer.get_weights())
    assert output.shape == shape
    np.testing.assert_array_equal(restored_layer(*inputs), output)
