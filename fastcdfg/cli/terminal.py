"""Tables in the terminal. Names are printed as text, never as markup."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def _text(cell: str, style: str = "") -> Text:
    return Text("".join(character if character.isprintable() else "?" for character in cell), style)


def print_lines(lines: Sequence[str]) -> None:
    Console(soft_wrap=True).print(*map(_text, lines), "", sep="\n")


def print_table(
    title: str, header: Sequence[str], rows: Sequence[Sequence[str]], first_number: int, note: str = ""
) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, name in enumerate(header):
        table.add_column(name, justify="right" if place >= first_number else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    console = Console()
    if not console.is_terminal:
        console = Console(width=200)
    console.print(_text(title, "bold"), table, _text(note, "dim"), "", sep="\n")
