"""A camera whose days pass in seconds: short videos stand at stated times, with nothing between them."""

import threading
from collections.abc import Callable, Generator, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from fastcdfg.video import Clip, Frame
from fastcdfg.video.camera import Camera, Outage, PacketLoss, Recovery
from fastcdfg.video.remux import TimedPacket
from fastcdfg.video.timing import FALLBACK_INTERVAL


class ScheduledCamera(Camera):
    """`schedule` pairs each start, in seconds, with a video, or with None for an outage."""

    def __init__(
        self,
        schedule: Iterable[tuple[float, Path | Clip | None]],
        source: str,
        stop: threading.Event,
        on_packet: Callable[[TimedPacket], None],
        **_: Any,
    ) -> None:
        super().__init__(source, stop)
        self._schedule, self._forward, self._start = schedule, on_packet, 0.0

    def _shift(self, timed: TimedPacket) -> None:
        self._forward(timed._replace(seconds=self._start + timed.seconds))

    def read(self) -> Generator[Frame | Outage | Recovery | PacketLoss, None, None]:
        down_since = None
        for start, video in self._schedule:
            self._start = start
            if self._stop.is_set():
                return
            if video is None:
                if down_since is None:
                    down_since, self.outages = self._start, self.outages + 1
                    yield Outage("a simulated outage", self.delivered)
                continue
            if down_since is not None:
                yield Recovery(self._start - down_since, self.delivered + 1)
                down_since = None
            for frame in Camera(video, self._stop, on_packet=self._shift).frames():
                self.delivered += 1
                seconds = (frame.number - 1) * FALLBACK_INTERVAL if frame.seconds is None else frame.seconds
                yield replace(frame, number=self.delivered, seconds=start + seconds)
