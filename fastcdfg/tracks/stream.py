"""Judges tracks as their rows arrive, and forgets those that have ended."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from fastcdfg.errors import InputError
from fastcdfg.tracks.features import new_carry
from fastcdfg.tracks.model import VERDICTS, Model, new_progress, probability
from fastcdfg.tracks.reading import report_set_aside, rows_in_memory, stream_rows
from fastcdfg.tracks.zones import inside
from fastcdfg_kernels.tree_walk import NEVER, PROGRESS

MAX_LIVE_TRACKS = 1_000_000

Event = dict[str, Any]

log = logging.getLogger("fastcdfg")


@dataclass(eq=False, slots=True)
class _Live:
    """A track in progress. It holds only the rows that are not yet in a closed slice."""

    id: int | str
    origin: int
    last_frame: int
    slice_end: int
    rows: list[list[float]] = field(default_factory=list)
    open_from: int = 0
    entry_frame: int = NEVER
    grade: int = 0
    ended: bool = False
    carry: np.ndarray = field(default_factory=lambda: new_carry(1)[0])
    progress: bytes = new_progress(1).tobytes()


class TrackStream:
    """Feed it rows in frame order with `push`; it returns an event for each change of verdict.

    A track's first event is `normal`, unless it starts in a zone. A track ends when the rows are more
    than `forget_after` frames from its last one; if its id returns after that, it is a new track.
    """

    def __init__(self, model: Model, anchor: str, forget_after: int | None = None) -> None:
        if forget_after is None:
            forget_after = max(30 * model.slicer.slice_frames, 2 * model.longest_gap)
        if forget_after < 1:
            raise InputError(f"tracks must be remembered for at least 1 frame, not {forget_after}")
        self.forget_after = forget_after
        self.set_aside: Counter[str] = Counter()
        self._model, self._anchor = model, anchor
        self._live: dict[str, _Live] = {}
        self._swept_at = 0

    def __len__(self) -> int:
        """The number of tracks that are remembered."""
        return len(self._live)

    def push(self, rows: Any) -> list[Event]:
        """Take any number of rows, as a data frame, a mapping of columns or an array."""
        return self._take(rows_in_memory(rows, self._anchor, self.set_aside), "tracks")

    def follow(self, text: Any, source: str) -> Iterator[list[Event]]:
        """The events of a binary stream of CSV or MOTChallenge text, as it arrives and until it ends."""
        seen, reported = False, set[str]()
        for rows in stream_rows(text, source, self._anchor, self.set_aside):
            seen |= not rows.is_empty()
            yield self._take(rows, source)
            # A live stream may never end, so each cause is also named when it first occurs.
            for cause in sorted((+self.set_aside).keys() - reported):
                log.warning("%s: setting aside rows %s", source, cause)
                reported.add(cause)
        yield self.close()
        report_set_aside(source, self.set_aside, any_left=seen)

    def _take(self, rows: pl.DataFrame, source: str) -> list[Event]:
        model, length = self._model, self._model.slicer.slice_frames
        frames, x, y = (rows[name].to_numpy() for name in ("frame", "x", "y"))
        samples = np.vstack([frames, x, y, model.slicer.extras(rows, source)]).T.tolist()
        events: list[Event] = []
        due: dict[_Live, None] = {}
        for name, frame, sample, in_zone in zip(
            rows["id"].to_list(), frames.tolist(), samples, inside(model.zone, x, y).tolist(), strict=True
        ):
            if abs(frame - self._swept_at) > self.forget_after // 4:
                self._swept_at = frame
                for key in [
                    k for k, t in self._live.items() if abs(frame - t.last_frame) > self.forget_after
                ]:
                    due[self._end(key)] = None
            track = self._live.get(key := str(name))
            if track is not None and abs(frame - track.last_frame) > self.forget_after:
                due[self._end(key)], track = None, None
            if track is None:
                if len(self._live) >= MAX_LIVE_TRACKS:
                    raise InputError(f"{source}: more than the limit of {MAX_LIVE_TRACKS:,} tracks at once")
                track = self._live[key] = _Live(name, frame, frame, frame + length)
                if not in_zone:
                    events.append(self._event(track, 0, frame, 0, None))
            if in_zone and track.entry_frame == NEVER:
                track.entry_frame, due[track] = frame, None
            if frame < track.last_frame:
                self.set_aside["that came after a later row of their track"] += 1
                continue
            if frame >= track.slice_end:
                track.slice_end = frame + length - (frame - track.origin) % length
                track.open_from, due[track] = len(track.rows), None
            track.last_frame = frame
            track.rows.append(sample)
        return sorted(events + self._judge(list(due)), key=lambda event: event["frame"])

    def close(self) -> list[Event]:
        """End every track."""
        return self._judge([self._end(key) for key in list(self._live)])

    def _end(self, key: str) -> _Live:
        track = self._live.pop(key)
        track.ended = True
        return track

    def _judge(self, tracks: list[_Live]) -> list[Event]:
        if not tracks:
            return []
        samples = np.array([row for track in tracks for row in track.rows]).T.copy()
        frames, x, y = samples[0].astype(np.int64), samples[1], samples[2]
        for array in frames, x, y:
            array.flags.writeable = False
        starts = np.cumsum([0, *(len(track.rows) for track in tracks)])
        carry, ended = (
            np.array([track.carry for track in tracks]),
            np.array([track.ended for track in tracks]),
        )
        progress = np.frombuffer(bytearray().join(track.progress for track in tracks), PROGRESS)
        progress["entry_frame"] = [track.entry_frame for track in tracks]
        self._model.advance(
            self._model.slicer.cut(starts, (frames, x, y, samples[3:]), carry, ended), progress
        )
        events = []
        for track, carried, state in zip(tracks, carry, progress, strict=True):
            track.carry, track.progress = carried.copy(), state.tobytes()
            track.rows, track.open_from = track.rows[track.open_from :], 0
            for grade, name in (1, "unusual"), (2, "alarm"):
                if grade > track.grade and (frame := int(state[f"{name}_frame"])) != NEVER:
                    track.grade, chance = grade, float(probability(state[f"{name}_log_odds"]))
                    events.append(self._event(track, grade, frame, state[f"{name}_node"], chance))
        return events

    def _event(self, track: _Live, grade: int, frame: int, node: int, chance: float | None) -> Event:
        tree = self._model.tree
        return {
            "id": track.id,
            "frame": frame,
            "verdict": VERDICTS[grade],
            "p_abnormal": float(tree.abnormal[0] / tree.tracks[0]) if chance is None else chance,
            "in_zone": grade == 2 and frame == track.entry_frame,
            "path": self._model.path_name(node),
            "path_tracks": int(tree.tracks[node]),
            "path_abnormal": int(tree.abnormal[node]),
        }
