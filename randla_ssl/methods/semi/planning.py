"""Decide which scenes of a semi-supervised run are labeled, and plan the run."""

import logging
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats import CloudSource, describe_sources
from randla_ssl.labels.annotations import Annotations
from randla_ssl.labels.reading import read_annotations, read_ground_truth
from randla_ssl.training.classes import choose_class_codes, warn_about_unlabeled_classes
from randla_ssl.training.initialization import Initialization, identify_initialization
from randla_ssl.training.plan import TrainingPlan, TrainingTask, create_plan
from randla_ssl.training.request import TrainingRequest

logger = logging.getLogger(__name__)

METHODS = ("superpoint", "supervised", "pseudo-labels", "pi-model", "mean-teacher")
# The baselines that compare a crop with its rotated copy.
AGREEMENT_METHODS = ("pi-model", "mean-teacher")
# The suffix of the presets that apply to this method alone.
PRESET_VARIANT = "semi"


class LabelSplit(NamedTuple):
    """The labels of a semi-supervised run, by the index of their file.

    Attributes:
        visible: The labels that the run trains on.
        hidden: The labels that `--ratio` withholds. They only score the pseudo-labels in the log.
    """

    visible: dict[int, Annotations]
    hidden: dict[int, Annotations]


def plan_semi_training(
    request: TrainingRequest,
    output_path: str | os.PathLike | None,
    initialization: Initialization,
    *,
    method: str,
    ratio: float | None,
    unlabeled_sources: Sequence[CloudSource] = (),
) -> tuple[TrainingPlan, LabelSplit]:
    """Split the files into labeled and unlabeled ones, and prepare the scenes.

    Args:
        request: What the user asked for.
        output_path: The run's directory, or None for the default.
        initialization: Where the network's weights start.
        method: One of `METHODS`.
        ratio: The fraction of the request's files that keep their labels, or None for all.
        unlabeled_sources: Further files, whose labels are not read.

    Returns:
        The plan and the labels.

    Raises:
        InputError: The method needs unlabeled scenes or superpoints, and there are none.
    """
    sources = [*request.dataset.train, *unlabeled_sources]
    visible = _read_visible_labels(request, ratio)
    if len(visible) == len(sources) and method != "supervised":
        raise InputError(f"{describe_sources(sources)}: no scene is left unlabeled; lower --ratio or add --unlabeled")
    if method == "superpoint" and request.config.data.superpoints == "none":
        raise InputError("the superpoint method needs superpoints, but data.superpoints is none")
    logger.info("Labeled scenes: %d. Unlabeled: %d.", len(visible), len(sources) - len(visible))

    class_names = request.dataset.label_names | request.dataset.class_names
    labeled_sources = [sources[index] for index in visible]
    class_codes = choose_class_codes(list(visible.values()), labeled_sources, request.class_filter, class_names)
    derived_settings = list_method_settings(method)
    settings = request.config.replace_settings(derived_settings).semi
    if request.extensions.pseudo_label_rule is not None and not settings.pseudo_labels:
        raise InputError(
            f"pseudo_label_rule needs pseudo-labels, which method={method} with semi.pseudo_labels=false does not "
            "use; choose the method superpoint or pseudo-labels"
        )
    task = TrainingTask(
        name=f"semi-{method}",
        sources=sources,
        class_codes=class_codes,
        class_names=class_names,
        arguments={
            "method": method,
            "ratio": ratio,
            "labeled": list(visible),
            "pretrained": identify_initialization(initialization),
        },
        derived_settings=derived_settings,
        uses_aggregation=settings.aggregate,
        # Every method gets the same epochs under a time budget, whether or not it refreshes pseudo-labels.
        refresh_fraction=1 - settings.start,
    )
    plan = create_plan(request, task, output_path)

    hidden = {}
    if ratio is not None:
        hidden_indices = [index for index in range(len(sources)) if index not in visible]
        hidden = {index: read_annotations(sources[index], request.class_filter) for index in hidden_indices}
        hidden_codes = {code for labels in hidden.values() for code in np.unique(labels.class_codes).tolist()}
        warn_about_unlabeled_classes(sorted(hidden_codes - set(class_codes)), class_names)
    return plan, LabelSplit(visible, hidden)


def list_method_settings(method: str) -> dict[str, Any]:
    """List the settings that a method implies.

    Args:
        method: One of `METHODS`.

    Returns:
        For a baseline, the settings that disable every use of superpoints and of the teacher.
    """
    if method == "superpoint":
        return {}
    return {
        "semi.pseudo_labels": method == "pseudo-labels",
        "semi.optimize": False,
        "semi.aggregate": False,
        "semi.edges": 0,
        "semi.consistency": 0,
        "semi.smooth": 0,
        "semi.forest_exponent": 0,
    }


def _read_visible_labels(request: TrainingRequest, ratio: float | None) -> dict[int, Annotations]:
    """Read the labels that the run may see. Which files keep theirs depends on the seed alone."""
    sources = request.dataset.train
    order = np.random.default_rng(request.config.seed).permutation(len(sources))
    labeled_count = max(1, round(len(sources) * (ratio or 1)))
    indices = sorted(order[:labeled_count].tolist())
    annotations = read_ground_truth([sources[index] for index in indices], request.class_filter)
    return {index: labels for index, labels in zip(indices, annotations, strict=True) if len(labels)}
