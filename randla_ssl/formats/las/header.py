"""The metadata of a LAS file: the public header block, variable-length records (VLRs) and extended VLRs (EVLRs).

laspy does not validate the counts in a header, and on writing it resets the legacy counts, the ranges of the extra
bytes and a missing date. This module validates the bytes against the file and preserves them.
"""

import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from randla_ssl.errors import InputError
from randla_ssl.formats.errors import make_wrong_format_error

# The byte offset and the `struct` format of each header field.
HEADER_FIELDS = {
    "global_encoding": (6, "H"),
    "minor_version": (25, "B"),
    "header_size": (94, "H"),
    "points_start": (96, "I"),
    "vlr_count": (100, "I"),
    "format_byte": (104, "B"),
    "point_size": (105, "H"),
    "legacy_point_count": (107, "I"),
    "legacy_return_counts": (111, "5I"),
    "scales": (131, "3d"),
    "offsets": (155, "3d"),
    # The order is maximum x, minimum x, maximum y, and so on.
    "bounds": (179, "6d"),
    "waveform_start": (227, "Q"),
    "evlr_start": (235, "Q"),
    "evlr_count": (243, "I"),
    "point_count": (247, "Q"),
    "return_counts": (255, "15Q"),
}
# The size of the header in bytes, by minor version.
HEADER_SIZES = {0: 227, 1: 227, 2: 227, 3: 235, 4: 375, 5: 393}
MIN_HEADER_SIZE = HEADER_SIZES[0]
MAX_POINT_FORMAT = 10

# The fields are: reserved, user ID, record ID, payload size, description.
VLR_HEADER = struct.Struct("<H16sHH32s")
EVLR_HEADER = struct.Struct("<H16sHQ32s")

# The bits of `format_byte`.
POINT_FORMAT_BITS = 0x3F
COMPRESSED_BIT = 0x80
# The bits of `global_encoding`.
INTERNAL_WAVEFORM_BIT = 0x02
EXTERNAL_WAVEFORM_BIT = 0x04
WKT_BIT = 0x10
TIME_OFFSET_BIT = 0x40

PROJECTION_USER_ID = b"LASF_Projection"
COPC_USER_ID = b"copc"


class RecordKey(NamedTuple):
    """The two IDs that identify the type of a VLR or an EVLR."""

    user_id: bytes
    record_id: int


LASZIP_KEY = RecordKey(b"laszip encoded", 22204)
EXTRA_BYTES_KEY = RecordKey(b"LASF_Spec", 4)
WKT_KEY = RecordKey(PROJECTION_USER_ID, 2112)
GEOTIFF_DIRECTORY_KEY = RecordKey(PROJECTION_USER_ID, 34735)
GEOTIFF_DOUBLES_KEY = RecordKey(PROJECTION_USER_ID, 34736)
GEOTIFF_TEXT_KEY = RecordKey(PROJECTION_USER_ID, 34737)
GEOTIFF_KEYS = (GEOTIFF_DIRECTORY_KEY, GEOTIFF_DOUBLES_KEY, GEOTIFF_TEXT_KEY)


@dataclass(frozen=True)
class VariableLengthRecord:
    """A VLR or an EVLR.

    Attributes:
        key: The type of the record.
        raw_bytes: The header and payload. It is empty for an EVLR in a file, which can hold gigabytes of waveforms.
        start: The byte offset of the record in its file.
        size: The size in bytes of the record in its file, including its header.
    """

    key: RecordKey
    raw_bytes: bytes = b""
    start: int = 0
    size: int = 0


def create_vlr(key: RecordKey, payload: bytes) -> VariableLengthRecord:
    """Create a VLR of type `key` that contains `payload` and has no description."""
    return VariableLengthRecord(key, VLR_HEADER.pack(0, *key, len(payload), b"") + payload)


@dataclass
class LasHeader:
    """The metadata of a LAS file.

    `header[name]` reads or writes a field of `HEADER_FIELDS`. A field that the LAS version lacks reads as 0, and
    writing it has no effect.

    Attributes:
        block: The bytes of the public header block.
        vlrs: The records before the points.
        padding: The bytes between the last VLR and the first point.
        evlrs: The records after the points.
        path: The file, from which the payloads of `evlrs` are read.
    """

    block: bytearray
    vlrs: list[VariableLengthRecord]
    padding: bytes
    evlrs: list[VariableLengthRecord]
    path: Path

    def __getitem__(self, name: str) -> Any:
        offset, struct_format = HEADER_FIELDS[name]
        if offset >= self._standard_size:
            return 0
        values = struct.unpack_from(f"<{struct_format}", self.block, offset)
        return values if len(values) > 1 else values[0]

    def __setitem__(self, name: str, value: int | list) -> None:
        offset, struct_format = HEADER_FIELDS[name]
        if offset < self._standard_size:
            struct.pack_into(f"<{struct_format}", self.block, offset, *(value if isinstance(value, list) else [value]))

    @property
    def _standard_size(self) -> int:
        version_offset, _ = HEADER_FIELDS["minor_version"]
        return HEADER_SIZES.get(self.block[version_offset], MIN_HEADER_SIZE)

    @property
    def point_format(self) -> int:
        """The ID of the point data record format."""
        return self["format_byte"] & POINT_FORMAT_BITS

    @property
    def point_count(self) -> int:
        """The number of points that the header states."""
        return self["point_count"] or self["legacy_point_count"]

    @property
    def is_compressed(self) -> bool:
        """Whether the file is LAZ."""
        return bool(self["format_byte"] & COMPRESSED_BIT)

    @property
    def uses_geotiff_keys(self) -> bool:
        """Whether the file has GeoTIFF keys, and no WKT that takes precedence. Some programs write an empty WKT."""
        has_wkt = any(payload.strip(b"\0 '\"") for payload in self.read_payloads(WKT_KEY))
        return not has_wkt and bool(self.read_payloads(GEOTIFF_DIRECTORY_KEY))

    def find_points_end(self) -> int:
        """Return the byte offset of the first EVLR, or the size of the file if it has none."""
        return self.evlrs[0].start if self.evlrs else self.path.stat().st_size

    def read_payloads(self, key: RecordKey) -> list[bytes]:
        """Return the payload of each VLR and EVLR of type `key`."""
        payloads = [record.raw_bytes[VLR_HEADER.size :] for record in self.vlrs if record.key == key]
        for record in self.evlrs:
            if record.key == key:
                with self.path.open("rb") as file:
                    file.seek(record.start + EVLR_HEADER.size)
                    payloads.append(file.read(record.size - EVLR_HEADER.size))
        return payloads


def read_header(file: BinaryIO, path: Path) -> LasHeader:
    """Read and validate the metadata of a LAS or LAZ file.

    Args:
        file: The open file, at any position.
        path: Its path.

    Returns:
        The metadata.

    Raises:
        InputError: If the file is not LAS, has an unknown version, or is truncated or corrupt.
    """
    file_size = file.seek(0, os.SEEK_END)
    file.seek(0)
    header = LasHeader(block=bytearray(file.read(MIN_HEADER_SIZE)), vlrs=[], padding=b"", evlrs=[], path=path)
    if not header.block.startswith(b"LASF"):
        raise make_wrong_format_error(path, "a LAS or LAZ file")
    if len(header.block) < MIN_HEADER_SIZE or header["points_start"] > file_size:
        raise InputError(f"{path}: is truncated: it ends before its points start")
    minor_version = header["minor_version"]
    if minor_version not in HEADER_SIZES or header.point_format > MAX_POINT_FORMAT:
        raise InputError(f"{path}: unknown LAS version 1.{minor_version} or point format {header.point_format}")
    if not HEADER_SIZES[minor_version] <= header["header_size"] <= header["points_start"]:
        raise InputError(f"{path}: is damaged: its header states a header size of {header['header_size']} bytes")
    header.block += file.read(header["header_size"] - MIN_HEADER_SIZE)

    header.vlrs = _read_variable_length_records(file, path, VLR_HEADER, header["vlr_count"], header["points_start"])
    header.padding = file.read(header["points_start"] - file.tell())

    evlr_start = header["evlr_start"]
    evlr_count = header["evlr_count"]
    # The only EVLR that LAS 1.3 allows is the waveform record.
    if minor_version == 3 and header["global_encoding"] & INTERNAL_WAVEFORM_BIT and header["waveform_start"]:
        evlr_start = header["waveform_start"]
        evlr_count = 1
    file.seek(min(evlr_start, file_size))
    header.evlrs = _read_variable_length_records(file, path, EVLR_HEADER, evlr_count, file_size)
    return header


def _read_variable_length_records(
    file: BinaryIO, path: Path, record_header: struct.Struct, count: int, end: int
) -> list[VariableLengthRecord]:
    """Read `count` records from the current position. They must not extend past the byte offset `end`."""
    records: list[VariableLengthRecord] = []
    for _ in range(count):
        start = file.tell()
        header_bytes = file.read(record_header.size)
        _, user_id, record_id, payload_size, _ = record_header.unpack(header_bytes.ljust(record_header.size, b"\0"))
        record_size = record_header.size + payload_size
        if start + record_size > end:
            raise InputError(
                f"{path}: is truncated or damaged: its header states {count:,} variable-length records, "
                f"but it holds {len(records):,}"
            )
        key = RecordKey(user_id.partition(b"\0")[0], record_id)
        raw_bytes = header_bytes + file.read(payload_size) if record_header is VLR_HEADER else b""
        records.append(VariableLengthRecord(key, raw_bytes, start, record_size))
        file.seek(start + record_size)
    return records
