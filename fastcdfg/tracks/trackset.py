"""Tracks as flat arrays: the rows of each track lie together, in frame order."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from fastcdfg.errors import InputError
from fastcdfg.threads import map_on_threads
from fastcdfg_kernels.slicing import group_rows

MAX_ROWS = 100_000_000


def check_row_count(source: str, count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(f"{source}: more than the limit of {MAX_ROWS:,} rows; split the tracks")


def _ranks(ids: pl.Series) -> pl.Series:
    distinct = ids.unique().sort()
    if ids.dtype == pl.String:
        return ids.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64)
    return distinct.search_sorted(ids).cast(pl.Int64)


def _moved(column: pl.Series, order: np.ndarray, places: np.ndarray) -> pl.Series:
    """`column[order]`. Numbers go a chunk at a time, which spares a copy of the whole."""
    if not column.dtype.is_numeric():
        return column.gather(order)
    moved, start = np.empty(len(column), column.clear().to_numpy().dtype), 0
    for chunk in column.get_chunks():
        moved[places[start : start + len(chunk)]] = chunk.to_numpy()
        start += len(chunk)
    return pl.Series(column.name, moved)


@dataclass(frozen=True)
class Tracks:
    """Track i has the id `ids[i]` and the `rows` from `starts[i]` to `starts[i + 1]`; ids ascend.

    `rows` has `frame`, `x` and `y`, and whichever of `area`, `perimeter`, `type` and `alarm` the input had.
    """

    source: str
    ids: pl.Series
    starts: np.ndarray
    rows: pl.DataFrame
    set_aside: Counter[str]

    @classmethod
    def from_rows(cls, source: str, rows: pl.DataFrame, set_aside: Counter[str]) -> "Tracks":
        check_row_count(source, rows.height)
        if rows.is_empty():
            return cls(source, rows["id"], np.zeros(1, np.int64), rows.drop("id"), set_aside)
        ids, values = rows["id"], rows.drop("id")
        codes = (ids if ids.dtype.is_integer() else _ranks(ids)).to_numpy()
        if (codes[1:] >= codes[:-1]).all():
            starts = np.concatenate([[0], np.flatnonzero(codes[1:] != codes[:-1]) + 1, [len(codes)]])
            ids, values = ids.gather(starts[:-1]), values.rechunk()
        else:
            if int(codes.max()) - int(codes.min()) > 4 * len(codes):
                codes = _ranks(ids).to_numpy()
            codes = codes - codes.min()
            order, places, starts = group_rows(codes, int(codes.max()) + 1)
            starts = np.unique(starts)
            ids = ids.gather(order[starts[:-1]])
            values = pl.DataFrame(map_on_threads(lambda c: _moved(c, order, places), values.get_columns()))
        frames = values["frame"].to_numpy()
        backwards = frames[1:] < frames[:-1]
        backwards[starts[1:-1] - 1] = False
        if backwards.any():
            numbers = pl.Series(np.repeat(np.arange(len(ids)), np.diff(starts)))
            values = values.sort(numbers, "frame", maintain_order=True)
        return cls(source, ids, starts, values, set_aside)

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
        return replace(self, ids=self.ids.gather(kept), starts=starts, rows=self.rows[rows])

    def select(self, chosen: np.ndarray) -> "Tracks":
        """The tracks where `chosen` is true."""
        return self.cut(np.where(chosen, self.lengths, 0))

    def to_frame(self) -> pl.DataFrame:
        ids = self.ids.gather(np.repeat(np.arange(len(self)), self.lengths))
        return self.rows.select("frame", ids, pl.exclude("frame"))
