"""The one decoding loop, for files and cameras."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import av
import cv2

from fastcdfg.video.timing import MIN_INTERVAL

THREADED_PIXELS = 1280 * 720
"""From this frame size, decoding costs more than scoring, and gains from threads of its own."""
MAX_DECODER_THREADS = 4
"""With these the scorer is the slower, and each further thread only holds more frames in memory."""
MAX_DAMAGED_FRAMES = 750
"""Half a minute at 25 frames/s. A stream with no key frames has refreshed its picture by then."""
_MAX_DELAY_FRAMES = 64  # No decoder holds more back; H.264 allows 16.


class Decoded(NamedTuple):
    picture: av.VideoFrame | None  # None stands for a frame that was lost
    is_damaged: bool


class Decoder:
    """Gives frames in the order shown, and accounts for those that it loses.

    A decoder reorders frames, and at the start or after an error drops some without a word. There, a
    packet is lost if a frame with a later timestamp comes out before its own. Unless `is_ordered`, the
    timestamps are in decoding order, and show that only at a key frame.
    """

    def __init__(self, stream: av.VideoStream, *, is_ordered: bool = True, threads: int = 1) -> None:
        self._stream, self._is_ordered, self._threads = stream, is_ordered, threads
        stream.cctx.thread_type, stream.cctx.thread_count = "AUTO", threads
        self._waiting: list[int] = []
        self._corrupt: set[int | None] = set()
        self._has_started = self._has_failed = False
        self._damaged_left, self._is_first_packet = 0, True

    def decode(self, packet: av.Packet | None) -> Iterator[Decoded]:
        """What this packet brings out. None marks the end of the stream."""
        # The MPEG-4 decoder draws the frames before the first key frame over grey, with no error.
        if packet is not None and self._is_first_packet and not packet.is_keyframe:
            self._damaged_left = MAX_DAMAGED_FRAMES
        self._is_first_packet = False
        if packet is not None and not packet.is_discard:
            if packet.pts is not None:
                heapq.heappush(self._waiting, packet.pts)
            if packet.is_corrupt:
                self._corrupt.add(packet.pts)
        try:
            pictures = self._stream.decode(packet)
        except av.FFmpegError:
            self._has_failed, pictures = True, []
            if packet is not None and packet.pts is None:
                yield self._lost()
        for picture in pictures:
            yield from self._account_for(picture)
        # Where threads still hold the last packets, PyAV hides an error among them.
        if packet is None and (self._has_failed or len(self._waiting) < self._threads):
            yield from (self._lost() for _ in self._waiting)

    def drain(self) -> Iterator[Decoded]:
        """The frames that are still held back. Decoding may then go on from any later key frame."""
        yield from self.decode(None)
        self._stream.cctx.flush_buffers()
        self._waiting.clear()

    def _account_for(self, picture: av.VideoFrame) -> Iterator[Decoded]:
        waiting, pts = self._waiting, picture.pts
        may_have_lost = self._has_failed or self._damaged_left or not self._has_started
        # The H.265 decoder leaves out, with no error, every frame whose reference is missing.
        may_have_lost = may_have_lost or (picture.key_frame and self._stream.cctx.name == "hevc")
        if may_have_lost and pts is not None and (self._is_ordered or picture.key_frame):
            while waiting and waiting[0] < pts:
                heapq.heappop(waiting)
                yield self._lost()
        # The two fields of an interlaced frame may come in a packet each.
        for _ in range(min(len(waiting), 1 + (len(waiting) > _MAX_DELAY_FRAMES))):
            heapq.heappop(waiting)
        self._has_started = True
        if picture.is_corrupt or pts in self._corrupt:
            self._corrupt.discard(pts)
            self._damaged_left = MAX_DAMAGED_FRAMES
        else:
            # Later frames are predicted from a damaged one, so only a key frame clears the picture.
            self._damaged_left = 0 if picture.key_frame else max(0, self._damaged_left - 1)
        yield Decoded(picture, self._damaged_left > 0)

    def _lost(self) -> Decoded:
        self._damaged_left = MAX_DAMAGED_FRAMES
        return Decoded(None, True)


def decoder_threads(stream: av.VideoStream) -> int:
    """For a file. Threads delay each frame, so a camera gets one. OpenCV's count is the Runtime's limit."""
    is_large = stream.cctx.width * stream.cctx.height >= THREADED_PIXELS
    return min(max(cv2.getNumThreads(), 1), MAX_DECODER_THREADS) if is_large else 1


def has_timestamps(stream: av.VideoStream) -> bool:
    """FFmpeg makes up timestamps, at 25 frames/s, for bare streams and for runs of JPEG images."""
    kind = stream.container.format
    is_bare = kind.flags & av.format.Flags.no_timestamps.value
    return not (is_bare or kind.name == "mpjpeg" or kind.name.endswith(("_pipe", "image2")))


def stated_rate(stream: av.VideoStream) -> float | None:
    """The nominal frames per second. Some encoders write their clock's rate in its place, which is none."""
    rates = [stream.average_rate, stream.guessed_rate] if has_timestamps(stream) else [stream.cctx.framerate]
    return next((float(rate) for rate in rates if rate and 0 < rate <= 1 / MIN_INTERVAL), None)
