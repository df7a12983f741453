"""Scoring clips into files: the tables, heat maps, annotated video and page."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from fastcdfg.datasets.domains import test_clips
from fastcdfg.datasets.labels import files_of_labels
from fastcdfg.descriptors.motion import ASSUMED_FPS
from fastcdfg.detector.clip_scoring import Viewer, score_each
from fastcdfg.detector.cues.base import STILL_SECONDS
from fastcdfg.detector.detector import Clips, ClipScores, Detector
from fastcdfg.detector.sampling import first_frame
from fastcdfg.detector.score_table import score_table
from fastcdfg.errors import InputError
from fastcdfg.events import Box
from fastcdfg.support.files import StrPath, atomic_path, check_outputs
from fastcdfg.support.progress import progress_bar
from fastcdfg.support.tables import write_csv
from fastcdfg.video import Clip, report_rates
from fastcdfg.video.find import require_distinct_names

_EVENT_COLUMNS = (
    {"clip": str, "first": int, "last": int, "peak_frame": int, "peak_score": float}
    | dict.fromkeys(Box._fields, int)
    | {"kind": str, "start_seconds": float, "end_seconds": float, "reason": str}
)


def score_clips(
    detector: Detector,
    clips: Clips,
    *,
    out: StrPath | None = None,
    events: StrPath | None = None,
    heat: StrPath | None = None,
    video: StrPath | None = None,
    report: StrPath | None = None,
    labels: StrPath | None = None,
    fps: float | None = None,
    force_fps: float | None = None,
    false_alarm_rate: float | None = None,
    still: float = STILL_SECONDS,
    progress: bool = False,
) -> list[ClipScores]:
    """Score clips, and write the outputs that are named. `heat` is a folder, which gets `CLIP.npy` files.

    `labels`, a domain or labels in any form, are shown in the `video` and the `report`.
    """
    detector = detector.with_false_alarm_rate(false_alarm_rate)
    model, found = detector.model_, test_clips(clips, fps, force_fps)
    require_distinct_names(found)
    report_rates(found, fps)
    if heat is not None:
        model.require_heat()
    if video is not None and Path(video).suffix.lower() != ".mp4":
        raise InputError(f"{video}: the video's name must end in .mp4")
    heat_files = {clip.name: Path(heat, f"{clip.name}.npy") for clip in found if heat is not None}
    if labels is not None and video is None and report is None:
        raise InputError(
            "labels are shown in a video or a report, so ask for one; evaluate measures against them"
        )
    inputs = [
        *detector.files,
        *([] if labels is None else files_of_labels(Path(labels))),
        *(file for clip in found for file in clip.files),
    ]
    check_outputs([out, events, video, report, *heat_files.values()], inputs)
    for clip in found:
        model.view.check(first_frame(clip), clip)
    flags = {} if labels is None else _anomalous_frames(Path(labels), found, fps)

    # Each file takes its place only when every clip has been scored.
    with ExitStack() as stack:
        viewers: list[Viewer] = []
        if video is not None:
            from fastcdfg.detector.drawing import video_writer

            rate = found[0].fps or model.fps or ASSUMED_FPS
            viewers.append(
                stack.enter_context(
                    video_writer(video, model, first_frame(found[0]).pixels.shape, rate, flags)
                )
            )
        if report is not None:
            from fastcdfg.detector.report import ScoreReport

            page = ScoreReport(model, flags)
            viewers.append(page.add)
        frames = sum(clip.length for clip in found) if progress else 0
        advance = stack.enter_context(progress_bar("scoring", frames, show=progress))
        scratch_files = {name: stack.enter_context(atomic_path(file)) for name, file in heat_files.items()}

        scores = score_each(
            detector, found, still=still, heat_files=scratch_files, viewers=viewers, advance=advance
        )
        if report is not None:
            page.write(report, scores)
    if out is not None:
        write_csv(score_table(scores), out)
    if events is not None:
        write_csv(_event_table(scores), events)
    return scores


def _anomalous_frames(labels: Path, clips: list[Clip], fps: float | None) -> dict[str, np.ndarray]:
    """For each clip, whether each frame is labelled anomalous."""
    from fastcdfg.datasets.ground_truth import read_ground_truth
    from fastcdfg.support.layouts import only_layouts

    lengths = {clip.name: clip.length for clip in clips}
    if only_layouts(labels):
        # A domain's labels are for all its clips, of which only some may be scored.
        whole = {clip.name: clip.length for clip in test_clips(labels, fps)}
        lengths = whole if lengths.keys() < whole.keys() else lengths
    flags = {name: np.zeros(length, bool) for name, length in lengths.items()}
    for name, truth in read_ground_truth(labels, lengths, "the scoring run", fps).clips.items():
        flags[name][truth.rows] = truth.labels
    return flags


def _event_table(scores: list[ClipScores]) -> pl.DataFrame:
    rows = [
        {"clip": each.name} | event.as_json() | (event.box._asdict() if event.box else {})
        for each in scores
        for event in each.events
    ]
    return pl.DataFrame([{name: row.get(name) for name in _EVENT_COLUMNS} for row in rows], _EVENT_COLUMNS)
