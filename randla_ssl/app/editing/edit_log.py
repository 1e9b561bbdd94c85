"""The database of a labeling directory. Each change is one SQLite transaction, which is on disk when it returns."""

import contextlib
import json
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pydantic

from randla_ssl.app.editing.edits import Edit, Setup
from randla_ssl.errors import InputError

# Increment it when a stored edit changes its meaning or its fields, and migrate the older logs.
FORMAT_VERSION = 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE edits (id INTEGER PRIMARY KEY AUTOINCREMENT, is_undone INTEGER NOT NULL DEFAULT 0, body TEXT NOT NULL);
CREATE TABLE files (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, point_count INTEGER NOT NULL, digest TEXT);
CREATE TABLE properties (name TEXT PRIMARY KEY, value TEXT NOT NULL);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_EDIT_ADAPTER: pydantic.TypeAdapter[Edit] = pydantic.TypeAdapter(Edit)


class EditLog:
    """The edits in their order, with the position of undo and redo.

    Args:
        path: The database. It is created if it is missing.

    Attributes:
        path: The database.
        setup: What the first edit applies to, or None until `initialize` is called. A log without any edit
            forgets it when it is opened.
        applied: The id and the body of each edit that is in effect, oldest first. No id is ever reused.
        undone: Those of each edit that can be redone. The next one is last.

    Raises:
        InputError: The database is damaged or from a later release. Every method raises it if the write fails.
    """

    def __init__(self, path: Path):
        self.path = path
        self.applied: list[tuple[int, Edit]] = []
        self.undone: list[tuple[int, Edit]] = []
        self._lock = threading.RLock()
        with self._wrap_errors(), contextlib.ExitStack() as stack:
            self._connection = sqlite3.connect(path, check_same_thread=False)
            stack.callback(self._connection.close)
            self._connection.execute("PRAGMA synchronous = EXTRA")
            (version,) = self._connection.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise InputError(f"{path}: its format {version} needs a newer randla-ssl")
            if version == 0:
                self._connection.executescript(_SCHEMA)
            for edit_id, is_undone, body in self._connection.execute("SELECT * FROM edits ORDER BY id"):
                (self.undone if is_undone else self.applied).append((edit_id, _EDIT_ADAPTER.validate_json(body)))
            self.undone.reverse()
            if not self.applied and not self.undone:
                # Nothing depends on the earlier files, flags and setup, so they may all have changed since the export.
                self._connection.executescript(
                    "DELETE FROM files; DELETE FROM properties WHERE name IN ('setup', 'export');"
                )
            stored_setup = self.read_property("setup")
            self.setup = None if stored_setup is None else Setup.model_validate(stored_setup)
            stack.pop_all()

    def close(self) -> None:
        """Close the database."""
        with self._lock:
            self._connection.close()

    def initialize(self, setup: Setup, edits: Sequence[Edit]) -> None:
        """Store the setup together with the first `edits`, which are those imported from a clicks file."""
        with self._open_transaction():
            self._store_property("setup", setup.model_dump(mode="json"))
            edit_ids = [self._insert_edit(edit) for edit in edits]
        self.applied += zip(edit_ids, edits, strict=True)
        self.setup = setup

    def append_edit(self, edit: Edit) -> None:
        """Store an edit, and discard the undone ones."""
        with self._open_transaction():
            self._connection.execute("DELETE FROM edits WHERE is_undone")
            edit_id = self._insert_edit(edit)
        self.undone.clear()
        self.applied.append((edit_id, edit))

    def undo_edit(self) -> None:
        """Take the last edit out of effect, if there is one."""
        self._move_last_edit(self.applied, self.undone)

    def redo_edit(self) -> None:
        """Put the last undone edit back into effect, if there is one."""
        self._move_last_edit(self.undone, self.applied)

    def register_file(self, name: str, point_count: int) -> int:
        """Return the id of the file called `name`, which is added if it is new.

        Args:
            name: The file's name, without the directory.
            point_count: Its number of points.

        Returns:
            The id.

        Raises:
            InputError: The file had another number of points when the directory was last used.
        """
        with self._open_transaction():
            insertion = "INSERT OR IGNORE INTO files (name, point_count) VALUES (?, ?)"
            self._connection.execute(insertion, (name, point_count))
            query = "SELECT id, point_count FROM files WHERE name = ?"
            file_id, stored_count = self._connection.execute(query, (name,)).fetchone()
        if stored_count != point_count:
            raise self._create_mismatch_error(name, f"has {point_count:,} points, and had {stored_count:,}")
        return file_id

    def list_file_names(self) -> list[str]:
        """Return the name of every file that has been registered."""
        with self._open_transaction():
            return [name for (name,) in self._connection.execute("SELECT name FROM files")]

    def validate_digest(self, file_id: int, digest: str) -> None:
        """Store the hash of a file's coordinates, and raise `InputError` if it differs from the stored one."""
        with self._open_transaction():
            self._connection.execute("UPDATE files SET digest = ? WHERE id = ? AND digest IS NULL", (digest, file_id))
            query = "SELECT name, digest FROM files WHERE id = ?"
            name, stored_digest = self._connection.execute(query, (file_id,)).fetchone()
        if stored_digest != digest:
            raise self._create_mismatch_error(name, "has other coordinates, or another point order, than it had")

    def read_property(self, name: str) -> Any:
        """Return the JSON value that is stored under `name`, or None if there is none."""
        with self._open_transaction():
            row = self._connection.execute("SELECT value FROM properties WHERE name = ?", (name,)).fetchone()
        return None if row is None else json.loads(row[0])

    def write_property(self, name: str, value: object) -> None:
        """Store a JSON value under `name`."""
        with self._open_transaction():
            self._store_property(name, value)

    def _store_property(self, name: str, value: object) -> None:
        self._connection.execute("INSERT OR REPLACE INTO properties VALUES (?, ?)", (name, json.dumps(value)))

    def _insert_edit(self, edit: Edit) -> int:
        query = "INSERT INTO edits (body) VALUES (?) RETURNING id"
        return self._connection.execute(query, (edit.model_dump_json(),)).fetchone()[0]

    def _move_last_edit(self, origin: list[tuple[int, Edit]], destination: list[tuple[int, Edit]]) -> None:
        if origin:
            with self._open_transaction():
                self._connection.execute("UPDATE edits SET is_undone = NOT is_undone WHERE id = ?", (origin[-1][0],))
            destination.append(origin.pop())

    def _create_mismatch_error(self, name: str, difference: str) -> InputError:
        return InputError(
            f"{name}: {difference} when the edits in {self.path.parent} were made. "
            "Restore the file, or name another labeling directory with --folder"
        )

    @contextlib.contextmanager
    def _open_transaction(self) -> Iterator[None]:
        with self._lock, self._wrap_errors(), self._connection:
            yield

    @contextlib.contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, pydantic.ValidationError) as error:
            raise InputError(f"{self.path}: cannot be read or written: {' '.join(str(error).split())[:300]}") from None
