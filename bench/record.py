"""What a benchmark measures, and how it is timed."""

import gc
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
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


def peak_memory(work: Callable[[], Result]) -> tuple[float, float, Result]:
    """Seconds, the most resident memory that the work added in MB (sampled every 10 ms), and its result."""
    import psutil

    gc.collect()
    process, finished = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def sample() -> None:
        while not finished.wait(0.01):
            samples.append(process.memory_info().rss)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        seconds, result = best_time(work, 1)
    finally:
        finished.set()
        sampler.join()
    return seconds, (max(*samples, process.memory_info().rss) - samples[0]) / 1e6, result


def command_megabytes(*arguments: object, **environment: object) -> int:
    """The most resident memory of a fastcdfg command and its workers together, sampled every 10 ms."""
    import psutil

    line, peak = [sys.executable, "-m", "fastcdfg", *map(str, arguments)], 0
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    with psutil.Popen(line, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children()]))
            time.sleep(0.01)
    if process.returncode:
        raise AssertionError(f"fastcdfg {arguments[0]} failed")
    return round(peak / 1e6)


def time_command(*arguments: object, cache: Path | None = None) -> float:
    """The wall-clock time of a fastcdfg command in a new process."""
    environment = os.environ | ({"FASTCDFG_CACHE": str(cache)} if cache else {})
    line = [sys.executable, "-m", "fastcdfg", *map(str, arguments)]
    seconds, done = best_time(
        lambda: subprocess.run(line, env=environment, capture_output=True, text=True), 1
    )
    if done.returncode:
        raise AssertionError(f"fastcdfg {arguments[0]} failed: {done.stderr}")
    return seconds


def require_agreement(what: str, error: float, bound: float) -> float:
    """A race counts only if both sides computed the same thing."""
    if not error <= bound:
        raise AssertionError(f"{what} disagree: an error of {error:.3g}, where {bound:.3g} is allowed")
    return error
