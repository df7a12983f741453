"""A camera's recent packets, and stretches of them kept for clips. Nothing is decoded or encoded here."""

import math
from collections import deque
from dataclasses import dataclass, field

from fastcdfg.video.remux import TimedPacket

MAX_CLIP_SECONDS = 60.0  # after the moment asked for; the video recorder has the rest
MAX_BYTES = 32 << 20  # of one cut, and of the buffer: a minute at 4 Mbit/s


@dataclass(eq=False)
class PacketCut:
    """Packets from a key frame on. It grows until `until`, its size limit, or the end of the connection."""

    until: float  # on the frames' clock
    to_key_frame: bool = False  # Go on to the next key frame, where another cut can follow without a gap.
    packets: list[TimedPacket] = field(default_factory=list)
    size: int = 0
    is_complete: bool = False

    def add(self, timed: TimedPacket) -> None:
        is_key = timed.packet.is_keyframe
        if self.size >= MAX_BYTES or (timed.seconds > self.until and (is_key or not self.to_key_frame)):
            self.is_complete = True
        elif not self.is_complete and (self.packets or is_key):
            self.packets.append(timed)
            self.size += timed.packet.size

    @property
    def seconds(self) -> float:
        return self.packets[-1].seconds - self.packets[0].seconds if self.packets else 0.0


class PacketBuffer:
    def __init__(self, keep_seconds: float) -> None:
        self._keep_seconds = keep_seconds
        self._groups: deque[PacketCut] = deque()  # each from one key frame to the next
        self._cuts: list[PacketCut] = []
        self._size = 0
        self._stream: object = None

    def add(self, timed: TimedPacket) -> None:
        if timed.stream is not self._stream:
            self.clear()
            self._stream = timed.stream
        groups = self._groups
        if timed.packet.is_keyframe:
            groups.append(PacketCut(math.inf))
        if groups:
            groups[-1].add(timed)
            self._size += timed.packet.size
        oldest = timed.seconds - self._keep_seconds
        while self._size > MAX_BYTES or (len(groups) > 1 and groups[1].packets[0].seconds <= oldest):
            self._size -= groups.popleft().size
        if self._cuts:
            self._cuts = [cut for cut in self._cuts if not cut.is_complete]
            for cut in self._cuts:
                cut.add(timed)

    def cut(self, since: float, until: float, *, to_key_frame: bool = False) -> PacketCut:
        """From the last key frame at or before `since`, or else from the oldest that is kept."""
        first = max(
            (i for i, group in enumerate(self._groups) if group.packets[0].seconds <= since), default=0
        )
        cut = PacketCut(until, to_key_frame)
        for group in list(self._groups)[first:]:
            for timed in group.packets:
                cut.add(timed)
        self._cuts.append(cut)
        return cut

    def clear(self) -> None:
        """Another connection's packets cannot continue these."""
        for cut in self._cuts:
            cut.is_complete = True
        self._groups.clear()
        self._cuts, self._size, self._stream = [], 0, None
