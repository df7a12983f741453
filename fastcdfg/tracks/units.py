"""Brings tracks into a model's units, where the input or the user says what their own are."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from fastcdfg.errors import InputError
from fastcdfg.geometry import MAX_SHARE, Size
from fastcdfg.support.checks import MAX_MAGNITUDE
from fastcdfg.tracks.trackset import Tracks

MAX_SECONDS_STEP = 10.0  # no tracker samples more seldom, so times that step by more are not in seconds
MIN_SECONDS_STEP = 5e-4  # nor more often; a spreadsheet's dates, which count days, step by less
_RATE_ROWS = 20_000  # of the first rows, from which the rate of timestamps is measured
_TIMED_BATCH_ROWS = 100  # a smaller batch of a stream may hold only a gap or a repeat of each track


def parse_frame_size(size: Any) -> Size | None:
    """From `1920x1080`, or from a width and a height."""
    if size is None:
        return None
    try:
        width, height = map(float, re.split("[xX×]", size) if isinstance(size, str) else size)
    except (TypeError, ValueError):
        width = height = math.nan
    if not (0 < width <= MAX_MAGNITUDE and 0 < height <= MAX_MAGNITUDE):
        raise InputError(f"a frame size is a width and a height, such as 1920x1080, not {size!r}")
    return width, height


def _scaled(rows: pl.DataFrame, size: Size, wanted: Size) -> pl.DataFrame:
    """`box_width`, where the rows have it, makes the perimeter exact when the two scales differ."""
    across, down = wanted[0] / size[0], wanted[1] / size[1]
    made = {"x": pl.col("x") * across, "y": pl.col("y") * down}
    # A table may give its positions from 0 to 1, and its sizes in pixels.
    if "area" not in rows or size != (1, 1) or (rows["area"] <= MAX_SHARE).all():
        made |= {
            "area": pl.col("area") * across * down,
            "perimeter": pl.col("perimeter") * math.sqrt(across * down),
        }
        if "box_width" in rows:
            made["perimeter"] = pl.col("perimeter") * down + 2 * pl.col("box_width") * (across - down)
    return rows.with_columns(**{name: values for name, values in made.items() if name in rows})


def _sampling_seconds(rows: pl.DataFrame) -> float | None:
    """The usual time from one row of a track to its next."""
    keys = [name for name in ("video", "id") if name in rows]
    steps = rows.head(_RATE_ROWS).select(pl.col("seconds").sort().diff().over(keys))["seconds"].to_numpy()
    if not len(steps := steps[steps > 0]):
        return None
    # The mean of the usual steps undoes the rounding of times, as in 33, 33 and 34 ms.
    usual = np.quantile(steps, 0.5, method="lower")
    return float(steps[(steps > usual / 2) & (steps < 1.5 * usual)].mean())


@dataclass
class Units:
    """Converts one input, a block of rows at a time.

    `frame_size` and `fps` are what the user says of the input; after `convert`, `size` and `fps` describe its
    result. `model_size` and `model_step` are the model's frame size and its frames between samples.
    """

    frame_size: Size | None = None
    fps: float | None = None
    model_size: Size | None = None
    model_fps: float | None = None
    model_step: int = 1
    size: Size | None = None
    _has_pixels: bool = False  # whether any coordinate so far lay beyond the range from 0 to 1
    _has_fractions: bool = False
    _is_first_batch: bool = True

    def convert(self, rows: pl.DataFrame, source: str, *, is_whole: bool) -> pl.DataFrame:
        """Rows with `frame`, in the model's coordinates. `is_whole` is false for a part of a stream."""
        if "seconds" in rows:
            rows = self._with_frames(rows, source, is_whole)
        own = (1.0, 1.0) if self._holds_shares(rows) else self.frame_size
        self.size = (self.model_size or self.frame_size or own) if own else None
        if own and self.size and own != self.size:
            rows = _scaled(rows, own, self.size)
        return rows.drop("box_width") if "box_width" in rows else rows

    def convert_tracks(self, tracks: Tracks) -> Tracks:
        """The same for tracks that have been read, and may state their own size and rate."""
        own, fps = tracks.frame_size or self.frame_size, tracks.fps or self.fps
        size = (self.model_size or own) if own else None
        rows = _scaled(tracks.rows, own, size) if own and size and own != size else tracks.rows
        return replace(tracks, rows=rows, frame_size=size, fps=fps)

    def _holds_shares(self, rows: pl.DataFrame) -> bool:
        for part in rows[:1], rows:
            if not self._has_pixels:
                values = np.concatenate([part["x"].to_numpy(), part["y"].to_numpy()])
                self._has_pixels = bool((np.abs(values) > MAX_SHARE).any())
                self._has_fractions |= bool((values % 1).any())
        return self._has_fractions and not self._has_pixels

    def _with_frames(self, rows: pl.DataFrame, source: str, is_whole: bool) -> pl.DataFrame:
        is_checked = is_whole or (self._is_first_batch and rows.height >= _TIMED_BATCH_ROWS)
        step, self._is_first_batch = _sampling_seconds(rows) if is_checked else None, False
        if step and step < min(MIN_SECONDS_STEP, 0.5 / (self.fps or 1)):
            raise InputError(
                f"{source}: the times step by {step:.3g}, which cannot be seconds; if a spreadsheet turned "
                "them into days, save them as text such as 2026-03-01 22:00:00.5"
            )
        if step and step >= MAX_SECONDS_STEP:
            raise InputError(
                f"{source}: the times step by {step:g}, which cannot be seconds; "
                "put their unit in the column's name, as in timestamp_ms"
            )
        self.fps = self.fps or self.model_fps
        if self.fps is None and not is_whole:
            raise InputError(
                f"{source}: these rows have times, but the model counts frames; give its rate with --fps"
            )
        if self.fps is None:
            rate = self.model_step / step if step else 1.0
            self.fps = float(round(rate)) if abs(rate - round(rate)) < 5e-4 * rate else rate
        frames = ((rows["seconds"] * self.fps).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE).round() + 1).cast(pl.Int64)
        return rows.with_columns(seconds=frames).rename({"seconds": "frame"})
