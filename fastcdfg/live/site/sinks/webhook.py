"""One JSON message in each POST."""

import base64
import hashlib
import json
import urllib.request
from collections import Counter
from collections.abc import Sequence
from typing import Any
from urllib.error import HTTPError
from urllib.parse import unquote_to_bytes, urlsplit

from fastcdfg import __version__
from fastcdfg.live.site.config import WebhookConfig
from fastcdfg.live.site.messages import Message
from fastcdfg.live.site.sinks.delivery import NotDelivered, Rejected, Sink

TIMEOUT_SECONDS = 10.0
_FAULTS_OF_THE_MESSAGE = (400, 413, 422)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would turn the POST into a GET, and could hand the headers to another host."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class WebhookSink(Sink):
    def __init__(self, config: WebhookConfig) -> None:
        parts = urlsplit(config.url.get_secret_value())
        login, _, host = parts.netloc.rpartition("@")
        # The name ties the sink to its place in the outbox. A path may be secret, so a digest stands for it.
        self.name = f"webhook {host} {hashlib.sha256(parts.path.encode()).hexdigest()[:4]}"
        self._url, self._types = parts._replace(netloc=host).geturl(), config.types
        self._headers = {"Content-Type": "application/json", "User-Agent": f"fastcdfg/{__version__}"}
        if login:
            credentials = unquote_to_bytes(login if ":" in login else f"{login}:")
            self._headers["Authorization"] = f"Basic {base64.b64encode(credentials).decode()}"
        self._headers |= {name: value.get_secret_value() for name, value in config.headers.items()}
        self._opener = urllib.request.build_opener(_NoRedirects)

    def send(self, message: Message) -> None:
        if self._types and message["type"] not in self._types:
            return
        headers = self._headers | {"Idempotency-Key": f"{message['id']}-{message['type']}"}
        request = urllib.request.Request(self._url, json.dumps(message).encode(), headers)
        try:
            self._opener.open(request, timeout=TIMEOUT_SECONDS).close()
        except HTTPError as answer:
            answer.close()
            failure = Rejected if answer.code in _FAULTS_OF_THE_MESSAGE else NotDelivered
            raise failure(f"it answered with status {answer.code}") from None
        except OSError as error:
            cause = getattr(error, "reason", error)
            raise NotDelivered(getattr(cause, "strerror", None) or type(cause).__name__) from None


def webhook_sinks(configs: Sequence[WebhookConfig]) -> list[WebhookSink]:
    """A sink for each, with names that differ."""
    sinks, seen = list(map(WebhookSink, configs)), Counter[str]()
    for sink in sinks:
        seen[sink.name] += 1
        if seen[sink.name] > 1:
            sink.name += f" ({seen[sink.name]})"
    return sinks
