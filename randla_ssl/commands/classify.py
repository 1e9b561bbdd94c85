"""The `classify` command: from a scan or its tiles, and some labels, to the same files, classified."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack, overload

from randla_ssl.datasets.dataset import Clouds, is_directory, list_clouds
from randla_ssl.datasets.training_tiles import TrainingTiles, select_training_tiles
from randla_ssl.errors import InputError
from randla_ssl.filesystem import create_temporary_directory
from randla_ssl.formats import CloudSource, describe_sources, validate_output
from randla_ssl.formats.class_names import GROUND_CODE
from randla_ssl.inference.classification_result import ClassificationResult, summarize_classes
from randla_ssl.inference.constraints import OutputOptions, Reclassify, is_ground_trusted, resolve_constraints
from randla_ssl.inference.directories import predict_into_directory, validate_output_directory
from randla_ssl.inference.existing_classes import infer_unlabeled_codes, read_existing_classes
from randla_ssl.inference.job import PredictionJob
from randla_ssl.inference.output import classify_cloud
from randla_ssl.inference.vegetation import add_bands_from_labels, add_built_in_bands
from randla_ssl.labels.annotations import Annotations
from randla_ssl.labels.clicks import ClickTable
from randla_ssl.labels.polygons import read_polygons
from randla_ssl.labels.reading import list_class_codes, read_annotations
from randla_ssl.methods.weak.planning import plan_weak_training
from randla_ssl.methods.weak.training import train_weak_model
from randla_ssl.preprocessing.cache import use_cache, use_existing_ground
from randla_ssl.preprocessing.scan_type import explain_non_airborne
from randla_ssl.preprocessing.statistics import get_statistics
from randla_ssl.reporting.run_report import write_segmentation_report
from randla_ssl.runs.directory import RunDirectory
from randla_ssl.runs.registry import AIRBORNE_MODEL, get_built_in_model
from randla_ssl.training.distribution import is_chief
from randla_ssl.training.fine_tuning import choose_initialization
from randla_ssl.training.initialization import Initialization, get_base_model_name, parse_initialization
from randla_ssl.training.plan import TrainingPlan
from randla_ssl.training.request import TrainingOptions, TrainingRequest, create_request, get_read_options

logger = logging.getLogger(__name__)


@overload
def classify(
    file: Clouds, clicks: ClickTable | None = None, out: None = None, **options: Any
) -> ClassificationResult: ...


@overload
def classify(
    file: Clouds, clicks: ClickTable | None = None, out: str | os.PathLike | None = None, **options: Any
) -> ClassificationResult | list[Path]: ...


@use_cache()  # type: ignore[misc]  # The overloads abbreviate the keywords.
def classify(
    file: Clouds,
    clicks: ClickTable | None = None,
    out: str | os.PathLike | None = None,
    *,
    polygons: str | os.PathLike | None = None,
    polygon_field: str | None = None,
    save: str | os.PathLike | None = None,
    pretrained: str | os.PathLike | None = "auto",
    continue_from: str | os.PathLike | None = None,
    keep_classes: Sequence[int] = (),
    reclassify: Reclassify = None,
    min_confidence: float = 0.0,
    confidence: bool = False,
    height: bool = False,
    overwrite: bool = False,
    **options: Unpack[TrainingOptions],
) -> ClassificationResult | list[Path]:
    """Train on a few labels in one cloud or in the tiles of a project, and classify all the points.

    An airborne scan with no clicks, polygons or labels gets the classes of the built-in model.
    An existing class that the model does not predict is kept, unless a click lies on it.

    Args:
        file: The cloud, or a directory or a list of tiles.
        clicks: A clicks file, or (n, 4) rows of x, y, z and class code. By default, the labels in `file` are used.
        out: Where to write the classified copy. For tiles, it is a directory, as in `predict`.
        polygons: A GIS file of labeled areas. They are labels for training, which do not override the prediction.
        polygon_field: The attribute of `polygons` that holds the class.
        save: A directory in which to keep the run, for `predict` to apply to other files.
        pretrained: Where the weights start. "auto" is the built-in model for the scan if the settings fit it,
            and otherwise "none", which is random weights. A run gives its encoder, and None pretrains on `file`.
        continue_from: A saved run whose settings and weights to start from.
        keep_classes: Existing classes that neither lose nor gain points, apart from clicks. If 2 is among them,
            heights are measured from that ground.
        reclassify: The existing classes that may change, or "all".
        min_confidence: Points whose class has a lower probability are left unclassified.
        confidence: Whether the copy gets a `confidence` field.
        height: Whether the copy gets a `HeightAboveGround` field, which is measured from its class 2.
        overwrite: Whether `out` may replace an existing file.
        **options: The keywords of `TrainingOptions`.

    Returns:
        For one cloud, the classes of all points, with a summary. For tiles, the path of each output.

    Raises:
        InputError: Several clouds are given without `out`, `polygon_field` is given without `polygons`, or `file` has
            no point left to classify, or has no labels and is not airborne.
    """
    is_automatic = str(pretrained).lower() == "auto"
    initialization = parse_initialization("none" if is_automatic else pretrained, continue_from)
    is_automatic &= continue_from is None
    output_options = OutputOptions(keep_classes, min_confidence, confidence, overwrite, reclassify, height=height)
    if polygon_field is not None and polygons is None:
        raise InputError("--polygon-field needs --polygons")
    output_path = None if out is None else Path(out)
    read_options = get_read_options(options)
    clouds = list_clouds(file, default_split="train")
    is_project = len(clouds) > 1 or (output_path is not None and is_directory(file) and not output_path.suffix)
    if is_project:
        if output_path is None:
            raise InputError(f"classify needs a directory as --out for {len(clouds)} clouds")
        validate_output_directory(clouds, read_options, output_path, overwrite=overwrite)
        areas = None if polygons is None else read_polygons(polygons, polygon_field)
        tiles = select_training_tiles(clouds, read_options, options.get("classes"), clicks, areas)
    else:
        tiles = TrainingTiles({0: read_options.open(clouds[0])}, None, [])
        if output_path is not None:
            validate_output(tiles.sources[0], output_path, overwrite=overwrite)
    sources = list(tiles.sources.values())
    request = create_request("classify", sources, options)

    def create_job(run: RunDirectory) -> PredictionJob:
        return PredictionJob(run, None, read_options, options.get("device", "auto"), output_options)

    has_label_source = clicks is not None or polygons is not None
    with contextlib.ExitStack() as stack:
        if not is_project:
            stack.enter_context(sources[0].cache_records())
        if (
            is_automatic
            and not has_label_source
            and not request.class_filter
            and _needs_built_in_model(tiles, output_options)
        ):
            job = create_job(_select_built_in_model(sources[0], save))
            if is_project and output_path is not None:
                return predict_into_directory(job, clouds, output_path)
            return summarize_classes(
                job.predict_cloud(sources[0], output_path), job.predictor.manifest, None, output_path, save
            )
        if is_automatic:
            first_dataset = dataclasses.replace(request.dataset, train=sources[:1])
            initialization = choose_initialization(dataclasses.replace(request, dataset=first_dataset), save)

        ground_sources = _find_sources_with_ground(sources, output_options, initialization)
        with use_existing_ground(ground_sources):
            plan, annotations = plan_weak_training(
                request,
                save or stack.enter_context(create_temporary_directory("run-")),
                initialization,
                clicks=clicks,
                keep_classes=[*output_options.keep_classes, *tiles.reserved_codes],
                relabeled_codes=[] if has_label_source else _infer_relabeled_codes(request),
                polygons=polygons,
                polygon_field=polygon_field,
                trusted_codes=output_options.keep_classes,
                may_leave_unclassified=True,
            )
        if save is None and not has_label_source and len(sources) == len(clouds):
            _validate_unlabeled_points(plan, annotations)
        labeled_clouds = [pair for pair in zip(sources, annotations, strict=True) if pair[0] in ground_sources]
        plan = dataclasses.replace(plan, manifest=add_bands_from_labels(plan.manifest, labeled_clouds))
        if output_path is not None and not is_project:
            validate_output(sources[0], output_path, overwrite=overwrite, class_codes=plan.manifest.classes)
        constraints = resolve_constraints(sources[0], plan.manifest, output_options, annotations[0])
        trainer = train_weak_model(plan, annotations, initialization, output_scenes=plan.scenes)
        if save is not None:
            write_segmentation_report(trainer, trainer.record_final_scores())
        if is_project and output_path is not None:
            if not is_chief():
                return []
            labels_by_index = dict(zip(tiles.sources, annotations, strict=True))
            return predict_into_directory(create_job(plan.directory), clouds, output_path, None, labels_by_index)

        result = classify_cloud(
            trainer.predictor,
            sources[0],
            plan.scenes,
            output_options,
            output_path=output_path if is_chief() else None,
            annotations=annotations[0],
            constraints=constraints,
        )
        return summarize_classes(result, plan.manifest, trainer.oob_scores, output_path, save)


def _needs_built_in_model(tiles: TrainingTiles, options: OutputOptions) -> bool:
    """Return whether the files' own labels are too few to train on. A single class, such as ground, trains nothing."""
    source = next(iter(tiles.sources.values()))
    codes = tiles.label_codes
    if codes is None:
        codes = set(list_class_codes([read_annotations(source, None)], [source]))
    if len(codes) < 2:
        return True
    # A kept class gains no points, so a run would give all the others one class.
    return len(codes.difference(options.keep_classes)) < 2 and explain_non_airborne(get_statistics(source)) is None


def _select_built_in_model(source: CloudSource, save: str | os.PathLike | None) -> RunDirectory:
    """Return the airborne model if it suits `source`, and copy it to the run directory `save` unless that is None."""
    difference = explain_non_airborne(get_statistics(source))
    if difference is not None:
        units_hint = "" if source.has_units else " If it is not in meters, name its units with --units."
        raise InputError(
            f"{source.name}: has no labels to learn from, and does not look like an airborne scan ({difference}). "
            f"Give --clicks, or make them with `randla-ssl label`.{units_hint}"
        )
    logger.info("%s has no labels to learn from, so the built-in model %s classifies it.", source.name, AIRBORNE_MODEL)
    model = get_built_in_model(AIRBORNE_MODEL)
    if save is not None:
        manifest = add_built_in_bands(model, model.read_manifest())
        run = RunDirectory(save)
        if not run.is_empty and not (run.has_manifest and run.read_manifest().identity == manifest.identity):
            raise InputError(f"{run}: holds another run or other files; choose a new or empty directory")
        with run.lock():
            run.write_manifest(manifest.model_copy(update={"base_model": AIRBORNE_MODEL}))
            run.write_config(manifest.config)
            run.write_weights(model.read_weights())
    return model


def _find_sources_with_ground(
    sources: Sequence[CloudSource], options: OutputOptions, initialization: Initialization
) -> list[CloudSource]:
    """Return the training clouds whose height features are measured from their class 2."""
    if GROUND_CODE not in options.keep_classes:
        return []
    has_asprs_classes = get_base_model_name(initialization) == AIRBORNE_MODEL
    return [
        source
        for source in sources
        if is_ground_trusted(read_existing_classes(source, []), options, has_asprs_classes=has_asprs_classes)
    ]


def _infer_relabeled_codes(request: TrainingRequest) -> list[int]:
    """Return the codes that mean "no class" in files whose format defines none, if the user named the classes."""
    if not request.class_filter:
        return []
    sources = [source for source in request.dataset.train if not source.unlabeled_codes]
    return sorted({code for source in sources for code in infer_unlabeled_codes(source, request.class_filter)})


def _validate_unlabeled_points(plan: TrainingPlan, annotations: Sequence[Annotations]) -> None:
    if sum(map(len, annotations)) >= sum(len(scene.point_indices) for scene in plan.scenes):
        raise InputError(
            f"{describe_sources(plan.sources)}: every point already has one of the classes {plan.manifest.classes}. "
            "If one of them means unlabeled, list the others with --classes; or give --clicks"
        )
