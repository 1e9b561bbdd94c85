"""The `classify` command, from clicks to a classified file."""

import laspy
import numpy as np
import pytest

import randla_ssl
from randla_ssl.cli import main
from randla_ssl.formats import open_cloud
from randla_ssl.labels.annotations import Origin
from randla_ssl.methods.weak.label_sources import FILE_LABELS_PER_CLASS
from randla_ssl.runs.directory import RunDirectory
from tests.samples import (
    BUILDING,
    GROUND,
    TINY_FLAGS,
    TINY_SETTINGS,
    TREE,
    get_xyz,
    have_equal_weights,
    make_outdoor_scene,
    replace_labels,
    sample_click_indices,
    write_clicks_table,
    write_las,
)

UNCLASSIFIED = 1
WATER = 9
FIRST_CUSTOM_CODE = 64
CLOUD = make_outdoor_scene(origin=(770_000.0, 6_277_000.0, 100.0))
CLICK_INDICES = sample_click_indices(CLOUD)
CLICK_XYZ = get_xyz(CLOUD)[CLICK_INDICES]
CLICK_CODES = CLOUD["label"][CLICK_INDICES]


@pytest.mark.slow
def test_command_writes_a_classified_file_and_a_run_that_reproduces_it(tmp_path, capsys):
    class_names = {GROUND: "Ground", TREE: "oak", BUILDING: "BUILDING"}
    scan_path = write_las(tmp_path / "scan.laz", replace_labels(CLOUD, UNCLASSIFIED))
    clicks_path = write_clicks_table(tmp_path / "clicks.csv", CLICK_XYZ, [class_names[code] for code in CLICK_CODES])
    output_path = tmp_path / "out.laz"
    run_directory = tmp_path / "run"
    flags = ["--clicks", clicks_path, "--out", output_path, "--save", run_directory, *TINY_FLAGS, "train.steps=30"]
    main(list(map(str, ["classify", scan_path, *flags])))

    captured = capsys.readouterr()
    assert "'Ground' = 2, 'BUILDING' = 6, 'oak' = 64" in captured.err
    assert "64 oak" in captured.out
    assert "Estimated accuracy" in captured.out
    codes = np.array(laspy.read(output_path).classification)
    assert (np.where(codes == FIRST_CUSTOM_CODE, TREE, codes) == CLOUD["label"]).mean() > 0.97
    assert (randla_ssl.predict(run_directory, scan_path)[0] == codes).mean() > 0.995


@pytest.mark.slow
def test_existing_classes_do_not_affect_training_and_clicks_override_predictions(tmp_path):
    click_codes = np.where(CLICK_CODES == TREE, UNCLASSIFIED, CLICK_CODES)
    # This click is on the ground. The output must have its class nevertheless.
    click_codes[0] = BUILDING
    clicks = np.column_stack([CLICK_XYZ, click_codes])
    mislabeled_cloud = replace_labels(CLOUD, np.where(CLOUD["label"] == GROUND, BUILDING, WATER))
    result = randla_ssl.classify(CLOUD, clicks, save=tmp_path / "a", set=TINY_SETTINGS)
    mislabeled_result = randla_ssl.classify(mislabeled_cloud, clicks, save=tmp_path / "b", set=TINY_SETTINGS)
    assert have_equal_weights(result.run, mislabeled_result.run)
    assert result.codes[CLICK_INDICES].tolist() == click_codes.tolist()
    assert sum(result.shares.values()) == pytest.approx(100)

    # A kept class is trusted, so it gives a few labels too.
    kept_result = randla_ssl.classify(
        mislabeled_cloud, clicks, save=tmp_path / "c", set=TINY_SETTINGS, keep_classes=[WATER]
    )
    labels = RunDirectory(kept_result.run).read_annotations(open_cloud(mislabeled_cloud).compute_digest())
    assert labels.class_codes[labels.origins == Origin.FILE].tolist() == [WATER] * FILE_LABELS_PER_CLASS
    assert np.count_nonzero(labels.origins == Origin.CLICK) == len(clicks)
    np.testing.assert_array_equal(
        np.delete(kept_result.codes, CLICK_INDICES) == WATER,
        np.delete(mislabeled_cloud["label"], CLICK_INDICES) == WATER,
    )

    # The code 1 is a class of this run, so points with that code are scored.
    true_codes = np.where(CLOUD["label"] == TREE, UNCLASSIFIED, CLOUD["label"])
    ground_truth_path = write_las(tmp_path / "ground_truth.las", replace_labels(CLOUD, true_codes))
    assert np.sum(randla_ssl.evaluate(result.run, ground_truth_path)["confusion"]) == len(CLOUD)


@pytest.mark.slow
def test_without_clicks_the_sparse_labels_in_the_file_are_trained_on(tmp_path):
    sparse_codes = np.zeros(len(CLOUD))
    sparse_codes[CLICK_INDICES] = CLICK_CODES
    scan_path = write_las(tmp_path / "scan.las", replace_labels(CLOUD, sparse_codes))
    result = randla_ssl.classify(scan_path, set=TINY_SETTINGS)
    assert list(result.shares) == [GROUND, TREE, BUILDING]
    assert result.codes[CLICK_INDICES].tolist() == CLICK_CODES.tolist()


@pytest.mark.parametrize(
    ("xyz", "labels", "message"),
    [
        (CLICK_XYZ[:3] + np.array([[0], [0], [500]]), [2, 5, 6], r"line 4 is [\d.]+ m from the nearest point"),
        (CLICK_XYZ[[0, 1, 0]], [2, 5, 6], "lines 2 and 4 give the same point different classes"),
        (CLICK_XYZ[:3], [2, "ground", 2], "from line 2 on, has the same class"),
        (CLICK_XYZ[:3], [2, -1, 6], "line 3 has the label -1"),
    ],
)
def test_invalid_clicks_are_rejected_with_their_line_number(tmp_path, xyz, labels, message):
    clicks_path = write_clicks_table(tmp_path / "clicks.csv", xyz, labels)
    with pytest.raises(randla_ssl.InputError, match=message):
        randla_ssl.classify(CLOUD, clicks_path, tmp_path / "out.ply")
    assert not (tmp_path / "out.ply").exists()


@pytest.mark.slow
def test_exhausted_time_budget_still_gives_a_trained_network():
    clicks = np.column_stack([CLICK_XYZ, CLICK_CODES])
    result = randla_ssl.classify(CLOUD, clicks, minutes=0.001, set=TINY_SETTINGS)
    assert (result.codes == CLOUD["label"]).mean() > 0.95
