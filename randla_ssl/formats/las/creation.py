"""Build the header and the point records of a LAS 1.4 file from a cloud in another format."""

import io
from collections.abc import Iterator
from pathlib import Path

import laspy
import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.cloud import AXES, COLORS
from randla_ssl.formats.conversion import Conversion
from randla_ssl.formats.edits import CloudEdits
from randla_ssl.formats.fields import (
    DISPLACED_FIELD_PREFIX,
    Dtypes,
    Fields,
    count_points,
    deduplicate_names,
    index_by_normalized_name,
    is_integer_in_range,
    normalize_field_name,
)
from randla_ssl.formats.las.header import WKT_KEY, LasHeader, create_vlr, read_header
from randla_ssl.formats.las.points import MAX_NAME_BYTES, LasPoints, PointLayout
from randla_ssl.formats.source import HIGH_NOISE, LOW_NOISE, NEVER_CLASSIFIED, UNCLASSIFIED
from randla_ssl.formats.values import parse_class_codes

MAX_CLASS_CODE = 255
MAX_RETURN_NUMBER = 15
# The range of the number of decimal digits that the coordinate scale preserves.
MIN_DECIMALS = 2
MAX_DECIMALS = 9
MAX_STORED_COORDINATE = 2**31 - 2
# A truncated name reserves this many bytes for the number that `deduplicate_names` may append.
NAME_SUFFIX_BYTES = 4


class LasBuilder:
    """The header and the point records for `edits.source`.

    The constructor computes statistics in one pass over the source, and `iterate_records` encodes the points in a
    second pass. A field is stored in the standard dimension of the same name if all its values fit, and otherwise in
    extra bytes.

    Attributes:
        header: The header, without the extra fields.
        extra_dtypes: The dtype of each extra field, by its name in the output.
    """

    def __init__(self, edits: CloudEdits) -> None:
        self._source_name = edits.source.name
        self._warnings = edits.warnings
        self._conversion = Conversion(edits, is_las=True)
        self._point_format = laspy.PointFormat(_choose_point_format(self._conversion.roles))
        self._dimensions = {dimension.name: dimension for dimension in self._point_format.dimensions[3:]}
        # The LAS name of each field other than the coordinates.
        self._las_names = self._match_standard_dimensions()
        # The preferred names in the extra bytes of the fields that do not fit their standard dimension.
        self._displaced_names: dict[str, str] = {}

        self._point_count = 0
        self._min_xyz = np.full(3, np.inf)
        self._max_xyz = np.full(3, -np.inf)
        self._required_decimals = MIN_DECIMALS
        self._return_counts = np.zeros(MAX_RETURN_NUMBER + 1, np.int64)
        for fields in self._iterate_finite_points():
            self._update_coordinate_statistics(fields)
            self._update_field_statistics(fields)
        if not self._point_count:
            raise InputError(f"{self._source_name}: has no finite points, and LAS stores only finite points")
        dropped_count = edits.source.count - self._point_count
        if dropped_count:
            self._warnings.append(f"not kept: {dropped_count:,} points that are not finite, which LAS cannot hold")
        self.extra_dtypes = self._assign_extra_fields()
        self.header = self._make_header(edits.source.georeference.wkt)

    def iterate_records(self, layout: PointLayout) -> Iterator[np.ndarray]:
        """Encode the finite points.

        Args:
            layout: The layout of `header` with the fields of `extra_dtypes` added.

        Yields:
            (N, point size) uint8 raw records.
        """
        for fields in self._iterate_finite_points():
            point_count = count_points(fields)
            points = LasPoints(np.zeros((point_count, layout.point_size), np.uint8), layout)
            # LAS counts returns from 1, and some programs drop points with a return number of 0.
            for name in ("return_number", "number_of_returns"):
                points[name] = np.ones(point_count, np.uint8)
            for axis in AXES:
                points[axis] = fields[axis]
            for name, las_name in self._las_names.items():
                if las_name in COLORS:
                    points[las_name] = self._encode_color(fields[name])
                elif las_name == "classification":
                    points[las_name] = self._encode_class_codes(fields[name])
                else:
                    points[las_name] = fields[name]
            yield points.records

    def _match_standard_dimensions(self) -> dict[str, str]:
        """Map each field that corresponds to a standard dimension, by role or by name, to that dimension."""
        roles = self._conversion.roles
        field_names = index_by_normalized_name(name for name in self._conversion.dtypes if name not in roles.values())
        field_names |= {normalize_field_name(role): name for role, name in roles.items()}
        field_names["classification"] = roles.get("label", "")
        las_names = {}
        for dimension_name in self._dimensions:
            field_name = field_names.get(normalize_field_name(dimension_name))
            if field_name:
                las_names[field_name] = dimension_name
        return las_names

    def _iterate_finite_points(self) -> Iterator[Fields]:
        for fields in self._conversion:
            finite_mask = np.isfinite(fields["x"]) & np.isfinite(fields["y"]) & np.isfinite(fields["z"])
            if finite_mask.all():
                yield fields
            elif finite_mask.any():
                yield {name: values[finite_mask] for name, values in fields.items()}

    def _update_coordinate_statistics(self, fields: Fields) -> None:
        self._point_count += count_points(fields)
        for index, axis in enumerate(AXES):
            values = fields[axis]
            self._min_xyz[index] = min(self._min_xyz[index], float(values.min()))
            self._max_xyz[index] = max(self._max_xyz[index], float(values.max()))
            while self._required_decimals <= MAX_DECIMALS and not _is_rounded(values, self._required_decimals):
                self._required_decimals += 1

    def _update_field_statistics(self, fields: Fields) -> None:
        """Count the returns, and unassign each field whose values do not fit its standard dimension."""
        for name, las_name in list(self._las_names.items()):
            values = fields[name]
            if las_name in ("classification", *COLORS) or (las_name == "gps_time" and values.dtype.kind == "f"):
                continue
            dimension = self._dimensions[las_name]
            if not is_integer_in_range(values, max(dimension.min, -(2**53)), min(dimension.max, 2**53)):
                del self._las_names[name]
                self._displaced_names[name] = DISPLACED_FIELD_PREFIX + las_name
            elif las_name == "return_number":
                self._return_counts += np.bincount(values.astype(np.intp), minlength=MAX_RETURN_NUMBER + 1)

    def _assign_extra_fields(self) -> Dtypes:
        """Give each field without a standard dimension a valid LAS name, and return the dtypes by those names."""
        reserved_names = [*AXES, *dict.fromkeys([*self._point_format.dtype().names, *self._dimensions])]
        extra_names = [name for name in self._conversion.dtypes if name not in (*AXES, *self._las_names)]
        replacements = {
            name: name[: MAX_NAME_BYTES - NAME_SUFFIX_BYTES] for name in extra_names if len(name) > MAX_NAME_BYTES
        }
        replacements |= self._displaced_names
        preferred_names = [replacements.get(name, name) for name in extra_names]
        unique_names = deduplicate_names(reserved_names + preferred_names)[len(reserved_names) :]
        for name, las_name in zip(extra_names, unique_names, strict=True):
            self._las_names[name] = las_name
            if las_name != name:
                self._warnings.append(
                    f"'{name}' does not fit LAS as it is, so it is kept in the extra field '{las_name}'"
                )
        return {self._las_names[name]: self._conversion.dtypes[name] for name in extra_names}

    def _choose_scale(self, offsets: np.ndarray) -> float:
        """Return the largest power of ten that is lossless, or else the smallest that 32-bit coordinates allow."""
        max_distance = max((self._max_xyz - offsets).max(), (offsets - self._min_xyz).max(), 1e-9)
        storable_decimals = int(np.floor(np.log10(MAX_STORED_COORDINATE / max_distance)))
        decimals = min(self._required_decimals, MAX_DECIMALS, storable_decimals)
        scale = 10.0**-decimals
        if decimals < self._required_decimals:
            self._warnings.append(f"coordinates are rounded to multiples of {scale:g}")
        return scale

    def _make_header(self, wkt: str | None) -> LasHeader:
        offsets = np.round(self._min_xyz / 2 + self._max_xyz / 2)
        scale = self._choose_scale(offsets)
        laspy_header = laspy.LasHeader(version="1.4", point_format=self._point_format.id)
        laspy_header.generating_software = "randla-ssl"
        laspy_header.global_encoding.wkt = True
        laspy_header.scales = np.full(3, scale)
        laspy_header.offsets = offsets
        laspy_header.mins = np.rint((self._min_xyz - offsets) / scale) * scale + offsets
        laspy_header.maxs = np.rint((self._max_xyz - offsets) / scale) * scale + offsets
        laspy_header.point_count = self._point_count
        if "return_number" in self._las_names.values():
            laspy_header.number_of_points_by_return[:] = self._return_counts[1:]
        else:
            laspy_header.number_of_points_by_return[0] = self._point_count
        with io.BytesIO() as buffer:
            laspy_header.write_to(buffer)
            header = read_header(buffer, Path(self._source_name))
        if wkt:
            header.vlrs.append(create_vlr(WKT_KEY, wkt.encode() + b"\0"))
        return header

    def _encode_color(self, values: np.ndarray) -> np.ndarray:
        """Scale a color channel (N,) to 16 bits."""
        if values.dtype == np.uint16:
            return values
        if values.dtype == np.uint8:
            return values * np.uint16(257)
        exact_values = values.astype(np.float64) * (65535 / self._conversion.color_scale)
        rounded_values = np.clip(np.rint(np.nan_to_num(exact_values)), 0, 65535)
        if not (np.abs(exact_values - rounded_values) < 0.01).all():
            self._warnings.append("colors are rounded to 16 bits")
        return rounded_values

    def _encode_class_codes(self, values: np.ndarray) -> np.ndarray:
        """Validate the values (N,) of the label field, and give unlabeled points the class code 0."""
        label_field = self._conversion.roles["label"]
        class_codes = parse_class_codes(values, f"{self._source_name}: '{label_field}'")
        highest_code = int(class_codes.max())
        if highest_code > MAX_CLASS_CODE:
            raise InputError(
                f"{self._source_name}: class code {highest_code} does not fit LAS, which holds 0 to {MAX_CLASS_CODE}"
            )
        if class_codes.min() < 0:
            self._warnings.append("points without a label now have class 0")
        is_asprs = self._conversion.comments.asprs_field == label_field
        if not is_asprs and np.isin(class_codes, (NEVER_CLASSIFIED, UNCLASSIFIED, LOW_NOISE, HIGH_NOISE)).any():
            self._warnings.append("in LAS, classes 0 and 1 mean unlabeled, and 7 and 18 mean noise")
        return np.maximum(class_codes, 0)


def _choose_point_format(roles: dict[str, str]) -> int:
    """Return point format 6 without color, 7 with color, or 8 with color and near infrared."""
    if "red" not in roles:
        return 6
    return 8 if "nir" in roles else 7


def _is_rounded(values: np.ndarray, decimals: int) -> bool:
    """Return whether rounding to `decimals` digits changes `values` by no more than the precision of their dtype."""
    rounded_values = np.round(values.astype(np.float64), decimals)
    if values.dtype != np.float64:
        return bool((rounded_values.astype(values.dtype) == values).all())
    return bool(np.abs(rounded_values - values).max() <= 4 * np.spacing(np.abs(values).max()))
