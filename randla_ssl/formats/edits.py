"""The fields that an output file changes or adds, applied to the source chunk by chunk."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.cloud import AXES
from randla_ssl.formats.fields import Dtypes, Fields, count_points
from randla_ssl.formats.source import CloudSource

# Replacements for the dtypes that binary formats lack: bool, float16 and long double.
DTYPE_REPLACEMENTS = {"b1": "u1", "f2": "f4", "f16": "f8"}


def get_storable_dtype(dtype: np.dtype) -> np.dtype:
    """Return the dtype closest to `dtype` that binary formats support, in native byte order."""
    type_code = dtype.str[1:]
    return np.dtype(DTYPE_REPLACEMENTS.get(type_code, type_code))


def can_store_code(dtype: np.dtype, class_code: int) -> bool:
    """Return whether `dtype` represents every integer from 0 to `class_code` exactly."""
    max_integer = 2 ** (np.finfo(dtype).nmant + 1) if dtype.kind == "f" else np.iinfo(dtype).max
    return class_code <= max_integer


class CloudEdits:
    """New labels and extra fields for a cloud.

    Attributes:
        source: The cloud to copy.
        labels: (N,) new class codes with -1 for points that keep their code, or None to change no labels.
        extra_fields: (N,) arrays to add as fields, by name.
        label_field: The name of the label field in the output, or None if it has none.
        highest_code: The maximum of `labels`, at least 0; or -1 without `labels`.
        dtypes: The dtype of each field that changes or is new.
        warnings: Descriptions of what the output does not preserve. Writers append to it.
    """

    def __init__(self, source: CloudSource, labels: np.ndarray | None, extra_fields: Mapping[str, np.ndarray]) -> None:
        self.source = source
        self.labels = labels
        self.extra_fields = extra_fields
        self.label_field = source.roles.get("label", None if labels is None else "label")
        self.warnings: list[str] = []
        reserved_names = [self.label_field, *(source.roles[axis] for axis in AXES)]
        for name in extra_fields:
            if name in reserved_names:
                raise InputError(f"{source.name}: an extra field cannot replace '{name}'")
        self.highest_code = -1 if labels is None else int(labels.max(initial=0))
        self.dtypes = self._choose_label_dtypes()
        self.dtypes |= {name: get_storable_dtype(values.dtype) for name, values in extra_fields.items()}

    def find_changed_dtypes(self) -> Dtypes:
        """Return the entries of `dtypes` that the source lacks or stores with another dtype."""
        source_dtypes = self.source.dtypes
        return {
            name: dtype
            for name, dtype in self.dtypes.items()
            if name not in source_dtypes or dtype != source_dtypes[name]
        }

    def validate_lengths(self) -> None:
        """Check that each new array has one value for each point.

        Call this after writing, because counting the points of a text file beforehand takes an additional pass.

        Raises:
            InputError: If an array has another shape.
        """
        for name, values in self._get_new_arrays().items():
            point_count = self.source.count
            if values.shape != (point_count,):
                raise InputError(f"{self.source.name}: has {point_count:,} points, but {name} has shape {values.shape}")

    def compute_changed_fields(self, fields: Fields, offset: int) -> dict[str, np.ndarray]:
        """Compute the new values for one chunk.

        Args:
            fields: The chunk of the source.
            offset: The index in the file of its first point.

        Returns:
            An array for each field in `dtypes`, with the length of the chunk.
        """
        chunk_slice = slice(offset, offset + count_points(fields))
        if any(values.ndim != 1 or len(values) < chunk_slice.stop for values in self._get_new_arrays().values()):
            self.validate_lengths()
        changed_fields = {}
        if self.labels is not None and self.label_field is not None:
            new_codes = self.labels[chunk_slice]
            merged_codes = new_codes.astype(self.dtypes[self.label_field])
            np.copyto(merged_codes, fields.get(self.label_field, 0), where=new_codes < 0, casting="unsafe")
            changed_fields[self.label_field] = merged_codes
            backup_name = self.source.guessed_label_column
            if backup_name:
                changed_fields[backup_name] = np.asarray(fields[self.label_field], self.dtypes[backup_name])
        for name, values in self.extra_fields.items():
            changed_fields[name] = np.asarray(values[chunk_slice], self.dtypes[name])
        return changed_fields

    def iterate_changed_fields(self, chunks: Iterable[Fields]) -> Iterator[tuple[Fields, dict[str, np.ndarray]]]:
        """Yield `(fields, changed_fields)` for each of `chunks`, which must start at the first point of the source."""
        offset = 0
        for fields in chunks:
            yield fields, self.compute_changed_fields(fields, offset)
            offset += count_points(fields)

    def apply_to_chunks(self, chunks: Iterable[Fields]) -> Iterator[Fields]:
        """Yield each of `chunks` with its changed fields replaced and its new fields appended."""
        for fields, changed_fields in self.iterate_changed_fields(chunks):
            yield {**fields, **changed_fields}

    def _choose_label_dtypes(self) -> Dtypes:
        """Return the dtypes of the fields that `labels` changes or adds."""
        if self.labels is None or self.label_field is None:
            return {}
        dtype = self.source.dtypes.get(self.label_field, np.dtype(np.int32))
        if dtype.kind not in "iuf":
            raise InputError(
                f"{self.source.name}: '{self.label_field}' does not hold numbers, so it cannot take class codes"
            )
        output_dtype = dtype if can_store_code(dtype, self.highest_code) else np.promote_types(dtype, np.int32)
        dtypes = {self.label_field: output_dtype}
        # The label column may have been guessed incorrectly, so the output also preserves its original values.
        if self.source.guessed_label_column:
            dtypes[self.source.guessed_label_column] = get_storable_dtype(dtype)
        return dtypes

    def _get_new_arrays(self) -> Fields:
        return self.extra_fields if self.labels is None else {**self.extra_fields, "labels": self.labels}
