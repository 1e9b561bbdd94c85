"""Read Semantic3D, which stores each station as `<name>.txt` and `<name>.labels`.

The text file has the columns x y z intensity r g b. The label file has one class code per point.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, override

import numpy as np

from randla_ssl.datasets.benchmark import Benchmark
from randla_ssl.datasets.source import RGB_DTYPES, XYZ_DTYPES, BenchmarkScene, read_text_table
from randla_ssl.formats.fields import Fields, split_fields

CLASS_NAMES = {
    1: "man-made terrain",
    2: "natural terrain",
    3: "high vegetation",
    4: "low vegetation",
    5: "buildings",
    6: "hardscape",
    7: "scanning artifacts",
    8: "cars",
}
POINT_DTYPES = XYZ_DTYPES | {"intensity": np.dtype("f4")} | RGB_DTYPES
LABEL_DTYPES = {"label": np.dtype("u1")}
STATION_NAME_PATTERN = re.compile(r"([a-z]+\d*)_station(\d+)_(?:xyz_)?(?:intensity_rgb|rgb_intensity)(-reduced)?")
# The benchmark defines no validation split, so this project holds out these two stations.
VALIDATION_NAME_PREFIXES = ("bildstein_station3_", "sg27_station2_")
TEST_SUBSETS = ("reduced-8", "semantic-8")
LABELED_STATION_COUNT = 15


class Semantic3DStation(BenchmarkScene):
    """The scan from one scanner position of Semantic3D.

    Args:
        points_path: The station's `.txt` file.
        labels_path: The station's `.labels` file, or None for a test station.
    """

    class_names: ClassVar[dict[int, str]] = CLASS_NAMES
    submission_suffix = ".labels"
    unlabeled_codes = (0,)

    def __init__(self, points_path: Path, labels_path: Path | None) -> None:
        if labels_path:
            files = [points_path, labels_path]
            dtypes = POINT_DTYPES | LABEL_DTYPES
            output_stem = points_path.stem
        else:
            files = [points_path]
            dtypes = POINT_DTYPES
            output_stem = _get_submission_stem(points_path.stem)
        super().__init__(points_path, files, dtypes, output_name=f"{output_stem}.labels")

    @override
    def _read_records(self, size: int) -> Iterator[Fields]:
        point_blocks = read_text_table(self.files[0], POINT_DTYPES)
        point_chunks = (chunk for fields in point_blocks for chunk in split_fields(fields, size))
        if not self.has_labels:
            return point_chunks
        return self._join_labels(point_chunks, read_text_table(self.files[1], LABEL_DTYPES))


def find_benchmark(path: Path) -> Benchmark | None:
    """Detect Semantic3D at a path.

    Args:
        path: Directory of the data set, or the `.txt` file of one station.

    Returns:
        The benchmark with the subsets `train`, `val`, `reduced-8` and `semantic-8`, or None if no text file has
        either a label file or a name that matches `STATION_NAME_PATTERN`.
    """
    labels_paths = {points_path: _find_labels_file(points_path) for points_path in _list_point_files(path)}
    has_station_name = any(STATION_NAME_PATTERN.fullmatch(points_path.stem.lower()) for points_path in labels_paths)
    if not (has_station_name or any(labels_paths.values())):
        return None
    subsets: dict[str, list[BenchmarkScene]] = {name: [] for name in ("train", "val", *TEST_SUBSETS)}
    for points_path, labels_path in labels_paths.items():
        if labels_path:
            subset_name = "val" if points_path.name.lower().startswith(VALIDATION_NAME_PREFIXES) else "train"
        else:
            subset_name = "reduced-8" if points_path.stem.endswith("-reduced") else "semantic-8"
        subsets[subset_name].append(Semantic3DStation(points_path, labels_path))
    missing_count = LABELED_STATION_COUNT - len(subsets["train"]) - len(subsets["val"])
    message = ""
    if missing_count > 0 and path.is_dir():
        message = f"{missing_count} of the {LABELED_STATION_COUNT} labeled stations are missing"
    return Benchmark(
        "Semantic3D", path, subsets, validation_subset="val", test_subsets=TEST_SUBSETS, missing_data_message=message
    )


def _list_point_files(path: Path) -> list[Path]:
    """Return the `.txt` files at `path`, which is a directory or a file, except README and license files."""
    if path.is_dir():
        text_paths = sorted(path.glob("[!.]*.txt"))
    elif path.suffix == ".txt" and path.is_file():
        text_paths = [path]
    else:
        return []
    return [text_path for text_path in text_paths if not text_path.stem.lower().startswith(("readme", "licen"))]


def _find_labels_file(points_path: Path) -> Path | None:
    """Return the label file of a station, which is next to `points_path` or in `sem8_labels_training`."""
    for directory in (points_path.parent, points_path.parent / "sem8_labels_training"):
        # The point file in the neugasse archive lacks the prefix that its label file has.
        for stem in (points_path.stem, f"neugasse_{points_path.stem}"):
            labels_path = directory / f"{stem}.labels"
            if labels_path.is_file():
                return labels_path
    return None


def _get_submission_stem(stem: str) -> str:
    """Return the evaluation server's name for a station.

    For example, `sg27_station10_rgb_intensity-reduced` becomes `sg27_10-reduced`. An unknown `stem` is unchanged.
    """
    match = STATION_NAME_PATTERN.fullmatch(stem.lower())
    if not match:
        return stem
    site, station_number, reduced_suffix = match.groups(default="")
    site = site.replace("marketplace", "marketsquare")
    separator = "_" if site[-1].isdigit() else ""
    return f"{site}{separator}{station_number}{reduced_suffix}"
