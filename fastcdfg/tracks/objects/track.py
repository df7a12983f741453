"""The tracker's records as Python objects, for the code that separates foreground."""

import math
from dataclasses import dataclass, fields

import numpy as np

from fastcdfg.tracks.objects.detections import PAPER_TYPES, CentredBox
from fastcdfg_kernels.kalman import OBJECT

MIN_SPEED = 0.4
"""In sizes per second: a slow stroll."""


@dataclass(slots=True, eq=False)
class Track:
    """One track as it is predicted for a frame. `kalman.OBJECT` explains the fields."""

    index: int
    record: np.void  # the tracker's own, for the fields that are seldom needed
    box: CentredBox
    type: str
    is_confirmed: bool
    has_travelled: bool
    velocity_x: float
    velocity_y: float
    position_variance: float
    first_seconds: float
    seen_seconds: float
    moved_seconds: float
    alone_seconds: float

    @property
    def is_cut(self) -> bool:
        return bool(self.record["detection"]["is_cut"])

    @property
    def age(self) -> float:
        """The seconds from its first detection to its latest."""
        return self.seen_seconds - self.first_seconds

    @property
    def is_travelling(self) -> bool:
        return self.has_travelled and math.hypot(self.velocity_x, self.velocity_y) > MIN_SPEED * self.box.size


_COPIED = OBJECT[[*CentredBox._fields, *(field.name for field in fields(Track)[3:])]]


def read_records(records: np.ndarray) -> list[Track]:
    return [
        Track(index, records[index], CentredBox._make(row[:4]), PAPER_TYPES[row[4]], *row[5:])
        for index, row in enumerate(records.view(_COPIED).tolist())
    ]
