"""Tell whether a command is a repetition of the one that created a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from randla_ssl.config import format_1
from randla_ssl.config.schema import nest_sections
from randla_ssl.errors import InputError
from randla_ssl.filesystem import compute_fingerprint
from randla_ssl.runs.directory import DEFAULT_PARENT, RunDirectory
from randla_ssl.runs.manifest import Manifest


@dataclass(frozen=True)
class RunIdentity:
    """What the user asked for. It holds no default, so a new or changed default leaves stored runs resumable.

    Attributes:
        command: Name of the command.
        presets: Names of the recipe's presets.
        user_settings: The settings from `--config`, `--set` and flags, under dotted keys.
        source_digests: The content hash of each training file.
        class_codes: The classes to learn.
        arguments: The command's own arguments, as JSON values.
        derived_settings: The settings that follow from `arguments`. Only format 1's hash depends on them.
    """

    command: str
    presets: Sequence[str]
    user_settings: Mapping[str, Any]
    source_digests: Sequence[str]
    class_codes: Sequence[int]
    arguments: Mapping[str, Any]
    derived_settings: Mapping[str, Any]

    def compute_hash(self) -> str:
        """Hash the request.

        Returns:
            The `identity` of a new run's manifest.
        """
        return self._hash_with_settings([self.presets, self.user_settings])

    def find_default_directory(self, name: str) -> RunDirectory:
        """Choose the run's directory where the user named none.

        Args:
            name: The start of the directory's name.

        Returns:
            The directory in which this request already has a run, or else a new one.
        """
        paths = [Path(DEFAULT_PARENT, f"{name}-{digest[:8]}") for digest in self._compute_accepted_hashes()]
        return RunDirectory(next((path for path in paths if path.exists()), paths[0]))

    def find_manifest(self, directory: RunDirectory) -> Manifest | None:
        """Look for the run that this request created earlier.

        Args:
            directory: The directory to train in.

        Returns:
            The run's manifest, or None if `directory` is missing or empty.

        Raises:
            InputError: `directory` holds another run, or other files.
        """
        if not directory.has_manifest:
            if not directory.is_empty:
                raise InputError(f"{directory}: exists and is not a run; choose a new or empty directory")
            return None
        manifest = directory.read_manifest()
        if manifest.identity not in self._compute_accepted_hashes():
            raise InputError(f"{directory}: holds a run with other data or settings; choose another directory")
        return manifest

    def _hash_with_settings(self, settings: object) -> str:
        return compute_fingerprint([self.command, settings, self.source_digests, self.class_codes, self.arguments])

    def _compute_accepted_hashes(self) -> list[str]:
        """Return the current hash, and format 1's, which covers every setting with that format's defaults."""
        frozen_presets = format_1.read_presets()
        settings = dict(frozen_presets["defaults"])
        for preset in self.presets:
            settings |= frozen_presets.get(preset, {})
        format_1_keys = {new_key: old_key for old_key, new_key in format_1.RENAMED_KEYS.items()}
        for key, value in {**self.user_settings, **self.derived_settings}.items():
            if key not in format_1.IMPLIED_SETTINGS or value != format_1.IMPLIED_SETTINGS[key]:
                settings[format_1_keys.get(key, key)] = value
        return [self.compute_hash(), self._hash_with_settings(nest_sections(settings))]
