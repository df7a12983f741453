"""The page's HTTP server."""

import logging
import socket
import threading
from typing import TYPE_CHECKING, Any

import waitress
from waitress import wasyncore

from fastcdfg.errors import InputError
from fastcdfg.live.site.config import WebConfig
from fastcdfg.live.site.web.views import make_app

if TYPE_CHECKING:
    from fastcdfg.live.site.supervisor import Site

log = logging.getLogger("fastcdfg")

MAX_REQUEST_BYTES = 1 << 20


class _PageLog(logging.Handler):
    """Passes on what the web libraries log, as warnings of one line."""

    def emit(self, record: logging.LogRecord) -> None:
        cause = f" ({type(record.exc_info[1]).__name__})" if record.exc_info else ""
        log.warning("warning: the operator's page: %s%s", " ".join(record.getMessage().split()), cause)


class PageServer(threading.Thread):
    def __init__(self, site: "Site", config: WebConfig) -> None:
        super().__init__(name="page", daemon=True)
        try:
            family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
            listener = socket.create_server((config.host, config.port), family=family)
        except OSError as error:
            cause = (error.strerror or str(error)).partition(" (")[0]
            raise InputError(f"web.listen: cannot listen on {config.listen} ({cause})") from None
        self.address = f"http://{config.listen.rpartition(':')[0]}:{listener.getsockname()[1]}/"
        # A page of many cameras queues its pictures, which is no fault.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        app = make_app(site, config)
        for library_log in logging.getLogger("waitress"), app.logger:
            library_log.handlers, library_log.propagate = [_PageLog(logging.WARNING)], False
        self._sockets: dict[int, Any] = {}
        self._server: Any = waitress.create_server(
            app,
            map=self._sockets,
            sockets=[listener],
            ident=None,
            asyncore_use_poll=True,
            max_request_body_size=MAX_REQUEST_BYTES,
        )

    def run(self) -> None:
        self._server.run()
        self._server.task_dispatcher.shutdown()

    def stop(self) -> None:
        self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._sockets))
        self.join(0.5)
