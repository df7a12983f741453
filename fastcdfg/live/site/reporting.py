"""Between a camera's analyzers and the writer: gathers each event's evidence, and applies dismissals."""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fastcdfg.events import Box, Event
from fastcdfg.live.site.alarm import Alarm
from fastcdfg.live.site.dismissals import Dismissals
from fastcdfg.live.site.packets import MAX_CLIP_SECONDS, PacketBuffer, PacketCut
from fastcdfg.live.site.store import EventStore
from fastcdfg.live.site.traces import MAX_OBSERVATIONS, family, observe, subsample
from fastcdfg.live.site.writer import EventReport, SiteWriter
from fastcdfg.video.frame import Frame

PRE_ROLL_SECONDS = 5.0  # A clip starts this long before its event, to show how it came about.
CHECK_INTERVAL_SECONDS = 0.19  # An event under way is compared with the dismissals five times a second.
# One check is noisy. An event is sent once 3 of the last 5 checks match no dismissal, which takes under
# half a second, and is silenced again after 10 in a row that do.
RELEASE_CHECKS, RELEASE_WINDOW, SILENCE_CHECKS = 3, 5, 10


@dataclass(frozen=True)
class CameraFrame:
    """A frame, with its predecessor and its time on the site's clock."""

    frame: Frame
    previous: Frame | None
    time: float  # seconds since 1970
    dropped: int  # frames so far

    @property
    def seconds(self) -> float:
        return self.frame.seconds or 0.0


@dataclass
class _OpenEvent:
    event: Event
    started: float
    trace: np.ndarray
    picture: tuple[Frame, Box | None]
    checked_at: float  # on the frames' clock
    checks: deque[bool] = field(default_factory=lambda: deque(maxlen=SILENCE_CHECKS))  # True where dismissed
    is_announced: bool = False
    is_part: bool = False  # of an analyzer's event that is dismissed for only some of its length
    cut: PacketCut | None = None

    @property
    def family(self) -> str:
        return family(self.event.kind, self.event.reason)


class EventReporter:
    """Only the camera's own thread may call it, except for `load_marks` and `progress_of`."""

    def __init__(self, camera: str, writer: SiteWriter, events: EventStore, packets: PacketBuffer) -> None:
        self._camera, self._writer, self._packets = camera, writer, packets
        self._open: dict[str, _OpenEvent] = {}  # by the analyzer's id
        self._events, self._loading = events, threading.Lock()
        self.announced = self.silenced = 0
        self.load_marks()

    def load_marks(self) -> None:
        with self._loading:
            self._dismissals = Dismissals(self._events.marked(self._camera))

    def _reload_open_marks(self) -> None:
        """An event that was marked while under way may since have got its end, and its whole trace."""
        if self._dismissals.has_open_event:
            self.load_marks()

    @property
    def under_way(self) -> int:
        return sum(entry.is_announced for entry in list(self._open.values()))

    def progress_of(self, event_id: str) -> tuple[np.ndarray, float] | None:
        """The trace and the peak score so far of an event that is under way."""
        found = (each for each in list(self._open.values()) if each.event.id == event_id)
        return next(((each.trace, each.event.peak_score) for each in found), None)

    def update(self, events: Sequence[Event], current: CameraFrame, alarm: Alarm | None = None) -> None:
        """Take what the analyzers returned for a frame."""
        for event in events:
            if event.id not in self._open:
                self._open[event.id] = self._start(event, current, alarm)
            if event.has_ended:
                entry = self._open.pop(event.id)
                self._end(entry, entry.event if entry.is_part else event, current)
        for key, entry in self._open.items():
            if alarm and entry.family == "activity":
                event = next((each for each in alarm.result.open_events if each.id == key), entry.event)
                if not entry.is_part and event.peak_frame == current.frame.number:
                    entry.event, entry.picture = event, (current.frame, event.box)
                if event.last == current.frame.number:
                    self._open[key] = entry = self._follow(entry, current, alarm)
            if entry.cut and entry.cut.is_complete:
                self._save_clip(entry, current)

    def _start(self, event: Event, current: CameraFrame, alarm: Alarm | None) -> _OpenEvent:
        group = family(event.kind, event.reason)
        moves = group == "activity" or event.track is not None
        alarm = alarm if group == "activity" else None
        trace = observe(
            alarm.boxes if alarm else [event.box], current.frame, current.previous if moves else None
        )
        started = current.time - (0 if event.start_seconds is None else current.seconds - event.start_seconds)
        event = replace(event, has_ended=False)
        entry = _OpenEvent(event, started, trace, (current.frame, event.box), current.seconds)
        entry.checks.append(bool(self._dismissals.silence(group, trace, current.time, alarm).all()))
        if entry.checks[0] or (group == "activity" and self._dismissals.are_near(group, trace, current.time)):
            self._writer.save_event(self._report(entry, current), None)
        else:
            self._announce(entry, current)
        return entry

    def _follow(self, entry: _OpenEvent, current: CameraFrame, alarm: Alarm) -> _OpenEvent:
        """The event that goes on. It is a new one if a dismissal has begun or ceased to apply."""
        if current.seconds - entry.checked_at < CHECK_INTERVAL_SECONDS:
            return entry
        frame, score, entry.checked_at = current.frame, alarm.result.score, current.seconds
        seen = observe(alarm.boxes, frame, current.previous)
        dismissed = self._dismissals.silence(entry.family, seen, current.time, alarm)
        box = alarm.boxes[dismissed.argmin()]
        entry.checks.append(bool(dismissed.all()))
        if entry.is_announced and sum(entry.checks) == SILENCE_CHECKS:
            return self._split(entry, current, score, box, seen, announce=False)
        if not entry.is_announced and list(entry.checks)[-RELEASE_WINDOW:].count(False) >= RELEASE_CHECKS:
            if dismissed.any() or current.time - entry.started > PRE_ROLL_SECONDS:
                return self._split(entry, current, score, box, seen[~dismissed], announce=True)
            self._announce(entry, current)
        if not (entry.is_announced and dismissed.all()):
            event = entry.event = replace(entry.event, last=frame.number, end_seconds=current.seconds)
            if entry.is_part and score > event.peak_score:
                entry.event = replace(event, peak_frame=frame.number, peak_score=score, box=box)
                entry.picture = frame, box
        # Marking an event real must not undo the dismissal of something else that was in view.
        trace = np.concatenate([entry.trace, seen[~dismissed] if entry.is_announced else seen])
        entry.trace = subsample(trace) if len(trace) > 2 * MAX_OBSERVATIONS else trace
        return entry

    def _split(
        self,
        old: _OpenEvent,
        current: CameraFrame,
        score: float,
        box: Box | None,
        trace: np.ndarray,
        *,
        announce: bool,
    ) -> _OpenEvent:
        old.checks.clear()
        self._end(old, old.event, current)
        number, seconds = current.frame.number, current.seconds
        event = Event(number, number, number, score, box, old.event.kind, seconds, seconds)
        entry = _OpenEvent(event, current.time, trace, (current.frame, box), seconds, is_part=True)
        if announce:
            self._announce(entry, current)
        else:
            self._writer.save_event(self._report(entry, current), None)
        return entry

    def _announce(self, entry: _OpenEvent, current: CameraFrame) -> None:
        entry.is_announced, self.announced = True, self.announced + 1
        since = current.seconds - (current.time - entry.started) - PRE_ROLL_SECONDS
        entry.cut = self._packets.cut(since, current.seconds + MAX_CLIP_SECONDS)
        report = self._report(entry, current)
        self._writer.save_event(report, entry.picture)
        # The seconds so far are written at once, so that a crash during the event still leaves a clip.
        self._writer.save_clip(report, entry.cut.packets)

    def _save_clip(self, entry: _OpenEvent, current: CameraFrame) -> None:
        if cut := entry.cut:
            cut.is_complete, entry.cut = True, None
            self._writer.save_clip(self._report(entry, current), cut.packets)

    def _end(self, entry: _OpenEvent, event: Event, current: CameraFrame) -> None:
        # An event that was too short to be released goes by the majority of its checks.
        if not entry.is_announced and 2 * sum(entry.checks) < len(entry.checks):
            self._announce(entry, current)
        self.silenced += not entry.is_announced
        self._save_clip(entry, current)
        entry.event = replace(event, has_ended=True)
        self._writer.save_event(self._report(entry, current), entry.picture)
        self._writer.submit(self._reload_open_marks)

    def _report(self, entry: _OpenEvent, current: CameraFrame) -> EventReport:
        event, is_silenced = entry.event, not entry.is_announced
        ended = current.time if event.has_ended else None
        return EventReport(
            self._camera, event, entry.started, ended, entry.trace, is_silenced, current.dropped
        )
