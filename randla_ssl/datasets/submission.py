"""Predictions in the formats of the benchmarks' evaluation servers: the class code of each point, in file order."""

from pathlib import Path

import numpy as np

from randla_ssl.datasets.source import BenchmarkScene
from randla_ssl.errors import InputError
from randla_ssl.formats import CloudSource, get_output_name, validate_output
from randla_ssl.formats.errors import write_output_atomically
from randla_ssl.formats.fields import split_fields
from randla_ssl.formats.source import CHUNK_SIZE
from randla_ssl.formats.writing import validate_overwrite

# Each of these benchmarks uses this code for points without a class.
UNLABELED_CODE = 0


def get_prediction_name(source: CloudSource) -> str:
    """Name a cloud's prediction in an output directory.

    Args:
        source: Any cloud.

    Returns:
        The file name, which for a benchmark's scene is the one that the benchmark prescribes.
    """
    return source.output_name if isinstance(source, BenchmarkScene) else get_output_name(source)


def is_submission(source: CloudSource, output_path: Path) -> bool:
    """Decide whether a prediction is written as a submission, and not as a point cloud.

    Args:
        source: The cloud to predict.
        output_path: The file to write.

    Returns:
        True if `source` is a benchmark's scene and `output_path` has the suffix of that benchmark's submissions.
    """
    return isinstance(source, BenchmarkScene) and output_path.suffix.lower() == source.submission_suffix


def validate_prediction_path(
    source: CloudSource, output_path: Path, class_codes: list[int], *, overwrite: bool
) -> None:
    """Check that a prediction can be written, as a point cloud or as a submission.

    Args:
        source: The cloud to predict.
        output_path: The file to write.
        class_codes: The codes that the output's format must be able to store.
        overwrite: Whether `output_path` may replace an existing file.

    Raises:
        InputError: `output_path` is one of the benchmark's files, or `validate_output` rejects it.
    """
    if isinstance(source, BenchmarkScene) and output_path.resolve() in {path.resolve() for path in source.files}:
        raise InputError(f"{output_path}: is part of the data set; write the predictions to another directory")
    if is_submission(source, output_path):
        validate_overwrite(output_path, overwrite=overwrite)
    else:
        validate_output(source, output_path, overwrite=overwrite, class_codes=class_codes)


def write_submission(scene: CloudSource, output_path: Path, codes: np.ndarray) -> None:
    """Write a code for every point. The servers match codes to points by position, so none may be omitted.

    Args:
        scene: A cloud for which `is_submission` is true.
        output_path: The file to write.
        codes: (N,) class codes. A point with -1, such as an outlier, is written as `UNLABELED_CODE`.
    """
    assert isinstance(scene, BenchmarkScene)
    with write_output_atomically(output_path) as temporary_path, temporary_path.open("wb") as file:
        for chunk in split_fields({"label": codes}, CHUNK_SIZE):
            scene.write_submission_codes(np.maximum(chunk["label"], UNLABELED_CODE), file)
