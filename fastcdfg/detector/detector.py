"""The Python interface of the detector."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np

from fastcdfg.detector.analyzer import DetectorAnalyzer, FrameScore
from fastcdfg.detector.calibration import MAX_FALSE_ALARM_RATE
from fastcdfg.detector.cues import CUES
from fastcdfg.detector.cues.base import STILL_SECONDS, ScoringCue
from fastcdfg.detector.cues.embedding import EmbeddingCue
from fastcdfg.detector.late_kernels import run_late_kernels
from fastcdfg.detector.model import DetectorModel
from fastcdfg.detector.recipe import Recipe
from fastcdfg.detector.sampling import first_frame, read_sample, view_of
from fastcdfg.detector.storage import read_model, write_model
from fastcdfg.detector.stream import Stream
from fastcdfg.detector.training import FitSummary, fit_model
from fastcdfg.detector.view import View
from fastcdfg.errors import InputError
from fastcdfg.events import Event
from fastcdfg.support.checks import as_list, positive
from fastcdfg.support.files import StrPath, check_output, input_files
from fastcdfg.support.first_run import compiling_beside
from fastcdfg.support.runtime import Runtime
from fastcdfg.video import Clip, ClipSource, Frame, find_clips, report_rates
from fastcdfg.video.clip import report_warnings
from fastcdfg_kernels.paths import total_movement

Clips = ClipSource | Iterable[ClipSource]


@dataclass(frozen=True)
class ClipScores:
    name: str
    score: np.ndarray  # (frames,)
    alarm: np.ndarray  # (frames,)
    events: list[Event]  # of every kind, in the order in which they began
    heat: np.ndarray | None  # (frames, rows, columns), if it was asked for

    def __len__(self) -> int:
        return len(self.score)

    @classmethod
    def collect(cls, name: str, results: Iterable[FrameScore], *, heat: bool = False) -> Self:
        scores, alarms, maps = [], [], []
        events: list[Event] = []
        for result in results:
            scores.append(result.score)
            alarms.append(result.alarm)
            events += (event for event in result.events if event.has_ended)
            if heat:
                maps.append(result.heat)
        events.sort(key=lambda event: event.first)
        return cls(name, np.array(scores), np.array(alarms), events, np.array(maps) if heat else None)


class Detector:
    """Learns one camera from its normal clips, and scores each new frame from past frames alone.

    `descriptor` is `motion`, `vgg19`, `vgg16` or the path of an `.onnx` file. The default, `motion`, scores a
    frame by the peak of a heat map of unusual motion and presence. A network, `scorer="svm"` or any of the
    settings from `transfer` to `mu` takes the one-class SVM instead, as a sweep does. `false_alarm_rate` is
    the share of normal frames, from 0 to 0.5, that may raise an alarm. `exclude` is a mask that is not zero
    over what to ignore, polygons in the first training clip's pixels, a file of either, or a list of these.
    """

    summary_: FitSummary
    """What `fit` found in its footage. A loaded detector does not have it."""

    def __init__(
        self,
        descriptor: StrPath = "motion",
        *,
        scorer: str = "auto",
        transfer: str | None = None,
        components: int | None = None,
        svm_kernel: str | None = None,
        svm_gamma: float | str | None = None,
        nu: float | None = None,
        tca_kernel: str | None = None,
        tca_gamma: float | str | None = None,
        mu: float | None = None,
        false_alarm_rate: float = 0.01,
        exclude: object = None,
        device: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
        weights: StrPath | None = None,
    ) -> None:
        self._recipe = Recipe.choose(
            descriptor,
            scorer,
            false_alarm_rate,
            transfer=transfer,
            components=components,
            svm_kernel=svm_kernel,
            svm_gamma=svm_gamma,
            nu=nu,
            tca_kernel=tca_kernel,
            tca_gamma=tca_gamma,
            mu=mu,
        )
        self._exclude, self.runtime = exclude, Runtime(device, precision, threads, weights)
        self._model: DetectorModel | None = None
        self._path: Path | None = None
        self._fitted_on: list[Path] = []

    @property
    def files(self) -> list[Path]:
        """The files that the detector was fitted on or loaded from, which no output may replace."""
        networks = [cue.network.source for cue in self.model_.cues if isinstance(cue, EmbeddingCue)]
        return input_files([self._path, self.runtime.weights, *networks]) + self._fitted_on

    @property
    def model_(self) -> DetectorModel:
        if self._model is None:
            raise InputError("the detector is not fitted; call fit, or Detector.load")
        return self._model

    @property
    def threshold_(self) -> float:
        """A frame raises an alarm when its score is above this."""
        return self.model_.threshold

    def fit(
        self,
        clips: Clips,
        source: Clips | None = None,
        *,
        trusted: Clips | None = None,
        fps: float | None = None,
        force_fps: float | None = None,
        minutes: float | None = None,
        certificate: StrPath | None = None,
        progress: bool = False,
    ) -> Self:
        """Fit on this camera's normal clips and, if `source` is given, on those of another camera.

        A clip is a path, or bytes of shape (frames, height, width) or (frames, height, width, 3). A domain
        stands for its training clips. Stretches of `clips` that look like incidents are set aside, and those
        of `trusted`, further clips of this camera, never are. `fps` is the rate of the clips that state
        none, and `force_fps` overrides a stated one. A camera's address in `clips` is recorded for `minutes`,
        and trusted by the PEM file `certificate` if there is one.
        """
        # A program that only scores starts sooner without the readers of tables that domains need.
        from fastcdfg.datasets.domains import training_clips

        vouched, source_clips = (
            [] if each is None else training_clips(each, fps, force_fps) for each in (trusted, source)
        )
        own = training_clips(clips, fps, force_fps, minutes=minutes, certificate=certificate)
        is_trusted = np.arange(len(own) + len(vouched)) >= len(own)
        own += vouched
        report_rates(own + source_clips, fps)
        cues = [cue(self._recipe, self.runtime) for cue in CUES.values() if cue.serves(self._recipe)]
        scoring = [cue for cue in cues if isinstance(cue, ScoringCue)]
        compiling = (
            nullcontext()
            if self._recipe.uses_network
            else compiling_beside("the detector's kernels", total_movement, run_late_kernels, self.runtime)
        )
        with compiling, self.runtime.limited():
            view, source_sample = (
                view_of(own, self._exclude, ignores_text=self._recipe.settings is None),
                None,
            )
            if source_clips:
                source_view = View(first_frame(source_clips[0]).pixels.shape, None)
                source_sample = read_sample(
                    scoring, source_clips, source_view, self.runtime, progress=progress
                )
            sample = read_sample(scoring, own, view, self.runtime, progress=progress)
            self._model, self.summary_ = fit_model(
                self._recipe, cues, view, own, sample, source_sample, is_trusted
            )
        footage = (file for clip in own + source_clips for file in clip.files)
        self._fitted_on = input_files([*footage, *as_list(self._exclude, np.ndarray), certificate])
        return self

    def with_false_alarm_rate(self, rate: float | None) -> Self:
        """This fitted detector with the threshold of another rate, with no refit. None keeps its own."""
        if rate is None:
            return self
        other = copy.copy(self)
        other._recipe = replace(
            self._recipe, false_alarm_rate=positive("false_alarm_rate", rate, MAX_FALSE_ALARM_RATE)
        )
        other._model = replace(self.model_, recipe=other._recipe)
        return other

    def score(
        self,
        clip: ClipSource | Iterable[np.ndarray],
        *,
        fps: float | None = None,
        force_fps: float | None = None,
        heat: bool = False,
        false_alarm_rate: float | None = None,
        still: float = STILL_SECONDS,
    ) -> ClipScores:
        """A score and an alarm for each frame of one clip, its events and, with `heat`, its heat maps.

        `score` and `alarm` have the shape (frames,), and `heat` has (frames, rows, columns).
        Something new that has not moved for `still` seconds is reported as a left object.
        """
        found = find_clips(clip, fps, force_fps)
        if len(found) > 1:
            raise InputError(f"score takes one clip, not {len(found)}; call it for each, or use score_clips")
        report_rates(found, fps)
        if heat:
            self.model_.require_heat()
        results = self.with_false_alarm_rate(false_alarm_rate).score_frames(found[0], still=still)
        return ClipScores.collect(found[0].name, (result for _, result in results), heat=heat)

    def score_frames(self, clip: Clip, *, still: float = STILL_SECONDS) -> Iterator[tuple[Frame, FrameScore]]:
        """Each frame, and what a stream gives for it. Decoding runs ahead, and the last ends every event."""
        analyzer = self.analyzer(fps=clip.fps, still=still, name=str(clip))
        batches = analyzer.score_batches(clip.frames(), ahead=self.runtime.thread_count > 1)
        results = chain.from_iterable(self.runtime.limited_steps(batches))
        last = next(results)
        for result in results:
            yield last
            last = result
        report_warnings(clip, clip.warnings)
        yield last[0], replace(last[1], events=last[1].events + analyzer.close())

    def analyzer(
        self,
        *,
        fps: float | None = None,
        false_alarm_rate: float | None = None,
        still: float = STILL_SECONDS,
        name: str = "stream",
    ) -> DetectorAnalyzer:
        """Follow one camera's timed frames. Its messages call the camera `name`."""
        model = self.with_false_alarm_rate(false_alarm_rate).model_
        return DetectorAnalyzer(model, None if fps is None else positive("fps", fps), still, name)

    def stream(
        self, *, fps: float | None = None, false_alarm_rate: float | None = None, still: float = STILL_SECONDS
    ) -> Stream:
        """Score arrays one at a time. Without `fps`, they are taken to come at the model's rate."""
        analyzer = self.analyzer(fps=fps, false_alarm_rate=false_alarm_rate, still=still)
        return Stream(analyzer, self.runtime, fps)

    def save(self, path: StrPath) -> None:
        """Write the model file. That may replace the one that it was loaded from, but no other input."""
        check_output(path, (file for file in self.files if file != self._path))
        write_model(self.model_, path)

    @classmethod
    def load(
        cls,
        path: StrPath,
        *,
        device: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
        weights: StrPath | None = None,
    ) -> Self:
        """Read a model; that runs no code. `weights` names the network's file, if it has moved."""
        detector = cls(device=device, precision=precision, threads=threads, weights=weights)
        model = read_model(path, detector.runtime)
        detector._recipe, detector._exclude = model.recipe, model.view.excluded
        detector._model, detector._path = model, Path(path).absolute()
        return detector
