"""Reading a large track file in the forms that people save, against the libraries' own readers."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from bench.record import Section, best_time, require_agreement
from fastcdfg import generate_tracks
from fastcdfg.tracks.reading import read_tracks


def run(scratch: Path, quick: bool) -> list[Section]:
    tracks = generate_tracks(count=100 if quick else 68_000)[0].drop("alarm")
    points, path = tracks.select("frame", "id", "x", "y"), scratch / "tracks.csv"
    forms: dict[str, tuple[pl.DataFrame, dict[str, Any]]] = {
        "frame,id,x,y": (points, {}),
        "with semicolons and decimal commas": (points, {"separator": ";", "decimal_comma": True}),
        "with two sizes and a type": (tracks, {}),
    }
    rows: list[dict[str, Any]] = []
    for form, (table, dialect) in forms.items():
        table.write_csv(path, **dialect)
        readers: dict[str, Callable[[], np.ndarray]] = {
            "fastcdfg": lambda: read_tracks(path).x,
            "Polars": partial(_with_polars, path, dialect),
            "pandas": partial(_with_pandas, path, dialect),
        }
        seconds, found = zip(*map(best_time, readers.values()), strict=True)
        for theirs in found[1:]:
            require_agreement("the positions", float(np.abs(found[0] - theirs).max()), 1e-9)
        parsing = best_time(partial(pl.read_csv, path, **dialect))[0]
        rows.append(
            {"file": form, **dict(zip(readers, seconds, strict=True)), "Polars, parsing alone": parsing}
        )
    method = (
        f"Seconds from {tracks.height:,} rows of text in frame order to rows grouped by track; the best of "
        "three. The peers are told the file's form, and check nothing."
    )
    return [Section("Reading tracks", method, rows)]


def _with_polars(path: Path, dialect: dict[str, Any]) -> np.ndarray:
    return pl.read_csv(path, **dialect).sort("id", maintain_order=True)["x"].to_numpy()


def _with_pandas(path: Path, dialect: dict[str, Any]) -> np.ndarray:
    table = pd.read_csv(path, sep=dialect.get("separator", ","), decimal="," if dialect else ".")
    return table.sort_values("id", kind="stable")["x"].to_numpy()
