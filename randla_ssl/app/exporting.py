"""Write the classified copies, and remember which files the page wrote."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from randla_ssl.app.editing.edit_log import EditLog
from randla_ssl.app.editing.state import State
from randla_ssl.app.index.blocks import NO_CLASS, IndexedFile, Node
from randla_ssl.formats import ReadOptions, validate_output, write_cloud
from randla_ssl.formats.text.reader import merge_class_names

logger = logging.getLogger(__name__)


class Exporter:
    """The outputs of a session. Construction checks that they can be written.

    An existing output is replaced without `overwrite` only if the page wrote it and it has not changed since.

    Args:
        output_paths: The output of each file.
        log: The edit log, which records the exports.
        read_options: How to read the files.
        overwrite: Whether any existing output may be replaced.
        has_default_paths: Whether the outputs have their default paths in the labeling directory. An output there
            that the log has no record of counts as the page's, unless it is an input: release 0.1.0 recorded no
            exports, and the directory may have been moved.

    Attributes:
        output_paths: The output of each file.
        exported_edit_id: The `State.last_edit_id` of the last export, or None if its outputs are missing or changed.
        summary: What that export wrote.
    """

    def __init__(
        self,
        output_paths: Mapping[IndexedFile, Path],
        log: EditLog,
        read_options: ReadOptions,
        *,
        overwrite: bool,
        has_default_paths: bool,
    ):
        self.output_paths = output_paths
        self._log = log
        self._read_options = read_options
        self._overwrite = overwrite
        # An export adds the user's class names to the sources, so their own names are read first.
        self._file_class_names = merge_class_names(file.source for file in output_paths)
        self._signatures = log.read_property("outputs") or {}
        for file, path in output_paths.items() if has_default_paths else ():
            if path.is_file() and not _is_input(file, path):
                self._signatures.setdefault(str(path.resolve()), _read_signature(path))
        last_export = log.read_property("export") or {}
        is_intact = last_export.get("signatures") == self._read_signatures()
        self.exported_edit_id: int | None = last_export["edit_id"] if is_intact else None
        self.summary: str = last_export["summary"] if is_intact else ""
        self.validate_outputs(())

    @property
    def destination(self) -> Path:
        """The only output, or else the directory of the outputs."""
        first_path, *other_paths = self.output_paths.values()
        return first_path.parent if other_paths else first_path

    def validate_code(self, code: int) -> None:
        """Raise `InputError` if the format of some output cannot store the class `code`."""
        for file, path in self.output_paths.items():
            validate_output(file.source, path, overwrite=True, class_codes=[code])

    def validate_outputs(self, class_codes: Iterable[int]) -> None:
        """Raise `InputError` if some output may not be written, or cannot store `class_codes`."""
        for file, path in self.output_paths.items():
            validate_output(file.source, path, self._overwrite or self._is_own_output(path), class_codes)

    def export_files(
        self,
        state: State,
        nodes: list[Node],
        classify_node: Callable[[Node], np.ndarray],
        report_progress: Callable[[float], None],
    ) -> None:
        """Write every output. A point without a class keeps its code.

        Args:
            state: The state to export.
            nodes: All nodes.
            classify_node: Returns the final results of a node in `state`.
            report_progress: Called with the fraction of the points that are classified.
        """
        # These modules load TensorFlow.
        from randla_ssl.inference.existing_classes import NO_LABEL, ClassChanges, count_changes
        from randla_ssl.preprocessing.cache import create_scratch_array

        self.validate_outputs(state.classes)
        self._record_export(None, "")
        total_count = sum(map(len, nodes))
        finished_count = 0
        lost: Counter[int] = Counter()
        gained: Counter[int] = Counter()
        for file, path in self.output_paths.items():
            codes = create_scratch_array((file.source.count,), np.int32)
            codes[:] = NO_LABEL
            for node in (node for node in nodes if node.block.file is file):
                identities = node.read_identities()
                old_codes, new_codes = (
                    np.where(records["code"] == NO_CLASS, NO_LABEL, records["code"].astype(np.int32))
                    for records in (identities, classify_node(node))
                )
                codes[identities["point_index"]] = new_codes
                changes = count_changes(old_codes, new_codes, [])
                lost.update(changes.lost)
                gained.update(changes.gained)
                finished_count += len(node)
                report_progress(finished_count / total_count)
            # An earlier export may have replaced the file itself, which makes its open source stale.
            source = self._read_options.open(path) if _is_input(file, path) else file.source
            # A label column of names gets the names of the new classes too.
            class_names = {code: definition.name for code, definition in state.classes.items()}
            merge_class_names([source], class_names | self._file_class_names)
            for warning in write_cloud(source, path, codes, overwrite=self._overwrite or self._is_own_output(path)):
                logger.warning("%s: %s", path, warning)
            self._signatures[str(path.resolve())] = _read_signature(path)
            self._log.write_property("outputs", self._signatures)
        point_count = sum(file.source.count for file in self.output_paths)
        self._record_export(state.last_edit_id, str(ClassChanges(point_count, dict(lost), dict(gained))))
        logger.info("Exported %s. %s", self.destination, self.summary)

    def _record_export(self, edit_id: int | None, summary: str) -> None:
        record = {"edit_id": edit_id, "summary": summary, "signatures": self._read_signatures()}
        self._log.write_property("export", record)
        self.exported_edit_id = edit_id
        self.summary = summary

    def _read_signatures(self) -> list[list[int] | None]:
        return [_read_signature(path) if path.is_file() else None for path in self.output_paths.values()]

    def _is_own_output(self, path: Path) -> bool:
        return path.is_file() and self._signatures.get(str(path.resolve())) == _read_signature(path)


def _is_input(file: IndexedFile, path: Path) -> bool:
    return file.source.path is not None and path.resolve() == file.source.path.resolve()


def _read_signature(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]
