"""Track verdicts under a real tracker's faults, on a later part of the day, and on loiterers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import shapely

from bench.record import Section
from fastcdfg import NaryTreeClassifier, generate_tracks
from fastcdfg.geometry import read_zones

Row = dict[str, Any]
Fault = Callable[[pl.DataFrame, shapely.Geometry, np.random.Generator], pl.DataFrame]

TWO_MINUTES = 15.0  # median tracks; on Edinburgh, whose median track lasts eight seconds, that is two minutes
JITTER_PIXELS = 3.0  # the deviation of the added noise; a tenth of a person's height in these scenes
PLACE = pl.int_range(pl.len()).over("id")
MIDDLE = pl.len().over("id") // 2


def _percent(flags: Any) -> float:
    return round(100 * float(np.mean(np.asarray(flags))), 1)


def _median_step(rows: pl.DataFrame) -> float:
    steps = (pl.col("x").diff() ** 2 + pl.col("y").diff() ** 2).sqrt().over("id")
    return rows.select(steps.median()).item()


def _slip(samples: int, first: pl.Expr = MIDDLE) -> Fault:
    def into_the_zone(rows: pl.DataFrame, zone: shapely.Geometry, _: np.random.Generator) -> pl.DataFrame:
        slipped, target = (PLACE - first).is_between(0, samples - 1), zone.representative_point()
        return rows.with_columns(
            x=pl.when(slipped).then(target.x).otherwise("x"), y=pl.when(slipped).then(target.y).otherwise("y")
        )

    return into_the_zone


def _jitter(rows: pl.DataFrame, _: shapely.Geometry, random: np.random.Generator) -> pl.DataFrame:
    noise = random.normal(0, JITTER_PIXELS, (2, rows.height))
    return rows.with_columns(pl.col("x") + noise[0], pl.col("y") + noise[1])


def _gap(rows: pl.DataFrame, *_: Any) -> pl.DataFrame:
    return rows.filter(~(PLACE / pl.len().over("id")).is_between(0.35, 0.65))


def _new_id(rows: pl.DataFrame, *_: Any) -> pl.DataFrame:
    return rows.with_columns(id=2 * pl.col("id") + (PLACE >= MIDDLE))


def _swap(rows: pl.DataFrame, _: shapely.Geometry, random: np.random.Generator) -> pl.DataFrame:
    """Each track goes on, from its middle, as the second half of another."""
    first, second = rows.filter(PLACE < MIDDLE), rows.filter(PLACE >= MIDDLE)
    middles = second.group_by("id", maintain_order=True).agg(middle=pl.min("frame"))
    partners = middles.with_columns(
        middles[random.permutation(middles.height)].rename(lambda name: f"new_{name}")
    )
    moved = second.join(partners, on="id").with_columns(
        frame=pl.col("frame") - pl.col("middle") + pl.col("new_middle"), id="new_id"
    )
    return pl.concat([first, moved.select(rows.columns)])


FAULTS: dict[str, Fault] = {
    "none": lambda rows, *_: rows,
    "one sample slips into the zone": _slip(1),
    "three samples do": _slip(3),
    "the first sample does": _slip(1, pl.lit(0)),
    "jitter": _jitter,
    "a gap of 30% of the track": _gap,
    "a new id from the middle": _new_id,
    "ids swapped in the middle": _swap,
}


def _loiterers(rows: pl.DataFrame, random: np.random.Generator) -> pl.DataFrame:
    """Each track stops at its middle, with a tracker's jitter, and then walks on."""
    step = int(rows.select(pl.col("frame").diff().over("id").median()).item())
    duration = rows.group_by("id").agg(pl.max("frame") - pl.min("frame")).select(pl.median("frame")).item()
    count = int(TWO_MINUTES * duration / step)
    stay = rows.filter(PLACE == MIDDLE).join(
        pl.DataFrame({"wait": step * np.arange(1, count + 1)}), how="cross"
    )
    noise = random.normal(0, 0.1 * _median_step(rows), (2, stay.height))
    stay = stay.select(pl.col("frame") + pl.col("wait"), "id", pl.col("x") + noise[0], pl.col("y") + noise[1])
    return pl.concat([rows.with_columns(pl.col("frame") + (PLACE > MIDDLE) * count * step), stay])


def _safe(rows: pl.DataFrame, zone: shapely.Geometry) -> pl.DataFrame:
    """The tracks of ten samples or more whose path never touches the zone."""
    rows = rows.filter(pl.len().over("id") >= 10).sort("id", "frame", maintain_order=True)
    numbers = rows["id"].rank("dense").to_numpy() - 1
    paths = shapely.linestrings(rows.select("x", "y").to_numpy(), indices=numbers)
    return rows.filter(~shapely.intersects(paths, zone)[numbers])


def _flagged(verdicts: pl.Series) -> Row:
    return {f"{verdict} %": _percent(verdicts == verdict) for verdict in ("abnormal", "unusual")}


def _watched(tree: NaryTreeClassifier, rows: pl.DataFrame, safe: pl.DataFrame) -> pl.Series:
    """The last verdicts of the `safe` tracks, from a stream of all the `rows`."""
    stream = tree.stream()
    last = {
        each["id"]: each["verdict"]
        for each in stream.push(rows.sort("frame", maintain_order=True)) + stream.close()
    }
    return pl.Series([last[name] for name in safe["id"].unique()])


def _scene_rows(name: str, rows: pl.DataFrame, zone: shapely.Geometry, slice_frames: int) -> list[list[Row]]:
    rows = rows.select("frame", "id", pl.col("x", "y").cast(pl.Float64))
    random, start = np.random.default_rng(0), pl.min("frame").over("id")
    third = rows.select((3 * (start - start.min()) // (start.max() - start.min() + 1)).alias("third"))[
        "third"
    ]
    later: list[Row] = []
    for label, train, test in ("last third, then first", 2, 0), ("first third, then last", 0, 2):
        tree = NaryTreeClassifier(slice_frames=slice_frames).fit(rows.filter(third == train), zone)
        safe = _safe(rows.filter(third == test), zone)
        verdicts = tree.classify(safe)["verdict"]
        row = {"scene": name, "fitted and tested on": label, "safe tracks": len(verdicts)} | _flagged(
            verdicts
        )
        row["flagged by watch %"] = _percent(_watched(tree, rows.filter(third == test), safe) != "normal")
        later.insert(0, row)

    is_test = pl.col("id") % 3 == 0
    tree = NaryTreeClassifier(slice_frames=slice_frames).fit(rows.filter(~is_test), zone)
    safe = _safe(rows.filter(is_test), zone)
    faults = [
        {"scene": name, "fault": label} | _flagged(tree.classify(fault(safe, zone, random))["verdict"])
        for label, fault in FAULTS.items()
    ]
    stood = tree.classify(_loiterers(safe.filter(pl.col("id").rank("dense") <= 500), random))
    reasons = stood["reason"].fill_null("")
    loiterers = {"scene": name, "tracks": stood.height, "flagged %": _percent(stood["verdict"] != "normal")}
    return [
        later,
        faults,
        [loiterers | {"with the reason dwell %": _percent(reasons.str.starts_with("dwell"))}],
    ]


def _left_out(data: Path) -> Section:
    path = data / "objects" / "PETS09-S2L1" / "gt.txt"
    flagged = NaryTreeClassifier().fit(path).classify(path).filter(pl.col("verdict") != "normal")
    method = "PETS09-S2L1's 19 true tracks, fitted and then classified. Ids 3 and 4 cross the lawn."
    return Section(
        "Tracks: anomalies in the training set", method, flagged["id", "verdict", "reason"].to_dicts()
    )


def run(data: Path | None, quick: bool) -> list[Section]:
    if data is None or quick:
        rows, zones = generate_tracks(count=150, violators=24, velocity_noise=0.2)
        scenes = [_scene_rows("generated", rows, read_zones(zones), 20)]
    else:
        scenes = [
            _scene_rows(name, pl.read_csv(folder / "tracks.csv"), read_zones(folder / "zone.json"), length)
            for name, length in (("edinburgh", 10), ("grand-central", 100))
            for folder in [data / "tracks" / name]
        ]
    later, faults, loiterers = ([row for rows in part for row in rows] for part in zip(*scenes, strict=True))
    split = "Fitted on the ids that are not divisible by 3, and tested on the other safe tracks"
    sections = [
        Section(
            "Tracks: another part of the day",
            "Tracks are split into thirds of time by their first frames. A safe track has ten samples "
            "and never touches the zone. `watch` sees all the tracks of the test third, in frame order.",
            later,
        ),
        Section(
            "Tracks: a tracker's faults",
            f"{split}, every one of which is given the fault. Jitter is Gaussian, with a deviation of "
            f"{JITTER_PIXELS:g} pixels.",
            faults,
        ),
        Section(
            "Tracks: loitering",
            f"{split} (at most 500), each of which stands at its middle for {TWO_MINUTES:g} median tracks.",
            loiterers,
        ),
    ]
    return sections if data is None or quick else [*sections, _left_out(data)]
