"""Every command, and the Python call behind it, on a small input and on one several times the usual size."""

import os
import shutil
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import fastcdfg
from bench.inputs import write_long_video
from bench.record import Section, best_time, time_command
from bench.small_network import write_network
from fastcdfg import Detector, NaryTreeClassifier, generate_tracks
from fastcdfg.datasets.synthetic import CAMERAS

# UCSD Ped2's test set has 2,010 frames, and Grand Central has 456,000 rows of tracks.
SMALL, LARGE = (120, 180), (8_000, 75_000)


def _tree() -> NaryTreeClassifier:
    return NaryTreeClassifier.load("tree.model")


def _fit_tree() -> None:
    NaryTreeClassifier().fit("t.csv", zones="z.json").save("tree.model")


def _watch_tracks() -> None:
    with Path("t.csv").open("rb") as rows:
        list(_tree().stream().follow(rows, "t.csv"))


def _score(**outputs: Any) -> None:
    fastcdfg.score_clips(Detector.load("m"), "plaza/test", out="s.csv", **outputs)


_SWEEP = "sweep plaza --descriptor motion --out run"
_sweep = partial(fastcdfg.sweep, "plaza", descriptor="motion", out="run")
_CLIP = "plaza/test/clip.mp4"
_SITE = f'data = "run"\n[cameras.plaza]\nstream = "{_CLIP}"\nmodel = "m"\n'

CALLS: dict[str, Callable[[], object]] = {
    "features plaza/test --descriptor motion --out f.npy": lambda: fastcdfg.features(
        "plaza/test", "motion", out="f.npy"
    ),
    "fit plaza/train --out m": lambda: Detector().fit("plaza/train").save("m"),
    "score m plaza/test --out s.csv": _score,
    "score m plaza/test --out s.csv --report r.html --video v.mp4": partial(
        _score, report="r.html", video="v.mp4"
    ),
    "evaluate s.csv plaza/labels.csv": lambda: fastcdfg.evaluate("s.csv", "plaza/labels.csv"),
    "watch m plaza/test": lambda: list(fastcdfg.watch(Detector.load("m"), "plaza/test")),
    "watch --config site.toml": lambda: fastcdfg.watch_site("site.toml", on_message=lambda _: None),
    _SWEEP: _sweep,
    f"{_SWEEP} --scorer knn --scorer gaussian --transfer coral": partial(
        _sweep, scorer=["knn", "gaussian"], transfer="coral"
    ),
    f"{_SWEEP} --scorer detector": partial(_sweep, scorer="detector"),
    "sources plaza plaza/test --descriptor motion": lambda: fastcdfg.rank_sources(
        "plaza", "plaza/test", "motion"
    ),
    f"tracks extract {_CLIP} --out found.csv": lambda: fastcdfg.extract_tracks(_CLIP, "found.csv"),
    "tracks fit t.csv --zone z.json --out tree.model": _fit_tree,
    "tracks classify tree.model t.csv --out v.csv": lambda: _tree().classify("t.csv"),
    "tracks evaluate t.csv --model tree.model": lambda: _tree().evaluate("t.csv"),
    "tracks report tree.model t.csv --out r.html": lambda: _tree().report("t.csv", "r.html"),
    "tracks review tree.model t.csv --marks marks.csv --out new.model": lambda: _tree().review(
        "t.csv", {1: "normal"}
    ),
    "tracks watch tree.model t.csv": _watch_tracks,
}


def run(scratch: Path, quick: bool) -> list[Section]:
    sizes = {"small": SMALL} if quick else {"small": SMALL, "large": LARGE}
    rows: dict[str, dict[str, Any]] = {}
    for size, (frames, tracks) in sizes.items():
        for name, (seconds, in_python) in _time_all(scratch / size, frames, tracks, warm_up=size == "small"):
            rows.setdefault(name, {"command": name}).update({size: seconds, f"{size}, in Python": in_python})
    method = (
        f"Seconds, with kernels compiled; one run. Small is {SMALL[0]} frames of 360 × 240 in each of train "
        f"and test, or {SMALL[1]} tracks; large is {LARGE[0]:,} frames in each, or {LARGE[1]:,} tracks. "
        "Commands include start-up, and Python calls leave out imports. `sweep` finds its test features "
        "cached by `features`, and later sweeps and `sources` all."
    )
    return [
        Section("Every command", method, list(rows.values())),
        _fixed_costs(scratch / "small", quick),
        _measures(quick),
    ]


def _time_all(
    folder: Path, frames: int, tracks: int, *, warm_up: bool
) -> list[tuple[str, tuple[float, float]]]:
    for seed, part in enumerate(("train", "test")):
        write_long_video(
            folder / f"plaza/{part}/clip.mp4", CAMERAS[0], frames, seed, has_vehicle=part == "test"
        )
    events = "".join(f"clip,{start + 41},{start + 60}\n" for start in range(0, frames - 60, 120))
    (folder / "plaza/labels.csv").write_text("clip,first,last\n" + events)
    (folder / "marks.csv").write_text("id,verdict\n1,normal\n")
    (folder / "site.toml").write_text(_SITE)
    with chdir(folder):
        generate = ["--out", "t.csv", "--zone-out", "z.json", "--count", tracks, "--violators", tracks // 18]
        in_python = best_time(lambda: generate_tracks(count=tracks), 1)[0]
        times = [("tracks generate", (time_command("tracks", "generate", *generate), in_python))]
        for line, call in CALLS.items():
            if warm_up:
                _in_cache(folder / "warm-up", call)
            in_python = best_time(partial(_in_cache, folder / "python", call), 1)[0]
            times.append((line, (time_command(*line.split(), cache=folder / "cache"), in_python)))
            shutil.rmtree("run", ignore_errors=True)
    return times


def _in_cache(cache: Path, call: Callable[[], object]) -> None:
    with patch.dict(os.environ, FASTCDFG_CACHE=str(cache)):
        call()
    # Or the next sweep would find its cells done.
    shutil.rmtree("run", ignore_errors=True)


def _fixed_costs(folder: Path, quick: bool) -> Section:
    with chdir(folder):
        Detector(write_network(folder / "n.onnx")).fit("plaza/train").save("network.model")
        lines = [
            "--help",
            "doctor",
            "cache list",
            "prepare",
            "export detector network.model",
            "profile m plaza/test",
            "demo",
        ]
        rows: list[dict[str, Any]] = [
            {
                "command": line,
                "seconds": min(time_command(*line.split(), cache=folder / "cache") for _ in range(repeats)),
            }
            for line, repeats in zip(lines, [1 if quick else 5] + [1] * len(lines), strict=False)
        ]
    method = "With kernels compiled. `--help` is the best of five; `export detector` has a small network."
    return Section("Commands of one size", method, rows)


def _measures(quick: bool) -> Section:
    small, large = _time_measures(2_000, 3), _time_measures(*((2_000, 3) if quick else (1_000_000, 30)))
    rows: list[dict[str, Any]] = [
        {"call": name, "small": small[name], "large": large[name]} for name in small
    ]
    method = (
        "Seconds; the best of three. Small is 2,000 values, or a table of 90 rows; large is a million "
        "values, or 9,000 rows."
    )
    return Section("The measures", method, rows)


def _time_measures(values: int, domains: int) -> dict[str, float]:
    random = np.random.default_rng(0)
    labels, scores = random.random(values) < 0.3, random.random((4, values))
    table = [
        {"source": source, "target": target, "transfer": f"method {method}", "auc": 100 * random.random()}
        for source in range(domains)
        for target in range(domains)
        for method in range(10)
    ]
    calls = {
        "auc": lambda: fastcdfg.auc(labels, scores[0]),
        "eer": lambda: fastcdfg.eer(labels, scores[0]),
        "g_comp": lambda: fastcdfg.g_comp(*scores),
        "generalization": lambda: fastcdfg.generalization(table),
        "compare_methods": lambda: fastcdfg.compare_methods(table),
    }
    return {name: best_time(call)[0] for name, call in calls.items()}
