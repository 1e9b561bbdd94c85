"""Readers and writers that use other Python libraries, as peers for the file format benchmarks.

A reader returns the fields of a file by name. A writer reads `input_path`, replaces its labels with `labels`, and
writes the result to `output_path`. Each function imports its library when it is called, because all are optional.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from randla_ssl.formats.cloud import AXES, COLORS

type PeerReader = Callable[[Path], dict[str, np.ndarray]]
type PeerWriter = Callable[[Path, Path, np.ndarray], None]

LEICA_HEADER_TEMPLATES = {
    ".pts": "{point_count}\n",
    ".ptx": "{point_count}\n1\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n",
}
E57_COORDINATE_FIELDS = {axis: f"cartesian{axis.upper()}" for axis in AXES}
E57_COLOR_FIELDS = {name: f"color{name.title()}" for name in COLORS}


def _get_columns(records: np.ndarray) -> dict[str, np.ndarray]:
    return {name: records[name] for name in records.dtype.names or ()}


def _read_with_laspy(path: Path) -> dict[str, np.ndarray]:
    import laspy

    las = laspy.read(path)
    field_names = [*AXES, *COLORS, "intensity", "return_number", "number_of_returns", "withheld"]
    return {name: np.asarray(las[name]) for name in field_names} | {"label": las.classification}


def _write_with_laspy(input_path: Path, output_path: Path, labels: np.ndarray) -> None:
    import laspy

    las = laspy.read(input_path)
    las.classification = labels
    las.write(output_path)


def _read_with_plyfile(path: Path) -> dict[str, np.ndarray]:
    import plyfile

    return _get_columns(plyfile.PlyData.read(path)["vertex"].data)


def _write_with_plyfile(input_path: Path, output_path: Path, labels: np.ndarray) -> None:
    import plyfile

    ply = plyfile.PlyData.read(input_path)
    ply["vertex"]["label"] = labels
    ply.write(output_path)


def _read_with_pypcd4(path: Path) -> dict[str, np.ndarray]:
    import pypcd4

    pcd = pypcd4.PointCloud.from_path(path)
    colors = pcd.decode_rgb(pcd.pc_data["rgb"])
    return _get_columns(pcd.pc_data) | dict(zip(COLORS, colors.T, strict=True))


def _write_with_pypcd4(input_path: Path, output_path: Path, labels: np.ndarray) -> None:
    import pypcd4

    pcd = pypcd4.PointCloud.from_path(input_path)
    pcd.pc_data = pcd.pc_data.copy()
    pcd.pc_data["label"] = labels
    pcd.save(output_path, pypcd4.Encoding.BINARY)


def _read_with_numpy(path: Path) -> dict[str, np.ndarray]:
    return _get_columns(np.load(path, mmap_mode="r"))


def _write_with_numpy(input_path: Path, output_path: Path, labels: np.ndarray) -> None:
    points = np.load(input_path)
    points["label"] = labels
    np.save(output_path, points)


def _read_with_pyarrow(path: Path) -> dict[str, np.ndarray]:
    import pyarrow.csv

    table = pyarrow.csv.read_csv(path)
    return {name: table[name].to_numpy() for name in table.column_names}


def _write_with_pyarrow(input_path: Path, output_path: Path, labels: np.ndarray) -> None:
    import pyarrow.csv

    table = pyarrow.csv.read_csv(input_path)
    pyarrow.csv.write_csv(table.drop_columns("label").append_column("label", [labels]), output_path)


def _read_with_polars(path: Path) -> dict[str, np.ndarray]:
    import polars

    table = polars.read_csv(path)
    return {name: table[name].to_numpy() for name in table.columns}


def _write_with_polars(input_path: Path, output_path: Path, labels: np.ndarray) -> None:
    import polars

    polars.read_csv(input_path).with_columns(label=labels).write_csv(output_path)


def _read_leica_with_polars(path: Path) -> dict[str, np.ndarray]:
    """Return the fields of a PTS or PTX file. A CSV reader with a fixed layout is the fastest peer for both."""
    import polars

    header_lines = LEICA_HEADER_TEMPLATES[path.suffix].splitlines()
    field_names = [*AXES, "intensity", *COLORS]
    table = polars.read_csv(
        path, separator=" ", has_header=False, skip_lines=len(header_lines), new_columns=field_names
    )
    fields = {name: table[name].to_numpy() for name in field_names}
    if path.suffix == ".ptx":
        transform = np.loadtxt(header_lines[-4:])
        xyz = transform[:3, :3].T @ np.stack([fields[axis] for axis in AXES]) + transform[3, :3, None]
        fields |= dict(zip(AXES, xyz, strict=True))
    return fields


def _read_with_pye57(path: Path) -> dict[str, np.ndarray]:
    import pye57

    with pye57.E57(str(path)) as file:
        e57_fields = file.read_scan(0, colors=True, ignore_missing_fields=True)
    return {name: e57_fields[e57_name] for name, e57_name in (E57_COORDINATE_FIELDS | E57_COLOR_FIELDS).items()}


# Both tables are keyed by the format's name and then by the peer's module name.
PEER_READERS: dict[str, dict[str, PeerReader]] = {
    "las": {"laspy": _read_with_laspy},
    "laz": {"laspy": _read_with_laspy},
    "ply": {"plyfile": _read_with_plyfile},
    "pcd": {"pypcd4": _read_with_pypcd4},
    "npy": {"numpy": _read_with_numpy},
    "csv": {"pyarrow": _read_with_pyarrow, "polars": _read_with_polars},
    "e57": {"pye57": _read_with_pye57},
    "pts": {"polars": _read_leica_with_polars},
    "ptx": {"polars": _read_leica_with_polars},
}
PEER_WRITERS: dict[str, dict[str, PeerWriter]] = {
    "las": {"laspy": _write_with_laspy},
    "laz": {"laspy": _write_with_laspy},
    "ply": {"plyfile": _write_with_plyfile},
    "pcd": {"pypcd4": _write_with_pypcd4},
    "npy": {"numpy": _write_with_numpy},
    "csv": {"pyarrow": _write_with_pyarrow, "polars": _write_with_polars},
}
