"""The roles of columns in tables and arrays: inferred, named by `columns`, or named by CloudCompare."""

import numpy as np
import pytest

from randla_ssl.commands.info import info
from randla_ssl.errors import InputError
from randla_ssl.formats import open_cloud, read_clicks, write_cloud

POINT_COUNT = 2000


def make_fields():
    rng = np.random.default_rng(0)
    fields = dict(zip("xyz", rng.uniform(0, 20, (3, POINT_COUNT)).round(3), strict=True))
    brightness = rng.integers(20, 230, POINT_COUNT)
    fields |= {color: brightness + rng.integers(0, 20, POINT_COUNT) for color in ("red", "green", "blue")}
    fields["intensity"] = rng.integers(0, 256, POINT_COUNT)
    fields["number_of_returns"] = rng.integers(1, 5, POINT_COUNT)
    fields["return_number"] = rng.integers(1, fields["number_of_returns"] + 1)
    fields["label"] = np.where(fields["x"] < 10, 2, 6)
    return fields


FIELDS = make_fields()
NEW_LABELS = np.where(FIELDS["y"] < 10, 3, 5)


def write_columns(path, names, **overrides):
    array = np.column_stack([(FIELDS | overrides)[name] for name in names])
    if path.suffix == ".npy":
        np.save(path, array)
    else:
        np.savetxt(path, array, "%.10g")
    return path


def read_fields(path, **options):
    [fields] = open_cloud(path, **options).iterate_records()
    return fields


@pytest.fixture(params=[".npy", ".txt"])
def input_path(request, tmp_path):
    return tmp_path / f"input{request.param}"


@pytest.mark.parametrize(
    "layout",
    [
        "intensity",
        "label",
        "intensity label",
        "intensity red green blue",
        "red green blue intensity",
        "red green blue label",
        "intensity red green blue label",
        "red green blue intensity label",
        "return_number number_of_returns",
        "intensity return_number number_of_returns label",
        "intensity return_number number_of_returns red green blue label",
    ],
)
def test_layout_is_recognized(input_path, layout):
    names = ["x", "y", "z", *layout.split()]
    assert list(open_cloud(write_columns(input_path, names)).dtypes) == names


def test_single_returns_are_not_a_color(input_path):
    names = ["x", "y", "z", "intensity", "return_number", "number_of_returns", "label"]
    ones = np.ones(POINT_COUNT)
    write_columns(input_path, names, return_number=ones, number_of_returns=ones)
    assert list(open_cloud(input_path).dtypes) == names


def test_array_with_many_contiguous_classes_has_labels():
    labels = FIELDS["x"] // 2 * 10 + FIELDS["y"] // 2
    cloud = open_cloud(np.column_stack([FIELDS["x"], FIELDS["y"], np.zeros(POINT_COUNT), labels])).read()
    np.testing.assert_array_equal(cloud.labels, labels)


@pytest.mark.parametrize("intensity", [FIELDS["intensity"], FIELDS["intensity"] // 16 * 4096])
def test_copy_keeps_integer_intensity(input_path, intensity):
    write_columns(input_path, ["x", "y", "z", "intensity"], intensity=intensity)
    output_path = input_path.with_stem("output")
    write_cloud(open_cloud(input_path), output_path, NEW_LABELS)
    cloud = open_cloud(output_path).read()
    np.testing.assert_array_equal(cloud.channels["intensity"], intensity)
    np.testing.assert_array_equal(cloud.labels, NEW_LABELS)


def test_copy_keeps_a_guessed_label_column(input_path):
    output_path = input_path.with_stem("output")
    write_cloud(open_cloud(write_columns(input_path, ["x", "y", "z", "label"])), output_path, NEW_LABELS)
    fields = read_fields(output_path)
    assert list(fields) == ["x", "y", "z", "column_4", "label"]
    np.testing.assert_array_equal(fields["column_4"], FIELDS["label"])
    np.testing.assert_array_equal(fields["label"], NEW_LABELS)


@pytest.mark.parametrize("options", [{"columns": ["x", "y", "z", "label"]}, {"label_field": "column_4"}])
def test_copy_replaces_a_declared_label_column(input_path, options):
    output_path = input_path.with_stem("output")
    write_cloud(open_cloud(write_columns(input_path, ["x", "y", "z", "label"]), **options), output_path, NEW_LABELS)
    fields = read_fields(output_path)
    assert list(fields) == ["x", "y", "z", "label"]
    np.testing.assert_array_equal(fields["label"], NEW_LABELS)


@pytest.mark.parametrize("layout", ["intensity red green blue label", "intensity return_number label"])
def test_ambiguous_layout_needs_column_names(input_path, layout):
    names = ["x", "y", "z", *layout.split()]
    noise = np.random.default_rng(1).integers(0, 256, (3, POINT_COUNT))
    write_columns(input_path, names, red=noise[0], green=noise[1], blue=noise[2])
    with pytest.raises(InputError, match=rf"{input_path.name}: .*--columns"):
        open_cloud(input_path)
    cloud = open_cloud(input_path, columns=names).read()
    np.testing.assert_array_equal(cloud.channels["intensity"], FIELDS["intensity"])
    np.testing.assert_array_equal(cloud.labels, FIELDS["label"])


def test_copy_records_the_column_names(input_path):
    names = ["z", "y", "x"]
    output_path = input_path.with_stem("output")
    write_cloud(open_cloud(write_columns(input_path, names), columns=names), output_path, NEW_LABELS)
    np.testing.assert_array_equal(read_fields(output_path, columns=names)["x"], FIELDS["x"])


def test_digest_depends_on_the_column_names(input_path):
    write_columns(input_path, ["x", "y", "z"])
    digests = {open_cloud(input_path, columns=list(names)).compute_digest() for names in ("xyz", "yxz")}
    assert len(digests) == 2


@pytest.mark.parametrize(
    ("columns", "expected_message"),
    [
        ("x,y,z", "has 4 columns, but --columns x,y,z names 3"),
        ("x,y,_,label", "lacks z"),
        ("x,y,z,z", "names 'z' more than once"),
    ],
)
def test_invalid_column_names_are_rejected(input_path, columns, expected_message):
    with pytest.raises(InputError, match=expected_message):
        open_cloud(write_columns(input_path, ["x", "y", "z", "label"]), columns=columns.split(","))


def test_column_names_replace_an_unrecognized_header(tmp_path):
    (tmp_path / "a.csv").write_text("id,e,n,h\n7,1.5,2.5,3.5\n")
    source = open_cloud(tmp_path / "a.csv", columns=["_", "x", "y", "z"])
    write_cloud(source, tmp_path / "b.csv", np.array([6]))
    cloud = open_cloud(tmp_path / "b.csv").read()
    assert cloud.xyz.tolist() == [[1.5, 2.5, 3.5]]
    assert cloud.labels.tolist() == [6]


def test_cloudcompare_names_with_spaces_are_recognized(tmp_path):
    header = "//X Y Z Return Number Number Of Returns Surface variation (0.5) Classification"
    (tmp_path / "a.txt").write_text(f"{header}\n1.5 2.5 3.5 1.000000 3.000000 0.25 2.000000\n")
    write_cloud(open_cloud(tmp_path / "a.txt"), tmp_path / "b.txt", np.array([6]), {"confidence": np.float32([0.5])})
    for name, expected_label in [("a.txt", 2), ("b.txt", 6)]:
        cloud = open_cloud(tmp_path / name).read()
        channels = {role: values[0] for role, values in cloud.channels.items()}
        assert channels == {"return_number": 1, "number_of_returns": 3}
        assert cloud.labels.tolist() == [expected_label]


def test_unknown_cloudcompare_names_with_spaces_need_column_names(tmp_path):
    (tmp_path / "a.txt").write_text("//X Y Z tree id stem class\n1.5 2.5 3.5 7 2\n")
    with pytest.raises(InputError, match=r"line 1 do not match the 5 columns.*--columns"):
        open_cloud(tmp_path / "a.txt")
    assert info(tmp_path / "a.txt", columns=["x", "y", "z", "tree", "label"])["classes"] == {2: 1}


@pytest.mark.parametrize("header", ["Classification,label", "Classification,class", "code,Class name"])
def test_clicks_use_the_column_that_the_user_added(tmp_path, header):
    (tmp_path / "a.csv").write_text(f"X,Y,Z,{header}\n1,2,3,2,lawn\n4,5,6,6,roof\n")
    assert read_clicks(tmp_path / "a.csv").labels == ["lawn", "roof"]


@pytest.mark.parametrize("read_file", [info, read_clicks])
def test_non_utf8_header_is_rejected(tmp_path, read_file):
    (tmp_path / "a.csv").write_bytes("Site 4\nx,y,z,label,Höhe\n1,2,3,4,5\n".encode("cp1252"))
    with pytest.raises(InputError, match="line 2 is not UTF-8"):
        read_file(tmp_path / "a.csv")


@pytest.mark.parametrize("suffix", [".las", ".ply", ".pcd", ".csv"])
def test_conversion_keeps_a_guessed_label_column(input_path, suffix):
    output_path = input_path.with_name(f"output{suffix}")
    write_cloud(open_cloud(write_columns(input_path, ["x", "y", "z", "label"])), output_path, NEW_LABELS)
    np.testing.assert_array_equal(read_fields(output_path)["column_4"], FIELDS["label"])
    np.testing.assert_array_equal(open_cloud(output_path).read().labels, NEW_LABELS)


def test_column_names_apply_to_pts(tmp_path):
    (tmp_path / "a.pts").write_text("1\n1.5 2.5 3.5 6\n")
    assert info(tmp_path / "a.pts", columns=["x", "y", "z", "label"])["classes"] == {6: 1}
