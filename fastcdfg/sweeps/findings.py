"""The few sentences that open a sweep's report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median_low

import polars as pl

from fastcdfg.sweeps.differences import method_names
from fastcdfg.sweeps.results import SweepResults
from fastcdfg.sweeps.summary import SUFFICIENT_POINTS, Summary, whole_mean

MIN_EVENTS = 3  # in a domain's test clips, for its intervals to be trusted
_MAX_NAMES = 4


def findings(summary: Summary) -> list[str]:
    best = summary.methods[0]
    parts = [_failures(summary), _best_method(summary, best), _runner_up(summary), _sources(summary, best)]
    parts += [_negative_transfer(summary), _targets_at_chance(summary), _video_needed(summary)]
    parts.append(few_events(summary.sweep))
    return [sentence for part in parts for sentence in part]


def _listed(names: Sequence[str]) -> str:
    shown = [*names[:_MAX_NAMES], f"{len(names) - _MAX_NAMES} more"] if len(names) > _MAX_NAMES + 1 else names
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def _failures(summary: Summary) -> Iterator[str]:
    if failed := summary.sweep.failures.height:
        yield (
            f"{failed:,} of the {summary.sweep.results.height:,} cells failed. No mean is given over a "
            "failed cell, and a method with one cannot be named the best."
        )


def _best_method(summary: Summary, best: str) -> Iterator[str]:
    across, own = summary.mean_across(best), summary.mean_own(best)
    if summary.failed_cells(best):
        return
    opening = f"The best method is “{best}”. It has" if len(summary.methods) > 1 else f"“{best}” has"
    if across is None:
        yield f"{opening} an AUC of {own:.1f}%."
    else:
        yield f"{opening} a mean AUC of {across:.1f}% on other cameras, and {own:.1f}% on its own."


def _runner_up(summary: Summary) -> Iterator[str]:
    leaders = summary.methods[:2]
    if len(leaders) < 2 or summary.failed_cells(leaders[1]) or not summary.pairs:
        return
    names = method_names(summary.sweep.results.to_dicts())
    rows = [[summary.cell(method, *pair) for method in leaders] for pair in summary.pairs]
    best, second = (names[row["index"]] for row in rows[0])
    shown = {(row["source"], row["target"], row["target_frames"]) for both in rows for row in both}
    paired = summary.sweep.differences.filter(
        pl.all_horizontal(pl.col("method", "other").is_in([best, second]))
    )
    wins = Counter(
        None if row["undecided"] else row["method"]
        for row in paired.iter_rows(named=True)
        if (row["source"], row["target"], row["target_frames"]) in shown
    )
    sentence = f"Next is “{leaders[1]}”, with {summary.mean_across(leaders[1]):.1f}%."
    if wins[None] == len(summary.pairs):
        sentence += " The difference between the two is within the noise for every pair of cameras."
    elif wins.total() == len(summary.pairs):
        sentence += (
            f" Of the {wins.total()} pairs of cameras, the best method wins {wins[best]} and loses "
            f"{wins[second]}; the difference is within the noise for {wins[None]}."
        )
    yield sentence


def _sources(summary: Summary, method: str) -> Iterator[str]:
    """Sources have different sets of targets, so each is measured against its targets' own models."""
    if len(summary.domains) < 3 or summary.failed_cells(method):
        return
    gains = {
        source: whole_mean(
            summary.cell(method, source, target)["auc"] - summary.cell(method, target, target)["auc"]
            for target in summary.domains
            if target != source
        )
        or 0.0
        for source in summary.domains
    }
    worst, *_, best = sorted(gains, key=gains.__getitem__)
    yield (
        f"Compared with each target's own model, the source {best} does best ({gains[best]:+.1f} points "
        f"of AUC on average), and {worst} does worst ({gains[worst]:+.1f})."
    )


def _negative_transfer(summary: Summary) -> Iterator[str]:
    judged = summary.sweep.generalization.drop_nulls("negative_transfer")
    if judged.height:
        harmed = judged.filter(pl.col("negative_transfer") & ~pl.col("negative_transfer_undecided")).height
        count = f"{harmed:,}" if harmed else "none"
        yield f"A transfer clearly lowers the AUC in {count} of the {judged.height:,} cells that have one."


def _targets_at_chance(summary: Summary) -> Iterator[str]:
    by_target = summary.sweep.ranking.group_by("target", maintain_order=True).agg(
        pl.col("beats_chance").any()
    )
    if names := by_target.filter(~pl.col("beats_chance"))["target"].to_list():
        yield f"Nothing is clearly above chance on {_listed(names)}."


def few_events(sweep: SweepResults) -> Iterator[str]:
    """No resampling of one or two events can show how other events would differ."""
    if names := [name for name, domain in sweep.run["domains"].items() if domain["events"] < MIN_EVENTS]:
        yield (
            f"The test clips of {_listed(names)} hold fewer than {MIN_EVENTS} anomalous events, so the "
            "intervals there are too narrow, and a difference that looks clear may not be."
        )


def _video_needed(summary: Summary) -> Iterator[str]:
    for method in summary.methods_by_frames[:1]:
        needs = [summary.video_needed(method, target) for target in summary.domains]
        known = [need for need in needs if need and need.alone]
        if len(known) < len(needs):
            return
        median = median_low(need.alone or 0 for need in known)
        sentence = (
            f"With “{method}” and no source, the median camera needs {median:,} frames to come "
            f"within {SUFFICIENT_POINTS:g} point of the AUC that the most frames give."
        )
        if summary.pairs and not summary.sweep.failures.height:
            fewer = sum(0 < (need.typical_source or 0) < (need.alone or 0) for need in known)
            sentence += (
                f" A typical source gets there sooner on {fewer or 'none'} of the {len(known)} cameras."
            )
        yield sentence
