"""Averages over a grid of flow along the path that each cell came by."""

import numpy as np

from fastcdfg_kernels.compiling import kernel
from fastcdfg_kernels.flow import CELL, CONFIDENCE, DX, DY

SQUARES = 3
"""Paths hold sums weighted by confidence: of DX, of DY, of 1 (as CONFIDENCE) and of the squared speed."""


def extend_paths(paths: np.ndarray, shifts: np.ndarray, span: float, decay: float) -> np.ndarray:
    """Carry the sums to where `shifts` took them in `span` frames, fade them, and add the new velocity."""
    extended = np.zeros(paths.shape, np.float32)
    _extend_paths(paths, shifts, span, decay, extended)
    return extended


@kernel(nogil=True, fastmath=True, error_model="numpy")
def _extend_paths(
    paths: np.ndarray, shifts: np.ndarray, span: float, decay: float, extended: np.ndarray
) -> None:
    rows, columns, _ = shifts.shape
    for row in range(rows):
        for column in range(columns):
            dx, dy, confidence = (
                shifts[row, column, DX],
                shifts[row, column, DY],
                shifts[row, column, CONFIDENCE],
            )
            if dx == 0 and dy == 0:
                continue
            y, x = (
                min(max(row - dy / CELL, 0.0), rows - 1.0),
                min(max(column - dx / CELL, 0.0), columns - 1.0),
            )
            top, left = np.intp(y), np.intp(x)
            bottom, right = top + (top + 1 < rows), left + (left + 1 < columns)
            for channel in range(4):
                upper = paths[top, left, channel] * (left + 1 - x) + paths[top, right, channel] * (x - left)
                lower = paths[bottom, left, channel] * (left + 1 - x) + paths[bottom, right, channel] * (
                    x - left
                )
                extended[row, column, channel] = decay * (upper * (top + 1 - y) + lower * (y - top))
            extended[row, column, DX] += confidence * dx / span
            extended[row, column, DY] += confidence * dy / span
            extended[row, column, CONFIDENCE] += confidence
            extended[row, column, SQUARES] += confidence * (dx * dx + dy * dy) / (span * span)


@kernel(nogil=True, fastmath=True)
def total_movement(shifts: np.ndarray) -> float:
    """How many cells' worth has moved: each counts by its confidence, and in full from a pixel's shift."""
    total = 0.0
    for row in range(shifts.shape[0]):
        for column in range(shifts.shape[1]):
            length = np.float64(abs(shifts[row, column, DX]) + abs(shifts[row, column, DY]))
            total += shifts[row, column, CONFIDENCE] * min(length, 1.0)
    return total


def steady_motion(
    paths: np.ndarray, full_weight: float, variance_penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices of the cells that have a path, and each one's mean velocity and confidence.

    The velocity shrinks as it varies along the path, by `variance_penalty` for each standard deviation, so
    swinging legs, leaves and false matches count for less than a thing that travels.
    """
    sums = paths.reshape(-1, 4)
    cells, motion = np.empty(len(sums), np.intp), np.empty((len(sums), 3), np.float32)
    count = _steady_motion(sums, full_weight, variance_penalty, cells, motion)
    return cells[:count], motion[:count]


@kernel(nogil=True, fastmath=True, error_model="numpy")
def _steady_motion(
    sums: np.ndarray, full_weight: float, variance_penalty: float, cells: np.ndarray, motion: np.ndarray
) -> int:
    count = 0
    for cell in range(len(sums)):
        weight = sums[cell, CONFIDENCE]
        if weight > 0.05 * full_weight:
            x, y = sums[cell, DX] / weight, sums[cell, DY] / weight
            squared = x * x + y * y
            variance = max(np.float64(sums[cell, SQUARES] / weight - squared), 0.0)
            steadiness = np.sqrt(squared / (squared + variance_penalty * variance_penalty * variance + 1e-9))
            motion[count, DX], motion[count, DY] = x * steadiness, y * steadiness
            motion[count, CONFIDENCE], cells[count] = weight / full_weight, cell
            count += 1
    return count
