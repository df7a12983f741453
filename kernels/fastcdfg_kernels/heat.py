"""From a grid of velocities to a heat map: speed over the usual speed, pooled in windows.

Numba has no half floats, so a grid comes as their bits, (rows, columns, 4), with `HALVES` to look them up in.
A *window* is the weights `down` and `across` for each row, (rows, 2 · reach + 1), of a separable mean.
"""

import math
from typing import Any

import numpy as np

from fastcdfg_kernels.compiling import kernel, subroutine
from fastcdfg_kernels.flow import CONFIDENCE, DX, DY
from fastcdfg_kernels.simd import LANES, load, load_broadcast, splat, store

RATE = 3
"""The channel of a grid that holds the frame rate."""

TERMS, HEADINGS = 4, 8

with np.errstate(invalid="ignore"):  # Arm reports the bit patterns that are signalling NaNs.
    HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)

_TILE = 3 * LANES
_SIGN = 1 << 15
_SLOPE = math.tan(math.pi / HEADINGS)  # of the border between the first two headings

Array = np.ndarray
Window = tuple[Array, Array]


def moving_cells(
    grid: Array, halves: Array, rows: int, columns: int, fps: float
) -> tuple[Array, Array, Array, Array, Array]:
    """Row, column, dx, dy and confidence of the cells that move, as in a grid of this shape, at this rate."""
    at_row, at_column = np.empty(rows * columns, np.intp), np.empty(rows * columns, np.intp)
    values = np.empty((3, rows * columns), np.float32)
    count = _moving_cells(grid, halves, rows, np.empty(columns, np.uint64), fps, at_row, at_column, values)
    return (
        at_row[:count],
        at_column[:count],
        values[DX, :count],
        values[DY, :count],
        values[CONFIDENCE, :count],
    )


@kernel(nogil=True, error_model="numpy")
def _moving_cells(
    grid: Array,
    halves: Array,
    rows: int,
    nearest: Array,
    fps: float,
    at_row: Array,
    at_column: Array,
    values: Array,
) -> int:
    (old_rows, old_columns, _), columns, count = grid.shape, len(nearest), 0
    rate = halves[grid[0, 0, RATE]]
    pace = rate / fps if rate and fps else 1.0
    across, down = np.float32(pace * columns / old_columns), np.float32(pace * rows / old_rows)
    for column in range(columns):
        nearest[column] = np.intp((column + 0.5) * old_columns / columns)
    for row in range(rows):
        line = grid[np.intp((row + 0.5) * old_rows / rows)]
        for column in range(columns):
            old = nearest[column]
            if 0 < line[old, CONFIDENCE] < _SIGN:
                at_row[count], at_column[count] = row, column
                values[DX, count] = halves[line[old, DX]] * across
                values[DY, count] = halves[line[old, DY]] * down
                values[CONFIDENCE, count] = halves[line[old, CONFIDENCE]]
                count += 1
    return count


def headings(dx: Array, dy: Array) -> Array:
    """The nearest of eight directions, counted from +x towards +y."""
    _headings(dx, dy, nearest := np.empty(len(dx), np.intp))
    return nearest


@kernel(nogil=True)
def _headings(dx: Array, dy: Array, nearest: Array) -> None:
    for cell in range(len(dx)):
        nearest[cell] = _heading(dx[cell], dy[cell])


@subroutine(forceinline=True)
def _heading(dx: float, dy: float) -> int:
    x, y = abs(dx), abs(dy)
    eighths = (y > _SLOPE * x) + (_SLOPE * y > x)
    eighths = 4 - eighths if dx < 0 else eighths
    return (HEADINGS - eighths if dy < 0 else eighths) % HEADINGS


def speed_terms(row: Array, dx: Array, dy: Array, rows: int) -> Array:
    """What the logarithm of the usual speed is linear in, (TERMS, cells).

    On a ground plane, things lower in the picture are nearer, and motion in depth is foreshortened:
    the same speed draws an ellipse, which the cosine and sine of twice the heading describe.
    """
    _speed_terms(row, dx, dy, rows, terms := np.empty((TERMS, len(row)), np.float32))
    return terms


@kernel(nogil=True, error_model="numpy")
def _speed_terms(row: Array, dx: Array, dy: Array, rows: int, terms: Array) -> None:
    for cell in range(len(row)):
        terms[0, cell], terms[1, cell], terms[2, cell], terms[3, cell] = _terms(
            row[cell], dx[cell], dy[cell], rows
        )


@subroutine(forceinline=True, error_model="numpy")
def _terms(row: int, x: Any, y: Any, rows: int) -> tuple[Any, Any, Any, Any]:
    squared = x * x + y * y + np.float32(1e-9)
    return np.float32(1), np.float32(row / rows - 0.5), (x * x - y * y) / squared, (x + x) * y / squared


def usual_speeds(law: Array, terms: Array) -> Array:
    return np.exp(np.einsum("t,tc->c", law, terms))


def blank_field(rows: int, columns: int) -> Array:
    """Vectors of zero, (2, rows, at least `columns`), in whole tiles."""
    return np.zeros((2, rows, -(-columns // _TILE) * _TILE), np.float32)


@subroutine()
def _weighted_sum(
    values: Array, start: int, step: int, weights: Array, first: int, stop: int, sums: Array, at: int
) -> None:
    """A tile of `sums`, from tiles of `values` that lie `step` apart, by `weights[first:stop]`."""
    a = b = c = splat(0.0)
    for tap in range(first, stop):
        weight = load_broadcast(weights, tap)
        a = a + weight * load(values, start)
        b = b + weight * load(values, start + LANES)
        c = c + weight * load(values, start + 2 * LANES)
        start += step
    store(sums, at, a)
    store(sums, at + LANES, b)
    store(sums, at + 2 * LANES, c)


def pooled_lengths(field: Array, windows: tuple[Window, ...], gains: Array) -> Array:
    """For each window, the length of the local mean of a filled `blank_field`, which is zero outside.

    The lengths are multiplied by the `gains`, and have their shape: (windows, rows, columns).
    """
    width, lengths = field.shape[2], np.empty(gains.shape, np.float32)
    values, means = field.reshape(-1), np.empty(2 * width, np.float32)
    for index, (down, across) in enumerate(windows):
        line = np.zeros(width + down.shape[1], np.float32)
        _pooled_length(values, width, down, across, gains[index], line, means, lengths[index])
    return lengths


@kernel(nogil=True, fastmath=True)
def _pooled_length(
    values: Array,
    width: int,
    down: Array,
    across: Array,
    gain: Array,
    line: Array,
    means: Array,
    lengths: Array,
) -> None:
    (rows, columns), side = lengths.shape, down.shape[1]
    reach = side // 2
    for row in range(rows):
        top, bottom = max(row - reach, 0), min(row + reach + 1, rows)
        centre = row * side + reach - row
        for axis in range(2):
            for left in range(0, width, _TILE):
                start = (axis * rows + top) * width + left
                _weighted_sum(values, start, width, down, centre + top, centre + bottom, line, reach + left)
            for left in range(0, width, _TILE):
                _weighted_sum(
                    line, left, np.intp(1), across, row * side, (row + 1) * side, means, axis * width + left
                )
        for column in range(columns):
            x, y = means[np.uint64(column)], means[np.uint64(width + column)]
            lengths[row, column] = np.sqrt(x * x + y * y) * gain[row, column]


def pooled_heats(
    grid: Array,
    halves: Array,
    fps: float,
    law: Array,
    rarity: Array,
    windows: tuple[Window, ...],
    gains: Array,
) -> Array:
    """The heat in each of the `windows`, times its `gains`, (windows, rows, columns).

    `rarity` is a factor for each heading in each cell, (HEADINGS, rows, columns).
    """
    _, rows, columns = rarity.shape
    field = blank_field(rows, columns)
    _fill_field(*moving_cells(grid, halves, rows, columns, fps), law, rarity, field)
    return pooled_lengths(field, windows, gains)


@kernel(nogil=True, error_model="numpy")
def _fill_field(
    row: Array,
    column: Array,
    dx: Array,
    dy: Array,
    confidence: Array,
    law: Array,
    rarity: Array,
    field: Array,
) -> None:
    for cell in range(len(row)):
        down, across, x, y = row[cell], column[cell], dx[cell], dy[cell]
        level, height, cosine, sine = _terms(down, x, y, field.shape[1])
        usual = math.exp(law[0] * level + law[1] * height + law[2] * cosine + law[3] * sine)
        scale = confidence[cell] * rarity[_heading(x, y), down, across] / usual
        field[0, down, across], field[1, down, across] = x * scale, y * scale
