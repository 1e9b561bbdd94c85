"""Adam, with one fused update for each weight."""

from collections.abc import Mapping

import keras
import tensorflow as tf

from randla_ssl.models.layers import assign_local
from randla_ssl.training.distribution import all_reduce_sum, get_strategy

MOMENTUM = 0.95
MIN_ORTHOGONALIZED_WIDTH = 16
NEWTON_SCHULZ_ITERATIONS = 5
# An odd quintic with these coefficients, iterated, maps singular values from about 0.002 to 1 into 0.7 to 1.2.
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)


def orthogonalize_matrix(matrix: tf.Tensor) -> tf.Tensor:
    """Bring the singular values of a matrix close to 1 by Newton-Schulz iteration, and keep its singular vectors.

    Args:
        matrix: (m, n) float32.

    Returns:
        (m, n) float32.
    """
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = tf.math.l2_normalize(tf.transpose(matrix) if is_tall else matrix, epsilon=1e-24)
    identity = tf.eye(x.shape[0])
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = tf.matmul(x, x, transpose_b=True)
        x = tf.matmul(linear * identity + tf.matmul(gram, cubic * identity + quintic * gram), x)
    return tf.transpose(x) if is_tall else x


class Adam:
    """Adam with decoupled weight decay on the matrices.

    Keras's implementation runs a dozen ops for each weight, which is a tenth of a small network's step.

    Args:
        weights: The variables by name. Those that are not trainable are ignored.
        weight_decay: The decay for each unit of learning rate.
        orthogonalize: Whether large matrices follow their orthogonalized momentum instead, as in Muon.

    Attributes:
        weights: The trainable variables.
        learning_rate: A scalar variable, which the training loop sets for each epoch.
        moments: For each weight, the moving averages of its gradient and of its squared gradient.
        variables: The optimizer's state by name, for checkpoints.
    """

    def __init__(
        self, weights: Mapping[str, keras.Variable], weight_decay: float = 0.0, *, orthogonalize: bool = False
    ):
        trainable_weights = {name: weight.value for name, weight in weights.items() if weight.trainable}
        self.weights = list(trainable_weights.values())
        self._weight_decay = weight_decay
        self._orthogonalize = orthogonalize
        with get_strategy().scope():
            self.learning_rate = tf.Variable(0.0, trainable=False)
            self._step_count = tf.Variable(0.0, trainable=False)
            self.moments = [
                [tf.Variable(tf.zeros(weight.shape), trainable=False) for _ in range(2)] for weight in self.weights
            ]
        self.variables = {"adam/step_count": self._step_count}
        for name, (first_moment, second_moment) in zip(trainable_weights, self.moments, strict=True):
            self.variables |= {f"adam/first_moment/{name}": first_moment, f"adam/second_moment/{name}": second_moment}

    def minimize(self, loss: tf.Tensor, tape: tf.GradientTape) -> tf.Tensor:
        """Update the weights, inside a step.

        Args:
            loss: This replica's part of the loss.
            tape: The tape that recorded it.

        Returns:
            The number of updates so far, including this one.
        """
        # A bias that batch norm cancels has no gradient.
        gradients = all_reduce_sum(
            {
                index: tf.convert_to_tensor(gradient)
                for index, gradient in enumerate(tape.gradient(loss, self.weights))
                if gradient is not None
            }
        )
        step_count = self._step_count + 1.0
        assign_local(self._step_count, step_count)
        beta1 = tf.constant(0.9)
        beta2 = tf.constant(0.999)
        hyperparameters = {
            "lr": self.learning_rate.read_value(),
            "beta1": beta1,
            "beta2": beta2,
            "beta1_power": beta1**step_count,
            "beta2_power": beta2**step_count,
            "epsilon": tf.constant(1e-7),
        }
        decay_factor = 1 - hyperparameters["lr"] * self._weight_decay
        for index, gradient in gradients.items():
            weight = self.weights[index]
            first_moment, second_moment = self.moments[index]
            if self._weight_decay and len(weight.shape) == 2:
                assign_local(weight, weight * decay_factor)
            if self._orthogonalize and len(weight.shape) == 2 and min(weight.shape) >= MIN_ORTHOGONALIZED_WIDTH:
                gradient = tf.ensure_shape(gradient, weight.shape)
                momentum = MOMENTUM * first_moment + gradient
                assign_local(first_moment, momentum)
                # The factor gives the update the root mean square that Adam's typically has.
                step_size = hyperparameters["lr"] * 0.2 * max(weight.shape) ** 0.5
                assign_local(weight, weight - step_size * orthogonalize_matrix(gradient + MOMENTUM * momentum))
                continue
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle, m=first_moment.handle, v=second_moment.handle, grad=gradient, **hyperparameters
            )
        return step_count
