"""A detector on a file, a camera device or a network address, as a stream of messages."""

import threading
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np

from fastcdfg.detector.cues.base import STILL_SECONDS
from fastcdfg.detector.detector import Detector
from fastcdfg.errors import InputError
from fastcdfg.events import Event
from fastcdfg.live.warm_up import warm_up
from fastcdfg.support.files import StrPath
from fastcdfg.video import Frame, report_rates
from fastcdfg.video.camera import Camera, Outage, PacketLoss

Message = dict[str, Any]

_LATENCY_EDGES = np.geomspace(1e-5, 100, 1000)  # seconds; neighbours differ by under 2%


def watch(
    detector: Detector,
    source: StrPath,
    *,
    fps: float | None = None,
    force_fps: float | None = None,
    false_alarm_rate: float | None = None,
    still: float = STILL_SECONDS,
    certificate: StrPath | None = None,
    scores: bool = False,
    stop: threading.Event | None = None,
) -> Iterator[Message]:
    """Messages of JSON values, each with a `type`, a `time` and the `camera`.

    The types are event_start, event_end, outage_start, outage_end, damage and summary, and with `scores`
    there is a score for each frame. A file ends by itself. A live source is reopened whenever it fails, and
    ends only when `stop` is set. `fps` is the rate of a source that states none, and `force_fps` overrides
    a stated one. `certificate` is a PEM file by which to trust an HTTPS or RTSPS camera.
    """
    camera = Camera(source, stop, fps=fps, force_fps=force_fps, certificate=certificate)
    if camera.clip:
        report_rates([camera.clip], fps)
    else:
        with detector.runtime.limited():
            warm_up(detector)
    watcher = _Watcher(detector, camera, false_alarm_rate, still, scores=scores)
    yield from detector.runtime.limited_steps(watcher.messages())


class _Watcher:
    def __init__(
        self,
        detector: Detector,
        camera: Camera,
        false_alarm_rate: float | None,
        still: float,
        *,
        scores: bool,
    ) -> None:
        self._camera, self._scores = camera, scores
        self._analyzer = detector.analyzer(
            fps=camera.fps, false_alarm_rate=false_alarm_rate, still=still, name=camera.name
        )
        self._scored = self._last_number = self._events = self._outages = 0
        self._down_since: float | None = None
        self._latencies = np.zeros(len(_LATENCY_EDGES) + 1, int)

    def messages(self) -> Iterator[Message]:
        for item in self._camera.read():
            if isinstance(item, Frame):
                yield from self._score(item)
            elif isinstance(item, Outage):
                yield from self._outage(item.reason)
            elif isinstance(item, PacketLoss):
                yield self._message("damage", frame=item.frame)
        yield from self._event_messages(self._analyzer.close())
        yield self._summary()

    def _score(self, frame: Frame) -> Iterator[Message]:
        try:
            events = self._analyzer.push(frame)
        except InputError as error:
            # At the start this is the wrong camera. A later change of its picture may yet be undone.
            if not (self._scored and self._camera.is_live):
                raise
            yield from self._outage(str(error)) if self._down_since is None else ()
            return
        self._scored, self._last_number = self._scored + 1, frame.number
        if self._camera.is_live:
            self._latencies[_LATENCY_EDGES.searchsorted(time.monotonic() - self._camera.arrival)] += 1
        if self._down_since is not None:
            seconds, self._down_since = round(time.monotonic() - self._down_since, 3), None
            yield self._message("outage_end", seconds=seconds, frame=frame.number)
        yield from self._event_messages(events)
        if self._scores:
            result = self._analyzer.latest
            yield self._message("score", frame=frame.number, score=result.score, alarm=bool(result.alarm))

    def _outage(self, reason: str) -> Iterator[Message]:
        yield from self._event_messages(self._analyzer.close())
        if self._down_since is None:
            self._down_since, self._outages = time.monotonic(), self._outages + 1
        yield self._message("outage_start", reason=reason, frame=self._last_number)

    def _event_messages(self, events: Iterable[Event]) -> Iterator[Message]:
        for event in events:
            self._events += not event.has_ended
            yield self._message(event.message_type, **event.as_json(), dropped=self._dropped)

    @property
    def _dropped(self) -> int:
        return self._last_number - self._scored

    def _message(self, message_type: str, /, **content: Any) -> Message:
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        return {"type": message_type, "time": now, "camera": self._camera.name, **content}

    def _summary(self) -> Message:
        summary = self._message(
            "summary",
            frames=self._scored,
            dropped=self._dropped,
            damaged=self._camera.damaged,
            events=self._events,
            outages=self._outages,
        )
        if self._latencies.any():
            shares = self._latencies.cumsum() / self._latencies.sum()
            seconds = _LATENCY_EDGES.take(shares.searchsorted([0.5, 0.99]), mode="clip")
            summary["latency_p50_ms"], summary["latency_p99_ms"] = (1000 * seconds).round(2).tolist()
        return summary
