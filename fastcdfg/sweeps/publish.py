"""Tables for a paper or a wiki."""

import re
from pathlib import Path

from fastcdfg.files import write_text
from fastcdfg.sweeps import views
from fastcdfg.sweeps.results import SweepResults

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\textquotedbl{}",
    "`": r"\textasciigrave{}",
}


def _one_line(text: str) -> str:
    return " ".join(text.split())


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", _one_line(text))


def latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", _one_line(text).translate(str.maketrans(_LATEX)))


def markdown_table(header: list[str], rows: list[list[str]], first_number: int) -> str:
    rule = ["---:" if place >= first_number else "---" for place in range(len(header))]
    lines = [list(map(markdown_text, header)), rule, *(list(map(markdown_text, row)) for row in rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def latex_table(view: views.View) -> str:
    """It needs the packages booktabs and fontenc (T1)."""
    header, *rows = (" & ".join(map(latex_text, row)) + " \\\\\n" for row in [view.header, *view.rows])
    alignment = "l" * view.first_number + "r" * (len(view.header) - view.first_number)
    return (
        f"% {view.title}. {_one_line(view.note)}\n\\begin{{tabular}}{{{alignment}}}\n\\toprule\n"
        f"{header}\\midrule\n{''.join(rows)}\\bottomrule\n\\end{{tabular}}\n"
    )


def write_publication_tables(sweep: SweepResults, folder: Path) -> None:
    wording = views.Wording(sweep.results)
    for build in (views.detection_view, views.generalization_view, views.comparison_view, views.ranking_view):
        view = build(sweep, wording)
        table = markdown_table(view.header, view.rows, view.first_number)
        write_text(folder / f"{view.name}.md", f"## {view.title}\n\n{markdown_text(view.note)}\n\n{table}")
        write_text(folder / f"{view.name}.tex", latex_table(view))
