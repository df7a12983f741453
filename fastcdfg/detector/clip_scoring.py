"""Scoring many clips, on as many cores as there are."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from fastcdfg.descriptors.store import write_rows
from fastcdfg.detector.analyzer import FrameScore
from fastcdfg.detector.cues.base import STILL_SECONDS
from fastcdfg.detector.detector import ClipScores, Detector
from fastcdfg.support.progress import Advance, ignore_progress
from fastcdfg.support.runtime import Runtime
from fastcdfg.support.workers import share_jobs
from fastcdfg.video import Clip, Frame

Viewer = Callable[[str, Frame, FrameScore], None]
"""It is shown each frame, with the name of its clip and its score."""


def score_each(
    detector: Detector,
    clips: Sequence[Clip],
    *,
    still: float = STILL_SECONDS,
    heat_files: Mapping[str, Path] | None = None,
    viewers: Sequence[Viewer] = (),
    advance: Advance = ignore_progress,
) -> list[ClipScores]:
    """Each clip's scores. The heat maps of a clip that `heat_files` names are written there."""
    # Viewers need the clips in turn, and a network already keeps every core busy.
    is_shared = not viewers and not detector.model_.recipe.uses_network
    scores = dict(
        share_jobs(
            partial(_score, detector, still, heat_files or {}, viewers),
            clips,
            [clip.length if is_shared and clip.files else 0 for clip in clips],
            detector.runtime,
            advance,
        )
    )
    return [scores[index] for index in range(len(clips))]


def _score(
    detector: Detector,
    still: float,
    heat_files: Mapping[str, Path],
    viewers: Sequence[Viewer],
    clip: Clip,
    runtime: Runtime,
    advance: Advance,
) -> ClipScores:
    detector = copy.copy(detector)
    detector.runtime = runtime
    results = _shown(clip.name, detector.score_frames(clip, still=still), viewers, advance)
    file = heat_files.get(clip.name)
    return ClipScores.collect(clip.name, results if file is None else _saving_heat(results, file))


def _shown(
    name: str, results: Iterator[tuple[Frame, FrameScore]], viewers: Sequence[Viewer], advance: Advance
) -> Iterator[FrameScore]:
    for frame, result in results:
        for viewer in viewers:
            viewer(name, frame, result)
        advance(1)
        yield result


def _saving_heat(results: Iterator[FrameScore], path: Path) -> list[FrameScore]:
    """Write the heat maps as they come, and give the results without them."""
    kept: list[FrameScore] = []

    def batches() -> Iterator[np.ndarray]:
        while batch := list(islice(results, 64)):
            kept.extend(replace(result, heat=None) for result in batch)
            yield np.array([result.heat for result in batch], np.float16)

    write_rows(path, batches())
    return kept
