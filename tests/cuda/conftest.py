import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

TEST_DIRECTORY = Path(__file__).parent
SOURCE_DIRECTORY = TEST_DIRECTORY.parents[1] / "tf_ops"


@pytest.fixture(scope="session")
def builder():
    builder = runpy.run_path(str(SOURCE_DIRECTORY / "build.py"))
    if not shutil.which(builder["COMPILER"][0]):
        pytest.skip("there is no C++ compiler")
    return builder


@pytest.fixture(scope="session")
def object_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cuda")


@pytest.fixture(scope="session")
def link_emulated_library(builder, object_directory):
    """A function that links the .cu sources, compiled as C++ for the emulator, and `extra_inputs` into a library."""
    flags = ["-std=c++17", "-O1", "-fPIC", "-fno-strict-aliasing", "-ffp-contract=off"]
    flags.append(f"-I{TEST_DIRECTORY / 'emulator'}")
    sources = [*SOURCE_DIRECTORY.glob("cuda/*.cu"), TEST_DIRECTORY / "emulator" / "emulator.cc"]
    subprocess.run([*builder["COMPILER"], *flags, "-c", "-x", "c++", *sources], cwd=object_directory, check=True)

    def link_library(name, *extra_inputs):
        objects = [f"{source.stem}.o" for source in sources]
        command = [*builder["COMPILER"], "-shared", *objects, *extra_inputs, "-o", name]
        subprocess.run(command, cwd=object_directory, check=True)
        return object_directory / name

    return link_library


@pytest.fixture(scope="session")
def emulated_library(link_emulated_library):
    return link_emulated_library("emulated.so")
