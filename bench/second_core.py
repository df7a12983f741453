"""What a second core gains on many clips, beside the most that this machine's second core can give."""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import fastcdfg
from bench.inputs import write_video
from bench.record import Section, best_time, time_command
from fastcdfg.datasets.domains import Domain

CLIPS, FRAMES = 24, 500


def run(domain: Domain, scratch: Path, quick: bool) -> list[Section]:
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        return []
    folder, model = scratch / "second-core", scratch / "second-core.model"
    clips, frames = (2, 20) if quick else (CLIPS, FRAMES)
    many = _write_domain(domain, folder / "many", clips, frames)
    fit = "fit", many, "--out", model
    score = "score", model, many, "--out", folder / "scores.csv"
    sweep = "sweep", many, "--descriptor", "motion", "--out", folder / "sweep" / "run"

    def command(line: tuple[object, ...], on: list[int]) -> float:
        shutil.rmtree(folder / "sweep", ignore_errors=True)
        with _pinned(on):
            return time_command(*line, cache=folder / "sweep" / "cache")

    def in_python(threads: int) -> float:
        detector = fastcdfg.Detector.load(model, threads=threads)
        return best_time(partial(fastcdfg.score_clips, detector, many), 1)[0]

    times = {str(line[0]): (command(line, cores[:1]), command(line, cores)) for line in (fit, score, sweep)}
    times["score_clips, from Python"] = in_python(1), in_python(2)
    with ThreadPoolExecutor(2) as pool:
        both = pool.map(lambda core: command((*score[:-1], folder / f"{core}.csv"), [core]), cores)
        times["the limit: two score commands at once, halved"] = times["score"][0], max(both) / 2
    rows: list[dict[str, Any]] = [
        {"work": name, "seconds on one core": one, "on two": two, "gain": one / two}
        for name, (one, two) in times.items()
    ]
    method = (
        f"One run, with start-up. {clips} training and {clips} test clips of {frames} frames, made of "
        f"{domain.name} as H.264. The sweep starts from an empty cache."
    )
    return [Section("A second core", method, rows)]


@contextmanager
def _pinned(cores: list[int]) -> Iterator[None]:
    """A process that this thread starts keeps to these cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def _write_domain(domain: Domain, folder: Path, clips: int, frames: int) -> Path:
    """Each clip starts at another frame of the footage, so that no two share an entry in the cache."""
    for part, originals in ("train", domain.train), ("test", domain.test):
        footage = [frame for clip in originals for frame in clip.grey_frames()]
        for index in range(clips):
            start = index * len(footage) // clips
            write_video(
                folder / part / f"{index}.mp4", (footage[start:] + footage)[:frames], (360, 240), 400_000
            )
    (folder / "labels.csv").write_text(f"clip,first,last\n0,1,{frames // 2}\n")
    return folder
