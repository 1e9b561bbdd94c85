"""Run the commands and programs of the documentation as written, with `TINY_SETTINGS` in place of the defaults."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from randla_ssl import compare, info
from randla_ssl.cli import main
from randla_ssl.config.loading import merge_sources, read_sources
from randla_ssl.datasets import dataset
from randla_ssl.training import request
from tests.samples import (
    TINY_SETTINGS,
    get_xyz,
    make_outdoor_scene,
    sample_click_indices,
    write_clicks_table,
    write_las,
)

pytestmark = pytest.mark.slow

PROJECT_ROOT = Path(__file__).parents[1]


def read_code_blocks(page_name, language):
    return re.findall(rf"```{language}\n(.*?)```", (PROJECT_ROOT / page_name).read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """The current directory, with the input files that the documentation names."""
    monkeypatch.chdir(tmp_path)
    cloud = make_outdoor_scene()
    write_las(tmp_path / "scan.laz", cloud)
    clicked_points = cloud[sample_click_indices(cloud)]
    write_clicks_table(tmp_path / "clicks.csv", get_xyz(clicked_points), clicked_points["label"])
    for directory_name, seeds in {"tiles": (0, 1), "labeled": (2,)}.items():
        (tmp_path / directory_name).mkdir()
        for seed in seeds:
            write_las(tmp_path / directory_name / f"{seed}.laz", make_outdoor_scene(seed))
    return tmp_path


@pytest.fixture(autouse=True)
def tiny_settings(monkeypatch):
    """`TINY_SETTINGS`, which override the presets and files but not the `--set` assignments of a training command."""

    def merge_with_tiny_settings(sources):
        file_sources = [source for source in sources if not source.origin.startswith("--")]
        flag_sources = [source for source in sources if source.origin.startswith("--")]
        return merge_sources([*file_sources, *read_sources(assignments=TINY_SETTINGS), *flag_sources])

    monkeypatch.setattr(request, "merge_sources", merge_with_tiny_settings)


def run_script(monkeypatch, command_line):
    arguments = command_line.split()
    monkeypatch.setattr("sys.argv", arguments)
    runpy.run_path(str(PROJECT_ROOT / arguments[0]), run_name="__main__")


def test_readme_install_command_classifies_a_simulated_scan(monkeypatch):
    *_, script_line, command_line = read_code_blocks("README.md", "sh")[0].split(" && ")
    run_script(monkeypatch, script_line.removeprefix("python "))
    main(command_line.split()[1:])
    assert {2, 5, 6} <= set(info(command_line.split()[-1])["classes"])


@pytest.mark.parametrize("page_name", ["README.md", "docs/tutorial.md"])
def test_documented_commands_write_classified_scan(page_name):
    command_lines = re.findall(r"(?m)^randla-ssl (?!label)(.*)", "".join(read_code_blocks(page_name, "sh")))
    assert command_lines
    for command_line in command_lines:
        main(shlex.split(command_line, comments=True))
    assert Path("classified.laz").exists()


def test_survey_tutorial_goes_from_raw_tiles_to_a_checked_delivery(monkeypatch):
    script_line, *command_lines = (
        "".join(read_code_blocks("docs/survey-tutorial.md", "sh")).replace("\\\n", "").splitlines()
    )
    run_script(monkeypatch, f"{script_line.removeprefix('python ')} --extent 40")
    for command_line in command_lines:
        main(shlex.split(command_line)[1:])
    scores = compare("delivery", "project/reference")
    assert len(scores["files"]) == 4
    assert scores["iou"][2] == 100
    assert scores["iou"][6] > 50
    assert {"HeightAboveGround", "confidence"} <= set(info("copc/northeast.copc.laz")["fields"])
    assert all(Path(name).exists() for name in ("inspection.html", "accuracy.html", "dtm.tif"))


def test_readme_scripts_each_write_one_run(monkeypatch):
    monkeypatch.setattr(dataset, "TRAINING_ROOM_COUNT", 2)
    monkeypatch.setattr(dataset, "VALIDATION_ROOM_COUNT", 1)
    command_lines = re.findall(r"(?m)^python (tools/.*)", (PROJECT_ROOT / "README.md").read_text())
    for command_line in command_lines:
        run_script(monkeypatch, command_line)
    run_prefixes = sorted(path.parent.name.split("-")[0] for path in Path("runs").glob("*/weights.npz"))
    assert run_prefixes == ["pretrain", "semi", "weak"]


def test_python_examples_compute_codes_and_logits():
    namespace = {}
    for program in read_code_blocks("docs/python.md", "python"):
        exec(program, namespace)
    assert len(namespace["codes"]) == 4000
    assert namespace["logits"].shape == (2, 4096, 13)


@pytest.mark.filterwarnings("error::UserWarning")
def test_keras_examples_fit_without_warnings_and_export(monkeypatch):
    monkeypatch.setitem(TINY_SETTINGS, "network.widths", [8])
    namespace = {}
    *programs, probe_program = read_code_blocks("docs/keras.md", "python")
    exec("".join(programs), namespace)
    assert namespace["embeddings"].shape == (4000, 32)
    assert namespace["scores"]["miou"] > 80

    model = namespace["model"]
    ((inputs, _, _),) = model.create_dataset("scan.laz", steps=1)
    model.network.export("exported", verbose=False)
    assert b"RandlaDense" not in Path("exported/saved_model.pb").read_bytes()
    exported_network = tf.saved_model.load("exported")
    np.testing.assert_allclose(exported_network.serve(inputs), model.network(inputs), atol=1e-3)

    exec(probe_program, namespace)
    assert namespace["probe_scores"]["miou"] > 60
