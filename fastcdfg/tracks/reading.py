"""Tracker rows from files, streams, data frames and arrays."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fastcdfg.errors import InputError
from fastcdfg.tables import (
    HEADER_SEARCH_BYTES,
    HEADER_SEARCH_LINES,
    Layout,
    column_name,
    find_layout,
    open_table,
)
from fastcdfg.tracks.columns import (
    ANCHORS,
    KNOWN_NAMES,
    NOT_TRACKED,
    Columns,
    choose_columns,
    describe_set_aside,
    mot_names,
)
from fastcdfg.tracks.cvat import read_cvat
from fastcdfg.tracks.trackset import Tracks, check_row_count

_EXPECTED = "frame,id,x,y"
_READ_BYTES = 1 << 20

log = logging.getLogger("fastcdfg")


def _columns_of(layout: Layout, anchor: str) -> tuple[Layout, Columns]:
    if not any(layout.names):
        layout = replace(layout, names=mot_names(layout.source, len(layout.names)))
    return layout, choose_columns(layout.source, layout.names, anchor)


def _line_count(body: memoryview) -> int:
    return sum(bytes(body[at : at + _READ_BYTES]).count(b"\n") for at in range(0, len(body), _READ_BYTES))


def _named_columns(data: Any) -> dict[str, Any]:
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        names = data if isinstance(data, Mapping) else data.columns
        return {column_name(str(name)): data[name] for name in names}
    array = np.asarray(data)
    if array.dtype.names:
        return {column_name(name): array[name] for name in array.dtype.names}
    if array.ndim != 2 or array.shape[1] in (0, 1, 2, 3, 5):
        raise InputError(
            f"tracks: an array needs the columns {_EXPECTED} or MOTChallenge's, not shape {array.shape}"
        )
    names = _EXPECTED.split(",") if array.shape[1] == 4 else mot_names("tracks", array.shape[1])
    return dict(zip(names, array.T, strict=True))


def _series(name: str, values: Any, kind: type) -> pl.Series:
    if not isinstance(values, pl.Series):
        values = np.asarray(values)
        if values.dtype == object:
            values = [None if str(value) in ("None", "nan", "<NA>") else str(value) for value in values]
        values = pl.Series(values)
    if values.dtype.is_temporal():
        raise InputError(f"tracks: {name} holds times, but numbers are needed")
    if kind is str or (kind is int and values.dtype.is_integer()):
        return values if kind is str else values.cast(pl.Int64)
    numbers = values.cast(pl.Float64)
    if kind is int and (numbers.fill_nan(None) != numbers.floor()).any():
        raise InputError(f"tracks: {name} must hold whole numbers")
    return numbers.cast(pl.Int64, strict=False) if kind is int else numbers


def rows_in_memory(data: Any, anchor: str, set_aside: Counter[str], source: str = "tracks") -> pl.DataFrame:
    """The usable rows of a data frame, a mapping of columns or an array."""
    try:
        named = _named_columns(data)
        columns = choose_columns(source, named, anchor)
        table = pl.DataFrame({name: _series(name, named[name], kind) for name, kind in columns.kinds.items()})
        return columns.tidy(table, set_aside)
    except InputError:
        raise
    except (pl.exceptions.PolarsError, ValueError, TypeError) as error:
        raise InputError(f"{source}: {str(error).splitlines()[0]}") from error


def report_set_aside(source: str, set_aside: Counter[str], *, any_left: bool) -> None:
    if not (causes := describe_set_aside(set_aside)):
        return
    if not any_left:
        advice = "; these are detections, so run a tracker to add ids" if set_aside[NOT_TRACKED] else ""
        raise InputError(f"{source}: no tracks, as every row is set aside: {causes}{advice}")
    log.warning("%s: rows set aside: %s", source, causes)


def read_tracks(data: Any, *, anchor: str = "centre") -> Tracks:
    """Tracks from a CSV, MOTChallenge or CVAT file, a data frame, a mapping of columns or an array.

    An array's columns are frame, id, x and y, or MOTChallenge's. `anchor` is the point of a box that
    stands for the object: its `centre`, or the middle of its `bottom` edge.
    """
    if anchor not in ANCHORS:
        raise InputError(f"anchor must be {' or '.join(ANCHORS)}, not {anchor!r}")
    if isinstance(data, Tracks):
        return data
    set_aside: Counter[str] = Counter()
    source = os.fspath(data) if isinstance(data, str | os.PathLike) else "tracks"
    if not isinstance(data, str | os.PathLike):
        rows = rows_in_memory(data, anchor, set_aside)
    elif Path(data).suffix.lower() == ".xml":
        rows = rows_in_memory(read_cvat(data, set_aside), anchor, set_aside, source)
    else:
        layout, body = open_table(data, KNOWN_NAMES, _EXPECTED)
        layout, columns = _columns_of(layout, anchor)
        check_row_count(source, _line_count(body))
        rows = columns.tidy(layout.parse(body, columns.kinds, may_be_empty=columns.kinds), set_aside)
    report_set_aside(source, set_aside, any_left=not rows.is_empty())
    return Tracks.from_rows(source, rows, set_aside)


def _whole_lines(stream: BufferedIOBase, source: str) -> Iterator[bytes]:
    """The complete lines that have arrived, as soon as there are any."""
    unfinished = b""
    while arrived := stream.read1(_READ_BYTES):
        lines, newline, unfinished = (unfinished + arrived).rpartition(b"\n")
        if newline:
            yield lines + newline
        if len(unfinished) > _READ_BYTES:
            raise InputError(f"{source}: a line is longer than the limit of {_READ_BYTES:,} bytes")
    if unfinished:
        yield unfinished


def stream_rows(
    stream: BufferedIOBase, source: str, anchor: str, set_aside: Counter[str]
) -> Iterator[pl.DataFrame]:
    """The usable rows of CSV or MOTChallenge text, in batches of whatever has arrived."""
    blocks, head = _whole_lines(stream, source), b""
    for block in blocks:
        head += block
        found = find_layout(source, head, KNOWN_NAMES)
        # A title may hold a column's name, so wait for a line that holds several.
        if found and (not any(found.names) or len(KNOWN_NAMES.intersection(found.names)) > 1):
            break
        if head.count(b"\n") >= HEADER_SEARCH_LINES or len(head) > HEADER_SEARCH_BYTES:
            found = None
            break
    else:
        if not head.strip():
            return
        found = None
    if found is None:
        raise InputError(f"{source}: no header row found; expected the columns {_EXPECTED}")
    layout, columns = _columns_of(found, anchor)
    body: bytes | None = head[layout.body_offset :]
    line = layout.body_line
    while body is not None:
        yield columns.tidy(
            layout.parse(body, columns.kinds, may_be_empty=columns.kinds, first_line=line), set_aside
        )
        line += body.count(b"\n")
        body = next(blocks, None)
