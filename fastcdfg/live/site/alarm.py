"""The regions of a frame that are over the detector's threshold."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from fastcdfg.detector.alarms import hottest_region
from fastcdfg.detector.analyzer import FrameScore
from fastcdfg.events import Box
from fastcdfg.video.frame import Shape

MAX_REGIONS = 6  # in one frame, which bounds the work in a storm


@dataclass(frozen=True)
class Alarm:
    """The detector's result for a frame that is over its threshold."""

    result: FrameScore
    threshold: float
    shape: Shape  # of the frame

    @cached_property
    def _regions(self) -> dict[Box, float]:
        """Every region that alarms, with its score, so that a dismissed one hides no other."""
        if self.result.heat is None:
            return {}
        heat, found = self.result.heat.copy(), dict[Box, float]()
        labels = cv2.connectedComponents((heat > self.threshold).astype(np.uint8))[1]
        scale = np.divide(self.shape[::-1], heat.shape[::-1])
        while len(found) < MAX_REGIONS and heat.max() > self.threshold and (cells := hottest_region(heat)):
            box = Box(*(np.reshape(cells, (2, 2)) * scale).round().astype(int).ravel().tolist())
            found[box] = float(heat.max())
            heat[labels == labels.flat[heat.argmax()]] = 0
            heat[cells[1] : cells[3], cells[0] : cells[2]] = 0
        return found

    @property
    def boxes(self) -> list[Box | None]:
        """The hottest first."""
        return [*self._regions] or [self.result.box]

    @property
    def scores(self) -> list[float]:
        """One for each of `boxes`."""
        return [*self._regions.values()] or [self.result.score]
