"""The sweep's report: one HTML page, and its figures as files for a paper."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fastcdfg.support.files import write_text
from fastcdfg.support.pages import write_page
from fastcdfg.sweeps import figures, views
from fastcdfg.sweeps.findings import findings
from fastcdfg.sweeps.summary import Summary

MAX_ROWS, RANKED_PER_TARGET = 300, 3


def write_report(summary: Summary, labels: Mapping[str, np.ndarray], out: Path) -> None:
    """Write `report.html` and `figures/`. `labels` holds the test labels of each target that was scored."""
    sweep, wording, draw = summary.sweep, summary.wording, figures.SweepFigures(summary)
    drawings = {
        "auc": draw.auc_maps(),
        "g_part": draw.gap_maps() if summary.pairs else None,
        "methods": draw.methods() if summary.pairs and len(summary.methods) > 1 else None,
        "target_frames": draw.target_frames() if summary.methods_by_frames else None,
        "sources": draw.sources() if summary.pairs else None,
        "roc": draw.roc_curves(labels),
    }
    for drawing in drawings.values():
        if drawing and sweep.caution:
            figures.add_footnote(drawing, sweep.caution, is_caution=True)
    pictures = {name: drawing.svg() for name, drawing in drawings.items() if drawing}
    for name, drawing in drawings.items():
        svg, pdf = (out / "figures" / f"{name}.{suffix}" for suffix in ("svg", "pdf"))
        if drawing:
            write_text(svg, str(pictures[name]))
            drawing.write_pdf(pdf)
        else:  # An earlier sweep's figure would pass for this one's.
            svg.unlink(missing_ok=True)
            pdf.unlink(missing_ok=True)
    tables = [
        views.ranking_view(sweep, wording, per_target=RANKED_PER_TARGET),
        views.detection_view(sweep, wording, limit=MAX_ROWS),
        views.difference_view(sweep, limit=MAX_ROWS),
        views.generalization_view(sweep, wording, limit=MAX_ROWS),
        views.comparison_view(sweep, wording, limit=MAX_ROWS),
        views.similarity_view(sweep, limit=MAX_ROWS),
    ]
    write_page(
        out / "report.html",
        "sweep.html",
        summary=summary,
        run=sweep.run,
        findings=findings(summary),
        failures=sweep.failures.group_by("error", maintain_order=True).len().rows(),
        pictures=pictures,
        limits=figures,
        methods=views.method_view(summary),
        video_needed=views.video_needed_view(summary),
        tables=[view for view in tables if view.rows],
    )
