"""Benchmark the network against the reference Keras implementation. Each implementation runs in its own process."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from benchmarks.harness import (
    BenchmarkOptions,
    BenchmarkResult,
    get_peak_memory_gb,
    measure_min_time,
    run_in_subprocess,
)
from benchmarks.scans import sample_crops

# `optimized` is this project's network. `graph` and `xla` are the reference network without and with XLA compilation.
type Implementation = Literal["optimized", "graph", "xla"]

REFERENCE_IMPLEMENTATIONS: tuple[Implementation, ...] = ("graph", "xla")
S3DIS_OPTIONS = BenchmarkOptions(batch_size=6, point_count=40_960, widths=(16, 64, 128, 256, 512))
S3DIS_CLASS_COUNT = 13
S3DIS_MODEL_ARGUMENTS: dict[str, Any] = {"channels": 6, "outputs": S3DIS_CLASS_COUNT}
# The default configuration for the village scan, without the head's extra inputs, which the reference network lacks.
SMALL_OPTIONS = BenchmarkOptions(batch_size=4, point_count=4096, widths=(16, 32, 64, 128))
SMALL_MODEL_ARGUMENTS: dict[str, Any] = {"channels": 74, "outputs": 5, "stem": 32, "dropout": 0.0}
LEARNING_RATE = 0.001
CALIBRATION_POINT_COUNT = 2048


class _Measurement(NamedTuple):
    """The time and memory of one implementation. `output` is its logits, or its first loss if it trains."""

    seconds: float
    peak_memory_gb: float
    output: np.ndarray


def get_subsampling_ratios(widths: Sequence[int]) -> list[int]:
    """Get RandLA-Net's subsampling ratios for an encoder.

    Args:
        widths: Channel count of each encoder level.

    Returns:
        One ratio per level: 4 for the first four levels and 2 for the rest.
    """
    return [4 if level < 4 else 2 for level in range(len(widths))]


def benchmark_network(
    name: str,
    default_options: BenchmarkOptions,
    model_arguments: Mapping[str, Any],
    user_options: BenchmarkOptions,
    *,
    training: bool,
) -> BenchmarkResult:
    """Benchmark a forward pass or a training step, and check that all implementations agree.

    Args:
        name: Name of the benchmark.
        default_options: Values for the fields of `user_options` that are None.
        model_arguments: Keyword arguments of `RandLANet`, except `widths`.
        user_options: Benchmark options from the command line.
        training: Whether to time a training step instead of a forward pass.

    Returns:
        The comparison with the lowest time and the lowest peak memory of the reference implementations.
    """
    overrides = {key: value for key, value in vars(user_options).items() if value is not None}
    options = dataclasses.replace(default_options, **overrides)
    assert options.batch_size and options.point_count, (
        f"batch_size={options.batch_size} and point_count={options.point_count} must be positive"
    )
    xyz = run_in_subprocess(sample_crops, options, options.batch_size, options.point_count)
    measure = functools.partial(_measure_implementation, options, xyz, model_arguments, training=training)
    optimized = run_in_subprocess(measure, "optimized")
    references = {key: run_in_subprocess(measure, key) for key in REFERENCE_IMPLEMENTATIONS}

    # The implementations sample different dropout masks, so their training losses are only approximately equal.
    relative_tolerance = 0.02 if training else 1e-3
    for implementation, reference in references.items():
        np.testing.assert_allclose(
            optimized.output,
            reference.output,
            atol=relative_tolerance * np.abs(reference.output).max(),
            err_msg=f"{name}: the optimized network's output differs from the reference network's ({implementation})",
        )
    fastest_implementation = min(references, key=lambda key: references[key].seconds)
    return BenchmarkResult(
        name,
        optimized.seconds,
        f"literal Keras ({fastest_implementation})",
        references[fastest_implementation].seconds,
        optimized.peak_memory_gb,
        min(reference.peak_memory_gb for reference in references.values()),
        notes={f"{implementation}_s": reference.seconds for implementation, reference in references.items()},
    )


def _measure_implementation(
    options: BenchmarkOptions,
    xyz: np.ndarray,
    model_arguments: Mapping[str, Any],
    implementation: Implementation,
    *,
    training: bool,
) -> _Measurement:
    """Return the measurement of `implementation` on the crops `xyz` (B, N, 3), with random features and labels."""
    import keras
    import tensorflow as tf

    from benchmarks.literal import ReferenceNetwork
    from randla_ssl.models.network import RandLANet
    from randla_ssl.ops.pyramid import build_pyramid

    assert options.widths
    rng = np.random.default_rng(0)
    ratios = get_subsampling_ratios(options.widths)

    def sample_pyramid(points: np.ndarray) -> dict[str, tf.Tensor]:
        return build_pyramid(points, rng.integers(0, 2**31, points.shape[:2], np.int32), ratios)

    batch = sample_pyramid(xyz)
    sensor_features = rng.random((*xyz.shape[:2], model_arguments["channels"] - 3), np.float32)
    batch["features"] = tf.concat([xyz, sensor_features], axis=-1)
    batch["labels"] = tf.constant(rng.integers(0, model_arguments["outputs"], xyz.shape[:2]))
    keras.utils.set_random_seed(0)
    model = RandLANet(widths=options.widths, **model_arguments)
    # One pass in training mode initializes the batch normalization statistics, which keeps the logits in a range where
    # they can be compared. The reference network copies these statistics.
    calibration_batch = sample_pyramid(xyz[:1, :CALIBRATION_POINT_COUNT])
    calibration_batch["features"] = batch["features"][:1, :CALIBRATION_POINT_COUNT]
    model(calibration_batch, training=True)

    network = model if implementation == "optimized" else ReferenceNetwork(model)
    run_step = _make_training_step(network, implementation) if training else lambda inputs: network(inputs)
    compiled_step = tf.function(run_step, jit_compile=implementation == "xla", autograph=False)
    seconds, output = measure_min_time(lambda: compiled_step(batch).numpy(), options.repeats)
    return _Measurement(seconds, get_peak_memory_gb(), output)


def _make_training_step(network: Any, implementation: Implementation) -> Callable[[Any], Any]:
    """Return a function that applies one Adam update to `network` for a batch, and returns the loss."""
    import keras
    import tensorflow as tf

    from randla_ssl.models.weights import get_named_weights
    from randla_ssl.training.optimizer import Adam

    variables = network.trainable_variables
    if implementation == "optimized":
        optimizer = Adam(get_named_weights(network))
        optimizer.learning_rate.assign(LEARNING_RATE)
    else:
        keras_optimizer = keras.optimizers.Adam(LEARNING_RATE)
        keras_optimizer.build(variables)

    def run_training_step(batch: Mapping[str, tf.Tensor]) -> tf.Tensor:
        with tf.GradientTape() as tape:
            logits = network(batch, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(batch["labels"], logits))
        if implementation == "optimized":
            optimizer.minimize(loss, tape)
        else:
            keras_optimizer.apply(tape.gradient(loss, variables), variables)
        return loss

    return run_training_step


BENCHMARKS = {
    "forward": functools.partial(benchmark_network, "forward", S3DIS_OPTIONS, S3DIS_MODEL_ARGUMENTS, training=False),
    "train-step": functools.partial(
        benchmark_network, "train-step", S3DIS_OPTIONS, S3DIS_MODEL_ARGUMENTS, training=True
    ),
    "train-step-small": functools.partial(
        benchmark_network, "train-step-small", SMALL_OPTIONS, SMALL_MODEL_ARGUMENTS, training=True
    ),
}
