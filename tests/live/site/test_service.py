"""`fastcdfg watch --config` as a process: signals, crashes, real servers and secrets."""

import fcntl
import json
import os
import resource
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import numpy as np
import pytest

import fastcdfg
from bench.loopback import PATIENCE_SECONDS, Receiver, free_port, rtsp_camera, running, until
from fastcdfg.live.site import supervisor
from fastcdfg.live.site.fair_semaphore import FairSemaphore
from fastcdfg.live.site.replay import write_h264
from tests.live.site.helpers import having, require, with_vehicle

WATCH = sys.executable, "-m", "fastcdfg", "watch"


def write_config(folder, plaza, streams, rest=""):
    cameras = (
        f'[cameras.{name}]\nstream = "{stream}"\nmodel = "{plaza.model}"\n'
        for name, stream in streams.items()
    )
    (folder / "site.toml").write_text(f'data = "site"\nheartbeat_seconds = 0.5\n{"".join(cameras)}{rest}')
    return folder / "site.toml"


@pytest.fixture
def full_pipe():
    """The writing end of a pipe that nobody reads."""
    reading, writing = os.pipe()
    os.write(writing, bytes(fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)))
    yield writing
    os.close(reading)
    os.close(writing)


def test_every_stored_event_arrives_after_outages_and_a_kill(plaza, tmp_path, receiver, broker, monkeypatch):
    require("mediamtx")
    port, secret = free_port(), "s3cret#word"
    monkeypatch.setenv("SECRET", secret)
    streams = {"gate": f"rtsp://admin:${{SECRET}}@127.0.0.1:{port}/camera"}
    hook, mqtt = (url.replace("//", "//user:${SECRET}@") for url in (receiver.url, broker.url))
    config = write_config(
        tmp_path, plaza, streams, f'[[webhooks]]\nurl = "{hook}?s3cret"\n[mqtt]\nurl = "{mqtt}"'
    )

    def stored(condition="TRUE"):
        with closing(sqlite3.connect(tmp_path / "site/events.sqlite")) as database:
            return database.execute(f"SELECT id, clip FROM events WHERE {condition}").fetchall()

    with (tmp_path / "log").open("w") as log:
        with running(*WATCH, "--config", config, stdout=log, stderr=log) as site:
            until(lambda: having(broker.messages, "outage_start") and having(receiver.messages, "heartbeat"))
            receiver.answer = lambda _: 503
            broker.stop()
            with rtsp_camera(plaza.loop, port, "admin", secret):
                until(lambda: stored("ended IS NOT NULL"))
                until(
                    lambda: (
                        stored("ended IS NULL")
                        and len(list(tmp_path.glob("site/evidence/*/*/[0-9]*.mp4"))) == len(stored())
                    )
                )
                site.kill()
        receiver.answer = lambda _: 200
        broker.start()
        with running(*WATCH, "--config", config, stdout=log, stderr=log) as site:
            wanted = {(event, kind) for event, _ in stored() for kind in ("event_start", "event_end")}
            for sink in receiver, broker:
                until(lambda sink=sink: wanted <= {(each["id"], each["type"]) for each in sink.messages})
            until(lambda: dict(broker.received)["fastcdfg/status"] == b"online")
        until(lambda: dict(broker.received)["fastcdfg/status"] == b"offline")

    assert len(wanted) >= 4 and all((tmp_path / "site" / clip).stat().st_size for _, clip in stored())
    assert having(receiver.messages, "outage_end", camera="gate")
    written = [path.read_bytes() for path in [tmp_path / "log", *tmp_path.glob("site/events.sqlite*")]]
    assert not any(b"s3cret" in content for content in [*written, repr(broker.received).encode()])


def test_nothing_that_is_stuck_holds_up_a_camera_or_sigterm(
    plaza, tmp_path, receiver, live_address, full_pipe
):
    release = threading.Event()
    with Receiver() as stuck:
        stuck.answer = lambda _: release.wait(PATIENCE_SECONDS) and 500
        hooks = "".join(f'[[webhooks]]\nurl = "{each.url}"\n' for each in (stuck, receiver))
        config = write_config(tmp_path, plaza, {"dead": f"{live_address}-gone", "gate": live_address}, hooks)
        with running(*WATCH, "--config", config, stdout=full_pipe, stderr=full_pipe) as site:
            until(lambda: having(receiver.messages, "event_start", camera="gate"))
            beat = until(lambda: having(receiver.messages, "heartbeat", status="degraded"))[-1]
            site.terminate()
            assert site.wait(PATIENCE_SECONDS) == 0
        release.set()
    assert beat["cameras"]["dead"]["state"] == "outage" and beat["sinks"]["standard output"]["waiting"]
    assert having(receiver.messages, "event_end", camera="gate")


def test_one_camera_with_an_unread_output_obeys_sigterm(plaza, full_pipe):
    with running(*WATCH, plaza.model, plaza.video, "--scores", stdout=full_pipe) as watcher:
        until(
            lambda: any(os.path.realpath(f"/proc/{watcher.pid}/fd/{n}") == plaza.video for n in range(3, 20))
        )
        watcher.terminate()
        assert watcher.wait(PATIENCE_SECONDS) == 0


def test_files_are_watched_delivered_and_left(command, plaza, tmp_path):
    config = write_config(tmp_path, plaza, {"a": plaza.video, "b": plaza.video})
    messages = list(map(json.loads, command("watch", "--config", config).stdout.splitlines()))
    assert sorted(message["camera"] for message in having(messages, "event_end")) == ["a", "b"]
    assert [(each["frames"], each["dropped"]) for each in having(messages, "summary")] == [(130, 0)] * 2
    assert "--config" in command("watch", plaza.model, "--config", config, status=1).stderr


def test_what_a_receiver_missed_is_sent_by_the_next_run(plaza, tmp_path, receiver, monkeypatch):
    monkeypatch.setattr(supervisor, "GIVE_UP_SECONDS", 0)
    config = write_config(tmp_path, plaza, {"a": plaza.video}, f'[[webhooks]]\nurl = "{receiver.url}"')
    receiver.answer, messages = lambda _: 500, []
    assert fastcdfg.watch_site(config, on_message=messages.append)["status"] == "degraded"
    receiver.answer = lambda _: 200
    assert fastcdfg.watch_site(config, on_message=messages.append)["status"] == "ok"
    assert having(receiver.messages, "event_end") == having(messages, "event_end") != []


def test_what_the_config_names_is_opened_before_anything_starts(open_site, plaza, receiver):
    for keys, cause in [
        ({"model": plaza.video}, "cameras.gate.model: "),
        ({"zones": plaza.model}, "cameras.gate.zones: "),
        ({"stream": plaza.model}, "cameras.gate.stream: "),
    ]:
        with pytest.raises(fastcdfg.InputError, match=cause):
            open_site(cameras={"gate": {"stream": plaza.video} | keys})
    cameras = {"gate": {"stream": plaza.video}}
    with pytest.raises(fastcdfg.InputError, match=r"web\.listen: .*in use"):
        open_site(cameras=cameras, web={"listen": f"127.0.0.1:{receiver.server_port}"})
    first = open_site(cameras=cameras)
    with pytest.raises(fastcdfg.InputError, match=f"data: another fastcdfg is using {first.config.data}"):
        open_site(cameras=cameras)


def test_no_kernel_is_loaded_once_the_cameras_run(plaza, tmp_path):
    frames = with_vehicle(plaza.frames[:50], 10)
    frames[30:] = np.roll(frames[30:], 3, axis=2)
    config = write_config(tmp_path, plaza, {"gate": write_h264(tmp_path / "a.mp4", frames, 10)})
    script = """
import sys
from fastcdfg.live.site.supervisor import Site, read_config
from fastcdfg_kernels import compiling
site, late, load = Site(read_config(sys.argv[1]), []), [], compiling._Cache.load_overload
compiling._Cache.load_overload = lambda cache, *rest: late.append(cache._py_func) or load(cache, *rest)
print(site.run()["cameras"]["gate"]["frames"], late)
"""
    assert subprocess.check_output([sys.executable, "-c", script, config], text=True) == "50 []\n"


def test_waiting_cameras_take_turns():
    turns, order = FairSemaphore(1, max_wait=PATIENCE_SECONDS), []

    def camera(name):
        for _ in range(20):
            with turns:
                order.append(name)
                until(lambda: len(turns._waiting) == 2 or len(order) > 57)

    threads = [threading.Thread(target=camera, args=(name,)) for name in "abc"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert order == order[:3] * 20


def test_a_stuck_camera_loses_its_turn():
    turns = FairSemaphore(1, max_wait=0.01)

    def other_camera():
        for _ in range(3):
            with turns:
                pass

    with turns:
        other = threading.Thread(target=other_camera, daemon=True)
        other.start()
        until(lambda: not other.is_alive())
    assert not turns._holders


@pytest.mark.parametrize("has_database", [False, True])
def test_a_start_on_a_disk_that_takes_nothing(command, open_site, plaza, tmp_path, has_database):
    if has_database:
        open_site(cameras={"gate": {"stream": plaza.video, "model": plaza.model}}).run()
    config = write_config(tmp_path, plaza, {"gate": plaza.video})
    done = command(
        "watch", "--config", config, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    )
    [end] = having(list(map(json.loads, done.stdout.splitlines())), "event_end")
    assert end["clip"] is None and "snapshot or clip is lost" in done.stderr


def test_a_picture_that_does_not_suit_the_model_stops_only_that_camera(open_site, plaza, tmp_path):
    other = write_h264(tmp_path / "other.mp4", plaza.frames[:5, 20:60].copy(), 10)
    site = open_site(
        cameras={
            name: {"stream": str(video), "model": plaza.model}
            for name, video in [("a", other), ("b", plaza.video)]
        }
    )
    health = site.run()["cameras"]
    assert (health["a"]["state"], health["b"]["events"]) == ("failed", 1)
    assert "aspect ratio" in having(site.messages, "outage_start", camera="a")[0]["reason"]
