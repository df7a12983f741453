"""Squared distances between whole arrays, kept for the next fit that needs them."""

import threading
from collections.abc import Iterator

from fastcdfg_kernels.arrays import Array, row_blocks, value_bytes
from fastcdfg_kernels.pairwise import centre_rows, mean_row, squared_distances, varying_columns

STRIP_ROWS = 512  # few enough to skip most of a symmetric matrix's lower half, and enough for BLAS
_MIN_KEPT_WIDTH = 128  # columns; with fewer, distances are computed about as quickly as they are stored

Strip = tuple[slice, Array]


class _DistanceMatrix:
    """It holds its two arrays, so that no later ones take their ids while it is in a cache."""

    def __init__(self, rows: Array, anchors: Array | None) -> None:
        self._rows, self._anchors = rows, rows if anchors is None else anchors
        self._is_symmetric = anchors is None
        self._lock, self._strips = threading.Lock(), list[Strip]()
        self.size = rows.shape[0] * self._anchors.shape[0] * value_bytes(self._anchors)

    def kept_strips(self) -> Iterator[Strip]:
        with self._lock:
            self._strips = self._strips or list(self.new_strips())
        return iter(self._strips)

    def new_strips(self) -> Iterator[Strip]:
        count, centre = self._rows.shape[0], mean_row([self._anchors])
        columns = varying_columns(self._anchors, centre)
        points = centre_rows([self._anchors], centre, columns)
        for block in row_blocks(count, 1, STRIP_ROWS):
            if self._is_symmetric:
                yield block, squared_distances(points.part(block), points.part(slice(block.start, count)))
            else:
                yield block, squared_distances(centre_rows([self._rows[block, :]], centre, columns), points)


class DistanceCache:
    """The least recently used matrices make way once `budget` bytes are spent. Threads may share a cache.

    An array is known by its identity, so it must not be changed. Distances are the same to the last bit
    whether they were kept or are computed again.
    """

    def __init__(self, budget: int = 0) -> None:
        self._budget, self._lock = budget, threading.Lock()
        self._kept: dict[tuple[int, int], _DistanceMatrix] = {}

    def strips(self, rows: Array, anchors: Array | None = None) -> Iterator[Strip]:
        """Each block of STRIP_ROWS rows, with its squared distances from the anchors. Do not change those.

        With no `anchors`, the distances are from the rows themselves, from the block onwards.
        """
        key, matrix = (id(rows), id(anchors)), _DistanceMatrix(rows, anchors)
        if matrix.size > self._budget or rows.shape[1] < _MIN_KEPT_WIDTH:
            return matrix.new_strips()
        with self._lock:
            self._kept[key] = matrix = self._kept.pop(key, matrix)
            while sum(each.size for each in self._kept.values()) > self._budget:
                del self._kept[next(iter(self._kept))]
        return matrix.kept_strips()
