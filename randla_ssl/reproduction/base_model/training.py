"""Generate a built-in model's training data, and train it from random weights."""

import logging
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.filesystem import write_atomically
from randla_ssl.methods.weak.planning import plan_weak_training
from randla_ssl.methods.weak.training import train_weak_model
from randla_ssl.preprocessing.cache import use_cache
from randla_ssl.reproduction.base_model.recipes import FIRST_SEED, ModelRecipe
from randla_ssl.reproduction.base_model.scans import make_scan_copy, read_training_scan
from randla_ssl.runs.directory import RunDirectory
from randla_ssl.training.initialization import Initialization, PreviousRun, RandomWeights
from randla_ssl.training.request import TrainingOptions, create_request

logger = logging.getLogger(__name__)

EPOCH_COUNT = 20
MAX_GENERATOR_PROCESSES = 8


def train_base_model(recipe: ModelRecipe, output_directory: Path, data_directory: Path) -> RunDirectory:
    """Generate the training data, and train a model. Repeating an interrupted call resumes it.

    Scenes are generated in other processes, so a calling script needs an `if __name__ == "__main__"` guard.

    Args:
        recipe: The model. Each stage's `step_count` is rounded down to a multiple of `EPOCH_COUNT`.
        output_directory: Receives a directory for each stage, with the training files in `scenes/` and the run in
            `run/`. Existing files are reused, so a changed simulator needs a new directory.
        data_directory: The directory of the real training scans.

    Returns:
        The finished run of the last stage.

    Raises:
        InputError: A count is too small, or a training scan is missing.
    """
    for stage in recipe.stages:
        if stage.scene_count < 1 or stage.step_count < EPOCH_COUNT:
            raise InputError(
                f"expected at least 1 scene and {EPOCH_COUNT} steps, not {stage.scene_count} and {stage.step_count}"
            )
    for scan in recipe.scans:
        if not (data_directory / scan.relative_path).is_file():
            raise InputError(f"{data_directory / scan.relative_path}: the training scan does not exist")
    initialization: Initialization = RandomWeights()
    for index in range(len(recipe.stages)):
        run = train_stage(recipe, index, initialization, output_directory / f"stage-{index + 1}", data_directory)
        initialization = PreviousRun(run, run.read_manifest())
    return run


@use_cache()
def train_stage(
    recipe: ModelRecipe, stage_index: int, initialization: Initialization, output_directory: Path, data_directory: Path
) -> RunDirectory:
    """Generate the data of `recipe.stages[stage_index]`, train on it, and return the finished run."""
    scene_directory = output_directory / "scenes"
    paths = write_simulated_scenes(recipe, stage_index, scene_directory)
    paths += write_scan_copies(recipe, stage_index, scene_directory, data_directory)
    stage = recipe.stages[stage_index]
    schedule = {
        "train.epochs": EPOCH_COUNT,
        "train.steps": stage.step_count // EPOCH_COUNT,
        "train.learning_rate": stage.learning_rate,
    }
    options: TrainingOptions = {"classes": list(recipe.class_names), "set": {**recipe.settings, **schedule}}
    request = create_request("train-weak", paths, options)
    plan, annotations = plan_weak_training(request, output_directory / "run", initialization)
    train_weak_model(plan, annotations, initialization)
    return plan.directory


def write_simulated_scenes(recipe: ModelRecipe, stage_index: int, directory: Path) -> list[Path]:
    """Generate those of a stage's scenes that `directory` lacks, and return the paths of all."""
    stage = recipe.stages[stage_index]
    first_seed = FIRST_SEED + sum(earlier_stage.scene_count for earlier_stage in recipe.stages[:stage_index])
    paths = {seed: directory / f"simulated-{seed}.npy" for seed in range(first_seed, first_seed + stage.scene_count)}
    missing_paths = {seed: path for seed, path in paths.items() if not path.exists()}
    logger.info("Generating %d of %d %s.", len(missing_paths), len(paths), recipe.scene_description)
    with ProcessPoolExecutor(min(os.process_cpu_count() or 1, MAX_GENERATOR_PROCESSES)) as executor:
        scenes = executor.map(stage.generate_scene, missing_paths)
        for path, points in zip(missing_paths.values(), scenes, strict=True):
            _write_points(path, points)
    return list(paths.values())


def write_scan_copies(recipe: ModelRecipe, stage_index: int, directory: Path, data_directory: Path) -> list[Path]:
    """Write a stage's copies of the real scans that `directory` lacks, and return the paths of all."""
    all_paths = []
    for scan_index, scan in enumerate(recipe.scans):
        paths = [directory / f"{Path(scan.relative_path).stem}-{index}.npy" for index in range(len(scan.copies))]
        all_paths += paths
        if all(path.exists() for path in paths):
            continue
        points = read_training_scan(data_directory / scan.relative_path, scan.trusted_codes)
        for copy_index, (path, copy) in enumerate(zip(paths, scan.copies, strict=True)):
            rng = np.random.default_rng([scan_index, stage_index * len(paths) + copy_index])
            _write_points(path, make_scan_copy(points, copy, rng))
    return all_paths


def _write_points(path: Path, points: np.ndarray) -> None:
    with write_atomically(path) as temporary_path:
        np.save(temporary_path, points)
