"""Reading and copying point clouds in delimited text."""

import csv
import itertools

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from randla_ssl.commands.convert import convert
from randla_ssl.commands.info import info
from randla_ssl.errors import InputError
from randla_ssl.formats import open_cloud, write_cloud
from randla_ssl.formats.text import lines
from tests.formats.cloud_samples import LABELS, RGB, XYZ, get_rgb

COORDINATES = st.floats(-1e7, 1e7).map(lambda value: round(value, 3))
NUMERIC_CELLS = st.sampled_from(["", "7", " 7", "+7", "-0.25", "1E-3", '"7"', "NaN"])
NOTE_CELLS = st.sampled_from(["", "a", 'pipe 5"', '"a;b"', '"a ""b"""'])
# Pairs of delimiter and decimal separator.
DIALECTS = [*itertools.product([";", "\t", " ", "   ", "; ", "|"], ".,"), (",", "."), (", ", ".")]


def open_text(directory, text, name="a.txt", label_field=None):
    (directory / name).write_bytes(text.encode())
    return open_cloud(directory / name, label_field)


@given(
    rows=st.lists(st.tuples(COORDINATES, COORDINATES, COORDINATES), min_size=1, max_size=5),
    dialect=st.sampled_from(DIALECTS),
    title=st.sampled_from(["", "\ufeff", "Survey of 12 May\n\n", "# x y z are in local meters\n", "sep=;\n", "5\n"]),
    header=st.sampled_from([None, ("x", "y", "z"), ("//X", "Y", "Z"), ("Easting (m)", "Northing (m)", "Height (m)")]),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n", " \n"]),
)
@example(rows=[(0, 0, 0)], dialect=(" ", "."), title="Survey of 12 May\n\n", header=None, newline="\n")
def test_every_dialect_parses_to_the_same_points(tmp_path_factory, rows, dialect, title, header, newline):
    delimiter, decimal_separator = dialect
    table = [[f"{value:.3f}".replace(".", decimal_separator) for value in row] for row in rows]
    if header:
        table.insert(0, header)
    directory = tmp_path_factory.mktemp("text")
    source = open_text(directory, title + newline.join(map(delimiter.join, table)))
    np.testing.assert_array_equal(source.read().xyz, rows)
    write_cloud(source, directory / "b.txt", np.arange(len(rows)))
    copy = open_cloud(directory / "b.txt").read()
    np.testing.assert_array_equal(np.column_stack([copy.xyz, copy.labels]), np.column_stack([rows, range(len(rows))]))


@pytest.mark.parametrize(
    ("row_suffixes", "expected_fields"),
    [
        (["2", "6"], "label"),
        (["0.5", "0.25"], "intensity"),
        (["10 20 30", "0 0 255"], "red green blue"),
        (["0.1 0.2 0.3", "1 1 1"], "red green blue"),
        (["0.6 0.8 0", "0 0 1"], "nx ny nz"),
        (["10 20 30 2", "0 0 255 6"], "red green blue label"),
        (["-1613 10 20 30", "602 0 0 255"], "intensity red green blue"),
        (["0.5 10 20 30", "0.25 0 0 255"], "intensity red green blue"),
        (["10 20 30 0.6 0.8 0 2", "0 0 255 0 0 1 6"], "red green blue nx ny nz label"),
        (["1613 2", "602 2"], "intensity label"),
    ],
)
def test_column_roles_are_inferred_without_a_header(tmp_path, row_suffixes, expected_fields):
    source = open_text(tmp_path, "".join(f"1.5 2.5 3.5 {values}\n" for values in row_suffixes))
    assert list(source.dtypes) == ["x", "y", "z", *expected_fields.split()]


def test_label_field_accepts_a_positional_name(tmp_path):
    cloud = open_text(tmp_path, "7 1.5 2.5 3.5\n", label_field="column_1").read()
    assert cloud.xyz.tolist() == [[1.5, 2.5, 3.5]]
    assert cloud.labels.tolist() == [7]


def test_copy_preserves_titles_text_columns_and_number_formatting(tmp_path):
    text = '\ufeffSite 4\r\nId;X;Y;Z;Note\r\n007;1,50;2,00;3,25;"a;b"\r\n008;4,00;5,00;6,00;\r\n'
    source = open_text(tmp_path, text, "a.csv")
    write_cloud(source, tmp_path / "b.csv", np.array([2, -1]), {"score": np.float32([0.5, 1])})
    assert (tmp_path / "b.csv").read_bytes().decode() == (
        '\ufeffSite 4\r\nId;X;Y;Z;Note;label;score\r\n007;1,50;2,00;3,25;"a;b";2;0,5\r\n008;4,00;5,00;6,00;;0;1,0\r\n'
    )
    assert convert(source, tmp_path / "c.ply") == ["not kept: the text column 'Note'"]


def test_empty_cells_are_missing_values(tmp_path):
    cloud = open_text(tmp_path, "x,y,z,class\n1,2,3,\n,,,\n#N/A,5,6,2\n7,8,9,+4\n-nan(ind),1.#QNAN0,3,2\n").read()
    assert cloud.labels.tolist() == [-1, 2, 4, 2]
    assert cloud.usable.tolist() == [True, False, True, False]


@given(
    rows=st.lists(st.tuples(NOTE_CELLS, NUMERIC_CELLS, NUMERIC_CELLS), min_size=1),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n;;;;\n", "\n \n", "\n# a;b;c;d;e\n"]),
    note_is_last=st.booleans(),
)
def test_text_and_empty_cells_match_the_csv_module(tmp_path_factory, rows, newline, note_is_last):
    rows = [("x", "y", "z", "intensity", "note")] + [("1.5", "2", z, intensity, note) for note, z, intensity in rows]
    text_lines = [";".join(row if note_is_last else (row[-1], *row[:-1])) for row in rows]
    expected = list(csv.DictReader(text_lines, delimiter=";"))
    directory = tmp_path_factory.mktemp("text")
    convert(open_text(directory, newline.join(text_lines)), directory / "b.txt")
    for name in ("a.txt", "b.txt"):
        [fields] = open_cloud(directory / name).iterate_records()
        assert [note or "" for note in fields["note"]] == [row["note"] for row in expected]
        for column in ("z", "intensity"):
            np.testing.assert_array_equal(fields[column], [float(row[column] or "nan") for row in expected])


def test_cloudcompare_point_count_line_is_skipped(tmp_path):
    source = open_text(tmp_path, "//X Y Z Classification\n2\n1 2 3 6.000000\n4 5 6 2.000000\n")
    assert source.read().labels.tolist() == [6, 2]


@pytest.mark.parametrize("cell", ["1.5", "1e3", "3000000000"])
def test_column_that_starts_with_integers_accepts_later_floats(tmp_path, cell):
    assert info(open_text(tmp_path, "1 2 3\n" * 2000 + f"{cell} 2 3\n"))["max"] == [float(cell), 2, 3]


@pytest.mark.parametrize("initial_cell", ["1", "1.5"])
@pytest.mark.parametrize("cell", ["1 234", "12m", "1.5.5", "1_0", "0x1F", "1-"])
def test_cell_with_a_numeric_prefix_is_rejected(tmp_path, initial_cell, cell):
    with pytest.raises(InputError, match=f"line 2002 has '{cell}' for z"):
        info(open_text(tmp_path, "x,y,z\n" + f"1,2,{initial_cell}\n" * 2000 + f"1,2,{cell}\n"))


def test_non_utf8_text_cell_is_rejected(tmp_path):
    (tmp_path / "a.csv").write_bytes("x,y,z,note\n1,2,3,bâti\n".encode("cp1252"))
    with pytest.raises(InputError, match="line 2 is not UTF-8"):
        info(tmp_path / "a.csv")


@pytest.mark.parametrize("label_count", [1, 3])
def test_label_count_mismatch_writes_no_output(tmp_path, label_count):
    with pytest.raises(InputError, match=rf"has 2 points, but labels has shape \({label_count},\)"):
        write_cloud(open_text(tmp_path, "1 2 3\n4 5 6\n"), tmp_path / "b.txt", np.full(label_count, 2))
    assert [path.name for path in tmp_path.iterdir()] == ["a.txt"]


def test_multiple_blocks_preserve_rows_and_line_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(lines.iterate_blocks, "__defaults__", (100,))
    rows = [" ".join(map(str, [*xyz, *rgb, label])) for xyz, rgb, label in zip(XYZ, RGB, LABELS, strict=True)] * 20
    source = open_text(tmp_path, "\n".join(rows))
    write_cloud(source, tmp_path / "b.txt", np.arange(60) % 40)
    copy = open_cloud(tmp_path / "b.txt").read()
    np.testing.assert_array_equal(get_rgb(copy), np.tile(RGB, (20, 1)))
    np.testing.assert_array_equal(copy.labels, np.arange(60) % 40)
    with pytest.raises(InputError, match="line 62 has 2 values, but 7 are expected"):
        open_text(tmp_path, "\n".join(["x y z r g b label", *rows, "1 2"])).read()


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("x,y,z\n1,2,3\n4,5", "line 3 has 2 values"),
        ("x,y,z\n1,5,2,5,3,5\n", "line 2 has 6 values"),
        ("x;y;z\n1,5;2,5;3,5\n1.234,5;2,5;3,5\n", "line 3 has '1.234,5' for x"),
        ("x;y;z\n1,5;2,5;3,5\n1.234;2,5;3,5\n", "line 3 has '1.234' for x"),
        ("x,y,z,class\n1,2,3,\n4,5,6\n", "line 3 has 3 values"),
        ("x,y,z\n#DIV/0!,2,3\n4,5,6\n", "line 2 has '#DIV/0!' for x"),
        ("1.5 2.5 oops\n1 2 3\n", "line 1 has 'oops'"),
        ("id,e,n,h\n1,2,3,4\n", "line 1 .* is neither numbers nor a header"),
        ("x,y,z,class\n1,2,3,ground\n1,2,3,#REF!\n", "holds '#REF!', which is neither a class name nor"),
        ("1,5000.1,1000.2,30.5,TREE\n2,5001.1,1001.2,30.6,TREE\n", "could be x, a point number or a class"),
        ('x,y,z,note\n1,2,3,"old\nwall"\n', "line 2 ends inside a quoted cell"),
        ("x,y,z\n1,2,3\n\0\0", "has NUL bytes"),
        ("x,y,z\n", "holds no points"),
        ("Dear reader,\nthis is no cloud.\n", "no rows of numbers"),
        ("1 " * 700_000, "has a line of over 1,048,576 bytes"),
        ("1 " * 5000, "5,000 fields per point; the limit is 4,096"),
    ],
    ids=lambda value: value[:20],
)
def test_error_message_names_the_cause(tmp_path, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        info(open_text(tmp_path, text))


def test_repeated_carriage_return_is_excluded_from_cells(tmp_path):
    source = open_text(tmp_path, "x,y,z,note\r\r\n1,2,3,a\r\r\n4,5,6,b\r\r\n", "a.csv")
    write_cloud(source, tmp_path / "b.csv", np.array([2, 6]))
    assert (tmp_path / "b.csv").read_text().split() == ["x,y,z,note,label", "1,2,3,a,2", "4,5,6,b,6"]


def test_header_with_an_unclosed_quote_is_rejected(tmp_path):
    with pytest.raises(InputError, match="line 1 ends inside a quoted name"):
        open_text(tmp_path, 'x,y,z,"class\n1,2,3,4\n')
