"""Reading and writing clicks files."""

import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from randla_ssl.errors import InputError
from randla_ssl.formats import read_clicks, write_clicks
from tests.formats.cloud_samples import XYZ

CLASS_NAMES = st.text(st.characters(categories=["L", "N", "P", "S"], include_characters=" "), min_size=1, max_size=12)


def read_clicks_from_text(directory, text, encoding="utf-8"):
    (directory / "clicks.csv").write_bytes(text.encode(encoding))
    return read_clicks(directory / "clicks.csv")


@pytest.mark.parametrize(
    ("text", "expected_line_numbers"),
    [
        ("x,y,z,label\n1.5,2,-3,low tree\n4,5,6.25,2\n", [2, 3]),
        ("\ufeffMy clicks;;;\r\n;;;\r\nX;Y;Z;Label\r\n1,5;2;-3;low tree\r\n;;;\r\n4;5;6,25;2,00\r\n", [4, 6]),
        ('"x","y","z","class"\r"1,5","2","-3","low tree"\r"4","5","6,25","2"', [2, 3]),
        ('id\tClass\tZ (m)\tY (m)\tX (m)\tnote\n1\tlow tree\t-3\t2\t1.5\t"a\nb"\n2\t2\t6.25\t5\t4\n', [2, 4]),
        ("x,y,z,label\n1.5, 2, -3, low tree \nx,y,z,label\n4,5,6.25,2\n", [2, 4]),
        ("1.5  2 -3 low tree\n# later\n4 5 6.25 2\n", [1, 3]),
        ("low tree,1.5,2,-3\n2,4,5,6.25\n", [1, 2]),
    ],
)
def test_every_table_layout_parses_to_the_same_clicks(tmp_path, text, expected_line_numbers):
    clicks = read_clicks_from_text(tmp_path, text)
    assert clicks.xyz.tolist() == [[1.5, 2, -3], [4, 5, 6.25]]
    assert clicks.labels == ["low tree", "2"]
    assert clicks.line_numbers == expected_line_numbers


def test_cloudcompare_point_names_can_be_class_codes(tmp_path):
    assert read_clicks_from_text(tmp_path, "2,1.5,2.5,3.5\n6,1.5,2.5,3.5\n2,1.5,2.5,3.5\n").labels == ["2", "6", "2"]


def test_spellings_of_one_name_are_unified(tmp_path):
    names = ["Mur bâti", "mur  BÂTI.", "mur ba\u0302ti", "ｍｕｒ bâti", "mur"]
    clicks = read_clicks_from_text(tmp_path, "".join(f"1.5,2,3,{name}\n" for name in names))
    assert clicks.labels == ["Mur bâti"] * 4 + ["mur"]


def test_rows_with_no_label_are_skipped_with_a_warning(tmp_path, caplog):
    assert read_clicks_from_text(tmp_path, "x,y,z,predicted,label\n1,2,3,5,\n4,5,6,5,6\n").labels == ["6"]
    assert "skipped 1 rows with no label, the first on line 2" in caplog.text


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("x,y,z,label\n1,2,3,a\n1,2m,3,a\n", "line 3 has '2m' for y"),
        ("x,y,z,label\n1,nan,3,a\n", "line 2 has 'nan' for y"),
        ("x,y,z,label\n#REF!,2,3,a\n", "line 2 has '#REF!' for x"),
        ("x,y,z,label\n1,2,3,#N/A\n", "line 2 has the spreadsheet error #N/A"),
        ("x,y,z,label\n1,5,2,5,3,5,a\n", "line 2 has 7 values"),
        ('x,y,z,label\n1,2,3,"a\n4,5,6,b\n', "line 2 has a misplaced quotation mark"),
        ("x,y,z,label\n", "holds no clicks"),
        ("x,y,z,predicted\n1,2,3,4\n", "rename that column to label"),
        ("1.5,2.5,3.5\n", "coordinates but no labels"),
        ("Point #17,1.5,2.5,3.5\n", "rename each after its class"),
        ("0,1.5,2.5,3.5\n1,1.5,2.5,3.5\n", "do not show which column is the label"),
    ],
)
def test_error_message_names_the_cause(tmp_path, text, expected_message):
    with pytest.raises(InputError, match=f"clicks.csv: .*{expected_message}"):
        read_clicks_from_text(tmp_path, text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf8_file_is_rejected_with_a_hint(tmp_path, encoding):
    with pytest.raises(InputError, match="as UTF-8"):
        read_clicks_from_text(tmp_path, "x,y,z,label\n1,2,3,bâtiment\n", encoding)


@given(CLASS_NAMES.map(str.strip).filter(bool))
def test_class_names_round_trip(tmp_path_factory, name):
    labels = [name, "a name that is too long to be generated", name]
    path = tmp_path_factory.mktemp("clicks") / "clicks.csv"
    write_clicks(path, XYZ, labels)
    clicks = read_clicks(path)
    assert clicks.xyz.tolist() == XYZ.tolist()
    assert clicks.labels == labels


def test_labels_are_escaped_for_spreadsheets(tmp_path):
    labels = ["=1+1", "@a", "-b", "007", "1-2", "TRUE", "'q", "2.0", "6", "wall"]
    write_clicks(tmp_path / "a.csv", np.zeros((10, 3)), labels, column="predicted")
    cells = [row["predicted"] for row in csv.DictReader((tmp_path / "a.csv").read_text().splitlines())]
    assert cells == [f"'{label}" for label in labels[:8]] + ["6", "wall"]
    assert read_clicks(tmp_path / "a.csv", column="predicted").labels == labels
