"""A simulated day on 8 cameras, with outages and kills. Run as a module, it is the site that gets killed."""

import json
import random
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from bench.loopback import Broker, Receiver, find_program, running, until
from bench.record import Section, require_agreement
from bench.site_simulation import ScheduledCamera
from fastcdfg.datasets.synthetic import CAMERAS, FPS, scene_frames
from fastcdfg.live.site.config import read_config
from fastcdfg.live.site.replay import write_h264
from fastcdfg.live.site.supervisor import Site
from fastcdfg.support.files import write_text

PERIOD_SECONDS, BURST_FRAMES, QUIET_VIDEOS = 1200, 70, 6
LEARNING_PERIODS, QUIET_PERIODS = 5, 8  # A kill costs a period, so learning may end late.
VEHICLE_SHARE, OUTAGE_SHARE = 0.3, 0.05
KEEP_GB = 0.04


def _plan(camera: int, periods: int) -> list[str | None]:
    """The video of each period, or None for an outage."""
    chance, plan = random.Random(camera), list[str | None]()
    for period in range(periods):
        draw = chance.random() if period > QUIET_PERIODS else 1
        name = "vehicle" if draw < VEHICLE_SHARE else period % QUIET_VIDEOS
        plan.append(None if draw < OUTAGE_SHARE else f"{CAMERAS[camera % 3].name}-{name}.mp4")
    return plan


def _progress(folder: Path, camera: int) -> int:
    """The number of periods that a camera has begun."""
    with suppress(FileNotFoundError):
        return int((folder / f"progress{camera}").read_text())
    return 0


def _run_site(folder: Path) -> None:
    tables = json.loads((folder / "site.json").read_text())
    periods, origin = tables.pop("periods"), tables.pop("origin")
    numbers = iter(range(len(tables["cameras"])))

    def schedule(camera: int) -> Iterator[tuple[float, Path | None]]:
        """A live camera does not repeat what was missed, so a restart goes on with the next period."""
        # The simulated day began at a fixed time, since a real clock also runs on through a restart.
        offset = origin - site.cameras[camera].file_origin
        for period, name in list(enumerate(_plan(camera, periods)))[_progress(folder, camera) :]:
            write_text(folder / f"progress{camera}", str(period + 1))
            yield offset + period * PERIOD_SECONDS, None if name is None else folder / name

    def open_source(source: str, **options: Any) -> ScheduledCamera:
        return ScheduledCamera(schedule(next(numbers)), source, **options)

    site = Site(read_config(tables), [], open_source=open_source)
    site.run()


def _write_videos(folder: Path, cameras: int) -> None:
    for scene in CAMERAS[:cameras]:
        for seed in range(QUIET_VIDEOS):
            write_h264(folder / f"{scene.name}-{seed}.mp4", scene_frames(scene, BURST_FRAMES, seed=seed), FPS)
        write_h264(
            folder / f"{scene.name}-vehicle.mp4", scene_frames(scene, BURST_FRAMES, range(20, 40)), FPS
        )


def run(scratch: Path, quick: bool) -> list[Section]:
    folder, cameras, periods = scratch / "soak", 1 if quick else 8, 14 if quick else 84
    kills = [9] if quick else [3, 9, 14, 19]
    _write_videos(folder, cameras)
    camera = {"stream": str(folder / "plaza-0.mp4"), "learn_minutes": LEARNING_PERIODS * 6.5 / 60}
    memory: dict[int, float] = {}
    with ExitStack() as stack:
        receiver = stack.enter_context(Receiver())
        broker = stack.enter_context(closing(Broker(folder))) if find_program("mosquitto") else None
        tables = {
            "data": str(folder / "data"),
            "keep_gb": KEEP_GB,
            "cameras": {f"camera{number}": camera for number in range(cameras)},
            "webhooks": [{"url": receiver.url}],
            "periods": periods,
            "origin": time.time(),
        } | ({"mqtt": {"url": broker.url}} if broker else {})
        write_text(folder / "site.json", json.dumps(tables))

        def reach(period: int) -> None:
            def has_reached() -> bool:
                assert not site.poll(), "the site failed"
                now = sum(_progress(folder, number) for number in range(cameras)) // cameras
                with suppress(psutil.NoSuchProcess):
                    memory.setdefault(now, psutil.Process(site.pid).memory_info().rss / 1e6)
                return now >= period

            until(has_reached, 1800)

        def set_receivers(*, are_up: bool) -> None:
            receiver.answer = lambda _: 200 if are_up else 503
            if broker:
                (broker.start if are_up else broker.stop)()

        line, root = [sys.executable, "-m", __name__, folder], Path(__file__).parents[1]
        for period in kills:
            with running(*line, cwd=root) as site:
                if period == kills[-1]:
                    set_receivers(are_up=False)
                reach(period)
        with running(*line, cwd=root) as site:
            reach(kills[-1] + 2)
            set_receivers(are_up=True)
            if not quick:
                reach(periods // 2)
                set_receivers(are_up=False)
                reach(periods // 2 + 9)
                set_receivers(are_up=True)
            reach(periods)
            require_agreement("the exit status and 0", abs(site.wait()), 0)
        if broker:
            until(lambda: sum(message["type"] == "summary" for message in broker.messages) >= cameras)

    with closing(sqlite3.connect(folder / "data/events.sqlite")) as database:
        stored = [event_id for (event_id,) in database.execute("SELECT id FROM events")]
    wanted = {(event_id, kind) for event_id in stored for kind in ("event_start", "event_end")}
    plans = [name for number in range(cameras) for name in _plan(number, periods)]
    outages = {each["id"] for each in receiver.messages if each["type"] == "outage_start"}
    refitted = {each["camera"] for each in receiver.messages if each["type"] == "refitted"}
    require_agreement("the cameras and those refitted", 0 if quick else cameras - len(refitted), 0)
    row: dict[str, Any] = {"outages": len(outages), "kills": len(kills), "cameras refitted": len(refitted)}
    row |= {"vehicles": sum("vehicle" in (name or "") for name in plans)}
    row["stored events"] = len(stored)
    for name, sink in {"webhook": receiver, "MQTT": broker}.items():
        got = [(each["id"], each["type"]) for each in sink.messages] if sink else []
        row[f"lost by {name}"] = len(wanted - set(got)) if sink else None
        row[f"repeated by {name}"] = len(got) - len(set(got)) if sink else None
        require_agreement(f"the stored events and those that came by {name}", row[f"lost by {name}"] or 0, 0)
    require_agreement("the stored events and half of the vehicles", row["vehicles"] / 2 - len(stored), 0)
    footage = [path for kind in ("mp4", "jpg") for path in folder.glob(f"data/**/*.{kind}")]
    row["footage MB"] = sum(path.stat().st_size for path in footage) / 1e6
    require_agreement("the footage and keep_gb", row["footage MB"], 1000 * KEEP_GB)
    periods_seen = np.array(sorted(memory))
    growth: dict[str, Any] = {
        f"MB at hour {hour}": memory[
            periods_seen[np.abs(periods_seen - hour * 3600 / PERIOD_SECONDS).argmin()]
        ]
        for hour in (8, 12, 16, 20, 24, 27)
    }
    method = (
        f"{cameras} cameras that learn by themselves, for {periods * PERIOD_SECONDS / 3600:.0f} hours. Time "
        f"and the cameras are simulated: every {PERIOD_SECONDS // 60} minutes of the site's clock hold an "
        f"outage, or {BURST_FRAMES // FPS} s of generated H.264 at 240 × 160 and {FPS} frames/s, read from a "
        "file at full speed. Decoding, fitting, SQLite, evidence, HTTP, Mosquitto and `kill -9` are real. "
        "The kills come in the first 7 hours, one during learning and one while both receivers are down. "
        f"The receivers are down again for 3 hours later on. `keep_gb` is {KEEP_GB}. An event is lost if its "
        "start or its end never arrives."
    )
    return [
        Section("A site's simulated day", method, [row]),
        Section(
            "A site's memory over that day", "Resident memory, with no restart between the hours.", [growth]
        ),
    ]


if __name__ == "__main__":
    _run_site(Path(sys.argv[1]))
