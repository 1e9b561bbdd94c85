"""The shipped weights, on simulated landscapes whose seeds they were never trained on."""

import json

import numpy as np
import pytest
from numpy.lib.recfunctions import append_fields, drop_fields

import randla_ssl
from randla_ssl.cli import main
from randla_ssl.methods.weak.planning import plan_weak_training
from randla_ssl.methods.weak.training import predict_with_model
from randla_ssl.runs.directory import RunDirectory
from randla_ssl.runs.registry import MODEL_DIRECTORY, find_run
from randla_ssl.simulation import close_range
from randla_ssl.simulation.outdoor import generate_landscape
from randla_ssl.simulation.rooms import generate_room
from randla_ssl.training.fine_tuning import choose_initialization
from randla_ssl.training.initialization import BuiltInModel, RandomWeights, parse_initialization
from randla_ssl.training.request import create_request
from tests.samples import get_xyz, write_clicks_table

GROUND = 2
LOW_VEGETATION = 3
HIGH_VEGETATION = 5
BUILDING = 6


def make_village(seed=1, density=8, extent=80, returns="all"):
    options = {"theme": "village", "relief": "rolling", "sensor": "lidar"}
    return generate_landscape(seed, density=density, extent=extent, returns=returns, **options)


def compute_iou(codes, expected_codes, class_code):
    predicted_mask = codes == class_code
    expected_mask = expected_codes == class_code
    return (predicted_mask & expected_mask).sum() / (predicted_mask | expected_mask).sum()


def sample_indices(labels, class_codes, count):
    rng = np.random.default_rng(0)
    return np.concatenate([rng.choice(np.flatnonzero(labels == code), count, replace=False) for code in class_codes])


@pytest.fixture(scope="module")
def village():
    return make_village()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("density", "extent", "returns"), [(0.5, 250, "last"), (8, 80, "all"), (8, 80, "absent"), (200, 30, "all")]
)
def test_classify_needs_no_labels_on_an_airborne_scan(density, extent, returns):
    cloud = make_village(density=density, extent=extent, returns=returns)
    return_fields = ["return_number", "number_of_returns"] if returns == "absent" else []
    result = randla_ssl.classify(drop_fields(cloud, ["label", *return_fields]))
    assert result.names[BUILDING] == "building"
    # In a dense scan the simulator calls grass of 7 cm vegetation, and the model calls it ground.
    scored_mask = cloud["label"] != LOW_VEGETATION
    assert compute_iou(result.codes[scored_mask], cloud["label"][scored_mask], GROUND) > 0.85
    assert compute_iou(result.codes, cloud["label"], BUILDING) > 0.8


@pytest.mark.slow
def test_a_file_with_only_ground_gets_the_model_classes_around_it(village, tmp_path):
    cloud = village.copy()
    cloud["label"][cloud["label"] != GROUND] = 1
    randla_ssl.convert(cloud, tmp_path / "scan.laz")
    codes = randla_ssl.classify(tmp_path / "scan.laz", keep_classes=[GROUND]).codes
    assert np.array_equal(codes == GROUND, (village["label"] == GROUND) & (codes >= 0))
    assert compute_iou(codes, village["label"], BUILDING) > 0.8


def test_a_room_without_labels_is_refused_with_a_request_for_clicks():
    with pytest.raises(randla_ssl.InputError, match=r"does not look like an airborne scan.*--clicks"):
        randla_ssl.classify(drop_fields(generate_room(0), "label"))


def test_models_prints_each_card(capsys):
    main(["models", "--json"])
    cards = json.loads(capsys.readouterr().out)
    assert [card["name"] for card in cards] == ["airborne", "close-range"]
    for card in cards:
        assert [int(code) for code in card["classes"]] == find_run(card["name"]).read_manifest().classes
        assert card["scores"]
    assert any("IGN" in source for source in cards[0]["training_data"])
    main(["models"])
    assert "6: building" in capsys.readouterr().out
    assert sum(path.stat().st_size for path in MODEL_DIRECTORY.rglob("*")) < 15e6


def test_a_users_run_takes_precedence_over_a_model_of_the_same_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "airborne").mkdir()
    assert find_run("Airborne").path == find_run("airborne").path == MODEL_DIRECTORY / "airborne"
    RunDirectory("airborne").write_manifest(find_run("airborne").read_manifest())
    assert str(find_run("airborne")) == "airborne"


@pytest.mark.parametrize(
    ("options", "expected_type"),
    [
        ({}, BuiltInModel),
        ({"set": {"train.epochs": 2}}, BuiltInModel),
        ({"set": {"data.grid": 0.3}}, RandomWeights),
        ({"recipe": "paper"}, RandomWeights),
    ],
)
def test_clicks_start_from_the_model_unless_the_settings_conflict(village, options, expected_type):
    assert isinstance(choose_initialization(create_request("classify", village, options), None), expected_type)


def test_a_run_that_started_from_random_weights_is_resumed_as_such(village, tmp_path):
    manifest = find_run("airborne").read_manifest().model_copy(update={"arguments": {"pretrained": "none"}})
    RunDirectory(tmp_path).write_manifest(manifest)
    assert choose_initialization(create_request("classify", village, {}), tmp_path) == RandomWeights()


@pytest.mark.slow
def test_additional_channels_do_not_change_the_models_prediction(village, tmp_path):
    intensity = np.random.default_rng(0).uniform(1, 100, len(village))
    request = create_request("classify", append_fields(village, "intensity", intensity, usemask=False), {})
    model = choose_initialization(request, None)
    plan, _ = plan_weak_training(request, tmp_path, model)
    assert "intensity_2" in plan.manifest.features.names
    prediction = predict_with_model(plan, model)
    (scene,) = plan.scenes
    codes = np.take(prediction.class_codes, prediction.probabilities[0].argmax(axis=1))[scene.nearest_fine_voxel]
    (expected,) = randla_ssl.predict("airborne", drop_fields(village, "label"))
    assert (codes == expected[scene.point_indices]).mean() > 0.999


@pytest.mark.slow
def test_three_clicks_for_each_custom_class_give_a_run_that_transfers(village, tmp_path):
    indices = sample_indices(village["label"], [GROUND, HIGH_VEGETATION, BUILDING], 3)
    names = np.repeat(["lawn", "oak", "roof"], 3)
    clicks = write_clicks_table(tmp_path / "clicks.csv", get_xyz(village)[indices], names)
    result = randla_ssl.classify(drop_fields(village, "label"), clicks, save=tmp_path / "run")
    assert RunDirectory(result.run).read_manifest().base_model == "airborne"
    roof_code = next(code for code, name in result.names.items() if name == "roof")
    other_village = make_village(seed=2)
    (codes,) = randla_ssl.predict(result.run, drop_fields(other_village, "label"))
    scored_mask = np.isin(other_village["label"], [GROUND, HIGH_VEGETATION, BUILDING])
    expected = np.where(other_village["label"] == BUILDING, roof_code, 0)
    assert compute_iou(codes[scored_mask], expected[scored_mask], roof_code) > 0.8


@pytest.mark.slow
def test_fine_tuning_learns_a_class_that_only_intensity_reveals(village):
    road = 11
    labels = np.where((village["label"] == GROUND) & (np.abs(village["x"]) % 20 < 5), road, village["label"])
    intensity = np.where(labels == road, 20, 60) + np.random.default_rng(0).uniform(0, 10, len(village))
    cloud = append_fields(drop_fields(village, "label"), "intensity", intensity, usemask=False)
    indices = sample_indices(labels, [GROUND, HIGH_VEGETATION, BUILDING, road], 10)
    codes = randla_ssl.classify(cloud, np.column_stack([get_xyz(village), labels])[indices]).codes
    scored_mask = np.isin(labels, [GROUND, road])
    assert compute_iou(codes[scored_mask], labels[scored_mask], road) > 0.8


@pytest.mark.slow
def test_cars_stay_unclassified_and_are_suggested_unless_the_classes_are_listed(tmp_path):
    town = generate_landscape(2, theme="town", relief="flat", density=12, extent=60, sensor="lidar", returns="all")
    class_codes = [GROUND, HIGH_VEGETATION, BUILDING]
    clicks = np.column_stack([get_xyz(town), town["label"]])[sample_indices(town["label"], class_codes, 20)]
    cloud = drop_fields(town, "label")
    result = randla_ssl.classify(cloud, clicks, save=tmp_path / "run")
    assert np.mean(result.codes[town["label"] == 1] == 1) > 0.5
    assert np.mean(result.codes[np.isin(town["label"], class_codes)] == 1) < 0.02
    assert "unclassified" in randla_ssl.suggest(result.run, cloud).predicted
    scores = randla_ssl.evaluate(result.run, town)
    assert scores["classes"] == class_codes
    scored_count = np.sum(scores["confusion"]) + sum(scores["unclassified"].values())
    assert scored_count == np.count_nonzero(np.isin(town["label"], class_codes) & (result.codes >= 0))
    randla_ssl.convert(cloud, tmp_path / "town.las")
    (codes,) = randla_ssl.predict(result.run, tmp_path / "town.las", min_confidence=0.99)
    assert np.mean(codes == 1) > np.mean(result.codes == 1)

    request = create_request("classify", cloud, {"classes": class_codes})
    model = choose_initialization(request, None)
    plan, _ = plan_weak_training(request, tmp_path / "listed", model, clicks=clicks, may_leave_unclassified=True)
    assert plan.manifest.classes == class_codes


@pytest.mark.slow
def test_the_close_range_model_starts_from_its_own_prediction_at_any_scale(tmp_path):
    # A crop whose largest class has 40% of the points.
    plant = close_range.generate_plant(1)
    (codes,) = randla_ssl.predict("close-range", drop_fields(plant, "label"))
    assert np.mean(codes == plant["label"]) > 0.85

    request = create_request("classify", plant, {})
    model = choose_initialization(request, None)
    plan, _ = plan_weak_training(request, tmp_path, model)
    assert plan.manifest.base_model == "close-range"
    assert plan.config.data.grid < 0.2
    prediction = predict_with_model(plan, model)
    (scene,) = plan.scenes
    start_codes = np.take(prediction.class_codes, prediction.probabilities[0].argmax(axis=1))[scene.nearest_fine_voxel]
    assert np.mean(start_codes == codes[scene.point_indices]) > 0.999


def test_a_saved_copy_of_the_model_is_continued_as_the_model(tmp_path):
    manifest = find_run("airborne").read_manifest().model_copy(update={"base_model": "airborne"})
    RunDirectory(tmp_path).write_manifest(manifest)
    RunDirectory(tmp_path).write_weights(find_run("airborne").read_weights())
    assert isinstance(parse_initialization("none", continue_from=tmp_path), BuiltInModel)


def test_an_untrained_backbone_cannot_be_frozen(village):
    with pytest.raises(randla_ssl.InputError, match="freeze_backbone=true needs a trained backbone"):
        randla_ssl.classify(village, pretrained="none", set={"weak.freeze_backbone": True})


def test_setting_that_conflicts_with_the_continued_run_is_refused(village, tmp_path):
    manifest = find_run("airborne").read_manifest()
    RunDirectory(tmp_path).write_manifest(manifest.model_copy(update={"identity": "another run"}))
    RunDirectory(tmp_path).write_weights(find_run("airborne").read_weights())
    with pytest.raises(randla_ssl.InputError, match="the teacher needs superpoints"):
        randla_ssl.classify(village, continue_from=tmp_path, save=tmp_path / "next", set={"teacher.trees": 5})
