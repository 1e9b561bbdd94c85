"""Test the kernel variants for narrower instruction sets, and the fallback without native kernels."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from randla_ssl.ops.library import get_variant, list_runnable_variants
from tests.samples import TINY_FLAGS, make_outdoor_scene

pytestmark = pytest.mark.slow

PROJECT_ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("variant_name", list_runnable_variants()[1:])
def test_narrower_variant_passes_the_op_tests(variant_name):
    if get_variant() == "plain":
        pytest.skip("the native kernels are not built")
    # The subprocess must ignore this file, or it would start further subprocesses recursively.
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", "tests/ops", "--ignore", __file__]
    subprocess.run(command, env=os.environ | {"RANDLA_SSL_KERNELS": variant_name}, cwd=PROJECT_ROOT, check=True)


def test_training_without_native_kernels_succeeds_and_warns_once(tmp_path):
    np.save(tmp_path / "scan.npy", make_outdoor_scene(0, 1000))
    command = [sys.executable, "-m", "randla_ssl", "train-weak", "--data", tmp_path / "scan.npy", "--setting", "1%"]
    command += ["--out", tmp_path / "run", "--pretrained", "none", *TINY_FLAGS]
    environment = os.environ | {"RANDLA_SSL_KERNEL_DIR": str(tmp_path), "RANDLA_SSL_CACHE": str(tmp_path / "cache")}
    environment.pop("RANDLA_SSL_KERNELS", None)
    result = subprocess.run(command, env=environment, cwd=PROJECT_ROOT, check=True, capture_output=True, text=True)
    assert result.stderr.count("reference implementations run instead") == 1
    assert (tmp_path / "run" / "weights.npz").exists()
