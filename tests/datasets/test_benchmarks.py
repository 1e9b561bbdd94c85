"""Test the detection, split selection and reading of benchmark data sets."""

import logging
import pickle
import shutil

import numpy as np
import pytest

from randla_ssl.datasets import detect_benchmark
from randla_ssl.datasets.benchmark import get_held_out_split
from randla_ssl.datasets.dataset import list_clouds, open_clouds, open_dataset
from randla_ssl.errors import InputError
from randla_ssl.formats import ReadOptions
from randla_ssl.formats.text import lines
from tests.datasets.layouts import (
    POINTS_PER_PLANE,
    sample_corner_scene,
    write_mesh,
    write_s3dis,
    write_scannet,
    write_semantic3d,
)


def get_output_names(scenes):
    return [scene.output_name for scene in scenes]


def replace_line(path, line_number, new_line):
    file_lines = path.read_bytes().splitlines()
    file_lines[line_number - 1] = new_line
    path.write_bytes(b"\n".join(file_lines) + b"\n")


@pytest.fixture
def captured_log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("randla_ssl"), "propagate", True)
    caplog.set_level(logging.INFO, "randla_ssl")
    return caplog


@pytest.fixture
def room_directory(tmp_path):
    return write_s3dis(tmp_path, areas=[5]) / "Area_5/office_1"


def test_s3dis_reads_classes_from_file_names_and_holds_out_area_5(tmp_path, captured_log):
    dataset = open_dataset(write_s3dis(tmp_path), None)
    assert get_output_names(dataset.train) == ["Area_1_office_1.ply", "Area_1_office_2.ply"]
    assert get_output_names(dataset.val) == ["Area_5_office_1.ply", "Area_5_office_2.ply"]
    cloud = dataset.train[0].read()
    xyz, rgb, plane_indices = sample_corner_scene(10)
    np.testing.assert_allclose(cloud.xyz, xyz)
    np.testing.assert_allclose(cloud.channels["green"], rgb[:, 1] / 255, atol=1e-6)
    expected_class_names = [("floor", "clutter", "wall")[index] for index in plane_indices]
    assert [dataset.class_names[code] for code in cloud.labels] == expected_class_names
    assert "found Area_1 (2), Area_5 (2). 268 of the 272 rooms are missing" in captured_log.text


@pytest.mark.parametrize(
    ("split", "training_areas", "validation_areas"),
    [("Area_1", [2, 5], [1]), ("area2", [1, 5], [2]), ("train", [1, 2], [5]), ("all", [1, 2, 5], [])],
)
def test_split_selects_held_out_areas(tmp_path, split, training_areas, validation_areas):
    root = write_s3dis(tmp_path, areas=[1, 2, 5], rooms=["office_1"])
    dataset = open_dataset(root, None, split=split)
    assert get_output_names(dataset.train) == [f"Area_{area}_office_1.ply" for area in training_areas]
    assert get_output_names(dataset.val) == [f"Area_{area}_office_1.ply" for area in validation_areas]


def test_evaluation_on_training_scenes_requires_explicit_split(tmp_path):
    root = write_s3dis(tmp_path, areas=[1, 5], rooms=["office_1"])
    assert get_output_names(list_clouds(root, default_split=get_held_out_split("Train"))) == ["Area_5_office_1.ply"]
    with pytest.raises(InputError, match="held out no split"):
        list_clouds(root, default_split=get_held_out_split("all"))
    assert len(list_clouds(root, "all", default_split=get_held_out_split("all"))) == 2


def test_invalid_split_raises_input_error(tmp_path):
    root = write_s3dis(tmp_path, areas=[5])
    with pytest.raises(InputError, match=r"no scenes for --split Area_3; found Area_5 \(2\)"):
        list_clouds(root, "Area_3")
    with pytest.raises(InputError, match="leaves no scene to train on"):
        open_dataset(root, None, split="5")
    with pytest.raises(InputError, match=r"only a \w+ of S3DIS"):
        list_clouds(root / "Area_5/office_1/office_1.txt", "val")


def test_subdirectory_without_default_split_uses_all_scenes(tmp_path, captured_log):
    root = write_s3dis(tmp_path)
    dataset = open_dataset(root / "Area_5", None)
    assert len(dataset.train) == 2
    assert dataset.val == []
    assert get_output_names(list_clouds(root / "Area_1/office_2")) == ["Area_1_office_2.ply"]
    assert captured_log.text.count("every scene is used") == 2


def test_unlabeled_data_excludes_held_out_split(tmp_path):
    scenes = open_clouds(write_s3dis(tmp_path), ReadOptions())
    assert get_output_names(scenes) == ["Area_1_office_1.ply", "Area_1_office_2.ply"]


@pytest.mark.parametrize(
    "row", [b"1.5 2.25 3 185\x10187 182", b"1.5 2.2\x105 3 185 187 182", b"1.5 2.25 3 185.0\x100000 187.0 182.0"]
)
def test_s3dis_repairs_rows_with_control_characters(room_directory, row):
    replace_line(room_directory / "Annotations/floor_1.txt", 7, row)
    cloud = list_clouds(room_directory)[0].read()
    assert len(cloud) == 3 * POINTS_PER_PLANE
    assert cloud.xyz[6].tolist() == [1.5, 2.25, 3]
    assert round(255 * cloud.channels["red"][6]) == 185
    assert round(255 * cloud.channels["green"][6]) == 187


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [(b"1 2 3 4", "has 4 values"), (b"1 2 x 4 5 6", "has 'x' for z"), (b"1 2 3 4 500 6", "has 500")],
)
def test_malformed_row_error_includes_file_and_line_number(room_directory, row, expected_message):
    object_path = room_directory / "Annotations/wall_12.txt"
    replace_line(object_path, 3, b"")
    replace_line(object_path, 150, row)
    with pytest.raises(InputError, match=rf"wall_12\.txt: line 150 {expected_message}"):
        list_clouds(room_directory)[0].read()


def test_s3dis_object_file_name_determines_digest_and_class(tmp_path, room_directory):
    annotations_directory = room_directory / "Annotations"
    original_digest = list_clouds(tmp_path)[0].compute_digest()
    (annotations_directory / "wall_12.txt").rename(annotations_directory / "window_1.txt")
    assert list_clouds(tmp_path)[0].compute_digest() != original_digest
    (annotations_directory / "window_1.txt").rename(annotations_directory / "zebra_1.txt")
    with pytest.raises(InputError, match=r"zebra_1\.txt: 'zebra' is not a class"):
        list_clouds(tmp_path)[0].read()


def test_scannet_uses_split_lists_and_ignores_label_mesh_colors(tmp_path, captured_log):
    dataset = open_dataset(write_scannet(tmp_path), None)
    assert len(dataset.train) == 3
    assert get_output_names(dataset.val) == ["scene0003_00.txt"]
    assert list(dataset.class_names) == [*range(1, 13), 14, 16, 24, 28, 33, 34, 36, 39]
    cloud = pickle.loads(pickle.dumps(dataset.val[0])).read()
    _, expected_rgb, _ = sample_corner_scene(3)
    np.testing.assert_allclose(cloud.channels["red"], expected_rgb[:, 0] / 255, atol=1e-6)
    assert cloud.labels[[0, 10, 20, -1]].tolist() == [0, 40, 2, 39]
    assert "Listed but missing: 1" in captured_log.text
    assert get_output_names(list_clouds(tmp_path, default_split="test")) == ["scene0004_00.txt"]
    assert len(open_dataset(tmp_path / "scans", None).train) == 3
    submission_dataset = open_dataset(tmp_path, None, split="test")
    assert len(submission_dataset.train) == 4
    assert submission_dataset.val == []


def test_scannet_without_split_lists_trains_on_every_scan(tmp_path, captured_log):
    for split_list_path in write_scannet(tmp_path).glob("*.txt"):
        split_list_path.unlink()
    (tmp_path / "scans/scene0001_00/scene0001_00_vh_clean_2.labels.ply").unlink()
    assert [scene.has_labels for scene in open_dataset(tmp_path, None).train] == [True, False, True, True]
    assert "Without labels: 1. There is no scannetv2_val.txt" in captured_log.text


def test_scannet_rejects_label_mesh_with_different_vertex_count(tmp_path):
    scene_directory = write_scannet(tmp_path) / "scans/scene0000_00"
    xyz, rgb, plane_indices = sample_corner_scene(0)
    write_mesh(scene_directory / "scene0000_00_vh_clean_2.labels.ply", xyz[:50], rgb[:50], plane_indices[:50])
    with pytest.raises(InputError, match=r"labels\.ply: has 50 labels, but .* has more points"):
        list_clouds(scene_directory)[0].read()


def test_semantic3d_aligns_points_and_labels_across_chunks(tmp_path, monkeypatch):
    # A block size of 500 bytes splits the point file and the label file at different rows.
    monkeypatch.setattr(lines.iterate_blocks, "__defaults__", (500,))
    dataset = open_dataset(write_semantic3d(tmp_path), None)
    assert get_output_names(dataset.val) == ["sg27_station2_intensity_rgb.labels"]
    chunks = list(dataset.train[0].iterate_chunks(70))
    assert max(map(len, chunks)) <= 70
    labels = np.concatenate([chunk.labels for chunk in chunks])
    np.testing.assert_array_equal(labels, np.loadtxt(dataset.train[0].files[1]))
    assert chunks[0].channels["intensity"][0] == -1200
    test_scenes = list_clouds(tmp_path, "test")
    assert get_output_names(test_scenes) == ["marketsquarefeldkirch4-reduced.labels", "sg27_10.labels"]


@pytest.mark.parametrize(
    ("labels_text", "expected_message"),
    [("1\n" * 599, "has 599 labels"), ("1\n" * 601, "has more labels"), ("1\n2\n?\n", "line 3")],
    ids=["too_few", "too_many", "non_numeric"],
)
def test_semantic3d_rejects_invalid_label_file(tmp_path, labels_text, expected_message):
    labels_path = write_semantic3d(tmp_path) / "sg27_station2_intensity_rgb.labels"
    labels_path.write_text(labels_text)
    with pytest.raises(InputError, match=rf"rgb\.labels: {expected_message}"):
        list_clouds(tmp_path)[0].read()


def test_unrelated_directories_are_not_detected_as_benchmarks(tmp_path):
    source_directory = write_s3dis(tmp_path / "s3dis", areas=[5]) / "Area_5/office_1"
    shutil.copytree(source_directory, tmp_path / "custom/office")
    for relative_path in ("custom", "custom/office", "nonexistent"):
        assert detect_benchmark(tmp_path / relative_path) is None
