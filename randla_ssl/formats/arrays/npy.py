"""Read and write NumPy's .npy files, without pickles."""

import functools
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO, Literal, override

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.arrays.memory import ArraySource
from randla_ssl.formats.binary import validate_record_count
from randla_ssl.formats.columns import UNAMBIGUOUS_LAYOUTS
from randla_ssl.formats.conversion import Conversion
from randla_ssl.formats.edits import CloudEdits, can_store_code
from randla_ssl.formats.errors import make_wrong_format_error
from randla_ssl.formats.fields import MAX_FIELDS, Dtypes, pack_records, rename_label_field
from randla_ssl.formats.source import SMALL_CHUNK_SIZE

MAX_HEADER_BYTES = 64 * MAX_FIELDS
# The size of the header's length field in format version 2.0.
LENGTH_FIELD_BYTES = 4


class NpySource(ArraySource):
    """A memory-mapped .npy file.

    Args:
        path: The file.
        label_field: The name of the label field, if it is not a standard one.
        columns: The column names of a plain array. By default, they are inferred from the values.

    Raises:
        InputError: The file has another format, is truncated, contains pickles, or is not a valid point cloud.
    """

    def __init__(self, path: Path, label_field: str | None, columns: Sequence[str] | None = None) -> None:
        _validate_header(path)
        # Only `np.load` supports format version 3.0, in which field names are UTF-8.
        array = np.load(path, mmap_mode="r", allow_pickle=False, max_header_size=MAX_HEADER_BYTES)
        order: Literal["C", "F"] = "F" if np.isfortran(array) else "C"
        memmap: Callable[..., np.ndarray] = np.memmap
        self._create_mapping = functools.partial(
            memmap, path, dtype=array.dtype, mode="r", offset=array.offset, shape=array.shape, order=order
        )
        super().__init__(np.asarray(array), label_field, path, columns)

    @override
    def get_rows(self, start: int, stop: int) -> np.ndarray:
        # Each call creates a mapping, so that the pages of earlier chunks leave the process's resident memory.
        return np.asarray(self._create_mapping())[start:stop]


def write_npy(edits: CloudEdits, file: BinaryIO, suffix: str) -> None:
    """Write a .npy file.

    The output is a structured array, unless the source is a plain array and its column roles remain unambiguous.

    Args:
        edits: The source, and the labels and fields to change or add.
        file: The output file.
        suffix: Unused. All writers have this parameter.
    """
    source = edits.source
    if not isinstance(source, ArraySource):
        conversion = Conversion(edits)
        record_dtype = np.dtype(list(conversion.dtypes.items()))
        _write_header(file, record_dtype, (source.count,))
        file.writelines(pack_records(fields, record_dtype).data for fields in conversion)
        return
    preserved_column = None if edits.labels is None else source.guessed_label_column
    dtypes = rename_label_field(source.dtypes, preserved_column) | edits.dtypes
    if dtypes == source.dtypes:
        _write_in_same_layout(edits, source, file)
        return
    element_dtype = source.dtypes[source.roles["x"]]
    if _can_remain_plain(edits, source, dtypes, element_dtype):
        record_dtype = np.dtype([(name, element_dtype) for name in dtypes])
        _write_header(file, element_dtype, (source.count, len(dtypes)))
    else:
        record_dtype = np.dtype(list(dtypes.items()))
        _write_header(file, record_dtype, (source.count,))
    for fields, changed_fields in edits.iterate_changed_fields(source.iterate_records(SMALL_CHUNK_SIZE)):
        output_fields = rename_label_field(fields, preserved_column) | changed_fields
        file.write(pack_records(output_fields, record_dtype).data)


def _validate_header(path: Path) -> None:
    """Check the signature, the element type and the file size before NumPy maps the file."""
    # The prefix has a bounded size, because NumPy would allocate any header length that the file declares.
    with path.open("rb") as file:
        prefix = io.BytesIO(file.read(MAX_HEADER_BYTES))
    if prefix.read(len(np.lib.format.MAGIC_PREFIX)) != np.lib.format.MAGIC_PREFIX:
        raise make_wrong_format_error(path, "a .npy file")
    is_version_1 = prefix.read(2).startswith(b"\1")
    read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(prefix, MAX_HEADER_BYTES)
    if dtype.hasobject:
        raise InputError(f"{path}: holds pickled Python objects, which are never loaded; save a numeric array")
    row_count = shape[0] if shape else 1
    validate_record_count(path, prefix.tell(), np.dtype((dtype, shape[1:])), row_count)


def _can_remain_plain(edits: CloudEdits, source: ArraySource, output_dtypes: Dtypes, element_dtype: np.dtype) -> bool:
    """Check whether a plain array of `element_dtype` can store the output, with column roles that can be inferred."""
    if not source.is_plain or edits.extra_fields or not can_store_code(element_dtype, edits.highest_code):
        return False
    has_added_columns = any(name not in source.dtypes for name in output_dtypes)
    return not has_added_columns or tuple(source.dtypes) in UNAMBIGUOUS_LAYOUTS


def _write_in_same_layout(edits: CloudEdits, source: ArraySource, file: BinaryIO) -> None:
    """Copy the source's records byte for byte, and overwrite the changed fields."""
    template = source.get_rows(0, 0)
    _write_header(file, template.dtype, (source.count, *template.shape[1:]))
    for start in range(0, source.count, SMALL_CHUNK_SIZE):
        # NumPy copies a structured array field by field, and an array of opaque records in one pass.
        opaque_rows = source.get_rows(start, start + SMALL_CHUNK_SIZE).view(f"V{template.itemsize}")
        rows = opaque_rows.copy().view(template.dtype)
        fields = source.get_field_views(rows)
        for name, values in edits.compute_changed_fields(fields, start).items():
            fields[name][:] = values
        file.write(rows.view(np.uint8).data)


def _write_header(file: BinaryIO, dtype: np.dtype, shape: tuple[int, ...]) -> None:
    """Write a version 2.0 header. NumPy's public writers reject names outside Latin-1, but it reads escaped names."""
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    magic = np.lib.format.magic(2, 0)
    encoded_header = ascii(header).encode()
    unpadded_length = len(magic) + LENGTH_FIELD_BYTES + len(encoded_header) + len(b"\n")
    padding_length = -unpadded_length % np.lib.format.ARRAY_ALIGN
    encoded_header += b" " * padding_length + b"\n"
    file.write(magic + len(encoded_header).to_bytes(LENGTH_FIELD_BYTES, "little") + encoded_header)
