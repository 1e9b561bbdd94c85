import numpy as np
import pytest

from randla_ssl import InputError, classify, train_weak
from randla_ssl.labels.annotations import Origin
from randla_ssl.preprocessing.cache import scenes as scene_cache
from randla_ssl.runs.directory import RunDirectory
from tests.samples import TINY_SETTINGS, get_xyz, read_weights, sample_click_indices, write_clicks_table

pytestmark = pytest.mark.slow
# The learning rate is too small to change a weight.
FROZEN_SETTINGS = {"train.learning_rate": 1e-12, "train.epochs": 1, "train.steps": 1}


def test_continuing_keeps_weights_settings_and_scenes_and_decays_the_prior(trained, tmp_path, monkeypatch):
    cloud, first_indices, first_run = trained
    all_indices = np.union1d(first_indices, sample_click_indices(cloud, seed=1))
    monkeypatch.setattr(scene_cache, "build_scenes", None)
    clicks = np.column_stack([get_xyz(cloud), cloud["label"]])[all_indices]
    run = train_weak(cloud, tmp_path / "next", clicks=clicks, continue_from=first_run, set=FROZEN_SETTINGS)

    before = read_weights(first_run)
    after = read_weights(run)
    kernel_names = [name for name in before if name.endswith("kernel")]
    assert len(kernel_names) > 5
    assert all(np.allclose(before[name], after[name], atol=1e-8) for name in kernel_names)
    first_config = RunDirectory(first_run).read_manifest().config
    config = RunDirectory(run).read_manifest().config
    assert (config.data, config.network) == (first_config.data, first_config.network)
    assert config.teacher.trees == TINY_SETTINGS["teacher.trees"]
    retained_fraction = len(first_indices) / len(all_indices)
    assert config.teacher.prior == pytest.approx(first_config.teacher.prior * retained_fraction**2)
    assert not (run.path / "pretrain").exists()
    expected_origins = np.where(np.isin(all_indices, first_indices), Origin.CLICK, Origin.CORRECTION)
    assert RunDirectory(run).read_annotations().origins.tolist() == expected_origins.tolist()


def test_outputs_follow_their_class_when_codes_change_and_classes_are_added(trained, tmp_path):
    cloud, indices, _ = trained
    xyz = get_xyz(cloud)[indices]
    names = [{2: "lawn", 5: "oak", 6: "shed"}[code] for code in cloud["label"][indices]]
    first_clicks = write_clicks_table(tmp_path / "first.csv", xyz[:10], names[:10])
    second_clicks = write_clicks_table(tmp_path / "second.csv", xyz[::-1], names[::-1])
    classify(cloud, first_clicks, save=tmp_path / "first", set=TINY_SETTINGS)
    classify(cloud, second_clicks, save=tmp_path / "second", continue_from=tmp_path / "first", set=FROZEN_SETTINGS)
    assert list(RunDirectory(tmp_path / "second").read_manifest().class_names.values()) == ["shed", "oak", "lawn"]
    before = read_weights(tmp_path / "first")["last/kernel"]
    after = read_weights(tmp_path / "second")["last/kernel"]
    assert np.allclose(after[:, [2, 1]], before, atol=1e-8)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"set": {"network.widths": [8, 32]}}, "network.widths"), ({"pretrained": "elsewhere"}, "--pretrained")],
)
def test_options_that_conflict_with_the_weights_are_refused(trained, options, message):
    cloud, _, run = trained
    with pytest.raises(InputError, match=message):
        classify(cloud, continue_from=run, **options)
