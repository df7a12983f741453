"""Where an event was, and how it moved. It owes nothing to a model, so it still holds after a refit.

A trace is float32 of shape (observations, 7): a box's left, top, right and bottom as shares of the picture,
the speed within it in picture heights a second, and the mean unit vector of its motion. That vector is
long when everything in the box moves one way, and short for leaves or water.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from fastcdfg.events import ALARM_KINDS, Box
from fastcdfg.video.frame import Frame

TRACE_COLUMNS = 7
MAX_OBSERVATIONS = 128  # in a stored trace; a longer one is thinned evenly

_FLOW_WIDTH = 320  # pixels; wider pictures are shrunk by halves to this or less
_FLOW_POINTS = 16
_FLOW_STOP = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.05  # iterations, and pixels
_MAX_STEP = 24  # pixels a frame, about as far as the flow's pyramid can follow
_MIN_CHANGE = 12  # grey levels between frames; less is noise
_MARGIN = 0.03  # of the picture, about a cell of the heat map, by which boxes of one thing jitter
_MAX_AREA_RATIO = 3.0
_MAX_SPEED_RATIO = 1.2  # Walkers differ by about this, and a slow cyclist is half as fast again.
_STILL_SPEED = 0.03  # picture heights a second, under a pixel a frame; slower things count as still
_MIN_COHERENCE = 0.7  # the length of the mean unit vector, above which motion has a direction
_MIN_COSINE = 0.5  # Directions within 60 degrees are alike.


def observe(boxes: Sequence[Box | None], frame: Frame, previous: Frame | None = None) -> np.ndarray:
    """A row for each box. None is the whole picture, and without `previous` nothing counts as moving."""
    height, width = frame.pixels.shape
    rows = np.zeros((len(boxes), TRACE_COLUMNS), np.float32)
    for row, box in zip(rows, boxes, strict=True):
        row[:4] = np.clip(np.divide(box or (0, 0, width, height), (width, height) * 2), 0, 1)
    if previous and frame.seconds is not None and previous.seconds is not None:
        while width > _FLOW_WIDTH:
            height, width = max(height // 2, 1), width // 2
        before, after = (each.pixels.luma((height, width)) for each in (previous, frame))
        for row in rows:
            row[4:] = _motion(before, after, row[:4])
        rows[:, 4] /= height * max(frame.seconds - previous.seconds, 1e-3)
    return rows


def _motion(before: np.ndarray, after: np.ndarray, box: np.ndarray) -> tuple[float, float, float]:
    """The median step in pixels, and the mean direction, of the pixels in the box that changed."""
    left, top, right, bottom = np.round(box * (after.shape[::-1] * 2)).astype(int)
    change = np.abs(after[top:bottom, left:right].astype(np.int16) - before[top:bottom, left:right])
    rows, columns = np.nonzero(change > max(_MIN_CHANGE, change.max(initial=0) // 3))
    if len(rows) < 4:
        return 0, 0, 0
    chosen = np.linspace(0, len(rows) - 1, _FLOW_POINTS).astype(int)
    # Most of the flow's cost is its image pyramids, so they cover only the box's surroundings.
    x, y = max(left - _MAX_STEP, 0), max(top - _MAX_STEP, 0)
    around = np.s_[y : bottom + _MAX_STEP, x : right + _MAX_STEP]
    points = np.column_stack([columns[chosen] + left - x, rows[chosen] + top - y]).astype(np.float32)
    origins, found, _ = cv2.calcOpticalFlowPyrLK(
        after[around], before[around], points, points.copy(), winSize=(11, 11), criteria=_FLOW_STOP
    )
    steps = (points - origins)[found.ravel() > 0]
    if not len(steps):
        return 0, 0, 0
    lengths = np.hypot(*steps.T)
    across, down = steps.sum(axis=0) / max(lengths.sum(), 1e-6)
    return float(np.median(lengths)), across, down


def same_place(new: np.ndarray, known: np.ndarray) -> np.ndarray:
    """(len(new), len(known)): whether the new box's centre lies in the known box, or just beside it."""
    centres = (new[:, None, :2] + new[:, None, 2:4]) / 2
    return ((centres >= known[:, :2] - _MARGIN) & (centres <= known[:, 2:4] + _MARGIN)).all(axis=2)


def resembles(new: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each new observation, whether a known one has its place, size, speed and direction."""

    def is_near(these: np.ndarray, those: np.ndarray, ratio: float) -> np.ndarray:
        return np.abs(np.log(these[:, None] / those)) <= np.log(ratio)

    areas = [(each[:, 2:4] - each[:, :2] + _MARGIN).prod(axis=1) for each in (new, known)]
    speeds = [np.maximum(each[:, 4], _STILL_SPEED) for each in (new, known)]
    lengths = [np.hypot(each[:, 5], each[:, 6]) for each in (new, known)]
    has_direction = (lengths[0] > _MIN_COHERENCE) & (speeds[0] > _STILL_SPEED)
    same_way = new[:, 5:] @ known[:, 5:].T >= _MIN_COSINE * lengths[0][:, None] * lengths[1]
    return (
        same_place(new, known)
        & is_near(areas[0], areas[1], _MAX_AREA_RATIO)
        & is_near(speeds[0], speeds[1], _MAX_SPEED_RATIO)
        & (same_way | ~has_direction[:, None])
    ).any(axis=1)


def subsample(trace: np.ndarray, count: int = MAX_OBSERVATIONS) -> np.ndarray:
    return trace[np.linspace(0, len(trace) - 1, min(len(trace), count)).astype(int)]


def family(kind: str, reason: str | None) -> str:
    """Only events of one family can be alike. A moving thing is `motion` one time and `presence` the next."""
    return "activity" if kind in ALARM_KINDS else f"{kind} {reason}"
