"""From a sweep's scores to its tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from fastcdfg.datasets.domains import Domain
from fastcdfg.evaluation.bootstrap import RESAMPLES, Bootstrap, interval, is_undecided
from fastcdfg.evaluation.cdfg import comparisons_of, generalization_of
from fastcdfg.evaluation.metrics import average_precision, macro_auc, roc
from fastcdfg.evaluation.result_rows import OUTCOME_COLUMNS, ResultTable, Row, to_frame
from fastcdfg.sweeps.differences import differences
from fastcdfg.sweeps.ledger import Ledger
from fastcdfg.sweeps.plan import Cell, Plan
from fastcdfg.sweeps.results import SETTING_COLUMNS, SweepResults
from fastcdfg.sweeps.similarity import similarity_table

CHANCE = 50.0
_SCHEMA = {"source": pl.String, "target": pl.String, **SETTING_COLUMNS, **OUTCOME_COLUMNS}


@dataclass(frozen=True)
class TestSet:
    labels: np.ndarray
    bootstrap: Bootstrap


class TestSets(dict[str, TestSet]):
    """Each domain's labels, checked against the frames that were really decoded."""

    def __init__(self, domains: Sequence[Domain]) -> None:
        self._domains = {domain.name: domain for domain in domains}

    def of(self, name: str, lengths: Sequence[int]) -> TestSet:
        domain = self._domains[name]
        if domain.name not in self:
            labels = domain.labels(lengths)
            # Domains are resampled independently, each by a seed that its place in the sweep does not change.
            self[domain.name] = TestSet(labels, Bootstrap(labels, lengths, bootstrap_seed(domain)))
        return self[domain.name]


def bootstrap_seed(domain: Domain) -> int:
    return int(domain.test[0].digest[:8], 16)


def analyse(
    cells: Sequence[Cell], plans: Sequence[Plan], ledger: Ledger, test_sets: TestSets, run: dict[str, Any]
) -> SweepResults:
    measured = {}
    for cell in cells:
        if (cell.key, cell.target) not in measured:
            measured[cell.key, cell.target] = _measure(cell, ledger, test_sets)
    rows, resamples = [], []
    for cell in cells:
        outcomes, drawn = measured[cell.key, cell.target]
        row = {"source": cell.source, "target": cell.target} | cell.columns | outcomes
        rows.append({name: row.get(name) for name in _SCHEMA})
        resamples.append(drawn)
    table, results = ResultTable(rows, resamples), pl.DataFrame(rows, schema=_SCHEMA)
    tables = {
        "results": results,
        "generalization": generalization_of(table),
        "comparisons": comparisons_of(table),
        "ranking": _ranking(rows, resamples),
        "similarity": similarity_table(_distances(plans, ledger), rows, resamples),
        "differences": differences(rows, resamples),
    }
    if run["skipped"]:  # Each table may be read on its own, so each must show that it is incomplete.
        count = pl.lit(len(run["skipped"]), pl.Int64)
        tables = {name: table.with_columns(skipped_clips=count) for name, table in tables.items()}
    scores = [ledger.records[cell.key].values if cell.key in ledger.records else None for cell in cells]
    return SweepResults(**{name: _tidy(table) for name, table in tables.items()}, run=run, scores=scores)


def _measure(cell: Cell, ledger: Ledger, test_sets: TestSets) -> tuple[Row, np.ndarray]:
    """A cell's outcomes, and its AUC and EER in each resample."""
    if (record := ledger.records.get(cell.key)) is None:
        return {"error": ledger.failures[cell.key]}, np.full((2, RESAMPLES), np.nan)
    lengths, scores = record.facts["test_lengths"], record.values
    test = test_sets.of(cell.target, lengths)
    curve, drawn = roc(test.labels, scores), test.bootstrap.resample(scores)
    row = record.facts | {
        "auc": curve.auc,
        "eer": curve.eer,
        "macro_auc": macro_auc(test.labels, scores, lengths),
        "ap": average_precision(test.labels, scores),
    }
    (row["auc_low"], row["eer_low"]), (row["auc_high"], row["eer_high"]) = interval(drawn).tolist()
    return row, drawn


def _tidy(table: pl.DataFrame) -> pl.DataFrame:
    """One type for a column even when it is empty, and percentages without their rounding noise."""
    flags = ("negative_", "worse_", "inequality_", "undecided_", "all_hold", "beats_", "tied_")
    percentages = [name for name in table.columns if {"auc", "eer", "ap"} & set(name.split("_"))]
    types: dict[str, Any] = dict.fromkeys(percentages, pl.Float64) | _SCHEMA | {"rank": pl.Int64}
    types |= {name: pl.Boolean for name in table.columns if name.startswith(flags)}
    table = table.with_columns(
        pl.col(name).cast(types.get(name, pl.String if dtype == pl.Null else dtype))
        for name, dtype in table.schema.items()
    )
    return table.with_columns(pl.col(percentages).round(10))


def _ranking(rows: Sequence[Row], resamples: Sequence[np.ndarray]) -> pl.DataFrame:
    """By AUC, for each target. A detector whose interval reaches chance gets no rank."""
    ranked = []
    for target in dict.fromkeys(row["target"] for row in rows):
        cells = [
            index for index, row in enumerate(rows) if row["target"] == target and row["auc"] is not None
        ]
        cells.sort(key=lambda index: (rows[index]["auc_low"] <= CHANCE, -rows[index]["auc"]))
        for place, index in enumerate(cells, 1):
            beats_chance = rows[index]["auc_low"] > CHANCE
            is_tied = beats_chance and bool(is_undecided(resamples[index][0], resamples[cells[0]][0]))
            verdict = {
                "rank": place if beats_chance else None,
                "beats_chance": beats_chance,
                "tied_with_best": is_tied,
            }
            ranked.append(rows[index] | verdict)
    outcome = ["auc", "auc_low", "auc_high", "eer", "beats_chance", "tied_with_best"]
    return to_frame(ranked, ["target", "rank", "source", *SETTING_COLUMNS, *outcome])


def _distances(plans: Sequence[Plan], ledger: Ledger) -> dict[tuple[str, str, str], np.ndarray]:
    return {
        (plan.name, first, second): ledger.records[job.key].values
        for plan in plans
        for job in plan.distances
        for first, second in (job.domains, job.domains[::-1])
        if job.key in ledger.records
    }
