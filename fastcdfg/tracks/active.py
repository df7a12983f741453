"""The tracks that are in progress in one video of a stream."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from fastcdfg.support.checks import MAX_MAGNITUDE
from fastcdfg.tracks.features import Samples, new_carry
from fastcdfg.tracks.messages import Message, StreamOutput
from fastcdfg.tracks.model import (
    VERDICTS,
    TrackModel,
    final_causes,
    new_progress,
    peak_scores,
    probability,
    unusualness,
)
from fastcdfg.tracks.thresholds import RunningThresholds
from fastcdfg_kernels.active_tracks import LATE, assign_rows
from fastcdfg_kernels.arrays import read_only
from fastcdfg_kernels.slicing import group_rows, order_of
from fastcdfg_kernels.slips import SLIP, TRACK, final_entry_frames
from fastcdfg_kernels.tree_walk import ENTRY, NEVER

NORMAL, UNUSUAL, ABNORMAL = range(3)


class ActiveTracks:
    """Call `add` and `advance_to` as the video goes on, and then `judge` for what they changed."""

    def __init__(
        self,
        model: TrackModel,
        forget_after: int,
        thresholds: RunningThresholds | None,
        path_name: Callable[[int], str],
        video: str | None,
    ) -> None:
        self._model, self._thresholds, self._path_name = model, thresholds, path_name
        self._forget_after, self._swept_at = int(min(forget_after, 2 * MAX_MAGNITUDE)), 0
        self._extra_keys = {} if video is None else {"video": video, "camera": video}
        # Each has an entry for every track in progress. `_keys` are the ids, as text if any of them is.
        self._ids, self._keys = np.empty(0, object), pl.Series(dtype=pl.Int64)
        self._tracks, self._carry, self._progress = np.empty(0, TRACK), new_carry(0), new_progress(0)
        self._open_events = np.empty(0, object)
        # Rows wait, with the number of their track and their outcome, until their slice is closed.
        self._waiting: list[tuple[np.ndarray, np.ndarray, Samples]] = []

    def __len__(self) -> int:
        return len(self._tracks)

    def advance_to(self, frame: int) -> None:
        self._tracks["has_ended"] |= frame - self._tracks["last_frame"] > self._forget_after

    def end_all(self) -> None:
        self._tracks["has_ended"] = True

    def add(self, rows: pl.DataFrame, set_aside: Counter[str]) -> None:
        model, ids, known = self._model, rows["id"], len(self)
        samples = model.slicer.samples(rows)
        both = [self._keys, ids]
        keys = pl.concat(both if ids.dtype == self._keys.dtype else [each.cast(pl.String) for each in both])
        self._tracks, first_rows, owners, outcomes, self._swept_at = assign_rows(
            self._tracks,
            keys.rank("dense").to_numpy().astype(np.int64),
            *map(read_only, samples[:3]),
            tuple(model.reach),
            model.edges,
            model.slicer.slice_frames,
            self._forget_after,
            self._swept_at,
        )
        if len(first_rows):
            self._keys = keys.gather(np.concatenate([np.arange(known), known + first_rows]))
            self._begin(ids.gather(first_rows), samples.take(first_rows))
        if late := int((owners == LATE).sum()):
            set_aside["that came after a later row of their track"] += late
        if (outcomes == SLIP).any():
            believed = np.flatnonzero(outcomes != SLIP)
            owners, outcomes, samples = owners[believed], outcomes[believed], samples.take(believed)
        self._waiting.append((owners, outcomes, samples))

    def _begin(self, ids: pl.Series, firsts: Samples) -> None:
        progress = self._model.begin(*firsts[:3])
        if self._thresholds:
            self._thresholds.apply(progress)
        self._ids = np.concatenate([self._ids, np.array(ids.to_list(), object)])
        self._carry = np.concatenate([self._carry, new_carry(len(ids))])
        self._progress = np.concatenate([self._progress, progress])
        self._open_events = np.concatenate([self._open_events, np.full(len(ids), None)])

    def _announce(self, output: StreamOutput) -> None:
        """Call new tracks normal, except those that start in a zone or may yet turn out to."""
        tracks = self._tracks
        if tracks["is_announced"].all():
            return
        first_frames, entries = (
            tracks["first_frame"],
            np.minimum(tracks["entry_frame"], tracks["held_entry_frame"]),
        )
        new = np.flatnonzero(~tracks["is_announced"] & (entries != first_frames))
        tracks["is_announced"] = tracks["held_entry_frame"] != first_frames
        at_root = np.zeros(len(new), np.int64)
        chances = self._model.tree.p_abnormal[at_root]
        for change in self._changes(NORMAL, new, first_frames[new], at_root, chances, at_root):
            output.add_normal(change)

    def judge(self, output: StreamOutput) -> None:
        """Advance the tracks that are due, and drop the rows and tracks that are finished with."""
        tracks, model, alive = self._tracks, self._model, ~self._tracks["has_ended"]
        if not alive.all():
            tracks["entry_frame"][~alive] = final_entry_frames(tracks)[~alive]
            tracks["held_entry_frame"][~alive] = NEVER
        self._announce(output)
        # A held entry would outrank any other verdict of its frame, so its track waits.
        is_due = (tracks["is_due"] & (tracks["held_entry_frame"] == NEVER)) | ~alive
        if not len(due := np.flatnonzero(is_due)):
            return
        owners, outcomes, parts = zip(*self._waiting, strict=True)
        owners, outcomes, samples = np.concatenate(owners), np.concatenate(outcomes), Samples.join(parts)
        rows = np.flatnonzero(is_due[owners])
        places, starts = group_rows(read_only(is_due.cumsum()[owners[rows]]), 1, len(due))
        rows, before, carry = rows[order_of(places)], self._progress[due], self._carry[due]
        after = before.copy()
        after["entry_frame"] = tracks["entry_frame"][due]
        slices = model.slicer.cut(starts, samples.take(rows), outcomes[rows], carry, ~alive[due])
        model.explain(model.advance(slices, after), after)
        self._progress[due], self._carry[due], tracks["is_due"][due] = after, carry, False
        self._start_events(due, before, after, output)

        is_unjudged = tracks["is_due"][owners] | (samples.frames >= tracks["slice_start"][owners])
        is_open = np.flatnonzero(alive[owners] & is_unjudged)
        self._waiting = [((alive.cumsum() - 1)[owners[is_open]], outcomes[is_open], samples.take(is_open))]
        if not alive.all():
            self._finish(np.flatnonzero(~alive), output)
            self._ids, self._keys, self._tracks = self._ids[alive], self._keys.filter(alive), tracks[alive]
            self._carry, self._progress = self._carry[alive], self._progress[alive]
            self._open_events = self._open_events[alive]

    def _start_events(
        self, due: np.ndarray, before: np.ndarray, after: np.ndarray, output: StreamOutput
    ) -> None:
        for grade, name in (UNUSUAL, "unusual"), (ABNORMAL, "alarm"):
            reached = (before[f"{name}_frame"] == NEVER) & (after[f"{name}_frame"] != NEVER)
            if not reached.any():
                continue
            frames, nodes, odds, causes = (
                after[f"{name}_{part}"][reached] for part in ("frame", "node", "log_odds", "cause")
            )
            changes = self._changes(grade, due[reached], frames, nodes, chances := probability(odds), causes)
            scores = chances if grade == ABNORMAL else unusualness(after[reached])
            for track, change, score, cause in zip(
                due[reached], changes, scores.tolist(), causes, strict=True
            ):
                if self._open_events[track]:
                    output.end_event(self._open_events[track], change["frame"])
                self._open_events[track] = output.start_event(change, score, self._model.reasons[cause])

    def _finish(self, ended: np.ndarray, output: StreamOutput) -> None:
        progress, last_frames = self._progress[ended], self._tracks["frame"][ended]
        for place in np.flatnonzero(self._open_events[ended].astype(bool)):
            event, final = self._open_events[ended[place]], progress[place : place + 1]
            if event.kind == "unusual_track":
                reason = self._model.reasons[final_causes(final)[0]]
                event = replace(event, peak_score=float(unusualness(final)[0]), reason=reason)
            output.end_event(event, int(last_frames[place]))
        self._note_scores(ended)

    def note_idle(self, frames: int) -> None:
        """Let the thresholds learn from tracks that are idle for so long, even if they are remembered."""
        last_frames = self._tracks["last_frame"]
        if len(self):
            self._note_scores(np.flatnonzero(last_frames < last_frames.max() - frames))

    def _note_scores(self, chosen: np.ndarray) -> None:
        tracks = self._tracks[chosen]
        is_safe = (tracks["entry_frame"] == NEVER) & (tracks["frame"] > tracks["first_frame"])
        is_new = is_safe & ~tracks["is_noted"]
        self._tracks["is_noted"][chosen] = True
        if self._thresholds and is_new.any():
            self._thresholds.note(peak_scores(self._progress[chosen[is_new]]), tracks["frame"][is_new])

    def _changes(
        self,
        grade: int,
        tracks: np.ndarray,
        frames: np.ndarray,
        nodes: np.ndarray,
        chances: np.ndarray,
        causes: np.ndarray,
    ) -> list[Message]:
        tree = self._model.tree
        columns = (
            self._ids[tracks],
            frames,
            chances,
            causes == ENTRY,
            nodes,
            tree.tracks[nodes],
            tree.abnormal[nodes],
        )
        return [
            {
                "id": name,
                "frame": frame,
                "verdict": VERDICTS[grade],
                "p_abnormal": chance,
                "in_zone": in_zone,
                "path": self._path_name(node),
                "path_tracks": count,
                "path_abnormal": abnormal,
                **self._extra_keys,
            }
            for name, frame, chance, in_zone, node, count, abnormal in zip(
                *(column.tolist() for column in columns), strict=True
            )
        ]
