"""Read PCD, the format of the Point Cloud Library (PCL), in its three encodings."""

import struct
from collections.abc import Iterator
from pathlib import Path

import lzf
import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.binary import read_records, validate_record_count
from randla_ssl.formats.errors import make_stale_count_error, make_truncation_error
from randla_ssl.formats.fields import Fields, flatten_records, get_dtypes, split_fields, widen_coordinate_dtypes
from randla_ssl.formats.header_comments import HeaderComments
from randla_ssl.formats.pcd.header import IDENTITY_VIEWPOINT, PADDING_FIELD_NAME, read_header
from randla_ssl.formats.source import CloudSource
from randla_ssl.formats.text.surplus_rows import validate_no_surplus_rows

# The channels of a packed color field, from the least significant byte.
PACKED_CHANNELS = {"rgb": ("blue", "green", "red"), "rgba": ("blue", "green", "red", "alpha")}
# Three bytes of LZF decompress to at most 264 bytes.
MAX_LZF_RATIO = 88
# The compressed size and the uncompressed size, which precede the LZF block.
LZF_SIZES = struct.Struct("<II")


class PcdSource(CloudSource):
    """A PCD file. In `dtypes`, a packed color is split into channels and the padding is omitted.

    Attributes:
        header: The header of the file.
        stored_dtypes: The dtype of each column as it is stored, including packed colors and padding.
    """

    def __init__(self, path: Path, label_field: str | None) -> None:
        self._path = path
        with path.open("rb") as file:
            self.header = read_header(file, path)
            self._data_start = file.tell()
        self.stored_dtypes = self.header.get_column_dtypes()
        if self.header.encoding == "ascii":
            self.stored_dtypes = widen_coordinate_dtypes(self.stored_dtypes)
        self._record_dtype = np.dtype(list(self.stored_dtypes.items()))
        self._padding_names = {
            name
            for field, names in self.header.list_field_columns()
            for name in names
            if field.name == PADDING_FIELD_NAME
        }
        dtypes = get_dtypes(self._unpack_fields(flatten_records(np.empty(0, self._record_dtype))))

        point_count = self.header.width * self.header.height
        if self.header.encoding == "binary":
            validate_record_count(path, self._data_start, self._record_dtype, point_count)
        elif self.header.encoding == "binary_compressed":
            self._validate_uncompressed_size(point_count)
        elif not point_count:
            validate_no_surplus_rows(path, self._data_start, point_count)
        super().__init__(path, dtypes, point_count, label_field)
        self._apply_header_comments(HeaderComments.parse_lines(self.header.comments, path, dtypes))

    def is_packed_color(self, name: str) -> bool:
        """Return whether the stored column `name` holds a color in four bytes."""
        return name.lower() in PACKED_CHANNELS and self.stored_dtypes[name].itemsize == 4

    def read_stored_records(self, size: int) -> Iterator[Fields]:
        """Yield the columns of `stored_dtypes`, at most `size` points at a time."""
        if self.header.encoding == "binary":
            chunks = read_records(self._path, self._data_start, self._record_dtype, self.count, size)
            yield from map(flatten_records, chunks)
        elif self.header.encoding == "ascii":
            yield from self._read_ascii_records(size)
        else:
            yield from split_fields(self._decompress_fields(), size)

    def list_conversion_losses(self) -> list[str]:
        """Describe the grid and the viewpoint, which other formats do not preserve."""
        losses = []
        if min(self.header.width, self.header.height) > 1:
            losses.append(f"the {self.header.width} × {self.header.height} grid")
        if self.header.viewpoint.replace(".0", "") != IDENTITY_VIEWPOINT:
            losses.append("the viewpoint")
        return losses

    def _read_records(self, size: int) -> Iterator[Fields]:
        return map(self._unpack_fields, self.read_stored_records(size))

    def _validate_uncompressed_size(self, point_count: int) -> None:
        """Detect an LZF block that holds more than `point_count` points."""
        with self._path.open("rb") as file:
            file.seek(self._data_start)
            _, uncompressed_size = LZF_SIZES.unpack(file.read(LZF_SIZES.size).ljust(LZF_SIZES.size, b"\0"))
        record_size = self._record_dtype.itemsize
        if record_size and uncompressed_size > point_count * record_size and uncompressed_size % record_size == 0:
            raise make_stale_count_error(self._path, point_count, uncompressed_size // record_size)

    def _unpack_fields(self, stored_fields: Fields) -> Fields:
        """Split the packed colors into channels, and drop the padding."""
        fields: dict[str, np.ndarray] = {}
        for name, values in stored_fields.items():
            if self.is_packed_color(name):
                byte_columns = values[:, None].view(np.uint8).T
                channels = dict(zip(PACKED_CHANNELS[name.lower()], byte_columns, strict=False))
                fields |= {color: channels[color] for color in ("red", "green", "blue", "alpha") if color in channels}
            elif name not in self._padding_names:
                fields[name] = values
        return fields

    def _read_ascii_records(self, size: int) -> Iterator[Fields]:
        from randla_ssl.formats.text.rows import read_rows

        float_color_names = [
            name for name, dtype in self.stored_dtypes.items() if self.is_packed_color(name) and dtype.kind == "f"
        ]
        text_dtypes = self.stored_dtypes | dict.fromkeys(float_color_names, np.dtype(np.float64))
        with self._path.open("rb") as file:
            file.seek(self._data_start)
            for fields in read_rows(file, self._path, text_dtypes, self.count, size):
                colors = {name: _decode_color_bits(fields[name]).view(np.float32) for name in float_color_names}
                yield {**fields, **colors}
            validate_no_surplus_rows(self._path, file.tell(), self.count)

    def _decompress_fields(self) -> Fields:
        """Read all points. The compressed encoding is one LZF block in which each field is contiguous."""
        expected_size = self.count * self._record_dtype.itemsize
        available_size = max(self._path.stat().st_size - self._data_start - LZF_SIZES.size, 0)
        data = None
        with self._path.open("rb") as file:
            file.seek(self._data_start)
            size_bytes = file.read(LZF_SIZES.size).ljust(LZF_SIZES.size, b"\xff")
            compressed_size, uncompressed_size = LZF_SIZES.unpack(size_bytes)
            if compressed_size > available_size:
                raise make_truncation_error(self._path, compressed_size, available_size, "compressed bytes")
            if uncompressed_size == expected_size <= MAX_LZF_RATIO * compressed_size:
                data = lzf.decompress(file.read(compressed_size), uncompressed_size)
        if data is None or len(data) != expected_size:
            raise InputError(f"{self._path}: is damaged: its compressed data does not decode to {self.count:,} points")
        fields: dict[str, np.ndarray] = {}
        offset = 0
        for field, names in self.header.list_field_columns():
            values = np.frombuffer(data, field.dtype, self.count * field.component_count, offset)
            fields |= dict(zip(names, values.reshape(self.count, -1).T, strict=True))
            offset += values.nbytes
        return fields


def _decode_color_bits(values: np.ndarray) -> np.ndarray:
    """Return the uint32 bits (N,) of an ASCII packed color of type F, which is written as a float or as an integer."""
    # The top byte of a color is 0 or 255, so a float with its bits is below 1, negative or NaN. The cases are disjoint.
    integer_mask = (values == np.rint(values)) & (values >= 1) & (values < 2**32)
    return np.where(integer_mask, values.astype(np.uint32), values.astype(np.float32).view(np.uint32))
