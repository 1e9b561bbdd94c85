"""Traverse the rows of a PLY element, which vary in size if it has list properties."""

import itertools
import mmap
import struct
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.binary import BLOCK_BYTES, read_records, validate_record_count
from randla_ssl.formats.errors import make_truncation_error
from randla_ssl.formats.ply.header import BYTE_ORDERS, Element, PlyHeader
from randla_ssl.formats.text.lines import Block, iterate_counted_blocks

# The `struct` format of a list length, by its size. It is unsigned, so a negative length is detected as truncation.
LENGTH_FORMATS = {1: "B", 2: "H", 4: "I", 8: "Q"}


def find_element_end(header: PlyHeader, element: Element, start: int) -> int:
    """Find where the data of an element ends.

    Args:
        header: The header of the file.
        element: One of its elements.
        start: The byte offset of the first row.

    Returns:
        The byte offset after the last row.

    Raises:
        InputError: If the file is truncated.
    """
    if not element.row_count or not element.properties:
        return start
    if header.encoding == "ascii":
        with header.path.open("rb") as file:
            file.seek(start)
            for _ in iterate_counted_blocks(file, header.path, element.row_count, element.plural_name):
                pass
            return file.tell()
    if not element.list_properties:
        dtype = np.dtype([("", prop.dtype) for prop in element.properties])
        validate_record_count(header.path, start, dtype, element.row_count, element.plural_name, is_last_section=False)
        return start + element.row_count * dtype.itemsize
    with _map_file(header) as data:
        rows = _iterate_property_offsets(header, element, start, data)
        first_offsets = next(rows)
        # Most meshes have only triangles, so the rows need not be parsed one by one.
        uniform_end = start + element.row_count * (first_offsets[-1] - start)
        if uniform_end <= len(data) and _has_uniform_list_lengths(header, element, first_offsets, data):
            return uniform_end
        return max(offsets[-1] for offsets in itertools.chain([first_offsets], rows))


def read_scalar_records(
    header: PlyHeader, element: Element, start: int, dtype: np.dtype, chunk_size: int
) -> Iterator[np.ndarray]:
    """Read the rows of a binary element without their list properties.

    Args:
        header: The header of the file.
        element: One of its elements.
        start: The byte offset of the first row.
        dtype: The structured dtype of the scalar properties.
        chunk_size: The maximum number of rows in a chunk.

    Yields:
        Arrays of `dtype`.
    """
    scalar_indices = [index for index, prop in enumerate(element.properties) if prop.length_dtype is None]
    with _map_file(header) as data:
        rows = _iterate_property_offsets(header, element, start, data)
        for _ in range(0, element.row_count, chunk_size):
            buffer = bytearray()
            for offsets in itertools.islice(rows, chunk_size):
                buffer += b"".join(data[offsets[index] : offsets[index + 1]] for index in scalar_indices)
            yield np.frombuffer(buffer, dtype)


def remove_list_values(block: Block, element: Element) -> Block:
    """Remove the list properties from the rows of an ASCII element.

    Args:
        block: Consecutive lines of the element.
        element: Its declaration.

    Returns:
        The same lines with only their scalar values.

    Raises:
        InputError: If the number of tokens in a line contradicts its list lengths.
    """
    scalar_lines = []
    for line_index, tokens in enumerate(map(bytes.split, block.data.splitlines())):
        scalar_tokens = []
        position = 0
        for prop in element.properties:
            token = tokens[position] if position < len(tokens) else b""
            if prop.length_dtype is None:
                scalar_tokens.append(token)
            else:
                # An invalid length moves the position past the end of the line.
                position += int(token) if token.isdigit() else len(tokens)
            position += 1
        if tokens and position != len(tokens):
            raise InputError(
                f"{block.path}: line {block.find_first_line_number() + line_index} does not match its list lengths"
            )
        scalar_lines.append(b" ".join(scalar_tokens).strip())
    return replace(block, data=b"\n".join(scalar_lines))


def _map_file(header: PlyHeader) -> mmap.mmap:
    with header.path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _iterate_property_offsets(header: PlyHeader, element: Element, start: int, data: mmap.mmap) -> Iterator[list[int]]:
    """For each row, yield the byte offset of each property, followed by the byte offset after the row."""
    byte_order = BYTE_ORDERS[header.encoding]
    item_sizes = [prop.dtype.itemsize for prop in element.properties]
    length_structs = [
        None if prop.length_dtype is None else struct.Struct(byte_order + LENGTH_FORMATS[prop.length_dtype.itemsize])
        for prop in element.properties
    ]
    position = start
    for row_index in range(element.row_count):
        offsets = [position]
        for item_size, length_struct in zip(item_sizes, length_structs, strict=True):
            position += length_struct.size if length_struct else item_size
            if length_struct and position <= len(data):
                position += item_size * length_struct.unpack_from(data, offsets[-1])[0]
            offsets.append(position)
        if position > len(data):
            raise make_truncation_error(header.path, element.row_count, row_index, element.plural_name)
        yield offsets


def _has_uniform_list_lengths(header: PlyHeader, element: Element, first_offsets: list[int], data: mmap.mmap) -> bool:
    """Return whether every row has the list lengths of the first row, whose property offsets are `first_offsets`."""
    start = first_offsets[0]
    row_size = first_offsets[-1] - start
    length_byte_indices = [
        offset - start + byte_index
        for offset, prop in zip(first_offsets, element.properties, strict=False)
        if prop.length_dtype is not None
        for byte_index in range(prop.length_dtype.itemsize)
    ]
    expected_bytes = [data[start + index] for index in length_byte_indices]
    row_dtype = np.dtype((np.uint8, (row_size,)))
    chunks = read_records(header.path, start, row_dtype, element.row_count, BLOCK_BYTES // row_size + 1)
    return all((rows[:, length_byte_indices] == expected_bytes).all() for rows in chunks)
