"""Which events the operator's marks silence."""

from collections.abc import Sequence

import numpy as np

from fastcdfg.live.site.alarm import Alarm
from fastcdfg.live.site.recurrence import DAY_SECONDS
from fastcdfg.live.site.store import StoredEvent
from fastcdfg.live.site.traces import resembles, same_place

MAX_EXCESS_RATIO = 1.5
"""A dismissal covers scores that pass the threshold by up to this many times what its own peak did.

A marginal false alarm then silences only marginal ones, and a strong nuisance may vary from day to day.
"""
TIME_OF_DAY_SECONDS = 3600.0
"""An event with no box, such as tampering, is silenced only this close to its own time of day."""


class Dismissals:
    """One camera's marked events, the latest mark first. The first that an observation resembles decides."""

    def __init__(self, marked: Sequence[StoredEvent] = ()) -> None:
        self.has_open_event = any(event.ended is None for event in marked)
        """Whether a marked event is still under way, so that its trace will grow."""
        self._by_family: dict[str, list[StoredEvent]] = {}
        for event in marked:
            self._by_family.setdefault(event.family, []).append(event)

    def are_near(self, family: str, observations: np.ndarray, time: float) -> bool:
        """Whether every observation is in a dismissed event's place, and so should be checked again."""
        traces = [event.trace for event in self._in_force(family, time) if event.mark == "false"]
        return bool(traces) and bool(same_place(observations, np.concatenate(traces)).any(axis=1).all())

    def silence(self, family: str, observations: np.ndarray, time: float, alarm: Alarm | None) -> np.ndarray:
        """For each observation, whether it is dismissed. With an `alarm`, they are those of its boxes."""
        silenced, undecided = np.zeros(len(observations), bool), np.ones(len(observations), bool)
        for event in self._in_force(family, time):
            alike = resembles(observations, event.trace) & undecided
            if alarm and event.mark == "false":
                excess = max(event.message["peak_score"] - alarm.threshold, 0)
                alike &= np.array(alarm.scores) - alarm.threshold <= MAX_EXCESS_RATIO * excess
            silenced |= alike & (event.mark == "false")
            undecided &= ~alike
            if not undecided.any():
                break
        return silenced

    def _in_force(self, family: str, time: float) -> list[StoredEvent]:
        return [
            event
            for event in self._by_family.get(family, ())
            if event.mark == "real" or event.message["box"] or _has_time_of_day(event, time)
        ]


def _has_time_of_day(event: StoredEvent, time: float) -> bool:
    length = (event.ended or time) - event.started
    return (time - event.started + TIME_OF_DAY_SECONDS) % DAY_SECONDS <= length + 2 * TIME_OF_DAY_SECONDS
