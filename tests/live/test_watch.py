"""`watch` on files, and on stream servers that these tests start on loopback."""

import fcntl
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import termios
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from threadpoolctl import threadpool_info

from bench.loopback import until as wait_for
from fastcdfg import Detector, InputError, watch
from fastcdfg.datasets.synthetic import CAMERAS, scene_frames
from fastcdfg.detector.analyzer import DetectorAnalyzer
from fastcdfg.video import connection
from tests.camera_server import PASSWORD, USER, send

ROOT = Path(__file__).parents[2]
PATIENCE = 60


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    for seed in range(8):
        send(str(folder / f"{seed}.mp4"), "mp4", scene_frames(CAMERAS[0], 40, seed=10 + seed))
    Detector().fit(folder).save(folder / "plaza.model")
    return folder / "plaza.model"


@pytest.fixture
def start():
    """Starts processes, and ends them after the test."""
    processes = []

    def run(*line, **options):
        processes.append(subprocess.Popen(list(map(str, line)), cwd=ROOT, text=True, **options))
        return processes[-1]

    yield run
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def camera(start, port):
    def serve():
        server = start(sys.executable, "-m", "tests.camera_server", port, stdout=subprocess.PIPE)
        assert server.stdout.readline() == "ready\n"
        return server

    return serve


def address(port, path, scheme="http", password=PASSWORD):
    return f"{scheme}://{USER}:{password}@127.0.0.1:{port}/{path}"


def until(messages, kind):
    return next(message for message in messages if message["type"] == kind)


def test_a_file_gives_the_results_of_score(model, scenes, command):
    clip = scenes[0] / "test/clip01.mp4"
    expected = Detector.load(model).score(clip)
    *messages, summary = map(json.loads, command("watch", model, clip, "--scores").stdout.splitlines())
    assert [each["score"] for each in messages if each["type"] == "score"] == expected.score.tolist()
    for kind, key in (("event_start", "first"), ("event_end", "last")):
        assert [each[key] for each in messages if each["type"] == kind] == [
            getattr(e, key) for e in expected.events
        ]
    assert expected.events and (summary["frames"], summary["dropped"]) == (20, 0)


def test_a_killed_server_is_an_outage_and_sigterm_closes_the_event(model, camera, start, port):
    server, seen = camera(), []
    line = sys.executable, "-m", "fastcdfg", "watch", model, address(port, f"ts?key={PASSWORD}")
    watcher = start(*line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    watchdog = threading.Timer(PATIENCE, watcher.kill)
    watchdog.daemon = True
    watchdog.start()
    messages = (seen.append(text) or json.loads(text) for text in watcher.stdout)
    until(messages, "event_start")
    server.kill()
    until(messages, "outage_start")
    assert json.loads(seen[-2])["type"] == "event_end"
    camera()
    assert until(messages, "outage_end")["seconds"] > 0
    started = until(messages, "event_start")
    watcher.send_signal(signal.SIGTERM)
    ended, summary = messages
    assert (ended["type"], ended["first"], summary["outages"]) == ("event_end", started["first"], 1)
    assert watcher.wait() == 0 and PASSWORD not in "".join(seen)


@pytest.mark.skipif(not shutil.which("mediamtx"), reason="the RTSP server mediamtx is not on PATH")
def test_rtsp_with_a_server_that_is_killed_and_restarted(model, start, port, tmp_path, stop):
    off = "".join(f"{name}: no\n" for name in ("rtmp", "hls", "webrtc", "srt"))
    allowed = "[{action: read}, {action: publish}]"
    users = f"authInternalUsers: [{{user: {USER}, pass: {PASSWORD}, permissions: {allowed}}}]\n"
    (tmp_path / "server.yml").write_text(
        f"{off}{users}rtspAddress: 127.0.0.1:{port}\nrtspTransports: [tcp]\npaths: {{cam: {{}}}}\n"
    )

    def serve():
        server = start("mediamtx", tmp_path / "server.yml", stdout=subprocess.PIPE)
        next(line for line in server.stdout if "listener opened" in line)
        start(
            sys.executable,
            "-m",
            "tests.camera_server",
            0,
            address(port, "cam", "rtsp"),
            stderr=subprocess.DEVNULL,
        )
        return server

    messages = watch(Detector.load(model), address(port, "cam", "rtsp"), stop=stop)
    assert "refused" in until(messages, "outage_start")["reason"]
    for _ in range(2):
        server = serve()
        until(messages, "outage_end")
        until(messages, "event_start")
        server.kill()
        assert PASSWORD not in str(until(messages, "outage_start"))


def test_a_stall_is_an_outage(model, camera, port, stop, monkeypatch):
    monkeypatch.setattr(connection, "STALL_SECONDS", 1.5)
    server, messages = camera(), watch(Detector.load(model), address(port, "mjpeg"), scores=True, stop=stop)
    until(messages, "event_start")
    server.send_signal(signal.SIGSTOP)
    until(messages, "outage_start")
    server.send_signal(signal.SIGCONT)
    assert until(messages, "outage_end")["frame"] > 1


def test_a_change_of_size_reopens_the_stream(model, camera, port, stop):
    camera()
    messages = watch(Detector.load(model), address(port, "resize"), stop=stop)
    assert "changed size, to 480 × 320" in until(messages, "outage_start")["reason"]
    until(messages, "outage_end")


@pytest.mark.parametrize("pause", [0.25, 2.5])
def test_a_slow_scorer_drops_and_counts_frames(model, camera, port, stop, pause):
    camera()
    messages, frames = watch(Detector.load(model), address(port, "ts"), scores=True, stop=stop), []
    for _ in range(int(5 / pause) + 1):
        frames.append(until(messages, "score")["frame"])
        time.sleep(pause)
    stop.set()
    summary = until(messages, "summary")
    assert summary["frames"] == len(frames) and summary["frames"] + summary["dropped"] == frames[-1]
    assert summary["dropped"] >= len(frames) / 2


def test_a_recording_over_http_is_read_whole_and_ends(model, camera, port, stop):
    camera()
    summary = until(watch(Detector.load(model), address(port, "file.mp4"), stop=stop), "summary")
    assert (summary["frames"], summary["dropped"], summary["outages"]) == (90, 0, 0) and not stop.is_set()


def test_a_wrong_password_and_a_wrong_camera(model, camera, port, stop):
    camera()
    outage = next(watch(Detector.load(model), address(port, "ts", password="guess-word"), stop=stop))
    assert "401" in outage["reason"] and "guess" not in str(outage)
    square = Detector().fit(scene_frames(CAMERAS[0], 20).transpose(0, 2, 1))
    with pytest.raises(InputError, match=rf"^http://127.0.0.1:{port}: .*aspect ratio"):
        list(watch(square, address(port, "ts"), stop=stop))


def test_fit_learns_from_an_address(camera, port, command, tmp_path):
    camera()
    done = command("fit", address(port, "mjpeg"), "--minutes", 0.04, "--out", tmp_path / "model")
    assert PASSWORD not in done.stdout + done.stderr and Detector.load(tmp_path / "model").model_.frames >= 10


def test_an_unread_output_does_not_block_sigterm(model, start, tmp_path):
    send(str(tmp_path / "long.mp4"), "mp4", np.tile(scene_frames(CAMERAS[0], 20), (5, 1, 1)))
    unread, output = os.pipe()
    size = fcntl.fcntl(output, fcntl.F_SETPIPE_SZ, 4096)
    watcher = start(
        sys.executable, "-m", "fastcdfg", "watch", model, tmp_path / "long.mp4", "--scores", stdout=output
    )
    wait_for(
        lambda: int.from_bytes(fcntl.ioctl(unread, termios.FIONREAD, bytes(4)), sys.byteorder) > size - 300
    )
    watcher.terminate()
    assert watcher.wait(PATIENCE) == 0


def test_the_options_reach_a_live_detector(model, camera, port, stop, monkeypatch):
    camera()
    push, seen = DetectorAnalyzer.push, []

    def watched_push(analyzer, frame):
        pools = {pool["num_threads"] for pool in threadpool_info()}
        seen.append((cv2.getNumThreads(), pools, analyzer.false_alarm_rate))
        return push(analyzer, frame)

    monkeypatch.setattr(DetectorAnalyzer, "push", watched_push)
    before, detector = cv2.getNumThreads(), Detector.load(model, threads=1)
    messages = watch(detector, address(port, "ts"), false_alarm_rate=0.05, stop=stop)
    started = until(messages, "event_start")
    assert seen[-1] == (1, {1}, 0.05) and cv2.getNumThreads() == before
    assert started["camera"] == f"http://127.0.0.1:{port}" and started["kind"] in ("motion", "presence")
    assert started["start_seconds"] == pytest.approx((started["first"] - 1) / 10)
    stop.set()
    assert started["id"] in (message["id"] for message in messages if message["type"] == "event_end")
