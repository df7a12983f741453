"""Averages over a grid of flow: along the path that each cell came by, and among its neighbours."""

import numpy as np

from fastcdfg_kernels.compiling import kernel
from fastcdfg_kernels.flow import CELL, DX, DY, TRUST

SQUARES = 3
"""Paths hold sums weighted by trust: of DX, of DY, of 1 (as TRUST) and of the squared speed."""


@kernel(nogil=True, fastmath=True)
def extend_paths(paths: np.ndarray, shifts: np.ndarray, span: float, decay: float) -> np.ndarray:
    """Carry the sums to where `shifts` took them in `span` frames, fade them, and add the new velocity."""
    rows, columns, _ = shifts.shape
    extended = np.zeros((rows, columns, 4), np.float32)
    for row in range(rows):
        for column in range(columns):
            dx, dy, trust = shifts[row, column, DX], shifts[row, column, DY], shifts[row, column, TRUST]
            if dx == 0 and dy == 0:
                continue
            y, x = min(max(row - dy / CELL, 0), rows - 1), min(max(column - dx / CELL, 0), columns - 1)
            top, left = int(y), int(x)
            bottom, right = min(top + 1, rows - 1), min(left + 1, columns - 1)
            for channel in range(4):
                upper = paths[top, left, channel] * (left + 1 - x) + paths[top, right, channel] * (x - left)
                lower = paths[bottom, left, channel] * (left + 1 - x) + paths[bottom, right, channel] * (
                    x - left
                )
                extended[row, column, channel] = decay * (upper * (top + 1 - y) + lower * (y - top))
            extended[row, column, DX] += trust * dx / span
            extended[row, column, DY] += trust * dy / span
            extended[row, column, TRUST] += trust
            extended[row, column, SQUARES] += trust * (dx * dx + dy * dy) / (span * span)
    return extended


@kernel(nogil=True, fastmath=True)
def steady_motion(paths: np.ndarray, full_weight: float, doubt: float, grid: np.ndarray) -> None:
    """Write each path's mean velocity and trust into a grid of zeros.

    The velocity shrinks as it varies along the path, by `doubt` for each standard deviation, so
    swinging legs, leaves and false matches count for less than a thing that travels.
    """
    for row in range(paths.shape[0]):
        for column in range(paths.shape[1]):
            weight = paths[row, column, TRUST]
            if weight > 0.05 * full_weight:
                x, y = paths[row, column, DX] / weight, paths[row, column, DY] / weight
                squared = x * x + y * y
                variance = max(paths[row, column, SQUARES] / weight - squared, 0.0)
                steadiness = np.sqrt(squared / (squared + doubt * doubt * variance + 1e-9))
                grid[row, column, DX], grid[row, column, DY] = x * steadiness, y * steadiness
                grid[row, column, TRUST] = weight / full_weight


@kernel(nogil=True, fastmath=True)
def pooled_length(field: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """The length of the local mean of a field of vectors, (2, rows, columns), which is zero outside.

    `down` and `across` hold the weights of a separable window for each row, (rows, 2 · reach + 1).
    """
    _, rows, columns = field.shape
    reach = down.shape[1] // 2
    squares = np.zeros((rows, columns), np.float32)
    line, mean = np.zeros(columns + 2 * reach, np.float32), np.empty(columns, np.float32)
    inner = line[reach : reach + columns]
    for axis in range(2):
        for row in range(rows):
            inner[:], mean[:] = 0, 0
            for other in range(max(row - reach, 0), min(row + reach + 1, rows)):
                weight, values = down[row, other - row + reach], field[axis, other]
                for column in range(columns):
                    inner[column] += weight * values[column]
            for offset in range(2 * reach + 1):
                weight, values = across[row, offset], line[offset:]
                for column in range(columns):
                    mean[column] += weight * values[column]
            for column in range(columns):
                squares[row, column] += mean[column] * mean[column]
    return np.sqrt(squares)
