"""Kernel matrices that stay within a memory budget, on any array namespace."""

from collections.abc import Sequence

import numpy as np

from fastcdfg_kernels.arrays import (
    Array,
    array_namespace,
    as_double,
    beside,
    cast_like,
    row_blocks,
    to_host,
    value_bytes,
)
from fastcdfg_kernels.distances import DistanceCache
from fastcdfg_kernels.pairwise import Centred, into_rbf, rbf, varying_columns

MEMORY_BUDGET = 3 << 29
"""Bytes that one kernel matrix or table of landmark features may take."""


class HalfGram:
    """A whole RBF matrix, kept as the strips of its upper half: half the products and half the memory."""

    def __init__(self, parts: Sequence[Array], gamma: float, distances: DistanceCache) -> None:
        """The matrix of the rows of all the `parts`, in turn."""
        xp, first = array_namespace(parts[0]), 0
        self._strips: list[tuple[slice, Array]] = []
        for index, part in enumerate(parts):
            across = [distances.strips(part, other) for other in parts[index + 1 :]]
            for pieces in zip(distances.strips(part), *across, strict=True):
                block, squares = pieces[0][0], xp.concat([squares for _, squares in pieces], axis=1)
                self._strips.append(
                    (slice(first + block.start, first + block.stop), into_rbf(squares, gamma))
                )
            first += part.shape[0]

    def times(self, block: Array) -> Array:
        xp = array_namespace(block)
        block = cast_like(self._strips[0][1], block)
        product = xp.zeros(block.shape, dtype=xp.float64, device=block.device)
        for rows, strip in self._strips:
            product[rows, :] += strip @ block[rows.start :, :]
            if rows.stop < block.shape[0]:
                product[rows.stop :, :] += (block[rows, :].T @ strip[:, rows.stop - rows.start :]).T
        return product


class FactoredGram:
    """The matrix F Fᵀ for F = rows + centre, which is never formed."""

    def __init__(self, rows: Array, centre: Array) -> None:
        self.rows, self.centre = rows, as_double(centre)

    def pull(self, block: Array) -> Array:
        """Fᵀ times a block."""
        sums = array_namespace(block).sum(block, axis=0)
        return as_double(cast_like(self.rows, block).T @ self.rows).T + self.centre[:, None] * sums

    def times(self, block: Array) -> Array:
        pulled = self.pull(block)
        return as_double(self.rows @ cast_like(self.rows, pulled)) + self.centre @ pulled


class RbfRowCache:
    """Rows of an RBF matrix, computed on demand. The oldest make way once the budget is spent."""

    def __init__(self, points: Centred, gamma: float, budget: int) -> None:
        self.points, self.gamma = points.in_columns(varying_columns(points.rows, 0.0)), gamma
        rows = points.rows
        count = rows.shape[0]
        slots = min(count, max(1, budget // (count * value_bytes(rows))))
        self._cache = array_namespace(rows).empty((slots, count), dtype=rows.dtype, device=rows.device)
        self._slot_of, self._row_in, self._next = np.full(count, -1), np.full(slots, -1), 0

    def among(self, indices: np.ndarray) -> np.ndarray:
        """The matrix restricted to `indices`, on the host."""
        chosen = self.points.take(beside(self._cache, indices))
        return to_host(rbf(chosen, chosen, self.gamma))

    def combine(self, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weighted sum of some rows, on the host."""
        xp, count = array_namespace(self._cache), len(self._slot_of)
        total = xp.zeros(count, dtype=xp.float64, device=self._cache.device)
        is_cached = self._slot_of[indices] >= 0
        # Cached rows go first, before new ones can push them out.
        for chosen, fetch in ((is_cached, self._recall), (~is_cached, self._compute)):
            for block in row_blocks(int(chosen.sum()), count, 1 << 21):
                rows = fetch(indices[chosen][block])
                total += beside(rows, weights[chosen][block], rows.dtype) @ rows
        return to_host(total)

    def _recall(self, indices: np.ndarray) -> Array:
        return array_namespace(self._cache).take(
            self._cache, beside(self._cache, self._slot_of[indices]), axis=0
        )

    def _compute(self, indices: np.ndarray) -> Array:
        rows = rbf(self.points.take(beside(self._cache, indices)), self.points, self.gamma)
        kept = min(len(indices), len(self._row_in))
        start = self._next if self._next + kept <= len(self._row_in) else 0
        self._next = start + kept
        evicted = self._row_in[start : self._next]
        self._slot_of[evicted[evicted >= 0]] = -1
        self._row_in[start : self._next] = indices[:kept]
        self._slot_of[indices[:kept]] = np.arange(start, self._next)
        self._cache[start : self._next, :] = rows[:kept, :]
        return rows


class LinearRows:
    """The same two operations for the linear kernel of centred rows, which needs no cache."""

    def __init__(self, points: Centred) -> None:
        self.points = points

    def among(self, indices: np.ndarray) -> np.ndarray:
        rows = self._take(indices)
        return to_host(rows @ rows.T)

    def combine(self, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return to_host(project_double(self.points.rows, self.weighted_sum(indices, weights)))

    def weighted_sum(self, indices: np.ndarray, weights: np.ndarray) -> Array:
        blocks = row_blocks(len(indices), self.points.rows.shape[1])
        return sum(beside(self.points.rows, weights[block]) @ self._take(indices[block]) for block in blocks)

    def _take(self, indices: np.ndarray) -> Array:
        return as_double(self.points.take(beside(self.points.rows, indices)).rows)


def project_double(rows: Array, direction: Array) -> Array:
    """rows @ direction in float64, converting a block at a time."""
    blocks = row_blocks(rows.shape[0], rows.shape[1], 1 << 17)
    return array_namespace(rows).concat([as_double(rows[block, :]) @ direction for block in blocks])
