"""The cross-domain generalization (CDFG) measures of dos Santos, Ribeiro and Ponti (2019).

Lower is better, but a detector at chance everywhere has a perfect G of 0: read G beside the AUC.
"""

from itertools import combinations
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from fastcdfg.errors import InputError
from fastcdfg.evaluation.bootstrap import interval, is_undecided
from fastcdfg.evaluation.result_rows import ResultTable, Row, Run, as_rows, to_frame

INEQUALITIES = (5, 6, 7)


def g_part(on_source: ArrayLike, on_target: ArrayLike) -> Any:
    """The gap between one detector's AUC or EER on its own domain and on another (the paper's equation 3).

    It takes numbers or arrays of one shape, and the result has their shape and their unit.
    """
    return np.abs(np.subtract(on_source, on_target, dtype=float))


def g_comp(a_on_a: ArrayLike, a_on_b: ArrayLike, b_on_b: ArrayLike, b_on_a: ArrayLike) -> Any:
    """The mean of `g_part` in the two directions (equation 4), in the arguments' shape and unit."""
    return (g_part(a_on_a, a_on_b) + g_part(b_on_b, b_on_a)) / 2


def generalization(results: Any) -> pl.DataFrame:
    """G_part, G_comp and negative transfer for each row of `results` whose source is not its target.

    `results` is a CSV file, a data frame or a list of mappings, with the columns source, target, and auc
    or eer. Any other column is a setting, and only rows with the same settings are paired.
    """
    return generalization_of(ResultTable(as_rows(results)))


def compare_methods(results: Any) -> pl.DataFrame:
    """For each pair of methods and of domains, which of the paper's inequalities 5, 6 and 7 hold.

    Methods are compared only where their descriptor and classifier settings are the same.
    """
    table = ResultTable(as_rows(results))
    if len(table.groups) > 1 and all(len(group) == 1 for group in table.groups):
        first, second = (group[0].context for group in table.groups[:2])
        differing = ", ".join(name for name in first if first[name] != second[name])
        raise InputError(
            f"methods can be compared only with one descriptor and classifier; these differ in {differing}"
        )
    return comparisons_of(table)


def _cell(run: Run | None, source: Any, target: Any, like: np.ndarray) -> np.ndarray:
    return run.cells[source, target] if run and (source, target) in run.cells else np.full_like(like, np.nan)


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _is_less(left: float, right: float) -> bool | None:
    """Differences that are only the rounding of a subtraction are ties."""
    return None if np.isnan(left - right) else bool(left < right - 1e-9)


def _gap_bounds(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The interval of |own - other|, folded from that of the signed gap so that it can reach 0."""
    low, high = interval((own - other)[:, 1:])
    return np.stack([np.maximum(0, np.maximum(low, -high)), np.maximum(-low, high)]) + 0.0  # never -0.0


def generalization_of(table: ResultTable) -> pl.DataFrame:
    measures = [f"{measure}_{metric}" for measure in ("g_part", "g_comp") for metric in table.metrics]
    flags = ["negative_transfer", "worse_g_part"]
    columns = ["source", "target", *table.settings, *measures, *table.metrics]
    columns += [f"source_{metric}" for metric in table.metrics] + flags
    if table.has_resamples:
        columns += [
            "negative_transfer_undecided",
            *(f"{name}_{end}" for name in measures for end in ("low", "high")),
        ]
    rows = []
    for group in table.groups:
        baseline = next((run for run in group if run.is_baseline), None)
        for run in group:
            for source, target in run.cells:
                if source != target:
                    rows.append(
                        _generalization_row(table, run, None if run is baseline else baseline, source, target)
                    )
    return to_frame(rows, columns)


def _generalization_row(table: ResultTable, run: Run, baseline: Run | None, source: Any, target: Any) -> Row:
    across, own = run.cells[source, target], run.cells[source, source]
    their_own, back = _cell(run, target, target, own), _cell(run, target, source, own)
    values = {
        "g_part_": g_part(own, across),
        "g_comp_": g_comp(own, across, their_own, back),
        "": across,
        "source_": own,
    }
    row = {"source": source, "target": target} | run.context | run.method
    for place, metric in enumerate(table.metrics):
        row |= {prefix + metric: _number(value[place, 0]) for prefix, value in values.items()}
    plain_across, plain_own = _cell(baseline, source, target, own), _cell(baseline, source, source, own)
    sign = 1 if table.metrics[0] == "auc" else -1
    row["negative_transfer"] = _is_less(sign * across[0, 0], sign * plain_across[0, 0])
    row["worse_g_part"] = _is_less(g_part(plain_own, plain_across)[0, 0], values["g_part_"][0, 0])
    if table.has_resamples:
        if row["negative_transfer"] is not None:
            row["negative_transfer_undecided"] = bool(is_undecided(across[0, 1:], plain_across[0, 1:]))
        forth = _gap_bounds(own, across)
        for measure, bounds in (("g_part", forth), ("g_comp", (forth + _gap_bounds(their_own, back)) / 2)):
            for end, ends in zip(("low", "high"), bounds, strict=True):
                row |= {f"{measure}_{m}_{end}": _number(v) for m, v in zip(table.metrics, ends, strict=True)}
    return row


def method_name(method: Row) -> str:
    """Such as `tca components=80 mu=1.0`."""
    given = {name: value for name, value in method.items() if value is not None}
    return " ".join(str(v) if name in ("method", "transfer") else f"{name}={v}" for name, v in given.items())


def distinct_names(runs: list[Run]) -> list[str]:
    """Names for methods, without the settings that all of them share."""
    varied = {name for name in runs[0].method if len({run.method[name] for run in runs} - {None}) > 1}
    kept = varied | {"method", "transfer"}
    return [method_name({n: v for n, v in run.method.items() if n in kept}) for run in runs]


def comparisons_of(table: ResultTable) -> pl.DataFrame:
    columns = ["a", "b", *table.context_columns, "method", "other", "metric"]
    columns += [f"inequality_{number}" for number in INEQUALITIES] + ["all_hold"]
    columns += [f"undecided_{number}" for number in INEQUALITIES if table.has_resamples]
    columns += [f"{side}_{table.metrics[0]}" for side in ("method", "other")]
    rows: list[Row] = []
    for group in table.groups:
        names = distinct_names(group)
        domains = dict.fromkeys(source for run in group for source, _ in run.cells)
        for a, b in combinations(domains, 2):
            pairs = (a, a), (a, b), (b, b), (b, a)
            whole = {
                name: np.stack([run.cells[pair] for pair in pairs])
                for name, run in zip(names, group, strict=True)
                if all(pair in run.cells and not np.isnan(run.cells[pair][:, 0]).any() for pair in pairs)
            }
            rows += ({"a": a, "b": b} | group[0].context | row for row in _compare(table, whole))
    return to_frame(rows, columns)


def _compare(table: ResultTable, methods: dict[str, np.ndarray]) -> list[Row]:
    """`methods` holds arrays of (a on a, a on b, b on b, b on a) × metrics × (1 + resamples)."""
    if len(methods) < 2:
        return []
    cells = np.stack(list(methods.values()), axis=1)
    gaps = np.stack([g_part(*cells[:2]), g_part(*cells[2:]), g_comp(*cells)], axis=1)
    across = cells[1::2, :, 0, 0].mean(axis=0)
    rows = []
    for first, name in enumerate(methods):
        undecided = is_undecided(gaps[first, ..., 1:], gaps[..., 1:]) if table.has_resamples else None
        for second, other in enumerate(methods):
            for place, metric in enumerate(table.metrics if second != first else ()):
                holds = list(map(_is_less, gaps[first, :, place, 0], gaps[second, :, place, 0]))
                row: Row = {"method": name, "other": other, "metric": metric, "all_hold": all(holds)}
                row |= {
                    f"method_{table.metrics[0]}": across[first],
                    f"other_{table.metrics[0]}": across[second],
                }
                for level, number in enumerate(INEQUALITIES):
                    row[f"inequality_{number}"] = holds[level]
                    row[f"undecided_{number}"] = undecided is not None and bool(
                        undecided[second, level, place]
                    )
                rows.append(row)
    return rows
