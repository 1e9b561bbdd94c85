"""Compile the kernels into `randla_ssl/ops/_<library>_<variant>.so`.

Each library's directory holds `ops.cc`, its TensorFlow adapter, and kernels that do not depend on TensorFlow. The
adapter is compiled once and the kernels once per instruction set. Each variant is a separate library, so the linker
cannot select an inline function with wide instructions for a processor that lacks them.

`_cuda.so` is optional: it is built if there is an nvcc, and a failure is only reported. A wheel includes this script
and the CUDA sources, so that `randla_ssl.ops.device` can build the library on first use instead.
"""

import argparse
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).resolve().parent
LIBRARIES = ("geometry", "network", "cuda")
COMPILER = shlex.split(os.environ.get("CXX", "c++"))
CUDA_ARCHITECTURES = (70, 75, 80, 90, 100, 120)
VARIANTS: dict[str, list[str]] = {"baseline": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    VARIANTS |= {"avx2": ["-march=x86-64-v3"], "avx512": ["-march=x86-64-v4", "-mprefer-vector-width=512"]}
COMMON_FLAGS = ["-std=c++17", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", f"-I{SOURCE_DIRECTORY}"]
KERNEL_FLAGS = ["-O3", "-fno-math-errno", "-Wall", "-Wno-psabi", "-Wno-maybe-uninitialized"]
# Distances decide ties between neighbors, so they must round identically on every processor.
CONTRACTION_FLAGS = {"geometry": "-ffp-contract=off", "network": "-ffp-contract=fast"}


class NoCompilerError(RuntimeError):
    """No suitable compiler is installed."""


def build(
    output_directory: Path,
    object_directory: Path,
    libraries: Sequence[str] = LIBRARIES,
    variants: Sequence[str] = tuple(VARIANTS),
    flags: Sequence[str] = (),
) -> None:
    """Build the kernel libraries.

    Args:
        output_directory: Receives the libraries.
        object_directory: Receives the object files. Those that are up to date are reused.
        libraries: The names of the libraries to build.
        variants: The instruction sets of the CPU kernels.
        flags: Additional compiler flags for the CPU kernels.

    Raises:
        NoCompilerError: There is no C++ compiler.
    """
    _validate_compiler()
    import tensorflow as tf

    def compile_kernel(source_path: Path, variant: str) -> Path:
        kernel_flags = [*KERNEL_FLAGS, CONTRACTION_FLAGS[source_path.parent.name], *VARIANTS[variant], *flags]
        return _compile_source([*COMPILER, *COMMON_FLAGS, *kernel_flags], source_path, object_directory, variant)

    cpu_libraries = [name for name in libraries if name != "cuda"]
    output_directory.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        cuda_jobs = [pool.submit(_try_build_cuda, output_directory, object_directory)] if "cuda" in libraries else []
        adapter_jobs = {name: pool.submit(compile_adapter, name, object_directory) for name in cpu_libraries}
        kernel_jobs = {
            (name, variant): [
                pool.submit(compile_kernel, source_path, variant)
                for source_path in sorted((SOURCE_DIRECTORY / name).glob("*.cc"))
                if source_path.name != "ops.cc"
            ]
            for name in cpu_libraries
            for variant in variants
        }
    for job in cuda_jobs:
        job.result()
    link_flags = create_link_flags(object_directory)
    for (name, variant), jobs in kernel_jobs.items():
        object_paths = [job.result() for job in [adapter_jobs[name], *jobs]]
        library_path = output_directory / f"_{name}_{variant}.so"
        _link_library([*COMPILER, *flags, *object_paths, *link_flags], library_path)
    (output_directory / "_built_for.txt").write_text(tf.__version__)


def compile_adapter(library: str, object_directory: Path) -> Path:
    """Compile the TensorFlow adapter of `library` into `object_directory`, and return the object file's path."""
    import tensorflow as tf

    command = [*COMPILER, *COMMON_FLAGS, "-O1", "-w", *tf.sysconfig.get_compile_flags()]
    return _compile_source(command, SOURCE_DIRECTORY / library / "ops.cc", object_directory, "adapter")


def create_link_flags(object_directory: Path) -> list[str]:
    """Return the flags with which a C++ compiler or nvcc links an adapter to TensorFlow.

    GNU ld spends over ten seconds of each link on the 700,000 symbols of TensorFlow's library. A shared library needs
    only the file name, and resolves the symbols when it is loaded, so on Linux it is linked to an empty stub.

    Args:
        object_directory: Receives the stub.

    Returns:
        Flags that follow the object files.
    """
    import tensorflow as tf

    if sys.platform != "linux":
        return tf.sysconfig.get_link_flags()
    stub_name = f"libtensorflow_framework.so.{tf.__version__.partition('.')[0]}"
    object_directory.mkdir(parents=True, exist_ok=True)
    _link_library([*COMPILER, "-x", "c++", os.devnull], object_directory / stub_name)
    return ["-Xlinker", "--no-as-needed", f"-L{object_directory}", f"-l:{stub_name}"]


def find_nvcc() -> str | None:
    """Return the path of nvcc, or None.

    The variable NVCC names it. Otherwise it is the first in NVIDIA's Python package, in CUDA_HOME, on the PATH or in
    /usr/local/cuda.
    """
    if "NVCC" in os.environ:
        return shutil.which(os.environ["NVCC"])
    candidates = [
        str(path.locate())
        for distribution in metadata.distributions(name="nvidia-cuda-nvcc")
        for path in distribution.files or []
        if path.name == "nvcc"
    ]
    if cuda_home := os.environ.get("CUDA_HOME"):
        candidates.append(f"{cuda_home}/bin/nvcc")
    return next(filter(None, map(shutil.which, [*candidates, "nvcc", "/usr/local/cuda/bin/nvcc"])), None)


def list_cuda_sources() -> list[Path]:
    """Return the paths of all files that `build_cuda` needs, including this script."""
    patterns = ["build.py", "common/*.h", "cuda/*.*"]
    return sorted(path for pattern in patterns for path in SOURCE_DIRECTORY.glob(pattern))


def build_cuda(
    library_path: Path,
    object_directory: Path,
    *,
    with_adapter: bool = True,
    architectures: Sequence[int] = CUDA_ARCHITECTURES,
) -> None:
    """Build the CUDA kernels.

    Args:
        library_path: The shared library to write.
        object_directory: Receives the object files. Those that are up to date are reused.
        with_adapter: Whether to register the kernels as TensorFlow ops. Only this needs TensorFlow.
        architectures: Compute capabilities, such as 90 for 9.0. Those that nvcc does not support are skipped.

    Raises:
        NoCompilerError: There is no C++ compiler, or no nvcc that supports any of `architectures`.
        subprocess.CalledProcessError: The compiler failed.
    """
    _validate_compiler()
    if not (nvcc := find_nvcc()):
        raise NoCompilerError("no nvcc was found")
    release = re.search(r"release (\d+)", subprocess.check_output([nvcc, "--version"], text=True))
    if not release or int(release[1]) < 12:
        raise NoCompilerError(f"{nvcc} is not from CUDA 12 or later")
    supported_names = subprocess.check_output([nvcc, "--list-gpu-arch"], text=True).split()
    targets = sorted(number for number in architectures if f"compute_{number}" in supported_names)
    if not targets:
        raise NoCompilerError(f"{nvcc} cannot compile for compute capability {list(architectures)}")
    command = [nvcc, "-std=c++17", "-O3", "-Xcompiler=-fPIC,-fvisibility=hidden"]
    command += [f"-gencode=arch=compute_{target},code=sm_{target}" for target in targets]
    # A newer GPU compiles the last target's PTX when it loads the library.
    command.append(f"-gencode=arch=compute_{targets[-1]},code=compute_{targets[-1]}")
    tag = "_".join(map(str, targets))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        adapter_jobs = [pool.submit(compile_adapter, "cuda", object_directory)] if with_adapter else []
        kernel_jobs = [
            pool.submit(_compile_source, command, source_path, object_directory, tag)
            for source_path in sorted(SOURCE_DIRECTORY.glob("cuda/*.cu"))
        ]
    inputs: list[str | Path] = [job.result() for job in kernel_jobs]
    # NVIDIA's Python packages keep the runtime in lib, where nvcc searches only lib64.
    if (runtime_path := Path(nvcc).parents[1] / "lib" / "libcudart_static.a").exists():
        inputs.append(f"-L{runtime_path.parent}")
    # TensorFlow exports the symbols of its CUDA runtime. This nvcc's must take precedence, so it is first and hidden.
    inputs += ["-lcudart_static", "-Xlinker=--exclude-libs=ALL"]
    if with_adapter:
        inputs += [adapter_jobs[0].result(), *create_link_flags(object_directory)]
    _link_library([nvcc, *inputs], library_path)


def _validate_compiler() -> None:
    if not shutil.which(COMPILER[0]):
        raise NoCompilerError(f"no C++ compiler ({COMPILER[0]}) was found")


def _try_build_cuda(output_directory: Path, object_directory: Path) -> None:
    library_path = output_directory / "_cuda.so"
    try:
        build_cuda(library_path, object_directory)
    except (NoCompilerError, subprocess.CalledProcessError, OSError) as error:
        library_path.unlink(missing_ok=True)
        print(f"randla-ssl: building without CUDA kernels: {error}", file=sys.stderr)


def _compile_source(command: list[str], source_path: Path, object_directory: Path, tag: str) -> Path:
    object_directory.mkdir(parents=True, exist_ok=True)
    directory = source_path.parent
    object_path = object_directory / f"{directory.name}_{source_path.stem}_{tag}.o"
    header_paths = [*directory.glob("*.h"), *directory.glob("*.cuh"), *SOURCE_DIRECTORY.glob("common/*.h")]
    modification_time = max(path.stat().st_mtime for path in [source_path, *header_paths])
    if not object_path.exists() or object_path.stat().st_mtime <= modification_time:
        subprocess.run([*command, "-c", source_path, "-o", object_path], check=True)
    return object_path


def _link_library(command: list[str | Path], library_path: Path) -> None:
    # A running process may have the old library mapped, so replace the file instead of overwriting it.
    temporary_path = library_path.with_name(f".{library_path.name}")
    subprocess.run([*command, "-shared", "-o", temporary_path], check=True)
    temporary_path.replace(library_path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Rebuild the kernels in a checkout.")
    parser.add_argument("--library", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--variant", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--out", type=Path, help="a directory for the libraries and objects, instead of the package")
    parser.add_argument("--flags", type=shlex.split, default=[], help="more compiler flags, as --flags='-g -O1'")
    options = parser.parse_args()
    build(
        options.out or SOURCE_DIRECTORY.parent / "randla_ssl" / "ops",
        options.out or SOURCE_DIRECTORY.parent / "build" / "kernels",
        options.library,
        options.variant,
        options.flags,
    )
