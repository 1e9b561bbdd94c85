"""The result of a training command."""

from dataclasses import dataclass
from pathlib import Path

from randla_ssl.inference.metrics import Scores


@dataclass(frozen=True)
class RunResult:
    """A finished run. It can be used wherever a run's path is expected.

    Attributes:
        path: The run's directory.
        scores: The scores of the final weights on the validation data, or None without any.
    """

    path: Path
    scores: Scores | None = None

    def __fspath__(self) -> str:
        return str(self.path)
