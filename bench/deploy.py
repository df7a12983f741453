"""The default detector as a small box runs it: one core, 360 × 240, for a long time."""

import json
import os
import subprocess
import sys
import time
import timeit
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import fastcdfg
from bench.inputs import write_long_video
from bench.record import Section, best_time, require_agreement
from fastcdfg.datasets.synthetic import CAMERAS
from fastcdfg.support.profiling import stage, staged
from fastcdfg.video import find_clips

LONG_RUN = 100_000  # frames, which are nearly three hours at 10 frames/s


def _model(scratch: Path) -> Path:
    train = write_long_video(scratch / "deploy/train.mp4", CAMERAS[0], 360)
    fastcdfg.Detector().fit(train).save(scratch / "deploy/model")
    return scratch / "deploy/model"


def _watch(model: Path, frames: int) -> tuple[float, float, list[float]]:
    """Seconds to the first score, frames a second after it, and resident MB at each hundredth of the run."""
    video = write_long_video(model.with_name("long.mp4"), CAMERAS[0], frames, 1, has_vehicle=True)
    line = [sys.executable, "-m", "fastcdfg", "watch", str(model), str(video), "--scores"]
    core, start, times, memory = min(os.sched_getaffinity(0)), time.perf_counter(), [], []
    with subprocess.Popen(
        line, stdout=subprocess.PIPE, preexec_fn=lambda: os.sched_setaffinity(0, [core])
    ) as child:
        assert child.stdout is not None
        for message in map(json.loads, child.stdout):
            if message["type"] == "score" and (message["frame"] - 1) % (frames // 100) == 0:
                times.append((message["frame"], time.perf_counter()))
                memory.append(psutil.Process(child.pid).memory_info().rss / 1e6)
    require_agreement("the frames written and scored", abs(message["frames"] - frames), 0)
    (first, began), (last, ended) = times[0], times[-1]
    return began - start, (last - first) / (ended - began), memory


def run(scratch: Path, quick: bool) -> list[Section]:
    model = _model(scratch)
    first, rate, memory = _watch(model, 300 if quick else 6000)
    detector, [clip] = fastcdfg.Detector.load(model), find_clips(model.with_name("long.mp4"))
    stream = detector.stream()
    p50, p99 = np.quantile(
        [best_time(partial(stream.push, frame), 1)[0] for frame in clip.grey_frames()], [0.5, 0.99]
    )
    with fastcdfg.profile() as taken:
        detector.score(clip)

    def idle_stage() -> None:
        next(staged("decode", [None]))
        with stage("decode"):
            pass

    hooks = sum(row["frames"] for row in taken.summary()["stages"]) / clip.length
    overhead = hooks * min(timeit.repeat(idle_stage, number=10_000, repeat=3)) / 10_000 * rate
    row: dict[str, Any] = {"frames/s": rate, "first score, s": first, "peak MB": max(memory)}
    row |= {"p50 ms": 1000 * p50, "p99 ms": 1000 * p99, "profiling when off": f"{overhead:.2%}"}
    method = (
        "`fastcdfg watch --scores` pinned to one core, on generated H.264 at 360 × 240, decoding included. "
        "Latency is that of `stream.push`. The cost of profiling when off is an upper bound: idle hooks "
        "timed on their own."
    )
    return [Section("Watching on one core", method, [row])]


def long_run(scratch: Path, quick: bool) -> list[Section]:
    frames = 300 if quick else LONG_RUN
    memory = _watch(_model(scratch), frames)[2]
    row: dict[str, Any] = {f"MB at {share}%": memory[share] for share in (5, 25, 50, 75, 99)}
    return [Section("Memory over a long run", "The same command.", [{"frames": frames} | row])]
