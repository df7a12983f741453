"""Sinks inside this process."""

import json
import logging
import os
from collections.abc import Callable

from fastcdfg.live.site.messages import Message
from fastcdfg.live.site.sinks.delivery import NotDelivered, Rejected, Sink

log = logging.getLogger("fastcdfg")


class StandardOutputSink(Sink):
    """It writes past Python's buffer, whose lock a blocked write would hold until the process exits."""

    name = "standard output"

    def __init__(self) -> None:
        self._line = self._unwritten = b""
        self._is_closed = False

    def send(self, message: Message) -> None:
        line = json.dumps(message).encode() + b"\n"
        # A line that was written in part is finished first. It may be a heartbeat, which is not sent again.
        is_retry = bool(self._unwritten) and line == self._line
        self._write_rest()
        if not is_retry:
            self._line = self._unwritten = line
            self._write_rest()

    def _write_rest(self) -> None:
        try:
            while self._unwritten and not self._is_closed:
                self._unwritten = self._unwritten[os.write(1, self._unwritten) :]
        except BrokenPipeError:
            self._is_closed = True
            log.warning("warning: standard output was closed; the watching and the other outputs go on")
        except OSError as error:
            raise NotDelivered(error.strerror) from None


class FunctionSink(Sink):
    name = "on_message"

    def __init__(self, function: Callable[[Message], object]) -> None:
        self._function = function

    def send(self, message: Message) -> None:
        try:
            self._function(message)
        except Exception as error:
            raise Rejected(repr(error)) from error
