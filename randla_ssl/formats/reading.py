"""Find point cloud files, and open point clouds."""

import contextlib
import logging
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from randla_ssl.errors import InputError
from randla_ssl.formats.arrays.memory import open_in_memory
from randla_ssl.formats.clicks import read_clicks
from randla_ssl.formats.cloud import CHANNELS
from randla_ssl.formats.errors import EmptyCloudError, wrap_read_errors
from randla_ssl.formats.input_files import validate_file
from randla_ssl.formats.registry import READERS, TEXT_SUFFIXES, UNNAMED_COLUMN_SUFFIXES, load_function
from randla_ssl.formats.source import CloudSource

logger = logging.getLogger(__name__)

# A larger file is neither an empty tile nor a clicks file, so listing a directory does not open it.
MAX_PROBED_BYTES = 1 << 18
MAX_CLICK_ROWS = 1000
CLICKS_FILE_NAME_PATTERN = re.compile(r"(?<![a-z])clicks?(?![a-z])", re.IGNORECASE)
DOCUMENTATION_STEMS = ("readme", "license", "licence")


def open_cloud(
    source: object, label_field: str | None = None, *, units: str | None = None, columns: Sequence[str] | None = None
) -> CloudSource:
    """Open a point cloud. Only the header of a file is read.

    Args:
        source: A path, or an object that `open_in_memory` accepts. A `CloudSource` is returned unchanged.
        label_field: The name of the field with the class codes, if it is not a standard one.
        units: The length unit of a cloud that declares none.
        columns: The column names of a text table or a plain array. A cloud that names its fields ignores them.

    Returns:
        The opened cloud.

    Raises:
        InputError: `source` is not a readable point cloud, or contradicts the other arguments.
    """
    if isinstance(source, CloudSource):
        return source
    if isinstance(source, str | os.PathLike):
        cloud_source = _open_file(Path(source), label_field, columns)
    else:
        cloud_source = open_in_memory(source, label_field, columns)
    cloud_source.set_units(units)
    return cloud_source


def find_clouds(paths: Iterable[str | os.PathLike] | str | os.PathLike) -> list[Path]:
    """Expand directories to the point cloud files that they contain, without recursion.

    In a directory, files without points and clicks files are skipped with a warning.

    Args:
        paths: One or more files and directories.

    Returns:
        The files in the order of `paths`, each once. The files of a directory are sorted by name.

    Raises:
        InputError: `paths` is empty, a path does not exist, or a directory contains no point cloud.
    """
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    files_by_resolved_path: dict[Path, Path] = {}
    for path in map(Path, paths):
        with wrap_read_errors(path):
            if not path.exists():
                raise InputError(f"{path}: no such file or directory")
            files = _list_directory(path) if path.is_dir() else [path]
        if not files:
            raise InputError(f"{path}: holds no point clouds (files ending in {', '.join(READERS)})")
        for file in files:
            files_by_resolved_path.setdefault(file.resolve(), file)
    if not files_by_resolved_path:
        raise InputError("no point cloud was given")
    return list(files_by_resolved_path.values())


def _open_file(path: Path, label_field: str | None, columns: Sequence[str] | None) -> CloudSource:
    validate_file(path)
    suffix = path.suffix.lower()
    if suffix not in READERS:
        raise InputError(f"{path}: unknown format; the suffixes that can be read are {', '.join(READERS)}")
    create_source = load_function(READERS[suffix])
    with wrap_read_errors(path):
        if columns and suffix in UNNAMED_COLUMN_SUFFIXES:
            return create_source(path, label_field, columns)
        return create_source(path, label_field)


def _list_directory(directory: Path) -> list[Path]:
    """List the tiles in `directory`, and log a warning for each point cloud file that is skipped."""
    files = sorted(filter(_is_cloud_file, directory.iterdir()))
    largest_file = max(files, key=lambda path: path.stat().st_size, default=directory)
    tile_paths = []
    for path in files:
        skip_reason = _find_skip_reason(path, largest_file)
        if skip_reason is None:
            tile_paths.append(path)
        else:
            logger.warning("Skipping %s: %s.", path, skip_reason)
    return tile_paths


def _is_cloud_file(path: Path) -> bool:
    if path.name.startswith(".") or path.stem.lower() in DOCUMENTATION_STEMS:
        return False
    return path.suffix.lower() in READERS and path.is_file()


def _find_skip_reason(path: Path, largest_file: Path) -> str | None:
    """Return why `path` is not a tile of the directory whose largest file is `largest_file`, or None if it is one."""
    is_text = path.suffix.lower() in TEXT_SUFFIXES
    if is_text and CLICKS_FILE_NAME_PATTERN.search(path.stem):
        return "its name shows that it is a clicks file"
    if path.stat().st_size > MAX_PROBED_BYTES:
        return None
    # Other errors are reported when the file is opened with the user's options.
    with contextlib.suppress(InputError):
        try:
            source = open_cloud(path)
            has_click_layout = is_text and _has_click_layout(source)
        except EmptyCloudError:
            return "it holds no points"
        if has_click_layout and not _has_same_layout(source, path, largest_file) and len(read_clicks(path)) > 0:
            return (
                f"it has {source.count:,} labeled rows and another layout than {largest_file.name}, like a clicks file"
            )
    return None


def _has_click_layout(source: CloudSource) -> bool:
    """Check whether `source` has few rows and no sensor channels."""
    return source.roles.keys().isdisjoint(CHANNELS) and source.count <= MAX_CLICK_ROWS


def _has_same_layout(source: CloudSource, path: Path, other_path: Path) -> bool:
    """Compare suffixes and column counts, which distinguishes a small tile from a clicks file."""
    if path.suffix.lower() != other_path.suffix.lower():
        return False
    return len(source.dtypes) == len(open_cloud(other_path).dtypes)
