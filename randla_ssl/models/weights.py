"""Read and assign variables by name."""

from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from randla_ssl.errors import InputError

type NamedVariables = Mapping[str, keras.Variable | tf.Variable]


def get_named_weights(model: keras.Layer, prefix: str = "") -> dict[str, keras.Variable]:
    """List a model's weights under the names that runs store them by.

    Args:
        model: A built model.
        prefix: Text to put before each name.

    Returns:
        Each weight, by its Keras path.
    """
    return {prefix + weight.path: weight for weight in model.weights}


def read_variables(variables: NamedVariables) -> dict[str, np.ndarray]:
    """Copy variables to the host.

    Args:
        variables: The variables by name.

    Returns:
        Their values by name.
    """
    return {name: variable.numpy() for name, variable in variables.items()}


def find_mismatch(variables: NamedVariables, values: Mapping[str, np.ndarray]) -> str | None:
    """Find a variable that has no value of its shape.

    Args:
        variables: The variables by name.
        values: Stored values by name.

    Returns:
        The name of the first such variable, or None if there is none.
    """
    for name, variable in variables.items():
        if name not in values or values[name].shape != tuple(variable.shape):
            return name
    return None


def assign_variables(variables: NamedVariables, values: Mapping[str, np.ndarray], origin: str) -> None:
    """Assign each variable the value of the same name.

    Args:
        variables: The variables by name.
        values: Stored values by name. Further ones are ignored.
        origin: Where the values came from, for the error message.

    Raises:
        InputError: A value is missing or has another shape. No variable has then been changed.
    """
    name = find_mismatch(variables, values)
    if name is not None:
        raise InputError(f"{origin}: does not fit the run's network: no {name} of shape {tuple(variables[name].shape)}")
    for name, variable in variables.items():
        variable.assign(values[name])
