"""The tables of scores and of events: made from results, or read from files."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from fastcdfg.datasets.labels import clip_finder
from fastcdfg.errors import InputError
from fastcdfg.events import Event
from fastcdfg.support.files import StrPath
from fastcdfg.support.tables import LINE, read_table

if TYPE_CHECKING:
    from fastcdfg.detector.detector import ClipScores

_ALARMS = {"1": True, "true": True, "1.0": True, "0": False, "false": False, "0.0": False}


def score_table(clips: "Sequence[ClipScores]") -> pl.DataFrame:
    if not clips or len({clip.name for clip in clips}) < len(clips):
        raise InputError("give the scores of at least one clip, and of no two with the same name")
    return pl.concat(
        pl.DataFrame(
            {
                "clip": clip.name,
                "frame": np.arange(1, len(clip) + 1),
                "score": clip.score,
                "alarm": clip.alarm.astype(np.int8),
            }
        )
        for clip in clips
    )


def read_scores(path: StrPath) -> pl.DataFrame:
    """The rows in order of clip and frame, with every frame of each clip there once."""
    table = read_table(path, {"clip": str, "frame": int, "score": float, "alarm": str}, optional=["alarm"])
    if table.is_empty():
        raise InputError(f"{path}: the table has no rows")
    if "alarm" in table.columns:
        alarms = table["alarm"].str.to_lowercase().replace_strict(_ALARMS, default=None)
        if alarms.has_nulls():
            line, cell = table.filter(alarms.is_null()).select(LINE, "alarm").row(0)
            raise InputError(f"{path}, line {line}: alarm {cell[:40]!r} is neither 0 nor 1")
        table = table.with_columns(alarms)
    table = table.sort("clip", "frame", LINE).with_columns(place=pl.int_range(1, pl.len() + 1).over("clip"))
    if (astray := table.filter(pl.col("frame") != pl.col("place"))).height:
        clip, frame, place, line = astray.select("clip", "frame", "place", LINE).row(0)
        if frame > place:
            raise InputError(f"{path}: clip {clip} has no row for frame {place}")
        cause = "is there twice" if frame > 0 else "is below 1, where frames count from"
        raise InputError(f"{path}, line {line}: frame {frame} of clip {clip} {cause}")
    return table


class RaisedEvents(NamedTuple):
    spans: dict[str, np.ndarray]  # for every clip, a row of (start, stop) indices for each event
    rates: dict[str, float]  # frames a second, for the clips whose events' times show it


_TimedSpan = tuple[int, int, float | None]  # an event's first and last frames, and the time of the last


def raised_events(events: Mapping[str, Sequence[Event]]) -> RaisedEvents:
    """Of each clip's finished events."""
    return _collect({name: [(e.first, e.last, e.end_seconds) for e in each] for name, each in events.items()})


def read_events(path: StrPath, lengths: Mapping[str, int]) -> RaisedEvents:
    """The events of the clips whose frame counts are in `lengths`."""
    kinds = {"clip": str, "first": int, "last": int, "end_seconds": float}
    table = read_table(path, kinds, optional=["end_seconds"], may_be_empty=["end_seconds"])
    find_clip = clip_finder(lengths)
    events: dict[str, list[_TimedSpan]] = {name: [] for name in lengths}
    for row in table.iter_rows(named=True):
        place = f"{path}, line {row[LINE]}"
        name = find_clip(row["clip"], place)
        if not 1 <= row["first"] <= row["last"] <= lengths[name]:
            raise InputError(
                f"{place}: frames {row['first']} to {row['last']} do not fit the {lengths[name]} rows of "
                f"scores of clip {name}"
            )
        events[name].append((row["first"], row["last"], row.get("end_seconds")))
    return _collect(events)


def _collect(events: Mapping[str, list[_TimedSpan]]) -> RaisedEvents:
    raised = RaisedEvents({}, {})
    for name, spans in events.items():
        raised.spans[name] = np.array([(first - 1, last) for first, last, _ in spans], int).reshape(-1, 2)
        if timed := [
            (last - 1, seconds) for _, last, seconds in spans if seconds and seconds > 0 and last > 1
        ]:
            frames, seconds = max(timed)
            raised.rates[name] = frames / seconds
    return raised
