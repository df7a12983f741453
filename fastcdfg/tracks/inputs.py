"""Videos as a source of tracks. OpenCV is loaded only for a video, so that tables are read sooner."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from fastcdfg.errors import InputError
from fastcdfg.support.listing import IMAGE_SUFFIXES, VIDEO_SUFFIXES, image_files
from fastcdfg.support.runtime import Runtime
from fastcdfg.tracks.reading import read_tracks
from fastcdfg.tracks.trackset import Tracks
from fastcdfg.tracks.ultralytics import label_files

if TYPE_CHECKING:
    from fastcdfg.video import Clip

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xml")


@dataclass(frozen=True)
class TrackedClip:
    """A clip with the rows that were extracted from it. `size` is its width and height."""

    clip: "Clip"
    rows: pl.DataFrame
    size: tuple[int, int]

    def tracks(self, anchor: str) -> Tracks:
        if self.rows.is_empty():
            raise InputError(f"{self.clip}: no moving object was found in this video, so there are no tracks")
        found = read_tracks(self.rows, anchor=anchor)
        return replace(found, source=str(self.clip), frame_size=self.size, fps=self.clip.fps)


def tracked_if_video(data: Any, fps: float | None, threads: int | None) -> Any:
    """A `TrackedClip` of a video's foreground. Anything else is returned as it is."""
    if not is_video(data):
        return data
    from fastcdfg.tracks.objects.extraction import track_video

    return track_video(data, runtime=Runtime(threads=threads), fps=fps)


def files_of(source: Any) -> list[Any]:
    """The files that tracks are read from, which no output may overwrite."""
    if isinstance(source, TrackedClip):
        return source.clip.files
    if not isinstance(source, str | os.PathLike):
        return []
    return [*label_files(Path(source)), *_clip_files(Path(source))] if os.path.isdir(source) else [source]  # noqa: PTH112 (it never raises)


def _clip_files(folder: Path) -> list[Path]:
    return [file for file in folder.rglob("*") if file.suffix.lower() in VIDEO_SUFFIXES | IMAGE_SUFFIXES]


def is_video(data: Any) -> bool:
    """Whether `data` is a video file, a folder of images, a camera's address or an array of frames."""
    if isinstance(data, np.ndarray):
        return data.ndim > 2
    if not isinstance(data, str | os.PathLike):
        return False
    if (path := Path(data)).suffix.lower() in _TABLE_SUFFIXES and path.exists():
        return False
    from fastcdfg.video.address import is_live

    if is_live(data):
        return True
    if path.is_dir() and not label_files(path):
        return bool(image_files(path)) or any(
            entry.suffix.lower() in VIDEO_SUFFIXES for entry in path.iterdir()
        )
    return path.suffix.lower() in VIDEO_SUFFIXES
