"""Read the vertices of a PLY file. The existing libraries are GPL, or return invalid data for a truncated file."""

from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.binary import count_surplus_records, read_records
from randla_ssl.formats.errors import make_stale_count_error
from randla_ssl.formats.fields import Fields, deduplicate_names, flatten_records, widen_coordinate_dtypes
from randla_ssl.formats.header_comments import COMMENT_MARKER, HeaderComments
from randla_ssl.formats.ply.elements import find_element_end, read_scalar_records, remove_list_values
from randla_ssl.formats.ply.header import BYTE_ORDERS, Element, read_header
from randla_ssl.formats.source import CloudSource
from randla_ssl.formats.text.surplus_rows import validate_no_surplus_rows


class PlySource(CloudSource):
    """A PLY file. Its fields are the scalar properties of the vertices.

    Attributes:
        header: The header of the file.
        vertex_element: The element that holds the points.
        vertex_start: The byte offset of the first vertex.
    """

    def __init__(self, path: Path, label_field: str | None) -> None:
        with path.open("rb") as file:
            self.header = read_header(file, path)
        element_names = [element.name.lower() for element in self.header.elements]
        if "vertex" not in element_names:
            raise InputError(f"{path}: has no 'vertex' element, only: {', '.join(element_names) or 'none'}")
        self._vertex_element_index = element_names.index("vertex")
        self.vertex_element = self.header.elements[self._vertex_element_index]
        self._is_ascii = self.header.encoding == "ascii"

        self.vertex_start = self.header.size
        for element in self.header.elements[: self._vertex_element_index]:
            self.vertex_start = find_element_end(self.header, element, self.vertex_start)
        # Finding the end of ASCII vertices takes a pass over them, so `_read_records` validates those files.
        if not self._is_ascii or not self.vertex_element.row_count:
            self._validate_trailing_data()

        scalar_properties = [prop for prop in self.vertex_element.properties if prop.length_dtype is None]
        field_names = deduplicate_names(prop.name for prop in scalar_properties)
        dtypes = {name: prop.dtype for name, prop in zip(field_names, scalar_properties, strict=True)}
        if self._is_ascii:
            dtypes = widen_coordinate_dtypes(dtypes)
        super().__init__(path, dtypes, self.vertex_element.row_count, label_field)
        self._apply_header_comments(HeaderComments.parse_lines(self.header.lines, path, dtypes))

    @cached_property
    def vertex_end(self) -> int:
        """The byte offset after the last vertex."""
        return find_element_end(self.header, self.vertex_element, self.vertex_start)

    def list_conversion_losses(self) -> list[str]:
        """Describe the list properties, other elements and comments, which other formats do not preserve."""
        losses = [f"the list property '{prop.name}'" for prop in self.vertex_element.list_properties]
        losses += [f"{element.row_count:,} {element.plural_name}" for element in self._list_other_elements()]
        comment_lines = [line for line in self.header.lines if line.startswith((b"comment", b"obj_info"))]
        if any(COMMENT_MARKER.encode() not in line for line in comment_lines):
            losses.append("the PLY comments")
        return losses

    def _list_other_elements(self) -> list[Element]:
        """Return the non-empty elements other than the vertices."""
        return [element for element in self.header.elements if element is not self.vertex_element and element.row_count]

    def _validate_trailing_data(self) -> None:
        """Check that the elements after the vertices are complete, and that no data follows the last one."""
        path = self.header.path
        data_end = self.vertex_end
        for element in self.header.elements[self._vertex_element_index + 1 :]:
            data_end = find_element_end(self.header, element, data_end)

        has_other_rows = bool(self._list_other_elements())
        if self._is_ascii:
            row_count = sum(element.row_count for element in self.header.elements)
            validate_no_surplus_rows(path, data_end, row_count, "rows in all elements" if has_other_rows else "points")
            return
        file_size = path.stat().st_size
        min_row_size = sum((prop.length_dtype or prop.dtype).itemsize for prop in self.vertex_element.properties)
        surplus_count = count_surplus_records(path, data_end, file_size, min_row_size)
        if not surplus_count:
            return
        point_count = self.vertex_element.row_count
        if has_other_rows or self.vertex_element.list_properties:
            raise make_stale_count_error(path, data_end, file_size, f"bytes with {point_count:,} points")
        raise make_stale_count_error(path, point_count, point_count + surplus_count)

    def _read_records(self, size: int) -> Iterator[Fields]:
        return self._read_ascii_records(size) if self._is_ascii else self._read_binary_records(size)

    def _read_ascii_records(self, size: int) -> Iterator[Fields]:
        from randla_ssl.formats.text.rows import read_rows

        preprocess_block = None
        if self.vertex_element.list_properties:
            preprocess_block = partial(remove_list_values, element=self.vertex_element)
        with self.header.path.open("rb") as file:
            file.seek(self.vertex_start)
            yield from read_rows(file, self.header.path, self.dtypes, self.count, size, preprocess_block)
            self.vertex_end = file.tell()
        self._validate_trailing_data()

    def _read_binary_records(self, size: int) -> Iterator[Fields]:
        dtype = np.dtype(list(self.dtypes.items())).newbyteorder(BYTE_ORDERS[self.header.encoding])
        if self.vertex_element.list_properties:
            chunks = read_scalar_records(self.header, self.vertex_element, self.vertex_start, dtype, size)
        else:
            chunks = read_records(self.header.path, self.vertex_start, dtype, self.count, size)
        yield from map(flatten_records, chunks)
