"""The classes of close-range scenes. Their codes start at 64, where the LAS format's user-defined range starts."""

from enum import IntEnum


class Label(IntEnum):
    """A class code. `GROUND` includes floors, `WALL` facades, `SHELF` its contents, and `POT` the soil in it."""

    GROUND = 64
    WALL = 65
    CEILING = 66
    DOOR = 67
    WINDOW = 68
    CURTAIN = 69
    CHAIR = 70
    TABLE = 71
    CABINET = 72
    SHELF = 73
    SOFA = 74
    BED = 75
    SCREEN = 76
    CLUTTER = 77
    CAR = 78
    PERSON = 79
    POLE = 80
    SIGN = 81
    FENCE = 82
    LEAF = 83
    WOOD = 84
    POT = 85


CLASS_NAMES: dict[int, str] = {label.value: label.name.lower() for label in Label}
