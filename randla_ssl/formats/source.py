"""The base class of all readers. A reader yields raw fields in chunks, and this class decodes them into a `Cloud`."""

import contextlib
import copy
import hashlib
import itertools
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.cloud import (
    AXES,
    CHANNELS,
    COLORS,
    FIELD_PREFIX,
    MIN_PLACEHOLDER_COUNT,
    Cloud,
    compute_finite_mask,
    find_origin_indices,
    get_channel_key,
)
from randla_ssl.formats.coordinate_checks import is_probably_geocentric, is_probably_geographic
from randla_ssl.formats.crs import METERS_PER_UNIT, Georeference, get_unit_name
from randla_ssl.formats.errors import EmptyCloudError, wrap_iterator_errors, wrap_read_errors
from randla_ssl.formats.fields import Dtypes, Fields, assign_roles, count_points, find_field, normalize_field_name
from randla_ssl.formats.header_comments import HeaderComments
from randla_ssl.formats.values import detect_color_scale, normalize_color, parse_class_codes

CHUNK_SIZE = 1_000_000
# At this size, the temporary arrays of one field fit in the CPU cache.
SMALL_CHUNK_SIZE = 100_000

# The ASPRS class codes that mark a point as unlabeled or as noise.
NEVER_CLASSIFIED = 0
UNCLASSIFIED = 1
LOW_NOISE = 7
HIGH_NOISE = 18


class CloudSource(ABC):
    """A point cloud that can be read repeatedly, at once or in bounded memory.

    A subclass implements `_read_records`.

    Args:
        origin: The path of the file, or a description of a cloud that is not a single file.
        dtypes: The dtype of each field.
        count: The number of points, or None if it is not known without reading them.
        label_field: The name of the label field, or None to detect it.

    Attributes:
        name: The name of the cloud in messages.
        path: The path of the file, or None if the cloud is not a single file.
        dtypes: The dtype of each field, with the names and the order of the file.
        roles: The field name for each role that is present: x, y, z, the channels, `withheld` and `label`.
        unlabeled_codes: The class codes that the format defines as unlabeled.
        guessed_label_column: The positional name of the label column, if its role was guessed from its values.
        asprs_field: The name of the field that holds ASPRS class codes, if there is one.
    """

    unlabeled_codes: tuple[int, ...] = ()
    asprs_field: str | None = None
    guessed_label_column: str | None = None
    _units: str | None = None
    _has_placeholders: bool | None = None

    def __init__(self, origin: Path | str, dtypes: Dtypes, count: int | None, label_field: str | None) -> None:
        self.name = str(origin)
        self.path = origin if isinstance(origin, Path) else None
        if count == 0:
            raise EmptyCloudError(f"{self.name}: holds no points")
        self.dtypes = dtypes
        self.roles = assign_roles(self.name, list(dtypes), label_field)
        self._count = count
        self._color_scale: int | None = None
        self._digest: str | None = None

    @cached_property
    def georeference(self) -> Georeference:
        """The metadata that the file declares about its coordinates."""
        return Georeference()

    @property
    def crs(self) -> str | None:
        """The name of the coordinate reference system, or None if the file declares none."""
        return self.georeference.name

    @cached_property
    def complete_wkt(self) -> str | None:
        """As `georeference.wkt`, but slower, because it includes GeoTIFF's vertical and user-defined systems."""
        return self.georeference.wkt

    @property
    def meters_per_unit(self) -> tuple[float, float, float]:
        """The factors that convert x, y and z to meters with z up. The last is negative if z is a depth."""
        user_unit = METERS_PER_UNIT[self._units] if self._units else None
        horizontal_unit = self.georeference.horizontal_unit or user_unit or 1.0
        vertical_unit = self.georeference.vertical_unit or user_unit or horizontal_unit
        z_factor = -vertical_unit if self.georeference.is_z_down else vertical_unit
        return horizontal_unit, horizontal_unit, z_factor

    @property
    def has_units(self) -> bool:
        """Whether the file declares its length unit or the user set one. Otherwise meters are assumed."""
        return self._units is not None or self.georeference.horizontal_unit is not None

    @property
    def count(self) -> int:
        """The number of points, including non-finite ones. If the header lacks it, the first access reads the file."""
        return self._count or sum(map(count_points, self.iterate_records()))

    @property
    def color_scale(self) -> int:
        """The value of full brightness in this file: 1, 255 or 65535."""
        return self._detect_color_scale(self.iterate_records(SMALL_CHUNK_SIZE))

    @cached_property
    def bounds(self) -> np.ndarray:
        """The (2, 3) minimum and maximum of the finite points without missed rays. The first access reads the file."""
        bounds = np.array([[np.inf] * 3, [-np.inf] * 3])
        for xyz in self._read_coordinates():
            valid_mask = compute_finite_mask(xyz)
            valid_mask[self.find_placeholder_indices(xyz)] = False
            columns = np.ascontiguousarray(xyz[valid_mask].T)
            bounds[0] = np.minimum(bounds[0], columns.min(axis=1, initial=np.inf))
            bounds[1] = np.maximum(bounds[1], columns.max(axis=1, initial=-np.inf))
        return bounds

    def set_units(self, units: str | None) -> None:
        """Set the length unit of a file that declares none.

        Args:
            units: A key of `METERS_PER_UNIT`, or None to change nothing.

        Raises:
            InputError: If `units` is unknown, or the file declares a different horizontal unit.
        """
        if units is None:
            return
        if units not in METERS_PER_UNIT:
            raise InputError(f"--units {units}: must be one of {', '.join(METERS_PER_UNIT)}")
        declared_unit = self.georeference.horizontal_unit
        if declared_unit is not None and get_unit_name(declared_unit) != units:
            declared_name = get_unit_name(declared_unit) or f"{declared_unit:g} m"
            raise InputError(
                f"{self.name}: declares its unit as {declared_name}, which contradicts --units {units}. "
                "The option is for files that declare no unit"
            )
        self._units = units
        self._digest = None

    def select_channels(self, channels: Sequence[str]) -> CloudSource:
        """Return a source that also decodes some fields as channels, under the keys of `get_channel_key`.

        Args:
            channels: As in `data.channels`. A name that matches no field is ignored.

        Returns:
            A shallow copy, or this source if there is no such field.
        """
        names = {get_channel_key(name): find_field(self.dtypes, name) for name in channels if name not in CHANNELS}
        roles = {key: name for key, name in names.items() if name is not None}
        if not roles:
            return self
        decoder = copy.copy(self)
        decoder.roles = self.roles | roles
        return decoder

    def iterate_records(self, size: int = CHUNK_SIZE) -> Iterator[Fields]:
        """Read the raw fields in file order.

        Args:
            size: The maximum number of points in a chunk.

        Yields:
            One array for each field in `dtypes`.

        Raises:
            EmptyCloudError: If the file has no points.
            InputError: If the file cannot be read.
        """
        point_count = 0
        for fields in wrap_iterator_errors(self.name, self._read_records(size)):
            point_count += count_points(fields)
            yield fields
        if not point_count:
            raise EmptyCloudError(f"{self.name}: holds no points")
        self._count = point_count

    def iterate_chunks(self, size: int = CHUNK_SIZE) -> Iterator[Cloud]:
        """Read and decode the points in file order.

        Args:
            size: The maximum number of points in a chunk.

        Yields:
            Consecutive chunks, which include the unusable points.
        """
        buffered_chunks: list[Fields] = []
        buffered_count = 0
        is_single_chunk = True
        for fields in self.iterate_records(min(size, SMALL_CHUNK_SIZE)):
            if buffered_count + count_points(fields) > size:
                yield self._decode_chunks(buffered_chunks)
                buffered_chunks = []
                buffered_count = 0
                is_single_chunk = False
            buffered_chunks.append(fields)
            buffered_count += count_points(fields)
        if is_single_chunk:
            # All points are buffered, so the color scale is detected without a second pass over the file.
            self._detect_color_scale(buffered_chunks)
        yield self._decode_chunks(buffered_chunks)

    def iterate_indexed_chunks(self, size: int = CHUNK_SIZE) -> Iterator[tuple[int, Cloud]]:
        """Read the chunks of `iterate_chunks` together with their offsets.

        Args:
            size: The maximum number of points in a chunk.

        Yields:
            `(offset, chunk)`, where `offset` is the index in the file of the first point of `chunk`.
        """
        offset = 0
        for chunk in self.iterate_chunks(size):
            yield offset, chunk
            offset += len(chunk)

    def read(self) -> Cloud:
        """Read and decode all points at once."""
        return next(self.iterate_chunks(sys.maxsize))

    def compute_digest(self) -> str:
        """Hash the content, the roles and the units that the user set, but not the name or date of the file."""
        if self._digest is None:
            hasher = hashlib.sha256(repr(self.roles).encode())
            if self._units is not None:
                hasher.update(f"units={self._units}".encode())
            if self.path is None:
                hasher.update(repr(self.dtypes).encode())
                for fields in self.iterate_records():
                    for values in fields.values():
                        hasher.update(values.tobytes())
            else:
                with wrap_read_errors(self.name), self.path.open("rb") as file:
                    hashlib.file_digest(file, lambda: hasher)
            self._digest = hasher.hexdigest()[:32]
        return self._digest

    def validate_projected(self) -> None:
        """Check that `meters_per_unit` converts the coordinates to meters with z up.

        Raises:
            InputError: If the coordinates are geographic, geocentric, or in a unit of unknown length.
        """
        is_geographic = self.georeference.is_geographic
        is_geocentric = self.georeference.is_geocentric
        xyz = self._read_first_valid_points() if self.crs is None else None
        if xyz is not None:
            is_geographic |= is_probably_geographic(xyz, normalize_field_name(self.roles["x"]))
            is_geocentric |= is_probably_geocentric(xyz * self.meters_per_unit)
        if is_geographic or is_geocentric:
            cause = "x and y are in degrees" if is_geographic else "z is not vertical: x, y and z are geocentric"
            epsg_code = 4326 if is_geographic else 4978
            input_option = "" if self.crs else f" --filters.reprojection.in_srs=EPSG:{epsg_code}"
            raise InputError(
                f"{self.name}: {cause} ({self.crs or 'inferred from their values'}). Project the cloud "
                f"first, for example with `pdal translate IN OUT reprojection{input_option} "
                "--filters.reprojection.out_srs=EPSG:<your UTM zone>`"
            )
        if self.georeference.has_unknown_unit and self._units is None:
            raise InputError(f"{self.name}: its GeoTIFF keys declare a unit of unknown length; name it with --units")

    def find_placeholder_indices(self, xyz: np.ndarray) -> np.ndarray:
        """Find the points that represent missed rays.

        These are the points at the origin, if the entire file has at least `MIN_PLACEHOLDER_COUNT` of them.

        Args:
            xyz: (N, 3) any points of this source.

        Returns:
            (M,) indices into `xyz`.
        """
        origin_indices = self._find_origin_indices(xyz)
        if len(origin_indices) >= MIN_PLACEHOLDER_COUNT:
            self._has_placeholders = True
        elif len(origin_indices) and self._has_placeholders is None:
            is_entire_file = len(xyz) == self._count
            self._has_placeholders = not is_entire_file and self._scan_for_placeholders()
        return origin_indices if self._has_placeholders else origin_indices[:0]

    def cache_records(self) -> contextlib.AbstractContextManager[None]:
        """Return a context in which a format that is slow to decode does so only once, through a temporary file."""
        return contextlib.nullcontext()

    def list_conversion_losses(self) -> list[str]:
        """Describe the content other than the fields, which only a copy in the same format preserves."""
        return []

    def find_sidecar_paths(self) -> list[Path]:
        """Return the sidecar files that must accompany a copy in the same format."""
        return []

    @abstractmethod
    def _read_records(self, size: int) -> Iterator[Fields]:
        """Yield the raw fields of every point in file order, at most `size` points at a time."""

    def _get_values(self, fields: Fields, role: str) -> np.ndarray:
        """Return the values (N,) to decode for `role`, which is a channel or `label`. Subclasses may adjust them."""
        return fields[self.roles[role]]

    def _set_asprs_field(self, name: str) -> None:
        self.asprs_field = name
        if self.roles.get("label") == name:
            self.unlabeled_codes = (NEVER_CLASSIFIED, UNCLASSIFIED)

    def _apply_header_comments(self, comments: HeaderComments) -> None:
        self.georeference = comments.make_georeference()
        if comments.asprs_field is not None:
            self._set_asprs_field(comments.asprs_field)

    def _find_origin_indices(self, xyz: np.ndarray) -> np.ndarray:
        return find_origin_indices(xyz)

    def _scan_for_placeholders(self) -> bool:
        """Return whether the file has at least `MIN_PLACEHOLDER_COUNT` points at the origin."""
        origin_counts = (len(self._find_origin_indices(xyz)) for xyz in self._read_coordinates())
        return any(total >= MIN_PLACEHOLDER_COUNT for total in itertools.accumulate(origin_counts))

    def _read_coordinates(self) -> Iterator[np.ndarray]:
        for fields in self.iterate_records(SMALL_CHUNK_SIZE):
            yield np.column_stack([fields[self.roles[axis]] for axis in AXES]).astype(np.float64, copy=False)

    def _read_first_valid_points(self) -> np.ndarray | None:
        """Return the points (N, 3) that are finite and not at the origin, from the first chunk that has any."""
        for xyz in self._read_coordinates():
            valid_mask = compute_finite_mask(xyz)
            valid_mask[find_origin_indices(xyz)] = False
            if valid_mask.any():
                return xyz[valid_mask]
        return None

    def _detect_color_scale(self, chunks: Iterable[Fields]) -> int:
        """Return the cached color scale, or detect it from `chunks`, which must cover the entire file."""
        if self._color_scale is None:
            color_names = [self.roles[color] for color in COLORS if color in self.roles]
            columns = (fields[name] for fields in chunks for name in color_names)
            self._color_scale = detect_color_scale([self.dtypes[name] for name in color_names], columns)
        return self._color_scale

    def _compute_usable_mask(self, fields: Fields, xyz: np.ndarray) -> np.ndarray:
        """Return a mask (N,) of the points that are finite, not withheld, and not classified as noise."""
        usable_mask = compute_finite_mask(xyz)
        if "withheld" in self.roles:
            usable_mask &= fields[self.roles["withheld"]] == 0
        if self.asprs_field is not None:
            class_codes = np.ascontiguousarray(fields[self.asprs_field])
            usable_mask &= (class_codes != LOW_NOISE) & (class_codes != HIGH_NOISE)
        return usable_mask

    def _decode_chunks(self, chunks: list[Fields]) -> Cloud:
        """Decode consecutive chunks of raw fields into one cloud."""
        offsets = list(itertools.accumulate(map(count_points, chunks), initial=0))
        point_count = offsets[-1]
        xyz = np.empty((point_count, 3))
        usable_mask = np.empty(point_count, bool)
        channel_keys = [*CHANNELS, *(role for role in self.roles if role.startswith(FIELD_PREFIX))]
        channels = {name: np.empty(point_count, np.float32) for name in channel_keys if name in self.roles}
        labels = np.empty(point_count, np.int32) if "label" in self.roles else None
        with wrap_read_errors(self.name):
            for fields, (start, stop) in zip(chunks, itertools.pairwise(offsets), strict=True):
                for axis_index, axis in enumerate(AXES):
                    xyz[start:stop, axis_index] = fields[self.roles[axis]]
                usable_mask[start:stop] = self._compute_usable_mask(fields, xyz[start:stop])
                for name, channel in channels.items():
                    values = self._get_values(fields, name)
                    channel[start:stop] = normalize_color(values, self.color_scale) if name in COLORS else values
                    if values.dtype.kind == "f" and not np.isfinite(channel[start:stop]).all():
                        np.nan_to_num(channel[start:stop], copy=False, posinf=0, neginf=0)
                if labels is not None:
                    field_description = f"{self.name}: '{self.roles['label']}'"
                    labels[start:stop] = parse_class_codes(self._get_values(fields, "label"), field_description)
        usable_mask[self.find_placeholder_indices(xyz)] = False
        return Cloud(xyz, channels, labels, usable_mask)


def describe_sources(sources: Sequence[CloudSource]) -> str:
    """Name one or more clouds in a message.

    Args:
        sources: At least one cloud.

    Returns:
        The name of the first, and the number of the others.
    """
    return sources[0].name if len(sources) == 1 else f"{sources[0].name} and {len(sources) - 1} more"
