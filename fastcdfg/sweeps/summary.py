"""A sweep's cells arranged by method, source and target, with the means that the report quotes."""

from collections.abc import Iterable
from itertools import permutations
from pathlib import PurePath
from statistics import fmean
from typing import NamedTuple

import numpy as np

from fastcdfg.evaluation.result_rows import Row
from fastcdfg.sweeps.results import NAMING_COLUMNS, SETTING_COLUMNS, SweepResults

SUFFICIENT_POINTS = 1.0  # of AUC; so near to the result with the most video, more video is not worth having


class Wording:
    """Settings that the whole sweep shares are said once, and the others in each row."""

    def __init__(self, sweep: SweepResults) -> None:
        values = {name: sweep.results[name].unique().to_list() for name in SETTING_COLUMNS}
        # In most columns an empty cell means that the setting does not apply, but in these it is a choice.
        for name in values.keys() - {"descriptor", "target_frames"}:
            values[name] = [value for value in values[name] if value is not None]
        # A network's or a folder's path is too long for a title, and its last part is usually enough.
        short = {name: PurePath(name).name for name in values["descriptor"] if name}
        self._short = short if len(set(short.values()) - {""}) == len(short) else {}
        named = "transfer" if values["transfer"] else "scorer"
        self._varied = [name for name, found in values.items() if len(found) > 1 or name == named]
        self.shared = ", ".join(
            f"{name} {found[0]}" for name, found in values.items() if name not in self._varied and any(found)
        )

    def method(self, row: Row) -> str:
        """Such as `vgg16 tca mu=0.1`."""
        given = {name: row[name] for name in self._varied if row.get(name) is not None}
        if given.get("transfer") == "none":
            given["transfer"] = "no transfer"
        if given.get("descriptor") in self._short:
            given["descriptor"] = self._short[given["descriptor"]]
        if row.get("scorer") == "detector":
            given.pop("descriptor", None)
        names = [given.pop(name) for name in NAMING_COLUMNS if name in given]
        return ", ".join([*names, *(f"{name}={v}" for name, v in given.items() if name != "target_frames")])

    def setting(self, row: Row) -> str:
        """The method, and how many of the target's frames it had if that varies."""
        frames = row.get("target_frames") if "target_frames" in self._varied else None
        return ", ".join(filter(None, [self.method(row), f"{frames} frames" if frames else ""]))


def whole_mean(values: Iterable[float | None]) -> float | None:
    """None if any value is missing, as a mean of the cells that happened to succeed would flatter."""
    listed = list(values)
    known = [value for value in listed if value is not None]
    return fmean(known) if known and len(known) == len(listed) else None


class VideoNeeded(NamedTuple):
    """The fewest of the target's frames from which on the AUC stays near `goal`. None if it never does."""

    goal: float  # the AUC with no source and the most frames
    alone: int | None
    typical_source: int | None  # by the median AUC over the sources


class Summary:
    """`methods` are sorted by their mean AUC. Those with a failed cell have no mean, and come last."""

    def __init__(self, sweep: SweepResults) -> None:
        self.sweep, self.wording = sweep, Wording(sweep)
        self.domains: list[str] = sweep.results["source"].unique(maintain_order=True).to_list()
        self.pairs = list(permutations(self.domains, 2))
        gaps = {
            (self.wording.setting(row), row["source"], row["target"]): row
            for row in sweep.generalization.iter_rows(named=True)
        }
        self._curves: dict[tuple[str, str, str], dict[int, Row]] = {}
        for row in sweep.results.with_row_index().iter_rows(named=True):
            pair = row["source"], row["target"]
            curve = self._curves.setdefault((self.wording.method(row), *pair), {})
            curve[row["target_frames_used"] or 0] = gaps.get((self.wording.setting(row), *pair), {}) | row
        self._cells = {place: curve[max(curve)] for place, curve in self._curves.items()}
        self.methods = sorted(dict.fromkeys(method for method, _, _ in self._cells), key=self._sort_key)

    def _sort_key(self, method: str) -> tuple[int, float]:
        mean = self.mean_across(method) if self.pairs else self.mean_own(method)
        return self.failed_cells(method), -(mean or 0)

    def cell(self, method: str, source: str, target: str) -> Row:
        """The result with the most of the target's frames, with its G measures and its row's `index`."""
        return self._cells[method, source, target]

    def failed_cells(self, method: str) -> int:
        return sum(self.cell(method, a, b)["auc"] is None for a in self.domains for b in self.domains)

    def mean_across(self, method: str, measure: str = "auc") -> float | None:
        return whole_mean(self.cell(method, *pair).get(measure) for pair in self.pairs)

    def mean_own(self, method: str, measure: str = "auc") -> float | None:
        return whole_mean(self.cell(method, name, name)[measure] for name in self.domains)

    def curve(self, method: str, source: str, target: str) -> dict[int, float | None]:
        """The AUC for each number of the target's training frames, from the fewest up."""
        rows = self._curves[method, source, target]
        return {frames: rows[frames]["auc"] for frames in sorted(rows)}

    @property
    def methods_by_frames(self) -> list[str]:
        """The methods that were run on more than one amount of some target's video."""
        return [m for m in self.methods if any(len(self._curves[m, name, name]) > 1 for name in self.domains)]

    def video_needed(self, method: str, target: str) -> VideoNeeded | None:
        """None if the cell that sets the goal failed."""
        alone = self.curve(method, target, target)
        if (goal := alone[max(alone)]) is None:
            return None
        others = [self.curve(method, source, target) for source in self.domains if source != target]
        by_frames = {frames: [curve[frames] for curve in others] for frames in alone}
        typical = {
            frames: None if whole_mean(aucs) is None else float(np.median(np.array(aucs, float)))
            for frames, aucs in by_frames.items()
        }
        return VideoNeeded(goal, _sufficient(alone, goal), _sufficient(typical, goal))


def _sufficient(curve: dict[int, float | None], goal: float) -> int | None:
    fewest = None
    for frames, auc in reversed(curve.items()):
        if auc is None or auc < goal - SUFFICIENT_POINTS:
            break
        fewest = frames
    return fewest
