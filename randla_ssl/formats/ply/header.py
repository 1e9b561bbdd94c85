"""The header of a PLY file."""

import codecs
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.errors import make_wrong_format_error
from randla_ssl.formats.text.lines import iterate_header_lines

# The standard PLY type names, by NumPy type code.
TYPE_NAMES = {
    "i1": "char",
    "u1": "uchar",
    "i2": "short",
    "u2": "ushort",
    "i4": "int",
    "u4": "uint",
    "f4": "float",
    "f8": "double",
}
# The reader also accepts NumPy's names, such as `uint8`, and 64-bit integers.
DTYPES = {name: np.dtype(code) for code, name in TYPE_NAMES.items()}
DTYPES |= {np.dtype(code).name: np.dtype(code) for code in (*TYPE_NAMES, "i8", "u8")}
BYTE_ORDERS: dict[str, Literal["=", "<", ">"]] = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}


@dataclass(frozen=True)
class Property:
    """A scalar or list property of an element.

    Attributes:
        name: The name in the header.
        dtype: The dtype of the scalar, or of each list item.
        length_dtype: The dtype of the length of a list, or None for a scalar.
        line_index: The index of its declaration in `PlyHeader.lines`.
    """

    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None
    line_index: int


@dataclass
class Element:
    """A table in a PLY file, such as its vertices or faces.

    Attributes:
        name: The name in the header.
        row_count: The number of rows that the header states.
        properties: The properties of a row, in order.
    """

    name: str
    row_count: int
    properties: list[Property] = field(default_factory=list)

    @property
    def list_properties(self) -> list[Property]:
        """The properties that are lists."""
        return [prop for prop in self.properties if prop.length_dtype is not None]

    @property
    def plural_name(self) -> str:
        """The name of the rows in messages."""
        return f"'{self.name}' elements"


@dataclass
class PlyHeader:
    """A parsed PLY header.

    Attributes:
        path: The file.
        lines: The original lines, with their terminators.
        encoding: A key of `BYTE_ORDERS`.
        elements: The elements, in file order.
    """

    path: Path
    lines: list[bytes] = field(default_factory=list)
    encoding: str = ""
    elements: list[Element] = field(default_factory=list)

    @property
    def size(self) -> int:
        """The size of the header in bytes."""
        return sum(map(len, self.lines))


def read_header(file: BinaryIO, path: Path) -> PlyHeader:
    """Parse the header of a PLY file.

    Args:
        file: The open file, positioned at its start.
        path: Its path.

    Returns:
        The header.

    Raises:
        InputError: If the file is not PLY or a header line is invalid.
    """
    if not file.read(6).removeprefix(codecs.BOM_UTF8).lower().startswith(b"ply"):
        raise make_wrong_format_error(path, "a PLY file")
    file.seek(0)
    header = PlyHeader(path)
    for line_index, line in enumerate(iterate_header_lines(file, path)):
        header.lines.append(line)
        match line.decode(errors="replace").split():
            case ["end_header"] if header.encoding:
                break
            case ["format", encoding, _] if encoding in BYTE_ORDERS:
                header.encoding = encoding
            case ["element", name, row_count] if row_count.isdecimal():
                header.elements.append(Element(name, int(row_count)))
            case ["property", "list", length_type, item_type, name] if (
                header.elements and length_type in DTYPES and item_type in DTYPES
            ):
                prop = Property(name, DTYPES[item_type], DTYPES[length_type], line_index)
                header.elements[-1].properties.append(prop)
            case ["property", type_name, *name_tokens] if header.elements and type_name in DTYPES and name_tokens:
                prop = Property(" ".join(name_tokens), DTYPES[type_name], length_dtype=None, line_index=line_index)
                header.elements[-1].properties.append(prop)
            case ["format" | "element" | "property" | "end_header", *_] as tokens:
                excerpt = " ".join(tokens)[:80]
                raise InputError(f"{path}: line {line_index + 1} of the PLY header is not valid: '{excerpt}'")
    return header
