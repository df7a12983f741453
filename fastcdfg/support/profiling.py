"""Where the pipeline's time and memory go. While no profile is taken, a stage costs one function call."""

import json
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from fastcdfg.errors import InputError
from fastcdfg.support.files import StrPath, check_output, write_text

Item = TypeVar("Item")

STAGES = ("load", "decode", "resize", "stabilize", "descriptor", "scene", "transfer", "svm")
MOST_TRACE_EVENTS = 500_000
_SAMPLE_SECONDS = 0.01
_TRACE_START = b'{"traceEvents"'
_OFF = nullcontext()


@dataclass
class _Totals:
    seconds: float = 0.0
    frames: int = 0
    peak_bytes: int = 0
    added_bytes: int = 0


@dataclass
class _Span:
    totals: _Totals
    frames: int
    inner_seconds: float = 0.0


class Profile:
    """What `profile` measured. A stage's time leaves out the stages inside it, and adds up over threads."""

    def __init__(self) -> None:
        import psutil

        self._process, self._lock = psutil.Process(), threading.Lock()
        self._totals = {name: _Totals() for name in STAGES}
        self._open: dict[int, list[_Span]] = {}
        self._spans: list[tuple[str, int, float, float]] = []
        self._memory: list[tuple[float, int]] = []
        self._start = time.perf_counter()
        self._resident = self._peak = self._process.memory_info().rss
        self.seconds = 0.0

    @contextmanager
    def span(self, name: str, frames: int) -> Iterator[_Span]:
        thread, span = threading.get_native_id(), _Span(self._totals[name], frames)
        with self._lock:
            stack = self._open.setdefault(thread, [])
            stack.append(span)
        start = time.perf_counter()
        try:
            yield span
        finally:
            seconds = time.perf_counter() - start
            with self._lock:
                stack.pop()
                span.totals.seconds += seconds - span.inner_seconds
                span.totals.frames += span.frames
                span.totals.peak_bytes = max(span.totals.peak_bytes, self._resident)
                if stack:
                    stack[-1].inner_seconds += seconds
                if len(self._spans) < MOST_TRACE_EVENTS:
                    self._spans.append((name, thread, start - self._start, seconds))

    def sample_memory(self) -> None:
        """Share any rise in the process's peak among the stages that are running."""
        self._resident, self.seconds = self._process.memory_info().rss, time.perf_counter() - self._start
        rise, self._peak = max(0, self._resident - self._peak), max(self._peak, self._resident)
        with self._lock:
            running = [stack[-1].totals for stack in self._open.values() if stack]
            for totals in running:
                totals.peak_bytes = max(totals.peak_bytes, self._resident)
                totals.added_bytes += rise // len(running)
        is_news = not self._memory or self._memory[-1][1] != self._resident
        if is_news and len(self._memory) < MOST_TRACE_EVENTS:
            self._memory.append((self.seconds, self._resident))

    def summary(self) -> dict[str, Any]:
        """The wall-clock seconds, the peak memory and a row for each stage that ran, as JSON values."""
        stages = [
            {
                "stage": name,
                "seconds": totals.seconds,
                "frames": totals.frames,
                "frames_per_second": totals.frames / totals.seconds if totals.frames else None,
                "peak_mb": totals.peak_bytes / 1e6,
                "added_mb": totals.added_bytes / 1e6,
            }
            for name, totals in self._totals.items()
            if totals.seconds
        ]
        return {"seconds": self.seconds, "peak_mb": self._peak / 1e6, "stages": stages}

    def write_trace(self, path: StrPath) -> None:
        """Write Chrome's trace format, which Perfetto opens. An existing file must be an earlier trace."""
        check_trace(path)
        process = os.getpid()
        events: list[dict[str, Any]] = [
            {"name": name, "ph": "X", "pid": process, "tid": thread, "ts": 1e6 * start, "dur": 1e6 * seconds}
            for name, thread, start, seconds in self._spans
        ]
        events += (
            {"name": "memory", "ph": "C", "pid": process, "ts": 1e6 * moment, "args": {"MB": resident / 1e6}}
            for moment, resident in self._memory
        )
        write_text(path, json.dumps({"traceEvents": events}))


def check_trace(path: StrPath) -> None:
    """A profile does not know what its job reads, so any file that is not a trace counts as an input."""
    check_output(path)
    with suppress(FileNotFoundError), Path(path).open("rb") as file:
        if file.read(len(_TRACE_START)) not in (b"", _TRACE_START):
            raise InputError(f"{path}: the output would overwrite a file that is not an earlier trace")


_active: Profile | None = None


@contextmanager
def profile() -> Iterator[Profile]:
    """Measure whatever this process runs inside the block."""
    global _active
    outer, taken, finished = _active, Profile(), threading.Event()

    def sample() -> None:
        while not finished.wait(_SAMPLE_SECONDS):
            taken.sample_memory()

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    _active = taken
    try:
        yield taken
    finally:
        _active = outer
        finished.set()
        sampler.join()
        taken.sample_memory()


def is_profiling() -> bool:
    return _active is not None


def stage(name: str, frames: int = 0) -> AbstractContextManager[Any]:
    """Count a block, which handles this many frames, towards a stage."""
    return _OFF if _active is None else _active.span(name, frames)


def staged(name: str, items: Iterable[Item]) -> Iterator[Item]:
    """The same frames, with the making of each counted towards a stage."""
    remaining = iter(items)
    while True:
        with stage(name, 1) as span:
            try:
                item = next(remaining)
            except StopIteration:
                if span:
                    span.frames = 0
                return
        yield item
