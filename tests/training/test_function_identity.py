"""The hash of a user's function changes with its behavior, and with nothing else."""

import textwrap

import keras
import pytest

from randla_ssl.training.function_identity import identify_callback, identify_function

PREAMBLE = "import argparse, functools, logging, keras, numpy as np, tensorflow as tf\n"
# Each program defines `loss` from the literal that replaces GAMMA.
PROGRAMS = [
    "loss = lambda x: x.unused ** GAMMA",
    "def loss(x, gamma=GAMMA): return x ** gamma",
    "gamma = GAMMA\nlogger = logging.getLogger('example')\ndef loss(x): logger.info('step'); return x ** gamma",
    "def helper(x): return helper(x) ** GAMMA\ndef loss(x): return [helper(item) for item in x]",
    "def create_loss(gamma): return lambda x: x ** gamma\nloss = create_loss(GAMMA)",
    "loss = functools.partial(tf.pow, y=GAMMA)",
    "loss = tf.function(lambda x: x ** GAMMA)",
    "weights = np.full(5000, 1); weights[2500] = GAMMA\nloss = lambda x: x * weights",
    "weights = tf.constant([GAMMA])\nloss = lambda x: x * weights",
    "arguments = argparse.Namespace(gamma=GAMMA)\nloss = lambda x: x ** arguments.gamma",
    "options = {'gammas': {GAMMA, 'text'}}\nloss = lambda x: options",
    "layer = keras.layers.Dense(1); layer.build((1,)); layer.kernel.assign([[GAMMA]])\nloss = lambda x: layer(x)",
    "node = [GAMMA]\nfor _ in range(60): node = [node, node]\nnode.append(node)\nloss = lambda x: node",
    "loss = keras.losses.CategoricalFocalCrossentropy(gamma=GAMMA, from_logits=True)",
    """
    class Focal(keras.losses.Loss):
        def __init__(self, gamma): super().__init__(); self._gamma = gamma
        def call(self, targets, logits): return logits ** self._gamma
    loss = Focal(GAMMA)
    """,
    """
    class Focal:
        gamma = GAMMA
        def compute_loss(self, x): return x ** self.gamma
    loss = Focal().compute_loss
    """,
]


def identify_program(program, gamma, prefix=""):
    namespace = {"__name__": "example"}
    exec(PREAMBLE + prefix + textwrap.dedent(program).replace("GAMMA", gamma), namespace)
    return identify_function(namespace["loss"])


@pytest.mark.parametrize("program", PROGRAMS)
def test_hash_depends_on_a_parameter_but_not_on_line_numbers_or_object_identity(program):
    assert identify_program(program, "2") == identify_program(program, "2", prefix="# A comment.\nunused = 1\n")
    assert identify_program(program, "2") != identify_program(program, "3")


def test_hash_of_a_callback_depends_on_its_arguments_but_not_on_its_state():
    callback = keras.callbacks.EarlyStopping("val_miou", patience=3, mode="max")
    expected_identity = identify_callback(callback)
    callback.on_train_begin()
    callback.on_epoch_end(0, {"val_miou": 50.0})
    assert identify_callback(callback) == expected_identity
    assert identify_callback(keras.callbacks.EarlyStopping("val_miou", patience=4, mode="max")) != expected_identity
