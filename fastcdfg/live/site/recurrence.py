"""Which of a camera's events have happened on enough days to count as its normal life."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

import numpy as np

from fastcdfg.live.site.store import StoredEvent
from fastcdfg.live.site.traces import resembles, subsample

DAY_SECONDS = 86_400
RECURRING_DAYS = 3  # Twice may be chance.
MEMORY_DAYS = 15  # Something weekly is seen three times within this.
MIN_SHARE_ALIKE = 0.6  # of an event's observations, which are noisy one by one
_COMPARED_NEW, _COMPARED_KNOWN = 24, 5000  # observations, which keeps a comparison to a few milliseconds


def _is_like(event: StoredEvent, traces: Sequence[np.ndarray]) -> bool:
    new, known = subsample(event.trace, _COMPARED_NEW), subsample(np.concatenate(traces), _COMPARED_KNOWN)
    return bool(resembles(new, known).mean() >= MIN_SHARE_ALIKE)


class Recurrence:
    def __init__(self, recent: Sequence[StoredEvent], marked: Sequence[StoredEvent]) -> None:
        self._recent = [event for event in recent if event.mark != "real"]
        self._confirmed = [event for event in marked if event.mark == "real"]

    def is_confirmed(self, event: StoredEvent) -> bool:
        """Whether the operator marked this event real, or one like it."""
        alike = (each for each in self._confirmed if each.family == event.family)
        return event.mark == "real" or (
            event.mark is None and any(_is_like(event, [each.trace]) for each in alike)
        )

    def recurs(self, event: StoredEvent) -> bool:
        """Days are counted from the event's own time, so that one night is not two days."""
        by_day = defaultdict(list)
        for other in self._recent:
            if other.family == event.family and (day := round((other.started - event.started) / DAY_SECONDS)):
                by_day[day].append(other.trace)
        other_days = (day for day, traces in by_day.items() if _is_like(event, traces))
        return 1 + len(
            list(islice(other_days, RECURRING_DAYS - 1))
        ) == RECURRING_DAYS and not self.is_confirmed(event)
