"""Class names in clicks files, in label columns and in stored runs, and the codes that they get."""

from types import SimpleNamespace

import numpy as np
import pytest

import randla_ssl
from randla_ssl.commands.convert import convert
from randla_ssl.commands.info import info
from randla_ssl.datasets.dataset import open_dataset
from randla_ssl.errors import InputError
from randla_ssl.formats import open_cloud, validate_output, write_cloud
from randla_ssl.formats.class_names import STANDARD_CLASS_NAMES, get_class_key
from randla_ssl.labels.annotations import Origin
from randla_ssl.labels.clicks import snap_clicks
from randla_ssl.training.initialization import _list_class_keys
from tests.samples import (
    TINY_SETTINGS,
    get_xyz,
    make_outdoor_scene,
    replace_labels,
    sample_click_indices,
    write_clicks_table,
    write_las,
)

CLOUD = make_outdoor_scene()
XYZ = get_xyz(CLOUD)


def snap_labels(directory, source, labels, point_indices=None):
    """Click the points at `point_indices`, which must be sorted, and return their class codes."""
    xyz = XYZ[: len(labels)] if point_indices is None else XYZ[point_indices]
    clicks_path = write_clicks_table(directory / "clicks.csv", xyz, labels)
    [annotations], _ = snap_clicks(clicks_path, [source], class_filter=None)
    assert (annotations.origins == Origin.CLICK).all()
    return annotations.class_codes.tolist()


def read_label_cells(path):
    return [line.rpartition(",")[2] for line in path.read_text().splitlines()[1:]]


def test_spellings_of_standard_names_get_standard_codes(tmp_path):
    expected = {
        "ground.": 2,
        "ground": 2,
        "2 - Ground": 2,
        "6.": 6,
        "Wire - Conductor (Phase)": 14,
        "wire": 14,
        "power line": 14,
        "Wire \N{EN DASH} Guard (Shield)": 13,
        "Low Point (Noise)": 7,
        "Med. Veg.": 4,
        "tree": 64,
    }
    assert snap_labels(tmp_path, open_cloud(CLOUD), list(expected)) == list(expected.values())


def test_no_standard_name_belongs_to_two_codes():
    for code, names in STANDARD_CLASS_NAMES.items():
        assert {get_class_key(name) for name in names} == {code}


@pytest.mark.parametrize(
    ("first_name", "second_name"), [("pipe 1.5", "pipe 15"), ("1-2", "12"), ("-1", "1"), ("<5 m", ">5 m")]
)
def test_different_names_have_different_keys(first_name, second_name):
    assert get_class_key(first_name) != get_class_key(second_name)


def test_too_many_custom_names_for_a_legacy_point_format_are_rejected(tmp_path, caplog):
    source = open_cloud(write_las(tmp_path / "a.las", CLOUD, point_format=3))
    codes = snap_labels(tmp_path, source, [f"species {letter}" for letter in "abcdefghijk"])
    assert codes == [*range(23, 32), 64, 65]
    assert "is left for 'species j', 'species k'" in caplog.text
    with pytest.raises(InputError, match="class code 65 does not fit"):
        validate_output(source, tmp_path / "b.las", class_codes=codes)


@pytest.mark.parametrize(("point_format", "used_code"), [(3, 23), (7, 64)])
def test_custom_name_reuses_an_existing_code_only_if_clicked_on_it(tmp_path, point_format, used_code):
    cloud = replace_labels(CLOUD, np.where(np.arange(len(CLOUD)) < 10, used_code, 2))
    source = open_cloud(write_las(tmp_path / "a.las", cloud, point_format=point_format))
    assert snap_labels(tmp_path, source, ["shed", "ground"], [10, 11]) == [used_code + 1, 2]
    assert snap_labels(tmp_path, source, ["oak", "shed"], [0, 10]) == [used_code, used_code + 1]


def test_stored_classes_match_after_their_names_became_standard():
    stored_manifest = SimpleNamespace(
        classes=[2, 8, 64, 65, 66], class_names={8: "shed", 64: "wire", 65: "building.", 66: "Old_Oak"}
    )
    current_manifest = SimpleNamespace(
        classes=[2, 64, 14, 6, 65], class_names={2: "ground", 64: "shed", 14: "power line", 65: "old oak"}
    )
    assert _list_class_keys(stored_manifest) == _list_class_keys(current_manifest) == [2, "shed", 14, 6, "oldoak"]


def test_class_names_in_a_label_column_are_converted_to_codes(tmp_path):
    labels = [""] * 100 + ["Ground", "oak", "64", "Oak.", "unclassified", "n/a", "high vegetation"]
    path = write_clicks_table(tmp_path / "a.csv", XYZ[: len(labels)], labels)
    assert open_cloud(path).read().labels[99:].tolist() == [-1, 2, 65, 64, 65, -1, -1, 5]
    assert "'oak' = 65" in convert(path, tmp_path / "b.las")[0]
    assert open_cloud(tmp_path / "b.las").read().labels[100:104].tolist() == [2, 65, 64, 65]


def test_copy_of_a_label_column_with_names_has_names(tmp_path):
    (tmp_path / "a.txt").write_text('x y z kind\n1 2 3 "low vegetation"\n4 5 6 oak\n7 8 9 unlabeled\n1 5 9 oak\n')
    write_cloud(open_cloud(tmp_path / "a.txt", "kind"), tmp_path / "b.txt", np.array([64, 3, -1, 6]))
    expected = 'x y z kind\n1 2 3 oak\n4 5 6 "low vegetation"\n7 8 9 unlabeled\n1 5 9 6\n'
    assert (tmp_path / "b.txt").read_text() == expected


def test_sparse_numeric_labels_are_written_as_numbers(tmp_path):
    path = write_clicks_table(tmp_path / "a.csv", XYZ[:102], [""] * 100 + ["2.0", "6"])
    assert info(path)["classes"] == {2: 1, 6: 1}
    write_cloud(open_cloud(path), tmp_path / "b.csv", np.array([5] * 101 + [-1]))
    assert read_label_cells(tmp_path / "b.csv") == ["5"] * 101 + ["6"]


def test_class_name_has_one_code_in_all_files_of_a_dataset(tmp_path):
    train_path = write_clicks_table(tmp_path / "a.csv", XYZ[:2], ["lawn", "oak"])
    validation_path = write_clicks_table(tmp_path / "b.csv", XYZ[:2], ["shed", "Lawn"])
    dataset = open_dataset(train_path, validation_path)
    assert dataset.train[0].read().labels.tolist() == [64, 65]
    assert dataset.val[0].read().labels.tolist() == [66, 64]


@pytest.mark.slow
@pytest.mark.parametrize("has_clicks", [False, True])
def test_classify_writes_class_names_to_a_label_column(tmp_path, has_clicks):
    expected = np.select([CLOUD["label"] == 2, CLOUD["label"] == 5], ["ground", "old oak"], "shed")
    labeled_mask = np.isin(np.arange(len(CLOUD)), sample_click_indices(CLOUD, 20))
    clicks_path = None
    file_mask = labeled_mask
    if has_clicks:
        clicks_path = write_clicks_table(tmp_path / "clicks.csv", XYZ[labeled_mask], expected[labeled_mask])
        file_mask = labeled_mask & (expected == "ground")
    path = write_clicks_table(tmp_path / "a.csv", XYZ, np.where(file_mask, expected, ""))
    result = randla_ssl.classify(path, clicks_path, tmp_path / "b.csv", set=TINY_SETTINGS)
    cells = np.array(read_label_cells(tmp_path / "b.csv"))
    names = dict(zip(result.codes[labeled_mask].tolist(), expected[labeled_mask], strict=True))
    assert names.keys() == {2, 64, 65}
    assert cells.tolist() == [names[code] for code in result.codes]


@pytest.mark.slow
def test_evaluate_matches_class_names_in_any_order(tmp_path):
    labels = np.select([CLOUD["label"] == 2, CLOUD["label"] == 5], ["lawn", "oak"], "shed")
    order = np.argsort(labels)
    training_path = write_clicks_table(tmp_path / "a.csv", XYZ[order], labels[order])
    reversed_path = write_clicks_table(tmp_path / "b.csv", XYZ[order[::-1]], labels[order[::-1]])
    randla_ssl.train_weak(training_path, tmp_path / "run", pretrained="none", set=TINY_SETTINGS)
    confusion = randla_ssl.evaluate(tmp_path / "run", reversed_path)["confusion"]
    assert np.sum(confusion, axis=1).tolist() == np.unique_counts(labels).counts.tolist()
