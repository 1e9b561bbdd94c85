"""The built-in models. Each is a finished run inside the package, with a card that describes it."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

import numpy as np

from randla_ssl.filesystem import write_json
from randla_ssl.runs.directory import RunDirectory

MODEL_DIRECTORY = Path(__file__).with_name("built_in")
CARD_NAME = "card.json"
LAST_BIAS_NAME = "last/bias"
AIRBORNE_MODEL = "airborne"
CLOSE_RANGE_MODEL = "close-range"


class ModelCard(TypedDict):
    """The description of a built-in model.

    Attributes:
        name: The name that stands for the model wherever a run is expected.
        description: The scans that it is for, and the fields that it reads.
        classes: The name of each class code that it predicts.
        training_data: What it was trained on, with the credit and terms of each source.
        license: The license of its weights.
        scores: Its figures on the validation scans, in percent.
    """

    name: str
    description: str
    classes: dict[int, str]
    training_data: list[str]
    license: str
    scores: dict[str, float]


def list_model_names() -> list[str]:
    """List the built-in models.

    Returns:
        Their names in alphabetical order.
    """
    return sorted(path.parent.name for path in MODEL_DIRECTORY.glob(f"*/{CARD_NAME}"))


def get_built_in_model(name: str) -> RunDirectory:
    """Locate a built-in model.

    Args:
        name: One of `list_model_names`.

    Returns:
        Its run.
    """
    return RunDirectory(MODEL_DIRECTORY / name)


def is_built_in(run: RunDirectory) -> bool:
    """Decide whether a run is a built-in model.

    Args:
        run: The result of `find_run`.

    Returns:
        True if it lies inside the package.
    """
    return run.path.parent == MODEL_DIRECTORY


def is_scale_free(run: RunDirectory) -> bool:
    """Return whether `run` is the close-range model, which takes its `data.grid` from each scan."""
    return run.path == get_built_in_model(CLOSE_RANGE_MODEL).path


def find_run(run: str | os.PathLike) -> RunDirectory:
    """Interpret a RUN argument. A user's own run takes precedence over a built-in model of the same name.

    Args:
        run: A run's directory, or a built-in model's name in any letter case.

    Returns:
        The run.
    """
    directory = RunDirectory(run)
    name = os.fspath(run).lower()
    return get_built_in_model(name) if name in list_model_names() and not directory.has_manifest else directory


def read_model_card(name: str) -> ModelCard:
    """Read the description of a built-in model.

    Args:
        name: One of `list_model_names`.

    Returns:
        Its card.
    """
    card = json.loads((MODEL_DIRECTORY / name / CARD_NAME).read_bytes())
    card["classes"] = {int(code): class_name for code, class_name in card["classes"].items()}
    return card


def install_model(run: RunDirectory, card: ModelCard, prior_factors: Mapping[int, float]) -> RunDirectory:
    """Make a finished run a built-in model, replacing the one of the same name.

    Args:
        run: The run.
        card: Its description.
        prior_factors: By class code, a factor for the class's odds, which is folded into the last layer's bias.

    Returns:
        The copy inside the package. It has only the manifest, the weights and the card.
    """
    # The model is trained on a range of densities, so it has no single spacing to compare a scan with.
    changes = {"spacing": None, "class_names": card["classes"], "arguments": {}}
    manifest = run.read_classifier_manifest().model_copy(update=changes)
    weights = run.read_weights()
    weights[LAST_BIAS_NAME] += np.log([prior_factors.get(code, 1) for code in manifest.classes], dtype=np.float32)
    model = get_built_in_model(card["name"])
    shutil.rmtree(model.path, ignore_errors=True)
    model.write_manifest(manifest)
    model.write_weights(weights)
    write_json(model.path / CARD_NAME, card)
    return model
