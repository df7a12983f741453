"""Turns the columns that trackers write into one form, and sets aside the rows that cannot be used."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import polars as pl

from fastcdfg.errors import InputError
from fastcdfg.support.checks import MAX_MAGNITUDE
from fastcdfg.support.tables import LINE
from fastcdfg.support.tables.cells import NO_VALUE
from fastcdfg.tracks.timestamps import TIME_NAMES, time_column, to_seconds
from fastcdfg.tracks.ultralytics import is_label_row

ANCHORS = ("centre", "bottom")
NOT_TRACKED = "not tracked (no id, or id -1)"
MOT_COLUMNS = (
    "frame",
    "id",
    "bb_left",
    "bb_top",
    "bb_width",
    "bb_height",
    "mot_flag",
    "class_id",
    "mot_visibility",
)

# In each list, the first that a table holds is used.
_FRAME = "frame frame_id frame_index frame_idx frame_number frame_num frame_no frame_nr frameid frameindex"
_ID = "tracker_id track_id trackid trackerid tracking_id id object_id objectid obj_id target_id person_id "
_ID += "ped_id vehicle_id track particle"
_TYPE = "type object_type class_name class category class_id cls"
_VIDEO = (
    "camera camera_id camera_name cam_id video video_id video_name clip clip_id clip_name sequence seq_name"
)
_CONFIDENCE = "confidence conf score probability mot_flag"
_ALARM = "alarm abnormal is_abnormal"
_CORNERS = (
    "x_min y_min x_max y_max, xmin ymin xmax ymax, x1 y1 x2 y2, left top right bottom, xtl ytl xbr ybr, "
    "bbox_x1 bbox_y1 bbox_x2 bbox_y2"
)
_CENTRES = (
    "cx cy, xc yc, center_x center_y, x_center y_center, centre_x centre_y, x_centre y_centre, "
    "xcenter ycenter, centroid_x centroid_y, pos_x pos_y, position_x position_y"
)
_TOP_LEFTS = "bb_left bb_top, bbox_left bbox_top, left top, bbox_x bbox_y, x_min y_min, xmin ymin, x1 y1"
_SIZES = "bb_width bb_height, bbox_width bbox_height, bbox_w bbox_h, width height, w h"

KNOWN_NAMES = frozenset(
    f"{_FRAME} {_ID} {_TYPE} {_ALARM} {_CORNERS} {_CENTRES} {_TOP_LEFTS} {_SIZES} x y".replace(
        ",", ""
    ).split()
) | frozenset(TIME_NAMES)
_FLAGS = dict.fromkeys(["1", "1.0", "true", "yes", "y", "abnormal"], True)
_FLAGS |= dict.fromkeys(["0", "0.0", "false", "no", "n", "normal"], False)

log = logging.getLogger("fastcdfg")


@dataclass
class Columns:
    """Which of a table's columns to read, and how to make `frame, id, x, y` and the further attributes."""

    source: str
    kinds: dict[str, type]
    made: dict[str, pl.Expr]
    time_unit: float | None = None  # in seconds, if the name of a column of times gives it
    _has_confidences: bool = False  # whether the seventh column has held anything but 0 and 1
    _ids_are_text: bool = False  # in an earlier block of the table, and so in all that follow

    def tidy(self, table: pl.DataFrame, set_aside: Counter[str]) -> pl.DataFrame:
        """The usable rows in the one form. The others are counted in `set_aside`, by cause."""
        rows = table.select(**self.made)
        ids = track_ids(rows["id"], as_text=self._ids_are_text)
        self._ids_are_text = not ids.dtype.is_integer()
        cleaned = [ids]
        if "seconds" in rows:
            cleaned.append(self._seconds(rows["seconds"], table))
        if "type" in rows:
            cleaned.append(_by_distinct(rows["type"], _type_names))
        if "video" in rows:
            cleaned.append(_by_distinct(rows["video"], lambda names: names.str.normalize()))
        if "alarm" in rows:
            cleaned.append(self._flags(rows["alarm"], table))
        rows = rows.with_columns(cleaned)
        untracked = -1 if rows["id"].dtype.is_integer() else "-1"
        measured = [name for name in ("frame", "seconds", "x", "y", "area", "perimeter") if name in rows]
        tests = {NOT_TRACKED: (rows["id"] != untracked).fill_null(False)}
        if "mot_flag" in table:
            tests["flagged 0 (ignore) in MOTChallenge's seventh column"] = ~self._ignored(table)
        if not all(_plainly_sound(rows[name]) for name in measured):
            sound = pl.all_horizontal(pl.col(measured).is_between(-MAX_MAGNITUDE, MAX_MAGNITUDE))
            tests["with a missing or impossible value"] = rows.select(sound.fill_null(False)).to_series()
        usable = None
        for cause, passed in tests.items():
            if not passed.all():
                set_aside[cause] += int((~passed if usable is None else usable & ~passed).sum())
                usable = passed if usable is None else usable & passed
        return rows if usable is None else rows.filter(usable)

    def _ignored(self, table: pl.DataFrame) -> pl.Series:
        """A 0 in the seventh column means 'ignore' in ground truth, but is a confidence from a tracker."""
        flags = table["mot_flag"]
        self._has_confidences = self._has_confidences or not ((flags == 0) | (flags == 1)).all()
        # Ground truth goes on with a visibility or a place on the ground, where a tracker writes -1.
        is_truth = pl.lit(re.search(r"(?i)(?<![a-z])gt\.\w+$", self.source) is not None)
        if "mot_visibility" in table:
            is_truth |= pl.col("mot_visibility").is_between(0, 1)
        if "mot_world_x" in table:
            is_truth |= (pl.col("mot_world_x") != -1) & (pl.col("mot_world_x") != 0)
        ignored = (pl.col("mot_flag") == 0) & is_truth & (not self._has_confidences)
        return table.select(ignored.fill_null(False)).to_series()

    def _refuse(
        self, cells: pl.Series, is_bad: pl.Series, table: pl.DataFrame, name: str, wanted: str
    ) -> None:
        for row in is_bad.arg_true()[:1]:
            place = f"line {table[LINE][row]}" if LINE in table else f"row {row}"
            raise InputError(f"{self.source}, {place}: {name} {str(cells[row])[:40]!r} should be {wanted}")

    def _seconds(self, cells: pl.Series, table: pl.DataFrame) -> pl.Series:
        seconds = to_seconds(cells, self.time_unit).alias("seconds")
        wanted = "a number of seconds, 0:01:02.5 or 2026-03-01T22:00:00.5"
        if seconds.null_count() > cells.null_count():
            is_unread = seconds.is_null() & ~cells.cast(pl.String).str.to_lowercase().is_in(NO_VALUE)
            self._refuse(cells, is_unread, table, "time", wanted)
        return seconds

    def _flags(self, cells: pl.Series, table: pl.DataFrame) -> pl.Series:
        flags = _by_distinct(
            cells.cast(pl.String).fill_null("0"),
            lambda words: words.str.to_lowercase().replace_strict(_FLAGS, default=None),
        )
        self._refuse(cells, flags.is_null(), table, "alarm", "0 or 1")
        return flags


def _by_distinct(cells: pl.Series, clean: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """`clean(cells)` for a column of a few words, each of which is cleaned once."""
    cells = cells.cast(pl.String)
    words = cells.unique().drop_nulls()
    return clean(words).gather(cells.cast(pl.Enum(words)).to_physical())


def _type_names(words: pl.Series) -> pl.Series:
    return words.str.normalize().str.to_lowercase().str.strip_suffix(".0").cast(pl.Categorical)


def _plainly_sound(values: pl.Series) -> bool:
    """Two quick passes that spare most tables the test of each row. NaN fails both comparisons."""
    array = values.to_numpy()
    return bool(array.min(initial=0) >= -MAX_MAGNITUDE and array.max(initial=0) <= MAX_MAGNITUDE)


def track_ids(ids: pl.Series, *, as_text: bool = False) -> pl.Series:
    """Ids as integers if they all are, and otherwise as text: `007` is a name."""
    if ids.dtype.is_float():
        ids = ids.fill_nan(None)
    elif not ids.dtype.is_integer():
        ids = ids.cast(pl.String)
        as_text = as_text or ids.filter(ids.str.starts_with("0")).str.contains(r"^0\d").any()
    if not as_text and not ids.dtype.is_float():
        whole = ids.cast(pl.Int64, strict=False)
        if whole.null_count() == ids.null_count():
            return whole
    if not ids.dtype.is_numeric() and ids.str.len_bytes().le(4).any():
        ids = ids.set(ids.str.contains("(?i)^(nan?|none|null)$"), None)
    if not as_text:
        numbers = ids.cast(pl.Float64, strict=False).fill_nan(None)
        is_exact = ((numbers == numbers.floor()) & (numbers.abs() <= 2**53)).all()
        if is_exact and numbers.null_count() == ids.null_count():
            return numbers.cast(pl.Int64)
    return ids.cast(pl.String)


def mot_names(source: str, count: int, first_row: Sequence[str] = ()) -> tuple[str, ...]:
    """Names for `count` columns that have no header. Only the nine-column form holds a class."""
    if is_label_row(first_row):
        raise InputError(
            f"{source}: these are Ultralytics' labels, which have no frame numbers; "
            "give the folder that holds a file for each frame"
        )
    if count < 7:
        example = "frame,id,left,top,width,height" if count == 6 else "frame,id,x,y"
        raise InputError(
            f"{source}: add a header row such as {example}; "
            "only MOTChallenge files, of 7 columns or more, need none"
        )
    names = MOT_COLUMNS if count == len(MOT_COLUMNS) else MOT_COLUMNS[:7] + ("mot_world_x",) * (count == 10)
    return (names + ("",) * count)[:count]


def _first(choices: str, names: Collection[str]) -> list[str]:
    groups = (choice.split() for choice in choices.split(","))
    return next((group for group in groups if all(name in names for name in group)), [])


def _centre_and_size(source: str, names: Collection[str]) -> list[pl.Expr]:
    """x and y, and then the width and height if the table has boxes."""
    size, centre, point = _first(_SIZES, names), _first(_CENTRES, names), _first("x y", names)
    if corners := _first(_CORNERS, names):
        left, top, right, bottom = map(pl.col, corners)
        x, y, width, height = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    elif size and (place := centre or _first(_TOP_LEFTS, names) or point):
        x, y, width, height = map(pl.col, place + size)
        if place == point:
            log.info("%s: x,y is read as each box's top left corner; name centres cx,cy", source)
        if not centre:
            x, y = x + width / 2, y + height / 2
    elif place := point or centre:
        return [pl.col(name) for name in place]
    else:
        raise InputError(f"{source}: add positions, as columns x,y or x_min,y_min,x_max,y_max")
    return [x, y, width, height]


def detection_columns(source: str, names: Collection[str]) -> dict[str, pl.Expr]:
    """How to make `frame`, a centre `x, y`, `width`, `height`, and any `confidence` and `type`."""
    frame, kind, confidence = (_first(c.replace(" ", ","), names) for c in (_FRAME, _TYPE, _CONFIDENCE))
    if not frame or len(box := _centre_and_size(source, names)) < 4:
        raise InputError(f"{source}: detections need a frame and a box, such as frame,left,top,width,height")
    named = {"frame": frame, "type": kind, "confidence": confidence}
    made = {name: pl.col(found[0]) for name, found in named.items() if found}
    return made | dict(zip(("x", "y", "width", "height"), box, strict=True))


def _geometry(source: str, names: Collection[str], anchor: str) -> dict[str, pl.Expr]:
    x, y, *size = _centre_and_size(source, names)
    if not size:
        return {"x": x, "y": y}
    width, height = size
    return {
        "x": pl.when((width >= 0) & (height >= 0)).then(x),
        "y": y + height / 2 if anchor == "bottom" else y,
        "area": width * height,
        "perimeter": 2 * (width + height),
        "box_width": width,
    }


def choose_columns(source: str, names: Collection[str], anchor: str, *, alarms: bool) -> Columns:
    """Decide from a table's canonical column names how to read it. `anchor` is a box's position."""
    frame, identity, kind, alarm = (_first(c.replace(" ", ","), names) for c in (_FRAME, _ID, _TYPE, _ALARM))
    alarm = alarm if alarms else []
    time = None if frame else time_column(names)
    if not frame and not time:
        raise InputError(
            f"{source}: add a frame column that numbers each row's video frame, or a timestamp column "
            "(in supervision's CSVSink, custom_data={'frame': number})"
        )
    if not identity:
        raise InputError(f"{source}: add an id column that names each row's track; a tracker gives these ids")
    measured = _geometry(source, names, anchor) | {n: pl.col(n) for n in ("area", "perimeter") if n in names}
    if "perimeter" in names:
        measured.pop("box_width", None)
    videos = [name for name in _VIDEO.split() if name in names]
    kinds: dict[str, type] = {time: float if TIME_NAMES[time] else str} if time else {frame[0]: int}
    kinds |= dict.fromkeys(identity + kind + alarm + videos, str)
    kinds |= {name: float for made in measured.values() for name in made.meta.root_names()}
    kinds |= {name: float for name in ("mot_flag", "mot_visibility", "mot_world_x") if name in names}
    made = {"seconds": pl.col(time)} if time else {"frame": pl.col(frame[0])}
    made |= {"id": pl.col(identity[0]), **measured}
    if videos:
        made["video"] = pl.concat_str(pl.col(videos).cast(pl.String).fill_null(""), separator="/")
    if kind:
        made["type"] = pl.col(kind[0])
    if alarm:
        made["alarm"] = pl.col(alarm[0])
    return Columns(source, kinds, made, TIME_NAMES[time] if time else None)


def describe_set_aside(set_aside: Counter[str]) -> str:
    return "; ".join(f"{count:,} {cause}" for cause, count in set_aside.items() if count)
