"""The motion descriptor: how each cell of the picture has been moving, from past frames alone.

A frame's description is a float16 grid, (rows, columns, 4). Its channels are the velocity in pixels
per frame, a confidence in it from 0 to 1, and the clip's frame rate (0 if unknown). The confidence is -1
throughout a frame that has nothing to be compared with.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import cv2
import numba
import numpy as np

from fastcdfg.descriptors.base import Descriptor
from fastcdfg.descriptors.motion_scene import MotionScene, fit_motion_scene
from fastcdfg.support.ahead import read_ahead
from fastcdfg.support.profiling import stage
from fastcdfg.video import Clip, Frame
from fastcdfg.video.frame import resize
from fastcdfg_kernels.arrays import Array, to_host
from fastcdfg_kernels.flow import BORDER, CELL, CONFIDENCE, optical_flow
from fastcdfg_kernels.heat import RATE
from fastcdfg_kernels.paths import extend_paths, steady_motion, total_movement

REVISION = 4
"""Raise this with any change to the arithmetic, so that no cache is served stale."""

WORKING_PIXELS = 360 * 240  # enough for a distant person to fill a patch
LEVELS = 3  # of the pyramid; each doubles the longest shift that can be matched
DECAY = 0.7  # of a path's sums in each frame, so about three frames count
VARIANCE_PENALTY = 1.5  # per standard deviation of the velocity along a path; it quietens swinging legs
PRIOR_WEIGHT = 0.4  # frames of assumed stillness, since at first a swinging leg still looks steady
MAX_MATCHING_RATE = 40.0  # frames/s; above it, things move too little from one frame to the next
MAX_REPEATED_FRAMES = 8  # more equal frames than an encoder or a rate converter repeats
MIN_MOVING_CELLS = 2.0  # less movement is noise, whose coming and going means nothing

ASSUMED_FPS = 10.0
"""For what needs a duration when no rate is known. UCSD's image folders have this rate."""

MAX_GAP_SECONDS, MAX_GAP_FRAMES = 1.0, 3.5
"""After a gap that is longer than both, things have moved too far to be matched, and motion restarts."""

_SMALLEST_SIDE = CELL << LEVELS
_BATCH = 32


def frame_steps(previous: Frame | None, frame: Frame, fps: float | None) -> float:
    """The time between two frames, in frames at the nominal rate `fps`. Infinite if it is unknown."""
    if previous is None or frame.follows_gap:
        return math.inf
    if fps is None or frame.seconds is None or previous.seconds is None:
        return frame.number - previous.number
    # Rounded, so that evenly spaced frames give the same result whether or not they carry times.
    return max(round((frame.seconds - previous.seconds) * fps, 4), 1e-4)


def is_break(steps: float, fps: float | None) -> bool:
    return steps > max(MAX_GAP_FRAMES, MAX_GAP_SECONDS * (fps or ASSUMED_FPS))


def working_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """The height and width at which frames of this shape are matched. That shape is its own."""
    height, width = shape
    scale = min(1.0, math.sqrt(WORKING_PIXELS / (height * width)))
    longest = WORKING_PIXELS // _SMALLEST_SIDE
    height, width = (min(max(int(side * scale + 1e-6), _SMALLEST_SIDE), longest) for side in shape)
    return height, width


def grid_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    height, width = working_shape(shape)
    return height // CELL, width // CELL


def _pyramid(frame: np.ndarray) -> list[np.ndarray]:
    levels = [cv2.GaussianBlur(frame, (3, 3), 0.7)]
    for _ in range(LEVELS - 1):
        frame = cv2.pyrDown(frame)
        levels.insert(0, frame)
    return [
        cv2.copyMakeBorder(level, BORDER, BORDER, BORDER, BORDER, cv2.BORDER_REPLICATE) for level in levels
    ]


class MotionStream:
    """Where all motion stops at once, the frame is a repeat or a blank, and the last description stands.

    The next true frame is then matched across the gap. After a longer gap the picture has frozen:
    nothing moves, and the jump at its end is not taken for speed.
    """

    _paths: np.ndarray
    _still: np.ndarray  # the description of a frame in which nothing moves
    _described: np.ndarray
    _full_weight: float  # of a path that has been had full confidence since the start
    _span: float  # frames since the reference
    _movement: float
    _is_frozen: bool

    def __init__(self, fps: float | None, noise_discount: float = 0.0) -> None:
        self._noise_discount = noise_discount
        self._fps = min(fps or 0.0, float(np.finfo(np.float16).max))
        self._shortest_span = self._fps / MAX_MATCHING_RATE
        self._reference: list[np.ndarray] = []

    def push(self, frame: np.ndarray, steps: float = 1) -> np.ndarray:
        with stage("descriptor", 1):
            return self._push(frame, steps)

    def _push(self, frame: np.ndarray, steps: float) -> np.ndarray:
        frame = resize(frame, working_shape(frame.shape))
        if not self._reference or is_break(steps, self._fps):
            return self._restart(_pyramid(frame))
        self._span += steps
        if self._span < self._shortest_span:
            return self._described
        pyramid = _pyramid(frame)
        shifts = optical_flow(pyramid, self._reference, self._noise_discount)
        movement = total_movement(shifts)
        if movement < 0.05 * self._movement or self._repeats_first_frame(pyramid, movement):
            if not self._is_frozen and self._span <= MAX_REPEATED_FRAMES * max(
                math.ceil(self._shortest_span), steps
            ):
                return self._described
            self._is_frozen = self._movement > 0
        elif self._is_frozen:
            return self._restart(pyramid)
        else:
            self._movement = movement if movement > MIN_MOVING_CELLS else 0.0
        self._paths = extend_paths(self._paths, shifts, float(self._span), DECAY)
        self._full_weight = DECAY * self._full_weight + 1
        self._reference, self._span = pyramid, 0.0
        cells, motion = steady_motion(self._paths, self._full_weight, VARIANCE_PENALTY)
        self._described = self._still.copy()
        self._described.reshape(-1, 4)[cells, :RATE] = motion
        return self._described

    def _repeats_first_frame(self, pyramid: list[np.ndarray], movement: float) -> bool:
        """With no motion seen yet, a repeat is known by lacking even a camera's noise."""
        if self._full_weight != PRIOR_WEIGHT or movement > MIN_MOVING_CELLS:
            return False
        return cv2.norm(pyramid[-1], self._reference[-1], cv2.NORM_L1) < 0.3 * pyramid[-1].size

    def _restart(self, pyramid: list[np.ndarray]) -> np.ndarray:
        rows, columns = ((side - 2 * BORDER) // CELL for side in pyramid[-1].shape)
        self._reference, self._paths = pyramid, np.zeros((rows, columns, 4), np.float32)
        self._span, self._movement, self._full_weight = 0.0, 0.0, PRIOR_WEIGHT
        self._is_frozen = False
        self._still = np.zeros((rows, columns, 4), np.float16)
        self._still[..., RATE] = self._fps
        self._described = self._still.copy()
        self._described[..., CONFIDENCE] = -1
        return self._described


class MotionDescriptor(Descriptor):
    name, precision = "motion", "fp32"
    uses_workers = True
    min_deviation = 0.03  # of vectors from 0 to 1; half the deviation that light traffic gives

    def identity(self, clip: Clip) -> object:
        return self.name, REVISION, clip.timing

    def stream(self, fps: float | None) -> MotionStream:
        return MotionStream(fps)

    def describe(self, clips: Sequence[Clip]) -> Iterator[tuple[int, Array]]:
        for index, clip in enumerate(clips):
            grids = self._grids(clip)
            while batch := list(islice(grids, _BATCH)):
                yield index, np.stack(batch)

    def _grids(self, clip: Clip) -> Iterator[np.ndarray]:
        images = ((frame, frame.pixels.luma(working_shape(frame.pixels.shape))) for frame in clip.frames())
        stream, previous = self.stream(clip.fps), None
        for frame, image in read_ahead(images, 4) if numba.get_num_threads() > 1 else images:
            yield stream.push(image, frame_steps(previous, frame, clip.fps))
            previous = frame

    def fit_scene(self, described: Sequence[Array]) -> MotionScene:
        with stage("scene"):
            return fit_motion_scene([to_host(grids) for grids in described])
