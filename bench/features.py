"""What `motion` features gain from more threads."""

from pathlib import Path

from bench.inputs import write_long_video
from bench.record import Section, time_command
from fastcdfg.datasets.synthetic import CAMERAS
from fastcdfg.support.runtime import Runtime


def run(scratch: Path, quick: bool) -> list[Section]:
    folder, counts = scratch / "features", sorted({1, Runtime().thread_count})
    frames, clips = (10, 2) if quick else (2400, 8)
    for seed in range(clips):
        write_long_video(folder / f"clips/{seed}.mp4", CAMERAS[0], frames, seed)

    def motion_seconds(threads: int, cache: str) -> float:
        options = "--descriptor", "motion", "--threads", threads, "--out", folder / "out.npy"
        return time_command("features", folder / "clips", *options, cache=folder / cache)

    if not quick:
        motion_seconds(counts[-1], "compiling")
    seconds = [motion_seconds(threads, f"motion{threads}") for threads in counts]
    return [
        Section(
            "Motion features of several clips",
            f"`fastcdfg features` on {clips} H.264 clips of {frames:,} frames of 360 × 240, with an empty "
            "cache and start-up included; one run. A sweep computes its features in the same way.",
            [
                {"threads": n, "seconds": s, "gain": seconds[0] / s}
                for n, s in zip(counts, seconds, strict=True)
            ],
        )
    ]
