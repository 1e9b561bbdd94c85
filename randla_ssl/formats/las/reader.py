"""Read LAS 1.0 to 1.4, LAZ and COPC."""

import contextlib
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.filesystem import create_temporary_directory
from randla_ssl.formats.binary import count_surplus_records
from randla_ssl.formats.cloud import COLORS
from randla_ssl.formats.crs import Georeference
from randla_ssl.formats.errors import make_stale_count_error, make_truncation_error
from randla_ssl.formats.fields import Fields
from randla_ssl.formats.las import laz, laz_chunks
from randla_ssl.formats.las.georeference import read_georeference
from randla_ssl.formats.las.geotiff_conversion import convert_geotiff_keys
from randla_ssl.formats.las.header import (
    EVLR_HEADER,
    EXTERNAL_WAVEFORM_BIT,
    EXTRA_BYTES_KEY,
    LASZIP_KEY,
    PROJECTION_USER_ID,
    read_header,
)
from randla_ssl.formats.las.points import LasPoints, PointLayout
from randla_ssl.formats.las.record_cache import RecordCache
from randla_ssl.formats.source import CloudSource

# LASzip compresses a .wdp file to .wdz.
WAVEFORM_SUFFIXES = (".wdp", ".WDP", ".wdz", ".WDZ")
MAX_BATCH_BYTES = 1 << 28


class LasSource(CloudSource):
    """A LAS or LAZ file. Its chunks of raw fields are `LasPoints`.

    Attributes:
        header: The metadata of the file.
        layout: The fields of a point record.
    """

    _record_cache: RecordCache | None = None

    def __init__(self, path: Path, label_field: str | None) -> None:
        with path.open("rb") as file:
            self.header = read_header(file, path)
            self.layout = PointLayout(self.header)
            if self.header.is_compressed:
                laz_chunks.validate_point_count(file, self.header)
            else:
                self._validate_uncompressed_count()
        super().__init__(path, self.layout.dtypes, self.header.point_count, label_field)
        scales = self.header["scales"]
        offsets = self.header["offsets"]
        if not np.isfinite([scales, offsets]).all() or 0 in scales:
            raise InputError(f"{path}: is damaged: its scales are {scales}, and its offsets are {offsets}")
        self._set_asprs_field("classification")
        self._crash_check = laz.CrashCheck(self.header)

    @cached_property
    def georeference(self) -> Georeference:
        """The georeference from the WKT record or the GeoTIFF keys."""
        return read_georeference(self.header)

    @cached_property
    def complete_wkt(self) -> str | None:
        """The WKT record, or else the GeoTIFF keys as WKT."""
        return convert_geotiff_keys(self.header) or self.georeference.wkt

    @cached_property
    def bounds(self) -> np.ndarray:
        """The (2, 3) bounds in the header, unless the first points lie outside them and show that they are stale."""
        max_xyz, min_xyz = np.reshape(self.header["bounds"], (3, 2)).T
        xyz = next(self._read_coordinates())
        tolerance = np.abs(self.header["scales"])
        is_consistent = ((min_xyz - tolerance <= xyz) & (xyz <= max_xyz + tolerance)).all()
        return np.array([min_xyz, max_xyz]) if is_consistent else super().bounds

    @property
    def has_external_waveforms(self) -> bool:
        """Whether the header declares that the waveforms are in a file with the same stem."""
        return bool(self.header["global_encoding"] & EXTERNAL_WAVEFORM_BIT) and "wavepacket_index" in self.dtypes

    @contextlib.contextmanager
    def cache_records(self) -> Iterator[None]:
        """Keep the records of a LAZ file in a temporary file, from the first complete pass to the block's end."""
        if not self.header.is_compressed or self._record_cache is not None:
            yield
            return
        with create_temporary_directory("records-", self.count * self.layout.point_size) as directory:
            self._record_cache = RecordCache(directory / "records")
            try:
                yield
            finally:
                self._record_cache = None

    def find_sidecar_paths(self) -> list[Path]:
        """Return the external waveform file, if the header refers to one and it exists."""
        if not self.has_external_waveforms:
            return []
        candidate_paths = map(self.header.path.with_suffix, WAVEFORM_SUFFIXES)
        return [path for path in candidate_paths if path.is_file()][:1]

    def list_conversion_losses(self) -> list[str]:
        """Describe the header, waveforms, `no_data` values and records, which other formats do not preserve."""
        losses = ["the LAS header, with its scale and offset"]
        losses += [f"the waveforms in {path.name}" for path in self.find_sidecar_paths()]
        for name, encoding in self.layout.encodings.items():
            if encoding.no_data is not None and np.isfinite(encoding.no_data):
                decoded_value = encoding.no_data * encoding.scale + encoding.offset
                losses.append(f"the no_data value of '{name}'; {decoded_value:g} is now an ordinary value")
        other_record_count = sum(
            record.key not in (LASZIP_KEY, EXTRA_BYTES_KEY) and record.key.user_id != PROJECTION_USER_ID
            for record in self.header.vlrs + self.header.evlrs
        )
        if other_record_count:
            losses.append(f"{other_record_count} variable-length records")
        return losses

    def _validate_uncompressed_count(self) -> None:
        header = self.header
        point_size = self.layout.point_size
        data_end = header.find_points_end()
        capacity = max(data_end - header["points_start"], 0) // point_size
        if header.point_count > capacity:
            raise make_truncation_error(header.path, header.point_count, capacity)
        stated_end = header["points_start"] + header.point_count * point_size
        if stated_end <= header["waveform_start"] < data_end:
            data_end = header["waveform_start"]
        surplus_count = count_surplus_records(header.path, stated_end, data_end, point_size)
        if surplus_count and not self._is_unlisted_evlr(stated_end, data_end):
            raise make_stale_count_error(header.path, header.point_count, header.point_count + surplus_count)

    def _is_unlisted_evlr(self, start: int, end: int) -> bool:
        """Return whether an EVLR starts at the byte offset `start`. Before LAS 1.4, a header cannot list one."""
        with self.header.path.open("rb") as file:
            file.seek(start)
            header_bytes = file.read(EVLR_HEADER.size).ljust(EVLR_HEADER.size, b"\0")
        _, user_id, _, payload_size, _ = EVLR_HEADER.unpack(header_bytes)
        has_printable_user_id = re.fullmatch(rb"[ -~]{3,}\0*", user_id) is not None
        return has_printable_user_id and start + EVLR_HEADER.size + payload_size <= end

    def _read_records(self, size: int) -> Iterator[LasPoints]:
        for records in self._read_batches(size):
            for chunk_start in range(0, len(records), size):
                yield LasPoints(records[chunk_start : chunk_start + size], self.layout)

    def _read_batches(self, size: int) -> Iterator[np.ndarray]:
        """Yield the raw records (n, point size), in batches of `size` unless the decoder needs larger ones."""
        header = self.header
        if self._record_cache is not None and self._record_cache.is_complete:
            with self._record_cache.path.open("rb") as file:
                yield from self._fill_batches(file.readinto, size)
            return
        with header.path.open("rb") as file:
            file.seek(header["points_start"])
            if not header.is_compressed:
                yield from self._fill_batches(file.readinto, size)
                return
            batches = self._fill_batches(
                laz.create_decompressor(file, header, self._crash_check), max(size, laz.PARALLEL_BATCH_SIZE)
            )
            yield from batches if self._record_cache is None else self._record_cache.store_batches(batches)

    def _fill_batches(self, fill_buffer: Callable[[memoryview], int | None], size: int) -> Iterator[np.ndarray]:
        batch_size = min(size, MAX_BATCH_BYTES // self.layout.point_size)
        for batch_start in range(0, self.count, batch_size):
            records = np.empty((min(batch_size, self.count - batch_start), self.layout.point_size), np.uint8)
            # `readinto` returns a byte count. The decompressor returns None, and raises at the end of the file.
            if fill_buffer(records.reshape(-1).data) not in (None, records.size):
                raise make_truncation_error(self.header.path, self.count, batch_start)
            yield records

    def _get_values(self, fields: Fields, role: str) -> np.ndarray:
        return replace_no_data(fields, self.roles[role], role)


def replace_no_data(points: Fields, name: str, role: str) -> np.ndarray:
    """Return the field `name` of `LasPoints`, with NaN in place of its `no_data` value unless `role` is a color."""
    assert isinstance(points, LasPoints)
    no_data_mask = None if role in COLORS else points.compute_no_data_mask(name)
    return points[name] if no_data_mask is None else np.where(no_data_mask, np.float64(np.nan), points[name])
