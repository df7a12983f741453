"""Tracks from a whole video."""

import logging
from typing import Any

import numpy as np
import polars as pl

from fastcdfg.errors import InputError
from fastcdfg.support.ahead import read_ahead
from fastcdfg.support.files import StrPath, check_output
from fastcdfg.support.progress import progress_bar
from fastcdfg.support.redaction import without_secrets
from fastcdfg.support.runtime import Runtime
from fastcdfg.support.tables import write_csv
from fastcdfg.tracks.inputs import TrackedClip, files_of
from fastcdfg.tracks.objects.following import ASSUMED_FPS, ObjectTracker, TrackedObject, as_table
from fastcdfg.tracks.objects.listed import ListedObjects
from fastcdfg.video import Clip, ClipSource, find_clips
from fastcdfg.video.clip import report_warnings

TABLE_ROWS = 100_000
"""Rows are packed into a table after this many, since Python objects take ten times the memory."""
DECODED_AHEAD = 4
"""The frames that are decoded on another thread while one is tracked."""

log = logging.getLogger("fastcdfg")


def _name_of(video: ClipSource) -> str:
    return "frames" if isinstance(video, np.ndarray) else without_secrets(str(video))


def one_clip(video: ClipSource, **reading: Any) -> Clip:
    """`reading` holds the keywords of `find_clips`."""
    clips = find_clips(video, **reading)
    if len(clips) > 1:
        raise InputError(
            f"{_name_of(video)}: the folder holds {len(clips)} clips, but tracks come from one; name it"
        )
    return clips[0]


def track_video(
    video: ClipSource,
    objects: StrPath = "foreground",
    runtime: Runtime | None = None,
    *,
    progress: bool = False,
    **reading: Any,
) -> TrackedClip:
    runtime = runtime or Runtime()
    # A wrong detector is refused before a camera is recorded for minutes.
    tracker = ObjectTracker(objects, name=_name_of(video), runtime=runtime)
    clip = one_clip(video, **reading)
    if clip.fps is None:
        log.warning(
            "warning: %s: the frame rate is unknown, so %g is assumed; give it with --fps", clip, ASSUMED_FPS
        )
    tables, rows = [], list[TrackedObject]()
    frames = clip.frames() if runtime.thread_count == 1 else read_ahead(clip.frames(), DECODED_AHEAD)
    with (
        runtime.limited(),
        progress_bar("Tracking", clip.length if progress else 0, show=progress) as advance,
    ):
        for frame in frames:
            rows += tracker.push(frame)
            advance(1)
            if len(rows) >= TABLE_ROWS:
                tables.append(as_table(rows))
                rows = []
    report_warnings(clip, clip.warnings)
    if isinstance(tracker.source, ListedObjects) and tracker.source.last_frame > frame.number:
        log.warning("warning: %s: detections go on after the video's last frame, %d", objects, frame.number)
    return TrackedClip(clip, pl.concat([*tables, as_table(rows)]), frame.pixels.shape[::-1])


def extract_tracks(
    video: ClipSource,
    out: StrPath | None = None,
    *,
    objects: StrPath = "foreground",
    fps: float | None = None,
    force_fps: float | None = None,
    minutes: float | None = None,
    certificate: StrPath | None = None,
    device: str = "auto",
    threads: int | None = None,
    progress: bool = False,
) -> pl.DataFrame:
    """Find the objects in a video, and follow them. Each row depends only on its frame and earlier ones.

    Parameters
    ----------
    video : a video file, a folder of images, an array of frames, or a camera's address.
    out : a CSV file to write the rows to as well.
    objects : "foreground" for a background model, an ONNX detector, or a file of detections to link.
    fps, force_fps : the frame rate of a video that states none, and one that overrides the stated rate.
    minutes : how long an address is read for.
    certificate : a PEM file by which to trust an HTTPS or RTSPS camera.
    device : where an ONNX detector runs.

    Returns
    -------
    A row for each object in each frame: `frame` (from 1), `id`, `left`, `top`, `width`, `height`, `area`
    and `perimeter` in the video's pixels, and `type` (human, group or vehicle).
    """
    check_output(out, [*files_of(video), objects, certificate])
    rows = track_video(
        video,
        objects,
        Runtime(device, threads=threads),
        progress=progress,
        fps=fps,
        force_fps=force_fps,
        minutes=minutes,
        certificate=certificate,
    ).rows
    if out is not None:
        write_csv(rows, out)
    return rows
