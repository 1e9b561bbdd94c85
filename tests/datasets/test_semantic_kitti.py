"""Test the SemanticKITTI reader and its submissions."""

import numpy as np
import pytest

import randla_ssl
from randla_ssl.datasets import detect_benchmark
from randla_ssl.datasets.dataset import list_clouds, open_dataset
from randla_ssl.errors import InputError
from tests.datasets.layouts import POINTS_PER_PLANE, TINY_SETTINGS, sample_corner_scene, write_semantic_kitti


@pytest.fixture
def root(tmp_path):
    return write_semantic_kitti(tmp_path / "kitti")


def list_sequences(sweeps):
    return [sweep.files[0].parents[1].name for sweep in sweeps]


def test_sequence_08_is_held_out_and_labels_are_merged(root):
    dataset = open_dataset(root, None)
    assert list_sequences(dataset.train) == ["00", "00"]
    assert list_sequences(dataset.val) == ["08", "08"]
    assert list_sequences(list_clouds(root, "test")) == ["11", "11"]
    assert len(dataset.class_names) == 19
    cloud = dataset.train[1].read()
    xyz, _, plane_indices = sample_corner_scene(1)
    np.testing.assert_allclose(cloud.xyz, xyz, atol=1e-6)
    np.testing.assert_array_equal(cloud.channels["intensity"], plane_indices / 4)
    assert cloud.labels.tolist() == [0] * 20 + np.take([40, 50, 10], plane_indices[20:]).tolist()


@pytest.mark.parametrize(
    ("relative_path", "expected_count"),
    [
        ("dataset", 6),
        ("dataset/sequences", 6),
        ("dataset/sequences/08", 2),
        ("dataset/sequences/08/velodyne", 2),
        ("dataset/sequences/08/velodyne/000001.bin", 1),
    ],
)
def test_every_level_of_the_layout_is_detected(root, relative_path, expected_count):
    assert len(list_clouds(root / relative_path, "all")) == expected_count


def test_other_binary_files_are_not_detected(tmp_path):
    (tmp_path / "000000.bin").write_bytes(bytes(16))
    assert detect_benchmark(tmp_path) is None


@pytest.mark.parametrize(
    ("relative_path", "removed_bytes", "expected_message"),
    [
        ("velodyne/000000.bin", 4, r"000000\.bin: is truncated"),
        ("velodyne/000000.bin", 16, r"000000\.label: has more labels than the 599 points"),
        ("labels/000000.label", 4, r"000000\.label: has 599 labels"),
    ],
)
def test_truncated_file_is_rejected(root, relative_path, removed_bytes, expected_message):
    path = root / "dataset/sequences/00" / relative_path
    path.write_bytes(path.read_bytes()[:-removed_bytes])
    with pytest.raises(InputError, match=expected_message):
        open_dataset(root, None).train[0].read()


def test_predict_writes_binary_submission(root, tmp_path):
    model = randla_ssl.create_model(root, config="semantickitti", recipe="paper", set=TINY_SETTINGS)
    run = model.save(tmp_path / "run")
    assert np.sum(randla_ssl.evaluate(run, root)["confusion"]) == 2 * (3 * POINTS_PER_PLANE - 20)
    output_paths = randla_ssl.predict(run, root, tmp_path / "out")
    assert output_paths == [tmp_path / f"out/sequences/11/predictions/00000{index}.label" for index in range(2)]
    np.testing.assert_array_equal(np.fromfile(output_paths[1], "<u4"), randla_ssl.predict(run, root)[1])
