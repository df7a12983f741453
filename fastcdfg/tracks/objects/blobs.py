"""From a background model's labels to blobs: connected regions without noise and shadows."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from fastcdfg.tracks.objects.detections import CentredBox
from fastcdfg.tracks.objects.track import Track
from fastcdfg.video.background import BACKGROUND, FOREGROUND
from fastcdfg_kernels.blobs import AREA, COLUMNS, SOLID, measure_regions, restore_regions, trim_ground_shadows

MIN_BLOB_PIXELS = 12
"""A smaller region cannot be told from noise."""
MIN_CASTER_SHARE = 0.4
"""A shadow needs something to cast it. A region with less solid foreground than this is a grey object."""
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


def _measured(regions: np.ndarray, count: int, labels: np.ndarray) -> np.ndarray:
    table = np.zeros((count, len(COLUMNS)))
    measure_regions(regions, labels, table)
    return table


def find_blobs(labels: np.ndarray) -> tuple[np.ndarray, int, list[Blob]]:
    """A map of region numbers, a bound on those numbers, and the sizeable regions, largest first."""
    changed = cv2.medianBlur((labels != BACKGROUND).view(np.uint8), 3)
    mask = changed & (labels == FOREGROUND).view(np.uint8)
    count, regions = cv2.connectedComponents(changed)
    table = _measured(regions, count, labels)
    restore_regions(mask, regions, table, np.flatnonzero(table[:, SOLID] < MIN_CASTER_SHARE * table[:, AREA]))
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _BRIDGE)
    count, regions = cv2.connectedComponents(mask, regions)
    table = _measured(regions, count, labels)
    if trim_ground_shadows(regions, table):
        table = _measured(regions, count, labels)
    largest = np.argsort(-table[:, AREA], kind="stable")[:MAX_BLOBS]
    blobs = [
        Blob(number, CentredBox.from_corners(*corners), area, perimeter)
        for number, (*corners, area, perimeter, _) in zip(
            largest.tolist(), table[largest].tolist(), strict=True
        )
        if area >= MIN_BLOB_PIXELS
    ]
    return regions, count, blobs
