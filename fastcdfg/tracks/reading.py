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
from fastcdfg.support.ahead import read_ahead
from fastcdfg.support.files import StrPath
from fastcdfg.support.redaction import refuse_address
from fastcdfg.support.tables.cells import CellParser
from fastcdfg.support.tables.layout import Layout, column_name
from fastcdfg.support.tables.reading import count_lines, open_stream, open_table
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
from fastcdfg.tracks.trackset import MAX_ROWS, Tracks, check_row_count
from fastcdfg.tracks.ultralytics import read_labels_folder
from fastcdfg.tracks.units import Units

_EXPECTED = "frame,id,x,y"
_SHORTEST_ROW = len("1,1,1,1\n")

log = logging.getLogger("fastcdfg")


def _parser_of(layout: Layout, anchor: str, *, alarms: bool) -> tuple[CellParser, Columns]:
    if not any(layout.names):
        layout = replace(layout, names=mot_names(layout.source, len(layout.names), layout.first_row))
    columns = choose_columns(layout.source, layout.names, anchor, alarms=alarms)
    return CellParser(layout, columns.kinds, may_be_empty=columns.kinds), columns


def _rows_in_file(path: StrPath, anchor: str, set_aside: Counter[str], *, alarms: bool) -> pl.DataFrame:
    parts, count = [], 0
    with open_table(path, KNOWN_NAMES, _EXPECTED) as (layout, blocks):
        parser, columns = _parser_of(layout, anchor, alarms=alarms)
        if Path(path).stat().st_size > _SHORTEST_ROW * MAX_ROWS:
            check_row_count(layout.source, count_lines(path) - layout.body_line + 1)
        for table in read_ahead(parser.parse_all(read_ahead(blocks, 1)), 1):
            check_row_count(layout.source, count := count + table.height)
            parts.append(columns.tidy(table, set_aside))
    # Ids are text throughout if any of them is.
    return pl.concat(parts, how="vertical_relaxed")


def _named_columns(data: Any) -> dict[str, Any]:
    if isinstance(data, list | tuple) and not data:
        return {name: [] for name in _EXPECTED.split(",")}
    if isinstance(data, list | tuple) and isinstance(data[0], Mapping):
        data = {name: [row.get(name) for row in data] for name in data[0]}
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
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
    names = (
        _EXPECTED.split(",")
        if array.shape[1] == 4
        else mot_names("tracks", array.shape[1], [*map(str, array[:1].ravel())])
    )
    return dict(zip(names, array.T, strict=True))


def _series(name: str, values: Any, kind: type) -> pl.Series:
    if not isinstance(values, pl.Series):
        values = np.asarray(values)
        if values.dtype == object:
            values = [None if str(value) in ("None", "nan", "<NA>") else str(value) for value in values]
        values = pl.Series(values)
    if values.dtype.is_temporal() and kind is not str:
        raise InputError(
            f"tracks: {name} holds times, but numbers are needed; name a column of times timestamp"
        )
    if kind is str or (kind is int and values.dtype.is_integer()):
        return values if kind is str else values.cast(pl.Int64)
    numbers = values.cast(pl.Float64)
    if kind is int and (numbers.fill_nan(None) != numbers.floor()).any():
        raise InputError(f"tracks: {name} must hold whole numbers")
    return numbers.cast(pl.Int64, strict=False) if kind is int else numbers


def rows_in_memory(
    data: Any, source: str, anchor: str, set_aside: Counter[str], *, alarms: bool
) -> pl.DataFrame:
    """The usable rows of a data frame, a mapping of columns or an array."""
    try:
        named = _named_columns(data)
        columns = choose_columns(source, named, anchor, alarms=alarms)
        table = pl.DataFrame({name: _series(name, named[name], kind) for name, kind in columns.kinds.items()})
        return columns.tidy(table, set_aside)
    except InputError:
        raise
    except (pl.exceptions.PolarsError, ValueError, TypeError) as error:
        raise InputError(f"{source}: {str(error).splitlines()[0]}") from error


def is_export(path: StrPath) -> bool:
    """Whether tracks are Ultralytics' labels or CVAT's XML, which cannot be read a row at a time."""
    return Path(path).is_dir() or Path(path).suffix.lower() == ".xml"


def exported_rows(path: StrPath, anchor: str, set_aside: Counter[str]) -> pl.DataFrame:
    """The usable rows of such an export, in frame order."""
    table = read_labels_folder(Path(path)) if Path(path).is_dir() else read_cvat(path, set_aside)
    table = table.sort("frame", maintain_order=True)
    return rows_in_memory(table, os.fspath(path), anchor, set_aside, alarms=False)


def report_set_aside(source: str, set_aside: Counter[str], *, any_left: bool) -> None:
    if not (causes := describe_set_aside(set_aside)):
        return
    if not any_left:
        advice = "; these are detections, so run a tracker to add ids" if set_aside[NOT_TRACKED] else ""
        raise InputError(f"{source}: no tracks, as every row is set aside: {causes}{advice}")
    log.warning("warning: %s: rows set aside: %s", source, causes)


def read_tracks(
    data: Any, *, anchor: str = "centre", alarms: bool = True, units: Units | None = None
) -> Tracks:
    """Tracks from a CSV, MOTChallenge or CVAT file, Ultralytics' labels, a data frame, columns or an array.

    An array's columns are frame, id, x and y, or MOTChallenge's. `anchor` is the point of a box that
    stands for the object: its `centre`, or the middle of its `bottom` edge. Without `alarms`, an alarm
    column is not read.
    """
    if anchor not in ANCHORS:
        raise InputError(f"anchor must be {' or '.join(ANCHORS)}, not {anchor!r}")
    if isinstance(data, Tracks):
        return units.convert_tracks(data) if units else data
    set_aside: Counter[str] = Counter()
    source = os.fspath(data) if isinstance(data, str | os.PathLike) else "tracks"
    refuse_address(source)
    if not isinstance(data, str | os.PathLike):
        rows = rows_in_memory(data, source, anchor, set_aside, alarms=alarms)
    elif is_export(data):
        rows = exported_rows(data, anchor, set_aside)
    else:
        rows = _rows_in_file(data, anchor, set_aside, alarms=alarms)
    report_set_aside(source, set_aside, any_left=not rows.is_empty())
    units = units or Units()
    rows = units.convert(rows, source, is_whole=True)
    tracks = Tracks.from_rows(source, rows, set_aside, frame_size=units.size, fps=units.fps)
    tracks.require_one_place_at_a_time()
    return tracks


def stream_rows(
    stream: BufferedIOBase, source: str, anchor: str, set_aside: Counter[str]
) -> Iterator[tuple[pl.DataFrame, int | None]]:
    """The usable rows of CSV or MOTChallenge text, in batches of whatever has arrived.

    A row that holds only a frame number says that the scene was empty. If a batch ends in one, its frame
    comes with the batch.
    """
    if not (opened := open_stream(stream, source, KNOWN_NAMES, _EXPECTED)):
        return
    layout, blocks = opened
    parser, columns = _parser_of(layout, anchor, alarms=False)
    for table in map(parser.parse_now, blocks):
        frame = None
        if (
            "frame" in columns.made
            and "video" not in columns.made
            and table.null_count().sum_horizontal().item()
        ):
            is_empty = table.select(columns.made["id"].is_null() & columns.made["x"].is_null()).to_series()
            frame = table.select(columns.made["frame"]).item(-1, 0) if is_empty[-1] else None
            table = table.filter(~is_empty)
        yield columns.tidy(table, set_aside), frame
