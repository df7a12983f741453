"""What the `tracks` commands print for a person to read, and what they ask."""

from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    import polars as pl

_FIGURE_LABELS = {
    "tracks": ("Test tracks", ",d"),
    "too_short": ("Left out, with under 10 samples before their end or alarm", ",d"),
    "violators": ("Violators", ",d"),
    "halfway_auc": ("Halfway AUC, from 0 to 1", ".3f"),
    "warned": ("Violators warned before entry", ".1%"),
    "median_lead_frames": ("Median lead time, in frames", "g"),
    "median_lead_seconds": ("Median lead time, in seconds", ".1f"),
    "safe_called_abnormal": ("Safe tracks called abnormal", ".1%"),
    "safe_called_unusual": ("Safe tracks called unusual", ".1%"),
    "anomalies": ("Listed anomalies", ",d"),
    "anomaly_auc": ("Anomaly AUC, from 0 to 1", ".3f"),
    "found_at_5_percent": ("Anomalies found at 5% false alarms", ".1%"),
    "anomalies_flagged": ("Anomalies called unusual or abnormal", ".1%"),
}


def print_figures(figures: dict[str, Any]) -> None:
    for name, (label, form) in _FIGURE_LABELS.items():
        if name in figures:
            typer.echo(f"{label:<58}{'n/a' if figures[name] is None else format(figures[name], form):>9}")


def count_verdicts(verdicts: "pl.DataFrame") -> str:
    from fastcdfg.tracks.model import VERDICTS

    counts = ", ".join(f"{(verdicts['verdict'] == verdict).sum():,} {verdict}" for verdict in VERDICTS)
    return f"{verdicts.height:,} tracks: {counts}"


def ask_for_marks(unusual: "pl.DataFrame") -> dict[Any, str]:
    """The marks given before the operator quits or the input ends."""
    marks = {}
    for track in unusual.sort("unusualness", descending=True).iter_rows(named=True):
        key = (track["video"], track["id"]) if "video" in track else track["id"]
        typer.echo(
            f"Track {key!r}: unusual from frame {track['first_unusual_frame']}, unusualness "
            f"{track['unusualness']:.1f}; {track['reason']}"
        )
        answer = ""
        while answer not in ("n", "normal", "a", "abnormal", "s", "skip", "q", "quit"):
            try:
                answer = typer.prompt("[n]ormal, [a]bnormal, [s]kip or [q]uit", default="s").strip().lower()
            except typer.Abort:
                answer = "q"
        if answer[0] == "q":
            break
        if answer[0] != "s":
            marks[key] = "normal" if answer[0] == "n" else "abnormal"
    return marks
