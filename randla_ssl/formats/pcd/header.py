"""The header of a PCD file. pypcd4 is not used, because it reads only entire files and does not validate sizes."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.errors import make_wrong_format_error
from randla_ssl.formats.fields import Dtypes, deduplicate_names, list_component_names, validate_field_count
from randla_ssl.formats.text.lines import iterate_header_lines

KEYS = ("VERSION", "FIELDS", "COLUMNS", "SIZE", "TYPE", "COUNT", "WIDTH", "HEIGHT", "VIEWPOINT", "POINTS", "DATA")
ENCODINGS = ("ascii", "binary", "binary_compressed")
# The dtype for each valid pair of TYPE and SIZE.
DTYPES = {
    (kind.upper(), size): np.dtype(f"<{kind}{size}")
    for kind, sizes in (("i", "1248"), ("u", "1248"), ("f", "48"))
    for size in sizes
}
IDENTITY_VIEWPOINT = "0 0 0 1 0 0 0"
PADDING_FIELD_NAME = "_"

# The tokens of each header line, by its key.
type HeaderEntries = dict[str, list[str]]


@dataclass(frozen=True)
class PcdField:
    """A scalar or vector field.

    Attributes:
        name: The name in the header.
        dtype: The dtype of a component.
        component_count: The number of values for each point.
    """

    name: str
    dtype: np.dtype
    component_count: int = 1


@dataclass(frozen=True)
class PcdHeader:
    """A PCD header. `bytes(header)` serializes it.

    Attributes:
        fields: The fields of a point, in order.
        width: The number of points in a row of the grid.
        height: The number of rows, which is 1 for an unorganized cloud.
        viewpoint: The pose of the sensor, as text.
        encoding: One of `ENCODINGS`.
        comments: The comment lines, without terminators.
    """

    fields: list[PcdField]
    width: int
    height: int = 1
    viewpoint: str = IDENTITY_VIEWPOINT
    encoding: str = "binary"
    comments: tuple[bytes, ...] = (b"# .PCD v0.7 - Point Cloud Data file format",)

    def list_field_columns(self) -> list[tuple[PcdField, list[str]]]:
        """Return each field with a unique column name for each component: `v_0`, `v_1`, ... for a vector `v`."""
        names = [name for field in self.fields for name in list_component_names(field.name, field.component_count)]
        unique_names = iter(deduplicate_names(names))
        return [(field, [next(unique_names) for _ in range(field.component_count)]) for field in self.fields]

    def get_column_dtypes(self) -> Dtypes:
        """Return the dtype of each column of `list_field_columns`."""
        return {name: field.dtype for field, names in self.list_field_columns() for name in names}

    def __bytes__(self) -> bytes:
        entries: dict[str, list] = {
            "VERSION": ["0.7"],
            "FIELDS": [field.name for field in self.fields],
            "SIZE": [field.dtype.itemsize for field in self.fields],
            "TYPE": [field.dtype.kind.upper() for field in self.fields],
            "COUNT": [field.component_count for field in self.fields],
            "WIDTH": [self.width],
            "HEIGHT": [self.height],
            "VIEWPOINT": [self.viewpoint],
            "POINTS": [self.width * self.height],
            "DATA": [self.encoding],
        }
        lines = [" ".join(map(str, [key, *values])).encode() for key, values in entries.items()]
        return b"\n".join([*self.comments, *lines, b""])


def read_header(file: BinaryIO, path: Path) -> PcdHeader:
    """Parse the header of a PCD file.

    Args:
        file: The open file, positioned at its start. It is left at the start of the point data.
        path: Its path.

    Returns:
        The header.

    Raises:
        InputError: If the file is not PCD or its header is inconsistent.
    """
    entries: HeaderEntries = {}
    comments = []
    for line in iterate_header_lines(file, path):
        key, *values = line.decode("utf-8-sig", errors="replace").split() or [""]
        if key.upper() in KEYS:
            entries[key.upper()] = values
        elif key.startswith("#"):
            comments.append(line.strip())
        elif key and not entries:
            raise make_wrong_format_error(path, "a PCD file")
        if "DATA" in entries:
            break

    fields = _parse_fields(entries, path)
    height = _parse_integers(entries, "HEIGHT", path, default=[1])[0]
    default_width = _parse_integers(entries, "POINTS", path, default=[0])
    width = _parse_integers(entries, "WIDTH", path, default=default_width)[0]
    point_count = _parse_integers(entries, "POINTS", path, default=[width * height])[0]
    if point_count != width * height:
        raise InputError(f"{path}: its header states {point_count:,} points, but a grid of {width:,} × {height:,}")
    encoding = "".join(entries["DATA"]).lower()
    if encoding not in ENCODINGS:
        raise InputError(f"{path}: DATA is '{encoding[:40]}', but must be one of {', '.join(ENCODINGS)}")
    # Only the records of the uncompressed binary encoding contain the padding fields.
    if encoding != "binary":
        fields = [field for field in fields if field.name != PADDING_FIELD_NAME]
    viewpoint = " ".join(entries.get("VIEWPOINT", [IDENTITY_VIEWPOINT]))
    return PcdHeader(fields, width, height, viewpoint, encoding, tuple(comments))


def _parse_integers(entries: HeaderEntries, key: str, path: Path, default: list[int]) -> list[int]:
    tokens = entries.get(key, [])
    if not all(token.isdecimal() for token in tokens):
        raise InputError(f"{path}: {key} in its header must be non-negative integers, not '{' '.join(tokens)[:80]}'")
    return [int(token) for token in tokens] or default


def _parse_fields(entries: HeaderEntries, path: Path) -> list[PcdField]:
    """Return the fields that have at least one component."""
    names = entries.get("FIELDS", entries.get("COLUMNS", []))
    kinds = [kind.upper() for kind in entries.get("TYPE", ["F"] * len(names))]
    sizes = entries.get("SIZE", ["4"] * len(names))
    component_counts = _parse_integers(entries, "COUNT", path, default=[1] * len(names))
    type_keys = list(zip(kinds, sizes, strict=False))
    has_equal_lengths = len(names) == len(kinds) == len(sizes) == len(component_counts)
    if not has_equal_lengths or not DTYPES.keys() >= set(type_keys):
        raise InputError(f"{path}: FIELDS, SIZE, TYPE and COUNT in its header do not describe the same valid fields")
    validate_field_count(path, sum(component_counts))
    return [
        PcdField(name, DTYPES[type_key], component_count)
        for name, type_key, component_count in zip(names, type_keys, component_counts, strict=True)
        if component_count
    ]
