"""Point clouds in dicts, DataFrames, `(points, labels)` pairs and laspy objects."""

import laspy
import numpy as np
import polars
import pytest

import randla_ssl
from randla_ssl.datasets.dataset import list_clouds
from randla_ssl.errors import InputError
from randla_ssl.formats import open_cloud, write_cloud
from tests.samples import COLOR_NAMES, get_xyz, make_outdoor_scene, write_las

SCENE = make_outdoor_scene(count=300)
XYZ = get_xyz(SCENE)
RGB = np.column_stack([SCENE[name] for name in COLOR_NAMES])
LABELS = SCENE["label"]
COLUMNS = {name: SCENE[name] for name in SCENE.dtype.names}


def assert_equal_clouds(cloud, expected):
    np.testing.assert_equal(vars(cloud), vars(expected))


@pytest.mark.parametrize(
    "cloud",
    [
        COLUMNS,
        {name: values.tolist() for name, values in COLUMNS.items()},
        {"coord": XYZ, "color": RGB, "labels": LABELS[:, None], "name": "room", "index": 3},
        polars.DataFrame(COLUMNS | {"note": ["text"] * len(SCENE)}),
        (np.column_stack([XYZ, RGB]), LABELS),
        (np.column_stack([XYZ, RGB]), LABELS.tolist()),
        (polars.DataFrame(COLUMNS | {"label": np.zeros(len(SCENE))}), polars.Series(LABELS)),
    ],
)
def test_every_container_gives_the_same_single_cloud(cloud):
    (item,) = list_clouds(cloud)
    assert_equal_clouds(open_cloud(item).read(), open_cloud(SCENE).read())


def test_tuple_of_two_clouds_is_not_a_pair():
    for clouds in [(XYZ, XYZ), (XYZ, SCENE), (SCENE, SCENE), (XYZ, COLUMNS), [(XYZ, LABELS), (XYZ, LABELS)]]:
        assert len(list_clouds(clouds)) == 2


def test_integer_column_of_a_pair_is_not_taken_for_its_labels():
    points = np.column_stack([XYZ, LABELS])
    for columns in (None, ["x", "y", "z", "intensity"]):
        cloud = open_cloud((points, LABELS + 1), columns=columns).read()
        np.testing.assert_array_equal(cloud.labels, LABELS + 1)
        np.testing.assert_array_equal(cloud.channels["intensity"], LABELS)


def test_missing_label_in_a_data_frame_is_unlabeled():
    frame = polars.DataFrame(XYZ[:3], schema=["X", "Y", "Z"]).with_columns(kind=polars.Series([2, None, 6]))
    assert open_cloud(frame, "kind").read().labels.tolist() == [2, -1, 6]


def test_compare_takes_pairs():
    assert randla_ssl.compare((XYZ, LABELS), (XYZ, LABELS))["oa"] == 100


@pytest.mark.parametrize(
    ("cloud", "expected_message"),
    [
        ({}, "needs numeric fields"),
        ({"xyz": XYZ[:0]}, "holds no points"),
        ({"features": XYZ}, "has no x, y, z among its fields"),
        ({"xyz": XYZ, "label": LABELS[:5]}, "xyz has 300, label has 5"),
        ({"xyz": [[0, 1, 2], [0, 1]]}, "'xyz' has rows of different lengths"),
        ({"xyz": XYZ, "Class": LABELS.astype(str)}, "'Class' has the type <U3; convert it to numbers"),
        ((XYZ, LABELS[:5]), "each of its 300 points; labels has length 5"),
        ((XYZ[:, :2], LABELS), "at least three columns"),
    ],
)
def test_invalid_container_is_rejected(cloud, expected_message):
    with pytest.raises(InputError, match=expected_message):
        open_cloud(cloud)


def test_laspy_object_is_read_as_its_file(tmp_path):
    scene = SCENE.copy()
    scene["label"][:2] = [1, 7]
    path = write_las(tmp_path / "feet.laz", scene, crs="EPSG:2263")
    expected_source = open_cloud(path)
    data = laspy.read(path)
    source = open_cloud(data)
    assert_equal_clouds(source.read(), expected_source.read())
    for name in ("dtypes", "meters_per_unit", "crs", "unlabeled_codes"):
        assert getattr(source, name) == getattr(expected_source, name)
    assert_equal_clouds(open_cloud(data[::3]).read(), expected_source.read()[::3])
    with laspy.open(path) as reader:
        assert_equal_clouds(open_cloud(next(reader.chunk_iterator(100))).read(), expected_source.read()[:100])

    write_cloud(source, tmp_path / "copy.laz", np.full(len(scene), 6))
    copy = laspy.read(tmp_path / "copy.laz")
    assert set(copy.classification) == {6}
    assert copy.header.parse_crs() == data.header.parse_crs()
    np.testing.assert_array_equal(copy.deviation, data.deviation)
    np.testing.assert_array_equal(data.classification, scene["label"])


def test_laspy_object_with_its_crs_in_an_evlr_keeps_its_unit(tmp_path):
    data = laspy.read(write_las(tmp_path / "feet.las", SCENE, crs="EPSG:2263"))
    data.evlrs = laspy.vlrs.vlrlist.VLRList(data.vlrs.extract("WktCoordinateSystemVlr"))
    data.write(tmp_path / "evlr.laz")
    assert open_cloud(laspy.read(tmp_path / "evlr.laz")).meters_per_unit[0] == pytest.approx(0.3048006)
