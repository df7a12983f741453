"""Recording a camera for some minutes, as clips that can then be read any number of times."""

import logging
import shutil
import tempfile
import threading
import weakref
from contextlib import closing
from pathlib import Path

from fastcdfg.errors import InputError
from fastcdfg.support.files import StrPath
from fastcdfg.video.camera import Camera, Outage
from fastcdfg.video.clip import Clip
from fastcdfg.video.files import VideoClip
from fastcdfg.video.frame import Frame
from fastcdfg.video.remux import TimedPacket, clip_suffix, remux

log = logging.getLogger("fastcdfg")

MAX_CLIP_BYTES = 64 << 20
"""Packets wait in memory until they make this much, and the next key frame then starts a new clip."""


class _TemporaryFolder:
    """It is removed when nothing refers to it any more, or at exit."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="fastcdfg-recording-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class _RecordedClip(VideoClip):
    def __init__(self, folder: _TemporaryFolder, file: Path, name: str) -> None:
        super().__init__(file, None, name)
        self.path, self._folder = None, folder


class _Spool:
    """Collects packets into files. Each file is of one connection, and starts with a key frame."""

    def __init__(self) -> None:
        self.folder, self.files = _TemporaryFolder(), list[Path]()
        self._packets: list[TimedPacket] = []
        self._bytes = 0

    def add(self, timed: TimedPacket) -> None:
        is_full = self._bytes > MAX_CLIP_BYTES and timed.packet.is_keyframe
        if self._packets and (is_full or timed.stream is not self._packets[0].stream):
            self.flush()
        if self._packets or timed.packet.is_keyframe:
            self._packets.append(timed)
            self._bytes += timed.packet.size

    def flush(self) -> None:
        packets, self._packets, self._bytes = self._packets, [], 0
        if len(packets) > 1:
            self.files.append(self.folder.path / f"{len(self.files)}{clip_suffix(packets)}")
            self.files[-1].write_bytes(remux(packets))


def record(address: str, minutes: float, fps: float | None, certificate: StrPath | None) -> list[Clip]:
    """The minutes count from the first frame. A camera that gives none is an error at once."""
    stop, spool = threading.Event(), _Spool()
    camera = Camera(address, stop, fps=fps, certificate=certificate, on_packet=spool.add)
    timer = threading.Timer(min(60 * minutes, threading.TIMEOUT_MAX), stop.set)
    timer.daemon = True
    try:
        with closing(camera.read()) as items:
            for item in items:
                if isinstance(item, Outage) and not camera.delivered:
                    raise InputError(f"{camera.name}: {item.cause}")
                if isinstance(item, Outage):
                    item.warn(camera.name)
                elif isinstance(item, Frame):
                    if item.seconds is None:
                        raise InputError(f"{camera.name}: the frame rate is unknown; give it with --fps")
                    if camera.delivered == 1:
                        log.info("Recording %s for %g minutes", camera.name, minutes)
                        timer.start()
                    if item.seconds >= 60 * minutes:
                        break
    finally:
        timer.cancel()
    spool.flush()
    if not spool.files:
        raise InputError(f"{camera.name}: no frames that can be decoded came in {minutes:g} minutes")
    return [
        _RecordedClip(spool.folder, file, f"{camera.name}, part {part}" if part > 1 else camera.name)
        for part, file in enumerate(spool.files, 1)
    ]
