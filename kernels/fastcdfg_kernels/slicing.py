"""Groups tracker rows by track, and averages each track over equal time slices."""

import numpy as np

from fastcdfg_kernels.compiling import kernel
from fastcdfg_kernels.gaussians import Array

MEAN_X, MEAN_Y, VELOCITY_X, VELOCITY_Y, LAST_X, LAST_Y, HEADING_X, HEADING_Y, TRAVELLED, ELAPSED = range(10)
MEASURES = 10
"""Rows of a slice's measures. The means of any further attributes follow them.

Velocity, distance travelled and time elapsed run from the previous slice's last sample to this slice's.
Heading is the velocity since the previous slice's mean, which stays steady while a slice is just begun.
"""

CARRY = 7
"""A track's first frame; then x, y and time of its last closed slice's last sample and of its mean."""


@kernel(nogil=True)
def group_rows(codes: Array, lowest: int, count: int) -> tuple[Array, Array]:
    """A stable sort by `count` codes from `lowest` up: each row's place, and where each code starts."""
    starts = np.zeros(count + 2, np.int64)
    for code in codes:
        starts[code - lowest + 2] += 1
    for code in range(count):
        starts[code + 2] += starts[code + 1]
    places = np.empty(len(codes), np.int32)
    for row, code in enumerate(codes):
        places[row] = starts[code - lowest + 1]
        starts[code - lowest + 1] += 1
    return places, starts[:-1]


@kernel(nogil=True)
def scatter(values: Array, places: Array, out: Array) -> None:
    """`out[places] = values`, for which NumPy would first widen and check the places."""
    for row, place in enumerate(places):
        out[np.uint32(place)] = values[row]


def order_of(places: Array) -> Array:
    """The row for each place."""
    order = np.empty(len(places), np.uint32)
    scatter(np.arange(len(places), dtype=np.uint32), places, order)
    return order


@kernel(inline="always")
def _sample(frames: Array, x: Array, y: Array, row: int, stop: int) -> tuple[float, float, int]:
    """The mean position of the rows that share this row's frame, and the row after them."""
    sum_x, sum_y, after = x[row], y[row], row + 1
    while after < stop and frames[after] == frames[row]:
        sum_x, sum_y, after = sum_x + x[after], sum_y + y[after], after + 1
    if after == row + 1:
        return sum_x, sum_y, after
    return sum_x / (after - row), sum_y / (after - row), after


@kernel(nogil=True, error_model="numpy")
def slice_tracks(
    starts: Array, frames: Array, x: Array, y: Array, extras: Array, slice_frames: int, carry: Array
) -> tuple[Array, Array, Array, Array]:
    """Measure every slice that holds a sample. Track i is rows `starts[i]:starts[i + 1]`, in frame order.

    `carry` `(tracks, CARRY)` is NaN for a new track. It is left as it stood before each track's last
    slice, which is still open: pass that slice's rows again, with those that follow, to go on.
    Returns where each track's slices start, each slice's layer, the row after it, and its measures.
    """
    room = 0
    for track in range(len(starts) - 1):
        first, stop = starts[track], starts[track + 1]
        room += min(stop - first, (frames[stop - 1] - frames[first]) // slice_frames + 2)
    slice_starts = np.zeros(len(starts), np.int64)
    layers, stops = np.empty(room, np.int64), np.empty(room, np.int64)
    measures = np.empty((MEASURES + len(extras), room))
    at = 0
    for track in range(len(starts) - 1):
        row, stop, kept = starts[track], starts[track + 1], carry[track]
        if np.isnan(kept[0]):
            first_x, first_y, _ = _sample(frames, x, y, row, stop)
            kept[0], kept[3], kept[6] = frames[row], 0, 0
            kept[1], kept[2], kept[4], kept[5] = first_x, first_y, first_x, first_y
        origin = np.int64(kept[0])
        while row < stop:
            layer = (frames[row] - origin) // slice_frames
            limit, first = origin + (layer + 1) * slice_frames, row
            last_x, last_y = kept[1], kept[2]
            sum_x = sum_y = sum_time = travelled = time = count = 0.0
            while row < stop and frames[row] < limit:
                time = float(frames[row] - origin)
                now_x, now_y, row = _sample(frames, x, y, row, stop)
                travelled += np.sqrt((now_x - last_x) ** 2 + (now_y - last_y) ** 2)
                sum_x, sum_y, sum_time, count = sum_x + now_x, sum_y + now_y, sum_time + time, count + 1
                last_x, last_y = now_x, now_y
            share, per_step, per_span = 1 / count, 1 / max(time - kept[3], 1), 1 / max(time - kept[6], 1)
            layers[at], stops[at] = layer, row
            measures[MEAN_X, at], measures[MEAN_Y, at] = sum_x * share, sum_y * share
            measures[VELOCITY_X, at] = (last_x - kept[1]) * per_step
            measures[VELOCITY_Y, at] = (last_y - kept[2]) * per_step
            measures[LAST_X, at], measures[LAST_Y, at] = last_x, last_y
            measures[HEADING_X, at] = (last_x - kept[4]) * per_span
            measures[HEADING_Y, at] = (last_y - kept[5]) * per_span
            measures[TRAVELLED, at], measures[ELAPSED, at] = travelled, time - kept[3]
            for extra in range(len(extras)):
                total = 0.0
                for each in range(first, row):
                    total += extras[extra, each]
                measures[MEASURES + extra, at] = total / (row - first)
            if row < stop:
                kept[1], kept[2], kept[3] = last_x, last_y, time
                kept[4], kept[5], kept[6] = sum_x * share, sum_y * share, sum_time * share
            at += 1
        slice_starts[track + 1] = at
    return slice_starts, layers[:at], stops[:at], measures[:, :at]
