import pytest

from randla_ssl import InputError
from randla_ssl.app.editing.class_list import create_definitions, define_new_class, update_class

CLASSES = {definition.code: definition for definition in create_definitions({14: "wire", 2: "ground", 64: "oak"})}


def define_class(name, code="", max_code=255):
    def validate_code(value):
        if value > max_code:
            raise InputError("does not fit")

    definition = define_new_class(CLASSES, name, code, {65}, validate_code)
    return definition.name, definition.code


@pytest.mark.parametrize(
    ("name", "code", "expected"),
    [
        ("Building", "", ("Building", 6)),
        ("  High\N{NO-BREAK SPACE} Vegetation. ", "", ("High Vegetation", 5)),
        ("6", "", ("building", 6)),
        ("", " \N{FULLWIDTH DIGIT NINE} ", ("water", 9)),
        ("", "70", ("class 70", 70)),
        ("pipe", "", ("pipe", 66)),
        ("a\N{ZERO WIDTH NON-JOINER}b", "", ("a\N{ZERO WIDTH NON-JOINER}b", 66)),
        ("pipe", "040", ("pipe", 40)),
        ("pipe 1.5", "65", ("pipe 1.5", 65)),
    ],
)
def test_typed_class_gets_its_name_and_code(name, code, expected):
    assert define_class(name, code) == expected


def test_custom_name_gets_a_code_that_fits_a_legacy_format():
    assert define_class("pipe", max_code=31) == ("pipe", 23)


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("", "", "Expected a name"),
        ("x" * 41, "", "Expected a name"),
        ("a\0b", "", "Expected a name"),
        ("-3", "", "neither a name nor a class code"),
        ("Terrain", "", "already belongs"),
        ("OAK", "", "denotes the class 'oak'"),
        ("7", "8", "would be read as a code"),
        ("pipe", "2.5", "whole number"),
        ("pipe", "-1", "whole number"),
        ("pipe", "256", "does not fit"),
    ],
)
def test_impossible_class_is_refused(name, code, message):
    with pytest.raises(InputError, match=message):
        define_class(name, code)


def test_renaming_keeps_the_code_and_keys_stay_unique():
    assert [definition.key for definition in CLASSES.values()] == ["1", "2", "3"]
    definition = update_class(CLASSES, 64, "building", "#AABBCC", " Q")
    assert (definition.code, definition.name, definition.key) == (64, "building", "q")
    for name, key, message in [
        ("Ground", "", "already exists"),
        ("oak", "2", "already selects"),
        ("oak", "b", "one of"),
    ]:
        with pytest.raises(InputError, match=message):
            update_class(CLASSES, 64, name, "#aabbcc", key)
