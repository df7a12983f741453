"""A site's SQLite file. Any thread may use it, and a full disk delays writes without stopping anything."""

import json
import sqlite3
import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastcdfg.errors import InputError, NewerFormatError

Statement = tuple[str, Sequence[Any]]

FORMAT_VERSION = 1
"""Of a site's whole folder: the tables, their JSON and blobs, and the files' names. Models have theirs."""
MAX_DEFERRED = 20_000  # transactions that wait in memory for room on the disk, at about 1 kB each

# Times are seconds since 1970, and paths are relative to the site's folder.
_SCHEMA = f"""
BEGIN;
CREATE TABLE events (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, camera TEXT NOT NULL, kind TEXT NOT NULL,
    reason TEXT, started REAL NOT NULL, ended REAL, snapshot TEXT, clip TEXT, is_silenced INTEGER NOT NULL,
    mark TEXT, marked REAL, trace BLOB NOT NULL, message TEXT NOT NULL
);
CREATE INDEX events_by_camera ON events (camera, started);
CREATE INDEX marked_events ON events (camera, marked) WHERE mark IS NOT NULL;
CREATE TABLE outbox (number INTEGER PRIMARY KEY, message TEXT NOT NULL);
CREATE TABLE delivered (sink TEXT PRIMARY KEY, number INTEGER NOT NULL);
CREATE TABLE evidence (number INTEGER PRIMARY KEY, path TEXT NOT NULL UNIQUE, event TEXT, bytes INTEGER);
CREATE TABLE samples (
    path TEXT PRIMARY KEY, camera TEXT NOT NULL, role TEXT NOT NULL, started REAL NOT NULL,
    ended REAL NOT NULL, seconds REAL NOT NULL, bytes INTEGER NOT NULL
);
CREATE TABLE tracks (camera TEXT, id INTEGER, rows BLOB NOT NULL, PRIMARY KEY (camera, id));
CREATE TABLE settings (camera TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (camera, name));
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class SiteDatabase:
    def __init__(self, path: Path) -> None:
        self._lock = threading.RLock()
        self._deferred: deque[Sequence[Statement]] = deque(maxlen=MAX_DEFERRED)
        self.failure: str | None = None
        """Why the last write failed, for as long as any is deferred."""
        self.is_in_memory = False
        try:
            # On a full disk there is no room for the file by which readers share the log. An exclusive
            # connection does without it, and a database that cannot even be made lives in memory.
            if not (self._open(path, "NORMAL") or self._open(path, "EXCLUSIVE")):
                self.is_in_memory = self._open(":memory:", "NORMAL")
        except sqlite3.Error as error:
            raise InputError(f"{path}: the event database cannot be opened ({error})") from None

    def _open(self, path: Path | str, locking: str) -> bool:
        """False if the disk takes no more."""
        self._connection = sqlite3.connect(path, check_same_thread=False)
        self._connection.row_factory = sqlite3.Row
        try:
            self._connection.execute(f"PRAGMA locking_mode = {locking}")
            version = self.value("PRAGMA user_version")
            if version > FORMAT_VERSION:
                self._connection.close()
                raise NewerFormatError(
                    f"{path}: the site's data has format version {version}, and this release reads up to "
                    f"version {FORMAT_VERSION}; upgrade fastcdfg"
                )
            self._connection.execute("PRAGMA journal_mode = WAL")
            # The log is folded into the file often, so that it stays under a megabyte.
            self._connection.execute("PRAGMA wal_autocheckpoint = 200")
            if version == 0:
                self._connection.executescript(_SCHEMA)
        except sqlite3.OperationalError as error:
            self._connection.close()
            if not error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
                raise
            return False
        return True

    def rows(self, query: str, *values: Any) -> list[sqlite3.Row]:
        with self._lock:
            return self._connection.execute(query, values).fetchall()

    def value(self, query: str, *values: Any) -> Any:
        found = self.rows(query, *values)
        return found[0][0] if found else None

    def write(self, *statements: Statement) -> None:
        """Commit these together, now, or raise an OSError."""
        with self._lock:
            if not self.write_when_possible():
                raise OSError(self.failure)
            self._commit(statements)

    def write_when_possible(self, *statements: Statement) -> bool:
        """Commit these together, after any that still wait. False means that they wait too."""
        with self._lock:
            if statements:
                self._deferred.append(statements)
            try:
                while self._deferred:
                    self._commit(self._deferred[0])
                    self._deferred.popleft()
                self.failure = None
            except OSError as error:
                self.failure = str(error)
            return not self._deferred

    def _commit(self, statements: Sequence[Statement]) -> None:
        try:
            with self._connection:
                for statement in statements:
                    self._connection.execute(*statement)
        except sqlite3.DatabaseError as error:
            raise OSError(str(error)) from None

    def setting(self, camera: str, name: str) -> Any:
        return json.loads(
            self.value("SELECT value FROM settings WHERE camera = ? AND name = ?", camera, name) or "null"
        )

    @staticmethod
    def to_set(camera: str, name: str, value: Any) -> Statement:
        return "REPLACE INTO settings VALUES (?, ?, ?)", (camera, name, json.dumps(value))

    def close(self) -> None:
        with self._lock:
            self._connection.close()
