"""The scene step of the motion descriptor: from a grid of velocities to a heat map and a vector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from fastcdfg.descriptors.base import Scene
from fastcdfg.descriptors.motion_statistics import USUAL_QUANTILE, MovingCells, fit_rarity, fit_speed_law
from fastcdfg.support.profiling import stage
from fastcdfg.support.runtime import map_on_threads
from fastcdfg_kernels import heat as kernels
from fastcdfg_kernels.arrays import Array, read_only, to_host
from fastcdfg_kernels.flow import CONFIDENCE

RANKS = np.array([0, 1, 2, 3, 5, 8, 12, 20])
"""A vector reads the heat map at its hottest cell, and at these places down the order."""

_WINDOW = 1.5  # cells of standard deviation, about a person at the usual distance
_UPRIGHT = 1.3  # stretches a window upwards, as people are taller than wide
_REACH = 6  # cells, beyond which a window's weights are too small to count
_BULK = 2.5  # the large window's size over the small one's, about a van's over a person's
_BULK_MARGIN = 0.8  # the large window's heat over the small one's in normal frames, which keeps crowds calm
_GROWTH = 0.7  # of the window with the usual speed; less than 1, as a far thing still fills a patch
_LEAST_BULK = 0.2  # of the usual heat; it bounds the gain where everything that moves is tiny
_FITTED_FRAMES, _FITTED_CELLS = 600, 40_000  # samples; more change the fit by less than its noise
_MIN_TRAFFIC_CELLS = 5.0  # fewer are less than one person, and say nothing of the traffic as a whole
_FRAMES_IN_A_JOB = 256


@dataclass(frozen=True)
class MotionScene(Scene):
    fps: float  # the rate that speeds are measured at; 0 if unknown
    speed_law: np.ndarray  # (TERMS,)
    rarity: np.ndarray  # (HEADINGS, rows, columns)
    window: np.ndarray  # (rows,), the size of a thing there, in cells
    bulk_gain: float  # puts the large windows' heat on the scale of the small ones'
    usual: np.ndarray  # (ranks,), the heat in a median normal frame

    def heat(self, grid: np.ndarray) -> np.ndarray | None:
        """For each cell, the speed around it over the usual speed. None if the motion is not known."""
        with stage("scene", 1):
            return None if grid[0, 0, CONFIDENCE] < 0 else np.maximum(*self.pooled(grid))

    def pooled(self, grid: np.ndarray) -> np.ndarray:
        """The heat in windows of a usual thing's size, and in those that only a far larger thing fills."""
        return kernels.pooled_heats(
            _bits(grid), kernels.HALVES, self.fps, self.speed_law, self.rarity, *self._windows
        )

    def speed_factor(self, grid: np.ndarray) -> float | None:
        """How many times the usual speed the traffic as a whole moves at. None if there is hardly any."""
        _, rows, columns = self.rarity.shape
        cells = MovingCells(*kernels.moving_cells(_bits(grid), kernels.HALVES, rows, columns, self.fps))
        weights = cells.confidence**2
        if weights.sum() < _MIN_TRAFFIC_CELLS:
            return None
        factors = cells.speed / kernels.usual_speeds(self.speed_law, cells.terms(rows))
        order = factors.argsort()
        shares = weights[order].cumsum()
        return float(factors[order[shares.searchsorted(USUAL_QUANTILE * shares[-1])]])

    def peak(self, heat: np.ndarray | None) -> float:
        return float(self.usual[0] if heat is None else heat.max())

    def hottest(self, heat: np.ndarray | None) -> np.ndarray:
        """The heat at `RANKS`. Unknown motion is taken to be usual."""
        return self.usual if heat is None else np.sort(heat, axis=None)[-1 - RANKS]

    def vector(self, heat: np.ndarray | None) -> np.ndarray:
        """How calm the hottest cells are: 1 up to the usual heat, and falling towards 0 above it.

        So an empty scene lies among the normal frames, and anomalies lie towards the origin, where a
        linear one-class SVM looks for them.
        """
        return self.calm / np.maximum(self.hottest(heat), self.calm)

    @cached_property
    def calm(self) -> np.ndarray:
        """The usual heat at `RANKS`. Where most frames are empty, that of a thing at about half speed."""
        return np.maximum(self.usual, 0.4)

    def vectors(self, described: Array | Sequence[np.ndarray]) -> np.ndarray:
        def of_frames(start: int) -> np.ndarray:
            grids = described[start : start + _FRAMES_IN_A_JOB]
            return np.array([self.vector(self.heat(to_host(grid))) for grid in grids])

        return np.concatenate(map_on_threads(of_frames, range(0, len(described), _FRAMES_IN_A_JOB)))

    @cached_property
    def _windows(self) -> tuple[tuple[kernels.Window, ...], np.ndarray]:
        """The two windows, and gains that make up for their share outside, so a thing counts as it enters."""
        _, rows, columns = self.rarity.shape
        windows, gains, inside = [], [], kernels.blank_field(rows, columns)
        inside[0, :, :columns] = 1
        for size, gain in (1, 1.0), (_BULK, self.bulk_gain):
            reach = round(_REACH * size)
            offsets = np.arange(-reach, reach + 1) / (size * self.window[:, None])
            bells = [np.exp(-0.5 * (offsets / stretch) ** 2) for stretch in (_UPRIGHT, 1 / _UPRIGHT)]
            down, across = ((bell / bell.sum(axis=1, keepdims=True)).astype(np.float32) for bell in bells)
            windows.append((down, across))
            gains.append(
                gain
                / kernels.pooled_lengths(inside, ((down, across),), np.ones((1, rows, columns), np.float32))[
                    0
                ]
            )
        return tuple(windows), np.array(gains)


def _bits(grid: np.ndarray) -> np.ndarray:
    return read_only(grid).view(np.uint16)


def fit_motion_scene(described: Sequence[np.ndarray], source: MotionScene | None = None) -> MotionScene:
    """Learn a camera from its normal clips. Another camera's scene may lend it perspective."""
    rows, columns = shape = described[0].shape[1:3]
    fps = next((float(rate) for clip in described if (rate := clip[0, 0, 0, kernels.RATE])), 0.0)
    frames = list(chain.from_iterable(described))
    random = np.random.default_rng(0)
    frames = [frames[index] for index in _sample(random, len(frames), _FITTED_FRAMES)]
    cells = MovingCells.join(
        [
            MovingCells(*kernels.moving_cells(_bits(grid), kernels.HALVES, rows, columns, fps))
            for grid in frames
        ]
    )
    cells = cells.take(_sample(random, len(cells.row), _FITTED_CELLS))

    law = fit_speed_law(cells, shape[0], source.speed_law if source else None).astype(np.float32)
    traffic = np.minimum(cells.confidence * cells.speed / kernels.usual_speeds(law, cells.terms(shape[0])), 1)
    busiest_row = np.average(cells.row, weights=cells.confidence) if len(cells.row) else shape[0] / 2
    window = _WINDOW * np.exp(_GROWTH * law[1] * (np.arange(shape[0]) - busiest_row) / shape[0])
    scene = MotionScene(
        fps,
        law,
        fit_rarity(cells, traffic, shape, sum(map(len, described))),
        np.clip(window, _WINDOW / 1.5, _WINDOW * 2).astype(np.float32),
        1.0,
        np.zeros(len(RANKS), np.float32),
    )
    hottest = [(scene.hottest(small), large.max()) for small, large in map(scene.pooled, frames)]
    small, large = map(np.array, zip(*hottest, strict=True))
    gain = _BULK_MARGIN * np.quantile(small[:, 0], 0.98) / max(np.quantile(large, 0.98), _LEAST_BULK)
    return replace(scene, bulk_gain=float(gain), usual=np.median(small, axis=0))


def _sample(random: np.random.Generator, count: int, most: int) -> np.ndarray:
    return np.sort(random.choice(count, min(count, most), replace=False))
