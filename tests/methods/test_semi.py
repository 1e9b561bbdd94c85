import itertools

import numpy as np
import pytest

import randla_ssl
from randla_ssl.methods.semi.pseudo_labels import PseudoLabeler
from randla_ssl.runs.directory import RunDirectory
from tests.samples import TINY_SETTINGS, have_equal_weights, make_outdoor_scene, replace_labels

pytestmark = pytest.mark.usefixtures("fast_training")


def make_noisy_scene(seed):
    """Half of the labels are shuffled, so that every way of refining predictions has something to change."""
    cloud = make_outdoor_scene(seed, 2000)
    rng = np.random.default_rng(seed)
    return replace_labels(
        cloud, np.where(rng.random(len(cloud)) < 0.5, cloud["label"], rng.permutation(cloud["label"]))
    )


CLOUDS = [make_noisy_scene(seed) for seed in range(3)]
SETTINGS = TINY_SETTINGS | {
    "train.epochs": 3,
    "train.steps": 2,
    "semi.start": 0.3,
    # A low threshold gives even an untrained network some pseudo-labels.
    "semi.threshold": 0.3,
    "semi.consistency": 1,
    "semi.confidence_threshold": 0.9,
}
# A run otherwise traces its step three times: without the unlabeled batch, with it, and with frozen batch norm.
SINGLE_TRACE_SETTINGS = {"semi.start": 0, "train.frozen_batch_norm_fraction": 0}


def train_run(output_directory, clouds=CLOUDS, settings=(), **options):
    return randla_ssl.train_semi(clouds, output_directory, **{"ratio": 0.34, **options}, set=SETTINGS | dict(settings))


def train_single_trace_run(output_directory, settings=(), **options):
    return train_run(output_directory, settings=SINGLE_TRACE_SETTINGS | dict(settings), **options)


def read_last_epoch(run):
    return RunDirectory(run).read_history()[-1]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train_run(tmp_path_factory.mktemp("semi"))


@pytest.fixture(scope="module")
def single_trace_run(tmp_path_factory):
    return train_single_trace_run(tmp_path_factory.mktemp("semi"))


@pytest.mark.slow
@pytest.mark.parametrize("component", ["pseudo_labels", "forest_exponent", "aggregate", "edges", "consistency"])
def test_each_component_changes_the_weights(single_trace_run, tmp_path, component):
    assert not have_equal_weights(single_trace_run, train_single_trace_run(tmp_path, {f"semi.{component}": 0}))


@pytest.mark.slow
def test_smoothing_changes_the_weights(tmp_path):
    """The teacher is disabled, because on these simple scenes it alone determines the labels."""
    runs = [
        train_single_trace_run(tmp_path / str(weight), {"semi.smooth": weight, "semi.forest_exponent": 0})
        for weight in (0, 0.7)
    ]
    assert not have_equal_weights(*runs)


@pytest.mark.slow
def test_optimization_deletes_the_pseudo_labels_that_fail_the_vote(tmp_path):
    unreachable = {"semi.threshold": 1, "semi.confidence_threshold": 1}
    optimized_run = train_single_trace_run(tmp_path / "optimized", unreachable)
    plain_run = train_single_trace_run(tmp_path / "plain", unreachable | {"semi.optimize": False})
    assert read_last_epoch(optimized_run)["pseudo_share"] == 0
    assert read_last_epoch(plain_run)["pseudo_share"] == 100
    assert not have_equal_weights(optimized_run, plain_run)


@pytest.mark.slow
def test_each_baseline_learns_from_the_unlabeled_scenes(tmp_path):
    methods = ["supervised", "pseudo-labels", "pi-model", "mean-teacher"]
    runs = [train_single_trace_run(tmp_path / method, method=method) for method in methods]
    assert not any(have_equal_weights(*pair) for pair in itertools.combinations(runs, 2))
    assert "unlabeled_segmentation" in read_last_epoch(runs[1])
    assert all(read_last_epoch(run)["agreement"] > 0 for run in runs[2:])


@pytest.mark.slow
def test_hidden_labels_change_the_log_and_no_weight(run, tmp_path):
    labeled_indices = RunDirectory(run).read_manifest().arguments["labeled"]
    clouds = [cloud if index in labeled_indices else replace_labels(cloud, 5) for index, cloud in enumerate(CLOUDS)]
    other_run = train_run(tmp_path, clouds)
    assert have_equal_weights(run, other_run)
    assert read_last_epoch(run)["accuracy_after"] != read_last_epoch(other_run)["accuracy_after"]


@pytest.mark.slow
def test_pseudo_labels_are_refreshed_each_epoch_and_on_resuming(run, tmp_path, monkeypatch):
    assert ["pseudo_share" in row for row in RunDirectory(run).read_history()] == [False, True, True]
    refresh_targets = PseudoLabeler.refresh_targets
    call_counter = itertools.count(1)

    def interrupt_second_refresh(*arguments):
        if next(call_counter) == 2:
            raise KeyboardInterrupt
        return refresh_targets(*arguments)

    monkeypatch.setattr(PseudoLabeler, "refresh_targets", interrupt_second_refresh)
    with pytest.raises(KeyboardInterrupt):
        train_run(tmp_path)
    assert have_equal_weights(run, train_run(tmp_path))


@pytest.mark.slow
def test_paper_recipe_trains_on_separate_unlabeled_files(tmp_path, caplog):
    options = {"ratio": None, "unlabeled": CLOUDS[1][["x", "y", "z", "red", "green", "blue"]], "recipe": "paper"}
    settings = {"network.ratios": [4], "teacher.trees": 0}
    run = train_run(tmp_path, CLOUDS[0], settings, classes=[2, 5, 6, 9], **options)
    assert "pseudo_share" in read_last_epoch(run)
    assert "accuracy_before" not in read_last_epoch(run)
    assert "No training label has class 9" in caplog.text
    assert np.sum(randla_ssl.evaluate(run, CLOUDS[2])["confusion"]) == len(CLOUDS[2])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ratio": 10}, "at most 1"),
        ({"ratio": 0}, "above 0"),
        ({"ratio": 1}, "no scene is left unlabeled"),
        ({"ratio": None}, "no scene is left unlabeled"),
        ({"method": "magic"}, "expected one of"),
        ({"val": replace_labels(CLOUDS[0], 9)}, "none is a class of the run"),
    ],
)
def test_invalid_requests_are_refused_before_anything_is_written(tmp_path, options, cause):
    with pytest.raises(randla_ssl.InputError, match=cause):
        train_run(tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
