"""Reading the normal clips: their shared view, and a bounded sample of their described frames."""

import logging
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import accumulate, chain, islice
from typing import Any, NamedTuple

import numpy as np

from fastcdfg.descriptors.motion import ASSUMED_FPS
from fastcdfg.detector.cues.base import FOLDS, Described, ScoringCue
from fastcdfg.detector.describing import FrameDescriber
from fastcdfg.detector.masks import excluded_pixels
from fastcdfg.detector.nuisances.overlay import text_lines
from fastcdfg.detector.view import Observation, View
from fastcdfg.errors import InputError
from fastcdfg.support.profiling import stage
from fastcdfg.support.progress import Advance, progress_bar
from fastcdfg.support.runtime import Runtime, map_on_threads
from fastcdfg.support.workers import share_jobs
from fastcdfg.video import ArrayPixels, Clip, Frame
from fastcdfg.video.clip import report_warnings
from fastcdfg.video.stabilization import reference_view, same_view

log = logging.getLogger("fastcdfg")

MIN_FRAMES, MAX_FRAMES = 2 * FOLDS, 8192
RUN_FRAMES = 128
"""Past MAX_FRAMES, runs of this length are kept: several seconds, so that a thing can be seen to stay."""

WARM_UP_FRAMES = 12
"""Motion is averaged over past frames, so each run begins with these, which are then dropped."""

STILLS = 48
OPENING_FRAMES = 25
"""From the start of the first clip. Their median is the view that the training frames are stabilized to."""

MAX_BLANK_CONTRAST = 2.0
"""Grey levels of standard deviation. A picture with less shows nothing but a sensor's noise."""


@dataclass(frozen=True)
class TrainingSample:
    described: list[Described]  # for each scoring cue
    clips: np.ndarray  # for each frame, the index of its clip
    numbers: np.ndarray  # and its number in that clip
    stills: dict[int, Observation]  # a few frames, by their index in the sample

    def __len__(self) -> int:
        return len(self.clips)

    @property
    def durations(self) -> np.ndarray:
        """The seconds that each frame stands for."""
        elapsed = self.described[0].elapsed
        known = elapsed[np.isfinite(elapsed)]
        return np.where(np.isfinite(elapsed), elapsed, np.median(known) if len(known) else 1 / ASSUMED_FPS)


def first_frame(clip: Clip) -> Frame:
    with closing(clip.frames()) as frames:  # type: ignore[type-var]
        return next(frames)


def view_of(clips: list[Clip], exclude: Any, *, ignores_text: bool = True) -> View:
    """The view of the first clip. Black clips, and those of other views, are refused before the long work."""
    shape = first_frame(clips[0]).pixels.shape
    view = View(shape, None if exclude is None else excluded_pixels(exclude, shape))
    with stage("scene"):
        reference = reference_view(_opening(clips[0], view, OPENING_FRAMES))
    view = replace(view, reference=reference)
    if ignores_text:
        view = replace(view, excluded=_with_text(view.excluded, clips))

    def check(clip: Clip) -> None:
        (image,) = _opening(clip, view, 1)
        # One frame settles most clips. The median of several is free of a passing lorry.
        if not same_view(reference, image) and not same_view(
            reference, reference_view(_opening(clip, view, OPENING_FRAMES, step=10))
        ):
            raise InputError(
                f"{clip}: it does not show the same view as {clips[0]}; fit one model for each camera"
            )

    map_on_threads(check, clips[1:])
    return view


def _with_text(excluded: np.ndarray | None, clips: list[Clip]) -> np.ndarray | None:
    """Also exclude burnt-in text. A few clips are searched, as white text may not show against the sky."""
    shape = first_frame(clips[0]).pixels.shape
    text = np.zeros(shape, bool)
    for clip in clips[:: math.ceil(len(clips) / 4)]:
        for left, top, right, bottom in text_lines(first_frame(clip).pixels.luma(shape)):
            if not text[top:bottom, left:right].any():
                log.info("ignoring burnt-in text from x %d to %d, y %d to %d", left, right, top, bottom)
            text[top:bottom, left:right] = True
    if not text.any():
        return excluded
    return text if excluded is None else text | excluded


def _opening(clip: Clip, view: View, count: int, step: int = 1) -> list[np.ndarray]:
    """The first frames that show something, at the working shape."""
    with closing(clip.frames()) as frames:  # type: ignore[type-var]
        images = (frame.pixels.luma(view.working_shape) for frame in frames if not frame.is_damaged)
        shown = (image for image in images if not _is_blank(image))
        if opening := list(islice(shown, 0, (count - 1) * step + 1, step)):
            return opening
    raise InputError(f"{clip}: every frame is black or blank, so there is nothing to learn from it")


def _is_blank(image: np.ndarray) -> bool:
    """Judged by the middle of the picture, since a recorder writes its clock over a dead input too."""
    height, width = image.shape
    middle = image[height // 6 :][: height // 6 * 4, : width // 2 * 2]
    return bool(middle.reshape(-1, 2, width // 2, 2).mean(axis=(1, 3)).std() < MAX_BLANK_CONTRAST)


def read_sample(
    cues: Sequence[ScoringCue], clips: list[Clip], view: View, runtime: Runtime, *, progress: bool = False
) -> TrainingSample:
    """Every frame or, past `MAX_FRAMES`, runs of frames that are spread evenly over the clips."""
    starts = list(accumulate((clip.length for clip in clips), initial=0))
    total = starts.pop()
    period = math.ceil(total / (MAX_FRAMES // RUN_FRAMES)) if total > MAX_FRAMES else RUN_FRAMES
    if period > RUN_FRAMES:
        log.info("fitting on about %s of the %s frames, spread evenly", f"{MAX_FRAMES:,}", f"{total:,}")
    fps = next((clip.fps for clip in clips if clip.fps), None)
    sampler = _Sampler(cues, view, fps, period, math.ceil(min(total, MAX_FRAMES) / STILLS))
    chosen = [
        index
        for index, (clip, start) in enumerate(zip(clips, starts, strict=True))
        if not (clip.length and RUN_FRAMES <= start % period <= period - clip.length)
    ]
    # A network already keeps every core busy.
    is_shared = not cues[0].recipe.uses_network
    frames = [clips[index].length if is_shared and clips[index].files else 0 for index in chosen]
    with progress_bar("fitting", min(total, MAX_FRAMES), show=progress) as advance:
        jobs = [(clips[index], starts[index]) for index in chosen]
        read = dict(share_jobs(sampler.read, jobs, frames, runtime, advance))
    sampled = [(index, frame) for job, index in enumerate(chosen) for frame in read[job]]
    if len(sampled) < MIN_FRAMES:
        raise InputError(f"{clips[0]}: fitting needs at least {MIN_FRAMES} frames, not {len(sampled)}")
    rows, numbers, elapsed, stills = zip(*(frame for _, frame in sampled), strict=True)
    return TrainingSample(
        [Described(frames, np.array(elapsed)) for frames in zip(*rows, strict=True)],
        np.array([index for index, _ in sampled]),
        np.array(numbers),
        {index: still for index, still in enumerate(stills) if still},
    )


class _SampledFrame(NamedTuple):
    descriptions: Sequence[np.ndarray]
    number: int
    elapsed: float  # seconds since the frame before; infinite where a run of frames begins
    still: Observation | None


@dataclass(frozen=True)
class _Sampler:
    """Of all the clips' frames in a row, it keeps the first RUN_FRAMES of each `period`."""

    cues: Sequence[ScoringCue]
    view: View
    fps: float | None  # for a clip that has no rate of its own
    period: int
    still_period: int  # in kept frames

    def read(self, job: tuple[Clip, int], runtime: Runtime, advance: Advance) -> list[_SampledFrame]:
        """A job is a clip, and the number of frames in the clips before it."""
        (clip, start), warm_up = job, min(WARM_UP_FRAMES, self.period - RUN_FRAMES)
        frames = clip.frames((start + np.arange(clip.length) + warm_up) % self.period < RUN_FRAMES + warm_up)
        describer = FrameDescriber(self.view, self.cues, clip.fps or self.fps, clip)
        kept: list[_SampledFrame] = []
        runs, offset = divmod(start, self.period)
        kept_before = runs * RUN_FRAMES + min(offset, RUN_FRAMES)
        for observation, descriptions in chain.from_iterable(
            describer.describe_batches(frames, ahead=runtime.thread_count > 1)
        ):
            number = observation.frame.number
            if descriptions is None or (start + number - 1) % self.period >= RUN_FRAMES:
                continue
            elapsed = observation.elapsed if kept and number == kept[-1].number + 1 else math.inf
            is_still = (kept_before + len(kept)) % self.still_period == 0
            still = _without_decoded_frame(observation) if is_still else None
            kept.append(_SampledFrame(descriptions, number, elapsed, still))
            advance(1)
        report_warnings(clip, clip.warnings)
        return kept


def _without_decoded_frame(observation: Observation) -> Observation:
    """Dozens of large frames would take more memory than the whole sample."""
    return replace(observation, frame=replace(observation.frame, pixels=ArrayPixels(observation.unaligned)))
