"""The first run of each kind after an install, which compiles its kernels."""

import os
from contextlib import chdir
from pathlib import Path
from typing import Any
from unittest.mock import patch

from bench.inputs import write_long_video
from bench.record import Section, time_command
from fastcdfg.datasets.synthetic import CAMERAS

LINES = "fit clip.mp4 --out m", "score m clip.mp4 --out s.csv", "tracks fit t.csv --zone z.json --out tree"


def run(scratch: Path, quick: bool) -> list[Section]:
    folder = write_long_video(scratch / "first" / "clip.mp4", CAMERAS[0], 120).parent
    rows: list[dict[str, Any]] = []
    with chdir(folder), patch.dict(os.environ, {} if quick else {"NUMBA_CACHE_DIR": str(folder / "kernels")}):
        time_command("tracks", "generate", "--out", "t.csv", "--zone-out", "z.json")
        for line in LINES[: 1 if quick else None]:
            first, second = (time_command(*line.split()) for _ in range(2))
            rows.append({"command": line, "first": first, "second": second})
    method = "Seconds, in this order, from an empty cache of kernels; 120 frames, or 180 tracks."
    return [Section("First runs", method, rows)]
