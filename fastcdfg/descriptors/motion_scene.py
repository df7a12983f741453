"""The scene step of the motion descriptor: from a grid of velocities to a heat map and a vector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from fastcdfg.descriptors.base import Scene
from fastcdfg.descriptors.motion_habits import Movers, fit_rarity, fit_speed_law
from fastcdfg.profiling import stage
from fastcdfg_kernels.arrays import Array, to_host
from fastcdfg_kernels.flow import DX, DY, TRUST
from fastcdfg_kernels.paths import pooled_length

RATE = 3
"""The channel of a description that holds the frame rate."""

RANKS = np.array([0, 1, 2, 3, 5, 8, 12, 20])
"""A vector reads the heat map at its hottest cell, and at these places down the order."""

_WINDOW, _UPRIGHT, _REACH = 1.5, 1.3, 6  # cells, for a thing at the usual distance
_BULK, _BULK_MARGIN = 2.5, 0.8  # the large window's size, and its share of the heat in normal frames
_GROWTH = 0.7  # of the window with the usual speed; less than 1, as a far thing still fills a patch
_LEAST_BULK = 0.2  # bounds the gain where everything that moves is tiny
_FITTED_FRAMES, _FITTED_CELLS = 600, 40_000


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
            return None if grid[0, 0, TRUST] < 0 else np.maximum(*self.pooled(grid))

    def pooled(self, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The heat in windows of a usual thing's size, and in those that only a far larger thing fills."""
        _, rows, columns = self.rarity.shape
        movers = _movers(grid, (rows, columns), self.fps)
        place = movers.place
        scale = movers.trust * self.rarity[place] / movers.usual_speed(self.speed_law, rows)
        field = np.zeros((2, rows, columns), np.float32)
        field[0, *place[1:]], field[1, *place[1:]] = movers.dx * scale, movers.dy * scale
        small, large = (pooled_length(field, down, across) / share for down, across, share in self._windows)
        return small, self.bulk_gain * large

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
        # Where most frames are empty, the measure is a thing at about half the usual speed.
        calm = np.maximum(self.usual, 0.4)
        return calm / np.maximum(self.hottest(heat), calm)

    def vectors(self, described: Array) -> np.ndarray:
        return np.stack([self.vector(self.heat(grid)) for grid in to_host(described)])

    @cached_property
    def _windows(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Weights down and across, and their share inside the picture, so a thing counts as it enters."""
        windows, inside = [], np.zeros((2, *self.rarity.shape[1:]), np.float32)
        inside[0] = 1
        for size in (1, _BULK):
            reach = round(_REACH * size)
            offsets = np.arange(-reach, reach + 1) / (size * self.window[:, None])
            bells = [np.exp(-0.5 * (offsets / stretch) ** 2) for stretch in (_UPRIGHT, 1 / _UPRIGHT)]
            down, across = ((bell / bell.sum(axis=1, keepdims=True)).astype(np.float32) for bell in bells)
            windows.append((down, across, pooled_length(inside, down, across)))
        return windows


def _movers(grid: np.ndarray, shape: tuple[int, int], fps: float) -> Movers:
    """The cells that move, as they would in a grid of this shape, at this rate."""
    rate = float(grid[0, 0, RATE])
    pace, (rows, columns) = rate / fps if rate and fps else 1.0, grid.shape[:2]
    if (rows, columns) != shape:
        nearest = [
            ((np.arange(new) + 0.5) * old / new).astype(int)
            for new, old in zip(shape, grid.shape, strict=False)
        ]
        grid = grid[np.ix_(*nearest)]
    # Positive floats are positive as integers too, and NumPy compares half floats slowly.
    found = np.flatnonzero(grid[..., TRUST].view(np.int16) > 0)
    cells = grid.reshape(-1, 4).take(found, axis=0).astype(np.float32)
    dx, dy = cells[:, DX] * (pace * shape[1] / columns), cells[:, DY] * (pace * shape[0] / rows)
    return Movers(*np.divmod(found, shape[1]), dx, dy, cells[:, TRUST])


def fit_motion_scene(described: Sequence[np.ndarray], source: MotionScene | None = None) -> MotionScene:
    """Learn a camera from its normal clips. Another camera's scene may lend it perspective."""
    shape = described[0].shape[1:3]
    fps = next((float(rate) for clip in described if (rate := clip[0, 0, 0, RATE])), 0.0)
    frames = list(chain.from_iterable(described))
    random = np.random.default_rng(0)
    frames = [frames[index] for index in _sample(random, len(frames), _FITTED_FRAMES)]
    movers = Movers.join([_movers(grid, shape, fps) for grid in frames])
    movers = movers.take(_sample(random, len(movers.row), _FITTED_CELLS))

    law = fit_speed_law(movers, shape[0], source.speed_law if source else None)
    traffic = np.minimum(movers.trust * movers.speed / movers.usual_speed(law, shape[0]), 1)
    busiest_row = np.average(movers.row, weights=movers.trust) if len(movers.row) else shape[0] / 2
    window = _WINDOW * np.exp(_GROWTH * law[1] * (np.arange(shape[0]) - busiest_row) / shape[0])
    scene = MotionScene(
        fps,
        law.astype(np.float32),
        fit_rarity(movers, traffic, shape, sum(map(len, described))),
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
