"""Find and load the native kernels, and decide for each op whether they or its reference implementation run."""

import contextlib
import functools
import logging
import os
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from randla_ssl.errors import InputError

logger = logging.getLogger(__name__)
KERNEL_DIRECTORY = Path(os.environ.get("RANDLA_SSL_KERNEL_DIR", Path(__file__).parent))
CUDA_LIBRARY = KERNEL_DIRECTORY / "_cuda.so"
_use_reference = ContextVar("use_reference", default=False)
_cuda_loaded = False
precision = "float32"  # Set by `device.set_precision`.


def list_runnable_variants() -> list[str]:
    """Return the instruction sets that this processor supports, widest first."""
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    features = {*extensions.get("baseline", []), *extensions.get("found", [])}
    # NumPy named single extensions before 2.4, and names whole levels since.
    feature_names = {"avx512": {"X86_V4", "AVX512_SKX"}, "avx2": {"X86_V3", "AVX2"}}
    return [*(variant for variant, names in feature_names.items() if features & names), "baseline"]


@functools.cache
def get_variant() -> str:
    """Select the CPU kernels.

    Returns:
        `avx512`, `avx2`, `baseline`, or `plain` for the reference implementations.

    Raises:
        InputError: RANDLA_SSL_KERNELS names a variant that this processor does not support.
    """
    choices = [*list_runnable_variants(), "plain", "xla"]
    requested_variant = os.environ.get("RANDLA_SSL_KERNELS", choices[0])
    if requested_variant not in choices:
        raise InputError(
            f"RANDLA_SSL_KERNELS is {requested_variant!r}, but this processor runs only {', '.join(choices)}"
        )
    version_path = KERNEL_DIRECTORY / "_built_for.txt"
    if requested_variant == "plain":
        return requested_variant
    if not version_path.exists():
        cause = "were not built (reinstall with a C++ compiler)"
    elif version_path.read_text().split(".")[:2] != tf.__version__.split(".")[:2]:
        cause = f"were built for TensorFlow {version_path.read_text()}, not {tf.__version__} (reinstall)"
    else:
        return choices[0] if requested_variant == "xla" else requested_variant
    logger.warning("The native kernels %s; the slower reference implementations run instead.", cause)
    return "plain"


@functools.cache
def load_ops(library: str) -> Any:
    """Load a library's ops unconditionally, as the gradient of an op that has already run needs.

    Args:
        library: `geometry` or `network`.

    Returns:
        A module with a function for each op.
    """
    return tf.load_op_library(str(KERNEL_DIRECTORY / f"_{library}_{get_variant()}.so"))


def load_cuda(path: Path = CUDA_LIBRARY) -> None:
    """Register the ops' GPU kernels. This cannot be undone, so `device` tests them in another process first.

    Args:
        path: The shared library of the CUDA kernels.
    """
    global _cuda_loaded
    load_ops("geometry")
    load_ops("network")
    tf.load_op_library(str(path))
    _cuda_loaded = True


def find_source_directory() -> Path:
    """Return the directory of the kernels' sources and `build.py`: a wheel's copy, or else the checkout's."""
    package_directory = Path(__file__).parent
    installed_directory = package_directory / "_sources"
    return installed_directory if installed_directory.exists() else package_directory.parents[1] / "tf_ops"


def list_gpus() -> list[tf.config.PhysicalDevice]:
    """Return the GPUs that are visible to TensorFlow."""
    return tf.config.get_visible_devices("GPU")


def get_backend() -> str:
    """Return what the network runs on: `cpu` kernels, `cuda` kernels, or reference implementations under `xla`."""
    if os.environ.get("RANDLA_SSL_KERNELS") == "xla":
        return "xla"
    return "cuda" if _cuda_loaded else "xla" if list_gpus() else "cpu"


def get_kernels(library: str) -> Any:
    """Select a library's native ops.

    Args:
        library: `geometry` or `network`.

    Returns:
        The module of its ops, or None if the reference implementations must run.
    """
    # With a GPU, a CPU kernel inside the network would force two copies.
    if _use_reference.get() or get_variant() == "plain" or (library == "network" and get_backend() != "cpu"):
        return None
    return load_ops(library)


def get_edge_kernels(neighbors: tf.Tensor | None = None, width: int = 8) -> Any:
    """Select the native `network` ops, for an op that also has a CUDA kernel.

    Args:
        neighbors: For an op on position features, the neighbor indices (B, N, K). The CUDA kernels need K ≤ 16.
        width: The width of the position features. The CUDA kernels need a multiple of 4 from 8 to 256.

    Returns:
        The module of the ops, or None if the reference implementation must run.
    """
    if _use_reference.get() or get_backend() != "cuda":
        return get_kernels("network")
    k = 1 if neighbors is None else neighbors.shape[-1]
    return load_ops("network") if k is not None and k <= 16 and width in range(8, 257, 4) else None


def convert_to_arrays(outputs: Iterable[tf.Tensor]) -> list[np.ndarray]:
    """Return a kernel's newly allocated `outputs` as writable arrays, without the copy that `numpy()` makes."""
    return [output.__array__() for output in outputs]


def multiply_matrices(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Multiply in a reference implementation. Only this function applies mixed precision.

    Args:
        x: (..., I).
        kernel: (I, O).

    Returns:
        x @ kernel, (..., O), in the dtype of `x`.
    """
    if precision == "float32":
        return tf.matmul(x, kernel)
    return tf.cast(tf.matmul(tf.cast(x, precision), tf.cast(kernel, precision)), x.dtype)


@contextlib.contextmanager
def plain_definitions() -> Iterator[None]:
    """Make the ops that are called or traced in this context use their reference implementations."""
    token = _use_reference.set(True)
    try:
        yield
    finally:
        _use_reference.reset(token)
