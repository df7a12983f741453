"""Compiling a kernel on its first call, and keeping the machine code.

Numba's own cache fails on a read-only install with no home folder, and misses a change to a kernel that
another file inlines. This one reads from wherever it may not write, and follows the kernels' imports.
It leaves Numba's settings, and other packages' kernels, alone.

Numba compiles `np.zeros`, `min` and the like anew for each type of argument. So the kernels that a first run
waits for take their arrays from a plain Python function, and keep to loops over scalars of few types.
"""

import gc
import hashlib
import logging
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import config, njit
from numba.core import caching
from numba.core.runtime import rtsys

_PACKAGE = Path(__file__).parent
_has_announced = threading.Event()


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` with these options, and with the cache."""

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher = njit(no_cfunc_wrapper=True, **options)(function)
        dispatcher._cache = _Cache(function)
        dispatcher.compile = _without_collecting()(dispatcher.compile)
        return dispatcher

    return decorate


@contextmanager
def _without_collecting() -> Iterator[None]:
    """The compiler makes so many objects that searching them for cycles would take a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def subroutine(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """For a function that only kernels call. It compiles sooner, with no entry from Python and no cache."""
    return njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)


def awaits_caching(dispatcher: Any, what: str) -> bool:
    """Whether the cache lacks a kernel for this CPU and could take it. If so, `what` is announced."""
    if dispatcher.signatures:
        return False
    with suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
        processors = [processor for _, processor, _ in dispatcher._cache._cache_file._load_index()]
        if dispatcher.targetctx.codegen().magic_tuple() not in processors and os.access(
            cache_folder(), os.W_OK
        ):
            _announce_compiling(what)
            return True
    return False


@cache
def cache_folder() -> Path:
    """NUMBA_CACHE_DIR; else beside the sources, if that is writable or compiled; else the user's."""
    if config.CACHE_DIR:
        return Path(config.CACHE_DIR, _PACKAGE.name)
    beside, home = _PACKAGE / "__pycache__", os.path.expanduser("~")  # noqa: PTH111  (Path.home may raise)
    if (
        os.access(beside if beside.exists() else _PACKAGE, os.W_OK)
        or any(beside.glob("*.nbi"))
        or home == "~"
    ):
        return beside
    return Path(os.environ.get("XDG_CACHE_HOME") or Path(home, ".cache"), "numba", _PACKAGE.name)


@cache
def _sources_digest(file: Path) -> bytes:
    """A hash of a module, and of every module of this package that it imports."""
    source = file.read_bytes()
    imported = re.findall(rb"^from fastcdfg_kernels(?:\.| import )(\w+)", source, re.MULTILINE)
    digests = [_sources_digest(_PACKAGE / f"{name.decode()}.py") for name in imported]
    return hashlib.sha256(b"".join([source, *digests])).digest()


def _announce_compiling(what: str) -> None:
    """One line in a process is enough to explain the wait."""
    if not _has_announced.is_set():
        _has_announced.set()
        logging.getLogger(_PACKAGE.name).info(
            "compiling %s for this processor; later runs start sooner", what
        )


class _Locator(caching.InTreeCacheLocator):
    def get_cache_path(self) -> str:
        return str(cache_folder())

    def get_source_stamp(self) -> bytes:
        return _sources_digest(Path(self._py_file))

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_Locator":
        return cls(function, file)


class _Storage(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):
    _impl_class = _Storage

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own method first loads the whole compiler, which takes longer than most small jobs.
        rtsys.initialize(context)
        with suppress(OSError):
            if compiled := self._load_overload(signature, context):
                return compiled
        _announce_compiling(f"the {self._py_func.__module__.rpartition('.')[2]} kernels")
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)
