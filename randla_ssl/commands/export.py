"""The `export` command: a run as a SavedModel or an ONNX model that loads without this package."""

import logging
import os
from pathlib import Path
from typing import get_args

from randla_ssl.errors import InputError
from randla_ssl.inference.export import ExportFormat, list_derived_features, write_exported_model
from randla_ssl.inference.export_onnx import import_tf2onnx
from randla_ssl.runs.network import load_network
from randla_ssl.runs.registry import find_run

logger = logging.getLogger(__name__)


def export(run: str | os.PathLike, out: str | os.PathLike, *, format: ExportFormat = "saved-model") -> Path:
    """Write a run's network as a SavedModel of stock ops or as ONNX, with a `model.json` that describes its inputs.

    Args:
        run: The directory of a finished run.
        out: The directory to write, which must be missing or empty.
        format: `saved-model`, or `onnx`, which needs the extra of that name.

    Returns:
        The path of `out`.

    Raises:
        InputError: `out` is a file or a directory that is not empty, or `format` is unknown or unavailable.
    """
    if format not in get_args(ExportFormat):
        raise InputError(f"--format {format}: expected {' or '.join(get_args(ExportFormat))}")
    if format == "onnx":
        import_tf2onnx()
    output_directory = Path(out)
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise InputError(f"{output_directory}: already exists; choose a new or empty directory as --out")
    manifest, network = load_network(find_run(run))
    derived_features = list_derived_features(manifest)
    if derived_features:
        logger.warning(
            "This run reads %d shape and height inputs that only randla-ssl computes, in Model.iterate_crops. For a "
            "model that needs no more than the sensor's fields, train with "
            "--set data.derived=false 'data.channels=[%s]'.",
            len(derived_features),
            ",".join(manifest.config.data.channels),
        )
    write_exported_model(manifest, network, output_directory, format)
    return output_directory
