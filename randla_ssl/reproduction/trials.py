"""One run that a table needs, and the record that lets other tables reuse it."""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from randla_ssl.config.schema import Config
from randla_ssl.datasets.dataset import Dataset
from randla_ssl.filesystem import compute_fingerprint, write_json
from randla_ssl.reproduction.tables import Overrides
from randla_ssl.runs.directory import DEFAULT_PARENT, RunDirectory
from randla_ssl.training.request import TrainingRequest
from randla_ssl.training.results import RunResult

# The training functions by command name.
type Commands = Mapping[str, Callable[..., RunResult]]

TABLE_DIRECTORY = DEFAULT_PARENT / "tables"


@dataclasses.dataclass(frozen=True)
class Trial:
    """A training command with everything that determines its result.

    Its run is stored where the same command, typed by the user, would store it.

    Attributes:
        command: Name of the training command.
        dataset: The training and validation clouds.
        config: The settings before any is chosen from the data.
        user_settings: Those of them that the recipe does not give, under dotted keys.
        arguments: The command's other keywords that determine the result.
        device: The value of `--device`.
        encoder: The pretraining trial that it starts from, if any.
    """

    command: str
    dataset: Dataset
    config: Config
    user_settings: Mapping[str, Any]
    arguments: Mapping[str, Any]
    device: str = "auto"
    encoder: Trial | None = None

    @classmethod
    def from_request(cls, request: TrainingRequest, recipe: str, device: str) -> Self:
        """Create the trial that a table's rows and columns modify.

        Args:
            request: What the user asked for. Its `minutes` is for the whole table, so the trial has none.
            recipe: The request's recipe.
            device: The value of `--device`.

        Returns:
            The trial.
        """
        return cls(
            command=request.command,
            dataset=request.dataset,
            config=request.config.replace_settings({"minutes": None}),
            user_settings={key: value for key, value in request.user_settings.items() if key != "minutes"},
            arguments={"recipe": recipe, "classes": request.class_filter},
            device=device,
        )

    @functools.cached_property
    def key(self) -> str:
        """A hash that is equal for trials with the same result."""
        digests = [[source.compute_digest() for source in split] for split in (self.dataset.train, self.dataset.val)]
        encoder_key = self.encoder and self.encoder.key
        return compute_fingerprint([self.command, digests, self.user_settings, self.arguments, encoder_key])

    def apply_overrides(self, overrides: Overrides, **fields: Any) -> Self:
        """Derive another trial.

        Args:
            overrides: New settings under dotted keys, and new arguments under other keys.
            **fields: New values of other attributes.

        Returns:
            The modified copy.
        """
        settings = {key: value for key, value in overrides.items() if "." in key}
        arguments = {key: value for key, value in overrides.items() if key not in settings}
        config = self.config.replace_settings(settings)
        previous_values = self.config.flatten()
        # An override that changes nothing is dropped, so that tables share the run.
        changes = {key: value for key, value in config.flatten().items() if value != previous_values[key]}
        return dataclasses.replace(
            self,
            config=config,
            user_settings={**self.user_settings, **changes},
            arguments={**self.arguments, **arguments},
            **fields,
        )

    def find_result(self) -> RunResult | None:
        """Look up the finished run, without reading its data or scoring it again.

        Returns:
            The result, or None if the run is unfinished or has been deleted.
        """
        if not self._record_path.exists():
            return None
        record = json.loads(self._record_path.read_bytes())
        return RunResult(Path(record["run"]), record["scores"]) if RunDirectory(record["run"]).is_finished else None

    def complete_run(self, commands: Commands) -> RunResult:
        """Train or resume the run unless it is finished, and record it.

        Args:
            commands: The training functions.

        Returns:
            The result.
        """
        result = self.find_result()
        if result is None:
            result = self.run_command(commands)
            write_json(self._record_path, {"run": str(result.path), "scores": result.scores})
        return result

    def run_command(self, commands: Commands, output_path: Path | None = None) -> RunResult:
        """Call the training function, after completing the encoder's run.

        Args:
            commands: The training functions.
            output_path: The run's directory, or None for the default.

        Returns:
            The result.
        """
        arguments = {**self.arguments, "set": self.user_settings, "device": self.device}
        if self.command != "pretrain":
            arguments["pretrained"] = self.encoder.complete_run(commands).path if self.encoder else "none"
        return commands[self.command](self.dataset, output_path, **arguments)

    @property
    def _record_path(self) -> Path:
        return TABLE_DIRECTORY / "records" / f"{self.key}.json"
