"""Reads the `labels` folder of Ultralytics' `save_txt`: `VIDEO_FRAME.txt` for each frame with objects.

A line is `class cx cy w h`, from 0 to 1, then the confidence if it was saved, then the id if there is one.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from fastcdfg.errors import InputError
from fastcdfg.support.tables.reading import MAX_ROW_BYTES
from fastcdfg.tracks.trackset import check_row_count

_NAME = re.compile(r"(?:(.*?)_?)(\d{1,15})")
_SCHEMA = {"video": pl.String, "frame": pl.Int64, "class": pl.Int64, "id": pl.Float64} | dict.fromkeys(
    ["cx", "cy", "w", "h"], pl.Float64
)


def is_label_row(cells: Sequence[str]) -> bool:
    """Whether a row of a file without a header is one of Ultralytics' lines."""
    try:
        box = [float(cell) for cell in cells[1:5]]
    except ValueError:
        return False
    return 5 <= len(cells) <= 7 and all(0 <= value <= 1 for value in box) and box[0] % 1 > 0


def _objects(path: Path) -> Iterator[tuple[float | None, ...]]:
    """Class, id and box. An object that is not tracked has no id."""
    if path.stat().st_size > MAX_ROW_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_ROW_BYTES:,} bytes for one frame's labels")
    for number, line in enumerate(path.read_text("utf-8-sig", errors="replace").splitlines(), 1):
        if not (cells := line.split()):
            continue
        try:
            kind, *box = map(float, cells)
            if not (4 <= len(box) <= 6 and kind % 1 == 0 and abs(kind) < 2**31):
                raise ValueError
        except ValueError:
            raise InputError(
                f"{path}, line {number}: expected Ultralytics' boxes, as class cx cy w h id; "
                "masks and poses are not read"
            ) from None
        # A sixth number that is not whole is the confidence of an object without an id.
        yield int(kind), box[-1] if len(box) > 4 and box[-1] % 1 == 0 else None, *box[:4]


def label_files(folder: Path) -> list[Path]:
    """Those in the folder, or in its `labels`, so that a run's own folder serves too."""
    folder = folder / "labels" if (folder / "labels").is_dir() else folder
    return sorted(path for path in folder.glob("[!.]*.[tT][xX][tT]") if path.stem != "classes")


def read_labels_folder(folder: Path) -> pl.DataFrame:
    """A row for each object. It has a `video` column only if the files are of several videos."""
    if not (paths := label_files(folder)):
        raise InputError(f"{folder}: no label files, such as video_1.txt, from Ultralytics' save_txt")
    rows: list[tuple] = []
    for path in paths:
        if not (name := _NAME.fullmatch(path.stem)):
            raise InputError(f"{path}: the name does not end in a frame number, as video_1.txt does")
        rows += [(name[1], int(name[2]), *found) for found in _objects(path)]
        check_row_count(str(folder), len(rows))
    table = pl.DataFrame(rows, schema=_SCHEMA, orient="row")
    return table if table["video"].n_unique() > 1 else table.drop("video")
