"""Measuring a table of scores against labels, and heat maps against pixel masks."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from fastcdfg.datasets.ground_truth import ClipTruth, read_ground_truth
from fastcdfg.datasets.label_arrays import read_array
from fastcdfg.datasets.labels import require_both_classes
from fastcdfg.detector.alarms import EventTracker, Evidence, hold_level
from fastcdfg.detector.score_table import RaisedEvents, raised_events, read_events, read_scores, score_table
from fastcdfg.errors import InputError
from fastcdfg.evaluation.event_counts import EventCounts, count_events
from fastcdfg.evaluation.metrics import average_precision, macro_auc, roc
from fastcdfg.support.checks import as_list, positive
from fastcdfg.support.files import StrPath

if TYPE_CHECKING:
    from fastcdfg.detector.detector import ClipScores

Measures = dict[str, Any]

UNKNOWN_FPS = 10.0  # only for merging alarms into events, where the rate is not known; UCSD's images have it


def evaluate(
    scores: "StrPath | ClipScores | Iterable[ClipScores]",
    labels: StrPath,
    *,
    heat: StrPath | None = None,
    events: StrPath | None = None,
    fps: float | None = None,
    train_frames: int | None = None,
) -> Measures:
    """Counts, and measures in percent, over the frames that have a label.

    `scores` is a CSV file, or what `Detector.score` or `score_clips` returned. `labels` is a domain, or
    labels in any form. Alarms, or the file `events`, add the measures by the event. `heat` is a folder of
    heat maps, and adds the measures against masks. `fps` is the frames a second of clips that state
    no rate. `train_frames` leaves out the first frames of a domain of one video.

    The keys are those of `evaluate --json`. A measure that the input does not define is None.
    """
    fps = None if fps is None else positive("fps", fps)
    if isinstance(scores, str | os.PathLike):
        source, table = os.fspath(scores), read_scores(scores)
    else:
        source, table = "the scores", score_table(as_list(scores)).cast({"alarm": pl.Boolean})
    by_clip = {str(name): rows for (name,), rows in table.group_by("clip", maintain_order=True)}
    lengths = {name: rows.height for name, rows in by_clip.items()}
    truth = read_ground_truth(Path(labels), lengths, source, fps, train_frames)
    labelled = pl.concat(by_clip[name][clip.rows] for name, clip in truth.clips.items())
    flags = np.concatenate([clip.labels for clip in truth.clips.values()])
    require_both_classes(flags, labels)
    values = labelled["score"].to_numpy()
    curve = roc(flags, values)
    measures: Measures = {
        "auc": curve.auc,
        "eer": curve.eer,
        "macro_auc": macro_auc(flags, values, [len(clip.labels) for clip in truth.clips.values()]),
        "ap": average_precision(flags, values),
        "frames": len(flags),
        "anomalous_frames": int(flags.sum()),
        "unlabelled_frames": table.height - len(flags),
        "unscored_clips": truth.unscored_clips,
        "unused_label_files": truth.unused_label_files,
    }
    raised = None if events is None else read_events(events, lengths)
    if "alarm" in table.columns:
        alarms = labelled["alarm"].to_numpy().astype(bool)
        measures["false_alarm_rate"] = 100 * float(alarms[~flags].mean())
        measures["detection_rate"] = 100 * float(alarms[flags].mean())
        raised = raised or _events_of_alarms(table, truth.clips)
    if raised:
        measures |= _event_measures(truth.clips, raised)
    if heat is not None:
        measures |= _mask_measures(Path(heat), truth.clips, lengths, labels)
    return measures


def _events_of_alarms(table: pl.DataFrame, clips: Mapping[str, ClipTruth]) -> RaisedEvents:
    """The events that the detector's own rule makes of these alarms."""
    # The table does not state the model's threshold and usual score, but its alarms show both.
    quiet, alarms = (table["score"].filter(table["alarm"] == flag).to_numpy() for flag in (False, True))
    has_threshold = len(quiet) and len(alarms) and quiet.max() <= alarms.min()
    level = hold_level(float(np.median(quiet)), float(alarms.min())) if has_threshold else np.inf
    spans = {}
    for (name,), rows in table.filter(pl.col("alarm") | (pl.col("score") > level)).group_by("clip"):
        tracker, ended, clip = EventTracker(), [], clips[name]
        for frame, score, alarm in rows.select("frame", "score", "alarm").iter_rows():
            now = (clip.video and clip.video.seconds_at(frame - 1)) or (frame - 1) / (clip.fps or UNKNOWN_FPS)
            ended += tracker.update(frame, now, None, [Evidence("motion", score, alarm, None)])
        spans[name] = [event for event in ended + tracker.close() if event.has_ended]
    return raised_events({name: spans.get(name, []) for name in clips})


def _event_measures(clips: Mapping[str, ClipTruth], raised: RaisedEvents) -> Measures:
    each = [count_events(clip.labels, raised.spans[name] - clip.rows.start) for name, clip in clips.items()]
    counts = EventCounts(*map(sum, zip(*each, strict=True)))
    # The clips of one camera share a rate, so those with events can stand for those with none.
    usual = float(np.median(list(raised.rates.values()))) if raised.rates else np.nan
    seconds = sum(
        (~clip.labels).sum() / (clip.fps or raised.rates.get(name, usual)) for name, clip in clips.items()
    )
    hourly = 3600 * counts.false_events / float(seconds) if counts.false_events else 0.0
    return counts._asdict() | {
        "event_detection_rate": 100 * counts.detected_events / counts.labelled_events,
        "false_events_per_hour": None if np.isnan(hourly) else hourly,
    }


def _mask_measures(
    heat: Path, clips: Mapping[str, ClipTruth], lengths: Mapping[str, int], labels: StrPath
) -> Measures:
    """Over the clips that have masks."""
    # Only these measures need the compiler.
    from fastcdfg.evaluation.localization import Localization

    localization, masked = Localization(), 0
    for name, clip in clips.items():
        if clip.masks:
            localization.add_clip(_heat_maps(heat / f"{name}.npy", lengths[name], clip.rows), clip.masks())
            masked += 1
    if not localization.region_count:
        raise InputError(
            f"{labels}: no mask there marks an anomaly, and heat maps are measured against masks"
        )
    counts = {
        "clips_with_masks": masked,
        "regions": localization.region_count,
        "tracks": localization.track_count,
    }
    return {"localized_auc": None, **localization.measures(), **counts}


def _heat_maps(path: Path, length: int, rows: slice) -> Iterator[np.ndarray]:
    maps = read_array(path)
    if maps.ndim != 3 or len(maps) != length or maps.dtype.kind not in "buif" or not maps.size:
        raise InputError(f"{path}: these are not the heat maps of the {length} frames of clip {path.stem}")
    for cells in maps[rows]:
        with np.errstate(over="ignore"):
            halves = np.array(cells, np.float16, order="C")
        if not np.isfinite(halves).all():
            raise InputError(f"{path}: the heat must be finite, and between -65,504 and 65,504")
        yield halves
