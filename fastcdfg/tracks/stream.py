"""Judges tracks as their rows arrive, and forgets those that have ended."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from fastcdfg.errors import InputError
from fastcdfg.events import Event
from fastcdfg.tracks.active import ActiveTracks
from fastcdfg.tracks.messages import FrameTimes, Message, StreamOutput
from fastcdfg.tracks.model import TrackModel
from fastcdfg.tracks.reading import exported_rows, report_set_aside, rows_in_memory, stream_rows
from fastcdfg.tracks.thresholds import RunningThresholds
from fastcdfg.tracks.trackset import Tracks
from fastcdfg.tracks.unit_checks import ENOUGH_TRACKS, check_units
from fastcdfg.tracks.units import Units

MAX_LIVE_TRACKS = 1_000_000
MAX_VIDEOS = 10_000
FORGET_SLICES = 30  # about four typical tracks; a tracker that loses an object for longer gives it a new id
ROWS_PER_UPDATE, STEADY_ROWS_PER_UPDATE = 1 << 14, 1 << 16
"""Thresholds are brought up to date after about a hundred tracks, or less often while the scene is steady.
Counting rows, and not calls, makes the verdicts the same however the rows are batched."""
MAX_CHECKED_ROWS = 1 << 16
"""The units are checked on the first rows, until there are enough tracks or so many rows."""

log = logging.getLogger("fastcdfg")


class TrackStream:
    """Judges rows that come in frame order. Feed it with `push` for dictionaries, or `update` for events.

    A track ends when its video is more than `forget_after` frames from its last row. If its id returns
    after that, it is a new track. `thresholds` is None if they are fixed.
    """

    def __init__(
        self,
        model: TrackModel,
        anchor: str,
        units: Units,
        forget_after: int | None,
        camera: str | None,
        thresholds: RunningThresholds | None,
    ) -> None:
        if forget_after is None:
            forget_after = max(FORGET_SLICES * model.slicer.slice_frames, 2 * model.longest_gap)
        if forget_after < 1:
            raise InputError(f"tracks must be remembered for at least 1 frame, not {forget_after}")
        self.forget_after, self.thresholds = forget_after, thresholds
        self.set_aside: Counter[str] = Counter()
        self._model, self._anchor, self._units, self._camera = model, anchor, units, camera
        self._times, self._path_name = FrameTimes(units.fps or model.fps), lru_cache(1 << 12)(model.path_name)
        self._videos: dict[str | None, ActiveTracks] = {}
        self._row_count, self._next_update, self._unknown_types = 0, ROWS_PER_UPDATE, set[str]()
        self._first_rows: list[pl.DataFrame] | None = []  # None once their units are known to be right

    def __len__(self) -> int:
        """The number of tracks that are remembered."""
        return sum(map(len, self._videos.values()))

    def push(
        self, rows: Any = None, *, frame: int | None = None, seconds: float | None = None
    ) -> list[Message]:
        """Take any number of rows, and return a dictionary for each change of verdict.

        `rows` is a data frame, a mapping of columns or an array. `frame` says how far the video has come,
        so that tracks end on time in an empty scene, and `seconds` is the time of that frame.
        A track's first verdict is `normal`, unless it starts in a zone.
        """
        return self._step(rows, frame, seconds).sorted_messages()

    def update(
        self, rows: Any = None, *, frame: int | None = None, seconds: float | None = None
    ) -> list[Event]:
        """As `push`, but return the events that start or end. One ends with its track or its verdict."""
        return self._step(rows, frame, seconds).events

    def follow(self, text: Any, source: str) -> Iterator[list[Message]]:
        """`push` a binary stream of CSV or MOTChallenge text, as it arrives and until it ends."""
        return self._follow(stream_rows(text, source, self._anchor, self.set_aside), source)

    def replay(self, export: str) -> Iterator[list[Message]]:
        """`push` the rows of Ultralytics' labels or of a CVAT file, in frame order."""
        return self._follow([(exported_rows(export, self._anchor, self.set_aside), None)], export)

    def _follow(
        self, batches: Iterable[tuple[pl.DataFrame, int | None]], source: str
    ) -> Iterator[list[Message]]:
        reported = set[str]()
        for rows, frame in batches:
            yield self._take(rows, source, frame).sorted_messages()
            # A live stream may never end, so each cause is also named when it first occurs.
            for cause in sorted((+self.set_aside).keys() - reported):
                log.warning("warning: %s: setting aside rows %s", source, cause)
                reported.add(cause)
        self._check_first_rows(source, is_whole=True)
        yield self.close()
        report_set_aside(source, self.set_aside, any_left=self._row_count > 0)

    def close(self) -> list[Message]:
        """End every track, and return the last changes of verdict."""
        return self._end_all().sorted_messages()

    def end_tracks(self) -> list[Event]:
        """End every track, and return the last events. Rows may follow."""
        return self._end_all().events

    def _end_all(self) -> StreamOutput:
        output = StreamOutput(self._camera, self._times)
        for tracks in self._videos.values():
            tracks.end_all()
            tracks.judge(output)
        self._videos.clear()
        return output

    def _step(self, rows: Any, frame: int | None, seconds: float | None) -> StreamOutput:
        if frame is not None and seconds is not None:
            self._times.note(frame, seconds)
        if rows is None or (isinstance(rows, list | tuple) and not rows):
            return self._take(None, "tracks", frame)
        return self._take(
            rows_in_memory(rows, "tracks", self._anchor, self.set_aside, alarms=False), "tracks", frame
        )

    def _take(self, rows: pl.DataFrame | None, source: str, frame: int | None) -> StreamOutput:
        output = StreamOutput(self._camera, self._times)
        if rows is not None and not rows.is_empty():
            rows = self._checked(rows, source)
            while rows.height:
                room = self._next_update - self._row_count if self.thresholds else rows.height
                self._add(rows[:room], source, output)
                rows = rows[room:]
        if frame is not None:
            for tracks in self._videos.values():
                tracks.advance_to(frame)
                tracks.judge(output)
        return output

    def _checked(self, rows: pl.DataFrame, source: str) -> pl.DataFrame:
        rows = self._units.convert(rows, source, is_whole=False)
        self._model.slicer.require_columns(rows, source)
        self._model.slicer.warn_of_unknown_types(rows, source, self._unknown_types)
        if self._first_rows is not None:
            self._first_rows.append(rows.head(MAX_CHECKED_ROWS))
            # Each doubling of the rows is checked, so that gross errors are refused at once and cheaply.
            if (self._row_count + rows.height).bit_length() > self._row_count.bit_length():
                self._check_first_rows(source, is_whole=False)
        return rows

    def _check_first_rows(self, source: str, *, is_whole: bool) -> None:
        if not self._first_rows:
            return
        rows = pl.concat(self._first_rows, how="diagonal_relaxed", rechunk=True)
        tracks = Tracks.from_rows(source, rows, Counter(), frame_size=self._units.size)
        is_last_check = (tracks.lengths > 1).sum() >= 2 * ENOUGH_TRACKS or rows.height >= MAX_CHECKED_ROWS
        # A frame count that begins again is no clash, as the stream then starts new tracks.
        again = np.flatnonzero(np.diff(rows["frame"].to_numpy()) < -self.forget_after)
        first_run = Tracks.from_rows(source, rows[: int(again[0]) + 1], Counter()) if len(again) else tracks
        first_run.require_one_place_at_a_time(is_whole=is_whole)
        check_units(self._model, tracks, is_whole=is_whole or is_last_check)
        self._first_rows = None if is_last_check else [rows]

    def _add(self, rows: pl.DataFrame, source: str, output: StreamOutput) -> None:
        parts = rows.partition_by("video", as_dict=True) if "video" in rows else {(None,): rows}
        for (video,), part in parts.items():
            if video not in self._videos:
                if len(self._videos) == MAX_VIDEOS:
                    raise InputError(f"{source}: more than the limit of {MAX_VIDEOS:,} videos in one stream")
                self._videos[video] = ActiveTracks(
                    self._model, self.forget_after, self.thresholds, self._path_name, video
                )
            self._videos[video].add(part, self.set_aside)
            self._videos[video].judge(output)
        if len(self) > MAX_LIVE_TRACKS:
            raise InputError(f"{source}: more than the limit of {MAX_LIVE_TRACKS:,} tracks at once")
        self._row_count += rows.height
        if self.thresholds and self._row_count == self._next_update:
            for tracks in self._videos.values():
                tracks.note_idle(FORGET_SLICES * self._model.slicer.slice_frames)
            is_steady = self.thresholds.update() and self._row_count >= STEADY_ROWS_PER_UPDATE
            self._next_update += STEADY_ROWS_PER_UPDATE if is_steady else ROWS_PER_UPDATE
