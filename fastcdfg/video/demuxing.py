"""What a video file's packets tell without being decoded: the frames' times and order, and a missing end."""

from array import array
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

_BLOCK_FRAMING_BYTES = 64  # Matroska puts fewer around a frame; any more after the last belong to another
_MATROSKA_INDEX_ID = bytes.fromhex("1C53BB6B")  # of the element Cues


def readable_packets(container: av.container.Container, *streams: av.VideoStream) -> Iterator[av.Packet]:
    """The packets that hold data, of all streams by default, as far as the file can be read."""
    assert isinstance(container, av.container.InputContainer)
    try:
        yield from (packet for packet in container.demux(*streams) if packet.size)
    except (av.error.InvalidDataError, av.error.EOFError):
        return


def scan_packets(stream: av.VideoStream) -> tuple[np.ndarray, np.ndarray, np.ndarray, float, int]:
    """For each frame, the seconds or NaN at which it is shown and decoded, and whether it is a key frame.

    Last come the second and the byte at which the packets of all streams end.
    """
    stamps, ends, index, end_byte = array("d"), dict[int, int](), stream.index, 0
    for packet in readable_packets(stream.container):
        pts, dts, owner = packet.pts, packet.dts, packet.stream_index
        end_byte = (packet.pos or 0) + packet.size
        if pts is not None:
            ends[owner] = max(ends.get(owner, pts), pts + (packet.duration or 0))
        if owner == index and not packet.is_discard:
            stamps.extend(
                (np.nan if pts is None else pts, np.nan if dts is None else dts, packet.is_keyframe)
            )
    columns = np.array(stamps).reshape(-1, 3).T
    shown, decoded = columns[:2] * float(stream.time_base or 0)
    streams = stream.container.streams
    end = max((end * float(streams[i].time_base or 0) for i, end in ends.items()), default=0)
    return shown, decoded, columns[2] > 0, end, end_byte


def display_places(shown: np.ndarray, decoded: np.ndarray) -> np.ndarray:
    """Each packet's index in the order shown. Timestamps are sorted only between two jumps back."""
    runs = np.cumsum(np.diff(decoded, prepend=np.nan) < 0)
    return np.argsort(np.lexsort((shown, runs)))


def missing_end(
    stream: av.VideoStream, count: int, end: float, end_byte: int, fps: float | None
) -> str | None:
    """A warning if the file's header declares more than the file holds, or the file ends within a frame."""
    container, unit = stream.container, float(stream.time_base or 0)
    assert isinstance(container, av.container.InputContainer)
    kind = container.format.name
    if kind.startswith("matroska") and not container.duration:
        # A recorder writes the duration and the index last, so one that was killed leaves neither.
        with Path(container.name).open("rb") as file:
            file.seek(end_byte)
            rest = file.read(_BLOCK_FRAMING_BYTES)
        is_short = len(rest) == _BLOCK_FRAMING_BYTES and _MATROSKA_INDEX_ID not in rest
        return f"the file is cut off after {count} frames, within the next one" if is_short else None
    if kind.startswith(("matroska", "flv")):
        declared = (container.duration or 0) / av.time_base
    elif kind == "avi":  # Its count includes the empty slots of frames that were never taken.
        declared = stream.frames * unit
    else:
        # An edit list hides frames on purpose, and shortens the duration to match.
        is_short = stream.frames > count + 1 and count + 2 < (stream.duration or np.inf) * unit * (
            stream.average_rate or np.inf
        )
        return (
            f"the file ends after {count} of the {stream.frames} frames that it declares"
            if is_short
            else None
        )
    if fps and end + 2 / fps < declared:
        return (
            f"the file ends after {count} frames, at {end:.1f} of the {declared:.1f} seconds that it declares"
        )
    return None


def needed_groups(places: np.ndarray, is_key: np.ndarray, wanted: np.ndarray) -> dict[int, bool]:
    """By its first packet, whether each closed group of pictures holds a wanted frame."""
    if wanted.all():
        return {}
    order = np.arange(len(places))
    # Every earlier packet is shown before such a key frame, and every later one after it.
    starts = np.flatnonzero(is_key & (places == order) & (np.maximum.accumulate(places) == order))
    return dict(zip(starts.tolist(), np.logical_or.reduceat(wanted, starts).tolist(), strict=True))
