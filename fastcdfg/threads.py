"""One thread count for BLAS, Numba, the backbone and our own jobs."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import numba
from threadpoolctl import threadpool_limits

from fastcdfg.errors import InputError

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


def thread_count(requested: int | None) -> int:
    """The requested count, capped at the cores that this process may use; all of those by default."""
    if requested is not None and requested < 1:
        raise InputError(f"threads must be at least 1, not {requested}")
    usable: int = numba.config.NUMBA_NUM_THREADS
    return min(requested or usable, usable)


@contextmanager
def limited_threads(requested: int | None) -> Iterator[None]:
    """Hold BLAS, Numba and OpenCV to `requested` threads inside the block; None leaves them as they are."""
    if requested is None:
        yield
        return
    count = thread_count(requested)
    with ExitStack() as stack:
        stack.callback(numba.set_num_threads, numba.get_num_threads())
        numba.set_num_threads(count)
        # Work that reads no frames never loads OpenCV.
        if opencv := sys.modules.get("cv2"):
            stack.callback(opencv.setNumThreads, opencv.getNumThreads())
            opencv.setNumThreads(count)
        stack.enter_context(threadpool_limits(count))
        yield


def map_on_threads(work: Callable[[_Job], _Result], jobs: Sequence[_Job]) -> list[_Result]:
    """Each job's result, in order. Jobs share nothing, so the thread count changes no result."""
    if len(jobs) < 2 or numba.get_num_threads() == 1:
        return [work(job) for job in jobs]
    with ThreadPoolExecutor(numba.get_num_threads()) as pool:
        return list(pool.map(work, jobs))
