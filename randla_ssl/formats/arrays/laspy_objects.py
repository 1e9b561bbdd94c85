"""Read laspy's objects as the LAS file that they would be written to."""

import copy
import io
from collections.abc import Iterator
from pathlib import Path
from typing import override

import laspy
import numpy as np

from randla_ssl.formats.fields import Fields
from randla_ssl.formats.las.georeference import read_georeference
from randla_ssl.formats.las.geotiff_conversion import convert_geotiff_keys
from randla_ssl.formats.las.header import PROJECTION_USER_ID, LasHeader, read_header
from randla_ssl.formats.las.points import LasPoints, PointLayout
from randla_ssl.formats.las.reader import replace_no_data
from randla_ssl.formats.source import CloudSource

SOURCE_NAME = "the laspy object"


class LaspySource(CloudSource):
    """A `laspy.LasData`, or a chunk of points from `laspy.open`. Its records are not copied.

    Args:
        data: The points. Only a `LasData` has a coordinate reference system and units.
        label_field: The name of the label field, if it is not `classification`.
    """

    def __init__(self, data: laspy.LasData | laspy.ScaleAwarePointRecord, label_field: str | None) -> None:
        points = data.points if isinstance(data, laspy.LasData) else data
        laspy_header = laspy.LasHeader(point_format=points.point_format) if points is data else data.header
        header = _convert_header(laspy_header, points)
        self._layout = PointLayout(header)
        self._records = np.ascontiguousarray(points.array).view(np.uint8).reshape(-1, self._layout.point_size)
        super().__init__(SOURCE_NAME, self._layout.dtypes, len(self._records), label_field)
        self._set_asprs_field("classification")
        self.georeference = read_georeference(header)
        self.complete_wkt = convert_geotiff_keys(header) or self.georeference.wkt

    @override
    def _read_records(self, size: int) -> Iterator[Fields]:
        for start in range(0, len(self._records), size):
            yield LasPoints(self._records[start : start + size], self._layout)

    @override
    def _get_values(self, fields: Fields, role: str) -> np.ndarray:
        return replace_no_data(fields, self.roles[role], role)


def _convert_header(laspy_header: laspy.LasHeader, points: laspy.ScaleAwarePointRecord) -> LasHeader:
    """Return `laspy_header` with the scales and offsets of `points`, and with its projection EVLRs as VLRs."""
    header = copy.deepcopy(laspy_header)
    header.vlrs.extend(record for record in header.evlrs or () if record.user_id.encode() == PROJECTION_USER_ID)
    header.partial_reset()
    header.scales = points.scales
    header.offsets = points.offsets
    stream = io.BytesIO()
    header.write_to(stream)
    return read_header(stream, Path(SOURCE_NAME))
