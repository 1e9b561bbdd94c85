"""Write a copy of a point cloud with new labels and fields."""

import filecmp
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats.edits import CloudEdits
from randla_ssl.formats.errors import wrap_read_errors, write_output_atomically
from randla_ssl.formats.registry import COPC_SUFFIX, LAS_SUFFIXES, WRITERS, is_copc_path, load_function
from randla_ssl.formats.source import CloudSource


def get_output_name(source: CloudSource) -> str:
    """Return the file name of `source`, with the suffix .ply for a read-only format."""
    path = source.path or Path("cloud")
    return path.name if path.suffix.lower() in WRITERS else f"{path.stem}.ply"


def validate_overwrite(output_path: Path, overwrite: bool, source_path: Path | None = None) -> None:
    """Check that an existing file is replaced only on request.

    Args:
        output_path: The file to write.
        overwrite: Whether an existing file may be replaced.
        source_path: The input file, so that the message can state that `output_path` is the input.

    Raises:
        InputError: If `output_path` exists and `overwrite` is False.
    """
    if os.path.lexists(output_path) and not overwrite:
        is_input = source_path is not None and output_path.resolve() == source_path.resolve()
        cause = "is the input" if is_input else "already exists"
        raise InputError(f"{output_path}: {cause}; pass --overwrite to replace it")


def validate_output(
    source: CloudSource, output_path: str | os.PathLike, overwrite: bool = False, class_codes: Iterable[int] = ()
) -> None:
    """Check the preconditions of `write_cloud`, so that a command can fail before it computes the labels.

    Args:
        source: The cloud to copy.
        output_path: The file to write.
        overwrite: Whether existing files may be replaced.
        class_codes: The class codes that will be written.

    Raises:
        InputError: If `output_path` is not writable, exists, or has a format that is not writable or cannot store
            `codes`.
    """
    output_path = Path(output_path)
    suffix = output_path.suffix.lower()
    if os.path.isdir(output_path):  # noqa: PTH112 (Path.is_dir raises without search permission on a parent)
        raise InputError(f"{output_path}: is a directory; give a file name")
    if suffix not in WRITERS:
        raise InputError(f"{output_path}: cannot write this format; end the name in one of {', '.join(WRITERS)}")
    existing_parent = next(parent for parent in output_path.absolute().parents if os.path.lexists(parent))
    if not existing_parent.is_dir() or not os.access(existing_parent, os.W_OK | os.X_OK):
        raise InputError(f"{output_path}: cannot be written, because {existing_parent} is not a writable directory")
    validate_overwrite(output_path, overwrite, source.path)
    for sidecar_output_path in _plan_sidecar_copies(source, output_path).values():
        validate_overwrite(sidecar_output_path, overwrite)
    if suffix in LAS_SUFFIXES:
        validate_class_code = load_function("las.writer:validate_class_code")
        validate_class_code(source, output_path, max(class_codes, default=0))


def write_cloud(
    source: CloudSource,
    output_path: str | os.PathLike,
    labels: np.ndarray | None = None,
    extra_fields: Mapping[str, np.ndarray] | None = None,
    overwrite: bool = False,
) -> list[str]:
    """Write a copy of a cloud, atomically and in chunks.

    Args:
        source: The cloud to copy.
        output_path: The file to write. Its suffix selects the format. Only `.copc.laz` reorders the points.
        labels: (N,) class codes for the label field. At -1, a point keeps its code, or gets 0 if `source` has no
            label field.
        extra_fields: (N,) arrays to add as fields. Each replaces a field of the same name.
        overwrite: Whether existing files may be replaced.

    Returns:
        One warning for each piece of information that the output does not preserve.

    Raises:
        InputError: If `source` cannot be read, the output cannot be written, or an array has the wrong shape.
    """
    output_path = Path(output_path)
    suffix = COPC_SUFFIX if is_copc_path(output_path) else output_path.suffix.lower()
    edits = CloudEdits(source, labels, extra_fields or {})
    validate_output(source, output_path, overwrite, [edits.highest_code])
    write_format = load_function(WRITERS[suffix])
    with (
        write_output_atomically(output_path) as temporary_path,
        temporary_path.open("w+b") as file,
        np.errstate(all="ignore"),
    ):
        write_format(edits, file, suffix)
        edits.validate_lengths()
        for sidecar_path, sidecar_output_path in _plan_sidecar_copies(source, output_path).items():
            with write_output_atomically(sidecar_output_path) as temporary_sidecar_path:
                shutil.copyfile(sidecar_path, temporary_sidecar_path)
    return list(dict.fromkeys(edits.warnings))


def _plan_sidecar_copies(source: CloudSource, output_path: Path) -> dict[Path, Path]:
    """Map each sidecar file of `source` to its path next to `output_path`, unless an identical file exists there."""
    sidecar_paths = source.find_sidecar_paths() if output_path.suffix.lower() in LAS_SUFFIXES else []
    copies = {}
    with wrap_read_errors(source.name):
        for path in sidecar_paths:
            target_path = output_path.with_suffix(path.suffix)
            is_identical = target_path.is_file() and (
                target_path.samefile(path) or filecmp.cmp(path, target_path, shallow=False)
            )
            if not is_identical:
                copies[path] = target_path
    return copies
