"""Distances and RBF kernel values between rows, on any array namespace.

Rows are centred before any product: in float32, a large mean would swamp the distances.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from fastcdfg_kernels.arrays import Array, array_namespace, as_double, beside, cast_like, row_blocks
from fastcdfg_kernels.compiling import kernel

_MAX_NARROWED_SHARE = 0.85  # of the columns; with more, copying them costs what the shorter products save


class Centred(NamedTuple):
    """Rows less a common centre, with their squared lengths."""

    rows: Array
    squares: Array

    def take(self, indices: Array) -> "Centred":
        xp = array_namespace(self.rows)
        return Centred(xp.take(self.rows, indices, axis=0), xp.take(self.squares, indices))

    def part(self, block: slice) -> "Centred":
        return Centred(self.rows[block, :], self.squares[block])

    def in_columns(self, columns: Array | None) -> "Centred":
        """The squares stay whole, so distances from rows that are 0 in the other columns do not change."""
        if columns is None:
            return self
        return Centred(array_namespace(self.rows).take(self.rows, columns, axis=1), self.squares)

    @property
    def total_variance(self) -> float:
        """The sum of the columns' variances, if the centre is the mean."""
        return float(array_namespace(self.rows).mean(as_double(self.squares)))


def squared_lengths(rows: Array) -> Array:
    """CuPy has no `vecdot`, and its stand-in copies the whole matrix. This copies a block at a time."""
    if isinstance(rows, np.ndarray):
        return np.vecdot(rows, rows)
    xp = array_namespace(rows)
    blocks = row_blocks(rows.shape[0], rows.shape[1], 1 << 24)
    return xp.concat([xp.sum(xp.square(rows[block, :]), axis=1) for block in blocks])


def mean_and_variance(parts: Sequence[Array]) -> tuple[Array, float]:
    """The mean of the rows of all the parts, in their type, and the sum of the columns' variances.

    Sums are taken about the first row, so that a large mean costs no digits and equal rows give exactly 0.
    """
    xp, origin = array_namespace(parts[0]), parts[0][0, :]
    total, squares = xp.zeros_like(as_double(origin)), 0.0
    for part in parts:
        for block in row_blocks(part.shape[0], part.shape[1], _cached_values(part), fewest=64):
            shifted = part[block, :] - origin
            total += xp.ones_like(shifted[:, 0]) @ shifted
            squares = squares + xp.sum(as_double(squared_lengths(shifted)))
    count = sum(part.shape[0] for part in parts)
    shift = total / count
    return origin + cast_like(origin, shift), max(0.0, float(squares / count - shift @ shift))


def mean_row(parts: Sequence[Array]) -> Array:
    return mean_and_variance(parts)[0]


def _cached_values(array: Array) -> int:
    """A block that fits a CPU's second-level cache, so that several passes cost one. A GPU wants more."""
    return 1 << 17 if isinstance(array, np.ndarray) else 1 << 26


def varying_columns(rows: Array, centre: Array | float) -> Array | None:
    """The columns in which some row differs from `centre`; None if those are nearly all.

    No other column adds to a product with the centred rows. On one camera, about a third of the features
    after a network's last ReLU are always 0.
    """
    xp = array_namespace(rows)
    [columns] = xp.nonzero(xp.any(rows != centre, axis=0))
    return columns if 0 < columns.shape[0] < _MAX_NARROWED_SHARE * rows.shape[1] else None


def centre_rows(parts: Sequence[Array], centre: Array, columns: Array | None = None) -> Centred:
    """Stack the parts less `centre`, with no second copy. `columns` narrows the rows, but not the squares."""
    xp = array_namespace(centre)
    count, width = sum(part.shape[0] for part in parts), (centre if columns is None else columns).shape[0]
    rows = xp.empty((count, width), dtype=centre.dtype, device=centre.device)
    squares, start = xp.empty(count, dtype=centre.dtype, device=centre.device), 0
    for part in parts:
        for block in row_blocks(part.shape[0], part.shape[1], _cached_values(part), fewest=1):
            centred = cast_like(centre, part[block, :]) - centre
            place = slice(start + block.start, start + block.stop)
            squares[place] = squared_lengths(centred)
            rows[place, :] = centred if columns is None else xp.take(centred, columns, axis=1)
        start += part.shape[0]
    return Centred(rows, squares)


def squared_distances(left: Centred, right: Centred) -> Array:
    """For every pair of rows. Rounding can leave one a little below zero."""
    distances = (left.rows * -2.0) @ right.rows.T
    distances += left.squares[:, None]
    distances += right.squares
    return distances


def rbf(left: Centred, right: Centred, gamma: float) -> Array:
    """exp(-gamma * |l - r|²) for every pair of rows."""
    return into_rbf(squared_distances(left, right), gamma)


def into_rbf(values: Array, gamma: float) -> Array:
    """Overwrite squared distances with their RBF values."""
    xp = array_namespace(values)
    # Subnormal results would slow every later product.
    least, most = beside(values, -60.0, values.dtype), beside(values, 0.0, values.dtype)
    for block in row_blocks(values.shape[0], values.shape[1], _cached_values(values), fewest=1):
        values[block, :] = xp.exp(xp.minimum(xp.maximum(values[block, :] * -gamma, least), most))
    return values


def log_rbf_sum(rows: Centred, anchors: Centred, log_weights: Array, gamma: float) -> Array:
    """log Σ weight · exp(-gamma |row - anchor|²) in float64, which does not underflow for far rows."""
    xp = array_namespace(rows.rows)
    exponents = (rows.rows * (2.0 * gamma)) @ anchors.rows.T
    offsets = cast_like(exponents, log_weights - gamma * as_double(anchors.squares))
    exponents += offsets
    largest = xp.max(exponents, axis=1)
    if isinstance(exponents, np.ndarray):
        logs = _log_sum_exp(exponents, largest)
    else:
        logs = as_double(largest) + xp.log(
            xp.sum(xp.exp(exponents - largest[:, None]), axis=1, dtype=xp.float64)
        )
    return logs - gamma * as_double(rows.squares)


@njit(forceinline=True, fastmath={"contract"})
def _exp_of_negative(value: np.float32) -> np.float32:
    """A float32 exponential that LLVM can vectorize, as it cannot the C library's."""
    value = max(value, np.float32(-80))
    power = np.floor(value * np.float32(1 / np.log(2)) + np.float32(0.5))
    # log(2) in two parts, the first of which multiplies exactly.
    rest = value - power * np.float32(0.6875) - power * np.float32(np.log(2) - 0.6875)
    series = np.float32(1 / 120) + rest * (np.float32(1 / 720) + rest * np.float32(1 / 5040))
    series = np.float32(1 / 2) + rest * (np.float32(1 / 6) + rest * (np.float32(1 / 24) + rest * series))
    series = np.float32(1) + rest * (np.float32(1) + rest * series)
    return series * np.int32((np.int32(power) + 127) << 23).view(np.float32)


@kernel(nogil=True, fastmath={"reassoc", "contract", "nsz", "nnan"}, error_model="numpy")
def _log_sum_exp(exponents: np.ndarray, largest: np.ndarray) -> np.ndarray:
    logs = np.empty(len(exponents))
    for row in range(len(exponents)):
        total, shift = 0.0, largest[row]
        for column in range(exponents.shape[1]):
            total += _exp_of_negative(np.float32(exponents[row, column] - shift))
        logs[row] = shift + np.log(total)
    return logs
