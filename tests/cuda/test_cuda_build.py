"""The build with nvcc, and the TensorFlow adapter on emulated kernels.

Ops cannot be unloaded, so they load in subprocesses.
"""

import os
import subprocess
import sys

import pytest

from randla_ssl.ops import device, library

needs_kernels = pytest.mark.skipif(
    library.get_variant() == "plain", reason="the CPU kernels, which define the ops, are off"
)
LIST_KERNELS = """
import sys, tensorflow as tf
from tensorflow.python.framework.kernels import get_all_registered_kernels
tf.load_op_library(sys.argv[1])
print(*(k.op for k in get_all_registered_kernels().kernel if k.op.startswith("Randla") and k.device_type == "GPU"))
"""
pytestmark = pytest.mark.slow


def test_nvcc_builds_a_library_that_registers_every_gpu_kernel(builder, object_directory):
    if not builder["find_nvcc"]():
        pytest.skip("there is no nvcc")
    # Tensor cores and vector atomics are compiled for the second architecture only.
    builder["build_cuda"](object_directory / "_cuda.so", object_directory, architectures=[75, 90])
    registered = subprocess.check_output(
        [sys.executable, "-c", LIST_KERNELS, object_directory / "_cuda.so"], text=True
    ).split()
    op_names = [
        f"Randla{op}{grad}"
        for op in ("MaxPool", "PositionMoments", "AttentivePool", "BatchNorm")
        for grad in ("", "Grad")
    ]
    assert sorted(registered) == sorted(["RandlaKnn", *op_names])
    symbols = subprocess.check_output(
        ["nm", "-D", "--format=just-symbols", object_directory / "_cuda.so"], text=True
    ).split()
    assert not [name for name in symbols if name.lstrip("_").startswith("cuda")], "two CUDA runtimes would be mixed"


def test_nvcc_of_the_python_package_is_preferred(builder, tmp_path, monkeypatch):
    nvcc_path = tmp_path / "nvidia" / "cu13" / "bin" / "nvcc"
    nvcc_path.parent.mkdir(parents=True)
    nvcc_path.touch(0o755)
    metadata_directory = tmp_path / "nvidia_cuda_nvcc-13.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: nvidia-cuda-nvcc\n")
    (metadata_directory / "RECORD").write_text("nvidia/cu13/bin/nvcc,,\n")
    monkeypatch.delenv("NVCC", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    assert builder["find_nvcc"]() == str(nvcc_path)


@pytest.fixture
def adapter_inputs(builder, object_directory, monkeypatch, tmp_path):
    monkeypatch.setattr(library, "list_gpus", list)
    monkeypatch.setenv("RANDLA_SSL_CACHE", str(tmp_path / "cache"))
    return [builder["compile_adapter"]("cuda", object_directory), *builder["create_link_flags"](object_directory)]


@needs_kernels
def test_adapter_passes_the_self_test_and_the_result_is_cached(link_emulated_library, adapter_inputs, monkeypatch):
    library_path = link_emulated_library("adapted.so", *adapter_inputs)
    assert device.run_self_test(library_path) == ""
    monkeypatch.delattr(subprocess, "run")
    assert device.run_self_test(library_path) == ""


@needs_kernels
@pytest.mark.parametrize(
    ("statement", "message"),
    [('inject_error("the device is busy")', "the device is busy"), ("remove_stream()", "no GPU device context")],
)
def test_self_test_reports_an_error_without_caching_it(
    link_emulated_library, adapter_inputs, tmp_path, statement, message
):
    source_path = tmp_path / "failing.cc"
    declarations = 'extern "C" void inject_error(const char*), remove_stream();'
    source_path.write_text(f"{declarations}\nint initializer = ({statement}, 0);\n")
    library_path = link_emulated_library("failing.so", "-fPIC", source_path, *adapter_inputs)
    assert message in device.run_self_test(library_path)
    assert not list(tmp_path.glob("cache/*"))


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "no nvcc was found"),
        ("echo release 11.8", "CUDA 12 or later"),
        ("case $1 in --version) echo release 12.9;; --list*) echo compute_80;; *) exit 1;; esac", "exit status 1"),
    ],
)
def test_a_bad_nvcc_does_not_break_the_build(builder, object_directory, tmp_path, monkeypatch, capsys, script, message):
    monkeypatch.setenv("NVCC", str(tmp_path / "nvcc"))
    if script:
        (tmp_path / "nvcc").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvcc").chmod(0o755)
    (tmp_path / "_cuda.so").write_text("from an earlier build")
    builder["build"](tmp_path, object_directory, ["cuda"])
    assert message in capsys.readouterr().err
    assert not (tmp_path / "_cuda.so").exists()


def test_the_stand_alone_check_needs_no_tensorflow(builder):
    code = "import sys, runpy; sys.modules['tensorflow'] = None; runpy.run_path(sys.argv.pop(), run_name='__main__')"
    command = [sys.executable, "-c", code, builder["SOURCE_DIRECTORY"].parent / "tools" / "check_cuda.py"]
    result = subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True)
    assert result.returncode == 2
    assert "error: PyTorch" in result.stderr
