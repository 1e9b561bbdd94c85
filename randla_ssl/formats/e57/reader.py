"""Read all scans of an E57 file, each transformed by its pose into the common frame of the file."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pye57 import libe57

from randla_ssl.formats.cloud import AXES, COLORS
from randla_ssl.formats.crs import Georeference, parse_crs_definition
from randla_ssl.formats.e57.scan import Limits, Scan
from randla_ssl.formats.errors import make_truncation_error, make_wrong_format_error
from randla_ssl.formats.fields import Dtypes, Fields
from randla_ssl.formats.source import CloudSource


class ScanFields(dict[str, np.ndarray]):
    """The fields of a chunk.

    Attributes:
        intensity_limits: The intensity limits of the scan that contains the chunk.
    """

    intensity_limits: Limits | None = None


class E57Source(CloudSource):
    """An E57 file. Its fields are the union of the fields of its scans."""

    def __init__(self, path: Path, label_field: str | None) -> None:
        self._path = path
        _validate_file_header(path)
        with self._open_image_file() as image_file:
            root = image_file.root()
            scans = [scan for scan, _ in self._iterate_scans(image_file)]
            self._crs_definition = root["coordinateMetadata"].value() if root.isDefined("coordinateMetadata") else ""
            dtypes = _merge_scan_dtypes(scans)
        super().__init__(path, dtypes, sum(scan.point_count for scan in scans), label_field)
        self._color_scale = np.iinfo(dtypes.get("red", np.dtype(np.uint8))).max
        self._scan_origins = np.array([scan.translation for scan in scans])
        self._intensity_limits = {scan.intensity_limits for scan in scans if scan.intensity_limits}

    @cached_property
    def georeference(self) -> Georeference:
        """The declared system, but in meters, because E57 coordinates are meters regardless of that system."""
        declared = parse_crs_definition(self._crs_definition)
        is_in_meters = not declared.is_geographic and {declared.horizontal_unit, declared.vertical_unit} <= {None, 1.0}
        wkt = declared.wkt if is_in_meters else None
        return replace(declared, wkt=wkt, horizontal_unit=1.0, vertical_unit=1.0, is_geographic=False)

    def list_conversion_losses(self) -> list[str]:
        """Describe the metadata, which other formats do not preserve."""
        losses = ["the E57 metadata, images and scan poses; the points are in their common frame"]
        if len(self._intensity_limits) > 1:
            losses.append("the scans' intensityLimits, which differ; each scan's intensities keep their own scale")
        return losses

    def _get_values(self, fields: Fields, role: str) -> np.ndarray:
        """Return the values of `role`, with the intensity of each scan rescaled to the widest limits in the file."""
        values = super()._get_values(fields, role)
        assert isinstance(fields, ScanFields)
        if role != "intensity" or len(self._intensity_limits) < 2 or fields.intensity_limits is None:
            return values
        scan_min, scan_max = fields.intensity_limits
        common_min, common_max = max(sorted(self._intensity_limits), key=lambda limits: limits[1] - limits[0])
        return common_min + (values - np.float64(scan_min)) * ((common_max - common_min) / (scan_max - scan_min))

    def _find_origin_indices(self, xyz: np.ndarray) -> np.ndarray:
        """Include the points at a scanner position, because the pose of a scan moves its missed rays there."""
        candidate_indices = np.flatnonzero(np.isin(xyz[:, 0], self._scan_origins[:, 0]))
        for axis in (1, 2):
            candidate_indices = candidate_indices[np.isin(xyz[candidate_indices, axis], self._scan_origins[:, axis])]
        return np.union1d(candidate_indices, super()._find_origin_indices(xyz))

    def _open_image_file(self) -> contextlib.closing:
        return contextlib.closing(libe57.ImageFile(str(self._path), "r"))

    def _iterate_scans(self, image_file: Any) -> Iterator[tuple[Scan, Any]]:
        """Yield each non-empty scan with the node of its points."""
        scan_nodes = image_file.root()["data3D"] if image_file.root().isDefined("data3D") else ()
        for index in range(len(scan_nodes)):
            points_node = scan_nodes[index]["points"]
            if points_node.childCount():
                yield Scan(scan_nodes[index], self._path), points_node

    def _read_records(self, size: int) -> Iterator[Fields]:
        # The high-level reader of pye57 loads entire scans and truncates colors to 8 bits.
        with self._open_image_file() as image_file:
            for scan, points_node in self._iterate_scans(image_file):
                yield from self._read_scan(image_file, scan, points_node, size)

    def _read_scan(self, image_file: Any, scan: Scan, points_node: Any, size: int) -> Iterator[ScanFields]:
        arrays = {name: np.empty(min(size, scan.point_count)) for name in scan.field_nodes}
        buffers = libe57.VectorSourceDestBuffer()
        for name, array in arrays.items():
            buffer = libe57.SourceDestBuffer(image_file, name, array, len(array), doConversion=True, doScaling=True)
            buffers.append(buffer)
        read_count = 0
        with contextlib.closing(points_node.reader(buffers)) as reader:
            while chunk_size := reader.read():
                read_count += chunk_size
                stored_fields = {name: array[:chunk_size] for name, array in arrays.items()}
                chunk = ScanFields(scan.decode_fields(stored_fields, self.dtypes))
                # The attributes may be views of the buffers, which the next read overwrites.
                for name in scan.attribute_names:
                    chunk[name] = chunk[name].copy()
                chunk.intensity_limits = scan.intensity_limits
                yield chunk
        if read_count < scan.point_count:
            raise make_truncation_error(self._path, scan.point_count, read_count)


def _validate_file_header(path: Path) -> None:
    """Check the signature, and the file size that the header states."""
    with path.open("rb") as file:
        header_bytes = file.read(24)
    if not header_bytes.startswith(b"ASTM-E57"):
        raise make_wrong_format_error(path, "an E57 file")
    stated_size = int.from_bytes(header_bytes[16:], "little")
    actual_size = path.stat().st_size
    if stated_size > actual_size:
        raise make_truncation_error(path, stated_size, actual_size, "bytes")


def _merge_scan_dtypes(scans: list[Scan]) -> Dtypes:
    """Return the union of the fields of `scans`, each with a dtype that is lossless for every scan."""
    dtypes: Dtypes = dict.fromkeys(AXES, np.dtype(np.float64))
    color_limits = {limits for scan in scans for limits in scan.color_limits.values()}
    if color_limits:
        dtypes |= dict.fromkeys(COLORS, np.dtype(np.uint8 if color_limits == {(0, 255)} else np.uint16))
    for scan in scans:
        for name, dtype in scan.get_attribute_dtypes().items():
            dtypes[name] = np.promote_types(dtypes.get(name, np.uint8), dtype)
    return dtypes
