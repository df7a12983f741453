"""Tracks as flat arrays: the rows of each track lie together, in frame order."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from fastcdfg.errors import InputError
from fastcdfg_kernels.slicing import group_rows

MAX_ROWS = 100_000_000


def check_row_count(source: str, count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(f"{source}: more than the limit of {MAX_ROWS:,} rows; split the tracks")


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
        ids = rows["id"]
        codes = (ids if ids.dtype.is_integer() else ids.rank("dense").cast(pl.Int64)).to_numpy()
        if (codes[1:] >= codes[:-1]).all():
            starts = np.concatenate([[0], np.flatnonzero(codes[1:] != codes[:-1]) + 1, [len(codes)]])
        else:
            if int(codes.max()) - int(codes.min()) > 4 * len(codes):
                codes = ids.rank("dense").cast(pl.Int64).to_numpy()
            order, starts = group_rows(codes - codes.min(), int(codes.max() - codes.min()) + 1)
            rows, starts = rows[order], np.unique(starts)
        frames = rows["frame"].to_numpy()
        backwards = frames[1:] < frames[:-1]
        backwards[starts[1:-1] - 1] = False
        if backwards.any():
            rows = rows.sort("id", "frame", maintain_order=True)
        return cls(source, rows["id"].gather(starts[:-1]), starts, rows.drop("id"), set_aside)

    def __len__(self) -> int:
        return len(self.ids)

    def _array(self, name: str) -> np.ndarray:
        # Always read-only, so that each kernel compiles for one type of array.
        array = np.ascontiguousarray(self.rows[name].to_numpy())
        array.flags.writeable = False
        return array

    @cached_property
    def frames(self) -> np.ndarray:
        return self._array("frame")

    @cached_property
    def x(self) -> np.ndarray:
        return self._array("x")

    @cached_property
    def y(self) -> np.ndarray:
        return self._array("y")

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
