"""Tables for a paper or a wiki."""

from pathlib import Path

from fastcdfg.support.files import write_text
from fastcdfg.support.markup import latex_table, markdown_table, markdown_text
from fastcdfg.sweeps import views
from fastcdfg.sweeps.summary import Summary


def write_publication_tables(summary: Summary, folder: Path) -> None:
    long_views = views.detection_view, views.generalization_view, views.comparison_view, views.ranking_view
    for view in [
        *(build(summary.sweep, summary.wording) for build in long_views),
        *(views.matrix_view(summary, measure) for measure in views.MATRIX_MEASURES),
        views.method_view(summary),
        views.difference_view(summary.sweep),
    ]:
        note = f"{summary.sweep.caution} {view.note}".lstrip()
        table = markdown_table(view.header, view.rows, view.first_number)
        write_text(folder / f"{view.name}.md", f"## {view.title}\n\n{markdown_text(note)}\n\n{table}")
        write_text(
            folder / f"{view.name}.tex",
            latex_table(view.header, view.rows, view.first_number, f"{view.title}. {note}"),
        )
