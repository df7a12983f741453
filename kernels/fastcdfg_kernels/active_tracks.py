"""Follows a stream's active tracks: which one each row belongs to, and which have ended."""

import numpy as np

from fastcdfg_kernels.compiling import kernel
from fastcdfg_kernels.gaussians import Array
from fastcdfg_kernels.slips import (
    CONFIRMING_SAMPLES,
    RESTARTS,
    SLIP,
    Reach,
    begin_path,
    check_zone,
    follow_sample,
    may_touch_zone,
)

LATE = -1


@kernel(nogil=True)
def assign_rows(
    known: Array,
    codes: Array,
    frames: Array,
    x: Array,
    y: Array,
    reach: Reach,
    edges: Array,
    slice_frames: int,
    forget_after: int,
    swept_at: int,
) -> tuple[Array, Array, Array, Array, int]:
    """Take rows in order of arrival. `codes` ranks the ids, from 1, of the `known` tracks and the rows.

    Returns the known tracks followed by the new ones; each new track's first row; each row's track, or
    LATE if its track is past its frame; each row's outcome, as `follow_sample` gives it; and the frame at
    which forgotten tracks were last looked for.
    """
    count = alive = len(known)
    tracks, living = np.empty(len(codes), known.dtype), np.arange(len(codes))
    track_of_code = np.full(len(codes) + 1, -1)
    for number in range(count):
        tracks[number], track_of_code[codes[number]] = known[number], number
    first_rows, owners = np.empty(len(frames), np.int64), np.empty(len(frames), np.int64)
    outcomes = np.empty(len(frames), np.uint8)
    for row, frame in enumerate(frames):
        code = codes[len(known) + row]
        number = track_of_code[code]
        is_new = number < 0 or tracks[number].has_ended
        if not is_new:
            track = tracks[number]
            # One very old row is merely late. Several in a row show that the frame count began again.
            track.old_rows = track.old_rows + 1 if track.last_frame - frame > forget_after else 0
            if frame - track.last_frame > forget_after or track.old_rows == CONFIRMING_SAMPLES:
                track.has_ended = is_new = True
            elif frame < track.last_frame:
                owners[row], outcomes[row] = LATE, SLIP
                continue
        # A very old row may be of a track that has ended, so alone it ends nothing and enters no zone.
        is_stale = is_new and swept_at - frame > forget_after
        if abs(frame - swept_at) > forget_after // 4 and not is_stale:
            swept_at, left = frame, 0
            for other in living[:alive]:
                if abs(frame - tracks[other].last_frame) > forget_after:
                    tracks[other].has_ended = True
                if not tracks[other].has_ended:
                    living[left], left = other, left + 1
            alive = left
        if is_new:
            number = track_of_code[code] = living[alive] = count
            first_rows[count - len(known)], count, alive = row, count + 1, alive + 1
            track = tracks[number]
            begin_path(track, frame, x[row], y[row])
            track.first_frame = track.slice_start = frame
            track.old_rows = 0
            track.is_announced = track.is_due = track.has_ended = track.is_noted = False
        track = tracks[number]
        entry_frame = track.entry_frame
        outcome = follow_sample(track, frame, x[row], y[row], reach)
        if not is_stale and may_touch_zone(track):
            check_zone(track, edges)
        if outcome == RESTARTS:
            track.slice_start, track.is_due = frame, True
        elif outcome != SLIP and frame >= track.slice_start + slice_frames:
            track.slice_start, track.is_due = frame - (frame - track.slice_start) % slice_frames, True
        if track.entry_frame != entry_frame:
            track.is_due = True
        track.last_frame, owners[row], outcomes[row] = frame, number, outcome
    return tracks[:count], first_rows[: count - len(known)], owners, outcomes, swept_at
