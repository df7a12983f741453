"""The short clips that a camera is fitted on, and the choice of those that show its normal life.

A `first` sample comes from the camera's first minutes, and a `routine` one is taken every hour. A
`recurring` one is the clip of an event that has happened on several days.
"""

import math
import secrets
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import av

from fastcdfg.live.site.config import SiteConfig, camera_key
from fastcdfg.live.site.database import SiteDatabase
from fastcdfg.live.site.evidence import SAMPLE_SHARE, write_footage
from fastcdfg.live.site.recurrence import DAY_SECONDS, MEMORY_DAYS, Recurrence
from fastcdfg.live.site.reporting import PRE_ROLL_SECONDS
from fastcdfg.live.site.store import EventStore, StoredEvent

ROUTINE_DAYS = 7  # a whole week, so that a weekend does not unlearn the rush hour
MAX_RECURRING, NEW_RECURRING = 32, 8  # samples in all, and at each refit
MAX_CANDIDATES = 200  # events that one refit checks for recurrence, the strongest first
MAX_COMPARED_EVENTS = 5000  # the latest, which bounds the work on a camera that alarms all day


@dataclass(frozen=True)
class SampleClip:
    path: str
    camera: str
    role: str
    started: float  # seconds since 1970
    ended: float
    seconds: float  # of video
    bytes: int


@dataclass(frozen=True)
class ChosenSamples:
    ordinary: list[SampleClip]
    recurring: list[SampleClip]  # They hold events, which the fit must not set aside.

    @property
    def samples(self) -> list[SampleClip]:
        return self.ordinary + self.recurring


def sampled_cameras(database: SiteDatabase) -> set[str]:
    return {row["camera"] for row in database.rows("SELECT DISTINCT camera FROM samples")}


class SampleFolder:
    def __init__(self, folder: Path, database: SiteDatabase, camera: str, keep_bytes: float) -> None:
        self._folder, self._database, self._camera, self._keep_bytes = folder, database, camera, keep_bytes
        self._events = EventStore(database)

    @classmethod
    def of_site(cls, config: SiteConfig, database: SiteDatabase, camera: str) -> Self:
        """With an even share of the room that `keep_gb` leaves for samples."""
        learning = {name for name, each in config.cameras.items() if each.refit or not each.model}
        cameras = len(learning | sampled_cameras(database))
        return cls(config.data, database, camera, SAMPLE_SHARE * config.keep_gb * 1e9 / cameras)

    def all(self) -> list[SampleClip]:
        rows = self._database.rows("SELECT * FROM samples WHERE camera = ? ORDER BY started", self._camera)
        return [SampleClip(*row) for row in rows]

    def add(
        self, role: str, started: float, ended: float, seconds: float, suffix: str, content: bytes
    ) -> None:
        path = f"cameras/{camera_key(self._camera)}/samples/{role}-{secrets.token_hex(6)}{suffix}"
        sample = SampleClip(path, self._camera, role, started, ended, seconds, len(content))
        self._database.write(
            ("INSERT INTO samples VALUES (?, ?, ?, ?, ?, ?, ?)", list(vars(sample).values()))
        )
        try:
            write_footage(self._folder / path, content)
        except OSError:
            self.delete(sample)
            raise
        if role != "first":
            self.prune(ended)

    def delete(self, sample: SampleClip) -> None:
        (self._folder / sample.path).unlink(missing_ok=True)
        self._database.write_when_possible(("DELETE FROM samples WHERE path = ?", (sample.path,)))

    def prune(self, now: float) -> None:
        """Delete samples that are too old, and then the oldest of the fullest group until the rest fit.

        Routine samples are grouped by the hour of the day, so that every hour stays in the training set.
        """
        groups: dict[str | int, list[SampleClip]] = defaultdict(list)
        for sample in self.all():
            if sample.role == "routine" and now - sample.ended > ROUTINE_DAYS * DAY_SECONDS:
                self.delete(sample)
            else:
                hour = int(sample.started // 3600 % 24)
                groups[hour if sample.role == "routine" else sample.role].append(sample)
        while len(groups["recurring"]) > MAX_RECURRING:
            self.delete(groups["recurring"].pop(0))
        # The two other groups each weigh as much as a quarter of the day's hours.
        shares: dict[str | int, int] = {"first": 6, "recurring": 6}
        while sum(sample.bytes for group in groups.values() for sample in group) > self._keep_bytes:
            self.delete(groups[max(groups, key=lambda name: len(groups[name]) / shares.get(name, 1))].pop(0))

    def overlaps(self, event: StoredEvent) -> bool:
        return any(
            event.started <= each.ended and each.started <= (event.ended or math.inf) for each in self.all()
        )

    def training_set(self, now: float, after: float) -> ChosenSamples:
        """The samples that ended `after` this time, and in which every event recurs.

        The clips of events that have begun to recur are first added to the samples.
        """
        recent = self._events.since(self._camera, now - MEMORY_DAYS * DAY_SECONDS, MAX_COMPARED_EVENTS)
        recurrence = Recurrence(recent, self._events.marked(self._camera))
        # Refits are up to two days apart on a computer that is switched off at night.
        self._keep_recurring(
            [event for event in recent if now - event.started <= 2 * DAY_SECONDS], recurrence
        )
        chosen = ChosenSamples([], [])
        for sample in (each for each in self.all() if each.ended > after):
            events = self._events.during(self._camera, sample.started, sample.ended)
            if not (self._folder / sample.path).is_file():
                self.delete(sample)
            elif not events:
                (chosen.recurring if sample.role == "recurring" else chosen.ordinary).append(sample)
            elif sample.role == "recurring":
                # The model no longer reports such events, so they cannot be seen to recur.
                if not any(map(recurrence.is_confirmed, events)):
                    chosen.recurring.append(sample)
            elif all(map(recurrence.recurs, events)):
                chosen.recurring.append(sample)
        return chosen

    def _keep_recurring(self, events: list[StoredEvent], recurrence: Recurrence) -> None:
        """Evidence is deleted in time, so what is to stay normal needs a copy. The strongest go first."""
        kept = 0
        for event in sorted(events, key=lambda event: -event.message["peak_score"])[:MAX_CANDIDATES]:
            if kept == NEW_RECURRING:
                return
            if event.family != "activity" or not event.clip or not event.ended or self.overlaps(event):
                continue
            clip = self._folder / event.clip
            if recurrence.recurs(event):
                with suppress(OSError, av.FFmpegError), av.open(clip) as container:
                    seconds = (container.duration or 0) / av.time_base
                    started = min(event.ended - seconds, event.started - PRE_ROLL_SECONDS)
                    if all(map(recurrence.recurs, self._events.during(self._camera, started, event.ended))):
                        self.add("recurring", started, event.ended, seconds, clip.suffix, clip.read_bytes())
                        kept += 1
