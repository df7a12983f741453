"""One tracked object over time: a constant-velocity Kalman filter, its colours, and a vote on its type.

A box is a centre, a width and a height, in pixels. Its *size* is the side of a square of the same area.
Constants are in sizes and seconds, so that none depends on the frame rate or the resolution. A walker covers
about 1.3 sizes a second.
"""

import math
from typing import Any

import numpy as np

from fastcdfg_kernels.appearance import HISTOGRAM_SIZE, TEMPLATE_SHAPE
from fastcdfg_kernels.compiling import subroutine

POSITION_NOISE = 0.1
"""In sizes: the standard error of a detection's centre."""
OCCLUDED_NOISE = 0.12
"""In sizes: the same for a partly hidden object."""
ACCELERATION = 0.8
"""In sizes per second: how much a velocity drifts in one second. People stop or turn within two."""
FIRST_SPEED = 2.5
"""In sizes per second: the standard deviation of a new object's unknown velocity."""
HUMAN_SIZE_SECONDS = 0.4
"""A person's box is averaged over about a stride, since arms and legs swing. Other boxes are as found."""
MIN_TRAVEL = 0.7
"""In sizes. Leaves, doors and a detector's steady false alarms never go this far."""
REST_RADIUS = 0.25
"""In sizes: an object that stays this near to one place is resting."""
PERSON_SIZE = 0.63
"""In heights: the size of a person's box."""
TYPE_SECONDS = 3.0
"""Votes on a type fade over this long, since a group may part and the first views are the worst."""
CUT_VOTE = 0.01
"""The weight, in the vote on its type, of a view of an object that the edge of the picture cuts."""
CANDIDATE_TYPES = 4
"""The number of types whose votes are kept. A further type replaces the one with the fewest."""
COLOUR_SECONDS = 2.0
"""Colours are averaged over this long, which covers a turn of the body."""

HUMAN_CODE = 0
NO_OWNER = -1


def _fields(names: str, dtype: Any) -> list[tuple[str, Any]]:
    return [(name, dtype) for name in names.split()]


DETECTION = np.dtype(
    [
        *_fields("x y width height area perimeter", np.float64),
        ("type", np.int64),  # an index into the source's names of types
        ("rank", np.float64),  # of its confidence among the source's recent ones, from 0 to 1
        ("is_occluded", np.bool_),  # partly hidden, so that its colours and its size are not its own
        ("is_cut", np.bool_),  # by the edge of the picture, so that its shape says nothing of its type
        ("person_height", np.float64),  # in pixels, at this place; 0 if it is unknown
        ("owner", np.int64),  # the index of the track whose template found it, or NO_OWNER
        ("blob_width", np.float64),  # of its blob, if it has a whole one to itself; otherwise 0
    ],
    align=True,
)

OBJECT = np.dtype(
    [
        ("id", np.int64),
        *_fields("x y width height velocity_x velocity_y first_x first_y rest_x rest_y", np.float64),
        # Both axes share one covariance, as they have the same noise.
        *_fields("position_variance covariance velocity_variance", np.float64),
        *_fields("first_seconds seen_seconds moved_seconds visible_seconds", np.float64),
        ("alone_seconds", np.float64),  # for how long it has been seen whole, and apart from others
        *_fields(
            "hits clear_hits rank_sum", np.float64
        ),  # its detections, those not occluded, and their ranks
        *_fields("is_confirmed has_travelled has_template is_smoothed", np.bool_),
        ("type", np.int64),
        ("candidates", np.int64, CANDIDATE_TYPES),
        ("votes", np.float64, CANDIDATE_TYPES),
        ("detection", DETECTION),  # the latest
        ("histogram", np.float32, HISTOGRAM_SIZE),
        ("template", np.float32, TEMPLATE_SHAPE),
    ],
    align=True,
)


@subroutine(error_model="numpy")
def start_object(track: Any, found: Any, histogram: np.ndarray, seconds: float) -> None:
    track.detection, track.type = found, found.type
    track.x = track.first_x = track.rest_x = found.x
    track.y = track.first_y = track.rest_y = found.y
    track.width, track.height, area = found.width, found.height, found.width * found.height
    track.velocity_x = track.velocity_y = track.covariance = track.alone_seconds = track.clear_hits = 0.0
    track.position_variance, track.velocity_variance = POSITION_NOISE**2 * area, FIRST_SPEED**2 * area
    track.first_seconds = track.seen_seconds = track.moved_seconds = track.visible_seconds = seconds
    track.is_confirmed = track.has_travelled = track.has_template = track.is_smoothed = False
    track.hits, track.rank_sum = 1.0, found.rank
    for place in range(CANDIDATE_TYPES):
        track.candidates[place], track.votes[place] = (-1, 0.0) if place else (found.type, CUT_VOTE)
    for entry in range(HISTOGRAM_SIZE):
        track.histogram[entry] = histogram[entry]


@subroutine(error_model="numpy")
def predict_object(track: Any, elapsed: float) -> None:
    drift, track.is_smoothed = ACCELERATION**2 * track.width * track.height * elapsed, True
    track.x += track.velocity_x * elapsed
    track.y += track.velocity_y * elapsed
    track.position_variance += elapsed * (
        2 * track.covariance + elapsed * (track.velocity_variance + drift / 3)
    )
    track.covariance += elapsed * (track.velocity_variance + drift / 2)
    track.velocity_variance += drift


@subroutine(error_model="numpy")
def learning_rate(track: Any, elapsed: float, span: float) -> float:
    """The weight of one frame in an average over `span` seconds, or over the few frames so far."""
    return max(-math.expm1(-elapsed / span), 1 / max(track.clear_hits, 1.0))


@subroutine(error_model="numpy")
def _vote(track: Any, found: Any, elapsed: float) -> None:
    types, votes = track.candidates, track.votes
    fading, chosen, leader = 1.0 if found.is_cut else math.exp(-elapsed / TYPE_SECONDS), 0, 0.0
    for place in range(CANDIDATE_TYPES):
        votes[place] *= fading
        if types[place] == track.type:
            leader = votes[place]
        if types[chosen] != found.type and (types[place] == found.type or votes[place] < votes[chosen]):
            chosen = place
    if types[chosen] != found.type:
        types[chosen], votes[chosen] = found.type, 0.0
    votes[chosen] += CUT_VOTE if found.is_cut else 1.0
    if votes[chosen] > leader:
        track.type = found.type


@subroutine(error_model="numpy", fastmath=True)
def _blend_colours(usual: np.ndarray, histogram: np.ndarray, rate: float) -> None:
    total = 0.0
    for entry in range(HISTOGRAM_SIZE):
        usual[entry] += rate * (histogram[entry] - usual[entry])
        total += usual[entry] * usual[entry]
    for entry in range(HISTOGRAM_SIZE):
        usual[entry] /= math.sqrt(total) + 1e-9


@subroutine(error_model="numpy")
def correct_object(track: Any, found: Any, histogram: np.ndarray, seconds: float, elapsed: float) -> None:
    """Take in a detection of this object. `elapsed` is the time since the previous frame."""
    noise = OCCLUDED_NOISE if found.is_occluded else POSITION_NOISE
    total = track.position_variance + noise * noise * found.width * found.height
    gain, velocity_gain = track.position_variance / total, track.covariance / total
    dx, dy = found.x - track.x, found.y - track.y
    track.x, track.velocity_x = track.x + gain * dx, track.velocity_x + velocity_gain * dx
    track.y, track.velocity_y = track.y + gain * dy, track.velocity_y + velocity_gain * dy
    track.velocity_variance -= velocity_gain * track.covariance
    track.covariance *= 1 - gain
    track.position_variance *= 1 - gain

    track.hits, track.rank_sum, rate = track.hits + 1, track.rank_sum + found.rank, 1.0
    if track.type == HUMAN_CODE and (found.type == HUMAN_CODE or track.alone_seconds > HUMAN_SIZE_SECONDS):
        rate = max(-math.expm1((track.seen_seconds - seconds) / HUMAN_SIZE_SECONDS), 1 / track.hits)
    track.width += rate * (found.width - track.width)
    track.height += rate * (found.height - track.height)
    track.detection, track.seen_seconds, track.is_smoothed = found, seconds, rate < 1

    # A fragment that shifts by its own small size has not gone anywhere, so a person's size is the least.
    size = max(math.sqrt(track.width * track.height), PERSON_SIZE * found.person_height)
    if math.hypot(track.x - track.rest_x, track.y - track.rest_y) > REST_RADIUS * size:
        track.rest_x, track.rest_y, track.moved_seconds = track.x, track.y, seconds
    if math.hypot(track.x - track.first_x, track.y - track.first_y) > MIN_TRAVEL * size:
        track.has_travelled = True
    if not found.is_occluded:
        track.clear_hits, track.visible_seconds = track.clear_hits + 1, seconds
        track.alone_seconds += 0.0 if found.is_cut else elapsed
        _vote(track, found, elapsed)
        _blend_colours(track.histogram, histogram, learning_rate(track, elapsed, COLOUR_SECONDS))
