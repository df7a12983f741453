"""Shortening the first run after an install, which must compile its kernels."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from fastcdfg.support.runtime import Runtime
from fastcdfg.support.workers import running_beside
from fastcdfg_kernels.compiling import awaits_caching


def compiling_beside(
    what: str, kernel: Any, small_job: Callable[[], object], runtime: Runtime
) -> AbstractContextManager[object]:
    """If the cache lacks `kernel`, a second core runs `small_job` during the block.

    The job should call the kernels that the block needs last, which the block then finds in the cache.
    """
    is_cold = awaits_caching(kernel, what)
    return running_beside(small_job) if is_cold and runtime.thread_count > 1 else nullcontext()
