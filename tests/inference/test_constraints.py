"""Which existing classes `predict` and `classify` may change."""

import numpy as np
import pytest

import randla_ssl
from randla_ssl.inference import existing_classes
from randla_ssl.runs.directory import RunDirectory
from tests.inference.samples import (
    BRIDGE,
    BRIDGE_MASK,
    CLICK_INDICES,
    CLICKS,
    CLOUD,
    EXISTING_GROUND_CODES,
    EXISTING_GROUND_MASK,
    TRUE_CODES,
    UNCLASSIFIED,
    UNCLICKED_MASK,
    WATER,
    WATER_MASK,
    read_codes,
    run_command,
    write_scan,
)
from tests.samples import (
    BUILDING,
    GROUND,
    TINY_FLAGS,
    TINY_SETTINGS,
    TREE,
    get_xyz,
    replace_labels,
    write_clicks_table,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("reclassify", "preserved_codes"),
    [(None, [WATER, BRIDGE]), ([BRIDGE], [WATER, TREE]), ([], [WATER, BRIDGE, TREE]), ("all", [])],
)
def test_predict_changes_only_reclassifiable_classes(
    accurate_run, unconstrained_codes, tmp_path, monkeypatch, reclassify, preserved_codes
):
    monkeypatch.setattr(existing_classes, "CHUNK_SIZE", 700)
    unlabeled_codes = np.arange(len(CLOUD)) % 2
    input_codes = np.select([WATER_MASK, BRIDGE_MASK, TRUE_CODES == BUILDING], [WATER, BRIDGE, TREE], unlabeled_codes)
    scan_path = write_scan(tmp_path / "scan.las", input_codes)
    (codes,) = randla_ssl.predict(accurate_run, scan_path, reclassify=reclassify)
    expected = np.where(np.isin(input_codes, preserved_codes), input_codes, unconstrained_codes)
    np.testing.assert_array_equal(codes, expected)


@pytest.mark.parametrize(
    ("field_name", "code", "is_preserved"), [("label", 0, False), ("label", 1, True), ("classification", 1, False)]
)
def test_field_name_determines_the_unlabeled_codes_outside_las(
    accurate_run, unconstrained_codes, field_name, code, is_preserved
):
    input_codes = np.where(WATER_MASK, WATER, code)
    cloud = replace_labels(CLOUD, input_codes)
    cloud = cloud.view([(field_name if name == "label" else name, dtype) for name, dtype in cloud.dtype.descr])
    expected = input_codes if is_preserved else np.where(WATER_MASK, WATER, unconstrained_codes)
    np.testing.assert_array_equal(randla_ssl.predict(accurate_run, cloud)[0], expected)


def test_predict_replaces_a_constant_placeholder(accurate_run, unconstrained_codes):
    (codes,) = randla_ssl.predict(accurate_run, replace_labels(CLOUD, 255))
    np.testing.assert_array_equal(codes, unconstrained_codes)


def test_predict_preserves_a_positional_column_only_if_it_is_named_as_the_label_field(
    accurate_run, unconstrained_codes, caplog
):
    last_column = np.where(WATER_MASK, WATER, 30)
    table = np.column_stack([get_xyz(CLOUD), CLOUD["red"], CLOUD["green"], CLOUD["blue"], last_column])
    (codes,) = randla_ssl.predict(accurate_run, table, keep_classes=[WATER])
    np.testing.assert_array_equal(codes, unconstrained_codes)
    assert "pass --label-field column_7" in caplog.text
    (codes,) = randla_ssl.predict(accurate_run, table, label_field="column_7")
    np.testing.assert_array_equal(codes, last_column)


def test_classify_treats_the_most_frequent_unlisted_code_as_unlabeled():
    cloud = replace_labels(CLOUD, np.select([WATER_MASK, UNCLICKED_MASK], [WATER, 99], TRUE_CODES))
    result = randla_ssl.classify(cloud, classes=[GROUND, TREE, BUILDING], set=TINY_SETTINGS)
    assert 99 not in result.codes
    np.testing.assert_array_equal(result.codes == WATER, WATER_MASK)


def test_clicked_class_is_relabeled_by_classify_and_by_its_saved_run(tmp_path):
    input_codes = np.select([WATER_MASK, TRUE_CODES == BUILDING], [WATER, BRIDGE], UNCLASSIFIED)
    scan_path = write_scan(tmp_path / "scan.las", input_codes)
    result = randla_ssl.classify(scan_path, CLICKS, save=tmp_path / "run", set=TINY_SETTINGS)
    assert RunDirectory(result.run).read_manifest().relabeled_codes == [BRIDGE]
    for codes in (result.codes, randla_ssl.predict(result.run, scan_path)[0]):
        assert set(codes[~WATER_MASK]) <= {GROUND, TREE, BUILDING}
        assert (codes[WATER_MASK] == WATER).all()


def test_classify_changes_a_kept_class_only_at_clicks_and_prints_the_changes(tmp_path, capsys):
    scan_path = write_scan(tmp_path / "scan.las", EXISTING_GROUND_CODES)
    clicks_path = write_clicks_table(tmp_path / "clicks.csv", CLICKS[:, :3], TRUE_CODES[CLICK_INDICES])
    output_path = tmp_path / "out.las"
    flags = ["--clicks", clicks_path, "--keep-classes", GROUND, *TINY_FLAGS]
    run_command("classify", scan_path, "--out", output_path, *flags)
    expected_mask = np.where(UNCLICKED_MASK, EXISTING_GROUND_MASK, TRUE_CODES == GROUND)
    np.testing.assert_array_equal(read_codes(output_path) == GROUND, expected_mask)
    assert f"{(~EXISTING_GROUND_MASK).sum():,} of 4,000 points changed class" in capsys.readouterr().out


def test_uncertain_points_never_join_a_kept_class(accurate_run, tmp_path):
    scan_path = write_scan(tmp_path / "scan.las", np.where(WATER_MASK, UNCLASSIFIED, 0))
    (codes,) = randla_ssl.predict(accurate_run, scan_path, keep_classes=[UNCLASSIFIED], min_confidence=0.999)
    np.testing.assert_array_equal(codes == UNCLASSIFIED, WATER_MASK)
    assert 0 in codes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_classes": [2], "reclassify": [2, 9]}, "class 2 is in both"),
        ({"reclassify": "9"}, "--reclassify: expected"),
        ({"keep_classes": [-1]}, "--keep-classes: expected"),
        ({"keep_classes": [2, 5, 6]}, "no class to take"),
    ],
)
def test_invalid_class_options_are_rejected(accurate_run, options, message):
    cloud = replace_labels(CLOUD, np.where(WATER_MASK, 0, TRUE_CODES))
    with pytest.raises(randla_ssl.InputError, match=message):
        randla_ssl.predict(accurate_run, cloud, **options)
