"""Sharing clips between this process and worker processes.

The detector makes dozens of short library calls for each frame, so threads spend much of their time handing
over Python's lock. Workers are plain child processes, which need no `__main__` guard and no shared memory.
They only ever save time: this process takes jobs from the start, and does any that a worker has failed at.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from logging.handlers import BufferingHandler
from typing import Any, TypeVar

from fastcdfg.support.library_warnings import label_library_warnings
from fastcdfg.support.profiling import is_profiling
from fastcdfg.support.progress import Advance, ignore_progress
from fastcdfg.support.runtime import Runtime

Job = TypeVar("Job")
Result = TypeVar("Result")

log = logging.getLogger("fastcdfg")

MIN_FRAMES_PER_PROCESS = 800
"""A worker starts in the time that about 300 frames take, so with fewer it would gain little."""

_PROGRESS_SECONDS = 0.25


def share_jobs(
    work: Callable[[Job, Runtime, Advance], Result],
    jobs: Sequence[Job],
    frames: Sequence[int],
    runtime: Runtime,
    advance: Advance,
) -> Iterator[tuple[int, Result]]:
    """The index and the result of each job, as it is finished. All three of `work`, job and result pickle.

    `frames` is the size of each job, and 0 for one that should not start a worker. `work` gets its share of
    the threads as a runtime, and reports its progress to `advance`.
    """
    processes = min(runtime.thread_count, len(jobs), sum(frames) // MIN_FRAMES_PER_PROCESS)
    # A profile sees the stages of this process alone.
    if processes < 2 or is_profiling():
        yield from ((index, work(job, runtime, advance)) for index, job in enumerate(jobs))
        return
    share = replace(runtime, threads=runtime.thread_count // processes)
    waiting = deque(sorted(range(len(jobs)), key=lambda index: -frames[index]))
    finished: deque[tuple[int, Result]] = deque()
    setup, away, changed = pickle.dumps((work, share)), set[int](), threading.Condition()

    def feed(worker: _Worker) -> None:
        worker.set_up(setup)
        while True:
            with changed:
                if not waiting:
                    return
                away.add(index := waiting.popleft())
            try:
                finished.append((index, worker.run(jobs[index], advance)))
            except BaseException:
                waiting.appendleft(index)
                raise
            finally:
                with changed:
                    away.remove(index)
                    changed.notify()

    with ExitStack() as workers:
        for _ in range(processes - 1):
            workers.enter_context(_fed_worker(feed))
        while True:
            with changed:
                changed.wait_for(lambda: finished or waiting or not away)
                index = waiting.popleft() if waiting and not finished else None
                # The workers are about to fall idle, so the last job gets all the threads.
                own = share if waiting else runtime
            if index is not None:
                with own.limited():
                    finished.append((index, work(jobs[index], own, advance)))
            if not finished:
                return
            yield finished.popleft()


def running_beside(function: Callable[[], object]) -> AbstractContextManager[threading.Thread | None]:
    """Call a function in a worker, for as long as the block lasts at most."""

    def feed(worker: _Worker) -> None:
        worker.set_up(pickle.dumps((_call, Runtime(threads=1))))
        worker.run(function, ignore_progress)

    return _fed_worker(feed)


def call_in_worker(function: Callable[[], object]) -> None:
    """Wait until a worker has called the function, or has failed to."""
    with running_beside(function) as feeder:
        if feeder:
            feeder.join()


def _call(function: Callable[[], object], _runtime: Runtime, _advance: Advance) -> None:
    function()


class _Worker:
    def __init__(self) -> None:
        # In a session of its own, Ctrl-C reaches only the parent, which then ends the worker.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,
        )

    def set_up(self, setup: bytes) -> None:
        """Wait until the worker has imported what its work needs."""
        self._send(setup)
        self._receive()

    def run(self, job: object, advance: Advance) -> Any:
        self._send(pickle.dumps(job))
        while isinstance(message := self._receive(), int):
            advance(message)
        result, records = message
        for level, text in records:
            log.log(level, "%s", text)
        return result

    def _send(self, message: bytes) -> None:
        assert self.process.stdin is not None
        self.process.stdin.write(message)
        self.process.stdin.flush()

    def _receive(self) -> Any:
        assert self.process.stdout is not None
        return pickle.load(self.process.stdout)


@contextmanager
def _fed_worker(feed: Callable[[_Worker], None]) -> Iterator[threading.Thread | None]:
    """A worker, and a thread that runs `feed` on it. Both end with the block."""

    def feed_until_lost() -> None:
        with suppress(Exception):
            feed(worker)
        worker.process.terminate()  # This frees its memory while the other jobs finish.

    try:
        worker = _Worker()
    except OSError:
        yield None
        return
    thread = threading.Thread(target=feed_until_lost, daemon=True)
    try:
        thread.start()
        yield thread
    finally:
        worker.process.terminate()
        thread.join()
        with suppress(BrokenPipeError), worker.process:
            pass


def _serve() -> None:
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not be taken for a reply.
    log.addHandler(handler := BufferingHandler(sys.maxsize))
    log.setLevel(logging.INFO)
    label_library_warnings()
    uncounted, counted_at = 0, 0.0

    def send(message: object) -> None:
        pickle.dump(message, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()

    def advance(count: int) -> None:
        """This fails once the parent has been killed, which ends the worker too."""
        nonlocal uncounted, counted_at
        uncounted += count
        if time.monotonic() - counted_at > _PROGRESS_SECONDS:
            send(uncounted)
            uncounted, counted_at = 0, time.monotonic()

    work, runtime = pickle.load(requests)
    # Unwinding removes a job's partial files.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    send(None)
    while True:
        job = pickle.load(requests)
        with runtime.limited():
            result = work(job, runtime, advance)
        send(uncounted)
        send((result, [(record.levelno, record.getMessage()) for record in handler.buffer]))
        uncounted, result = 0, None
        handler.flush()


if __name__ == "__main__":
    try:
        _serve()
    finally:
        # The parent repeats a job that failed here, and so reports the error itself.
        os._exit(0)
