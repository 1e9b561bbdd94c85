"""Convert exported functions to ONNX with tf2onnx, which the `onnx` extra installs."""

import os
from pathlib import Path
from types import ModuleType

import tensorflow as tf

from randla_ssl.errors import InputError

OPSET_VERSION = 18


def import_tf2onnx() -> ModuleType:
    """Return the module `tf2onnx`, or raise `InputError` if it is not installed."""
    try:
        import tf2onnx
    except ImportError as error:
        raise InputError(f"--format onnx needs the onnx extra: pip install 'randla-ssl[onnx]' ({error})") from None
    return tf2onnx


def write_onnx_model(function: tf.types.experimental.PolymorphicFunction, path: Path) -> None:
    """Write a function of stock ops as an ONNX model, with its variables as constants.

    Args:
        function: A `tf.function` with an `input_signature` of named specs. It returns a dict of tensors.
        path: The file to write.
    """
    # tf2onnx otherwise copies the whole graph before each optimization pass, to undo one that fails.
    os.environ.setdefault("TF2ONNX_CATCH_ERRORS", "FALSE")
    convert = import_tf2onnx().convert
    convert.from_function(function, function.input_signature, opset=OPSET_VERSION, output_path=str(path))
