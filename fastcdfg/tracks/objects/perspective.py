"""How tall a person looks at each row of the picture, learned from people who walk alone."""

from collections import deque

import numpy as np

UPRIGHT = 1.7
"""A person's box is at least this many times as tall as it is wide, except in the widest stride."""
PERSON_FILL = 0.55
"""The share of their box that a person covers."""
SAMPLE_SECONDS = 0.125
"""The least time between sightings, on average. Closer ones say nothing new."""
MIN_SAMPLES, MAX_SAMPLES = 8, 1000
"""The number of sightings that give a first estimate, and the number of recent ones that are kept."""
MIN_UPRIGHT_SHARE = 0.3
"""Where fewer of the travelling objects are upright, those are likely to be queues of vehicles."""
MAX_SPREAD = 0.15
"""The median relative error above which the sightings are not of people on one ground plane."""
SLOPE_PRIOR = 0.3
"""In heights: sightings must spread over about this many rows before they show a slope."""
MIN_HEIGHT = 8.0
"""In pixels. The line reaches zero at the horizon, but no shorter person can be seen."""


class PersonSize:
    """On flat ground, a person's height in the picture is linear in the row of their feet."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float, float]] = deque(maxlen=MAX_SAMPLES)
        self._unfitted, self._unsampled_seconds = 0, 0.0
        self._intercept = self._slope = 0.0
        self.is_known = False
        self.aspect = 0.4  # the usual width of a person's box over its height

    def height_at(self, feet_row: float) -> float | None:
        """In pixels, or None while people's size is unknown."""
        return max(self._intercept + self._slope * feet_row, MIN_HEIGHT) if self.is_known else None

    def height_around(self, middle_row: float) -> float:
        return max((self._intercept + self._slope * middle_row) / (1 - self._slope / 2), MIN_HEIGHT)

    def area(self, height: float) -> float:
        """The pixels that a person of this height covers."""
        return PERSON_FILL * self.aspect * height**2

    def observe(self, feet_row: float, height: float, width: float, elapsed: float) -> None:
        """Take the box of anything that travels alone, in a frame that lasted `elapsed` seconds."""
        self._unsampled_seconds += elapsed
        if self._unsampled_seconds < SAMPLE_SECONDS:
            return
        self._unsampled_seconds %= SAMPLE_SECONDS
        self._samples.append((feet_row, height, width))
        self._unfitted += 1
        if self._unfitted >= len(self._samples) / 10:
            self._unfitted = 0
            self._fit()

    def _fit(self) -> None:
        """Least absolute deviations, by reweighting, so that half-hidden people and pairs count little."""
        samples = np.array(self._samples)
        rows, heights, widths = samples[samples[:, 1] > UPRIGHT * samples[:, 2]].T
        if len(rows) < max(MIN_SAMPLES, MIN_UPRIGHT_SHARE * len(samples)):
            self.is_known = False
            return
        weights, prior = np.ones(len(rows)), (SLOPE_PRIOR * np.median(heights)) ** 2
        for _ in range(6):
            weights /= weights.sum()
            row, height = weights @ rows, weights @ heights
            slope = weights @ ((rows - row) * (heights - height)) / (weights @ (rows - row) ** 2 + prior)
            # The slope is a person's height over the camera's, so it is about 1 at eye level.
            slope = min(max(slope, 0.0), 1.5)
            errors = np.abs(height + slope * (rows - row) - heights) / heights
            weights = 1 / np.maximum(errors, 0.03)
        self._intercept, self._slope = float(height - slope * row), float(slope)
        self.is_known, self.aspect = bool(np.median(errors) < MAX_SPREAD), float(np.median(widths / heights))
