"""The reader and the writer of each suffix. They are imported on first use, to reduce start-up time."""

import pkgutil
from pathlib import Path
from typing import Any

LAS_SUFFIXES = (".las", ".laz")
COPC_SUFFIX = ".copc.laz"
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".xyz", ".xyzn", ".xyzrgb", ".asc")
# The formats whose columns may have no names. Their readers take `columns`.
UNNAMED_COLUMN_SUFFIXES = (".npy", ".pts", ".ptx", *TEXT_SUFFIXES)
READERS = {
    **dict.fromkeys(LAS_SUFFIXES, "las.reader:LasSource"),
    ".ply": "ply.reader:PlySource",
    ".pcd": "pcd.reader:PcdSource",
    ".npy": "arrays.npy:NpySource",
    ".e57": "e57.reader:E57Source",
    ".pts": "leica.reader:open_pts",
    ".ptx": "leica.reader:PtxSource",
    **dict.fromkeys(TEXT_SUFFIXES, "text.reader:TextSource"),
}
WRITERS = {
    **dict.fromkeys(LAS_SUFFIXES, "las.writer:write_las"),
    COPC_SUFFIX: "copc.writer:write_copc",
    ".ply": "ply.writer:write_ply",
    ".pcd": "pcd.writer:write_pcd",
    ".npy": "arrays.npy:write_npy",
    **dict.fromkeys(TEXT_SUFFIXES, "text.writer:write_text"),
}


def is_copc_path(path: Path) -> bool:
    """Return whether the name of `path` ends in `COPC_SUFFIX`, in any letter case."""
    return path.name.lower().endswith(COPC_SUFFIX)


def load_function(name: str) -> Any:
    """Import and return the reader or writer `name`, given as `module:attribute` relative to this package."""
    return pkgutil.resolve_name(f"{__package__}.{name}")
