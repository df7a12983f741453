"""What reading and scoring add to bare decoding."""

import shutil
import subprocess
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import av

from bench.inputs import write_video
from bench.record import Section, best_time, time_command
from fastcdfg import Detector
from fastcdfg.datasets.domains import Domain
from fastcdfg.support.runtime import Runtime
from fastcdfg.video import find_clips

_VIDEOS = (((640, 360), 1_000_000), ((1920, 1080), 8_000_000))  # sizes, and bits per second


def run(domain: Domain, scratch: Path, quick: bool) -> list[Section]:
    count, repeats = (12, 1) if quick else (400, 3)
    rows: list[dict[str, str | float | int | None]] = []
    for size, bit_rate in _VIDEOS[: 1 if quick else None]:
        path = _write(scratch / "decoding.mp4", domain, size, bit_rate, count)
        Detector().fit(path).save(scratch / "decoding.model")
        cases: dict[str, Callable[[], int]] = {"bare PyAV, as it opens a file": partial(_bare, path, "SLICE")}
        cases["bare PyAV, with frame threads"] = partial(_bare, path, "AUTO")
        for threads, cores in ((1, "one thread"), (None, "all cores")):
            detector = Detector.load(scratch / "decoding.model", threads=threads)
            shape = detector.model_.view.working_shape
            cases[f"timed frames and luma, {cores}"] = partial(_luma, path, shape, threads)
            cases[f"scoring, {cores}"] = partial(_score, detector, path)
        bare_seconds = None
        for name, work in cases.items():
            started = time.process_time()
            seconds, frames = best_time(work, repeats)
            assert frames == count, f"{name} gave {frames} of {count} frames"
            bare_seconds = bare_seconds or seconds
            rows.append(
                {
                    "video": "{} × {}".format(*size),
                    "work": name,
                    "frames/s": count / seconds,
                    "share of bare PyAV": f"{bare_seconds / seconds:.0%}",
                    "CPU ms a frame": 1000 * (time.process_time() - started) / (repeats * count),
                }
            )
    method = (
        f"{count} frames of {domain.name}, resized and encoded as H.264 at 1 or 8 Mbit/s. The best of "
        f"{repeats}, with opening the file."
    )
    races = [_against_dvr_scan(path, scratch / "decoding.model", count)] if shutil.which("dvr-scan") else []
    return [Section("Decoding", method, rows), *races]


def _write(path: Path, domain: Domain, size: tuple[int, int], bit_rate: int, count: int) -> Path:
    frames = islice(cycle(frame for clip in domain.train for frame in clip.frames()), count)
    return write_video(path, (frame.pixels.rgb(size[::-1]) for frame in frames), size, bit_rate, fps=25)


def _against_dvr_scan(video: Path, model: Path, count: int) -> Section:
    """DVR-Scan replaces OpenCV with another build, so it is installed apart and found on the PATH."""
    rows: list[dict[str, str | float | int | None]] = []
    for copies in 1, 5:
        long = _repeated(video, video.with_name("repeated.mp4"), copies)
        scan = partial(
            subprocess.run, ["dvr-scan", "-i", long, "-so", "-df", "5"], check=True, capture_output=True
        )
        ours = partial(time_command, "score", model, long, "--out", video.with_suffix(".csv"))
        own, peer = map(min, zip(*((ours(), best_time(scan, 1)[0]) for _ in range(3)), strict=True))
        rows.append({"frames": copies * count, "seconds": own, "DVR-Scan's": peer, "ratio": peer / own})
    method = "`fastcdfg score` and `dvr-scan -so -df 5` in turn on the larger video; the best of three."
    return Section("Against DVR-Scan", method, rows)


def _repeated(video: Path, path: Path, copies: int) -> Path:
    with av.open(path, "w") as container:
        offset, stream = 0, None
        for _ in range(copies):
            with av.open(video) as original:
                source = original.streams.video[0]
                stream = stream or container.add_stream_from_template(source)
                for packet in original.demux(source):
                    if packet.pts is not None and packet.dts is not None:
                        packet.pts, packet.dts, packet.stream = (
                            packet.pts + offset,
                            packet.dts + offset,
                            stream,
                        )
                        container.mux(packet)
                offset += source.duration or 0
    return path


def _bare(path: Path, thread_type: str) -> int:
    with av.open(path) as container:
        container.streams.video[0].cctx.thread_type = thread_type
        return sum(1 for _ in container.decode(video=0))


def _luma(path: Path, shape: tuple[int, int], threads: int | None) -> int:
    with Runtime(threads=threads).limited():
        return sum(frame.pixels.luma(shape).shape == shape for frame in find_clips(path)[0].frames())


def _score(detector: Detector, path: Path) -> int:
    return len(detector.score(path))
