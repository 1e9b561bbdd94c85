"""The available scenes of a benchmark data set, and the selection of scenes by `--split`."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from randla_ssl.datasets.source import BenchmarkScene
from randla_ssl.errors import InputError

logger = logging.getLogger(__name__)


@dataclass
class Benchmark:
    """The scenes of a benchmark that are present on disk.

    A subset is one of the data set's own divisions, such as `Area_5` or `reduced-8`. A split is the name of a subset,
    or one of the aliases `train`, `val`, `test` and `all`. Any subset may be empty, as after a partial download.

    Attributes:
        name: Display name. In lower case, it is the name of the benchmark's configuration preset.
        root: Path at which the benchmark was detected.
        subsets: Scenes by subset name. Each scene is in exactly one subset.
        validation_subset: Name of the subset that is held out by default.
        test_subsets: Names of the subsets whose labels only the evaluation server has.
        missing_data_message: Description of the missing files, or an empty string if none is known to be missing.
    """

    name: str
    root: Path
    subsets: dict[str, list[BenchmarkScene]]
    validation_subset: str
    test_subsets: tuple[str, ...] = ()
    missing_data_message: str = ""

    def select_training_scenes(self, split: str | None) -> tuple[list[BenchmarkScene], list[BenchmarkScene]]:
        """Select the training and validation scenes.

        Args:
            split: Split to hold out. None and `train` hold out the validation subset, and `all` holds out nothing.

        Returns:
            The training scenes and the labeled held-out scenes. If `split` is None and no training scene would
            remain, the available scenes are used for training and none is held out.

        Raises:
            InputError: If `split` has no scenes, or if it leaves none for training.
        """
        self._log_contents()
        held_out_split = get_held_out_split(split)
        # A split may be empty unless the user named it explicitly.
        if held_out_split == split:
            held_out_subsets = self._resolve_required_split(held_out_split)
        else:
            held_out_subsets = self._resolve_split(held_out_split)
        excluded_subsets = {*held_out_subsets, *self.test_subsets}
        training_subsets = [name for name in self._resolve_split("all") if name not in excluded_subsets]
        training_scenes = self._get_scenes(training_subsets)
        validation_scenes = [scene for scene in self._get_scenes(held_out_subsets) if scene.has_labels]
        if not training_scenes and split is None:
            training_scenes = self._select_fallback_scenes()
            validation_scenes = []
        if not training_scenes:
            raise InputError(
                f"{self.root}: --split {split} leaves no scene to train on; found {self._format_subset_sizes()}"
            )
        if validation_scenes:
            logger.info("Training on %d scenes; %s is held out.", len(training_scenes), ", ".join(held_out_subsets))
        else:
            logger.info(
                "Training on every scene outside the test splits (%d); there are no validation scenes.",
                len(training_scenes),
            )
        return training_scenes, validation_scenes

    def select_scenes(self, split: str | None, default_split: str) -> list[BenchmarkScene]:
        """Select the scenes of one split.

        Args:
            split: Split that the user named, if any.
            default_split: Split to use if `split` is None. If it has no scenes, the validation subset is used. If that
                has none either, the available scenes are used.

        Returns:
            The selected scenes.

        Raises:
            InputError: If `split` has no scenes, or if both `split` and `default` are empty.
        """
        if not (split or default_split):
            raise InputError(f"{self.root}: the run held out no split; specify the split to evaluate with --split")
        self._log_contents()
        if split:
            subset_names = self._resolve_required_split(split)
        else:
            subset_names = self._resolve_split(default_split) or self._resolve_split("val")
        if not subset_names:
            return self._select_fallback_scenes()
        logger.info("Using %s.", ", ".join(subset_names))
        return self._get_scenes(subset_names)

    def _log_contents(self) -> None:
        """Log the size of each subset, and `missing_data_message`."""
        message = f"{self.name} at {self.root}: found {self._format_subset_sizes()}."
        if self.missing_data_message:
            message += f" {self.missing_data_message}."
        logger.info("%s", message)

    def _resolve_split(self, split: str) -> list[str]:
        """Return the names of the non-empty subsets that `split` refers to."""
        aliases = {
            "all": list(self.subsets),
            "train": [name for name in self.subsets if name not in (self.validation_subset, *self.test_subsets)],
            "val": [self.validation_subset],
            "test": list(self.test_subsets or [self.validation_subset]),
        }
        normalized_split = _normalize_split_name(split)
        subset_names = aliases.get(normalized_split)
        if not subset_names:
            subset_names = [name for name in self.subsets if _normalize_split_name(name) == normalized_split]
        return [name for name in subset_names if self.subsets.get(name)]

    def _resolve_required_split(self, split: str) -> list[str]:
        """Return the names of the non-empty subsets of `split`, or raise `InputError` if there is none."""
        subset_names = self._resolve_split(split)
        if not subset_names:
            raise InputError(f"{self.root}: has no scenes for --split {split}; found {self._format_subset_sizes()}")
        return subset_names

    def _select_fallback_scenes(self) -> list[BenchmarkScene]:
        """Return all labeled scenes, or all scenes if none has labels."""
        all_scenes = self._get_scenes(list(self.subsets))
        scenes = [scene for scene in all_scenes if scene.has_labels] or all_scenes
        description = "labeled scene" if len(scenes) < len(all_scenes) else "scene"
        logger.info("The default split is not available, so every %s is used.", description)
        return scenes

    def _get_scenes(self, subset_names: list[str]) -> list[BenchmarkScene]:
        return [scene for name in subset_names for scene in self.subsets.get(name, ())]

    def _format_subset_sizes(self) -> str:
        return ", ".join(f"{name} ({len(scenes)})" for name, scenes in self.subsets.items() if scenes)


def get_held_out_split(split: str | None) -> str:
    """Determine which split a training run holds out.

    Args:
        split: The run's `--split` value, or None if it had none.

    Returns:
        The name of the held-out split, or an empty string if `split` is `all`.
    """
    if not split:
        return "val"
    return {"train": "val", "all": ""}.get(_normalize_split_name(split), split)


def _normalize_split_name(split: str) -> str:
    """Return `split` in lower case without punctuation or an `area` prefix, so that `Area_5` equals `5`."""
    return re.sub(r"^area|[\W_]", "", split.lower())
