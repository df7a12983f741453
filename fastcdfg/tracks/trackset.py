"""Tracks as flat arrays: the rows of each track lie together, in frame order."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import polars as pl

from fastcdfg.errors import InputError
from fastcdfg.geometry import Size
from fastcdfg.support.runtime import map_on_threads
from fastcdfg_kernels.arrays import read_only
from fastcdfg_kernels.slicing import group_rows, order_of, scatter

MAX_ROWS = 100_000_000
DISTANT_STEPS = 10  # median steps; two boxes on one object are nearer than this,
DISTANT_SHARE = 0.1  # or nearer than this share of the scene's diagonal
CLASHING_FRAMES = 3  # an id that is in two places for fewer frames has merely slipped


def check_row_count(source: str, count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(f"{source}: more than the limit of {MAX_ROWS:,} rows; split the tracks")


def _grouped(ids: pl.Series, values: pl.DataFrame) -> tuple[pl.Series, np.ndarray, pl.DataFrame]:
    """The distinct ids in order, where each one's rows start, and the rows in a stable sort by id."""
    if ids.dtype.is_integer() and ids.is_sorted():
        runs = ids.rle().struct.unnest()
        return (
            runs["value"].alias("id"),
            np.append(0, runs["len"].to_numpy().cumsum(dtype=np.int64)),
            values.rechunk(),
        )
    lowest, highest = cast("tuple[int, int]", (ids.min(), ids.max()))
    if ids.dtype.is_integer() and highest - lowest <= 4 * len(ids):
        names, codes = pl.int_range(highest - lowest + 1, eager=True) + lowest, ids
    else:
        names, lowest = ids.unique().sort(), 0
        codes = names.search_sorted(ids) if ids.dtype.is_integer() else ids.cast(pl.Enum(names)).to_physical()
    places, starts = group_rows(read_only(codes.cast(pl.Int64).to_numpy()), lowest, len(names))
    moved = map_on_threads(lambda column: _moved(column, places), values.get_columns())
    is_used = np.diff(starts) > 0
    return names.filter(is_used).alias("id"), np.append(starts[:-1][is_used], len(ids)), pl.DataFrame(moved)


def _moved(column: pl.Series, places: np.ndarray) -> pl.Series:
    """Numbers go a chunk at a time, which spares a copy of the whole."""
    if column.dtype not in (pl.Int64, pl.Float64):
        return column.gather(order_of(places))
    moved, start = np.empty(len(column), column.clear().to_numpy().dtype), 0
    for chunk in column.get_chunks():
        # Floats move as their bits, so that one compiled kernel serves both kinds.
        values = read_only(chunk.to_numpy().view(np.int64))
        scatter(values, places[start : start + len(chunk)], moved.view(np.int64))
        start += len(chunk)
    return pl.Series(column.name, moved)


@dataclass(frozen=True)
class Tracks:
    """Track i has the id `ids[i]` and the `rows` from `starts[i]` to `starts[i + 1]`; ids ascend.

    `rows` has `frame`, `x` and `y`, and whichever of `area`, `perimeter`, `type` and `alarm` the input had.
    If the input names videos, track i is in `videos[i]`, and ids ascend within each video.
    `frame_size` is the width and height that the coordinates refer to, and `fps` the rate of the frames.
    """

    source: str
    ids: pl.Series
    starts: np.ndarray
    rows: pl.DataFrame
    set_aside: Counter[str]
    videos: pl.Series | None = None
    frame_size: Size | None = None
    fps: float | None = None
    checked_for: object = None  # the layers of the model that these tracks are known to suit

    @classmethod
    def from_rows(
        cls,
        source: str,
        rows: pl.DataFrame,
        set_aside: Counter[str],
        *,
        frame_size: Size | None = None,
        fps: float | None = None,
    ) -> "Tracks":
        check_row_count(source, rows.height)
        videos, values = rows.get_column("video", default=None), rows.drop("id", "video", strict=False)
        if rows.is_empty():
            return cls(source, rows["id"], np.zeros(1, np.int64), values, set_aside, videos, frame_size, fps)
        if videos is None:
            ids, starts, values = _grouped(rows["id"], values)
        else:
            video_names, id_names = videos.unique().sort(), rows["id"].unique().sort()
            video_codes = videos.cast(pl.Enum(video_names)).to_physical().cast(pl.Int64)
            codes, starts, values = _grouped(
                video_codes * len(id_names) + id_names.search_sorted(rows["id"]).cast(pl.Int64), values
            )
            videos, ids = video_names.gather(codes // len(id_names)), id_names.gather(codes % len(id_names))
        frames = values["frame"].to_numpy()
        backwards = frames[1:] < frames[:-1]
        backwards[starts[1:-1] - 1] = False
        if backwards.any():
            numbers = pl.Series(np.repeat(np.arange(len(ids)), np.diff(starts)))
            values = values.sort(numbers, "frame", maintain_order=True)
        return cls(source, ids, starts, values, set_aside, videos, frame_size, fps)

    def require_one_place_at_a_time(self, *, is_whole: bool = True) -> None:
        """Refuse an id that is in two distant places at once, as when the rows of two videos are joined.

        `is_whole` is false for the start of a stream, where a short track may yet go on.
        """
        repeats = self.frames[1:] == self.frames[:-1]
        repeats[self.starts[1:-1] - 1] = False
        if not len(rows := np.flatnonzero(repeats)):
            return
        distances = np.hypot(self.x[rows + 1] - self.x[rows], self.y[rows + 1] - self.y[rows])
        rows = rows[is_far := distances > DISTANT_SHARE * np.hypot(np.ptp(self.x), np.ptp(self.y))]
        if not len(rows):
            return
        firsts = np.flatnonzero(np.append(True, ~repeats))
        steps = np.hypot(np.diff(self.x[firsts]), np.diff(self.y[firsts]))[~np.isin(firsts[1:], self.starts)]
        rows = rows[distances[is_far] > DISTANT_STEPS * (np.median(steps) if len(steps) else 0)]
        tracks, places, counts = np.unique(np.searchsorted(self.starts, rows, "right") - 1, True, False, True)
        is_mostly_double = is_whole & (2 * counts >= self.lengths[tracks])
        for clash in np.flatnonzero((counts >= CLASHING_FRAMES) | is_mostly_double)[:1]:
            raise InputError(
                f"{self.source}: id {self.ids[int(tracks[clash])]!r} is in two distant places at once, "
                f"from frame {self.frames[rows[places[clash]]]}; "
                "if the rows are of several videos, name each in a video column"
            )

    def find(self, names: Iterable[Any], purpose: str) -> np.ndarray:
        """The number of each named track. A name is an id, or a pair of a video and an id."""
        numbers: dict[Any, int | None] = {}
        for number, name in enumerate(self.ids.cast(pl.String)):
            numbers[name] = None if name in numbers else number
            if self.videos is not None:
                numbers[self.videos[number], name] = number
        found = []
        for name in names:
            video, track = name if isinstance(name, tuple) else (None, name)
            key = str(track) if video is None or self.videos is None else (str(video), str(track))
            if key not in numbers:
                raise InputError(f"{self.source}: there is no track {key!r} {purpose}")
            if numbers[key] is None:
                raise InputError(
                    f"{self.source}: several videos have a track {key!r} {purpose}; name its video too"
                )
            found.append(numbers[key])
        return np.array(found, np.int64)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def frames(self) -> np.ndarray:
        return self.rows["frame"].to_numpy()

    @cached_property
    def x(self) -> np.ndarray:
        return self.rows["x"].to_numpy()

    @cached_property
    def y(self) -> np.ndarray:
        return self.rows["y"].to_numpy()

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    def frame_steps(self) -> np.ndarray:
        """The frames from each row to the next row of its track."""
        return np.delete(np.diff(self.frames), self.starts[1:-1] - 1)

    def spread_rows(self, ahead: int, most: int) -> np.ndarray:
        """At most `most` rows, evenly spread, that have at least `ahead` further rows in their tracks."""
        usable = (self.lengths - ahead).clip(0)
        stops = usable.cumsum()
        places = np.arange(0, stops[-1], 1 + stops[-1] // most)
        tracks = np.searchsorted(stops, places, side="right")
        return self.starts[tracks] + places - (stops - usable)[tracks]

    def rows_before(self, marked: np.ndarray) -> np.ndarray:
        """For each track, the number of rows before its first marked one; all of them if none is."""
        hits = np.append(np.flatnonzero(marked), len(marked))
        return np.minimum(hits[np.searchsorted(hits, self.starts[:-1])], self.starts[1:]) - self.starts[:-1]

    def cut(self, lengths: np.ndarray) -> "Tracks":
        """The first `lengths[i]` rows of each track. Tracks cut to nothing are left out."""
        if np.array_equal(lengths, self.lengths):
            return self
        lengths, kept = lengths[lengths > 0], np.flatnonzero(lengths > 0)
        starts = np.concatenate([[0], np.cumsum(lengths)])
        rows = np.arange(starts[-1]) + np.repeat(self.starts[kept] - starts[:-1], lengths)
        videos = None if self.videos is None else self.videos.gather(kept)
        return replace(self, ids=self.ids.gather(kept), videos=videos, starts=starts, rows=self.rows[rows])

    def select(self, chosen: np.ndarray) -> "Tracks":
        """The tracks where `chosen` is true."""
        return self.cut(np.where(chosen, self.lengths, 0))

    def to_frame(self) -> pl.DataFrame:
        tracks = np.repeat(np.arange(len(self)), self.lengths)
        rows = self.rows.select("frame", self.ids.gather(tracks), pl.exclude("frame"))
        return rows if self.videos is None else rows.with_columns(self.videos.gather(tracks))
