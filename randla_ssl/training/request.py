"""The first step of a training command: validate the user's options, and open the data."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from randla_ssl.config.loading import PRESET_DIRECTORY, Assignments, merge_sources, read_sources
from randla_ssl.config.schema import Config, Recipe, validate_recipe
from randla_ssl.datasets.dataset import Clouds, Dataset, open_dataset
from randla_ssl.errors import InputError
from randla_ssl.formats import ReadOptions
from randla_ssl.labels.reading import MAX_CLASSES
from randla_ssl.ops import device
from randla_ssl.training.distribution import get_strategy
from randla_ssl.training.extensions import NO_EXTENSIONS, Extensions


class TrainingOptions(TypedDict, total=False):
    """The keywords of every training function. Each but `start_time` is the flag of the same name.

    Attributes:
        val: Held-out clouds, which are scored for display.
        split: The split of a benchmark to hold out.
        classes: The class codes to learn. Other codes count as unlabeled.
        config: The name of a preset, or a YAML file.
        set: Strings such as "train.epochs=5", or values under dotted keys.
        recipe: `default` or `paper`.
        seed: The `seed` setting.
        minutes: The time budget of the whole command.
        label_field: Name of the field that holds the class codes.
        units: Length unit of a file that declares none.
        columns: Names of the columns of a table that has no header.
        device: `auto`, `cpu` or `gpu`.
        start_time: The `time.monotonic()` from which `minutes` counts. By default, the time of the call.
    """

    val: Clouds | None
    split: str | None
    classes: Sequence[int] | None
    config: str | os.PathLike | None
    set: Assignments
    recipe: Recipe
    seed: int | None
    minutes: float | None
    label_field: str | None
    units: str | None
    columns: Sequence[str] | None
    device: device.Choice
    start_time: float


@dataclass(frozen=True)
class TrainingRequest:
    """What the user asked for, before anything is chosen from the data.

    Attributes:
        command: Name of the command, which the run records.
        presets: Names of the recipe's presets.
        user_settings: The validated settings from `--config`, `--set` and flags, under dotted keys.
        config: The defaults, the presets and `user_settings`, merged.
        dataset: The training and validation clouds.
        class_filter: The class codes to learn, ascending, or None to learn those that have labels.
        split: The split of a benchmark to hold out, if the user named one.
        start_time: The `time.monotonic()` from which the time budget counts.
        extensions: The user's own functions and callbacks.
    """

    command: str
    presets: Sequence[str]
    user_settings: Mapping[str, Any]
    config: Config
    dataset: Dataset
    class_filter: list[int] | None
    split: str | None
    start_time: float
    extensions: Extensions = NO_EXTENSIONS


def get_read_options(options: TrainingOptions) -> ReadOptions:
    """Select the keywords that say how to read files.

    Args:
        options: The keywords of a training function.

    Returns:
        The options for opening the command's clouds.
    """
    return ReadOptions(options.get("label_field"), options.get("units"), options.get("columns"))


def create_request(
    command: str,
    data: Clouds | Dataset | None,
    options: TrainingOptions,
    preset_variant: str | None = None,
    extensions: Extensions = NO_EXTENSIONS,
) -> TrainingRequest:
    """Merge the settings, select the device and open the clouds.

    Args:
        command: Name of the command.
        data: The training clouds. None stands for generated rooms.
        options: The command's keywords.
        preset_variant: A method's suffix, such as `semi`. Each preset is followed by its variant, if it has one.
        extensions: The user's own functions and callbacks.

    Returns:
        The request.

    Raises:
        TypeError: `options` has an unknown keyword.
    """
    unknown_keywords = sorted(options.keys() - TrainingOptions.__optional_keys__)
    if unknown_keywords:
        raise TypeError(f"unexpected keyword {unknown_keywords[0]!r}")
    start_time = options.get("start_time", time.monotonic())
    presets = _list_recipe_presets(options.get("recipe", "default"), preset_variant)
    config_name = options.get("config")
    user_files = _add_variant(os.fspath(config_name), preset_variant) if config_name else []
    flags = {"seed": options.get("seed"), "minutes": options.get("minutes")}
    user_sources = read_sources(user_files, options.get("set", ()), **flags)
    config = merge_sources([*read_sources(presets), *user_sources])
    user_keys = {key for source in user_sources for key in source.settings}

    device.select_device(options.get("device", "auto"))
    device.set_precision(config.network.precision)
    get_strategy()  # The workers must connect before any tensor exists.
    dataset = open_dataset(data, options.get("val"), get_read_options(options), options.get("split"))
    return TrainingRequest(
        command=command,
        presets=presets,
        user_settings={key: value for key, value in config.flatten().items() if key in user_keys},
        config=config,
        dataset=dataset,
        class_filter=_parse_class_filter(options.get("classes") or list(dataset.class_names)),
        split=options.get("split"),
        start_time=start_time,
        extensions=extensions,
    )


def _list_recipe_presets(recipe: str, variant: str | None) -> list[str]:
    validate_recipe(recipe)
    if recipe == "default":
        return [variant] if variant else []
    return _add_variant(recipe, variant)


def _add_variant(name: str, variant: str | None) -> list[str]:
    has_variant = variant and (PRESET_DIRECTORY / f"{name}-{variant}.yaml".lower()).is_file()
    return [name, f"{name}-{variant}"] if has_variant else [name]


def _parse_class_filter(codes: Sequence[int]) -> list[int] | None:
    class_filter = sorted({int(code) for code in codes})
    if class_filter and class_filter[0] < 0:
        raise InputError(f"--classes: codes cannot be negative, and one is {class_filter[0]}")
    if len(class_filter) > MAX_CLASSES:
        raise InputError(f"--classes: there can be at most {MAX_CLASSES} codes, and there are {len(class_filter)}")
    return class_filter or None
