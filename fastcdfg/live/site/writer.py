"""One thread does all the writing, in order, so that no camera waits for the disk."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import av
import numpy as np

from fastcdfg.events import Box, Event
from fastcdfg.live.site import media
from fastcdfg.live.site.config import SiteConfig, camera_key
from fastcdfg.live.site.database import SiteDatabase
from fastcdfg.live.site.evidence import EvidenceFolder
from fastcdfg.live.site.messages import Message, event_message, site_message
from fastcdfg.live.site.outbox import Outbox
from fastcdfg.live.site.store import EventStore
from fastcdfg.video.frame import Frame
from fastcdfg.video.remux import TimedPacket, clip_suffix, remux

log = logging.getLogger("fastcdfg")

MAX_WAITING_JOBS = 256  # Past this the disk has stalled, and evidence is dropped to bound the memory.
WARNING_INTERVAL_SECONDS = 600.0  # between two warnings with the same words


@dataclass(frozen=True)
class EventReport:
    """An event's state at one moment."""

    camera: str
    event: Event
    started: float  # seconds since 1970
    ended: float | None
    trace: np.ndarray
    is_silenced: bool
    dropped: int  # the camera's frames so far


class SiteWriter(threading.Thread):
    def __init__(self, config: SiteConfig, database: SiteDatabase, outbox: Outbox) -> None:
        super().__init__(name="writer", daemon=True)
        self._database, self._outbox, self._link = database, outbox, config.web and config.web.url
        self.evidence = EvidenceFolder(config.data, database, config.keep_gb * 1e9)
        self._jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._warned: dict[tuple[str | None, str], float] = {}
        self.lost_evidence = 0
        self.evidence_failure: str | None = None

    def run(self) -> None:
        while job := self._jobs.get():
            try:
                job()
            except Exception as error:
                self._warn(None, f"a record could not be written ({type(error).__name__}: {error})")
            if self._database.failure:
                self._warn(
                    None, f"the database cannot be written ({self._database.failure}); events wait in memory"
                )

    def submit(self, job: Callable[[], object]) -> None:
        self._jobs.put(job)

    def flush(self) -> None:
        """Wait for what has been submitted so far."""
        done = threading.Event()
        self.submit(done.set)
        while not done.wait(0.5) and self.is_alive():
            pass

    def finish(self) -> None:
        """The thread ends after what has been submitted so far."""
        self._jobs.put(None)

    @property
    def is_busy(self) -> bool:
        """A source that can wait should do so now, well before anything is dropped."""
        return self._jobs.qsize() > MAX_WAITING_JOBS // 8

    @property
    def is_behind(self) -> bool:
        return self._jobs.qsize() > MAX_WAITING_JOBS

    def send(self, message: Message) -> None:
        self.submit(lambda: self._outbox.add(message))

    def warn(self, camera: str | None, text: str) -> None:
        self.submit(lambda: self._warn(camera, text))

    def _warn(self, camera: str | None, text: str) -> None:
        now = time.monotonic()
        self._warned = {key: at for key, at in self._warned.items() if now - at < WARNING_INTERVAL_SECONDS}
        if (camera, text) not in self._warned:
            self._warned[camera, text] = now
            message = site_message("warning", camera, text)
            log.warning("warning: %s", message["text"])
            self._outbox.add(message)

    def save_event(self, report: EventReport, picture: tuple[Frame, Box | None] | None) -> None:
        """Store an event with its snapshot and, unless it is silenced, send it."""
        if picture:
            self._submit_evidence(report, ".jpg", lambda: media.jpeg(*picture))
        self.submit(lambda: self._save_event(report))

    def save_clip(self, report: EventReport, packets: Sequence[TimedPacket]) -> None:
        if kept := list(packets):
            self._submit_evidence(report, clip_suffix(kept), lambda: remux(kept))

    def _submit_evidence(self, report: EventReport, suffix: str, content: Callable[[], bytes]) -> None:
        camera, event_id = report.camera, report.event.id
        path = _stem(camera, event_id, report.started) + suffix

        def write() -> None:
            try:
                self.evidence.add(path, event_id, content())
                self.evidence_failure = None
            except (OSError, ValueError, av.FFmpegError) as error:
                self._lose_evidence(camera, getattr(error, "strerror", None) or str(error))

        self.submit(
            (lambda: self._lose_evidence(camera, "the disk is too slow")) if self.is_behind else write
        )

    def _lose_evidence(self, camera: str, cause: str) -> None:
        self.lost_evidence, self.evidence_failure = self.lost_evidence + 1, cause
        self._warn(camera, f"a snapshot or clip is lost ({cause}); the watching goes on")

    def _evidence_of(self, camera: str, event_id: str, started: float) -> dict[str, str | None]:
        stem, query = _stem(camera, event_id, started), "SELECT path FROM evidence WHERE path BETWEEN ? AND ?"
        paths = [row["path"] for row in self._database.rows(query, f"{stem}.", f"{stem}.~")]
        return {"snapshot": None, "clip": None} | {
            "snapshot" if path.endswith(".jpg") else "clip": path for path in paths
        }

    def _save_event(self, report: EventReport) -> None:
        event = report.event
        extras = self._evidence_of(report.camera, event.id, report.started)
        if self._link:
            extras["url"] = f"{self._link}/events/{event.id}"
        message = event_message(report.camera, event, dropped=report.dropped, **extras)
        self._store(message, report.started, report.ended, report.trace, is_silenced=report.is_silenced)

    def _store(
        self, message: Message, started: float, ended: float | None, trace: np.ndarray, *, is_silenced: bool
    ) -> None:
        statement = EventStore.to_save(message, started, ended, trace, is_silenced=is_silenced)
        if is_silenced:
            self._database.write_when_possible(statement)
        else:
            self._outbox.add(message, statement)

    def end_unfinished_events(self) -> None:
        """Events that a crash left open get their end, so that no receiver waits for ever."""
        for event in EventStore(self._database).unfinished():
            ending = site_message("event_end", event.camera, f"{event.title} was cut short by a restart")
            evidence = self._evidence_of(event.camera, event.id, event.started)
            message = event.message | ending | evidence | {"id": event.id, "interrupted": True}
            # The true end is unknown, so any sample that was taken since must count as part of the event.
            sampled = self._database.value("SELECT max(ended) FROM samples WHERE camera = ?", event.camera)
            ended = max(event.started, sampled or 0)
            self._store(message, event.started, ended, event.trace, is_silenced=event.is_silenced)


def _stem(camera: str, event_id: str, started: float) -> str:
    moment = datetime.fromtimestamp(started, UTC)
    return Path(
        "evidence", camera_key(camera), f"{moment:%Y-%m-%d}", f"{moment:%H%M%S}-{event_id}"
    ).as_posix()
