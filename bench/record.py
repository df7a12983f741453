"""What a benchmark measures, and how it is timed."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

Result = TypeVar("Result")


@dataclass
class Section:
    """One table of the report. `method` says how its figures were taken."""

    title: str
    method: str
    rows: list[dict[str, str | float | int | None]]


def best_time(work: Callable[[], Result], repeats: int = 3) -> tuple[float, Result]:
    """The shortest wall-clock time of some runs, and the last one's result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result
