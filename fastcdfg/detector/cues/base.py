"""What the detector asks of a cue.

A scoring cue changes a frame's score and alarm. An incident cue only reports events of its own kind.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from fastcdfg.detector.recipe import Recipe
from fastcdfg.detector.view import Observation, View
from fastcdfg.events import Event
from fastcdfg.support.modelfile import ModelFile
from fastcdfg.support.runtime import Runtime

FOLDS = 4

ABSORB_SECONDS = 300.0
"""A change that lasts this long, such as a moved bench, becomes part of the background."""

STILL_SECONDS = 30.0
"""By default, something new is a left object once it has not moved for this long."""

Stored = tuple[dict[str, Any], dict[str, np.ndarray]]
"""A cue's entries in the model file's metadata, and its arrays."""


class Cue(ABC):
    name: ClassVar[str]  # in the model file

    def __init__(self, recipe: Recipe, runtime: Runtime) -> None:
        self.recipe, self.runtime = recipe, runtime

    @classmethod
    def serves(cls, recipe: Recipe) -> bool:
        """Whether a detector that is fitted with this recipe has the cue."""
        return True

    @abstractmethod
    def save(self) -> Stored: ...

    @abstractmethod
    def load(self, file: ModelFile, view: View) -> None:
        """Take the fitted state from a model file, checking every part of it."""


@dataclass(frozen=True)
class Described:
    """One cue's descriptions of training frames, in order of time."""

    frames: Sequence[np.ndarray]
    elapsed: np.ndarray  # seconds since the frame before; infinite where a run of frames begins

    def __len__(self) -> int:
        return len(self.frames)

    def select(self, chosen: np.ndarray) -> "Described":
        """The frames where `chosen` is true. A new run begins after each that is left out."""
        indices = np.flatnonzero(chosen)
        follows_on = np.diff(indices, prepend=-2) == 1
        elapsed = np.where(follows_on, self.elapsed[indices], np.inf)
        return Described([self.frames[index] for index in indices.tolist()], elapsed)

    def folds(self) -> list[np.ndarray]:
        """A mask for each of a few consecutive parts. Shuffled folds would share near-identical frames."""
        index, edges = np.arange(len(self)), (len(self) * fold // FOLDS for fold in range(FOLDS + 1))
        return [(index >= start) & (index < stop) for start, stop in pairwise(edges)]


class Reading(NamedTuple):
    score: float
    heat: np.ndarray | None  # (rows, columns) over the whole picture; None for a network


Describer = Callable[[Sequence[Observation]], Sequence[np.ndarray]]
"""Describes the next few frames of one camera. It is never fitted, and may remember earlier frames."""


class FrameScorer(ABC):
    """Scores one camera's descriptions in order. It may adapt to them."""

    @abstractmethod
    def score(self, description: np.ndarray, elapsed: float) -> Reading:
        """`elapsed` is the seconds since the last description, and infinite after a break."""

    def close(self) -> None:  # noqa: B027  (most scorers have nothing to finish)
        """The clip or the connection has ended."""


class ScoringCue(Cue):
    kind: ClassVar[str]  # of its events
    has_heat: ClassVar[bool] = True
    incident_factor: ClassVar[float]  # a training stretch that scores this many times the usual is set aside
    batch_size: ClassVar[int] = 1  # how many frames of a file its describer should get at once

    @property
    def noise_floor(self) -> float:
        """No threshold is set below this score, which nothing but noise stays under."""
        return -np.inf

    @property
    def saturated_score(self) -> float:
        """After `fit`, the score at which the most unusual frames level off."""
        return np.inf

    def least_threshold(self, rate: float, independent: float) -> float:
        """After `fit`, a bound on the threshold at this false-alarm rate, from so many independent frames."""
        return self.noise_floor

    @abstractmethod
    def describer(self, fps: float | None) -> Describer: ...

    @abstractmethod
    def fit(self, normal: Described, source: Described | None = None) -> np.ndarray:
        """Learn the normal frames, and return each one's score from a fit that left its fold out.

        `source` holds the normal frames of another camera.
        """

    @abstractmethod
    def scorer(self, fps: float | None, name: str) -> FrameScorer:
        """For one camera or clip, which warnings call `name`."""


class IncidentWatcher(Protocol):
    def push(self, observation: Observation) -> list[Event]:
        """The events that this frame starts or ends."""

    def close(self) -> list[Event]:
        """End the open events. What was learned stays, and frames may follow."""

    @property
    def open_events(self) -> Sequence[Event]: ...


class IncidentCue(Cue):
    @abstractmethod
    def fit(self, view: View, stills: Sequence[Observation]) -> None:
        """Learn from the view, and from a few dozen normal frames that are spread over the training clips."""

    @abstractmethod
    def watcher(self, view: View, still_seconds: float) -> IncidentWatcher: ...
