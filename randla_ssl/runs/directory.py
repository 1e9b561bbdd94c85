"""A run's directory. docs/runs.md describes its files."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from randla_ssl.config.schema import Config
from randla_ssl.errors import InputError
from randla_ssl.filesystem import lock_directory, write_atomically, write_json
from randla_ssl.labels.annotations import Annotations
from randla_ssl.runs.archives import read_archive, write_archive
from randla_ssl.runs.manifest import FORMAT_VERSION, Manifest
from randla_ssl.runs.migrations import migrate_annotations, migrate_checkpoint, migrate_manifest

type History = list[dict[str, float]]

DEFAULT_PARENT = Path("runs")


class RunDirectory(os.PathLike):
    """Reads and writes the files of one run. Every write is atomic. It can be used wherever a path is expected.

    Args:
        path: The directory, which need not exist.

    Attributes:
        path: The directory.
        log_directory: The directory of the TensorBoard logs.
        report_path: The HTML report.
        colorization_path: A pretraining run's image of true and predicted color.
        clicks_path: The copy of the clicks file that the labeling page keeps with its run.
    """

    def __init__(self, path: str | os.PathLike):
        self.path = Path(path)
        self.log_directory = self.path / "logs"
        self.report_path = self.path / "report.html"
        self.colorization_path = self.path / "colorization.png"
        self.clicks_path = self.path / "clicks.csv"
        self._manifest_path = self.path / "run.json"
        self._config_path = self.path / "config.yaml"
        self._weights_path = self.path / "weights.npz"
        self._checkpoint_path = self.path / "checkpoint.npz"
        self._history_path = self.path / "history.json"
        self._annotations_path = self.path / "labels.npz"
        self._digests_path = self.path / "sources.json"
        self._scores_path = self.path / "scores.json"

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    @property
    def pretraining(self) -> RunDirectory:
        """The nested run that pretrains this run's encoder."""
        return RunDirectory(self.path / "pretrain")

    @property
    def is_empty(self) -> bool:
        """Whether the directory is missing, or holds only hidden files such as the lock."""
        if not self.path.exists():
            return True
        return self.path.is_dir() and all(path.name.startswith(".") for path in self.path.iterdir())

    @property
    def has_manifest(self) -> bool:
        """Whether a run has been started here."""
        return self._manifest_path.is_file()

    @property
    def has_checkpoint(self) -> bool:
        """Whether training has completed an epoch, and has not finished."""
        return self._checkpoint_path.exists()

    @property
    def is_finished(self) -> bool:
        """Whether the final weights are stored."""
        return self._weights_path.exists()

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Create the directory, and exclude other commands from it.

        Yields:
            Nothing. The lock is held for the duration of the `with` block.
        """
        with lock_directory(self.path, "another command is using this run", "--out or --save"):
            yield

    def validate_finished(self) -> None:
        """Check that the run has its final weights.

        Raises:
            InputError: Training has not finished.
        """
        if not self.is_finished:
            raise InputError(f"{self}: its training has not finished; repeat the command to resume it")

    def compute_model_digest(self) -> str:
        """Hash the manifest and the final weights.

        Returns:
            A hexadecimal digest that changes whenever the run's predictions may.
        """
        self.validate_finished()
        return hashlib.sha256(self._manifest_path.read_bytes() + self._weights_path.read_bytes()).hexdigest()

    def read_manifest(self) -> Manifest:
        """Read the manifest of a run in any released format.

        Returns:
            The manifest in the current format.

        Raises:
            InputError: The directory is not a run, or its manifest is damaged or from a later release.
        """
        path = self._manifest_path
        if not self.has_manifest:
            raise InputError(f"{self}: not a run (there is no {path})")
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] > FORMAT_VERSION:
                raise InputError(f"its format {stored['format']} needs a newer randla-ssl")
            return Manifest.model_validate(migrate_manifest(stored))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{path}: cannot be read: {' '.join(str(error).split())[:300]}") from None

    def read_classifier_manifest(self) -> Manifest:
        """Read the manifest of a run that is about to classify points.

        Returns:
            The manifest in the current format.

        Raises:
            InputError: The run is a pretraining run, or is unfinished.
        """
        manifest = self.read_manifest()
        if not manifest.classes:
            raise InputError(f"{self}: is a pretraining run, which has no classes; pass it to --pretrained")
        self.validate_finished()
        return manifest

    def write_manifest(self, manifest: Manifest) -> None:
        """Write the manifest.

        Args:
            manifest: The run's manifest.
        """
        with write_atomically(self._manifest_path) as temporary_path:
            temporary_path.write_text(manifest.model_dump_json(indent=1), "utf-8")

    def read_config_sections(self) -> dict[str, Any]:
        """Read the settings that repeat the run, for display.

        Returns:
            Top-level settings, and a dict for each section, as they are stored.
        """
        return yaml.safe_load(self._config_path.read_bytes())

    def write_config(self, config: Config) -> None:
        """Write the settings that repeat the run.

        Args:
            config: The settings.
        """
        text = yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, default_flow_style=None)
        with write_atomically(self._config_path) as temporary_path:
            temporary_path.write_text(text)

    def read_weights(self) -> dict[str, np.ndarray]:
        """Read the final weights.

        Returns:
            The value of each weight, by its Keras path.
        """
        self.validate_finished()
        return read_archive(self._weights_path)

    def write_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Finish the run: write the final weights, and delete the checkpoint.

        Args:
            weights: The value of each weight, by its Keras path.
        """
        write_archive(self._weights_path, weights)
        self._checkpoint_path.unlink(missing_ok=True)

    def read_checkpoint(self, shapes: Mapping[str, tuple[int, ...]]) -> tuple[dict[str, np.ndarray], History]:
        """Read the training state after the last complete epoch.

        Args:
            shapes: The shape of each variable by name, in the order that `migrate_checkpoint` describes.

        Returns:
            The value of each variable by name, and the history up to that epoch.
        """
        arrays = read_archive(self._checkpoint_path)
        history = json.loads(arrays.pop("history").item())
        return migrate_checkpoint(arrays, shapes), history

    def write_checkpoint(self, variables: Mapping[str, np.ndarray], history: History) -> None:
        """Write the training state after an epoch, and the history.

        Args:
            variables: The value of each variable by name.
            history: The step count, elapsed seconds and mean losses of each epoch so far.
        """
        write_archive(self._checkpoint_path, {**variables, "history": np.array(json.dumps(history))})
        write_json(self._history_path, history)

    def read_history(self) -> History:
        """Read the training history.

        Returns:
            The step count, elapsed seconds and mean losses of each epoch. It is empty before the first one ends.
        """
        return json.loads(self._history_path.read_bytes()) if self._history_path.exists() else []

    def read_annotations(self, source_digest: str | None = None) -> Annotations:
        """Read the labels that the run was trained on.

        Args:
            source_digest: The content hash of one file. By default, the labels of all files are concatenated.

        Returns:
            The labels. There are none if the run was not trained on that file.
        """
        digests = json.loads(self._digests_path.read_bytes()) if self._digests_path.exists() else []
        if source_digest is not None and source_digest not in digests:
            return Annotations.create_empty()
        has_clicks = "clicks" in self.read_manifest().arguments
        arrays = migrate_annotations(read_archive(self._annotations_path), has_clicks=has_clicks)
        annotations = Annotations(arrays["row"], arrays["code"], arrays["origin"])
        return annotations if source_digest is None else annotations[arrays["source"] == digests.index(source_digest)]

    def write_annotations(self, annotations: Mapping[int, Annotations], source_digests: Sequence[str]) -> None:
        """Write the labels that the run may see.

        Args:
            annotations: The labels of each labeled file, by its index in `source_digests`.
            source_digests: The content hash of each training file.
        """
        files = list(annotations.values())
        arrays = {
            "source": np.repeat(list(annotations), [len(labels) for labels in files]).astype(np.int32),
            "row": np.concatenate([labels.point_indices for labels in files]),
            "code": np.concatenate([labels.class_codes for labels in files]),
            "origin": np.concatenate([labels.origins for labels in files]),
        }
        write_archive(self._annotations_path, arrays)
        write_json(self._digests_path, source_digests)

    def write_scores(self, scores: Mapping[str, Any]) -> None:
        """Write the scores on the validation data.

        Args:
            scores: The result of `evaluate`.
        """
        write_json(self._scores_path, scores)
