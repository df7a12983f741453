"""Messages wait in the database until every sink has taken them, so that a crash or an outage loses none."""

import json
import threading
from collections import deque
from collections.abc import Sequence

from fastcdfg.live.site.database import MAX_DEFERRED, SiteDatabase, Statement
from fastcdfg.live.site.messages import Message

MAX_WAITING = 250_000
"""Messages for a receiver that is gone, at about 500 bytes each: more than two for every stored event."""


class Outbox:
    """A sink that is new to the database starts at the oldest message that is still there."""

    def __init__(self, database: SiteDatabase, sinks: Sequence[str]) -> None:
        self._database, self.changed = database, threading.Condition()
        known = {row["sink"]: row["number"] for row in database.rows("SELECT * FROM delivered")}
        oldest, newest = database.rows("SELECT min(number), max(number) FROM outbox")[0]
        self._newest: int = max([newest or 0, *known.values()])
        start = self._newest if oldest is None else oldest - 1
        self._delivered: dict[str, int] = {sink: max(known.get(sink, 0), start) for sink in sinks}
        self._unsaved: deque[tuple[int, Message]] = deque(maxlen=MAX_DEFERRED)
        self.heartbeat: Message | None = None
        """The latest one. An old heartbeat says nothing true, so none is stored."""

    def add(self, message: Message, *statements: Statement) -> None:
        """Queue a message, in one transaction with the statements that record its cause."""
        with self.changed:
            self._newest += 1
            insert = "INSERT INTO outbox VALUES (?, ?)", (self._newest, json.dumps(message))
            if self._database.write_when_possible(*statements, insert):
                self._unsaved.clear()
            else:
                self._unsaved.append((self._newest, message))
            self.changed.notify_all()

    def forget_oldest(self) -> list[str]:
        """Bound the disk that waiting messages take. The result names the sinks that lost some."""
        with self.changed:
            floor = self._newest - MAX_WAITING
            behind = [sink for sink, number in self._delivered.items() if number < floor]
            for sink in behind:
                self.acknowledge(sink, floor)
            return behind

    def beat(self, heartbeat: Message) -> None:
        with self.changed:
            self.heartbeat = heartbeat
            self.changed.notify_all()

    def backlog(self, sink: str) -> int:
        return self._newest - self._delivered[sink]

    def next_for(self, sink: str) -> tuple[int, Message] | None:
        with self.changed:
            after = self._delivered[sink]
            for row in self._database.rows("SELECT * FROM outbox WHERE number > ? ORDER BY 1 LIMIT 1", after):
                return row["number"], json.loads(row["message"])
            return next((entry for entry in self._unsaved if entry[0] > after), None)

    def acknowledge(self, sink: str, number: int) -> None:
        with self.changed:
            self._delivered[sink] = number = max(number, self._delivered[sink])
            # While the disk is full this is not recorded. The worst result is a repeat after a restart.
            if self._database.write_when_possible():
                self._database.write_when_possible(
                    ("REPLACE INTO delivered VALUES (?, ?)", (sink, number)),
                    ("DELETE FROM outbox WHERE number <= ?", (min(self._delivered.values()),)),
                )
            self.changed.notify_all()
