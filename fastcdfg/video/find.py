"""From what a user names to the clips in it."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from fastcdfg.errors import InputError
from fastcdfg.support.checks import as_list, positive
from fastcdfg.support.files import StrPath
from fastcdfg.support.listing import IMAGE_SUFFIXES
from fastcdfg.support.redaction import may_be_address, without_secrets
from fastcdfg.support.skipping import may_skip, skip
from fastcdfg.video.address import check_address, is_live
from fastcdfg.video.clip import ArrayClip, Clip
from fastcdfg.video.folders import ClipPlace, clip_places
from fastcdfg.video.images import ImageClip

log = logging.getLogger("fastcdfg")

ClipSource = StrPath | np.ndarray | Clip


def find_clips(
    sources: ClipSource | Iterable[ClipSource],
    fps: float | None = None,
    force_fps: float | None = None,
    minutes: float | None = None,
    certificate: StrPath | None = None,
    *,
    probe: bool = True,
) -> list[Clip]:
    """The clips in paths, folders of clips and arrays of frames.

    `fps` is the rate of those that state none, and `force_fps` is the rate of all, whatever they state.
    A camera's address is recorded for `minutes`, and trusted by the PEM file `certificate` if there is one.
    Where clips may be skipped, `probe` decodes the first frame of each, to find those that are unreadable.
    """
    fps, force_fps = check_rates(fps, force_fps)
    listed = as_list(sources, np.ndarray)
    if not listed:
        raise InputError("no clip was given")
    if (minutes is not None or certificate is not None) and not any(map(is_live, listed)):
        raise InputError("--minutes and --certificate are for a camera's address, and none was given")
    if all(isinstance(source, np.ndarray) and _is_one_frame(source) for source in listed):
        if len({np.shape(frame) for frame in listed}) > 1:
            raise InputError("the frames of a list must all have the same shape")
        listed = [np.array(listed)]
    found: list[Clip | ClipPlace] = []
    for number, source in enumerate(listed, 1):
        if isinstance(source, Clip):
            found.append(source)
        elif isinstance(source, np.ndarray):
            found.append(ArrayClip(source, f"array{number}", fps))
        elif is_live(source):
            found += _recorded(os.fspath(source), minutes, fps, certificate)
        else:
            found += _places_at(source)
    return [clip.at_rate(force_fps) for clip in _open_all(found, fps, probe)]


def check_rates(fps: float | None, force_fps: float | None) -> tuple[float | None, float | None]:
    return (
        None if fps is None else positive("fps", fps),
        None if force_fps is None else positive("force_fps", force_fps),
    )


def report_rates(clips: Sequence[Clip], fps: float | None) -> None:
    """For work that measures speed: warn of clips whose rate is unknown, and of an `fps` that serves none."""
    if unknown := [clip for clip in clips if clip.fps is None and clip.path is not None]:
        others = f" and {len(unknown) - 1} more" if len(unknown) > 1 else ""
        log.warning(
            "warning: %s%s: the frame rate is unknown, so it is taken to be the same in training and "
            "scoring; give it with --fps",
            unknown[0],
            others,
        )
    elif fps is not None and all(clip.fps not in (fps, None) for clip in clips):
        log.warning(
            "warning: fps %g is not used, as every clip states its own rate; --force-fps overrides that", fps
        )


def require_distinct_names(clips: Iterable[Clip]) -> None:
    """Scores and labels know a clip by its name alone."""
    seen: dict[str, Clip] = {}
    for clip in clips:
        if (twin := seen.setdefault(clip.name, clip)) is not clip:
            raise InputError(f"{twin} and {clip}: two clips are both named {clip.name}; rename one")


def _is_one_frame(array: np.ndarray) -> bool:
    return array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)


def _recorded(
    address: str, minutes: float | None, fps: float | None, certificate: StrPath | None
) -> list[Clip]:
    from fastcdfg.video.recording import record

    if minutes is None:
        raise InputError(
            f"{without_secrets(check_address(address))}: this is a camera, and not a clip; "
            "fit reads one for --minutes N, and watch follows one"
        )
    return record(address, positive("minutes", minutes), fps, certificate)


def _places_at(source: StrPath) -> list[ClipPlace]:
    path = Path(source)
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises, with the whole name, if that is too long)
        if may_be_address(text := os.fspath(source)):
            raise InputError(
                f"{without_secrets(text)}: no such file or folder; an address has the form "
                "rtsp://USER:PASSWORD@HOST/PATH, and only fit --minutes N and watch read one"
            )
        raise InputError(f"{path}: no such file or folder")
    if path.is_dir():
        return clip_places(path)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise InputError(f"{path}: one image is not a clip; give the folder that holds the frames")
    return [ClipPlace(path, path.stem, None)]


def _open_all(found: list[Clip | ClipPlace], fps: float | None, probe: bool) -> list[Clip]:
    clips, failures = [], []
    is_lenient = may_skip() and len(found) > 1
    for each in found:
        if isinstance(each, Clip):
            clips.append(each)
            continue
        try:
            clip = open_clip(each, fps)
            if is_lenient and probe:
                next(clip.frames())
            clips.append(clip)
        except (InputError, OSError) as error:
            if not is_lenient:
                raise
            failures.append((each.path, error))
    if not clips:
        raise failures[0][1]
    for path, cause in failures:
        skip(path, cause)
    return clips


def open_clip(place: ClipPlace, fps: float | None) -> Clip:
    if place.images:
        return ImageClip(place.path, place.images, fps, place.name)
    if place.images is not None:
        raise InputError(f"{place.path}: the clip is empty (it holds no images)")
    # Image folders and arrays work without PyAV, and start sooner.
    from fastcdfg.video.files import VideoClip

    return VideoClip(place.path, fps, place.name)
