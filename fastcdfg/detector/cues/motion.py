"""The motion cue: speed or direction that is unusual for the place."""

import logging
import math
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fastcdfg.descriptors.motion import MotionDescriptor, MotionStream
from fastcdfg.descriptors.motion_scene import RANKS, MotionScene, fit_motion_scene
from fastcdfg.detector.cues.base import Described, Describer, FrameScorer, Reading, ScoringCue, Stored
from fastcdfg.detector.cues.rate_check import RateCheck
from fastcdfg.detector.nuisances.specks import SpeckFilter
from fastcdfg.detector.recipe import Recipe
from fastcdfg.detector.view import Observation, View
from fastcdfg.learn.threshold import alarm_threshold
from fastcdfg.support.modelfile import ModelFile
from fastcdfg.support.profiling import stage
from fastcdfg.support.runtime import map_on_threads
from fastcdfg_kernels.heat import HEADINGS, TERMS

if TYPE_CHECKING:
    from fastcdfg.learn.pipeline import VectorModel

log = logging.getLogger("fastcdfg")

NOISE_HEAT = 0.25
"""Below this share of a usual thing's heat, a heat map holds only noise, ripples and flicker."""

NOISE_DISCOUNT = 0.9
"""Of the sensor noise, which a match need not overcome. Smoothing absorbs the extra false matches."""

SMOOTHING_SECONDS = 0.2  # the time constant of the score, about half a stride
MAX_AFTERGLOW = 1.2  # the smoothed score over the present one, so that an alarm ends when its cause leaves
MAX_LAG = 1.25  # the present score over the smoothed one, so that a clear anomaly alarms at once
OPENING_FRAMES = 3  # after a break, paths are too short for the present score to limit the smoothed one
OPENING_QUANTILE = 0.9  # of the normal scores; a frame of unknown motion ranks above those known to be calm


class MotionCue(ScoringCue):
    """A frame's score is the peak of its heat map or, with a sweep's settings, the SVM's score of it."""

    name = kind = "motion"

    incident_factor = 1.3  # a brisk walker's speed over the usual one

    scene: MotionScene
    _held_out_peaks: np.ndarray
    opening_score = 0.0  # of the first frame after a break
    svm: "VectorModel | None" = None

    @classmethod
    def serves(cls, recipe: Recipe) -> bool:
        return not recipe.uses_network

    @property
    def noise_floor(self) -> float:
        return -np.inf if self.recipe.settings else NOISE_HEAT

    @cached_property
    def is_filtered(self) -> bool:
        """Whether frames are stabilized and cleaned, and scores smoothed. A sweep's cell does neither."""
        return self.recipe.settings is None

    @property
    def saturated_score(self) -> float:
        return np.inf if self.svm is None else self.svm.saturated_score

    def least_threshold(self, rate: float, independent: float) -> float:
        """For the SVM, its score of a frame whose heat is at the threshold that the peak would have.

        The SVM's vectors saturate, so the spread of its own scores understates how far normal heat may rise.
        """
        if self.svm is None:
            return self.noise_floor
        level = max(alarm_threshold(self._held_out_peaks, rate, independent), NOISE_HEAT)
        vectors = np.outer([1, min(self.scene.calm[0] / level, 1)], np.ones(len(RANKS))).astype(np.float32)
        calm, at_level = self.svm.anomaly_scores(vectors).tolist()
        # All calm frames have one score, which rounding must not put above the threshold.
        return max(at_level, calm + 1e-3 * max(abs(calm), 1))

    def describer(self, fps: float | None) -> Describer:
        if not self.is_filtered:
            plain = MotionStream(fps)
            return lambda observations: [plain.push(each.unaligned, each.steps) for each in observations]
        stream, specks = MotionStream(fps, NOISE_DISCOUNT), SpeckFilter()

        def describe(observation: Observation) -> np.ndarray:
            image = specks.clean(observation.image, observation.elapsed)
            return stream.push(image, math.inf if specks.has_weather_begun else observation.steps)

        return lambda observations: list(map(describe, observations))

    def fit(self, normal: Described, source: Described | None = None) -> np.ndarray:
        self._report_unused_settings(self._device)
        source_scene = _fit_scene(source.frames) if source else None
        settings = self.recipe.settings
        source_rows = source_scene.vectors(source.frames) if source and source_scene and settings else None

        def fit_on(frames: Sequence[np.ndarray]) -> "tuple[MotionScene, VectorModel | None]":
            if settings is None:
                return _fit_scene(frames, source_scene), None
            from fastcdfg.detector.cues.svm import fit_svm

            scene = _fit_scene(frames)
            return scene, fit_svm(
                settings, scene.vectors(frames), source_rows, self._device, MotionDescriptor.min_deviation
            )

        def score_fold(held: np.ndarray) -> np.ndarray:
            """Each frame's peak heat, and under it the SVM's score if there is one."""
            (scene, svm), frames = fit_on(normal.select(~held).frames), normal.select(held).frames
            peaks = [scene.peak(scene.heat(grid)) for grid in frames]
            return np.array([peaks, svm.anomaly_scores(scene.vectors(frames))] if svm else [peaks])

        self.scene, self.svm = fit_on(normal.frames)
        # Fitting an SVM already uses every thread.
        folds = (
            list(map(score_fold, normal.folds())) if settings else map_on_threads(score_fold, normal.folds())
        )
        peaks, *svm_scores = np.hstack(folds)
        self._held_out_peaks = peaks
        if svm_scores:
            return svm_scores[0]

        def smoothed(opening_score: float) -> np.ndarray:
            return np.array(list(map(_Smoother(opening_score).push, peaks.tolist(), normal.elapsed.tolist())))

        self.opening_score = float(np.quantile(smoothed(float(np.median(peaks))), OPENING_QUANTILE))
        return smoothed(self.opening_score)

    def scorer(self, fps: float | None, name: str) -> FrameScorer:
        return _MotionScorer(self, fps, name)

    def save(self) -> Stored:
        arrays = {f"scene.{name}": np.asarray(value) for name, value in asdict(self.scene).items()}
        if self.svm:
            from fastcdfg.detector.cues.svm import svm_arrays

            arrays |= svm_arrays(self.svm)
        return {"motion_is_filtered": self.is_filtered, "motion_opening_score": self.opening_score}, arrays

    def load(self, file: ModelFile, view: View) -> None:
        self._report_unused_settings("cpu")
        self.is_filtered = file.setting("motion_is_filtered", bool)
        self.opening_score = file.setting("motion_opening_score", float)
        file.require(0 <= self.opening_score < math.inf, "motion_opening_score")
        rows, columns = view.grid_shape
        self.scene = MotionScene(
            float(file.array("scene.fps", np.float64, ())),
            file.array("scene.speed_law", np.float32, (TERMS,)),
            file.array("scene.rarity", np.float32, (HEADINGS, rows, columns)),
            file.array("scene.window", np.float32, (rows,)),
            float(file.array("scene.bulk_gain", np.float64, ())),
            file.array("scene.usual", np.float32, (len(RANKS),)),
        )
        file.require(self.scene.fps >= 0 and self.scene.window.min() > 0, "scene")
        if self.recipe.settings:
            # The default detector starts sooner without this import.
            from fastcdfg.detector.cues.svm import read_svm

            self.svm = read_svm(file, self.recipe.settings, len(RANKS))

    @cached_property
    def _device(self) -> str:
        """Only fitting the SVM can use a GPU."""
        return self.runtime.with_chosen_device(needs_onnx=False).device if self.recipe.settings else "cpu"

    def _report_unused_settings(self, device: str) -> None:
        unused = {
            "device": self.runtime.device == "cuda" != device,
            "precision": self.runtime.precision not in ("auto", "fp32"),
            "weights": self.runtime.weights,
        }
        if names := ", ".join(name for name, is_unused in unused.items() if is_unused):
            log.warning("warning: motion runs on the CPU without a network, and has no use for %s", names)


class _MotionScorer(FrameScorer):
    def __init__(self, cue: MotionCue, fps: float | None, name: str) -> None:
        self._scene, self._svm = cue.scene, cue.svm
        self._smoother = _Smoother(cue.opening_score) if cue.is_filtered else None
        self._no_heat = np.zeros(cue.scene.rarity.shape[1:], np.float32)
        # A camera that saw no traffic has learned no speed to compare with.
        has_traffic = max(cue.scene.usual[0], cue.opening_score) > 2 * NOISE_HEAT
        self._rate_check = RateCheck(cue.scene, fps, name, is_enabled=has_traffic)

    def score(self, description: np.ndarray, elapsed: float) -> Reading:
        self._rate_check.add(description)
        scene = self._scene
        heat = scene.heat(description)
        score = peak = scene.peak(heat)
        if self._svm:
            score = float(self._svm.anomaly_scores(scene.vector(heat)[None])[0])
        elif self._smoother:
            score = self._smoother.push(peak, math.inf if heat is None else elapsed)
            if heat is not None and 0 < score <= MAX_AFTERGLOW * peak:
                heat = heat * (score / peak)
                score = float(heat.max())
        return Reading(score, self._no_heat if heat is None else heat)

    def close(self) -> None:
        self._rate_check.close()


class _Smoother:
    """A running mean of the peak heat, which steadies it against single frames and the rhythm of strides."""

    def __init__(self, opening_score: float) -> None:
        self._opening_score = self._score = opening_score
        self._frames = 0

    def push(self, peak: float, elapsed: float) -> float:
        if math.isinf(elapsed):
            self._score, self._frames = self._opening_score, 0
            return self._score
        self._frames += 1
        self._score += -math.expm1(-elapsed / SMOOTHING_SECONDS) * (peak - self._score)
        self._score = max(self._score, peak / MAX_LAG)
        opening_score = self._opening_score if self._frames <= OPENING_FRAMES else 0.0
        self._score = min(self._score, max(MAX_AFTERGLOW * peak, opening_score))
        return self._score


def _fit_scene(frames: Sequence[np.ndarray], source: MotionScene | None = None) -> MotionScene:
    with stage("scene"):
        return fit_motion_scene([grid[None] for grid in frames], source)
