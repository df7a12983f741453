"""A sweep's tables as people read them: one wording for the terminal, the report, Markdown and LaTeX."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from fastcdfg.evaluation.cdfg import INEQUALITIES
from fastcdfg.evaluation.result_rows import Row
from fastcdfg.sweeps.results import SweepResults
from fastcdfg.sweeps.similarity import rank_agreement
from fastcdfg.sweeps.summary import SUFFICIENT_POINTS, Summary, Wording, whole_mean

MATRIX_MEASURES = {"auc": "AUC", "eer": "EER", "macro_auc": "macro AUC", "ap": "AP", "g_part_auc": "G_part"}


@dataclass(frozen=True)
class TableView:
    name: str
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]
    first_number: int  # the columns from this one on are figures or verdicts


def figure(value: float | None) -> str:
    return "–" if value is None else f"{value:.1f}"


def _with_interval(row: Row, name: str) -> str:
    return (
        "–" if row[name] is None else f"{row[name]:.1f} [{row[f'{name}_low']:.1f}, {row[f'{name}_high']:.1f}]"
    )


def _verdict(value: bool | None, undecided: bool | None, words: Sequence[str] = ("no", "yes")) -> str:
    return "–" if value is None else "undecided" if undecided else words[value]


def _rows(table: pl.DataFrame, limit: int | None = None) -> Iterator[Row]:
    return table[:limit].iter_rows(named=True)


def _cut_note(table: pl.DataFrame, limit: int | None, name: str) -> str:
    is_cut = limit is not None and table.height > limit
    return (
        f" These are the first {limit} of {table.height:,} rows; {name}.csv has them all." if is_cut else ""
    )


def _settings_note(wording: Wording) -> str:
    return f" Settings: {wording.shared}." if wording.shared else ""


def detection_view(sweep: SweepResults, wording: Wording, *, limit: int | None = None) -> TableView:
    def measures(row: Row) -> list[str]:
        return [
            _with_interval(row, "auc"),
            _with_interval(row, "eer"),
            figure(row["macro_auc"]),
            figure(row["ap"]),
        ]

    rows = [
        [
            row["source"],
            row["target"],
            wording.setting(row),
            *(["failed"] * 4 if row["error"] else measures(row)),
        ]
        for row in _rows(sweep.results.sort("target", "source", maintain_order=True), limit)
    ]
    note = f"In percent, with 95% intervals.{_settings_note(wording)}"
    note += _cut_note(sweep.results, limit, "results")
    header = ["source", "target", "method", "AUC", "EER", "macro AUC", "AP"]
    return TableView("results", "Detection", note, header, rows, 3)


def generalization_view(
    sweep: SweepResults, wording: Wording, *, brief: bool = False, limit: int | None = None
) -> TableView:
    measures = {"g_part_auc": "G_part", "g_comp_auc": "G_comp"}
    if not brief:
        measures |= {"g_part_eer": "G_part (EER)", "g_comp_eer": "G_comp (EER)"}
    rows = [
        [row["source"], row["target"], wording.setting(row), figure(row["source_auc"]), figure(row["auc"])]
        + [figure(row[name]) if brief else _with_interval(row, name) for name in measures]
        + [_verdict(row["negative_transfer"], row["negative_transfer_undecided"])]
        for row in _rows(sweep.generalization.sort("target", "source", maintain_order=True), limit)
    ]
    header = ["source", "target", "method", "own AUC", "AUC", *measures.values(), "negative transfer"]
    note = (
        "AUC is in percent, and G in percentage points. Lower G is better, but a detector at chance has a G "
        "of 0 too, so read it beside the AUC. "
        "Negative transfer is a lower AUC than with no transfer."
    )
    note += _cut_note(sweep.generalization, limit, "generalization")
    return TableView("generalization", "Generalization", note, header, rows, 3)


def comparison_view(sweep: SweepResults, wording: Wording, *, limit: int | None = None) -> TableView:
    shown = sweep.comparisons.filter((pl.col("metric") == "auc") & (pl.col("method") > pl.col("other")))
    rows = [
        [row["a"], row["b"], f"{row['method']} vs {row['other']} {wording.setting(row)}".strip()]
        + [f"{figure(row['method_auc'])} vs {figure(row['other_auc'])}"]
        + [_verdict(row[f"inequality_{n}"], row[f"undecided_{n}"]) for n in INEQUALITIES]
        for row in _rows(shown, limit)
    ]
    header = ["A", "B", "transfers", "AUC across", "smaller gap, A to B", "B to A", "both ways"]
    note = (
        "Whether the first transfer has the smaller gap in AUC: G_part each way, and then G_comp. "
        "AUC is in percent. Undecided means within the noise."
    )
    note += _cut_note(shown, limit, "comparisons")
    return TableView("comparisons", "Transfers compared by their gaps", note, header, rows, 3)


def difference_view(sweep: SweepResults, *, limit: int | None = None) -> TableView:
    table = sweep.differences.sort("undecided", "target", "source", maintain_order=True)
    rows = [
        [
            row["source"],
            row["target"] + (f", {row['target_frames']} frames" if row["target_frames"] else ""),
            row["method"],
            row["other"],
            _with_interval(row, "auc_difference"),
            "no" if row["undecided"] else "yes",
        ]
        for row in _rows(table, limit)
    ]
    header = ["source", "target", "better method", "other method", "points of AUC ahead", "beyond the noise"]
    note = "Two methods on the same resamples, with 95% intervals. Clear differences come first."
    note += _cut_note(table, limit, "differences")
    return TableView("differences", "Methods compared by their AUC", note, header, rows, 4)


def ranking_view(sweep: SweepResults, wording: Wording, *, per_target: int | None = None) -> TableView:
    table = sweep.ranking
    if per_target:
        table = table.filter(pl.int_range(pl.len()).over("target") < per_target)

    def standing(row: Row) -> str:
        if not row["beats_chance"]:
            return "not above chance"
        return "best" if row["rank"] == 1 else "undecided" if row["tied_with_best"] else "below the best"

    rows = [
        [row["target"], row["source"], wording.setting(row), _with_interval(row, "auc"), standing(row)]
        for row in _rows(table)
    ]
    note = (
        "By AUC, in percent, with 95% intervals. A method whose interval reaches 50% cannot win. Undecided "
        "means within the noise of the best."
    )
    return TableView(
        "ranking", "Which source to use", note, ["target", "source", "method", "AUC", "standing"], rows, 3
    )


def similarity_view(sweep: SweepResults, *, limit: int | None = None) -> TableView:
    rows = [
        [
            row["descriptor"],
            row["target"],
            row["source"],
            f"{row['distance']:.3g}",
            str(row["distance_rank"]),
            figure(row["mean_auc"]),
            str(row["labelled_rank"] or "–"),
        ]
        for row in _rows(sweep.similarity, limit)
    ]
    note = (
        "Sources by the distance of their normal frames from the target's, in the units of the descriptor's "
    )
    note += "features, beside their mean AUC in percent."
    in_order, pairs = rank_agreement(sweep.similarity)
    if pairs:
        note += f" It puts in order {in_order} of the {pairs} pairs of sources that the labels tell apart."
    note += _cut_note(sweep.similarity, limit, "similarity")
    header = ["descriptor", "target", "source", "distance", "rank by distance", "mean AUC", "rank by AUC"]
    return TableView("similarity", "Sources ranked without labels", note, header, rows, 3)


def matrix_view(summary: Summary, measure: str) -> TableView:
    """A block of source × target for each method."""
    rows = []
    for method in summary.methods:
        for source in summary.domains:
            cells = [summary.cell(method, source, target) for target in summary.domains]
            mean = whole_mean(cell.get(measure) for cell in cells if cell["target"] != source)
            values = ["failed" if cell["error"] else figure(cell.get(measure)) for cell in cells]
            rows.append([method if source == summary.domains[0] else "", source, *values, figure(mean)])
    unit = "percentage points" if measure.startswith("g_") else "percent"
    note = f"In {unit}, with a column for each target. The mean is over the other targets."
    note += _settings_note(summary.wording)
    title = f"{MATRIX_MEASURES[measure]} by source and target"
    return TableView(
        f"matrix_{measure}", title, note, ["method", "source", *summary.domains, "mean"], rows, 2
    )


def method_view(summary: Summary) -> TableView:
    rows = [
        [method, figure(summary.mean_own(method))]
        + [figure(summary.mean_across(method, measure)) for measure in MATRIX_MEASURES]
        + [str(summary.failed_cells(method))]
        for method in summary.methods
    ]
    note = (
        "Means in percent, and G_part in percentage points. Own AUC is on the source itself, and the others "
        "are over all pairs of different cameras. There is no mean where a cell failed or lacks the measure."
    )
    header = ["method", "own AUC", *MATRIX_MEASURES.values(), "failed cells"]
    return TableView("methods", "Methods", note, header, rows, 1)


def video_needed_view(summary: Summary) -> TableView:
    def frames(count: int | None) -> str:
        return f"{count:,}" if count else "–"

    rows = []
    for method in summary.methods_by_frames:
        for target in summary.domains:
            need = summary.video_needed(method, target)
            found = (
                [figure(need.goal), frames(need.alone), frames(need.typical_source)]
                if need
                else ["failed"] * 3
            )
            rows.append([method, target, *found])
    note = (
        "The goal is the AUC, in percent, with no source and the most frames. The counts are the fewest "
        f"frames from which on the AUC stays within {SUFFICIENT_POINTS:g} point of the goal, or above it. "
        "A typical source is the median one."
    )
    header = ["method", "target", "goal", "frames with no source", "with a typical source"]
    return TableView("video_needed", "How much video a new camera needs", note, header, rows, 2)
