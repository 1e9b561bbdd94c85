import json
import shutil
from pathlib import Path

import pytest

from randla_ssl import InputError
from randla_ssl.config.loading import PRESET_DIRECTORY
from randla_ssl.runs.directory import RunDirectory
from randla_ssl.training import request
from randla_ssl.training.plan import TrainingTask, create_plan
from tests.samples import make_outdoor_scene

CLOUD = make_outdoor_scene(count=500)
STORED_RUN = Path(__file__).parents[1] / "stored" / "format-1" / "clicked"


def create_test_plan(directory, **options):
    training_request = request.create_request("train-semi", CLOUD, options, "semi")
    return create_plan(training_request, TrainingTask("test", training_request.dataset.train, [2, 5]), directory)


def test_a_changed_default_keeps_the_identity_and_the_stored_settings(tmp_path, monkeypatch):
    plan = create_test_plan(tmp_path / "run", seed=1)
    plan.directory.write_manifest(plan.manifest)
    presets = shutil.copytree(PRESET_DIRECTORY, tmp_path / "presets")
    (presets / "semi.yaml").write_text("train: {learning_rate: 0.5}")
    monkeypatch.setattr("randla_ssl.config.loading.PRESET_DIRECTORY", presets)
    assert create_test_plan(tmp_path / "other", seed=1).config.train.learning_rate == 0.5
    assert create_test_plan(tmp_path / "run", seed=1).config.flatten() == plan.config.flatten()
    with pytest.raises(InputError, match="other data or settings"):
        create_test_plan(tmp_path / "run", seed=2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 99}, "needs a newer randla-ssl"),
        ({"config": 3}, "cannot be read"),
        ({"inputs": {"names": ["curvature"], "mean": [0], "deviation": [1]}}, "unknown features: curvature"),
    ],
)
def test_an_unreadable_manifest_is_refused(tmp_path, change, cause):
    stored = json.loads((STORED_RUN / "run.json").read_bytes())
    (tmp_path / "run.json").write_text(json.dumps(stored | change))
    with pytest.raises(InputError, match=cause):
        RunDirectory(tmp_path).read_manifest()
