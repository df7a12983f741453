"""Fitting the cues, weighing them against each other, and calibrating the threshold on held-out frames."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastcdfg.detector.alarms import EventTracker, Evidence, hold_level
from fastcdfg.detector.calibration import Calibration
from fastcdfg.detector.cues.base import Cue, IncidentCue, ScoringCue
from fastcdfg.detector.model import DetectorModel
from fastcdfg.detector.recipe import Recipe
from fastcdfg.detector.sampling import MIN_FRAMES, TrainingSample
from fastcdfg.detector.untidy import MAX_SHARE, find_incidents
from fastcdfg.detector.view import View
from fastcdfg.evaluation.event_counts import runs
from fastcdfg.learn.threshold import alarm_threshold
from fastcdfg.support.runtime import map_on_threads
from fastcdfg.video import Clip
from fastcdfg.video.stabilization import reference_view

BLOCK_SECONDS = 7.0
"""About how long a thing stays in view. Scores further apart than this count as independent."""

BALANCE_RATE = 0.01
"""The cues' scores are scaled to have the same threshold at this false-alarm rate."""

MAX_CLEANING_ROUNDS = 3
"""Each refit shows the weaker incidents that the stronger ones had hidden."""

MIN_EVENT_RATE_SECONDS = 240.0
"""With less footage, even one false event would stand for 15 an hour, so no rate is given."""


class SetAside(NamedTuple):
    """A stretch of a training clip that looked like an incident, and was not learned from."""

    clip: str
    first: int
    last: int


@dataclass(frozen=True)
class FitSummary:
    seconds: float  # of the footage that was learned from
    false_events_per_hour: float | None  # None if the footage is too short to tell
    is_empty_scene: bool  # nothing moved, so any activity will raise an alarm
    set_aside: list[SetAside]


def fit_model(
    recipe: Recipe,
    cues: list[Cue],
    view: View,
    clips: Sequence[Clip],
    sample: TrainingSample,
    source: TrainingSample | None,
    trusted: np.ndarray,
) -> tuple[DetectorModel, FitSummary]:
    """`trusted` says of each clip whether it is known to be normal throughout."""
    scoring = [cue for cue in cues if isinstance(cue, ScoringCue)]
    kept = np.ones(len(sample), bool)
    held_out = _fit_cues(scoring, sample, kept, source)
    # The SVM learns from every frame, as a sweep's cell does.
    for _ in range(0 if recipe.settings else MAX_CLEANING_ROUNDS):
        if (cleaner := _without_incidents(scoring, held_out, sample, kept, trusted[sample.clips])) is None:
            break
        kept, held_out = cleaner, _fit_cues(scoring, sample, cleaner, source)

    durations, floor = sample.durations[kept], scoring[0].noise_floor
    independent = _independent_blocks(sample.clips[kept], durations)
    gains = _gains(scoring, held_out, independent)
    scores = np.max(np.array(gains)[:, None] * held_out, axis=0)
    calibration = Calibration.of_scores(
        scores, independent, recipe.false_alarm_rate, scoring[0].least_threshold, scoring[0].saturated_score
    )

    stills = [still for index, still in sample.stills.items() if kept[index]]
    view = replace(view, reference=reference_view([still.alignment.image for still in stills]))
    for cue in cues:
        if isinstance(cue, IncidentCue):
            cue.fit(view, stills)
    fps = next((clip.fps for clip in clips if clip.fps), None)
    model = DetectorModel(recipe, view, fps, cues, gains, calibration, int(kept.sum()))
    summary = FitSummary(
        float(durations.sum()),
        _false_events_per_hour(scores, durations, model),
        bool(np.quantile(held_out[0], 1 - BALANCE_RATE) <= floor),
        _stretches(sample, ~kept, clips),
    )
    return model, summary


def _fit_cues(
    cues: Sequence[ScoringCue], sample: TrainingSample, kept: np.ndarray, source: TrainingSample | None
) -> np.ndarray:
    """Fit on the kept frames, and return their held-out scores, (cues, frames)."""

    def fit(index: int) -> np.ndarray:
        return cues[index].fit(
            sample.described[index].select(kept), source.described[index] if source else None
        )

    return np.array(map_on_threads(fit, range(len(cues))))


def _without_incidents(
    cues: Sequence[ScoringCue],
    held_out: np.ndarray,
    sample: TrainingSample,
    kept: np.ndarray,
    is_trusted: np.ndarray,
) -> np.ndarray | None:
    """The frames to keep, or None if no more can be set aside."""
    cleaner, durations = kept.copy(), sample.durations[kept]
    for cue, scores in zip(cues, held_out, strict=True):
        cleaner[kept] &= ~find_incidents(
            scores, durations, sample.clips[kept], cue.noise_floor, cue.incident_factor
        )
    cleaner |= is_trusted
    is_enough = cleaner.sum() >= max((1 - MAX_SHARE) * len(kept), MIN_FRAMES)
    return cleaner if is_enough and cleaner.sum() < kept.sum() else None


def _stretches(sample: TrainingSample, chosen: np.ndarray, clips: Sequence[Clip]) -> list[SetAside]:
    return [
        SetAside(str(clips[clip]), int(sample.numbers[start]), int(sample.numbers[stop - 1]))
        for clip in np.unique(sample.clips[chosen]).tolist()
        for start, stop in runs(chosen & (sample.clips == clip))
    ]


def _independent_blocks(clips: np.ndarray, durations: np.ndarray) -> float:
    """A clip that is shorter than a block still counts as one."""
    seconds = np.bincount(clips, durations)
    return float(np.maximum(seconds[seconds > 0] / BLOCK_SECONDS, 1).sum())


def _gains(cues: Sequence[ScoringCue], held_out: np.ndarray, independent: float) -> list[float]:
    levels = [
        max(alarm_threshold(scores, BALANCE_RATE, independent), cue.noise_floor)
        for cue, scores in zip(cues, held_out, strict=True)
    ]
    return [1.0, *(levels[0] / level for level in levels[1:])]


def _false_events_per_hour(scores: np.ndarray, durations: np.ndarray, model: DetectorModel) -> float | None:
    """From the events among the held-out scores. Half an event is added, so that a rate is never 0."""
    if durations.sum() < MIN_EVENT_RATE_SECONDS:
        return None
    tracker, count = EventTracker(), 0.5
    level = hold_level(model.calibration.usual_score, model.threshold)
    for number, (score, now) in enumerate(zip(scores.tolist(), durations.cumsum().tolist(), strict=True)):
        evidence = [Evidence("motion", score, score > model.threshold, None)] if score > level else []
        count += sum(not event.has_ended for event in tracker.update(number, now, None, evidence))
    return 3600 * count / float(durations.sum())
