"""Runs independent jobs on threads. The kernels release the interpreter lock."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numba

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


def map_on_threads(work: Callable[[_Job], _Result], jobs: Sequence[_Job]) -> list[_Result]:
    """Each job's result, in order. Jobs share nothing, so the thread count changes no result."""
    if len(jobs) < 2 or numba.get_num_threads() == 1:
        return [work(job) for job in jobs]
    with ThreadPoolExecutor(numba.get_num_threads()) as pool:
        return list(pool.map(work, jobs))
