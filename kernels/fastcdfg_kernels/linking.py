"""The steps of a tracker's frame: prediction, the costs of matching, correction, and the rows to report.

`tracks` holds `kalman.OBJECT` records, and `detections` holds `kalman.DETECTION` records. `clutter` is a
grid over the picture, whose height and width are `shape`.
"""

import math
from typing import Any

import numpy as np

from fastcdfg_kernels.appearance import HISTOGRAM_SIZE, learn_template
from fastcdfg_kernels.compiling import kernel, subroutine
from fastcdfg_kernels.kalman import (
    NO_OWNER,
    PERSON_SIZE,
    correct_object,
    learning_rate,
    predict_object,
    start_object,
)

Array = np.ndarray
Shape = tuple[int, int]

MAX_LOST_SECONDS = 4.0
"""How long a hidden object is waited for. Two people who meet pass each other within this."""
COAST_SECONDS = 0.3
"""How long a hidden object is still reported, at its predicted place."""
CONFIRM_SECONDS = 0.1
"""A new object must be seen for this long, and twice, to get an id. Noise rarely lasts."""
CONFIRM_RANK = 0.25
"""The mean rank of confidence that confirms a track at once. A weaker one must also travel."""
STATIC_SECONDS = 2.0
"""Foreground that has never travelled is not reported after resting this long. It is a door or a light."""
MIN_INSIDE = 0.6
"""A box at the edge with less than this share of a person's is a sliver, whose centre is not the object's."""
REPEAT_SHARE = 0.4
"""A box that shares this much of its area, or the other's, with a more confident box starts no track."""
CLUTTER_CELLS, CLUTTER_SECONDS, MAX_CLUTTER = 12, 20.0, 4.0
"""Foreground that came and went on the spot is counted on a grid with this many cells a side, and fades
over this many seconds. A cell with a higher count holds water or leaves."""
CLUTTERED_CONFIRM_SECONDS = 1.0
"""In such a cell, an object must travel and outlast a ripple, which takes this long."""
GATE_NOISE = 0.15
"""In sizes: the error of a centre that matching allows for, since a box may hold only part of an object."""
SIZE_NOISE = 0.25
"""The standard deviation of the logarithm of a box's height, from one detection to the next."""
COLOUR_COST = 25.0
"""Nats for each unit of squared Hellinger distance. One person's views are about 0.03 apart."""
MAX_COST = 8.0
"""In nats. A worse match is less likely than a new object."""
TENTATIVE_COST = 2.0
"""In nats: the advantage of a confirmed track over one that may be noise."""
SAME_OVERLAP = 0.4
"""The IoU with a fresh prediction that allows a match whatever the colours, which change on entering."""
WEAK_COST = 3.0
"""In nats: the advantage of the most confident detection over the least."""
EDGE_PIXELS = 1.5
"""A box this near to the edge of the picture may be cut by it."""
TEMPLATE_SECONDS = 1.0
"""A template is averaged over about a stride, so that it holds the body and not one pose."""
ROW_WIDTH = 8
"""A reported row holds an id, a type, left, top, width, height, area and perimeter."""
_NONE_KEPT: Any = np.int64(0)  # a plain 0 would be a type of its own, and compile `_keep` again


@subroutine(error_model="numpy")
def _shared_length(centre: float, length: float, other_centre: float, other_length: float) -> float:
    return max(min((length + other_length) / 2 - abs(centre - other_centre), min(length, other_length)), 0.0)


@subroutine(error_model="numpy")
def _shared_area(one: Any, other: Any) -> float:
    across = _shared_length(one.x, one.width, other.x, other.width)
    return across * _shared_length(one.y, one.height, other.y, other.height)


@subroutine(error_model="numpy")
def _cell(x: float, y: float, shape: Shape) -> tuple[int, int]:
    last = CLUTTER_CELLS - 1.0
    row, column = CLUTTER_CELLS * y / shape[0], CLUTTER_CELLS * x / shape[1]
    return int(min(max(row, 0.0), last)), int(min(max(column, 0.0), last))


@subroutine(error_model="numpy")
def _keep(tracks: Array, index: int, kept: int, has_ended: bool, clutter: Array, shape: Shape) -> int:
    """Move a track up behind the `kept` ones, or count its end as clutter. Returns the new number kept."""
    track = tracks[index]
    if has_ended:
        clutter[_cell(track.detection.x, track.detection.y, shape)] += 0.0 if track.has_travelled else 1.0
        return kept
    if kept < index:
        tracks[kept] = track
    return kept + 1


@kernel(nogil=True, error_model="numpy")
def predict(tracks: Array, count: int, seconds: float, elapsed: float, clutter: Array, shape: Shape) -> int:
    """Move the first `count` tracks on to this time, and drop the lost ones. Returns the number left."""
    fading, kept = math.exp(-elapsed / CLUTTER_SECONDS), _NONE_KEPT
    for row in range(CLUTTER_CELLS):
        for column in range(CLUTTER_CELLS):
            clutter[row, column] *= fading
    for index in range(count):
        predict_object(tracks[index], elapsed)
        is_lost = seconds - tracks[index].seen_seconds > MAX_LOST_SECONDS
        kept = _keep(tracks, index, kept, is_lost, clutter, shape)
    return kept


@subroutine(error_model="numpy")
def _cost(track: Any, found: Any, histogram: Array) -> float:
    area, found_area, variance = (
        track.width * track.height,
        found.width * found.height,
        track.position_variance,
    )
    noise, dx, dy = GATE_NOISE**2 * max(area, found_area), found.x - track.x, found.y - track.y
    cost, shared = (dx * dx + dy * dy) / (2 * (variance + noise)), _shared_area(track, found)
    if cost > MAX_COST and not shared:
        return MAX_COST
    # Widths vary twice as much as heights, as people stride and vehicles turn.
    taller, wider = math.log(found.height / track.height), math.log(found.width / track.width) / 2
    cost += math.log1p(variance / noise) + (taller * taller + wider * wider) / (2 * SIZE_NOISE**2)
    usual, likeness = track.histogram, 0.0
    for entry in range(HISTOGRAM_SIZE):
        likeness += usual[entry] * histogram[entry]
    cost += COLOUR_COST * (1 - likeness) + WEAK_COST * (1 - found.rank)
    cost += 0.0 if track.is_confirmed else TENTATIVE_COST
    overlap = shared / (area + found_area - shared)
    most = MAX_COST - overlap if overlap > SAME_OVERLAP and variance < noise else MAX_COST
    return cost if cost < most else most


@kernel(nogil=True, error_model="numpy")
def matching_costs(tracks: Array, detections: Array, histograms: Array, costs: Array) -> None:
    """Fill `costs` `(tracks, detections)` with each pairing's negative log-likelihood, up to MAX_COST.

    A detection that has an owner costs that track so little that the two are always paired.
    """
    for column in range(len(detections)):
        found = detections[column]
        for row in range(len(costs)):
            if found.owner == NO_OWNER:
                costs[row, column] = _cost(tracks[row], found, histograms[column])
            else:
                costs[row, column] = -MAX_COST if found.owner == row else MAX_COST


@subroutine(error_model="numpy")
def _is_convincing(track: Any, clutter: float) -> bool:
    age = track.seen_seconds - track.first_seconds
    if clutter > MAX_CLUTTER:
        return track.has_travelled and age >= CLUTTERED_CONFIRM_SECONDS
    if age < CONFIRM_SECONDS - 1e-6:
        return False
    return track.rank_sum >= CONFIRM_RANK * track.hits or (track.hits > 3 and track.has_travelled)


@subroutine(error_model="numpy")
def _has_gone(track: Any, seconds: float, shape: Shape) -> bool:
    missing = seconds - track.seen_seconds
    if not track.is_confirmed:
        return missing > min(track.seen_seconds - track.first_seconds, COAST_SECONDS)
    return missing > COAST_SECONDS and not (0 <= track.x < shape[1] and 0 <= track.y < shape[0])


@subroutine(error_model="numpy")
def _is_repeat(found: Any, detections: Array) -> bool:
    """Detectors repeat an object, or a part of it, in weaker boxes."""
    for index in range(len(detections)):
        other = detections[index]
        smaller = min(found.width * found.height, other.width * other.height)
        if other.rank > found.rank and _shared_area(found, other) > REPEAT_SHARE * smaller:
            return True
    return False


@kernel(nogil=True, error_model="numpy")
def update(
    tracks: Array,
    detections: Array,
    histograms: Array,
    costs: Array,
    pairs: tuple[Array, Array],
    times: tuple[float, float],
    clutter: Array,
    shape: Shape,
    is_foreground: bool,
    next_id: int,
) -> tuple[int, int]:
    """Correct the tracks that have `pairs` with detections, and end and start others.

    `times` are the frame's time and the time since the previous frame. `tracks` must have room for a new
    track for each detection. Returns the number of tracks, and the next id.
    """
    (rows, columns), (seconds, elapsed), kept = pairs, times, _NONE_KEPT
    for pair in range(len(rows)):
        row, column = rows[pair], columns[pair]
        if costs[row, column] < MAX_COST:
            track, detections[column].owner = tracks[row], row
            correct_object(track, detections[column], histograms[column], seconds, elapsed)
            cluttered = clutter[_cell(track.x, track.y, shape)] if is_foreground else 0.0
            if not track.is_confirmed and _is_convincing(track, cluttered):
                track.id, track.is_confirmed, next_id = next_id, True, next_id + 1
    for row in range(len(costs)):
        kept = _keep(tracks, row, kept, _has_gone(tracks[row], seconds, shape), clutter, shape)
    for column in range(len(detections)):
        found = detections[column]
        if found.owner == NO_OWNER and (is_foreground or not _is_repeat(found, detections)):
            start_object(tracks[kept], found, histograms[column], seconds)
            kept += 1
    return kept, next_id


@subroutine(error_model="numpy")
def _is_in_view(track: Any, detections: Array, seconds: float, shape: Shape) -> bool:
    found, missing = track.detection, seconds - track.seen_seconds
    person = PERSON_SIZE * found.person_height
    if found.is_cut and found.width * found.height < MIN_INSIDE * person * person:
        return False
    if not missing:
        return True
    across = min(track.x, shape[1] - track.x) - track.width / 2
    down = min(track.y, shape[0] - track.y) - track.height / 2
    longest = min(COAST_SECONDS, (track.seen_seconds - track.first_seconds) / 4)
    is_coasting = missing <= longest and min(across, down) >= EDGE_PIXELS
    for index in range(len(detections)):
        is_coasting &= _shared_area(track, detections[index]) <= track.width * track.height / 2
    return is_coasting


@subroutine(error_model="numpy")
def _tenths(value: float) -> float:
    return np.rint(10 * value) / 10


@kernel(nogil=True, error_model="numpy")
def report(
    tracks: Array,
    detections: Array,
    seconds: float,
    shape: Shape,
    is_foreground: bool,
    transform: Array,
    frame_shape: Shape,
    rows: Array,
) -> int:
    """Fill `rows` with the confirmed objects that are in view, and return their number.

    Centres are moved by the `(2, 3)` `transform`. Boxes are then scaled to `frame_shape`, and cut to it.
    """
    down, across, count = frame_shape[0] / shape[0], frame_shape[1] / shape[1], 0
    for index in range(len(rows)):
        track = tracks[index]
        is_static = (
            is_foreground and not track.has_travelled and seconds - track.moved_seconds > STATIC_SECONDS
        )
        if is_static or not track.is_confirmed or not _is_in_view(track, detections, seconds, shape):
            continue
        # A vehicle's outline is steady, and grows too quickly as it nears for a filter to keep up.
        found = track.detection
        x, y = (track.x, track.y) if track.is_smoothed else (found.x, found.y)
        x, y = (
            transform[0, 0] * x + transform[0, 1] * y + transform[0, 2],
            transform[1, 0] * x + transform[1, 1] * y + transform[1, 2],
        )
        left = _tenths(max((x - track.width / 2) * across, 0.0))
        top = _tenths(max((y - track.height / 2) * down, 0.0))
        width = _tenths(min((x + track.width / 2) * across, float(frame_shape[1])) - left)
        height = _tenths(min((y + track.height / 2) * down, float(frame_shape[0])) - top)
        if width > 0 and height > 0:
            row, count = rows[count], count + 1
            row[0], row[1], row[2], row[3], row[4], row[5] = track.id, track.type, left, top, width, height
            row[6], row[7] = (
                _tenths(found.area * across * down),
                _tenths(found.perimeter * (across + down) / 2),
            )
    return count


@kernel(nogil=True, error_model="numpy")
def learn_templates(tracks: Array, image: Array, mask: Array, seconds: float, elapsed: float) -> None:
    """Update the templates of the tracks that were detected in the frame at `seconds`."""
    for index in range(len(tracks)):
        track = tracks[index]
        found = track.detection
        if track.seen_seconds == seconds and not (track.has_template and found.is_occluded):
            rate = learning_rate(track, elapsed, TEMPLATE_SECONDS) if track.has_template else 1.0
            learn_template(track.template, image, mask, (found.x, found.y, track.width, track.height), rate)
            track.has_template = True


@kernel(nogil=True, error_model="numpy")
def fill_detections(boxes: Array, scales: tuple, types: Array, ranks: Array, detections: Array) -> None:
    """Fill blank `detections` from a detector's `boxes` `(n, 4)`, scaled in x and y by `scales`."""
    for index in range(len(detections)):
        found = detections[index]
        found.x, found.width = boxes[index, 0] * scales[0], boxes[index, 2] * scales[0]
        found.y, found.height = boxes[index, 1] * scales[1], boxes[index, 3] * scales[1]
        found.area, found.perimeter = found.width * found.height, 2 * (found.width + found.height)
        found.type, found.rank, found.owner = types[index], ranks[index], NO_OWNER


@kernel(nogil=True, error_model="numpy")
def rank_among(values: Array, others: Array, ranks: Array) -> None:
    """Fill `ranks` with the share of the `others` that lie below each value. Equal ones count half."""
    for index in range(len(values)):
        value, halves = values[index], 0
        for other in range(len(others)):
            halves += int(others[other] < value) + int(others[other] <= value)
        ranks[index] = halves / (2 * len(others))
