"""Read SemanticKITTI, which stores each sweep as `sequences/NN/velodyne/NNNNNN.bin` and `labels/NNNNNN.label`.

A point is four float32 values: x, y, z and remission. A label is a uint32 whose upper half is an instance ID.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, ClassVar, override

import numpy as np

from randla_ssl.datasets.benchmark import Benchmark
from randla_ssl.datasets.source import BenchmarkScene
from randla_ssl.errors import InputError
from randla_ssl.formats.errors import wrap_read_errors
from randla_ssl.formats.fields import Dtypes, Fields, flatten_records, split_fields

# The 19 classes of the single-scan task, under the codes that the evaluation server reads.
CLASS_NAMES = {
    10: "car",
    11: "bicycle",
    15: "motorcycle",
    18: "truck",
    20: "other-vehicle",
    30: "person",
    31: "bicyclist",
    32: "motorcyclist",
    40: "road",
    44: "parking",
    48: "sidewalk",
    49: "other-ground",
    50: "building",
    51: "fence",
    70: "vegetation",
    71: "trunk",
    72: "terrain",
    80: "pole",
    81: "traffic-sign",
}
# Buses, trams, lane markings and moving objects count as these classes. All other codes are unlabeled.
MERGED_CODES = {13: 20, 16: 20, 60: 40, 252: 10, 253: 31, 254: 30, 255: 32, 256: 20, 257: 20, 258: 18, 259: 20}
CODE_TABLE = np.zeros(2**16, np.uint8)
CODE_TABLE[[*CLASS_NAMES, *MERGED_CODES]] = [*CLASS_NAMES, *MERGED_CODES.values()]
POINT_DTYPES: Dtypes = dict.fromkeys(("x", "y", "z", "remission"), np.dtype("<f4"))
POINT_RECORD = np.dtype(list(POINT_DTYPES.items()))
LABEL_RECORD = np.dtype("<u4")
SWEEP_GLOB_PREFIXES = ("dataset/sequences/*/velodyne/", "sequences/*/velodyne/", "*/velodyne/", "velodyne/", "")
LABELED_SEQUENCES = tuple(f"{number:02}" for number in range(11))
TEST_SEQUENCES = tuple(f"{number:02}" for number in range(11, 22))
VALIDATION_SEQUENCE = "08"


class SemanticKittiSweep(BenchmarkScene):
    """One rotation of the vehicle's lidar, in the sensor's frame.

    Args:
        points_path: The sweep's `.bin` file. Labels are read from the sequence's `labels` directory, if it has them.
    """

    class_names: ClassVar[dict[int, str]] = CLASS_NAMES
    submission_suffix = ".label"
    unlabeled_codes = (0,)

    def __init__(self, points_path: Path) -> None:
        sequence_directory = _get_sequence_directory(points_path)
        label_name = f"{points_path.stem}.label"
        labels_path = sequence_directory / "labels" / label_name
        files = [points_path]
        dtypes = POINT_DTYPES
        if labels_path.is_file():
            files.append(labels_path)
            dtypes = POINT_DTYPES | {"label": CODE_TABLE.dtype}
        super().__init__(points_path, files, dtypes, f"sequences/{sequence_directory.name}/predictions/{label_name}")

    @override
    def write_submission_codes(self, codes: np.ndarray, file: BinaryIO) -> None:
        file.write(codes.astype(LABEL_RECORD).tobytes())

    @override
    def _read_records(self, size: int) -> Iterator[Fields]:
        point_chunks = split_fields(flatten_records(_read_binary_records(self.files[0], POINT_RECORD)), size)
        if not self.has_labels:
            return point_chunks
        codes = CODE_TABLE[_read_binary_records(self.files[1], LABEL_RECORD) & 0xFFFF]
        return self._join_labels(point_chunks, iter([{"label": codes}]))


def find_benchmark(path: Path) -> Benchmark | None:
    """Detect SemanticKITTI at a path.

    Args:
        path: The root of the data set, its `dataset` or `sequences` directory, one sequence, or one `.bin` file.

    Returns:
        The benchmark with one subset for each sequence, or None if `path` contains no sweep.
    """
    candidate_paths = [path] if path.suffix == ".bin" and path.is_file() else []
    for prefix in SWEEP_GLOB_PREFIXES:
        candidate_paths = candidate_paths or sorted(path.glob(f"{prefix}[!.]*.bin"))
    sweeps_by_sequence: dict[str, list[BenchmarkScene]] = {}
    for points_path in candidate_paths:
        if points_path.absolute().parent.name == "velodyne":
            sequence = _get_sequence_directory(points_path).name
            sweeps_by_sequence.setdefault(sequence, []).append(SemanticKittiSweep(points_path))
    if not sweeps_by_sequence:
        return None
    missing_sequences = [
        name for name in LABELED_SEQUENCES if not any(sweep.has_labels for sweep in sweeps_by_sequence.get(name, ()))
    ]
    message = f"The sequences {', '.join(missing_sequences)} or their labels are missing" if missing_sequences else ""
    return Benchmark("SemanticKITTI", path, sweeps_by_sequence, VALIDATION_SEQUENCE, TEST_SEQUENCES, message)


def _get_sequence_directory(points_path: Path) -> Path:
    return points_path.absolute().parent.parent


def _read_binary_records(path: Path, dtype: np.dtype) -> np.ndarray:
    """Return the records (N,) of a file without a header, or raise `InputError` if the last one is incomplete."""
    with wrap_read_errors(path):
        content = path.read_bytes()
    if len(content) % dtype.itemsize:
        raise InputError(f"{path}: is truncated: its {len(content):,} bytes are not a multiple of {dtype.itemsize}")
    return np.frombuffer(content, dtype)
