"""Memory that one thread reuses from call to call, since fresh pages cost more than their use."""

import math
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastcdfg_kernels.dense import WORDS_PER_LINE


class Workspace:
    """A stack of arrays of 4-byte values. Of its `capacity` values, only those ever used take memory."""

    def __init__(self, capacity: int) -> None:
        # The allocator would keep the memory of a freed array, whereas a mapping gives it back.
        self._free = np.frombuffer(mmap.mmap(-1, 4 * capacity, access=mmap.ACCESS_COPY), np.float32)

    def array(self, shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
        """An array of stale values that starts on a cache line."""
        size = math.prod(shape)
        array = self._free[:size].view(dtype).reshape(shape)
        self._free = self._free[size + -size % WORDS_PER_LINE :]
        return array

    @contextmanager
    def temporary(self) -> Iterator[None]:
        """The arrays that are taken inside the block give up their memory to later ones."""
        free = self._free
        try:
            yield
        finally:
            self._free = free
