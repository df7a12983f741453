"""From a background model's labels to blobs: connected regions without noise and shadows."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from fastcdfg.tracks.objects.detections import CentredBox
from fastcdfg.tracks.objects.track import Track
from fastcdfg.video.background import BACKGROUND
from fastcdfg_kernels.blobs import (
    AREA,
    COLUMNS,
    drop_shadows,
    find_runs,
    measure_regions,
    trim_ground_shadows,
)

MIN_BLOB_PIXELS = 12
"""A smaller region cannot be told from noise."""
MAX_BLOBS = 300
"""Only the largest regions are kept, which bounds the work in a frame of rain or noise."""
_BRIDGE = np.ones((5, 3), np.uint8)
"""Gaps up to this many rows and columns are closed. Bodies break at belts and collars, so it is tall."""


@dataclass(slots=True)
class Blob:
    number: int  # of its largest region
    box: CentredBox
    area: float
    perimeter: float
    tracks: list[Track] = field(default_factory=list)  # those that it seems to hold

    def absorb(self, other: "Blob") -> None:
        self.box = self.box.joined(other.box)
        self.area += other.area
        self.perimeter += other.perimeter


def find_blobs(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, int, list[Blob]]:
    """The clean mask, its runs, a bound on region numbers, and the sizeable regions, largest first."""
    mask = cv2.medianBlur((labels != BACKGROUND).view(np.uint8), 3)
    runs, count = find_runs(mask)
    drop_shadows(runs, labels, np.zeros((count, 2), np.int32), mask)
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _BRIDGE)
    runs, count = find_runs(mask)
    measure_regions(runs, mask, table := np.zeros((count, len(COLUMNS))))
    if trim_ground_shadows(runs, table, np.empty((count, 2), np.int32), mask):
        measure_regions(runs, mask, table := np.zeros_like(table))
    largest = np.argsort(-table[:, AREA], kind="stable")[:MAX_BLOBS]
    blobs = [
        Blob(number, CentredBox.from_corners(*corners), area, perimeter)
        for number, (*corners, area, perimeter) in zip(largest.tolist(), table[largest].tolist(), strict=True)
        if area >= MIN_BLOB_PIXELS
    ]
    return mask, runs, count, blobs
