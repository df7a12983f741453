"""The paired difference in AUC between any two methods on the same source and target."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import polars as pl

from fastcdfg.evaluation.bootstrap import interval, is_undecided
from fastcdfg.evaluation.result_rows import Row
from fastcdfg.sweeps.results import DIFFERENCE_COLUMNS, NAMING_COLUMNS, SETTING_COLUMNS

MAX_PAIRED_METHODS = 12
"""Pairs grow with the square of the methods, so past this count each is compared with the best alone."""


def differences(rows: Sequence[Row], resamples: Sequence[np.ndarray]) -> pl.DataFrame:
    """`resamples` holds the bootstrap's (AUC and EER, resamples) for each row of the results."""
    names = method_names(rows)
    groups: dict[tuple[str, str, int | None], list[int]] = {}
    for index, row in enumerate(rows):
        if row["auc"] is not None:
            groups.setdefault((row["source"], row["target"], row["target_frames"]), []).append(index)
    found = []
    for place, cells in groups.items():
        cells.sort(key=lambda index: -rows[index]["auc"])
        is_few = len(cells) <= MAX_PAIRED_METHODS
        pairs = list(combinations(cells, 2)) if is_few else [(cells[0], other) for other in cells[1:]]
        if not pairs:
            continue
        better, worse = (
            np.array([resamples[index][0] for index in side]) for side in zip(*pairs, strict=True)
        )
        verdicts = zip(*interval(better - worse).tolist(), is_undecided(better, worse).tolist(), strict=True)
        for (first, second), verdict in zip(pairs, verdicts, strict=True):
            aucs = rows[first]["auc"], rows[second]["auc"]
            found.append((*place, names[first], names[second], *aucs, aucs[0] - aucs[1], *verdict))
    return pl.DataFrame(found, schema=DIFFERENCE_COLUMNS, orient="row")


def method_names(rows: Sequence[Row]) -> list[str]:
    """Such as `vgg16 tca svm mu=0.1`: a method's parts, and whichever of its settings the sweep varies."""
    settings = [
        name for name in SETTING_COLUMNS if name not in (*NAMING_COLUMNS, "target_frames", "precision")
    ]
    varied = [name for name in settings if len({row[name] for row in rows} - {None}) > 1]
    return [
        " ".join(
            [row[name] for name in NAMING_COLUMNS if row[name] is not None]
            + [f"{name}={row[name]}" for name in varied if row[name] is not None]
        )
        for row in rows
    ]
