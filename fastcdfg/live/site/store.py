"""The stored events, and the operator's marks on them."""

import json
import sqlite3
import time
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastcdfg.live.site.database import SiteDatabase, Statement
from fastcdfg.live.site.messages import Message, event_title
from fastcdfg.live.site.traces import TRACE_COLUMNS, family, subsample

MARKS = ("false", "real")
MAX_EVENTS = 100_000  # about 100 MB; past this the oldest go, unless they are marked

FILTERS = {
    "all": "NOT is_silenced",
    "unmarked": "NOT is_silenced AND mark IS NULL",
    "tracks": "kind IN ('unusual_track', 'abnormal_track')",
    "real": "mark = 'real'",
    "false": "mark = 'false'",
    "silenced": "is_silenced",
}


@dataclass(frozen=True)
class StoredEvent:
    number: int
    id: str
    camera: str
    kind: str
    reason: str | None
    started: float  # seconds since 1970
    ended: float | None
    snapshot: str | None  # None once it is deleted
    clip: str | None
    is_silenced: bool
    mark: str | None
    marked: float | None
    trace: np.ndarray
    message: Message  # the latest

    @classmethod
    def from_row(cls, row: sqlite3.Row) -> Self:
        trace = np.frombuffer(row["trace"], "<f4").reshape(-1, TRACE_COLUMNS)
        fields: dict[str, Any] = dict(row) | {"trace": trace, "message": json.loads(row["message"])}
        return cls(**fields)

    @property
    def title(self) -> str:
        return event_title(self.kind, self.reason)

    @property
    def family(self) -> str:
        return family(self.kind, self.reason)


def _trace_bytes(trace: np.ndarray) -> bytes:
    return subsample(trace).astype("<f4").tobytes()


class EventStore:
    def __init__(self, database: SiteDatabase) -> None:
        self._database = database

    def _select(self, condition: str, *values: Any) -> list[StoredEvent]:
        rows = self._database.rows(f"SELECT * FROM events WHERE {condition}", *values)
        return list(map(StoredEvent.from_row, rows))

    def get(self, event_id: str) -> StoredEvent | None:
        return next(iter(self._select("id = ?", event_id)), None)

    def latest(
        self, count: int, *, camera: str | None = None, show: str = "all", before: int | None = None
    ) -> list[StoredEvent]:
        """The newest first. `show` is a key of FILTERS, and `before` is an event's number."""
        condition = f"{FILTERS[show]} AND camera = coalesce(?, camera) AND number < coalesce(?, number + 1)"
        return self._select(f"{condition} ORDER BY number DESC LIMIT ?", camera, before, count)

    def since(self, camera: str, moment: float, count: int) -> list[StoredEvent]:
        return self._select(
            "camera = ? AND started >= ? ORDER BY started DESC LIMIT ?", camera, moment, count
        )

    def of_kind(self, camera: str, kind: str, count: int) -> list[StoredEvent]:
        return self._select("camera = ? AND kind = ? ORDER BY started DESC LIMIT ?", camera, kind, count)

    def during(self, camera: str, start: float, end: float) -> list[StoredEvent]:
        return self._select(
            "camera = ? AND started <= ? AND coalesce(ended, ?) >= ?", camera, end, end, start
        )

    def marked(self, camera: str) -> list[StoredEvent]:
        """The latest mark first."""
        return self._select("camera = ? AND mark IS NOT NULL ORDER BY marked DESC", camera)

    def unfinished(self) -> list[StoredEvent]:
        return self._select("ended IS NULL")

    def mark(self, event_id: str, mark: str | None, progress: tuple[np.ndarray, float] | None = None) -> None:
        """`progress` brings the trace and the peak score of an event that is under way up to date."""
        statements: list[Statement] = [
            ("UPDATE events SET mark = ?, marked = ? WHERE id = ?", (mark, mark and time.time(), event_id))
        ]
        if progress:
            update = (
                "UPDATE events SET trace = ?, message = json_set(message, '$.peak_score', ?) WHERE id = ?"
            )
            statements.append((update, (_trace_bytes(progress[0]), float(progress[1]), event_id)))
        self._database.write(*statements)

    def undo_dismissals(self, camera: str) -> None:
        update = "UPDATE events SET mark = NULL, marked = NULL WHERE camera = ? AND mark = 'false'"
        self._database.write_when_possible((update, (camera,)))

    @staticmethod
    def to_save(
        message: Message, started: float, ended: float | None, trace: np.ndarray, *, is_silenced: bool
    ) -> Statement:
        columns = {name: message.get(name) for name in ("id", "camera", "kind", "reason", "snapshot", "clip")}
        columns |= {"started": started, "ended": ended, "is_silenced": is_silenced}
        columns |= {"trace": _trace_bytes(trace), "message": json.dumps(message)}
        return (
            f"INSERT INTO events ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))}) "
            f"ON CONFLICT (id) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in columns)}",
            list(columns.values()),
        )

    def forget_oldest(self) -> None:
        delete = "DELETE FROM events WHERE mark IS NULL AND number <= (SELECT max(number) FROM events) - ?"
        self._database.write_when_possible((delete, (MAX_EVENTS,)))
