"""A video file as a clip."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import av
import numpy as np

from fastcdfg.errors import InputError
from fastcdfg.video.clip import Clip, Damage, check_frame_size
from fastcdfg.video.decoded_pixels import DecodedPixels
from fastcdfg.video.decoding import Decoded, Decoder, decoder_threads, has_timestamps, stated_rate
from fastcdfg.video.demuxing import display_places, missing_end, needed_groups, readable_packets, scan_packets
from fastcdfg.video.frame import Frame
from fastcdfg.video.timing import frame_times, is_pause, typical_rate

PacketCallback = Callable[[av.Packet, int, float | None], None]

_SKIPPED = Decoded(None, is_damaged=False)


class VideoClip(Clip):
    """Its packets are read once when it is opened, for their number and their times."""

    is_encoded = True
    on_packet: PacketCallback | None = None
    """If set, it is shown each packet that is about to be decoded, with its index as shown and its time."""

    def __init__(self, path: Path, fps: float | None, name: str) -> None:
        super().__init__(name, path, fps)
        self.files = [path]
        with self._open() as stream:
            check_frame_size(self, stream.cctx.width, stream.cctx.height)
            shown, decoded, self._is_key, end, end_byte = scan_packets(stream)
            # AVI stores only the order of decoding, and FFmpeg guesses the rest.
            is_shown_known = stream.container.format.name != "avi" and not np.isnan(shown).any()
            self._places = display_places(shown, decoded) if is_shown_known else np.arange(len(shown))
            # A bare stream that was copied into a container has timestamps in decoding order too.
            self._is_ordered = bool(np.any(np.diff(self._places) < 0)) or not stream.cctx.has_b_frames
            stamps = shown[np.argsort(self._places)] if is_shown_known else decoded
            stated = stated_rate(stream)
            self._times = frame_times(stamps, stated) if has_timestamps(stream) else None
            self.fps = stated or fps if self._times is None else typical_rate(np.diff(self._times), stated)
            self._missing_end = missing_end(stream, len(shown), end, end_byte, self.fps)

    @contextmanager
    def _open(self) -> Iterator[av.VideoStream]:
        try:
            # A file must not be able to name a network address, as a playlist in disguise would.
            container = av.open(self.files[0], options={"protocol_whitelist": "file"})
        except av.FFmpegError as error:
            raise InputError(f"{self}: cannot be read as video ({error.strerror})") from error
        with container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.cctx is None:
                raise InputError(f"{self}: the file holds no video that can be decoded")
            # FFmpeg would draw a text file as a scrolling terminal.
            if stream.cctx.name == "ansi":
                raise InputError(f"{self}: this is text, and not video")
            try:
                yield stream
            except av.FFmpegError as error:
                raise InputError(f"{self}: cannot be read to its end ({error.strerror})") from error

    @property
    def length(self) -> int:
        return len(self._places)

    def _force_rate(self, fps: float) -> None:
        if self._times is not None and self.fps:
            steps = np.diff(self._times)
            self._times = np.cumsum(np.r_[0.0, np.where(is_pause(steps, 1 / self.fps), steps, 1 / fps)])
        super()._force_rate(fps)

    def seconds_at(self, index: int) -> float | None:
        if self._times is None or not self.fps:
            return super().seconds_at(index)
        known = min(index, len(self._times) - 1)
        return float(self._times[known]) + (index - known) / self.fps

    def _decode(self, wanted: np.ndarray) -> Iterator[Frame | Damage | None]:
        number, place = 0, -1
        with self._open() as stream:
            for (is_lost, is_damaged), run in groupby(self._decoded(stream, wanted), _condition):
                first = number + 1
                for picture, _ in run:
                    number, place = number + 1, place + 1
                    if picture is None:
                        yield Damage(self.seconds_at(place)) if is_damaged else None
                        continue
                    if self._is_ordered and picture.pts is not None:
                        place = max(place, picture.pts)
                    yield Frame(
                        number, self.seconds_at(place), DecodedPixels(picture), is_damaged, picture.key_frame
                    )
                if is_damaged:
                    self.warnings.append(_damage_warning(first, number, is_lost=is_lost))
        if self._missing_end:
            self.warnings.append(self._missing_end)

    def _decoded(self, stream: av.VideoStream, wanted: np.ndarray) -> Iterator[Decoded]:
        """Each picture has its place in the clip as its `pts`, since real timestamps may wrap or repeat."""
        decoder = Decoder(stream, is_ordered=self._is_ordered, threads=decoder_threads(stream))
        groups = needed_groups(self._places, self._is_key, wanted) if self._is_ordered else {}
        count = shown = 0
        may_skip = is_skipping = False
        for packet in readable_packets(stream.container, stream):
            if packet.is_discard:
                yield from () if is_skipping else decoder.decode(packet)
                continue
            if count == self.length:  # The file is still being recorded.
                break
            if may_skip and count in groups:
                if not groups[count] and not is_skipping:
                    yield from decoder.drain()
                is_skipping = not groups[count]
            if is_skipping:
                count += 1
                yield _SKIPPED
                continue
            place, count, pts = int(self._places[count]), count + 1, packet.pts
            if self.on_packet:
                packet.pts = pts = None if self._times is None else pts
                self.on_packet(packet, place, self.seconds_at(place))
            packet.pts = place
            decoded = list(decoder.decode(packet))
            packet.pts = pts
            for each in decoded:
                may_skip, shown = may_skip or _is_fresh_start(each.picture, shown), shown + 1
                yield each
        yield from decoder.decode(None)


def _is_fresh_start(picture: av.VideoFrame | None, shown: int) -> bool:
    """Whether a later key frame is a whole picture, and each packet so far has been one frame.

    Some cameras refresh the picture a strip at a time, and still mark key frames. Interlaced video may have
    two packets for a frame. Neither can be decoded in part.
    """
    if picture is None or not picture.key_frame:
        return False
    return picture.pict_type == av.video.frame.PictureType.I and 0 < shown == picture.pts


def _condition(decoded: Decoded) -> tuple[bool, bool]:
    return decoded.picture is None, decoded.is_damaged


def _damage_warning(first: int, last: int, *, is_lost: bool) -> str:
    frames = f"frame {first}" if first == last else f"frames {first} to {last}"
    if not is_lost:
        cause = ", as the recording starts between key frames or is damaged there" if first == 1 else ""
        return f"{frames} could be decoded only in part{cause}"
    if first > 1:
        return f"{frames} cannot be decoded, so frame {first - 1} is repeated"
    frames = "the first frame" if last == 1 else f"the first {last} frames"
    return (
        f"{frames} cannot be decoded, as the recording starts between key frames or is damaged there, "
        f"so frame {last + 1} is repeated"
    )
