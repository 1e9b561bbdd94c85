"""Point clouds in NumPy arrays, .npy files, `Cloud` objects and Open3D objects."""

from types import SimpleNamespace

import numpy as np
import pytest

from randla_ssl.commands.info import info
from randla_ssl.errors import InputError
from randla_ssl.formats import Cloud, open_cloud, write_cloud
from tests.formats.cloud_samples import COLORS, LABELS, RGB, XYZ, get_rgb, make_sample_points, make_structured_array

COORDINATES = dict(zip("xyz", XYZ.T, strict=True))


@pytest.mark.parametrize(
    "colors",
    [
        RGB,
        RGB.astype("u2"),
        RGB * 1.0,
        (RGB / 255).round(4),
        RGB.astype("u2") * 256,
        RGB.astype("u2") * 257,
        RGB * 257.0,
    ],
)
def test_every_color_depth_normalizes_to_the_same_values(colors):
    cloud = open_cloud(make_structured_array(**COORDINATES, **dict(zip(COLORS, colors.T, strict=True)))).read()
    np.testing.assert_array_equal(cloud.channels["blue"], RGB[:, 2] / np.float32(255))


@pytest.mark.parametrize("has_colors", [False, True])
@pytest.mark.parametrize("has_labels", [False, True])
def test_copy_of_a_plain_array_is_plain(tmp_path, has_colors, has_labels):
    unlabeled_array = np.column_stack([XYZ, RGB]) if has_colors else XYZ
    color_names = COLORS if has_colors else ()
    array = np.column_stack([unlabeled_array, LABELS]) if has_labels else unlabeled_array
    columns = ["x", "y", "z", *color_names, "label"] if has_labels else None
    np.save(tmp_path / "a.npy", np.asfortranarray(array))
    source = open_cloud(tmp_path / "a.npy", columns=columns)
    cloud = source.read()
    assert ("red" in cloud.channels) == has_colors
    assert (cloud.labels is not None) == has_labels
    write_cloud(source, tmp_path / "b.npy", np.array([5, -1, 7]))
    unchanged_label = LABELS[1] if has_labels else 0
    expected = np.column_stack([unlabeled_array, [5, unchanged_label, 7]])
    np.testing.assert_array_equal(np.load(tmp_path / "b.npy"), expected)


def test_copy_of_a_structured_array_preserves_its_dtype(tmp_path):
    array = np.zeros(3, np.dtype([("label", ">u2"), ("xyz", "f8", 3)], align=True))
    array["xyz"] = XYZ
    write_cloud(open_cloud(array), tmp_path / "a.npy", LABELS)
    array["label"] = LABELS
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), array, strict=True)


@pytest.mark.parametrize("name", ["Classification", "LABEL", "scalar_class", "semantic_label"])
def test_label_field_aliases_are_recognized(name):
    array = make_structured_array(**COORDINATES, **{name: [2, -5, np.nan]})
    assert open_cloud(array).read().labels.tolist() == [2, -1, -1]


def test_explicit_label_field_is_excluded_from_the_channels():
    array = make_structured_array(**COORDINATES, label=LABELS, intensity=[7, 8, 9])
    cloud = open_cloud(array, "Intensity").read()
    assert cloud.labels.tolist() == [7, 8, 9]
    assert cloud.channels == {}
    with pytest.raises(InputError, match="no field 'kind'; its fields are x, y, z, label, intensity"):
        open_cloud(array, "kind")


def test_fractional_labels_are_rejected():
    with pytest.raises(InputError, match=r"'label' holds 0\.5"):
        open_cloud(make_structured_array(**COORDINATES, label=[1, 0.5, 2])).read()


def test_cloud_object_is_returned_unchanged(tmp_path):
    cloud = Cloud(XYZ, dict.fromkeys(COLORS, np.full(3, 0.123)), LABELS, np.array([True, False, True]))
    source = open_cloud(cloud)
    assert source.read() is cloud
    assert open_cloud(source) is source
    assert [chunk.labels.tolist() for chunk in source.iterate_chunks(2)] == [[2, 3], [6]]
    write_cloud(source, tmp_path / "a.ply")
    assert open_cloud(tmp_path / "a.ply").read().usable.tolist() == [True, False, True]
    assert Cloud([[0, 0, 0], [0, np.inf, 0]]).usable.tolist() == [True, False]


@pytest.mark.slow
def test_open3d_legacy_and_tensor_clouds_are_read():
    try:
        import open3d
    except ImportError, OSError:
        pytest.skip("Open3D is not installed, or cannot load")
    legacy_cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(XYZ))
    legacy_cloud.colors = open3d.utility.Vector3dVector(RGB / 255)
    tensor_cloud = open3d.t.geometry.PointCloud.from_legacy(legacy_cloud, open3d.core.float64)
    tensor_cloud.point["labels"] = open3d.core.Tensor(LABELS[:, None])
    for cloud in (open_cloud(legacy_cloud).read(), open_cloud(tensor_cloud).read()):
        np.testing.assert_array_equal(np.column_stack([cloud.xyz, get_rgb(cloud)]), np.column_stack([XYZ, RGB]))
    assert cloud.labels.tolist() == LABELS.tolist()


def test_digest_depends_on_content_and_label_field():
    modified_points = make_sample_points()
    modified_points["label"][0] = 9
    digest = open_cloud(make_sample_points()).compute_digest()
    assert open_cloud(make_sample_points()).compute_digest() == digest
    assert open_cloud(modified_points).compute_digest() != digest
    assert open_cloud(make_sample_points(), "red").compute_digest() != digest


def test_degrees_are_recognized_without_a_coordinate_system():
    open_cloud(np.array([[0, 0, 0], [0.2, 0.2, 20]])).validate_projected()
    with pytest.raises(InputError, match="in degrees"):
        open_cloud(np.array([[2.351, 48.851, 35], [2.353, 48.852, 50]])).validate_projected()


@pytest.mark.parametrize(
    "source",
    [np.zeros(3), np.zeros((4, 2)), np.zeros((0, 3)), np.zeros((3, 5000)), np.array([["a"] * 3]), SimpleNamespace()],
)
def test_invalid_shape_or_type_is_rejected(source):
    with pytest.raises(InputError):
        info(source)


def test_pickle_is_never_loaded(tmp_path):
    class CreatesFileWhenUnpickled:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    np.save(tmp_path / "a.npy", np.array([CreatesFileWhenUnpickled()]), allow_pickle=True)
    with pytest.raises(InputError, match="pickled"):
        info(tmp_path / "a.npy")
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_non_ascii_field_names_round_trip_through_npy(tmp_path):
    np.save(tmp_path / "a.npy", make_structured_array(**COORDINATES, 强度=RGB[:, 0], 类别=LABELS))
    write_cloud(open_cloud(tmp_path / "a.npy", "类别"), tmp_path / "b.npy", LABELS[::-1])
    copy = np.load(tmp_path / "b.npy", "r")
    assert copy.dtype.names == ("x", "y", "z", "强度", "类别")
    assert copy.offset % 64 == 0
    assert copy["类别"].tolist() == LABELS[::-1].tolist()
