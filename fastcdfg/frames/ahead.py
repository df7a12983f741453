"""Decoding on one thread while another works on the frames."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

_AHEAD = 4


def read_ahead(frames: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """The same frames, and the same errors, with a few always being read on another thread."""
    reader = ThreadPoolExecutor(1)
    try:
        coming = deque(reader.submit(next, frames, None) for _ in range(_AHEAD))
        while (frame := coming.popleft().result()) is not None:
            coming.append(reader.submit(next, frames, None))
            yield frame
    finally:
        reader.shutdown(cancel_futures=True)
