"""Hands a camera's tracked objects to a classifier's stream, in batches."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl

from fastcdfg.tracks.objects.following import ASSUMED_FPS, TrackedObject, as_table, seconds_of
from fastcdfg.tracks.stream import TrackStream
from fastcdfg.video import Frame
from fastcdfg_kernels.linking import MAX_LOST_SECONDS

if TYPE_CHECKING:
    from fastcdfg.tracks.classifier import NaryTreeClassifier

BATCH_SECONDS = 0.25
"""Rows wait this long at most. A call of the stream costs more than tracking a frame does."""
RATE_SECONDS = 1.0
"""The frame rate is measured over this long, before the first batch."""


class StreamFeed:
    """By default the stream forgets a track when the tracker does. `options` are the stream's."""

    def __init__(
        self, classifier: "NaryTreeClassifier", forget_after: int | None = None, **options: Any
    ) -> None:
        self.classifier, self._forget_after, self._options = classifier, forget_after, options
        self._waiting: list[TrackedObject] = []
        self._first: tuple[int, float] | None = None
        self._fps: float | None = None
        self._frame_size = (0, 0)
        self._sent_frame, self._due_seconds = 0, 0.0

    @cached_property
    def stream(self) -> TrackStream:
        forget_after = self._forget_after
        if forget_after is None:
            forget_after = math.ceil(MAX_LOST_SECONDS * (self._fps or ASSUMED_FPS)) + 1
        return self.classifier.stream(
            forget_after=forget_after, fps=self._fps, frame_size=self._frame_size, **self._options
        )

    def add(
        self, frame: Frame, objects: list[TrackedObject], *, is_urgent: bool = False
    ) -> pl.DataFrame | None:
        """Take a frame's objects. Returns the rows that are due for the stream, or None if they can wait."""
        seconds = seconds_of(frame)
        if self._first is None:
            self._first, self._due_seconds = (frame.number, seconds), seconds + RATE_SECONDS
        elif frame.seconds is not None and seconds > self._first[1]:
            self._fps = (frame.number - self._first[0]) / (seconds - self._first[1])
        self._frame_size = frame.pixels.shape[::-1]
        self._waiting += objects
        if seconds < self._due_seconds and not (is_urgent and self._sent_frame):
            return None
        self._sent_frame, self._due_seconds = frame.number, seconds + BATCH_SECONDS
        return self.flush()

    def flush(self) -> pl.DataFrame | None:
        """The rows that are waiting, or None if there was never a frame."""
        rows, self._waiting = self._waiting, []
        return None if self._first is None else as_table(rows)

    def remembers(self, last_frame: int) -> bool:
        """Whether the stream may still hold a track whose last row was in this frame."""
        return not self._sent_frame or self._sent_frame - last_frame <= self.stream.forget_after
