"""The distance between two domains' normal frames, and how well it predicts the better source."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from fastcdfg.evaluation.bootstrap import is_undecided
from fastcdfg.evaluation.result_rows import Row
from fastcdfg.learn.pipeline import require_same_width
from fastcdfg_kernels.arrays import Array, array_namespace, to_host
from fastcdfg_kernels.pairwise import Centred, centre_rows, mean_and_variance, mean_row, squared_distances

MAX_ROWS = 1000  # of each domain, for the MMD, whose cost grows with their square
SOURCE_RANKING_COLUMNS = {
    "distance": pl.Float64,
    **dict.fromkeys(("distance_rank", "clearly_better_than", "also_nearer_than"), pl.Int64),
}


def energy_distance(first: Array, second: Array) -> float:
    """2 E|x - y| - E|x - x'| - E|y - y'|: the MMD whose kernel needs no bandwidth. 0 for equal samples."""
    parts = [rows[:: -(-rows.shape[0] // MAX_ROWS), :] for rows in (first, second)]
    xp, centre = array_namespace(first), mean_row(parts)
    one, other = (centre_rows([rows], centre) for rows in parts)

    def mean_distance(left: Centred, right: Centred) -> float:
        return float(xp.mean(xp.sqrt(xp.abs(squared_distances(left, right)))))

    return max(0.0, 2 * mean_distance(one, other) - mean_distance(one, one) - mean_distance(other, other))


def distances(first: Array, second: Array) -> tuple[float, float]:
    """The MMD of two domains' normal rows, and the root mean square distance between their rows.

    Sources are ranked by the second. Unlike an MMD, it grows with the source's own spread, and a source
    that spreads widely draws a boundary that lets the target's anomalies in.
    """
    require_same_width(first, second)
    (one, one_variance), (other, other_variance) = (mean_and_variance([rows]) for rows in (first, second))
    shift = to_host(one).astype(float) - to_host(other)
    return energy_distance(first, second), float(np.sqrt(shift @ shift + one_variance + other_variance))


def similarity_table(
    found: Mapping[tuple[str, str, str], np.ndarray], rows: Sequence[Row], resamples: Sequence[np.ndarray]
) -> pl.DataFrame:
    """Each target's other sources by their distance, beside their mean AUC over the sweep's settings.

    `found` holds the `distances` for each descriptor, target and source, and `resamples` the bootstrap's
    AUC and EER for each of the `rows` of results.
    """
    aucs: dict[tuple[str, str, str], list[np.ndarray]] = {place: [] for place in found}
    for row, drawn in zip(rows, resamples, strict=True):
        if (
            row["transfer"] is not None
            and (place := (row["descriptor"], row["target"], row["source"])) in aucs
        ):
            aucs[place].append(np.append(np.array(row["auc"], float), drawn[0]))
    # A failed cell makes the mean NaN, as a mean of the others would flatter the source.
    rivals: dict[tuple[str, str], list[tuple[str, float, float, np.ndarray]]] = {}
    for place, (mmd, distance) in found.items():
        rivals.setdefault(place[:2], []).append((place[2], mmd, distance, np.mean(aucs[place], axis=0)))
    table = []
    for group, sources in rivals.items():
        _, _, far, means = map(np.array, zip(*sources, strict=True))
        for source, mmd, distance, mean in sources:
            is_beaten = (mean[0] > means[:, 0]) & ~is_undecided(mean[1:], means[:, 1:])
            counts = int(is_beaten.sum()), int((is_beaten & (distance < far)).sum())
            table.append((*group, source, float(mmd), float(mean[0]), float(distance), *counts))
    schema: dict[str, Any] = dict.fromkeys(("descriptor", "target", "source"), pl.String)
    schema |= dict.fromkeys(("mmd", "mean_auc", "distance"), pl.Float64)
    schema |= dict.fromkeys(("clearly_better_than", "also_nearer_than"), pl.Int64)

    def rank(values: pl.Expr) -> pl.Expr:
        return values.rank("min").over("descriptor", "target").cast(pl.Int64)

    return (
        pl.DataFrame(table, schema, orient="row")
        .with_columns(pl.col("mean_auc").fill_nan(None))
        .with_columns(
            mmd_rank=rank(pl.col("mmd")),
            labelled_rank=rank(-pl.col("mean_auc")),
            distance_rank=rank(pl.col("distance")),
        )
        .select(
            "descriptor",
            "target",
            "source",
            "mmd",
            "mean_auc",
            "mmd_rank",
            "labelled_rank",
            *SOURCE_RANKING_COLUMNS,
        )
        .sort("descriptor", "target", "distance_rank", "source")
    )


def rank_agreement(similarity: pl.DataFrame) -> tuple[int, int]:
    """How many pairs of sources the distance puts in the labels' order, of those that labels tell apart."""
    return int(similarity["also_nearer_than"].sum()), int(similarity["clearly_better_than"].sum())
