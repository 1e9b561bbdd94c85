"""The `load` function: a run as a model in memory."""

import math
import os
from collections.abc import Sequence

from randla_ssl.errors import InputError
from randla_ssl.formats import ReadOptions
from randla_ssl.inference.model import Model
from randla_ssl.inference.model_inputs import SceneReader
from randla_ssl.inference.predictor import MAX_VOTES
from randla_ssl.inference.vegetation import add_built_in_bands
from randla_ssl.ops.device import Choice, select_device, set_precision
from randla_ssl.runs.network import load_network
from randla_ssl.runs.registry import find_run, is_built_in, is_scale_free


def load(
    run: str | os.PathLike,
    *,
    votes: int | None = None,
    grid: float | None = None,
    label_field: str | None = None,
    units: str | None = None,
    columns: Sequence[str] | None = None,
    device: Choice = "auto",
) -> Model:
    """Load a finished run. Each call creates a new network, so training it changes neither the run nor other models.

    Args:
        run: The directory of a finished run, or a built-in model's name.
        votes: Number of passes over each crop. By default, it is the run's `predict.votes`.
        grid: The voxel size in meters to apply the run at. By default, it is the run's `data.grid`, and the
            close-range model chooses one for each cloud.
        label_field: Name of the field that holds the class codes, if it is not a standard one.
        units: Length unit of clouds that declare none.
        columns: Names of the columns of tables or arrays that have no header.
        device: The device to run on.

    Returns:
        The model.

    Raises:
        InputError: `run` is not a finished run with classes, or `votes` or `grid` is out of range.
    """
    if votes is not None and not 1 <= votes <= MAX_VOTES:
        raise InputError(f"votes must be between 1 and {MAX_VOTES}, and is {votes}")
    if grid is not None and not 0 < grid < math.inf:
        raise InputError(f"grid must be a positive length in meters, and is {grid}")
    select_device(device)
    directory = find_run(run)
    manifest, network = load_network(directory, grid)
    manifest = add_built_in_bands(directory, manifest)
    set_precision(manifest.config.network.precision)
    config = manifest.config.replace_settings({"predict.votes": votes or manifest.config.predict.votes})
    base_model = directory.path.name if is_built_in(directory) else manifest.base_model
    manifest = manifest.model_copy(update={"config": config, "base_model": base_model})
    read_options = ReadOptions(label_field, units, columns)
    return Model(SceneReader(manifest, read_options, is_scale_free=grid is None and is_scale_free(directory)), network)
