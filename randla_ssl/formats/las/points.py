"""The fields of a LAS point record: the standard dimensions, which laspy decodes, and the extra bytes after them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import laspy
import numpy as np
from laspy.vlrs.known import ExtraBytesStruct

from randla_ssl.errors import InputError
from randla_ssl.formats.cloud import AXES
from randla_ssl.formats.fields import Dtypes, deduplicate_names, list_component_names
from randla_ssl.formats.las.header import EXTRA_BYTES_KEY, LasHeader, create_vlr

# The scalar types of extra bytes, whose IDs are 1 to 10. IDs 11 to 30 are vectors of two and three such values.
EXTRA_BYTES_TYPES = ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")
MAX_TYPE_ID = 3 * len(EXTRA_BYTES_TYPES)
DESCRIPTOR_SIZE = 192
MAX_NAME_BYTES = 32
# The payload size of a VLR is a 16-bit integer.
MAX_EXTRA_FIELDS = 0xFFFF // DESCRIPTOR_SIZE


def create_descriptor(name: str, dtype: np.dtype) -> bytes:
    """Create the extra-bytes descriptor of a scalar field that has no range, scale or `no_data` value."""
    type_id = EXTRA_BYTES_TYPES.index(dtype.str[1:]) + 1
    return (bytes([0, 0, type_id, 0]) + name.encode()).ljust(DESCRIPTOR_SIZE, b"\0")


def replace_descriptors(header: LasHeader, descriptors: list[bytes]) -> LasHeader:
    """Return a copy of `header` whose only extra-bytes record holds `descriptors`, or raise if they are too many."""
    if len(descriptors) > MAX_EXTRA_FIELDS:
        raise InputError(f"{header.path}: needs {len(descriptors)} extra fields, but LAS holds {MAX_EXTRA_FIELDS}")
    vlrs = [record for record in header.vlrs if record.key != EXTRA_BYTES_KEY]
    vlrs.append(create_vlr(EXTRA_BYTES_KEY, b"".join(descriptors)))
    evlrs = [record for record in header.evlrs if record.key != EXTRA_BYTES_KEY]
    return replace(header, block=header.block.copy(), vlrs=vlrs, evlrs=evlrs)


@dataclass(frozen=True)
class FieldEncoding:
    """The location and encoding of a scalar field in a point record.

    Attributes:
        position: The byte offset in the record.
        dtype: The stored dtype.
        scale: The factor of the stored value.
        offset: The value that is added after scaling.
        no_data: The stored value that marks a missing value, if there is one.
    """

    position: int
    dtype: np.dtype
    scale: float = 1.0
    offset: float = 0.0
    no_data: float | None = None

    @property
    def is_scaled(self) -> bool:
        """Whether `scale` or `offset` changes the stored value."""
        return (self.scale, self.offset) != (1.0, 0.0)

    def get_view(self, records: np.ndarray) -> np.ndarray:
        """Return a writable view (N,) of the stored values in `records` (N, point size)."""
        return records[:, self.position : self.position + self.dtype.itemsize].view(self.dtype)[:, 0]


class PointLayout:
    """The fields of the point records that a header describes.

    Attributes:
        point_format: The standard part of a record.
        point_size: The size of a record in bytes.
        standard_dimensions: The standard dimensions other than the coordinates, by name.
        encodings: The encodings of the coordinates and the extra fields. A vector `v` is split into `v_0`, `v_1`, ...
        descriptors: One extra-bytes descriptor for each extra field. Together they cover every extra byte.
        dtypes: The decoded dtype of each field.
    """

    def __init__(self, header: LasHeader) -> None:
        self.point_format = laspy.PointFormat(header.point_format)
        self.point_size = header["point_size"]
        if self.point_size < self.point_format.size:
            raise InputError(
                f"{header.path}: is damaged: {self.point_size} bytes cannot hold point format {self.point_format.id}"
            )
        self.standard_dimensions = {dimension.name: dimension for dimension in self.point_format.dimensions[3:]}
        self.descriptors: list[bytes] = []
        self.encodings = {
            axis: FieldEncoding(4 * index, np.dtype("<i4"), header["scales"][index], header["offsets"][index])
            for index, axis in enumerate(AXES)
        }
        self.dtypes: Dtypes = dict.fromkeys(AXES, np.dtype(np.float64))
        for name, dimension in self.standard_dimensions.items():
            # laspy gives a bit field no dtype.
            self.dtypes[name] = dimension.dtype or np.dtype(np.uint8)

        extra_fields = list(self._parse_extra_fields(header))
        unique_names = deduplicate_names([*self.dtypes, *(name for name, _ in extra_fields)])
        for name, (_, encoding) in zip(unique_names[len(self.dtypes) :], extra_fields, strict=True):
            self.encodings[name] = encoding
            self.dtypes[name] = np.dtype("f8") if encoding.is_scaled else encoding.dtype

    def can_store_values(self, name: str, values: np.ndarray) -> bool:
        """Return whether `values` (N,) are unchanged by a round trip through the field `name`."""
        points = LasPoints(np.zeros((len(values), self.point_size), np.uint8), self)
        try:
            points[name] = values
        except OverflowError:
            return False
        return np.array_equal(points[name], values, equal_nan=True)

    def _parse_extra_fields(self, header: LasHeader) -> Iterator[tuple[str, FieldEncoding]]:
        """Yield the name and encoding of each scalar in the extra bytes, and append to `descriptors`."""
        position = self.point_format.size
        # The standard allows one record, but some tools add one for each new field. laspy reads only the first.
        payload = b"".join(header.read_payloads(EXTRA_BYTES_KEY))
        for start in range(0, len(payload) - DESCRIPTOR_SIZE + 1, DESCRIPTOR_SIZE):
            descriptor = ExtraBytesStruct.from_buffer_copy(payload, start)
            if descriptor.data_type > MAX_TYPE_ID:
                break
            component_count = descriptor.num_elements()
            # In an untyped descriptor, the byte of the option flags holds the size, so the options do not apply.
            is_typed = descriptor.data_type != 0
            type_code = EXTRA_BYTES_TYPES[(descriptor.data_type - 1) % len(EXTRA_BYTES_TYPES)] if is_typed else "u1"
            dtype = np.dtype(f"<{type_code}")
            if position + component_count * dtype.itemsize > self.point_size:
                break
            self.descriptors.append(bytes(descriptor))
            scales = descriptor.scale if is_typed else None
            offsets = descriptor.offset if is_typed else None
            no_data_values = descriptor.no_data if is_typed else None
            name = descriptor.name.decode(errors="replace") or "unnamed"
            for index, component_name in enumerate(list_component_names(name, component_count)):
                encoding = FieldEncoding(
                    position,
                    dtype,
                    scale=1.0 if scales is None else scales[index],
                    offset=0.0 if offsets is None else offsets[index],
                    no_data=None if no_data_values is None else no_data_values[index].item(),
                )
                yield component_name, encoding
                position += dtype.itemsize
        # Each byte that no descriptor covers becomes a field.
        for index in range(self.point_size - position):
            name = f"extra_byte_{index}"
            self.descriptors.append(create_descriptor(name, np.dtype("u1")))
            yield name, FieldEncoding(position + index, np.dtype("u1"))


class LasPoints(Mapping[str, np.ndarray]):
    """A mapping from field names to (N,) arrays, which decodes each field from the raw records on access.

    Assigning to a field encodes the values without checking that they fit.

    Attributes:
        records: (N, point size) uint8 raw records.
        layout: The fields of a record.
    """

    def __init__(self, records: np.ndarray, layout: PointLayout) -> None:
        self.records = records
        self.layout = layout
        standard_records = records[:, : layout.point_format.size].view(layout.point_format.dtype())[:, 0]
        self._standard_fields = laspy.PackedPointRecord(standard_records, layout.point_format)

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self.layout.standard_dimensions:
            return np.asarray(self._standard_fields[name])
        encoding = self.layout.encodings[name]
        if not encoding.is_scaled and name not in AXES:
            return encoding.get_view(self.records)
        values = encoding.get_view(self.records).astype(np.float64)
        with np.errstate(all="ignore"):  # A corrupt scale gives values that are not finite.
            values *= encoding.scale
            values += encoding.offset
        return values

    def __setitem__(self, name: str, values: np.ndarray) -> None:
        if name in self.layout.standard_dimensions:
            self._standard_fields[name] = values.astype(self.layout.dtypes[name], copy=False)
            return
        encoding = self.layout.encodings[name]
        if encoding.is_scaled or name in AXES:
            values = (values.astype(np.float64, copy=False) - encoding.offset) / encoding.scale
            if encoding.dtype.kind != "f":
                values = np.rint(values)
        encoding.get_view(self.records)[:] = values

    def __iter__(self) -> Iterator[str]:
        return iter(self.layout.dtypes)

    def __len__(self) -> int:
        return len(self.layout.dtypes)

    def compute_no_data_mask(self, name: str) -> np.ndarray | None:
        """Return a mask (N,) of the points whose field `name` is its `no_data` value, or None if it declares none."""
        encoding = self.layout.encodings.get(name)
        if encoding is None or encoding.no_data is None:
            return None
        return encoding.get_view(self.records) == encoding.no_data
