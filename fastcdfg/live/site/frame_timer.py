"""A camera's recent frame rate and latency."""

import time
from collections import deque

import numpy as np

LATENCY_FRAMES = 600  # The latency is taken over this many frames, which is a minute at 10 frames/s.
RATE_SECONDS = 10.0  # The rate is taken over this long, so that it follows an overload quickly.


class FrameTimer:
    """One thread adds frames, and any may read the summary."""

    def __init__(self) -> None:
        self._frames: deque[tuple[float, float]] = deque(maxlen=LATENCY_FRAMES)

    def add(self, arrival: float | None) -> None:
        """Count a frame whose analysis has just ended. A file's frames have no time of `arrival`."""
        now = time.monotonic()
        self._frames.append((now, np.nan if arrival is None else now - arrival))

    def summary(self) -> dict[str, float | None]:
        finished, latencies = np.array(self._frames.copy()).reshape(-1, 2).T
        ages = time.monotonic() - finished
        fps = (ages < RATE_SECONDS).sum() / max(min(ages.max(initial=0), RATE_SECONDS), 1)
        p50 = p99 = None
        if np.isfinite(latencies).any():
            p50, p99 = (1000 * np.quantile(latencies, [0.5, 0.99])).round(2).tolist()
        return {"fps": round(float(fps), 1), "latency_p50_ms": p50, "latency_p99_ms": p99}
