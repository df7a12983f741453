"""Sharing the cores evenly among cameras."""

import threading
from collections import deque

MAX_WAIT_SECONDS = 1.0
"""A camera that keeps its turn this long loses it, so that one which is stuck holds up no other."""


class FairSemaphore:
    """A semaphore that serves its waiters strictly in order, so under overload each gets a frame in turn."""

    def __init__(self, at_once: int, max_wait: float = MAX_WAIT_SECONDS) -> None:
        self._at_once, self._max_wait, self._guard = at_once, max_wait, threading.Lock()
        self._holders: deque[int] = deque()  # threads, the longest in its turn first
        self._waiting: deque[tuple[int, threading.Lock]] = deque()

    def __enter__(self) -> None:
        thread = threading.get_ident()
        with self._guard:
            if len(self._holders) < self._at_once:
                return self._holders.append(thread)
            gate = threading.Lock()
            gate.acquire()
            self._waiting.append((thread, gate))
            ahead = self._holders[0]
        while not gate.acquire(timeout=self._max_wait):
            with self._guard:
                if self._holders[0] == ahead != thread:
                    self._pass_on(ahead)
                ahead = self._holders[0]

    def __exit__(self, *_: object) -> None:
        with self._guard:
            if (thread := threading.get_ident()) in self._holders:
                self._pass_on(thread)

    def _pass_on(self, thread: int) -> None:
        self._holders.remove(thread)
        if self._waiting:
            successor, gate = self._waiting.popleft()
            self._holders.append(successor)
            gate.release()
