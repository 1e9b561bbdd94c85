"""Choose the device, and the kernels that the network runs on it."""

import contextlib
import functools
import hashlib
import json
import logging
import os
import platform
import runpy
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import tensorflow as tf

from randla_ssl.config.schema import Precision
from randla_ssl.errors import InputError
from randla_ssl.filesystem import create_temporary_directory, get_cache_directory
from randla_ssl.ops import library
from randla_ssl.ops.dense import batch_norm
from randla_ssl.ops.neighbors import knn
from randla_ssl.ops.pooling import attentive_pool, position_moments
from randla_ssl.ops.sampling import max_pool

logger = logging.getLogger(__name__)
Choice = Literal["auto", "cpu", "gpu"]
_SELF_TEST_CODE = "import sys; from randla_ssl.ops.device import _print_mismatches; _print_mismatches(*sys.argv[1:])"
_SELF_TEST_TIMEOUT_SECONDS = 300
_GPU_INSTALL_COMMAND = 'pip install "randla-ssl[gpu]"'


def select_device(choice: Choice = "auto") -> None:
    """Select the device and, on a GPU, load the CUDA kernels. Their first use builds and tests them.

    Call it before any tensor exists: TensorFlow fixes its devices for the whole process on first use.

    Args:
        choice: `cpu`, `gpu`, or `auto` for a GPU if one is visible.

    Raises:
        InputError: `choice` is invalid, or that device is unavailable.
    """
    if choice not in get_args(Choice):
        raise InputError(f"the device must be auto, cpu or gpu, not {choice!r}")
    if choice == "gpu" and not library.list_gpus():
        raise InputError(
            "the device is gpu, but TensorFlow sees none: check nvidia-smi and CUDA_VISIBLE_DEVICES, "
            f"and run {_GPU_INSTALL_COMMAND}"
        )
    if choice == "cpu" and library.list_gpus():
        try:
            tf.config.set_visible_devices([], "GPU")
        except RuntimeError:
            raise InputError("the device is cpu, but this process already uses the GPU: start a new one") from None
    for gpu in library.list_gpus():
        # A caller that has already initialized TensorFlow keeps its memory policy.
        with contextlib.suppress(RuntimeError, ValueError):
            tf.config.experimental.set_memory_growth(gpu, enable=True)
    if library.list_gpus() and library.get_variant() != "plain" and os.environ.get("RANDLA_SSL_KERNELS") != "xla":
        _enable_cuda_kernels()


def set_precision(precision: Precision) -> None:
    """Set the dtype of the reference implementations' matrix products, for functions that are traced from now on.

    Args:
        precision: `float32` or `bfloat16`. All other operations stay float32.

    Raises:
        InputError: `precision` is invalid.
    """
    if precision not in get_args(Precision):
        raise InputError(f"the precision must be float32 or bfloat16, not {precision!r}")
    library.precision = precision


def use_xla() -> bool:
    """Return whether the network consists of stock ops, and should be compiled with `jit_compile=True`."""
    return library.get_backend() == "xla"


def describe_device() -> str:
    """Return the device and the kernels in use, as two sentences for the log."""
    device_names = ", ".join(_get_gpu_names()) or "CPU"
    if library.get_backend() == "cpu":
        return f"Device: {device_names}. Kernels: {library.get_variant()}."
    network_kernels = "plain under XLA" if use_xla() else "CUDA"
    variant = library.get_variant()
    return f"Device: {device_names}. Kernels: {network_kernels} in {library.precision}, {variant} for geometry."


@contextlib.contextmanager
def explain_out_of_memory() -> Iterator[None]:
    """Convert an out-of-memory error into an `InputError` that names the settings to lower."""
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        owner = "GPU" if library.list_gpus() and not isinstance(error, MemoryError) else "machine"
        raise InputError(f"the {owner} ran out of memory: lower data.batch, data.points or network.widths") from error


def run_self_test(library_path: Path) -> str:
    """Compare a CUDA library with the reference implementations.

    The test runs in a separate process, because a faulty kernel can corrupt the CUDA context. A completed comparison
    is cached for this library, machine and driver. An error or a crash is never cached, since it may be transient.

    Args:
        library_path: The shared library of the CUDA kernels.

    Returns:
        The reason why the library must not be used, or "" if it passed.
    """
    driver_path = Path("/proc/driver/nvidia/version")
    driver_version = driver_path.read_text() if driver_path.exists() else ""
    digest = _compute_digest([library_path], [platform.node(), *_get_gpu_names(), driver_version])
    cache_name = f"cuda-self-test-{digest}.json"
    try:
        mismatched_ops = json.loads((get_cache_directory() / cache_name).read_text())
    except OSError, ValueError:
        logger.info("Comparing the CUDA kernels with the reference implementations, once for this machine.")
        environment = os.environ | {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [
            sys.executable,
            "-P",
            "-c",
            _SELF_TEST_CODE,
            str(library_path),
            "GPU" if library.list_gpus() else "CPU",
        ]
        try:
            process = subprocess.run(
                command, env=environment, capture_output=True, text=True, timeout=_SELF_TEST_TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            return f"timeout after {_SELF_TEST_TIMEOUT_SECONDS} seconds"
        if process.returncode:
            return f"exit status {process.returncode}: {process.stderr.strip().rpartition(os.linesep)[2]}"
        mismatched_ops = json.loads(process.stdout.splitlines()[-1])
        with contextlib.suppress(OSError):
            (get_cache_directory() / cache_name).write_text(json.dumps(mismatched_ops))
    return f"wrong results from {', '.join(mismatched_ops)}" if mismatched_ops else ""


def find_mismatched_ops(width: int, tolerance: float = 1e-4) -> list[str]:
    """Compare each op that has a CUDA kernel with its reference implementation, on two small random clouds.

    Args:
        width: The width of the features.
        tolerance: The largest accepted ‖actual − expected‖ / ‖expected‖ of an output or a gradient.

    Returns:
        The names of the ops that differ.
    """
    # With this seed, no position layer of width 8 or 72 has an output within 6e-6 of zero, where float32 rounding
    # would change the activation's gradient.
    rng = np.random.default_rng(5)
    point_count = 37
    k = 16

    def generate_floats(*shape: int) -> tf.Tensor:
        return tf.constant(rng.normal(size=shape), tf.float32)

    # Rounding creates ties, among distances and among maxima.
    xyz = tf.round(4 * generate_floats(2, point_count, 3)) / 4
    x = tf.round(2 * generate_floats(2, point_count, width))
    neighbors = tf.constant(rng.integers(0, point_count, (2, point_count, k)), tf.int32)
    layers = [generate_floats(8, width) / 3, generate_floats(width + 1, width) / width**0.5]
    score_kernel = generate_floats(2 * width, 2 * width) / width**0.5
    gamma = generate_floats(width)
    beta = generate_floats(width)
    residual = generate_floats(2, point_count, width)
    inputs = [x, *layers, score_kernel, gamma, beta, residual]
    cases: dict[str, Callable[[], Any]] = {
        "knn": lambda: knn(xyz, None, k),
        "max_pool": lambda: max_pool(x, neighbors, neighbors[:, ::2, 0]),
        "position_moments": lambda: [position_moments(xyz, neighbors, layers[:depth], 0.2) for depth in (0, 1, 2)],
        "attentive_pool": lambda: [
            attentive_pool(xyz, neighbors, layers[:depth], x, score_kernel, 0.2) for depth in (1, 2)
        ],
        "batch_norm": lambda: [batch_norm(x, gamma, beta, addend, 1e-6, 0.2) for addend in (None, residual)],
    }

    def compute_results(case: Callable[[], Any]) -> list[np.ndarray]:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = [tf.cast(y, tf.float32) for y in tf.nest.flatten(case())]
            loss = sum(tf.reduce_sum(y * np.random.default_rng(1).normal(size=y.shape)) for y in outputs)
        gradients = tape.gradient(loss, inputs, unconnected_gradients="zero")
        return [tf.convert_to_tensor(result).numpy() for result in [*outputs, *gradients]]

    def matches_reference(case: Callable[[], Any]) -> bool:
        with library.plain_definitions(), tf.device("CPU"):
            expected_results = compute_results(case)
        return all(
            np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)
            for actual, expected in zip(compute_results(case), expected_results, strict=True)
        )

    return [name for name, case in cases.items() if not matches_reference(case)]


def _get_gpu_names() -> list[str]:
    return [tf.config.experimental.get_device_details(gpu).get("device_name", "GPU") for gpu in library.list_gpus()]


def _compute_digest(paths: list[Path], properties: list[Any]) -> str:
    digest = hashlib.sha256(repr([tf.__version__, *properties]).encode())
    for path in paths:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:32]


@functools.cache
def _enable_cuda_kernels() -> None:
    try:
        library_path = library.CUDA_LIBRARY if library.CUDA_LIBRARY.exists() else _build_cuda_library()
    except (RuntimeError, subprocess.CalledProcessError, OSError) as error:
        logger.warning(
            "The CUDA kernels could not be built (%s), so the slower reference implementations run. "
            "The build needs a C++ compiler, and the nvcc that %s installs.",
            error,
            _GPU_INSTALL_COMMAND,
        )
        return
    if failure := run_self_test(library_path):
        logger.warning(
            "The CUDA kernels failed their self-test (%s), so the slower reference implementations run.", failure
        )
    else:
        library.load_cuda(library_path)


def _build_cuda_library() -> Path:
    """Build the CUDA kernels for the visible GPUs into the cache, unless they are there.

    An extra cannot add build requirements, so the nvcc of the `gpu` extra is available only after the installation.

    Returns:
        The path of the shared library.
    """
    builder = runpy.run_path(str(library.find_source_directory() / "build.py"))
    details = [tf.config.experimental.get_device_details(gpu) for gpu in library.list_gpus()]
    capabilities = [detail["compute_capability"] for detail in details if "compute_capability" in detail]
    architectures = sorted({10 * major + minor for major, minor in capabilities} or builder["CUDA_ARCHITECTURES"])
    digest = _compute_digest(builder["list_cuda_sources"](), [platform.machine(), architectures])
    library_path = get_cache_directory() / f"cuda-kernels-{digest}.so"
    if not library_path.exists():
        logger.info("Building the CUDA kernels, once for this GPU model. This takes about a minute.")
        # Concurrent processes build separately, and the rename is atomic.
        with create_temporary_directory("cuda-build-") as directory:
            temporary_path = Path(directory) / library_path.name
            builder["build_cuda"](temporary_path, Path(directory), architectures=architectures)
            temporary_path.replace(library_path)
    return library_path


def _print_mismatches(library_path: str, device_type: str) -> None:
    """Print the names of the mismatched ops as JSON. `device_type` is CPU only for emulated kernels."""
    library.load_cuda(Path(library_path))
    if not (devices := tf.config.list_logical_devices(device_type)):
        sys.exit("no GPU could be opened")
    mismatched_ops: set[str] = set()
    try:
        for device in devices:
            with tf.device(device.name):
                tf.config.experimental.enable_tensor_float_32_execution(enabled=False)
                mismatched_ops.update(find_mismatched_ops(8), find_mismatched_ops(72))
                # TF32 rounding moves some activations across zero, which changes gradients by a few percent.
                tf.config.experimental.enable_tensor_float_32_execution(enabled=True)
                mismatched_ops.update(find_mismatched_ops(64, tolerance=0.1))
    except tf.errors.OpError as error:
        sys.exit(" ".join(error.message.split()))
    print(json.dumps(sorted(mismatched_ops)))
