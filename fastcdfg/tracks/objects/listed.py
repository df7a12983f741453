"""Objects from a file of detections, such as MOTChallenge's det.txt."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from fastcdfg.errors import InputError
from fastcdfg.geometry import MAX_SHARE
from fastcdfg.support.checks import MAX_MAGNITUDE
from fastcdfg.support.tables.cells import CellParser
from fastcdfg.support.tables.reading import open_table
from fastcdfg.tracks.columns import KNOWN_NAMES, detection_columns, mot_names
from fastcdfg.tracks.objects.detections import (
    HUMAN,
    PAPER_TYPES,
    VEHICLE,
    FrameObjects,
    objects_from_boxes,
    type_codes,
    type_of_class,
)
from fastcdfg.video import Frame
from fastcdfg.video.frame import Shape
from fastcdfg_kernels.linking import rank_among

RECENT_CONFIDENCES = 1000
"""A confidence is ranked among this many of the latest, since each detector has a scale of its own."""
MAX_FRAME_DETECTIONS = 2000
"""More in one frame is a detector's raw output, and matching it would take minutes."""
_BOX = ["x", "y", "width", "height"]

log = logging.getLogger("fastcdfg")


def read_detections(path: Path) -> pl.DataFrame:
    """`frame` (from 1), a centre `x, y`, `width`, `height`, `confidence` and `type`, in frame order."""
    with open_table(path, KNOWN_NAMES, "frame,left,top,width,height,confidence") as (layout, blocks):
        if not any(layout.names):
            # The columns after MOTChallenge's seventh mean nothing in a file of detections.
            names = mot_names(layout.source, len(layout.names))
            layout = replace(layout, names=names[:7] + ("",) * len(names[7:]))
        made = detection_columns(layout.source, layout.names)
        kind_of = {"frame": int, "type": str}
        kinds = {
            root: kind_of.get(name, float)
            for name, column in made.items()
            for root in column.meta.root_names()
        }
        tables = CellParser(layout, kinds, may_be_empty=kinds).parse_all(blocks)
        rows = pl.concat([table.select(**made) for table in tables])
    is_sound = pl.all_horizontal(pl.col("frame", *_BOX).abs() <= MAX_MAGNITUDE, pl.col("width", "height") > 0)
    usable = rows.filter(is_sound & (pl.col("frame") >= 0))
    if usable.is_empty():
        raise InputError(f"{path}: no detection has a frame number and a box with a size")
    if unusable := rows.height - usable.height:
        log.warning(
            "warning: %s: %d detections with a missing or impossible value are left out", path, unusable
        )
    if usable["frame"].unique_counts().to_numpy().max() > MAX_FRAME_DETECTIONS:
        raise InputError(f"{path}: more than the limit of {MAX_FRAME_DETECTIONS:,} detections in one frame")
    if counts_from_zero := usable["frame"].min() == 0:
        log.info("%s: its frames count from 0, so each is taken as the next frame of the video", path)
    by_shape = pl.when(pl.col("height") > pl.col("width")).then(pl.lit(HUMAN)).otherwise(pl.lit(VEHICLE))
    return usable.select(
        pl.col("frame") + int(counts_from_zero),
        *_BOX,
        confidence=pl.col("confidence").fill_null(strategy="min").fill_null(0)
        if "confidence" in made
        else 0.0,
        type=pl.col("type").fill_null(by_shape) if "type" in made else by_shape,
    ).sort("frame", maintain_order=True)


class ListedObjects:
    def __init__(self, path: Path) -> None:
        rows = read_detections(path)
        self._path, self._frames = path, rows["frame"].to_numpy()
        self._boxes = rows[_BOX].to_numpy(order="c", writable=True)
        self._confidences = rows["confidence"].cast(pl.Float64).to_numpy(writable=True)
        self.type_names, classes = list(PAPER_TYPES), rows["type"].unique().sort()
        codes = type_codes(map(type_of_class, classes), self.type_names)
        self._types = codes[classes.search_sorted(rows["type"]).to_numpy()]
        self._size: tuple[int, int] | None = None

    @property
    def last_frame(self) -> int:
        return int(self._frames[-1])

    def detect(self, frame: Frame, shape: Shape) -> FrameObjects:
        self._size = self._size or self._picture_size(*frame.pixels.shape)
        first, stop = self._frames.searchsorted((frame.number, frame.number + 1)).tolist()
        ranks, recent = np.empty(stop - first), self._confidences[max(stop - RECENT_CONFIDENCES, 0) : stop]
        rank_among(self._confidences[first:stop], recent, ranks)
        boxes, types = self._boxes[first:stop], self._types[first:stop]
        # Converting a whole picture to RGB is quicker than reducing it, and only the boxes are sampled.
        return objects_from_boxes(frame.pixels.rgb(), boxes, self._size, types, ranks)

    def _picture_size(self, height: int, width: int) -> tuple[int, int]:
        """Boxes are in pixels, unless they are all shares of the picture."""
        if self._boxes.max() <= MAX_SHARE:
            return 1, 1
        if (self._boxes[:, :2] > (width, height)).any(axis=1).mean() > 0.1:
            raise InputError(
                f"{self._path}: many boxes lie outside the video's {width} × {height} pixels, so they were "
                "found in another video, or at another size"
            )
        return width, height
