"""Follows each track sample by sample: drops a tracker's slips, and finds where the path enters a zone.

Each sample is decided when it arrives, from earlier samples alone, so a stream and a file agree.
A *lone* sample, the first of a track or the first after a long gap, has no earlier one to be checked against.
If it lies in a zone, that entry is held until the next samples confirm or contradict it.
"""

from typing import Any

import numpy as np

from fastcdfg_kernels.compiling import kernel, subroutine
from fastcdfg_kernels.gaussians import Array
from fastcdfg_kernels.tree_walk import NEVER

SLIP, CONTINUES, RESTARTS = range(3)
"""What a sample does to its track. No speed and no zone crossing is measured across a restart."""

CONFIRMING_SAMPLES = 4
"""A jump is believed once this many samples in a row agree on it. Trackers slip for one to three."""

TRACK = np.dtype(
    [
        ("frame", np.int64),  # of the latest sample that was believed
        ("x", np.float64),
        ("y", np.float64),
        ("step_x", np.float64),  # the step that led to it
        ("step_y", np.float64),
        ("step_frames", np.int64),
        ("suspect_frame", np.int64),  # of the latest sample that was not believed
        ("suspect_x", np.float64),
        ("suspect_y", np.float64),
        ("suspects", np.int64),  # how many such samples in a row agree with each other
        ("clear_x", np.float64),  # the centre of a disc that holds the latest sample and touches no zone
        ("clear_y", np.float64),
        ("clear_radius_squared", np.float64),
        ("entry_frame", np.int64),  # the first frame in or past a zone
        ("lone_frame", np.int64),  # of the latest lone sample
        ("held_entry_frame", np.int64),
        # A stream also keeps these.
        ("first_frame", np.int64),
        ("last_frame", np.int64),  # of any row, even a slip
        ("slice_start", np.int64),  # the first frame of the open slice
        ("old_rows", np.int64),  # how many of the latest rows were far older than the track
        ("is_announced", np.bool_),  # its first verdict, if that is normal, has been given
        ("is_due", np.bool_),  # something has happened that could change its verdict
        ("has_ended", np.bool_),
        ("is_noted", np.bool_),  # the running thresholds have had its scores
    ],
    align=True,
)

Reach = tuple[float, float, int]
"""The highest plausible speed in units a frame, the jitter in units, and the longest gap in frames."""


@subroutine(error_model="numpy")
def _clearance(edges: Array, from_x: float, from_y: float, x: float, y: float) -> float:
    """The squared distance from `x, y` to the zone; 0 inside it, or if the step there crosses an edge."""
    nearest, is_inside = np.inf, False
    for edge in range(len(edges)):
        ax, ay, bx, by = edges[edge, 0] - x, edges[edge, 1] - y, edges[edge, 2] - x, edges[edge, 3] - y
        along_x, along_y, back_x, back_y = bx - ax, by - ay, from_x - x, from_y - y
        side = ax * by - ay * bx
        if (ay > 0) != (by > 0) and (side > 0) == (along_y > 0):
            is_inside = not is_inside
        side_before = side + along_x * back_y - along_y * back_x
        if side * side_before < 0 and (back_x * ay - back_y * ax) * (back_x * by - back_y * bx) <= 0:
            return 0.0
        length, reached = along_x * along_x + along_y * along_y, -(ax * along_x + ay * along_y)
        # Beyond the edge's far end, the next edge of the ring gives the distance.
        if 0 < reached < length:
            nearest = min(nearest, side * side / length)
        nearest = min(nearest, ax * ax + ay * ay)
    return 0.0 if is_inside else nearest


@subroutine(forceinline=True)
def begin_path(path: Any, frame: int, x: float, y: float) -> None:
    """Make ready for a track's first sample, which `follow_sample` must then be given."""
    path.frame, path.x, path.y, path.step_x, path.step_y, path.step_frames = frame, x, y, 0.0, 0.0, 1
    path.clear_x, path.clear_y, path.clear_radius_squared = x, y, 0.0
    path.suspects, path.lone_frame, path.entry_frame, path.held_entry_frame = 0, frame, NEVER, NEVER


@subroutine(error_model="numpy")
def _examine(path: Any, frame: int, x: float, y: float, reach: Reach) -> int:
    """Decide on a sample that is out of reach, comes after a gap, or follows one that was not believed."""
    max_speed, jitter, max_gap = reach
    elapsed, moved_x, moved_y = frame - path.frame, x - path.x, y - path.y
    if elapsed > max_gap:
        path.lone_frame = frame
        return RESTARTS
    steps = elapsed / path.step_frames
    # An object that is faster than any in training is still where its own velocity leads.
    missed = min(
        moved_x**2 + moved_y**2, (moved_x - steps * path.step_x) ** 2 + (moved_y - steps * path.step_y) ** 2
    )
    if path.suspects and elapsed:
        since = frame - path.suspect_frame
        steps = elapsed / max(path.suspect_frame - path.frame, 1)
        off_x, off_y = (
            moved_x - steps * (path.suspect_x - path.x),
            moved_y - steps * (path.suspect_y - path.y),
        )
        from_suspect = (x - path.suspect_x) ** 2 + (y - path.suspect_y) ** 2
        # The suspect lies on the way here, so the object is fast and the tracker has not slipped.
        if path.suspects == 1 and 4 * (off_x**2 + off_y**2) < min(from_suspect, missed):
            return CONTINUES
        if from_suspect < min(missed, (jitter + max_speed * max(since, 1)) ** 2):
            path.suspects += since > 0
            path.suspect_frame, path.suspect_x, path.suspect_y = frame, x, y
            return RESTARTS if path.suspects == CONFIRMING_SAMPLES else SLIP
    if missed <= (jitter + max_speed * max(elapsed, 1)) ** 2:
        return CONTINUES
    path.suspects, path.suspect_frame, path.suspect_x, path.suspect_y = 1, frame, x, y
    return SLIP


@subroutine(forceinline=True)
def follow_sample(path: Any, frame: int, x: float, y: float, reach: Reach) -> int:
    """Take a track's next sample, and say what it does. Then call `check_zone` if `may_touch_zone`."""
    elapsed, moved_x, moved_y, outcome = frame - path.frame, x - path.x, y - path.y, CONTINUES
    limit = reach[1] + reach[0] * elapsed
    if moved_x * moved_x + moved_y * moved_y > limit * limit or path.suspects or elapsed > reach[2]:
        outcome = _examine(path, frame, x, y, reach)
        if outcome == RESTARTS:
            moved_x = moved_y = 0.0
            if path.suspects:
                path.held_entry_frame = NEVER
    if outcome != SLIP:
        path.step_x, path.step_y, path.step_frames = moved_x, moved_y, max(elapsed, 1)
        path.frame, path.x, path.y, path.suspects = frame, x, y, 0
    return outcome


@subroutine(forceinline=True)
def may_touch_zone(path: Any) -> bool:
    return (path.x - path.clear_x) ** 2 + (path.y - path.clear_y) ** 2 >= path.clear_radius_squared


@subroutine()
def check_zone(path: Any, edges: Array) -> None:
    """Note whether the latest step entered the zone, whose `edges` `(n, 4)` are given by their two ends."""
    clearance = _clearance(edges, path.x - path.step_x, path.y - path.step_y, path.x, path.y)
    if clearance == 0 and path.lone_frame == path.frame <= path.held_entry_frame:
        path.held_entry_frame = path.frame
    elif clearance == 0 or path.held_entry_frame != NEVER:
        path.entry_frame, path.held_entry_frame, clearance = (
            min(path.frame, path.held_entry_frame),
            NEVER,
            np.inf,
        )
    path.clear_x, path.clear_y, path.clear_radius_squared = path.x, path.y, clearance


def final_entry_frames(paths: Array) -> Array:
    """Of tracks that have ended, whose held entries are believed unless a later sample contradicted them."""
    return np.minimum(paths["entry_frame"], np.where(paths["suspects"], NEVER, paths["held_entry_frame"]))


@kernel(nogil=True)
def follow_tracks(
    starts: Array,
    frames: Array,
    x: Array,
    y: Array,
    reach: Reach,
    edges: Array,
    paths: Array,
    outcomes: Array,
) -> None:
    """Fill in the `outcomes`. Track i is rows `starts[i]:starts[i + 1]`, and fills `paths[i]`."""
    for track in range(len(paths)):
        path, first = paths[track], starts[track]
        begin_path(path, frames[first], x[first], y[first])
        for row in range(np.uint64(first), np.uint64(starts[track + 1])):
            outcomes[row] = follow_sample(path, frames[row], x[row], y[row], reach)
            if may_touch_zone(path):
                check_zone(path, edges)
