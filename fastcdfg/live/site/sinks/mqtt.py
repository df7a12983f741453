"""MQTT at quality of service 1, with retained states and a last will."""

import json
import ssl
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from fastcdfg.errors import InputError
from fastcdfg.live.site.config import MqttConfig, camera_key
from fastcdfg.live.site.messages import Message
from fastcdfg.live.site.sinks.delivery import LONGEST_RETRY_SECONDS, NotDelivered, Sink
from fastcdfg.live.site.sinks.home_assistant import discovery_messages

KEEPALIVE_SECONDS = 20  # The broker sends the will after one and a half times this without a word.
CONNECT_SECONDS, ACKNOWLEDGE_SECONDS, GOODBYE_SECONDS = 2.0, 10.0, 0.5


class MqttSink(Sink):
    name = "mqtt"

    def __init__(self, config: MqttConfig, cameras: Iterable[str], folder: Path) -> None:
        self._config, self._folder, self._status = config, folder, f"{config.topic}/status"
        self._connected, self._lock = threading.Event(), threading.Lock()
        self._failure = "the broker cannot be reached"
        self._open_events: dict[str, set[str]] = {}
        # A broker without persistence forgets retained messages, so they are sent at every connection.
        self._retained = {self._status: "online"}
        for camera in cameras:
            self._retained |= {
                topic: json.dumps(entity) for topic, entity in discovery_messages(config, camera)
            }
            self._retained[f"{config.topic}/{camera_key(camera)}/alarm"] = "OFF"

        url = urlsplit(config.url.get_secret_value())
        self._client = client = Client(CallbackAPIVersion.VERSION2)
        if url.username:
            client.username_pw_set(unquote(url.username), url.password and unquote(url.password))
        if url.scheme == "mqtts":
            try:
                client.tls_set_context(ssl.create_default_context(cafile=config.certificate))
            except ssl.SSLError:
                raise InputError("mqtt.certificate: the file holds no certificate in PEM form") from None
        client.will_set(self._status, "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, int(LONGEST_RETRY_SECONDS))
        client.on_connect, client.on_disconnect = self._on_connect, lambda *_: self._connected.clear()
        port = url.port or (8883 if url.scheme == "mqtts" else 1883)
        client.connect_async(url.hostname or "", port, KEEPALIVE_SECONDS)

    def open(self) -> None:
        self._client.loop_start()

    def _on_connect(self, client: Client, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            self._failure = f"the broker refused the connection ({reason})"
            return
        self._failure = "the connection to the broker was lost"
        with self._lock:
            retained = list(self._retained.items())
        for topic, payload in retained:
            client.publish(topic, payload, qos=1, retain=True)
        self._connected.set()

    def send(self, message: Message) -> None:
        if not self._connected.wait(CONNECT_SECONDS):
            raise NotDelivered(self._failure)
        camera = message["camera"]
        topic = f"{self._config.topic}/{camera_key(camera)}" if camera else self._config.topic
        # The picture goes first, so that an automation which the event triggers finds it.
        if message.get("snapshot"):
            with suppress(OSError):
                self._publish(
                    f"{topic}/snapshot", (self._folder / message["snapshot"]).read_bytes(), retain=True
                )
        self._publish(f"{topic}/{message['type']}", json.dumps(message))
        if "state" in message:
            self._retain(f"{topic}/state", message["state"])
        if message["type"] in ("event_start", "event_end"):
            under_way = self._open_events.setdefault(camera, set())
            (under_way.add if message["type"] == "event_start" else under_way.discard)(message["id"])
            self._retain(f"{topic}/alarm", "ON" if under_way else "OFF")

    def _retain(self, topic: str, payload: str) -> None:
        with self._lock:
            self._retained[topic] = payload
        self._publish(topic, payload, retain=True)

    def _publish(
        self, topic: str, payload: str | bytes, *, retain: bool = False, seconds: float = ACKNOWLEDGE_SECONDS
    ) -> None:
        try:
            receipt = self._client.publish(topic, payload, qos=1, retain=retain)
            receipt.wait_for_publish(seconds)
            if not receipt.is_published():
                raise NotDelivered("the broker did not acknowledge a message")
        except (RuntimeError, ValueError):
            raise NotDelivered(self._failure) from None

    def close(self) -> None:
        # A clean disconnection cancels the will.
        if self._connected.is_set():
            with suppress(NotDelivered):
                self._publish(self._status, "offline", retain=True, seconds=GOODBYE_SECONDS)
        self._client.disconnect()
