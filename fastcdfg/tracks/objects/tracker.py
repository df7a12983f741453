"""Links each frame's detections to tracks, by motion, size and colour, using past frames only."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from fastcdfg.tracks.objects.detections import FrameObjects
from fastcdfg.video.frame import Shape
from fastcdfg_kernels import linking
from fastcdfg_kernels.appearance import HISTOGRAM_SIZE, colour_histograms
from fastcdfg_kernels.kalman import OBJECT

_NO_MOVEMENT = np.eye(2, 3)


class Tracker:
    """Call `predict` and then `update` for each frame. Ids count up from `first_id`.

    If the detections are foreground, then those that go nowhere are taken for noise.
    """

    def __init__(self, first_id: int = 1, *, is_foreground: bool = False) -> None:
        self.seconds = self.elapsed = 0.0
        self._records, self._count = np.zeros(0, OBJECT), 0
        self._clutter, self._shape = np.zeros((linking.CLUTTER_CELLS, linking.CLUTTER_CELLS)), (1, 1)
        self._next_id, self._is_foreground = first_id, is_foreground

    @property
    def tracks(self) -> np.ndarray:
        """The `kalman.OBJECT` records of the tracks that have not ended."""
        return self._records[: self._count]

    def end_tracks(self) -> None:
        self._count = 0

    def predict(self, seconds: float) -> None:
        """Move every track to where it should be at this time."""
        self.elapsed, self.seconds = max(seconds - self.seconds, 0.0), float(seconds)
        self._count = linking.predict(
            self._records, self._count, self.seconds, self.elapsed, self._clutter, self._shape
        )

    def update(self, view: FrameObjects, frame_shape: Shape) -> np.ndarray:
        """Take a frame's objects, and return a row (see `linking.ROW_WIDTH`) for each track in view."""
        found, count = view.detections, self._count
        self._shape = view.image.shape[0], view.image.shape[1]
        if len(self._records) < count + len(found):
            self._records = np.concatenate([self.tracks, np.zeros(count + len(found), OBJECT)])
        histograms, costs = np.zeros((len(found), HISTOGRAM_SIZE), np.float32), np.empty((count, len(found)))
        colour_histograms(view.image, view.mask, found, histograms)
        linking.matching_costs(self._records, found, histograms, costs)
        self._count, self._next_id = linking.update(
            self._records,
            found,
            histograms,
            costs,
            linear_sum_assignment(costs),
            (self.seconds, self.elapsed),
            self._clutter,
            self._shape,
            self._is_foreground,
            self._next_id,
        )
        rows = np.empty((self._count, linking.ROW_WIDTH))
        transform = _NO_MOVEMENT if view.transform is None else view.transform
        count = linking.report(
            self._records, found, self.seconds, self._shape, self._is_foreground, transform, frame_shape, rows
        )
        return rows[:count]
