"""A camera as one run of frames, however often its connection fails."""

import copy
import logging
import os
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import cache
from itertools import chain
from typing import NamedTuple

import av

from fastcdfg.errors import InputError
from fastcdfg.support.files import StrPath
from fastcdfg.support.redaction import without_secrets
from fastcdfg.video.address import check_address, is_live
from fastcdfg.video.clip import Clip, report_warnings
from fastcdfg.video.connection import (
    Arrival,
    Connection,
    ConnectionLost,
    PasswordRefused,
    packet_identity,
)
from fastcdfg.video.files import VideoClip
from fastcdfg.video.find import check_rates, find_clips
from fastcdfg.video.frame import Frame
from fastcdfg.video.reader import ConnectionReader, ReceivedFrame
from fastcdfg.video.remux import TimedPacket, lasting_copy
from fastcdfg.video.timeline import Timeline
from fastcdfg.video.timing import FALLBACK_INTERVAL
from fastcdfg.video.tls import check_certificate

log = logging.getLogger("fastcdfg")

FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.5, 15.0
REFUSED_RETRY_SECONDS = 30 * 60.0
"""Cameras lock an account after a few wrong passwords, and commonly for half an hour."""
STEADY_SECONDS = 10.0
"""A connection that lasts this long starts the back-off afresh."""
_REMEMBERED_PACKETS = 4096  # More than the HLS segments that a new connection can repeat.


class Outage(NamedTuple):
    cause: str  # never with the address
    frame: int  # the last one before it
    is_refused: bool = False  # The password was wrong.

    @property
    def reason(self) -> str:
        """The cause, and for a refused password what happens next."""
        wait = (
            f"; the next try is in {REFUSED_RETRY_SECONDS / 60:g} minutes, so that the camera does not lock"
        )
        return self.cause + (wait if self.is_refused else "")

    def warn(self, camera: str) -> None:
        log.warning("warning: %s: an outage after frame %d: %s", camera, self.frame, self.reason)


class Recovery(NamedTuple):
    seconds: float  # how long the outage lasted
    frame: int  # the first one after it


class PacketLoss(NamedTuple):
    frame: int  # the first of a run of frames that are damaged or lost


class Camera:
    """An address, a device or one clip. Wrong arguments are refused here, before any connection is made.

    `fps` is the rate of a source that states none, and `force_fps` overrides a stated one. `certificate`
    is a PEM file that holds the camera's own certificate, or its issuer's. `on_packet` is shown every
    packet in decoding order, on the thread that reads, and also those whose frames are dropped.
    """

    def __init__(
        self,
        source: StrPath | Clip,
        stop: threading.Event | None = None,
        *,
        fps: float | None = None,
        force_fps: float | None = None,
        certificate: StrPath | None = None,
        on_packet: Callable[[TimedPacket], None] | None = None,
    ) -> None:
        self._stop, self._on_packet = stop or threading.Event(), on_packet
        self._timeline = Timeline(*check_rates(fps, force_fps))
        self.is_live = is_live(source)
        self.clip: Clip | None = None
        if self.is_live and not isinstance(source, Clip):
            self._address = check_address(os.fspath(source))
            self.name = without_secrets(self._address)
        else:
            self.clip, *others = find_clips(source, fps, force_fps)
            self.name, self._address = str(self.clip), ""
            if others:
                raise InputError(f"{source}: one clip is needed, and this folder holds {1 + len(others)}")
        self._certificate = None if certificate is None else check_certificate(certificate, self._address)
        self._is_segmented = ".m3u8" in self._address.lower()
        self._seen_packets: dict[tuple[int | None, int], None] = {}
        self.delivered = self.dropped = self.damaged = self.outages = 0
        self.arrival = time.monotonic()
        """When the last frame's packet came, on the monotonic clock."""

    @property
    def fps(self) -> float | None:
        """The typical rate; of a live camera, as measured over its last frames."""
        return self.clip.fps if self.clip else self._timeline.fps

    def read(self) -> Generator[Frame | Outage | Recovery | PacketLoss, None, None]:
        """Frames, with each outage, recovery and loss of packets among them.

        It ends when `stop` is set, or when a file or a recording does.
        """
        was_damaged = False
        for item in self._read_clip(self.clip) if self.clip else self._reconnecting():
            if not isinstance(item, ReceivedFrame):
                yield item
                continue
            frame, self.arrival, follows_loss = item
            if (frame.is_damaged or follows_loss) and not was_damaged:
                yield PacketLoss(self.delivered + self.dropped + 1 if follows_loss else frame.number)
            was_damaged, self.delivered = frame.is_damaged, self.delivered + 1
            self.dropped, self.damaged = frame.number - self.delivered, self.damaged + was_damaged
            yield frame

    def frames(self) -> Iterator[Frame]:
        """The frames alone. Outages and damage are logged."""
        for item in self.read():
            if isinstance(item, Frame):
                yield item
            elif isinstance(item, Outage):
                item.warn(self.name)
            elif isinstance(item, PacketLoss) and self.is_live:
                log.warning("warning: %s: packets were lost, and frame %d is damaged", self.name, item.frame)

    def _read_clip(self, clip: Clip) -> Iterator[ReceivedFrame]:
        if isinstance(clip, VideoClip) and (on_packet := self._on_packet):
            clip, template = copy.copy(clip), cache(lasting_copy)

            def show(packet: av.Packet, place: int, seconds: float | None) -> None:
                seconds = place * FALLBACK_INTERVAL if seconds is None else seconds
                on_packet(TimedPacket(packet, seconds, template(packet.stream)))

            clip.on_packet = show
        for frame in clip.frames():
            yield ReceivedFrame(frame, time.monotonic())
            if self._stop.is_set():
                break
        report_warnings(clip, clip.warnings)

    def _reconnecting(self) -> Iterator[ReceivedFrame | Outage | Recovery]:
        retry_seconds, down_since, was_refused = FIRST_RETRY_SECONDS, None, False
        while not self._stop.is_set():
            opened, delivered = time.monotonic(), self.delivered
            connection = Connection(
                self._address, self._stop, self._certificate, is_segmented=self._is_segmented
            )
            try:
                with closing(connection):
                    for received in self._follow(connection):
                        if down_since is not None:
                            yield Recovery(time.monotonic() - down_since, received.frame.number)
                            down_since, was_refused = None, False
                        yield received
                return
            except ConnectionLost as lost:
                reason, is_refused = str(lost), isinstance(lost, PasswordRefused)
            last = self.delivered + self.dropped
            if connection.is_recording and self.delivered > delivered:
                raise InputError(f"{self.name}: the recording broke off after frame {last}: {reason}")
            is_news = down_since is None or (is_refused and not was_refused)
            if down_since is None:
                down_since, self.outages = time.monotonic(), self.outages + 1
                if down_since - opened > STEADY_SECONDS:
                    retry_seconds = FIRST_RETRY_SECONDS
            was_refused |= is_refused
            if is_news:
                yield Outage(reason, last, is_refused)
            self._stop.wait(REFUSED_RETRY_SECONDS if is_refused else retry_seconds)
            retry_seconds = min(2 * retry_seconds, MAX_RETRY_SECONDS)

    def _follow(self, connection: Connection) -> Iterator[ReceivedFrame]:
        arrivals = connection.arrivals()
        if (first := next(arrivals, None)) is None:
            return
        if connection.is_recording and self.delivered:
            raise ConnectionLost("the stream ended")  # What was live is now offered again from its start.
        self._is_segmented = connection.is_segmented
        reader = ConnectionReader(connection, self._timeline, self.name, self._on_packet)
        yield from reader.frames(filter(self._is_new, chain([first], arrivals)))

    def _is_new(self, arrival: Arrival) -> bool:
        """A new connection to an HLS stream starts with a segment that may have been read already."""
        if not self._is_segmented:
            return True
        key = packet_identity(arrival.packet)
        if key in self._seen_packets:
            return False
        self._seen_packets[key] = None
        if len(self._seen_packets) > _REMEMBERED_PACKETS:
            del self._seen_packets[next(iter(self._seen_packets))]
        return True
