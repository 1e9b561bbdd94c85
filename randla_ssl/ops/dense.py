"""Per-point dense and batch normalization ops, each fused with its addend and its activation."""

from typing import Any

import tensorflow as tf

from randla_ssl.ops import library

_X_INPUT_INDEX = 0
_BIAS_INPUT_INDEX = 2


def dense(
    x: tf.Tensor,
    kernel: tf.Tensor,
    bias: tf.Tensor | None = None,
    addend: tf.Tensor | None = None,
    index: tf.Tensor | None = None,
    slope: float = 1.0,
    scale: tf.Tensor | None = None,
) -> tf.Tensor:
    """Compute `leaky_relu(x @ kernel * scale + bias + addend[index])` for every point.

    Args:
        x: The input features, (B, N, I).
        kernel: The weight matrix, (I, O).
        bias: The bias, (O,), or None for no bias.
        addend: The features to add before the activation: (B, N, O), or (B, M, O) if `index` is given.
        index: The row of `addend` for each point, (B, N) int32, or None for the identity mapping.
        slope: The negative slope of the leaky ReLU, in (0, 1]. A slope of 1 applies no activation.
        scale: The factor of each output channel, (O,), or None for no scaling.

    Returns:
        The output features, (B, N, O).
    """
    native_ops = library.get_kernels("network")
    if native_ops:
        if bias is None:
            bias = tf.zeros(kernel.shape[1:])
        y = native_ops.randla_dense(
            x, kernel, bias, _wrap_optional(addend), _wrap_optional(index), _wrap_optional(scale), slope=slope
        )
        y.set_shape([*x.shape[:2], kernel.shape[1]])
        return y
    y = library.multiply_matrices(x, kernel if scale is None else kernel * scale)
    if bias is not None:
        y += bias
    if addend is not None:
        y += addend if index is None else tf.gather(addend, index, batch_dims=1)
    return _apply_leaky_relu(y, slope)


def multiply_small_matrices(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Multiply two small matrices in float32, regardless of the mixed precision setting.

    On a CPU this uses the native dense kernel, because the overhead of `tf.matmul` exceeds the computation.

    Args:
        a: The left operand, (N, I).
        b: The right operand, (I, O).

    Returns:
        The product, (N, O).
    """
    if library.get_kernels("network"):
        return tf.squeeze(dense(tf.expand_dims(a, 0), b), 0)
    return tf.matmul(a, b)


def batch_norm(
    x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, residual: tf.Tensor | None, epsilon: float, slope: float
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Compute `leaky_relu(normalized(x) * gamma + beta + residual)` with the statistics of the batch.

    Args:
        x: The input features, (B, N, C).
        gamma: The scale of each channel, (C,).
        beta: The offset of each channel, (C,).
        residual: The features to add before the activation, (B, N, C), or None.
        epsilon: The value that is added to the variance before the square root.
        slope: The negative slope of the leaky ReLU, in (0, 1]. A slope of 1 applies no activation.

    Returns:
        The output (B, N, C), the batch mean (C,) and the biased batch variance (C,). The two statistics are for
        updating moving averages and have no gradient.
    """
    native_ops = library.get_edge_kernels()
    if native_ops:
        y, mean, variance = native_ops.randla_batch_norm(
            x, gamma, beta, _wrap_optional(residual), slope=slope, epsilon=epsilon
        )
        y.set_shape(x.shape)
        mean.set_shape(gamma.shape)
        variance.set_shape(gamma.shape)
    else:
        mean, variance = tf.nn.moments(x, axes=[0, 1])
        y = (x - mean) * (gamma * tf.math.rsqrt(variance + epsilon)) + beta
        if residual is not None:
            y += residual
        y = _apply_leaky_relu(y, slope)
    return y, tf.stop_gradient(mean), tf.stop_gradient(variance)


def _apply_leaky_relu(x: tf.Tensor, slope: float) -> tf.Tensor:
    return x if slope == 1 else tf.nn.leaky_relu(x, slope)


def _wrap_optional(tensor: tf.Tensor | None) -> list[tf.Tensor]:
    """Return `tensor` as a list of zero or one tensors, which is how a native op takes an optional input."""
    return [] if tensor is None else [tensor]


@tf.RegisterGradient("RandlaDense")
def _compute_dense_gradient(op: Any, dy: tf.Tensor) -> list[tf.Tensor | None]:
    x, kernel, bias, *optional_inputs = op.inputs
    scale = optional_inputs.pop() if op.get_attr("scales") else None
    addend = optional_inputs[:1]
    index = optional_inputs[1:]
    slope = op.get_attr("slope")
    skipped_input_indices = getattr(op, "skip_input_indices", None) or ()
    needs_dx = _X_INPUT_INDEX not in skipped_input_indices
    needs_dbias = _BIAS_INPUT_INDEX not in skipped_input_indices
    # With a slope of 1 the kernel does not read `y`. Passing `dy` instead lets TensorFlow free the output early.
    y = dy if slope == 1 else op.outputs[0]
    scaled_kernel = kernel if scale is None else kernel * scale
    dx, dscaled_kernel, dbias, daddend = library.load_ops("network").randla_dense_grad(
        x, scaled_kernel, bias, addend, index, y, dy, slope=slope, input_gradient=needs_dx, bias_gradient=needs_dbias
    )
    if scale is None:
        dkernel = dscaled_kernel
        dscale = []
    else:
        dkernel = dscaled_kernel * scale
        dscale = [tf.reduce_sum(dscaled_kernel * kernel, axis=0)]
    dindex = [None] if index else []
    return [dx if needs_dx else None, dkernel, dbias if needs_dbias else None, *daddend, *dindex, *dscale]


@tf.RegisterGradient("RandlaBatchNorm")
def _compute_batch_norm_gradient(op: Any, dy: tf.Tensor, *_statistics_gradients: tf.Tensor) -> list[tf.Tensor]:
    x, gamma, beta, *residual = op.inputs
    _, mean, variance = op.outputs
    dx, dgamma, dbeta, dresidual = library.load_ops("network").randla_batch_norm_grad(
        x, gamma, beta, residual, mean, variance, dy, slope=op.get_attr("slope"), epsilon=op.get_attr("epsilon")
    )
    return [dx, dgamma, dbeta, *dresidual]
