"""Choose the base model and the initial classes, once the files are indexed."""

import shutil
from collections.abc import Mapping

import numpy as np

from randla_ssl.app.editing.class_list import MAX_CLASS_COUNT, create_definition, create_definitions, get_default_name
from randla_ssl.app.editing.edit_log import EditLog
from randla_ssl.app.editing.edits import SetClass, Setup, UseFileClasses
from randla_ssl.app.editing.state import replay_edits
from randla_ssl.app.index.blocks import NO_CLASS
from randla_ssl.app.index.point_index import PointIndex
from randla_ssl.app.labeling_directory import LabelingDirectory
from randla_ssl.app.learning.learner import Learner, has_filtered_ground
from randla_ssl.app.learning.migration import import_work
from randla_ssl.app.learning.model_outputs import BaseModel
from randla_ssl.app.options import SessionOptions
from randla_ssl.errors import InputError
from randla_ssl.filesystem import compute_fingerprint, write_atomically
from randla_ssl.formats import CloudSource, describe_sources, open_cloud
from randla_ssl.formats.class_names import GROUND_CODE
from randla_ssl.formats.text.reader import merge_class_names
from randla_ssl.inference.existing_classes import LAS_UNLABELED_CODES, PLACEHOLDER_CODES
from randla_ssl.inference.job import PredictionJob
from randla_ssl.preprocessing.scan_type import explain_non_airborne
from randla_ssl.preprocessing.statistics import get_statistics
from randla_ssl.preprocessing.tiling import validate_channels
from randla_ssl.runs.directory import RunDirectory
from randla_ssl.runs.registry import AIRBORNE_MODEL, CLOSE_RANGE_MODEL, get_built_in_model, is_built_in
from randla_ssl.training.request import create_request


def create_learner(index: PointIndex, log: EditLog, directory: LabelingDirectory, options: SessionOptions) -> Learner:
    """Load the base model. A new log gets its setup, and an older one the edits that changed files or flags imply.

    Args:
        index: The complete index, with at least one block.
        log: The edit log.
        directory: The labeling directory.
        options: The session's options.

    Returns:
        The learner, which has processed no block yet.

    Raises:
        InputError: The files do not suit the model, or the directory's earlier work cannot be imported.
    """
    sources = [file.source for file in index.files]
    config = create_request("classify", sources, options.training_options).config
    sample = _open_largest_block(index)
    is_airborne = explain_non_airborne(get_statistics(sample)) is None
    file_classes = list_file_classes(index)
    if log.setup is None:
        _initialize_log(index, log, directory, options, file_classes, is_airborne=is_airborne)
    else:
        _update_log(log, options, file_classes)
    log.write_property("inputs", {"file_codes": sorted(file_classes), "flags": options.class_flags})

    assert log.setup is not None
    run = directory.base_run if log.setup.model is None else get_built_in_model(log.setup.model)
    job = PredictionJob(run, device_choice=options.training_options.get("device", "auto")).adapt_grid(sample)
    for source in sources:
        validate_channels(source, job.scene_settings.required_channels)
    uses_ground = GROUND_CODE in options.keep_classes
    ground_file_ids = {file.id for file in index.files if uses_ground and has_filtered_ground(file)}
    index_digest = compute_fingerprint([source.compute_digest() for source in sources])
    model = BaseModel(job, index, ground_file_ids, index_digest, has_region_graph=not is_airborne)
    return Learner(model, index, config, is_airborne=is_airborne, shows_model_classes=log.setup.shows_model_classes)


def list_file_classes(index: PointIndex) -> dict[int, str]:
    """Return the name of each class in the files by code, ascending, without the codes that mean "no class"."""
    stored_names = merge_class_names(file.source for file in index.files)
    names = {}
    for file in index.files:
        unlabeled_codes = {NO_CLASS, *(LAS_UNLABELED_CODES if file.has_las_codes else [0])}
        if not file.has_las_codes and len(file.code_counts) == 1:
            unlabeled_codes.update(PLACEHOLDER_CODES)
        for code in file.code_counts.keys() - unlabeled_codes:
            names[code] = stored_names.get(code) or get_default_name(code, is_asprs=file.has_las_codes)
    if len(names) > MAX_CLASS_COUNT:
        raise InputError(
            f"{describe_sources([file.source for file in index.files])}: has {len(names):,} classes, and the limit "
            f"is {MAX_CLASS_COUNT}; name another field with --label-field"
        )
    return dict(sorted(names.items()))


def _open_largest_block(index: PointIndex) -> CloudSource:
    """Return the coordinates of the largest block, which stand for the project when its scale is measured."""
    block = max(index.blocks, key=len)
    xyz = block.read_points()["xyz"][block.read_identities()["is_usable"]]
    if not len(xyz):
        raise InputError(f"{block.file.source.name}: holds no usable point")
    return open_cloud(xyz - np.median(xyz[::100], axis=0))


def _initialize_log(
    index: PointIndex,
    log: EditLog,
    directory: LabelingDirectory,
    options: SessionOptions,
    file_classes: Mapping[int, str],
    *,
    is_airborne: bool,
) -> None:
    stored_run = directory.recover_run()
    run = stored_run or options.run or (get_built_in_model(AIRBORNE_MODEL) if is_airborne else None)
    own_run = None if run is None or is_built_in(run) else run
    work = import_work(directory, index, own_run, set(file_classes))
    # The class list of a stored run leaves out the classes that the user has removed since.
    model_classes = {} if run is None or (stored_run and directory.classes_path.exists()) else _list_run_classes(run)
    class_names = dict(sorted((dict(file_classes) | model_classes).items()))
    class_names = work.class_names | {code: name for code, name in class_names.items() if code not in work.class_names}
    kept_codes = options.select_kept_codes(set(file_classes))
    if directory.classes_path.exists() and options.reclassify is None:
        # In the directories of earlier releases, the prediction replaced the listed classes other than the ground.
        kept_codes -= work.class_names.keys() - options.keep_classes - {GROUND_CODE}

    if own_run is not None:
        for file in index.files:
            validate_channels(file.source, own_run.read_classifier_manifest().config.data.required_channels)
        if own_run.path.resolve() != directory.base_run.path.resolve():
            directory.base_run.write_manifest(own_run.read_classifier_manifest())
            directory.base_run.write_weights(own_run.read_weights())
    if work.strokes:
        with write_atomically(directory.imported_clicks_path) as temporary_path:
            shutil.copyfile(directory.clicks_path, temporary_path)
    setup = Setup(
        model=CLOSE_RANGE_MODEL if run is None else None if own_run else run.path.name,
        shows_model_classes=run is not None,
        classes=create_definitions(class_names),
        kept_codes=kept_codes,
    )
    log.initialize(setup, work.strokes)


def _list_run_classes(run: RunDirectory) -> dict[int, str]:
    manifest = run.read_classifier_manifest()
    is_airborne_model = run.path == get_built_in_model(AIRBORNE_MODEL).path
    names = {} if is_airborne_model else manifest.class_names
    return {code: names.get(code) or get_default_name(code, is_asprs=True) for code in manifest.classes}


def _update_log(log: EditLog, options: SessionOptions, file_classes: Mapping[int, str]) -> None:
    """List and keep the classes of files that were added, and apply the class flags if they differ from last time."""
    state = replay_edits(log.setup, log.applied)
    inputs = log.read_property("inputs") or {"file_codes": list(file_classes), "flags": options.class_flags}
    new_codes = file_classes.keys() - set(inputs["file_codes"])
    flagged_codes = options.select_kept_codes(set(file_classes))
    kept_codes = state.kept_codes | (flagged_codes & new_codes - state.classes.keys())
    if inputs["flags"] != options.class_flags:
        kept_codes = flagged_codes
    definitions = list(state.classes.values())
    for code in sorted((kept_codes | new_codes) - state.classes.keys()):
        definitions.append(create_definition(definitions, code, file_classes[code]))
        log.append_edit(SetClass(definition=definitions[-1]))
    if kept_codes != state.kept_codes:
        log.append_edit(UseFileClasses(kept_codes=kept_codes, is_learning=state.is_learning_from_files))
