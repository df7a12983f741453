"""The outbox and the sinks, with no camera."""

import base64
import errno
import json
import os
import threading

import pytest

from bench.loopback import until
from fastcdfg import InputError
from fastcdfg.live.site.config import MqttConfig, WebhookConfig
from fastcdfg.live.site.database import SiteDatabase
from fastcdfg.live.site.messages import site_message
from fastcdfg.live.site.outbox import Outbox
from fastcdfg.live.site.sinks import delivery
from fastcdfg.live.site.sinks.local import FunctionSink, StandardOutputSink
from fastcdfg.live.site.sinks.mqtt import MqttSink
from fastcdfg.live.site.sinks.webhook import webhook_sinks


@pytest.fixture
def database(tmp_path):
    return SiteDatabase(tmp_path / "events.sqlite")


@pytest.fixture
def deliver(database, monkeypatch):
    monkeypatch.setattr(delivery, "FIRST_RETRY_SECONDS", 0.005)
    threads = []

    def start(*sinks):
        outbox = Outbox(database, [sink.name for sink in sinks])
        outbox.deliveries = [delivery.Delivery(sink, outbox) for sink in sinks]
        for thread in outbox.deliveries:
            thread.start()
            threads.append(thread)
        return outbox

    yield start
    for thread in threads:
        thread.stop()


def send(outbox, count, message_type="event_start", **content):
    messages = [site_message(message_type, "gate", f"number {index}", **content) for index in range(count)]
    for message in messages:
        outbox.add(message)
    return messages


def webhook(url, **keys):
    return webhook_sinks([WebhookConfig(url=url, **keys)])[0]


def test_a_blocked_sink_holds_up_no_other_and_resumes_after_a_restart(deliver, database, receiver):
    never, first = threading.Event(), []
    outbox = deliver(
        FunctionSink(lambda message: first.append(message) or len(first) < 3 or never.wait()),
        webhook(receiver.url),
    )
    sent = send(outbox, 10)
    until(lambda: not outbox.deliveries[1].backlog and len(first) == 3)
    for thread in outbox.deliveries:
        thread.stop()
    second = []
    deliver(FunctionSink(second.append), webhook(receiver.url))
    until(lambda: not database.value("SELECT count(*) FROM outbox"))
    assert second == sent[2:] and receiver.messages == sent


@pytest.mark.parametrize("status", [302, 401, 404, 429, 500])
def test_a_webhook_is_tried_until_it_takes_each_message(deliver, receiver, status, caplog):
    receiver.answer = lambda _: status if len(receiver.requests) < 7 else 200
    url = receiver.url.replace("//", "//user:pass%23word@") + "secret-path?secret-query"
    outbox = deliver(webhook(url, headers={"X-Key": "secret-header"}, types=["event_start"]))
    sent = send(outbox, 1, "damage") + send(outbox, 3)
    until(lambda: len(receiver.messages) == 3)
    assert receiver.messages == sent[1:]
    assert {path for path, _ in receiver.requests} == {"/secret-path?secret-query"}
    headers = receiver.requests[-1][1]
    assert base64.b64decode(headers["Authorization"].split()[1]) == b"user:pass#word"
    assert (
        headers["X-Key"] == "secret-header" and headers["Idempotency-Key"] == f"{sent[-1]['id']}-event_start"
    )
    assert (
        caplog.text.count(f"status {status}") == 1
        and "secret" not in caplog.text
        and "word" not in caplog.text
    )


def test_a_message_that_is_always_rejected_lets_the_next_pass(deliver, receiver, caplog):
    receiver.answer = lambda message: 400 if message["text"].endswith("0") else 200
    sent = send(deliver(webhook(receiver.url)), 2)
    assert until(lambda: receiver.messages) == sent[1:] and f"{sent[0]['id']} is skipped" in caplog.text


def test_a_corrected_address_gets_what_the_wrong_one_missed(deliver, receiver):
    receiver.answer = lambda _: 404
    outbox = deliver(webhook(receiver.url + "wrong"))
    sent = send(outbox, 3)
    until(lambda: outbox.deliveries[0].failure)
    outbox.deliveries[0].stop()
    receiver.answer = lambda _: 200
    deliver(webhook(receiver.url + "right"))
    until(lambda: len(receiver.messages) >= 3)
    assert receiver.messages[-3:] == sent


def test_messages_pass_a_full_database_in_order_and_are_stored_later(deliver, database):
    database.rows(f"PRAGMA max_page_count = {database.value('PRAGMA page_count')}")
    got = []
    outbox = deliver(FunctionSink(got.append))
    sent = [site_message("warning", None, "x" * 9000) for _ in range(5)]
    for index, message in enumerate(sent):
        outbox.add(message, database.to_set("gate", str(index), index))
    until(lambda: not outbox.backlog("on_message"))
    assert got == sent and "full" in database.failure and database.setting("gate", "4") is None
    database.rows("PRAGMA max_page_count = 10000")
    sent += send(outbox, 1)
    until(lambda: not outbox.backlog("on_message"))
    assert got == sent and database.failure is None and database.setting("gate", "4") == 4


def test_a_heartbeat_that_was_cut_short_takes_no_other_line_s_place(monkeypatch):
    sink, written, room = StandardOutputSink(), bytearray(), 5

    def write(_, content):
        if len(written) >= room:
            raise OSError(errno.ENOSPC, "No space left on device")
        written.extend(taken := content[: room - len(written)])
        return len(taken)

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", write)
        for room, kind in (5, "heartbeat"), (30, "event_start"):  # noqa: B007
            with pytest.raises(delivery.NotDelivered):
                sink.send({"type": kind})
        room = 1000
        sink.send({"type": "event_start"})
    assert [json.loads(line)["type"] for line in written.splitlines()] == ["heartbeat", "event_start"]


def test_the_messages_for_a_receiver_that_is_gone_are_bounded(database, monkeypatch):
    monkeypatch.setattr("fastcdfg.live.site.outbox.MAX_WAITING", 3)
    outbox = Outbox(database, ["gone", "well"])
    sent = send(outbox, 5)
    outbox.acknowledge("well", 5)
    assert outbox.forget_oldest() == ["gone"] and outbox.next_for("gone") == (3, sent[2])
    assert database.value("SELECT count(*) FROM outbox") == 3 and not outbox.forget_oldest()


def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path):
    (tmp_path / "events.sqlite").write_text(text := "my notes " * 100)
    with pytest.raises(InputError, match="cannot be opened"):
        SiteDatabase(tmp_path / "events.sqlite")
    assert (tmp_path / "events.sqlite").read_text() == text


def test_mqtt_is_discovered_and_outlasts_its_broker(deliver, broker, tmp_path):
    import jinja2

    (tmp_path / "a.jpg").write_bytes(b"picture")
    outbox = deliver(MqttSink(MqttConfig(url=broker.url), ["gate", "Yard #2/+"], tmp_path))
    sent = send(outbox, 1, "watching", state="watching")
    until(lambda: not outbox.backlog("mqtt"))
    broker.stop()
    sent += send(outbox, 3, kind="motion", snapshot="a.jpg")
    until(lambda: outbox.deliveries[0].failure)
    broker.start()
    until(lambda: not outbox.backlog("mqtt") and all(message in broker.messages for message in sent))

    late = broker.subscribe()
    until(lambda: len(dict(late)) == 13)
    retained = dict(late)
    entities = [
        json.loads(payload) for topic, payload in retained.items() if topic.startswith("homeassistant/")
    ]
    assert len({entity["unique_id"] for entity in entities}) == 8
    by_name = {entity["name"]: entity for entity in entities if entity["device"]["name"] == "gate"}
    assert retained[by_name["Alarm"]["availability_topic"]] == b"online"
    assert retained[by_name["Alarm"]["state_topic"]] == b"ON"
    assert retained[by_name["State"]["state_topic"]] == b"watching"
    assert retained[by_name["Snapshot"]["image_topic"]] == b"picture"
    shown = json.loads(jinja2.Template(by_name["Event"]["value_template"]).render(value_json=sent[-1]))
    assert (
        shown["event_type"] == "motion" in by_name["Event"]["event_types"] and shown["id"] == sent[-1]["id"]
    )
    outbox.deliveries[0].stop()
    until(lambda: ("fastcdfg/status", b"offline") in broker.received)
