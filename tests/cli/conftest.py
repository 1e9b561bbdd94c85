"""The trained run and the input file that the command-line tests share."""

import pytest

from tests.cli.helpers import CLOUD, ORIGIN, run_command
from tests.samples import TINY_FLAGS, make_outdoor_scene, write_las


@pytest.fixture(scope="session")
def run_directory(tmp_path_factory):
    """A run that requires color as input, because it is trained without color dropout."""
    directory = tmp_path_factory.mktemp("commands")
    paths = [write_las(directory / f"{seed}.laz", make_outdoor_scene(seed, origin=ORIGIN)) for seed in (0, 2)]
    flags = ["--setting", "1%", "--pretrained", "none", *TINY_FLAGS, "train.steps=40", "data.color_dropout=0"]
    run_command("train-weak", "--data", *paths, "--out", directory / "run", *flags)
    return directory / "run"


@pytest.fixture
def scan_path(tmp_path):
    return write_las(tmp_path / "scan.laz", CLOUD)
