"""Open point clouds that are in memory: arrays, dicts, DataFrames, pairs, and `Cloud`, laspy and Open3D objects."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, override

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.arrays.tables import NUMERIC_KINDS, is_labeled_pair, read_numeric_columns, read_pair_labels
from randla_ssl.formats.cloud import AXES, COLORS, Cloud
from randla_ssl.formats.columns import (
    MAX_SAMPLE_ROWS,
    NORMALS,
    add_columns_to_digest,
    find_guessed_label_column,
    infer_column_names,
    make_positional_names,
    validate_column_names,
)
from randla_ssl.formats.errors import EmptyCloudError
from randla_ssl.formats.fields import (
    MAX_FIELDS,
    Fields,
    count_points,
    find_roles,
    flatten_records,
    get_dtypes,
    split_fields,
    split_vectors,
)
from randla_ssl.formats.source import CHUNK_SIZE, CloudSource

logger = logging.getLogger(__name__)

# The component names of the three-component fields in Open3D and in common array layouts.
VECTOR_COMPONENT_NAMES = {
    **dict.fromkeys(("xyz", "points", "positions", "position", "pos", "coord", "coords"), AXES),
    **dict.fromkeys(("rgb", "colors", "color"), COLORS),
    **dict.fromkeys(("normals", "normal"), NORMALS),
}
MAX_RECORD_BYTES = 8 * MAX_FIELDS


class FieldSource(CloudSource):
    """A point cloud that consists of named arrays.

    Args:
        name: The cloud's name in messages.
        fields: The (N,) values of each field.
        label_field: The name of the label field, if it is not a standard one.
    """

    def __init__(self, name: str, fields: Fields, label_field: str | None) -> None:
        self._fields = fields
        super().__init__(name, get_dtypes(fields), count_points(fields), label_field)

    @override
    def _read_records(self, size: int) -> Iterator[Fields]:
        return split_fields(self._fields, size)


class DecodedCloudSource(FieldSource):
    """A wrapper around a `Cloud`. Reading returns that cloud without decoding it again.

    Args:
        cloud: The cloud.
    """

    def __init__(self, cloud: Cloud) -> None:
        fields = dict(zip(AXES, cloud.xyz.T, strict=True)) | cloud.channels
        if cloud.labels is not None:
            fields["label"] = cloud.labels
        if not cloud.usable.all():
            fields["withheld"] = (~cloud.usable).astype(np.uint8)
        super().__init__("the cloud in memory", fields, label_field=None)
        self._cloud = cloud
        self._color_scale = 1

    @override
    def select_channels(self, channels: Sequence[str]) -> CloudSource:
        if super().select_channels(channels) is self:
            return self
        return FieldSource(self.name, self._fields, label_field=None).select_channels(channels)

    @override
    def iterate_chunks(self, size: int = CHUNK_SIZE) -> Iterator[Cloud]:
        for start in range(0, len(self._cloud), size):
            yield self._cloud[start : start + size]

    @override
    def read(self) -> Cloud:
        return self._cloud


class ArraySource(CloudSource):
    """A point cloud in a NumPy array.

    Args:
        array: An (N,) structured array, or a plain (N, column count) array.
        label_field: The name of the label field, if it is not a standard one.
        origin: The array's file, or its name in messages.
        columns: The column names of a plain array. By default, they are inferred from the values.

    Attributes:
        is_plain: Whether the array has no field names.

    Raises:
        InputError: The array is empty, has another shape or type, or has columns whose roles are ambiguous.
    """

    def __init__(
        self,
        array: np.ndarray,
        label_field: str | None,
        origin: Path | str = "the array",
        columns: Sequence[str] | None = None,
    ) -> None:
        _validate_array(array, origin)
        self._array = array
        self.is_plain = array.dtype.names is None
        self._user_column_names = None
        if self.is_plain and columns:
            self._column_names = validate_column_names(str(origin), columns, array.shape[1])
            self._user_column_names = self._column_names
        elif self.is_plain:
            self._column_names = _infer_array_column_names(array, origin, label_field)
            if label_field is None:
                self.guessed_label_column = find_guessed_label_column(self._column_names)
        super().__init__(origin, get_dtypes(self.get_field_views(array[:0])), len(array), label_field)

    @override
    def compute_digest(self) -> str:
        return add_columns_to_digest(super().compute_digest(), self._user_column_names)

    def get_rows(self, start: int, stop: int) -> np.ndarray:
        """Slice the array.

        Args:
            start: The index of the first row.
            stop: The index after the last row.

        Returns:
            A view of those rows.
        """
        return self._array[start:stop]

    def get_field_views(self, rows: np.ndarray) -> Fields:
        """Split rows into fields without copying.

        Args:
            rows: n rows with the layout of the array.

        Returns:
            An (n,) view of each field.
        """
        if self.is_plain:
            return dict(zip(self._column_names, rows.T, strict=True))
        return _rename_vector_components(flatten_records(rows))

    @override
    def _read_records(self, size: int) -> Iterator[Fields]:
        for start in range(0, self.count, size):
            yield self.get_field_views(self.get_rows(start, start + size))


def list_cloud_items(clouds: object) -> list[Any]:
    """Return the items of a list or tuple of clouds. A single cloud or a `(points, labels)` pair is one item."""
    return list(clouds) if isinstance(clouds, list | tuple) and not is_labeled_pair(clouds) else [clouds]


def open_in_memory(source: Any, label_field: str | None, columns: Sequence[str] | None = None) -> CloudSource:
    """Open a point cloud that is in memory.

    Args:
        source: A `Cloud`, a NumPy array, a `(points, labels)` pair, a dict of arrays, a pandas or Polars DataFrame,
            a laspy object or an Open3D point cloud.
        label_field: The name of the label field, if it is not a standard one.
        columns: The column names of a plain array.

    Returns:
        The opened cloud.

    Raises:
        InputError: `source` has another type, or is not a valid point cloud.
    """
    if isinstance(source, Cloud):
        return DecodedCloudSource(source)
    if isinstance(source, np.ndarray):
        return ArraySource(source, label_field, columns=columns)
    if is_labeled_pair(source):
        points, labels = source
        return _open_labeled_pair(points, labels, columns)
    if isinstance(source, Mapping):
        return _open_columns("the dict", source, label_field)
    if _has_positional_columns(source):
        return ArraySource(np.asarray(source), label_field, "the DataFrame", columns)
    if hasattr(source, "columns"):
        return _open_columns("the DataFrame", _get_frame_columns(source), label_field)
    if hasattr(source, "point_format") and hasattr(source, "X"):
        from randla_ssl.formats.arrays.laspy_objects import LaspySource

        return LaspySource(source, label_field)
    if not hasattr(source, "point") and not hasattr(source, "points"):
        raise InputError(
            "expected a path, a NumPy array, a (points, labels) tuple, a dict of arrays, a DataFrame, a laspy.LasData "
            f"or an Open3D point cloud, not {type(source).__name__}"
        )
    attributes = {name: values for name, values in _get_open3d_attributes(source).items() if len(values)}
    return FieldSource("the Open3D cloud", _rename_vector_components(split_vectors(attributes)), label_field)


def _open_columns(name: str, columns: Mapping[Any, Any], label_field: str | None) -> CloudSource:
    arrays = read_numeric_columns(name, columns, label_field)
    return FieldSource(name, _rename_vector_components(split_vectors(arrays)), label_field)


def _open_labeled_pair(points: Any, labels: Any, columns: Sequence[str] | None) -> CloudSource:
    """Open `points` (N, 3 or more), which is a plain array or a DataFrame, with `labels` (N,) as its label field."""
    name = "the (points, labels) pair"
    codes = read_pair_labels(labels, len(points))
    if hasattr(points, "columns") and not _has_positional_columns(points):
        fields = _get_frame_columns(points)
        label_name = find_roles(map(str, fields)).get("label", "label")
        return _open_columns(name, fields | {label_name: codes}, label_name)
    array = np.asarray(points)
    _validate_array(array, name)
    if columns:
        column_names = validate_column_names(name, columns, array.shape[1])
    else:
        column_names = _infer_array_column_names(array, name, label_field=None, max_class_count=0)
    return FieldSource(name, dict(zip(column_names, array.T, strict=True)) | {"label": codes}, "label")


def _has_positional_columns(source: Any) -> bool:
    """Return whether `source` is a DataFrame whose columns have numbers instead of names."""
    return hasattr(source, "columns") and all(isinstance(name, int) for name in source.columns)


def _get_frame_columns(frame: Any) -> dict[Any, Any]:
    return {name: frame[name] for name in frame.columns}


def _validate_array(array: np.ndarray, origin: Path | str) -> None:
    expected_ndim = 2 if array.dtype.names is None else 1
    dtype_kinds = {array.dtype[name].base.kind for name in array.dtype.names or ()} or {array.dtype.kind}
    if array.ndim != expected_ndim or not dtype_kinds <= set(NUMERIC_KINDS):
        raise InputError(
            f"{origin}: needs numbers in shape (N, 3 or more), or shape (N,) with named fields; "
            f"it has shape {array.shape} and type {array.dtype}"
        )
    if array[:1].nbytes > MAX_RECORD_BYTES:
        raise InputError(f"{origin}: has shape {array.shape}, over the limit of {MAX_FIELDS:,} fields; transpose it?")
    if not len(array):
        raise EmptyCloudError(f"{origin}: holds no points")


def _infer_array_column_names(
    array: np.ndarray, origin: Path | str, label_field: str | None, max_class_count: int = MAX_SAMPLE_ROWS
) -> list[str]:
    """Infer the column names of a plain array from evenly spaced rows."""
    sample_stride = len(array) // MAX_SAMPLE_ROWS + 1
    sample = dict(zip(make_positional_names(array.shape[1]), array[::sample_stride].T, strict=True))
    column_names = list(infer_column_names(str(origin), sample, label_field, max_class_count).values())
    if len(column_names) > len(AXES):
        logger.info("%s has no field names; reading its columns as %s", origin, ", ".join(column_names))
    return column_names


def _rename_vector_components(fields: Fields) -> Fields:
    """Rename `xyz_0` to `x`, `rgb_2` to `blue` and so on, unless a field already has the new name."""
    new_names = {
        f"{vector_name}_{index}": component_name
        for vector_name, component_names in VECTOR_COMPONENT_NAMES.items()
        for index, component_name in enumerate(component_names)
        if component_name not in fields
    }
    return {new_names.get(name, name): values for name, values in fields.items()}


def _get_open3d_attributes(cloud: Any) -> dict[str, np.ndarray]:
    """Return the per-point arrays of a tensor cloud, which has the attribute `point`, or of a legacy cloud."""
    if hasattr(cloud, "point"):
        return {name: values.cpu().numpy() for name, values in sorted(cloud.point.items())}
    return {name: np.asarray(getattr(cloud, name, ())) for name in ("points", "colors", "normals")}
