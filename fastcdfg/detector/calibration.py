"""A detector's threshold at every false-alarm rate, so that a new rate needs no refit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastcdfg.errors import InputError
from fastcdfg.learn.threshold import alarm_threshold

MAX_FALSE_ALARM_RATE = 0.5
RATES = np.geomspace(1e-7, MAX_FALSE_ALARM_RATE, 68)
SATURATION_MARGIN = 1e-3  # of the range of the scores, which is well above their rounding


@dataclass(frozen=True)
class Calibration:
    rates: np.ndarray  # rising
    thresholds: np.ndarray  # at those rates

    @classmethod
    def of_scores(
        cls,
        held_out: np.ndarray,
        independent: float,
        rate: float,
        floor: Callable[[float, float], float],
        saturated: float,
    ) -> Self:
        """From held-out normal scores, worth this many `independent` ones. It is exact at `rate`.

        `floor` bounds the threshold from below, given a rate and that count. Where scores level off at
        `saturated`, no threshold is extrapolated up to that, as no frame could then raise an alarm.
        """
        rates, ordered = np.union1d(RATES, [rate]), np.sort(held_out)
        thresholds = np.array(
            [max(alarm_threshold(ordered, each, independent), floor(each, independent)) for each in rates]
        )
        if np.isfinite(saturated):
            cap = saturated - SATURATION_MARGIN * abs(saturated - np.median(ordered))
            thresholds = np.minimum(thresholds, [max(cap, alarm_threshold(ordered, each)) for each in rates])
        return cls(rates, np.maximum.accumulate(thresholds[::-1])[::-1])

    @property
    def usual_score(self) -> float:
        """The median normal score, or the nearest to it that is known."""
        return float(self.thresholds[-1])

    def threshold(self, rate: float) -> float:
        if len(self.rates) == 1 and rate != self.rates[0]:
            raise InputError(
                f"this version 1 model knows only its false-alarm rate of {self.rates[0]:g}; "
                "fit it again to use another"
            )
        return float(np.interp(np.log(rate), np.log(self.rates), self.thresholds))
