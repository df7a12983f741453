"""Going on past an unreadable file among many, and failing only when the rest is done."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from fastcdfg.errors import InputError

log = logging.getLogger("fastcdfg")

_skipped: ContextVar[list[str] | None] = ContextVar("skipped", default=None)


@contextmanager
def skipping_unreadable() -> Iterator[None]:
    """In this block, `find_clips` leaves out what it cannot read. If it did, the block ends in an error."""
    with collecting_skipped() as skipped:
        yield
    fail_if_skipped(skipped)


@contextmanager
def collecting_skipped() -> Iterator[list[str]]:
    """The same block with no error at its end, for work that marks its own results as incomplete."""
    skipped: list[str] = []
    token = _skipped.set(skipped)
    try:
        yield skipped
    finally:
        _skipped.reset(token)


def fail_if_skipped(skipped: Sequence[str]) -> None:
    if skipped:
        others = f" and {len(skipped) - 1} more" if len(skipped) > 1 else ""
        raise InputError(f"{skipped[0]}{others} could not be read; the results are of the other clips")


def may_skip() -> bool:
    return _skipped.get() is not None


def skipped_so_far() -> list[str]:
    return list(_skipped.get() or ())


def skip(name: object, error: Exception) -> None:
    skipped = _skipped.get()
    assert skipped is not None
    if str(name) not in skipped:
        skipped.append(str(name))
        cause = f"{name}: {error.strerror}" if isinstance(error, OSError) else error
        log.warning("warning: %s; it is skipped", cause)
