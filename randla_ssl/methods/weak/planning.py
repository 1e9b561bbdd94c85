"""Decide which labels a weakly supervised run may see, and plan the run."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats import CloudSource
from randla_ssl.formats.source import UNCLASSIFIED
from randla_ssl.inference.existing_classes import read_existing_classes
from randla_ssl.labels.annotations import Annotations, Origin
from randla_ssl.labels.clicks import ClickTable
from randla_ssl.labels.reading import list_class_codes
from randla_ssl.labels.sampling import sample_annotations
from randla_ssl.methods.weak.label_sources import CollectedLabels, LabelRequest, collect_labels
from randla_ssl.runs.registry import AIRBORNE_MODEL, get_built_in_model
from randla_ssl.training.classes import choose_class_codes, validate_class_count
from randla_ssl.training.fine_tuning import derive_settings
from randla_ssl.training.initialization import (
    BuiltInModel,
    Initialization,
    PreviousRun,
    get_base_model_name,
    identify_initialization,
    inherit_settings,
)
from randla_ssl.training.plan import TrainingPlan, TrainingTask, create_plan
from randla_ssl.training.request import TrainingRequest


def plan_weak_training(
    request: TrainingRequest,
    output_path: str | os.PathLike | None,
    initialization: Initialization,
    *,
    setting: str = "given",
    clicks: ClickTable | None = None,
    keep_classes: Sequence[int] = (),
    relabeled_codes: Sequence[int] = (),
    polygons: str | os.PathLike | None = None,
    polygon_field: str | None = None,
    trusted_codes: Sequence[int] = (),
    may_leave_unclassified: bool = False,
) -> tuple[TrainingPlan, list[Annotations]]:
    """Read or sample the labels, and prepare the scenes.

    Args:
        request: What the user asked for.
        output_path: The run's directory, or None for the default.
        initialization: Where the network's weights start.
        setting: The result of `parse_label_setting`.
        clicks: The clicks. With them or with `polygons`, only `trusted_codes` of the files' labels are trained on.
        keep_classes: Existing classes that the output will keep, so that no class name may take their codes.
        relabeled_codes: Existing classes that the output may change, besides those under `clicks`.
        polygons: The path of a file of polygons.
        polygon_field: The name of its class column, or None to detect it.
        trusted_codes: Classes of the files that give labels beside `clicks` and `polygons`.
        may_leave_unclassified: Whether a run from the airborne model gets a class for "none of the others".

    Returns:
        The plan, and the exact labels of each training file that the run may see.

    Raises:
        InputError: The settings freeze an untrained backbone, or disable the teacher although there are polygons.
    """
    if request.config.weak.freeze_backbone and not isinstance(initialization, BuiltInModel | PreviousRun):
        raise InputError("weak.freeze_backbone=true needs a trained backbone, from a built-in model or --continue-from")
    sources = request.dataset.train
    label_request = LabelRequest(clicks, polygons, polygon_field, trusted_codes, keep_classes)
    labels = collect_labels(request, label_request)
    annotations = labels.annotations
    arguments = {"setting": setting, "pretrained": identify_initialization(initialization), **labels.fingerprints}
    base_model = get_base_model_name(initialization)
    classes = _choose_classes(request, labels, base_model, may_leave_unclassified=may_leave_unclassified)
    if clicks is not None:
        clicked_codes = _find_clicked_classes(sources, _exclude_file_labels(annotations), classes.codes)
        relabeled_codes = sorted(clicked_codes.difference(classes.codes, keep_classes).union(relabeled_codes))

    derived_settings: dict[str, Any] = {}
    feature_statistics = None
    if isinstance(initialization, PreviousRun):
        retained_fraction = 1.0
        if setting == "given":
            annotations, retained_fraction = _compare_with_previous_run(annotations, sources, initialization)
        requested_settings = request.config.flatten(exclude_unset=True)
        derived_settings = inherit_settings(initialization, requested_settings, retained_fraction)
        feature_statistics = initialization.manifest.features
    elif isinstance(initialization, BuiltInModel):
        derived_settings = derive_settings(initialization, request)
        feature_statistics = initialization.manifest.features
    task = TrainingTask(
        name=f"weak-{setting.replace('%', 'pct')}",
        sources=sources,
        class_codes=classes.codes,
        class_names=classes.names,
        arguments=arguments,
        derived_settings=derived_settings,
        feature_statistics=feature_statistics,
        relabeled_codes=relabeled_codes,
        base_model=base_model,
        unclassified_code=classes.unclassified_code,
    )
    plan = create_plan(request, task, output_path)
    if labels.polygon_labels:
        if not plan.config.teacher.trees:
            raise InputError("--polygons are noisy labels, which need the teacher, but teacher.trees=0")
        pairs = zip(plan.training_files, labels.polygon_labels, strict=True)
        files = [dataclasses.replace(file, polygon_labels=polygon_labels) for file, polygon_labels in pairs]
        plan = dataclasses.replace(plan, training_files=files)
    sampled_annotations = []
    for index, (file_labels, file) in enumerate(zip(annotations, plan.training_files, strict=True)):
        rng = np.random.default_rng([plan.config.seed, index])
        sampled_annotations.append(sample_annotations(file_labels, setting, file.scenes, plan.config.weak, rng))
    return plan, sampled_annotations


class _Classes(NamedTuple):
    codes: list[int]
    names: Mapping[int, str]
    unclassified_code: int | None


def _choose_classes(
    request: TrainingRequest, labels: CollectedLabels, base_model: str | None, *, may_leave_unclassified: bool
) -> _Classes:
    """Return the classes that have labels, and those that the airborne model adds unless the user listed classes."""
    sources = request.dataset.train
    annotations = [*labels.annotations, *(polygon_labels.annotations for polygon_labels in labels.polygon_labels)]
    is_extensible = base_model == AIRBORNE_MODEL and not request.class_filter and request.config.teacher.trees > 0
    if is_extensible and labels.polygon_labels and "clicks" not in labels.fingerprints:
        # Polygons rarely cover a whole scan, so the model's own classes fill the rest.
        model_names = get_built_in_model(AIRBORNE_MODEL).read_manifest().class_names
        codes = sorted({*list_class_codes(annotations, sources), *model_names})
        return _Classes(codes, model_names | dict(labels.class_names), None)
    if "file_labels" in labels.fingerprints:
        # A kept class gains no points, so the other sources must have two classes of their own.
        validate_class_count(list_class_codes(_exclude_file_labels(annotations), sources), sources)
    codes = choose_class_codes(annotations, sources, request.class_filter, labels.class_names)
    is_code_free = UNCLASSIFIED not in codes and all(
        "label" not in source.roles or UNCLASSIFIED in source.unlabeled_codes for source in sources
    )
    if not (may_leave_unclassified and is_extensible and is_code_free):
        return _Classes(codes, labels.class_names, None)
    return _Classes(sorted([UNCLASSIFIED, *codes]), {UNCLASSIFIED: "unclassified", **labels.class_names}, UNCLASSIFIED)


def _exclude_file_labels(annotations: Sequence[Annotations]) -> list[Annotations]:
    return [labels[labels.origins != Origin.FILE] for labels in annotations]


def _find_clicked_classes(
    sources: Sequence[CloudSource], annotations: Sequence[Annotations], class_codes: list[int]
) -> set[int]:
    """Return the existing classes of the points under the clicks."""
    clicked_codes: set[int] = set()
    for source, labels in zip(sources, annotations, strict=True):
        if len(labels):
            existing = read_existing_classes(source, class_codes)
            clicked_codes |= set(existing.codes[labels.point_indices].tolist()) - existing.unlabeled_codes
    return clicked_codes


def _compare_with_previous_run(
    annotations: Sequence[Annotations], sources: Sequence[CloudSource], previous: PreviousRun
) -> tuple[list[Annotations], float]:
    """Return the labels with the added ones marked, and the fraction that `previous` had, or 1 if it had none."""
    marked_annotations = []
    retained_count = 0
    for labels, source in zip(annotations, sources, strict=True):
        previous_labels = previous.directory.read_annotations(source.compute_digest())
        marked_annotations.append(labels.mark_corrections(previous_labels))
        retained_count += int(np.isin(labels.point_indices, previous_labels.point_indices).sum())
    return marked_annotations, retained_count / sum(map(len, annotations)) if retained_count else 1.0
