"""The default detector's speed, start-up and memory."""

from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

from bench.inputs import FPS, write_video
from bench.record import Section, best_time, command_megabytes, require_agreement, time_command
from fastcdfg import Detector, score_clips
from fastcdfg.datasets.domains import Domain

SMALL, FULL_HD = (360, 240), (1920, 1080)


def run(domain: Domain, detector: Detector, scratch: Path, quick: bool) -> list[Section]:
    frames = [frame for clip in domain.test for frame in clip.grey_frames()]
    return [_speed(domain, detector, frames, scratch, quick), _fitting(frames, scratch, quick)]


def _speed(
    domain: Domain, detector: Detector, frames: list[np.ndarray], scratch: Path, quick: bool
) -> Section:
    repeats, model, out = 1 if quick else 3, scratch / "speed.model", scratch / "speed.csv"
    frames = frames if quick else list(islice(cycle(frames), max(len(frames), 2000)))
    few = frames[: 8 if quick else 300]
    small = write_video(scratch / "small.mp4", frames, SMALL, 400_000)
    large = write_video(scratch / "large.mp4", few, FULL_HD, 3_200_000)
    wide = Detector().fit(np.stack([cv2.resize(frame, (640, 360)) for frame in few]), fps=FPS)
    detector.save(model)
    alone, resized = Detector.load(model, threads=1), np.stack([cv2.resize(frame, SMALL) for frame in frames])

    def push_all() -> np.ndarray:
        stream = alone.stream()
        return np.array([stream.push(frame).score for frame in resized])

    require_agreement("stream and clip", float(np.abs(push_all() - detector.score(resized).score).max()), 0)
    own = sum(clip.length for clip in domain.test)
    cases: dict[str, tuple[int, Callable[[], object]]] = {
        f"the test clips of {domain.name}": (own, partial(score_clips, detector, domain.test)),
        "360 × 240 H.264": (len(frames), partial(detector.score, small)),
        "360 × 240 H.264, one thread": (len(frames), partial(alone.score, small)),
        "1920 × 1080 H.264 at 3.2 Mbit/s": (len(few), partial(wide.score, large)),
        "360 × 240 arrays pushed to a stream": (len(frames), push_all),
    }
    timed = [(name, count, best_time(work, repeats)[0]) for name, (count, work) in cases.items()]
    shown = partial(score_clips, detector, domain.test[0], video=scratch / "v.mp4", report=scratch / "r.html")
    timed.append(("one test clip, with video and page", domain.test[0].length, best_time(shown, repeats)[0]))
    short = write_video(scratch / "short.mp4", frames[:10], SMALL, 400_000)
    for clip, count in [(short, 10)] if quick else [(short, 10), (small, len(frames))]:
        seconds = min(time_command("score", model, clip, "--out", out) for _ in range(repeats))
        timed.append(("the score command, start-up included", count, seconds))
    return Section(
        "Detector: speed",
        f"Wall-clock time with decoding, the best of {repeats}. The videos show {domain.name}, resized.",
        [
            {"input": name, "frames": count, "seconds": seconds, "frames/s": count / seconds}
            for name, count, seconds in timed
        ],
    )


def _fitting(frames: list[np.ndarray], scratch: Path, quick: bool) -> Section:
    length = 20 if quick else 3000
    clip = write_video(scratch / "long.mp4", islice(cycle(frames), length), SMALL, 400_000)
    rows: list[dict[str, str | float | int | None]] = []
    for copies in (2,) if quick else (1, 3, 15):
        line = "fit", *[clip] * copies, "--out", scratch / "long.model"
        # Sampling the memory takes time from the fit, so that is a run of its own.
        seconds, megabytes = time_command(*line), command_megabytes(*line)
        rows.append({"frames": length * copies, "seconds": seconds, "peak MB": megabytes})
    method = "The fit command on copies of one 360 × 240 H.264 clip."
    return Section("Detector: fitting", method, rows)
