"""Choosing the detector's constants with one domain left out at a time, and the figures of that domain."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from bench.detector import RATE, alarm_measures, labels_of
from bench.record import Section
from fastcdfg.datasets.domains import Domain, open_domains
from fastcdfg.descriptors.motion_scene import MotionScene
from fastcdfg.detector import training
from fastcdfg.detector.analyzer import DetectorAnalyzer
from fastcdfg.detector.cues import motion, occupancy, presence
from fastcdfg.detector.describing import FrameDescriber
from fastcdfg.detector.detector import ClipScores
from fastcdfg.detector.recipe import Recipe
from fastcdfg.detector.sampling import read_sample, view_of
from fastcdfg.support.runtime import Runtime

Constant = tuple[Any, str]
Figures = Mapping[str, Any]

CANDIDATES: dict[Constant, tuple[float, ...]] = {
    (motion, "NOISE_HEAT"): (0.15, 0.25),
    (motion, "SMOOTHING_SECONDS"): (0.1, 0.2, 0.3),
    (motion, "MAX_AFTERGLOW"): (1.2, 1.4),
    (motion, "MAX_LAG"): (1.1, 1.25, 1.5),
    (occupancy, "DARK_OFFSET"): (8, 16),
    (occupancy, "MIN_NOVELTY"): (0.025, 0.035),
    (occupancy, "RESTLESS_FACTOR"): (3, 4),
    (occupancy, "WINDOW"): (1.5, 2, 2.5),
    (presence, "DWELL_SECONDS"): (1.5, 2, 3),
    (presence, "OPENING_SHARE"): (0, 0.25, 0.5),
    (presence, "USUAL_QUANTILE"): (0.7, 0.9),
    (presence, "NEIGHBOURS"): (1, 2),
    (presence, "MIN_USUAL"): (0.01, 0.02, 0.04),
    (presence, "UNSEEN_SECONDS"): (30, 60, 120),
    (presence, "ORDINARY_SHARE"): (0, 0.4, 0.7),
    (presence, "MIN_THRESHOLD"): (1.3, 1.7, 2.1),
    (training, "BLOCK_SECONDS"): (5, 7, 9),
}

MIN_GAIN = 0.02
"""A candidate must lower the loss by this much, over all the domains that choose it, to replace a default."""


def run(data: Path | None, quick: bool) -> list[Section]:
    if data is None or quick:
        return []
    domains = open_domains(data / "video", RATE)
    trials = [
        {},
        *(
            {each: value}
            for each, values in CANDIDATES.items()
            for value in values
            if value != getattr(*each)
        ),
    ]
    measurers = {domain.name: _measurer(domain) for domain in domains}
    losses = np.array([[_loss(measure(trial)) for trial in trials] for measure in measurers.values()])
    rows = []
    for index, (name, measure) in enumerate(measurers.items()):
        choice = _choose(trials, np.delete(losses, index, axis=0).sum(axis=0))
        rows.append({"left out": name, **measure(choice), "changed from the defaults": _words(choice)})
    overall = _words(_choose(trials, losses.sum(axis=0)))
    method = (
        "Each constant is varied on its own, and takes the value that is best over the other domains, by a "
        "loss of AUC, false alarms above 3% and detections below half. The left-out domain is then measured "
        f"with all of those values. Over all domains together, this would change: {overall}."
    )
    return [Section("Detector: constants chosen with a domain left out", method, rows)]


def _loss(figures: Figures) -> float:
    """By the logarithm, halving a small error counts as much as halving a large one."""
    excess_alarms, silence = max(figures["false alarms %"] - 3, 0), max(50 - figures["detected %"], 0)
    return float(np.log(101 - figures["AUC"]) + 0.3 * np.log1p(excess_alarms) + silence / 50)


def _choose(trials: list[dict[Constant, float]], losses: np.ndarray) -> dict[Constant, float]:
    choice: dict[Constant, float] = {}
    for index in np.argsort(-losses):
        if losses[index] < losses[0] - MIN_GAIN:
            choice |= trials[index]
    return choice


def _words(choice: Mapping[Constant, float]) -> str:
    return ", ".join(f"{name} {value:g}" for (_, name), value in choice.items()) or "nothing"


def _measurer(domain: Domain) -> Callable[[Mapping[Constant, float]], Figures]:
    """No candidate changes how frames are described or the motion scene, so those are computed once."""
    recipe, runtime = Recipe("motion", None, 0.01), Runtime(threads=1)
    cues = [motion.MotionCue(recipe, runtime), presence.PresenceCue(recipe, runtime)]
    view, labels = view_of(domain.train, None), labels_of(domain)
    sample = read_sample(cues, domain.train, view, runtime)
    tests = [
        (clip, FrameDescriber(view, cues, clip.fps, clip).describe(clip.frames())) for clip in domain.test
    ]
    fit_scene = _remembering(motion._fit_scene, lambda frames, _=None: tuple(map(id, frames)))
    heat = _remembering(MotionScene.heat, lambda scene, grid: (id(scene), id(grid)))
    reference = _remembering(training.reference_view, lambda images: tuple(map(id, images)))
    kept = {
        (motion, "_fit_scene"): fit_scene,
        (MotionScene, "heat"): heat,
        (training, "reference_view"): reference,
    }

    def measure(choice: Mapping[Constant, float]) -> Figures:
        with _patched({**choice, **kept}):
            trusted = np.zeros(len(domain.train), bool)
            model, _ = training.fit_model(recipe, list(cues), view, domain.train, sample, None, trusted)
            results = []
            for clip, described in tests:
                analyzer = DetectorAnalyzer(model, clip.fps)
                scores = [analyzer.score_described(*each) for each in described]
                scores[-1].events.extend(analyzer.close())
                results.append(ClipScores.collect(clip.name, scores))
        return alarm_measures(results, labels)

    return measure


def _remembering(function: Callable[..., Any], key: Callable[..., Any]) -> Callable[..., Any]:
    known: dict[Any, Any] = {}

    def remembered(*arguments: Any) -> Any:
        if (found := key(*arguments)) not in known:
            known[found] = function(*arguments)
        return known[found]

    return remembered


@contextmanager
def _patched(values: Mapping[Constant, Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for (owner, name), value in values.items():
            stack.enter_context(patch.object(owner, name, value))
        yield
