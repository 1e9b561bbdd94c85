import keras
import numpy as np
import pytest
import tensorflow as tf

from randla_ssl.training.optimizer import Adam, orthogonalize_matrix


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_orthogonalization_keeps_the_singular_vectors_and_levels_the_values(shape):
    matrix = np.random.default_rng(0).normal(size=shape).astype(np.float32) * np.geomspace(1e-4, 1e-3, shape[1])
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalize_matrix(tf.constant(matrix, tf.float32)).numpy() @ right.T
    np.testing.assert_allclose(core, np.diag(np.diag(core)), atol=1e-3)
    np.testing.assert_allclose(np.diag(core), 1, atol=0.35)


def test_orthogonalized_updates_solve_an_ill_conditioned_problem():
    rng = np.random.default_rng(0)
    inputs = (rng.normal(size=(64, 16)) * np.geomspace(0.1, 1, 16)).astype(np.float32)
    expected = rng.normal(0, 0.1, (16, 16)).astype(np.float32)
    weight = keras.Variable(np.zeros((16, 16), np.float32))
    optimizer = Adam({"kernel": weight}, orthogonalize=True)

    @tf.function
    def run_step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(tf.matmul(inputs, weight.value - expected)))
        optimizer.minimize(loss, tape)

    for learning_rate in np.linspace(0.05, 0, 150):
        optimizer.learning_rate.assign(learning_rate)
        run_step()
    np.testing.assert_allclose(weight.numpy(), expected, atol=0.02)
