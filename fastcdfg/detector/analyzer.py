"""Scoring one camera a frame at a time. Files, arrays and live streams all go this way."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from fastcdfg.detector.alarms import EventTracker, Evidence, hold_level, hottest_region
from fastcdfg.detector.calibration import MAX_FALSE_ALARM_RATE
from fastcdfg.detector.cues.base import STILL_SECONDS, Reading
from fastcdfg.detector.describing import Descriptions, FrameDescriber
from fastcdfg.detector.masks import polygon_pixels
from fastcdfg.detector.model import DetectorModel
from fastcdfg.detector.nuisances.verification import ObjectCheck
from fastcdfg.detector.view import Observation
from fastcdfg.errors import InputError
from fastcdfg.events import Box, Event
from fastcdfg.support.checks import positive
from fastcdfg.video import Frame

MAX_HOLD_SECONDS = 1.0
"""Damaged frames keep the last score for this long. After that they score as an empty scene."""


@dataclass(frozen=True)
class FrameScore:
    frame: int  # from 1, with dropped frames counted
    seconds: float | None  # None if no rate is known
    score: float
    alarm: bool
    heat: np.ndarray | None  # (rows, columns) over the whole picture; None for a network
    box: Box | None  # where the alarm is
    kind: str | None  # of the cue that raised the alarm
    events: list[Event]  # those of any kind that this frame starts or ends
    open_events: list[Event]  # those of any kind that are under way, as far as they have come

    @property
    def started(self) -> Event | None:
        """The first event that this frame starts."""
        return next((event for event in self.events if not event.has_ended), None)

    @property
    def ended(self) -> Event | None:
        """The first event that this frame ends."""
        return next((event for event in self.events if event.has_ended), None)

    @property
    def open(self) -> Event | None:
        """The first event that is under way."""
        return next(iter(self.open_events), None)


class DetectorAnalyzer:
    """An `Analyzer` of one camera, whose memory does not grow with the number of frames.

    `fps` is the camera's nominal rate, the model's by default; speeds come from the frames' own times.
    """

    latest: FrameScore

    def __init__(
        self,
        model: DetectorModel,
        fps: float | None = None,
        still: float = STILL_SECONDS,
        name: str = "stream",
    ) -> None:
        self._model, self._name, fps = model, name, fps or model.fps
        self._cues = model.scoring_cues
        self._describer = FrameDescriber(model.view, self._cues, fps, name)
        self._scorers = [cue.scorer(fps, name) for cue in self._cues]
        self._watchers = [cue.watcher(model.view, positive("still", still)) for cue in model.incident_cues]
        self._tracker, reference = EventTracker(), model.view.reference
        self._object_check = None if reference is None or model.recipe.settings else ObjectCheck(reference)
        self._readings: list[Reading] = []
        self._read_at = -math.inf
        self._ignored_ids: set[str] = set()
        self.false_alarm_rate = model.recipe.false_alarm_rate
        self.exclude = None

    @property
    def false_alarm_rate(self) -> float:
        """It may be changed between any two frames."""
        return self._false_alarm_rate

    @false_alarm_rate.setter
    def false_alarm_rate(self, rate: float) -> None:
        calibration = self._model.calibration
        self.threshold = calibration.threshold(positive("false_alarm_rate", rate, MAX_FALSE_ALARM_RATE))
        self._hold_level = hold_level(calibration.usual_score, self.threshold)
        self._false_alarm_rate = rate

    @property
    def exclude(self) -> Any:
        """Polygons, in the frames' pixels, that are ignored besides the model's own excluded regions."""
        return self._exclude

    @exclude.setter
    def exclude(self, polygons: Any) -> None:
        self._masks: dict[tuple[int, ...], np.ndarray] = {}
        self._exclude = polygons

    def push(self, frame: Frame) -> list[Event]:
        """The events that this frame starts or ends. Its score is then in `latest`."""
        ((observation, descriptions),) = self._describer.describe([frame])
        return self.score_described(observation, descriptions).events

    def score_batches(
        self, frames: Iterable[Frame], *, ahead: bool
    ) -> Iterator[list[tuple[Frame, FrameScore]]]:
        """What `push` would give, a few frames at a time. With `ahead`, other threads prepare the frames."""
        for batch in self._describer.describe_batches(frames, ahead=ahead):
            yield [(each.frame, self.score_described(each, described)) for each, described in batch]

    def close(self) -> list[Event]:
        """End the open events and forget past motion, as an outage requires. The background stays."""
        self._describer.restart()
        for scorer in self._scorers:
            scorer.close()
        ended = self._tracker.close() + [event for watcher in self._watchers for event in watcher.close()]
        return [event for event in ended if event.id not in self._ignored_ids]

    def score_described(self, observation: Observation, descriptions: Descriptions) -> FrameScore:
        """The fitted half of `push`, for a frame that a `FrameDescriber` has already seen."""
        frame = observation.frame
        readings = self._read(observation, descriptions)
        scores = [reading.score for reading in readings]
        if not all(map(math.isfinite, scores)):
            raise InputError(f"{self._name}, frame {frame.number}: the score is NaN or infinite")
        evidence = [
            Evidence(cue.kind, score, score > self.threshold, self._box(observation, score, heat))
            for cue, (score, heat) in zip(self._cues, readings, strict=True)
            if score > self._hold_level
        ]
        alarm = max((each for each in evidence if each.is_alarm), key=lambda each: each.score, default=None)
        # A damaged frame shows nothing new, so it neither starts nor prolongs an event.
        events = self._tracker.update(
            frame.number, observation.seconds, frame.seconds, [] if frame.is_damaged else evidence
        )
        open_events = self._tracker.open_events
        for watcher in self._watchers:
            if not frame.is_damaged:
                events += (event for event in watcher.push(observation) if not self._is_ignored(event, frame))
            open_events += (event for event in watcher.open_events if event.id not in self._ignored_ids)
        maps = [reading.heat for reading in readings if reading.heat is not None]
        heat = np.maximum.reduce(maps) if len(maps) > 1 else next(iter(maps), None)
        box, kind = (alarm.box, alarm.kind) if alarm else (None, None)
        self.latest = FrameScore(
            frame.number, frame.seconds, max(scores), alarm is not None, heat, box, kind, events, open_events
        )
        return self.latest

    def _read(self, observation: Observation, descriptions: Descriptions) -> list[Reading]:
        """Each cue's reading, in the unit of the first."""
        if descriptions is None:
            if observation.seconds - self._read_at > MAX_HOLD_SECONDS:
                self._readings = [self._empty_reading(cue.has_heat) for cue in self._cues]
            return self._readings
        self._readings, self._read_at = [], observation.seconds
        if self._object_check:
            self._object_check.show(observation.image, observation.seconds)
        for scorer, gain, description in zip(self._scorers, self._model.gains, descriptions, strict=True):
            reading = scorer.score(description, observation.elapsed)
            self._readings.append(
                reading if reading.heat is None else self._weigh(reading, gain, observation)
            )
        return self._readings

    def _weigh(self, reading: Reading, gain: float, observation: Observation) -> Reading:
        """Scale a reading, and take excluded regions and nuisances out of its heat."""
        assert reading.heat is not None
        heat = reading.heat if gain == 1 else reading.heat * np.float32(gain)
        if self.exclude is not None:
            heat = np.where(self._mask(observation.frame, heat.shape), np.float32(0), heat)
        if self._object_check and gain * reading.score > self.threshold:
            heat = self._object_check.without_nuisances(heat, self._hold_level, self.threshold)
        is_peak = heat is not reading.heat and self._model.recipe.settings is None
        return Reading(float(heat.max()) if is_peak else reading.score, heat)

    def _empty_reading(self, has_heat: bool) -> Reading:
        heat = np.zeros(self._model.view.grid_shape, np.float32) if has_heat else None
        return Reading(self._model.calibration.usual_score if self._model.recipe.settings else 0.0, heat)

    def _box(self, observation: Observation, score: float, heat: np.ndarray | None) -> Box | None:
        if heat is None or score <= self.threshold or (region := hottest_region(heat)) is None:
            return None
        return observation.frame_box(region, heat.shape)

    def _mask(self, frame: Frame, shape: Sequence[int]) -> np.ndarray:
        """The cells, of a grid of this shape, that `exclude` covers in any part."""
        key = *frame.pixels.shape, *shape
        if key not in self._masks:
            pixels = polygon_pixels(self.exclude, frame.pixels.shape).astype(np.float32)
            self._masks[key] = cv2.resize(pixels, tuple(shape)[::-1], interpolation=cv2.INTER_AREA) > 0
        return self._masks[key]

    def _is_ignored(self, event: Event, frame: Frame) -> bool:
        """Whether an incident began with its centre in an excluded polygon."""
        if event.has_ended:
            is_ignored = event.id in self._ignored_ids
            self._ignored_ids.discard(event.id)
            return is_ignored
        if self.exclude is None or event.box is None or event.kind == "tamper":
            return False
        left, top, right, bottom = event.box
        if self._mask(frame, frame.pixels.shape)[(top + bottom - 1) // 2, (left + right - 1) // 2]:
            self._ignored_ids.add(event.id)
        return event.id in self._ignored_ids
