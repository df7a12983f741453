"""How many live cameras one core carries."""

import json
import os
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import psutil

import fastcdfg
from bench.loopback import (
    Receiver,
    find_program,
    free_port,
    is_listening,
    on_core,
    rtsp_camera,
    running,
    until,
)
from bench.record import Section, require_agreement
from fastcdfg.datasets.synthetic import CAMERAS, FPS, scene_frames
from fastcdfg.live.site.replay import ReplayServer, write_h264
from fastcdfg.support.files import write_text


def _write_scene(path: Path, frames: np.ndarray) -> Path:
    larger = (cv2.resize(frame, (640, 360)) for frame in frames)
    return write_h264(path, larger, FPS, crf="22", maxrate="1M", bufsize="2M")


def _measure(folder: Path, address: str, cameras: int, seconds: float, core: int) -> dict[str, Any]:
    port, config = free_port(), folder / f"site{cameras}.toml"

    def health() -> list[dict[str, Any]]:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}/healthz"
        ) as answer:
            return list(json.load(answer)["cameras"].values())

    with Receiver() as receiver:
        tables = [
            f'data = "data{cameras}"',
            f'[web]\nlisten = "127.0.0.1:{port}"',
            f'[[webhooks]]\nurl = "{receiver.url}"',
        ]
        tables += [
            f'[cameras.c{number}]\nstream = "{address}"\nmodel = "scene.model"' for number in range(cameras)
        ]
        write_text(config, "\n".join(tables))
        line = [sys.executable, "-m", "fastcdfg", "watch", "--config", config]
        with running(*line, stdout=subprocess.DEVNULL, preexec_fn=on_core(core)) as site:
            until(lambda: is_listening(port) and all(camera["frames"] >= FPS for camera in health()))
            process, memory = psutil.Process(site.pid), []
            before, start, used = health(), time.monotonic(), sum(process.cpu_times()[:2])
            while time.monotonic() < start + seconds:
                time.sleep(0.25)
                memory.append(process.memory_info().rss / 1e6)
            after, elapsed, used = health(), time.monotonic() - start, sum(process.cpu_times()[:2]) - used
            site.terminate()
            require_agreement("the exit status and 0", abs(site.wait()), 0)
    frames = np.array([late["frames"] - early["frames"] for early, late in zip(before, after, strict=True)])
    return {
        "cameras": cameras,
        "dropped while connecting": sum(camera["dropped"] for camera in before),
        "dropped afterwards": sum(
            late["dropped"] - early["dropped"] for early, late in zip(before, after, strict=True)
        ),
        "slowest frames/s": frames.min() / elapsed,
        "fastest frames/s": frames.max() / elapsed,
        "core used": f"{used / elapsed:.0%}",
        "CPU ms a frame": 1000 * used / max(frames.sum(), 1),
        "peak MB": max(memory),
        "worst p99 ms": max(camera["latency_p99_ms"] for camera in after),
        "events": sum(camera["events"] for camera in after),
    }


def run(scratch: Path, quick: bool, runs: list[tuple[int, float]] | None = None) -> list[Section]:
    """`runs` pairs each number of cameras with the seconds to measure it for."""
    folder, length, cores = scratch / "capacity", 40 if quick else 300, sorted(os.sched_getaffinity(0))
    normal = _write_scene(folder / "normal.mp4", scene_frames(CAMERAS[0], length))
    fastcdfg.Detector().fit(normal).save(folder / "scene.model")
    frames = scene_frames(CAMERAS[0], length, range(100, 180))
    video = _write_scene(folder / "loop.mp4", np.concatenate([frames, frames[-2:0:-1]]))
    with ExitStack() as stack:
        # The senders start from this thread, and inherit its core.
        stack.callback(os.sched_setaffinity, 0, cores)
        on_core(cores[-1])()
        if find_program("mediamtx"):
            stack.enter_context(rtsp_camera(video, port := free_port(), "reader", "password"))
            address, protocol = f"rtsp://reader:password@127.0.0.1:{port}/camera", "RTSP from MediaMTX"
        else:
            server = stack.enter_context(ReplayServer({"camera": video}))
            threading.Thread(target=server.serve_forever, daemon=True).start()
            stack.callback(server.shutdown)
            address, protocol = server.address("camera"), "MPEG-TS over HTTP"
        runs = runs or ([(2, 1)] if quick else [(26, 30), (32, 30), (56, 10)])
        rows = [_measure(folder, address, cameras, seconds, cores[0]) for cameras, seconds in runs]
    method = (
        "`fastcdfg watch --config` pinned to one core, with the senders on another. Every camera has a "
        f"model, and reads the same generated H.264 at 640 × 360, {FPS} frames/s and "
        f"{8 * video.stat().st_size * FPS / (2 * length) / 1000:.0f} kbit/s, as {protocol}. A vehicle passes "
        "twice a minute, and each event gets its snapshot, clip and webhook. No camera has zones. The last "
        "row is an overload, to show how evenly the cameras slow."
    )
    return [Section("A site on one core", method, rows)]
