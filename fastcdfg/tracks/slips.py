"""How far an object of this scene can move between two samples, and so which samples are slips."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastcdfg.support.checks import MAX_MAGNITUDE
from fastcdfg.tracks.trackset import Tracks
from fastcdfg_kernels import slips
from fastcdfg_kernels.arrays import read_only

SPEED_MARGIN = 2.0
"""Times the speed of the fastest 1% in training; anything faster must keep it up to be believed."""
MAX_GAP_SLICES = 3  # over a longer gap the object may have turned or stopped, so its way is not known
MAX_GAP_STEPS = 5  # sampling steps; the least limit, for slices that hold few samples
MIN_STEP_BENDS = 3.0  # median bends, which for Gaussian noise is about nine of its deviations
_WINDOW_STEPS = 5  # a slip makes two long steps, which the median of five ignores
_MAX_WINDOWS = 20_000  # enough to place a 99th percentile within a few percent


class Reach(NamedTuple):
    """A sample further than `jitter + max_speed × frames` from the last one is a suspect."""

    max_speed: float  # units a frame
    jitter: float  # units
    max_gap: int  # frames; after a longer gap the track restarts

    def follow(
        self, starts: np.ndarray, frames: np.ndarray, x: np.ndarray, y: np.ndarray, edges: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's outcome (see the kernel), and each track's first frame in or past the zone's `edges`."""
        paths = np.empty(len(starts) - 1, slips.TRACK)
        outcomes = np.empty(len(frames), np.uint8)
        slips.follow_tracks(starts, *map(read_only, (frames, x, y)), tuple(self), edges, paths, outcomes)
        return outcomes, slips.final_entry_frames(paths)


UNLIMITED = Reach(1e3 * MAX_MAGNITUDE, 1e3 * MAX_MAGNITUDE, 4 * MAX_MAGNITUDE)
"""Believes every sample, as the paper does."""


def longest_known_gap(slice_frames: int, frame_step: int) -> int:
    return max(MAX_GAP_SLICES * slice_frames, MAX_GAP_STEPS * frame_step)


@dataclass(frozen=True)
class StepSample:
    """Windows of consecutive steps within tracks: `frames` and `distances` are `(windows, steps)`."""

    frames: np.ndarray
    distances: np.ndarray
    bends: np.ndarray  # the length of the difference between each two steps in a row

    @classmethod
    def of(cls, tracks: Tracks) -> "StepSample":
        steps = min(_WINDOW_STEPS, int(tracks.lengths.max()) - 1)
        rows = tracks.spread_rows(steps, _MAX_WINDOWS)[:, None] + np.arange(steps + 1)
        frames, x, y = (np.diff(values[rows]) for values in (tracks.frames, tracks.x, tracks.y))
        return cls(frames, np.hypot(x, y), np.hypot(np.diff(x), np.diff(y)))

    @property
    def frame_step(self) -> int:
        """The usual number of frames from one sample to the next."""
        return int(np.median(self.frames[self.frames > 0])) if self.frames.any() else 1

    @property
    def speeds(self) -> np.ndarray:
        """Each window's median speed, in units a frame, without those that stand still."""
        if not self.frames.any():
            return np.zeros(0)
        speeds = np.median(self.distances / np.maximum(self.frames, 1), axis=1)
        return speeds[speeds > 0]

    @property
    def min_step(self) -> float:
        """The shortest movement that stands clear of the tracker's noise."""
        return MIN_STEP_BENDS * float(np.median(self.bends)) if self.bends.size else 0.0

    def reach(self, slice_frames: int) -> Reach:
        max_gap = longest_known_gap(slice_frames, self.frame_step)
        if not len(speeds := self.speeds):
            return UNLIMITED._replace(max_gap=max_gap)
        usual, fastest = np.quantile(speeds, [0.9, 0.99]).tolist()
        return Reach(SPEED_MARGIN * fastest, usual * self.frame_step, max_gap)
