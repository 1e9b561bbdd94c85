"""Read S3DIS, which stores each object as `Area_N/<room>/Annotations/<class>_<index>.txt` with columns x y z r g b."""

import dataclasses
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, override

import numpy as np

from randla_ssl.datasets.benchmark import Benchmark
from randla_ssl.datasets.source import RGB_DTYPES, XYZ_DTYPES, BenchmarkScene, read_text_table
from randla_ssl.errors import InputError
from randla_ssl.formats.fields import Fields, count_points, split_fields
from randla_ssl.formats.text.lines import Block

CLASS_NAMES = (
    "ceiling",
    "floor",
    "wall",
    "beam",
    "column",
    "window",
    "door",
    "table",
    "chair",
    "sofa",
    "bookcase",
    "board",
    "clutter",
)
CLASS_CODES = {name: code for code, name in enumerate(CLASS_NAMES)} | {"stairs": CLASS_NAMES.index("clutter")}
ROOM_COUNTS = {"Area_1": 44, "Area_2": 40, "Area_3": 23, "Area_4": 49, "Area_5": 68, "Area_6": 48}
POINT_DTYPES = XYZ_DTYPES | RGB_DTYPES
CONTROL_CHARACTERS = bytes({*range(32), 127} - set(b"\t\n\r"))
CONTROL_CHARACTERS_TO_SPACES = bytes.maketrans(CONTROL_CHARACTERS, b" " * len(CONTROL_CHARACTERS))


class S3DISRoom(BenchmarkScene):
    """One room of S3DIS. Its points are the concatenation of its object files.

    Args:
        room_directory: Directory that contains the room's `Annotations` directory.
        object_paths: One text file per object. The class name is the part of the file name before the underscore.
        output_name: File name of the room's prediction in an output directory.
    """

    class_names: ClassVar[dict[int, str]] = dict(enumerate(CLASS_NAMES))

    def __init__(self, room_directory: Path, object_paths: list[Path], output_name: str) -> None:
        super().__init__(room_directory, object_paths, POINT_DTYPES | {"label": np.dtype("u1")}, output_name)

    @override
    def _read_records(self, size: int) -> Iterator[Fields]:
        for path in self.files:
            class_name = path.stem.partition("_")[0].lower()
            if class_name not in CLASS_CODES:
                raise InputError(f"{path}: '{class_name}' is not a class of S3DIS ({', '.join(CLASS_CODES)})")
            for fields in read_text_table(path, POINT_DTYPES, preprocess=_remove_control_characters):
                labels = np.full(count_points(fields), CLASS_CODES[class_name], np.uint8)
                yield from split_fields({**fields, "label": labels}, size)


def find_benchmark(path: Path) -> Benchmark | None:
    """Detect S3DIS at a path.

    Args:
        path: Root directory of the data set, or the directory of one area or one room.

    Returns:
        The benchmark with one subset per area, or None if `path` contains no S3DIS room.
    """
    rooms_by_area: dict[str, list[BenchmarkScene]] = {}
    for pattern in ("Area_*/*/Annotations", "*/Annotations", "Annotations"):
        for annotations_directory in sorted(path.glob(pattern)):
            room_directory = Path(os.path.normpath(annotations_directory.absolute())).parent
            area_name = room_directory.parent.name
            # Hidden files are excluded, because macOS archives contain a `._` metadata file for each file.
            object_paths = sorted(annotations_directory.glob("[!.]*.txt"))
            if object_paths and re.fullmatch(r"Area_\d+", area_name):
                # Room names are unique only within an area.
                output_name = f"{area_name}_{room_directory.name}.ply"
                room = S3DISRoom(annotations_directory.parent, object_paths, output_name)
                rooms_by_area.setdefault(area_name, []).append(room)
    if not rooms_by_area:
        return None
    missing_count = sum(max(0, count - len(rooms_by_area.get(area, ()))) for area, count in ROOM_COUNTS.items())
    message = f"{missing_count} of the {sum(ROOM_COUNTS.values())} rooms are missing" if missing_count else ""
    return Benchmark("S3DIS", path, rooms_by_area, validation_subset="Area_5", missing_data_message=message)


def _remove_control_characters(block: Block) -> Block:
    """Return `block` without control characters, which some published rows have in a number or as a delimiter."""
    if len(block.data.translate(None, delete=CONTROL_CHARACTERS)) == len(block.data):
        return block
    lines = block.data.splitlines(keepends=True)
    for index, line in enumerate(lines):
        stripped_line = line.translate(None, delete=CONTROL_CHARACTERS)
        if len(stripped_line) < len(line):
            has_all_columns = len(stripped_line.split()) == len(POINT_DTYPES)
            lines[index] = stripped_line if has_all_columns else line.translate(CONTROL_CHARACTERS_TO_SPACES)
    return dataclasses.replace(block, data=b"".join(lines))
